//! Computes each pod's snapshot, its complete configuration, from the cache of its namespace.

mod traffic_split;

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::FutureExt;
use kube::ResourceExt;
use serde_json::Value;
use sluice_crds::Kind;
use sluice_policy::Defaults;
use sluice_protocol::stream::{
    CanaryConfig, KindConfig, LockConfig, OperatorMessage, RateLimitConfig, ResourceConfig,
    Snapshot,
};
use sluice_runtime::catch_panic;
use tokio::sync::watch;
use traffic_split::{SplitKey, build_traffic_split, iter_split_keys};

use crate::cache::{CachedResource, NamespaceCache, PodIndex, SelectedPod};
use crate::context::OperatorContext;
use crate::controllers::distributed_lock::decrypt_node_history;
use crate::pki::KeyStore;

/// The encoded snapshot message of each pod, by pod uid. `None` means that nothing is sent for now.
pub type SnapshotsByPod = HashMap<String, Option<Arc<str>>>;

/// Recomputes the snapshots of `namespace` whenever its cache or the CA changes. It never waits on the
/// network.
pub async fn publish_snapshots(
    context: Arc<OperatorContext>,
    namespace: String,
    mut cache_receiver: watch::Receiver<NamespaceCache>,
    snapshot_sender: watch::Sender<SnapshotsByPod>,
) {
    let mut ca_receiver = context.keys.ca.subscribe();
    loop {
        let cache = cache_receiver.borrow_and_update().clone();
        let defaults = context.build_defaults(&namespace);
        match catch_panic(async { compute_snapshots(&cache, &defaults, &context.keys) }).await {
            Ok(snapshots) => {
                snapshot_sender.send_if_modified(|published| {
                    let previous = std::mem::replace(published, snapshots);
                    previous != *published
                });
            }
            Err(error) => tracing::error!(namespace, %error, "keeping the previous snapshots"),
        }
        tokio::select! {
            result = cache_receiver.wait_for(|latest| !has_same_inputs(&cache, latest)) => {
                if result.is_err() {
                    return;
                }
            }
            Ok(()) = ca_receiver.changed() => {}
        }
    }
}

/// Whether [`compute_snapshots`] would return the same for both caches. In a large namespace most changes
/// are the operator's own writes of conditions, and this check costs about 1% of the computation.
fn has_same_inputs(old: &NamespaceCache, new: &NamespaceCache) -> bool {
    // The pattern is exhaustive, so that a new field of the cache cannot be overlooked here.
    let NamespaceCache {
        rate_limits: _,
        locks: _,
        releases: _,
        services: _,
        pods,
        secrets,
        deployments,
        replica_sets,
    } = old;
    old.iter_resources().count() == new.iter_resources().count()
        && old.iter_resources().zip(new.iter_resources()).all(|(old, new)| is_equivalent(old, new))
        && *pods == new.pods
        && *secrets == new.secrets
        && *deployments == new.deployments
        && *replica_sets == new.replica_sets
}

fn is_equivalent(old: &Arc<CachedResource>, new: &Arc<CachedResource>) -> bool {
    Arc::ptr_eq(old, new)
        || (old.get_revision() == new.get_revision()
            && iter_kind_status_fields(old).eq(iter_kind_status_fields(new)))
}

/// Iterates over the fields of the status other than those of `CommonStatus`.
fn iter_kind_status_fields(resource: &CachedResource) -> impl Iterator<Item = (&String, &Value)> {
    let fields = resource.raw_status().as_object().into_iter().flatten();
    fields
        .filter(|(name, _)| !matches!(name.as_str(), "conditions" | "pods" | "observedGeneration"))
}

/// A resource and the pods that it selects.
struct Selection<'a> {
    resource: &'a CachedResource,
    pods: Vec<SelectedPod<'a>>,
    ready_pod_count: u32,
}

/// One resource in a pod's snapshot. Pods with equal lists of these have equal snapshots.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Assignment<'a> {
    selection_index: usize,
    split_key: SplitKey<'a>,
}

