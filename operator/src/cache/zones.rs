//! The zone of each node. A node is labelled before a pod is scheduled on it, so a pod's zone is looked
//! up when the pod changes, and a change to a node wakes no task.

use futures_util::StreamExt;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{ObjectMeta, PartialObjectMeta};
use kube::runtime::reflector::{self, ObjectRef, Store};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};

const ZONE_LABEL: &str = "topology.kubernetes.io/zone";

/// The name and zone label of every node that has one.
#[derive(Clone)]
pub struct NodeZones(Store<PartialObjectMeta<Node>>);

impl NodeZones {
    /// Starts the watch, and returns when the nodes have been listed.
    pub async fn start_watch(client: &Client) -> Self {
        let (store, writer) = reflector::store();
        let api = Api::<PartialObjectMeta<Node>>::all(client.clone());
        let events = watcher(api, watcher::Config::default().labels(ZONE_LABEL))
            .default_backoff()
            .modify(|node| {
                node.labels_mut().retain(|key, _| key == ZONE_LABEL);
                node.metadata = ObjectMeta {
                    name: node.metadata.name.take(),
                    labels: node.metadata.labels.take(),
                    ..ObjectMeta::default()
                };
            });
        tokio::spawn(events.reflect(writer).for_each(async |event| {
            if let Err(error) = event {
                tracing::warn!(%error, "the watch of nodes failed");
            }
        }));
        store.wait_until_ready().await.expect("the watch task never drops the writer");
        Self(store)
    }

    pub fn get_pod_zone(&self, pod: &Pod) -> Option<String> {
        let node_name = pod.spec.as_ref()?.node_name.as_ref()?;
        self.0.get(&ObjectRef::new(node_name))?.labels().get(ZONE_LABEL).cloned()
    }
}
