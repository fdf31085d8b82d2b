# For `promtool test rules`.
rule_files: [../charts/sluice/files/alerts.yaml]
tests:
- interval: 1m
  input_series:
  - {series: 'sluice_operator_leader{pod="a"}', values: 1x5 0x20}
  - {series: 'sluice_operator_leader{pod="b"}', values: 0x25}
  - {series: 'sluice_lock_quorum{namespace="shop",resource="orders",pod="a"}', values: 1x25}
  - {series: 'sluice_lock_quorum{namespace="shop",resource="orders",pod="b"}', values: 1x5 0x20}
  - {series: 'sluice_operator_resource_condition{condition="Ready",reason="NoPods",resource="nightly"}', values: 0x25}
  alert_rule_test:
  - {eval_time: 5m, alertname: SluiceHasNoLeader, exp_alerts: []}
  - eval_time: 9m
    alertname: SluiceHasNoLeader
    exp_alerts:
    - exp_labels: {severity: critical}
      exp_annotations:
        summary: No operator replica is the leader, so canary releases do not advance. If no replica is running, opted-in pods cannot be created.
  - eval_time: 9m
    alertname: SluiceLockHasNoQuorum
    exp_alerts:
    - exp_labels: {severity: critical, namespace: shop, resource: orders}
      exp_annotations:
        summary: "Locks of shop/orders cannot be acquired: a majority of its nodes cannot vote."
  # A lock for Jobs has no pods between their runs.
  - {eval_time: 25m, alertname: SluiceResourceNotReady, exp_alerts: []}
# A resource that goes from one reason to another.
- interval: 1m
  input_series:
  - {series: 'sluice_operator_resource_condition{condition="Degraded",reason="NoQuorum",kind="DistributedLock",resource_namespace="shop",resource="orders"}', values: 1x2 stale}
  - {series: 'sluice_operator_resource_condition{condition="Degraded",reason="RedisUnavailable",kind="DistributedLock",resource_namespace="shop",resource="orders"}', values: _x3 1x4}
  alert_rule_test:
  - eval_time: 6m
    alertname: SluiceResourceDegraded
    exp_alerts:
    - exp_labels: {severity: warning, kind: DistributedLock, resource_namespace: shop, resource: orders}
      exp_annotations:
        summary: DistributedLock shop/orders is degraded. Run sluice doctor.
# An abort under onAbort: Revert, which no scrape sees in the phase Aborted.
- interval: 1m
  input_series:
  - {series: 'sluice_operator_release_phase{phase="Stable",resource_namespace="shop",resource="web"}', values: 1x3}
  - {series: 'sluice_operator_release_outcome{outcome="Rejected",resource_namespace="shop",resource="web"}', values: _ _ 1 1}
  alert_rule_test:
  - {eval_time: 1m, alertname: SluiceReleaseAborted, exp_alerts: []}
  - eval_time: 2m
    alertname: SluiceReleaseAborted
    exp_alerts:
    - exp_labels: {severity: warning, resource_namespace: shop, resource: web}
      exp_annotations:
        summary: The release shop/web was aborted. Run sluice canary watch.