fn compute_snapshots(
    cache: &NamespaceCache,
    defaults: &Defaults,
    keys: &KeyStore,
) -> SnapshotsByPod {
    let index = PodIndex::new(cache);
    let mut selections = Vec::new();
    let mut assignments_by_pod = HashMap::<&str, Vec<_>>::new();
    for (selection_index, resource) in cache.iter_resources().enumerate() {
        let pods = index.select_pods(resource);
        let mut ready_pod_count = 0;
        for (selected, split_key) in pods.iter().zip(iter_split_keys(resource, &pods)) {
            let assignment = Assignment { selection_index, split_key };
            assignments_by_pod.entry(&selected.pod.uid).or_default().push(assignment);
            ready_pod_count += u32::from(selected.pod.has_ready_sidecar());
        }
        selections.push(Selection { resource, pods, ready_pod_count });
    }

    let encoder = SnapshotEncoder { cache, defaults, keys, selections };
    // Pods with equal assignments share one encoded copy.
    let mut encoded_by_assignments = HashMap::<Vec<_>, Option<Arc<str>>>::new();
    let mut snapshots = SnapshotsByPod::with_capacity(cache.pods.len());
    for pod in cache.pods.values() {
        let assignments = assignments_by_pod.remove(pod.uid.as_str()).unwrap_or_default();
        // Watches are not ordered with each other. A canary pod that started without its release
        // would serve every request that the Service sent it.
        let snapshot = if pod.has_canary_label() && !encoder.has_release(&assignments) {
            None
        } else {
            let entry = encoded_by_assignments.entry(assignments);
            entry.or_insert_with_key(|assignments| encoder.try_encode_snapshot(assignments)).clone()
        };
        snapshots.insert(pod.uid.clone(), snapshot);
    }
    snapshots
}

/// Builds and encodes the snapshot for a list of assignments.
struct SnapshotEncoder<'a> {
    cache: &'a NamespaceCache,
    defaults: &'a Defaults,
    keys: &'a KeyStore,
    selections: Vec<Selection<'a>>,
}

