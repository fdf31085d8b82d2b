//! The controller of a `DistributedLock`. Sidecars reconfigure the nodes themselves, so it only maintains
//! the status, which includes the previous node lists for pods that start during a reconfiguration.

use std::collections::BTreeMap;

use jiff::Timestamp;
use sluice_crds::{DistributedLockStatus, LockRedisSpec, NodeStatus};
use sluice_policy::{Defaults, LockNodes, decode_value};
use sluice_redlock::MAX_NODE_LISTS;

use super::StatusUpdate;
use crate::cache::CachedResource;
use crate::context::OperatorContext;
use crate::k8s::ApiError;
use crate::pki::KeyStore;
use crate::status::{
    ResourceView, compute_common_status, compute_ledger_update, truncate_message,
    write_status_if_changed,
};

/// A sidecar uses the history together with the list in `spec`, which may be newer than the history.
const MAX_HISTORY: usize = MAX_NODE_LISTS - 1;
/// The limit on the nodes in the status. Reports are untrusted input.
const MAX_STATUS_NODES: usize = 64;

pub(super) async fn reconcile_lock(
    context: &OperatorContext,
    view: &ResourceView<'_>,
    stored: &DistributedLockStatus,
    defaults: &Defaults,
) -> Result<StatusUpdate, ApiError> {
    let now = Timestamp::now();
    let ledger_update = compute_ledger_update(view, now);
    let status = DistributedLockStatus {
        ledgers: ledger_update.status,
        ..compute_status(view, defaults, &context.keys, now)
    };
    let is_written =
        write_status_if_changed(context, view.resource, stored, &status, &status.common).await?;
    Ok(StatusUpdate { is_written, requeue_after: ledger_update.requeue_after })
}

/// Returns the node lists that may still vote, oldest first. They are stored encrypted, because they
/// contain passwords.
pub fn decrypt_node_history(resource: &CachedResource, keys: &KeyStore) -> Vec<LockNodes> {
    keys.decrypt_status_field(resource.uid(), resource.get_encrypted_node_history())
        .and_then(|json| serde_json::from_slice(&json).ok())
        .unwrap_or_default()
}

/// Computes every field of the status except `ledgers`.
fn compute_status(
    view: &ResourceView<'_>,
    defaults: &Defaults,
    keys: &KeyStore,
    now: Timestamp,
) -> DistributedLockStatus {
    let mut history = decrypt_node_history(view.resource, keys);
    if let Some(desired) = resolve_desired_nodes(view, defaults) {
        update_history(&mut history, desired, view);
    }
    let history_json = serde_json::to_vec(&history).expect("node lists are serializable as JSON");
    let nodes = merge_node_statuses(view);
    let healthy_count = nodes.iter().filter(|node| node.is_healthy).count();
    DistributedLockStatus {
        common: compute_common_status(view, now, None),
        is_initialized: view.is_lock_initialized(),
        has_quorum: has_reports(view)
            && view.iter_lock_reports().all(|(_, report)| report.has_quorum),
        available_nodes: format!("{healthy_count}/{}", nodes.len()),
        nodes,
        node_history: keys.encrypt_status_field(view.resource.uid(), history_json),
        ledgers: None,
    }
}

fn has_reports(view: &ResourceView<'_>) -> bool {
    view.iter_lock_reports().next().is_some()
}

/// Returns the nodes in the spec, or the default ones. Returns `None` if they are invalid or empty.
fn resolve_desired_nodes(view: &ResourceView<'_>, defaults: &Defaults) -> Option<LockNodes> {
    let spec = view.resource.spec();
    let secrets = view.cache.collect_secrets(view.resource);
    secrets.check_references(spec).ok()?;
    let redis: Option<LockRedisSpec> = decode_value(&spec["redis"]).ok()?;
    let nodes = LockNodes::resolve(redis.as_ref(), &defaults.lock_nodes, &secrets).ok()?;
    (!nodes.urls.is_empty()).then_some(nodes)
}

