groups:
- name: sluice
  rules:
  - alert: SluiceHasNoLeader
    expr: absent(sluice_operator_leader == 1)
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: "No operator replica is the leader, so canary releases do not advance. If no replica is running, opted-in pods cannot be created."
  - alert: SluiceResourceNotReady
    expr: min by (kind, resource_namespace, resource) (sluice_operator_resource_condition{condition="Ready",reason!="NoPods"}) == 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.kind }} {{ $labels.resource_namespace }}/{{ $labels.resource }} is not Ready. Run sluice doctor."
  - alert: SluiceResourceDegraded
    expr: max by (kind, resource_namespace, resource) (sluice_operator_resource_condition{condition="Degraded"}) == 1
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.kind }} {{ $labels.resource_namespace }}/{{ $labels.resource }} is degraded. Run sluice doctor."
  - alert: SluiceReleaseAborted
    # Under onAbort: Revert the phase is Aborted for less than one scrape, and the outcome is Rejected for ten minutes.
    expr: max without (phase, outcome) (sluice_operator_release_phase{phase="Aborted"} or sluice_operator_release_outcome{outcome="Rejected"}) == 1
    for: 0s
    labels: {severity: warning}
    annotations:
      summary: "The release {{ $labels.resource_namespace }}/{{ $labels.resource }} was aborted. Run sluice canary watch."
  - alert: SluiceLockHasNoQuorum
    expr: min by (namespace, resource) (sluice_lock_quorum) == 0
    for: 1m
    labels: {severity: critical}
    annotations:
      summary: "Locks of {{ $labels.namespace }}/{{ $labels.resource }} cannot be acquired: a majority of its nodes cannot vote."
  - alert: SluiceLimitHasNoRedis
    expr: min by (namespace, resource) (sluice_limit_store_up) == 0
    for: 2m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.namespace }}/{{ $labels.resource }} cannot use Redis, and follows onStoreFailure."
  - alert: SluiceLedgerIsClosed
    expr: min by (namespace, resource) (sluice_ledger_open) == 0
    for: 1m
    labels: {severity: critical}
    annotations:
      summary: "The ledger of {{ $labels.namespace }}/{{ $labels.resource }} is unavailable, so its requests get 503. Run sluice doctor."
  - alert: SluiceSidecarsDisconnected
    expr: count by (namespace) (sluice_operator_connected == 0) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "{{ $value }} sidecars in {{ $labels.namespace }} cannot reach the operator, and receive no policy updates."
  - alert: SluiceRefusesConnections
    expr: sum by (namespace) (rate(sluice_connections_refused_total[5m])) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "A sidecar in {{ $labels.namespace }} is at its connection limit. Add replicas."