impl SnapshotEncoder<'_> {
    fn has_release(&self, assignments: &[Assignment<'_>]) -> bool {
        assignments.iter().any(|assignment| {
            self.selections[assignment.selection_index].resource.kind == Kind::CanaryRelease
        })
    }

    /// Returns `None` after a panic, so that only the pods of the resource that caused it keep their
    /// previous snapshot.
    fn try_encode_snapshot(&self, assignments: &[Assignment<'_>]) -> Option<Arc<str>> {
        let result = catch_panic(async { self.encode_snapshot(assignments) }).now_or_never()?;
        result.inspect_err(|error| tracing::error!(%error, "cannot compute a snapshot")).ok()
    }

    fn encode_snapshot(&self, assignments: &[Assignment<'_>]) -> Arc<str> {
        let resources =
            assignments.iter().map(|assignment| self.build_resource_config(assignment)).collect();
        let snapshot = Snapshot { defaults: self.defaults.clone(), resources };
        let message = OperatorMessage::Snapshot(snapshot.into());
        serde_json::to_string(&message).expect("a snapshot is serializable as JSON").into()
    }

    fn build_resource_config(&self, assignment: &Assignment<'_>) -> ResourceConfig {
        let selection = &self.selections[assignment.selection_index];
        let resource = selection.resource;
        let kind_config = match resource.kind {
            Kind::RateLimit => {
                KindConfig::RateLimit(RateLimitConfig { ready_pods: selection.ready_pod_count })
            }
            Kind::DistributedLock => KindConfig::DistributedLock(LockConfig {
                is_unused: !resource.is_lock_initialized(),
                node_history: decrypt_node_history(resource, self.keys),
            }),
            Kind::CanaryRelease => {
                let split =
                    build_traffic_split(resource, &selection.pods, assignment.split_key, self.keys);
                KindConfig::CanaryRelease(CanaryConfig { traffic_split: Some(split.into()) })
            }
        };
        ResourceConfig {
            namespace: resource.object.namespace().unwrap_or_default(),
            name: resource.object.name_any(),
            revision: resource.get_revision(),
            spec: resource.spec().clone(),
            secrets: self.cache.collect_secrets(resource),
            checkpoints: resource.get_ledger_status().map_or_default(|status| status.checkpoints),
            kind_config,
        }
    }
}

#[cfg(test)]
mod tests {
    use kube::api::DynamicObject;
    use serde_json::json;
    use sluice_analysis::Track;

    use super::*;
    use crate::fixtures::{build_cache_with_release, build_pod, build_resource, edit_resource};

    fn compute_pod_snapshot(cache: &NamespaceCache, pod_uid: &str) -> Option<Snapshot> {
        let keys = KeyStore::generate_for_test();
        let line = compute_snapshots(cache, &Defaults::default(), &keys).remove(pod_uid)??;
        let OperatorMessage::Snapshot(snapshot) = serde_json::from_str(&line).unwrap() else {
            panic!("expected a snapshot: {line}");
        };
        Some(*snapshot)
    }

    #[test]
    fn a_pod_gets_only_the_resources_that_select_it() {
        let mut cache = NamespaceCache::default();
        for app in ["a", "b"] {
            let spec = json!({ "selector": { "matchLabels": { "app": app } } });
            let resource = build_resource(Kind::RateLimit, app, &spec, &json!({}));
            cache.rate_limits.insert(app.into(), resource);
            cache.pods.insert(app.into(), build_pod(app, app).into());
        }
        let resources = compute_pod_snapshot(&cache, "a").unwrap().resources;
        let names: Vec<_> = resources.into_iter().map(|resource| resource.name).collect();
        assert_eq!(names, ["a"]);
    }

    #[test]
    fn each_track_gets_the_endpoints_of_the_other_and_an_unowned_pod_gets_neither() {
        let mut cache = build_cache_with_release();
        cache.pods.insert("unowned".into(), build_pod("unowned", "shop").into());
        let summarize_split = |pod_uid| {
            let resource = compute_pod_snapshot(&cache, pod_uid).unwrap().resources.pop()?;
            let split = resource.traffic_split()?;
            Some((
                split.local_track,
                split.stable.other_zones.len(),
                split.canary.other_zones.len(),
            ))
        };
        assert_eq!(summarize_split("stable"), Some((Some(Track::Stable), 0, 1)));
        assert_eq!(summarize_split("canary"), Some((Some(Track::Canary), 1, 0)));
        assert_eq!(summarize_split("unowned"), None);
    }

    #[test]
    fn only_a_change_of_the_common_status_skips_the_recomputation() {
        let old = build_cache_with_release();
        let is_same_after = |edit: fn(&mut DynamicObject)| {
            let mut new = old.clone();
            edit_resource(new.releases.get_mut("cr").unwrap(), edit);
            has_same_inputs(&old, &new)
        };
        assert!(is_same_after(|release| release.data["status"]["pods"] = "1/2".into()));
        assert!(!is_same_after(|release| release.data["status"]["weight"] = 77.into()));
        assert!(!is_same_after(|release| release.metadata.generation = Some(77)));
        assert!(!is_same_after(|release| release.metadata.uid = Some("another".into())));
        assert!(!has_same_inputs(&old, &NamespaceCache { pods: [].into(), ..old.clone() }));
        assert!(!has_same_inputs(&old, &NamespaceCache { releases: [].into(), ..old.clone() }));
    }

    #[test]
    fn a_canary_pod_gets_no_snapshot_until_its_release_is_cached() {
        let mut cache = build_cache_with_release();
        cache.replica_sets.remove("canary");
        assert_eq!(compute_pod_snapshot(&cache, "canary"), None);
    }
}