/// Makes `desired` the last list of `history`, and drops the others once no pod can need them.
fn update_history(history: &mut Vec<LockNodes>, desired: LockNodes, view: &ResourceView<'_>) {
    let desired_id = desired.to_node_set_id();
    let is_converged = has_reports(view)
        && view
            .iter_lock_reports()
            .all(|(_, report)| report.active_node_set.as_ref() == Some(&desired_id));
    if is_converged || !view.is_lock_initialized() {
        history.clear();
    }
    history.pop_if(|last| last.to_node_set_id() == desired_id);
    // The oldest list is kept, because it is the most likely to be voting.
    while history.len() >= MAX_HISTORY {
        history.remove(1);
    }
    history.push(desired);
}

/// Merges the pods' reports. A node has the error of the first pod that cannot use it.
fn merge_node_statuses(view: &ResourceView<'_>) -> Vec<NodeStatus> {
    let mut nodes_by_address = BTreeMap::<&str, NodeStatus>::new();
    for (pod, report) in view.iter_lock_reports() {
        for node in &report.nodes {
            if nodes_by_address.get(node.address.as_str()).is_some_and(|merged| !merged.is_healthy)
            {
                continue;
            }
            let message = if node.is_healthy {
                String::new()
            } else {
                truncate_message(&format!("pod {}: {}", pod.name, node.message))
            };
            let address = truncate_message(&node.address);
            let status = NodeStatus { address, is_healthy: node.is_healthy, message };
            nodes_by_address.insert(&node.address, status);
        }
    }
    nodes_by_address.into_values().take(MAX_STATUS_NODES).collect()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;
    use sluice_crds::Kind;
    use sluice_protocol::stream::{Acknowledgement, KindReport, LockReport, Report};

    use super::*;
    use crate::cache::{NamespaceCache, PodIndex, ReportsByPod};
    use crate::fixtures::{build_pod, build_resource};

    fn build_report(lock: &CachedResource, active_host: &str) -> Arc<Report> {
        let report = LockReport {
            active_node_set: Some(format!("{active_host}:6379/0")),
            ..LockReport::default()
        };
        let ack = Acknowledgement {
            revision: lock.get_revision(),
            kind_report: Some(KindReport::Lock(report)),
            ..Acknowledgement::default()
        };
        Arc::new(Report { resources: vec![ack] })
    }

    #[test]
    fn previous_nodes_are_stored_encrypted_until_no_pod_uses_them() {
        let keys = KeyStore::generate_for_test();
        let mut cache = NamespaceCache::default();
        cache.pods.extend(["a", "b"].map(|name| (name.into(), build_pod(name, "shop").into())));
        let mut stored = json!({ "initialised": true });
        // Returns the hosts in the history, when the pods `a` and `b` use `active_hosts`.
        let mut reconcile_history = |desired_host: &str, active_hosts: [&str; 2]| {
            let nodes = [format!("redis://:hunter2@{desired_host}")];
            let spec = json!({ "selector": {}, "redis": { "nodes": nodes } });
            let lock = build_resource(Kind::DistributedLock, "r", &spec, &stored);
            let reports = ReportsByPod::from([
                ("a".into(), build_report(&lock, active_hosts[0])),
                ("b".into(), build_report(&lock, active_hosts[1])),
            ]);
            let view = ResourceView::new(&PodIndex::new(&cache), &reports, &lock, false);
            stored = json!(compute_status(&view, &Defaults::default(), &keys, Timestamp::now()));
            assert!(!stored.to_string().contains("hunter2"));
            let updated = build_resource(Kind::DistributedLock, "r", &spec, &stored);
            let history = decrypt_node_history(&updated, &keys);
            assert!(history.iter().all(|list| list.urls[0].expose_secret().contains("hunter2")));
            let hosts: Vec<_> =
                history.iter().map(|list| list.to_node_set_id().replace(":6379/0", "")).collect();
            hosts.join(" ")
        };
        assert_eq!(reconcile_history("one", ["one", "one"]), "one");
        assert_eq!(reconcile_history("two", ["one", "one"]), "one two");
        assert_eq!(reconcile_history("three", ["two", "three"]), "one two three");
        assert_eq!(reconcile_history("three", ["three", "three"]), "three");
    }
}
