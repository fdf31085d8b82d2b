//! Owns the cache of each namespace, and runs that namespace's tasks for as long as it has objects.
//!
//! One task computes snapshots and never waits on the network. Another writes statuses and runs releases.
//! So a slow API call delays no policy, and a busy namespace delays no other.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use sluice_protocol::stream::SidecarMessage;
use tokio::sync::{mpsc, watch};
use tokio_util::task::AbortOnDropHandle;

use crate::cache::{
    CacheWriter, CachedResource, NamespaceCache, PodOutcomeBatch, ReportStore, WatchScope,
    start_watches,
};
use crate::context::OperatorContext;
use crate::controllers::reconciler::{Reconciler, ReconcilerInputs};
use crate::snapshot::{SnapshotsByPod, publish_snapshots};

/// The limit on batches that wait for a namespace's next pass. A batch covers both tracks, so dropping
/// one biases neither.
const OUTCOME_QUEUE_CAPACITY: usize = 2000;

/// The registry of the namespaces that have cached objects.
pub struct NamespaceSupervisor {
    context: Arc<OperatorContext>,
    scopes: Vec<Arc<WatchScope>>,
    namespaces: Mutex<HashMap<String, NamespaceState>>,
}

/// One namespace. Dropping it stops its tasks.
struct NamespaceState {
    cache: watch::Sender<NamespaceCache>,
    channels: NamespaceChannels,
    _tasks: [AbortOnDropHandle<()>; 3],
}

/// The handles through which a policy stream communicates with its pod's namespace.
#[derive(Clone)]
pub struct NamespaceChannels {
    pub snapshots: watch::Receiver<SnapshotsByPod>,
    pub reports: Arc<ReportStore>,
    outcome_batches: mpsc::Sender<PodOutcomeBatch>,
}

impl NamespaceChannels {
    /// Whether the pod is in the cache, and so has the label `sluice.dev/inject`.
    pub fn has_pod(&self, pod_uid: &str) -> bool {
        self.snapshots.borrow().contains_key(pod_uid)
    }

    /// Passes a message from the sidecar of the pod `pod_uid` to the reconciler.
    pub fn handle_message(&self, pod_uid: &str, message: SidecarMessage) {
        match message {
            SidecarMessage::Report(report) if self.has_pod(pod_uid) => {
                self.reports.insert(pod_uid, report, Instant::now());
            }
            SidecarMessage::Outcomes(batch) => {
                let batch = PodOutcomeBatch { pod_uid: pod_uid.to_owned(), batch };
                let _ = self.outcome_batches.try_send(batch);
            }
            SidecarMessage::Report(_) | SidecarMessage::Hello { .. } => {}
        }
    }
}

impl NamespaceSupervisor {
    /// Starts the watches, and returns when the cache of every namespace that can be read is synced.
    pub async fn start(context: Arc<OperatorContext>) -> Arc<Self> {
        let scopes = WatchScope::from_namespaces(&context.args.watch_namespaces);
        let supervisor = Arc::new(Self { context, scopes, namespaces: Mutex::default() });
        start_watches(&supervisor.context.client, &supervisor.scopes, &supervisor).await;
        supervisor
    }

    pub fn get_channels(&self, namespace: &str) -> Option<NamespaceChannels> {
        Some(self.namespaces.lock().get(namespace)?.channels.clone())
    }

    /// Returns the namespaces that have a sidecar or one of Sluice's resources.
    pub fn list_tenants(&self) -> BTreeSet<String> {
        self.namespaces
            .lock()
            .iter()
            .filter(|(_, state)| state.cache.borrow().is_tenant())
            .map(|(namespace, _)| namespace.clone())
            .collect()
    }

    /// Returns Sluice's resources in all namespaces.
    pub fn list_resources(&self) -> Vec<Arc<CachedResource>> {
        let mut resources = Vec::new();
        for state in self.namespaces.lock().values() {
            resources.extend(state.cache.borrow().iter_resources().cloned());
        }
        resources
    }

    fn start_namespace(&self, namespace: &str, cache: NamespaceCache) -> NamespaceState {
        let cache = watch::Sender::new(cache);
        let reports = Arc::<ReportStore>::default();
        let (snapshot_sender, snapshots) = watch::channel(SnapshotsByPod::new());
        let (batch_sender, batch_receiver) = mpsc::channel(OUTCOME_QUEUE_CAPACITY);
        let snapshot_task = publish_snapshots(
            self.context.clone(),
            namespace.to_owned(),
            cache.subscribe(),
            snapshot_sender,
        );
        let inputs = ReconcilerInputs {
            cache: cache.subscribe(),
            reports: reports.subscribe(),
            outcome_batches: batch_receiver,
        };
        let reconciler = Reconciler::new(self.context.clone(), namespace.to_owned());
        let tasks = [
            self.spawn_after_sync(namespace, snapshot_task),
            self.spawn_after_sync(namespace, reconciler.run_loop(inputs)),
            self.spawn_after_sync(namespace, reports.clone().run_expiry()),
        ];
        let channels = NamespaceChannels { snapshots, reports, outcome_batches: batch_sender };
        NamespaceState { cache, channels, _tasks: tasks }
    }

    /// Runs `task` once the cache of `namespace` is synced.
    fn spawn_after_sync(
        &self,
        namespace: &str,
        task: impl Future<Output = ()> + Send + 'static,
    ) -> AbortOnDropHandle<()> {
        let scope = self.scopes.iter().find(|scope| scope.contains_namespace(namespace));
        let scope = scope.expect("only the watches of a scope add a namespace").clone();
        AbortOnDropHandle::new(tokio::spawn(async move {
            scope.wait_until_synced().await;
            task.await;
        }))
    }
}

impl CacheWriter for NamespaceSupervisor {
    fn list_namespaces(&self) -> Vec<String> {
        self.namespaces.lock().keys().cloned().collect()
    }

    fn update_cache(&self, namespace: &str, update: impl FnOnce(&mut NamespaceCache) -> bool) {
        let mut namespaces = self.namespaces.lock();
        if let Some(state) = namespaces.get(namespace) {
            state.cache.send_if_modified(update);
            if state.cache.borrow().is_empty() {
                namespaces.remove(namespace);
            }
        } else {
            let mut cache = NamespaceCache::default();
            if update(&mut cache) {
                namespaces.insert(namespace.to_owned(), self.start_namespace(namespace, cache));
            }
        }
    }
}
