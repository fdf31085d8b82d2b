//! The loop that reconciles the resources of one namespace while this replica is the leader.
//!
//! Each pass works on one copy of the cache and the reports. An error or a panic in one resource affects
//! only that resource.

#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use kube::ResourceExt;
use sluice_crds::Kind;
use sluice_policy::Defaults;
use sluice_runtime::{Backoff, PanicError, catch_panic};
use tokio::sync::{mpsc, watch};

use super::canary::{ReleaseController, ReleaseState};
use super::distributed_lock::reconcile_lock;
use super::rate_limit::reconcile_rate_limit;
use crate::cache::{
    CachedResource, NamespaceCache, PodIndex, PodOutcomeBatch, ReportsByPod, ResourceStatus,
};
use crate::context::OperatorContext;
use crate::k8s::leader_election::LeaderState;
use crate::k8s::{API_TIMEOUT, ApiError, call_with_timeout, create_backoff};
use crate::metrics::OperatorMetrics;
use crate::status::{ResourceView, compute_common_status, write_common_status};

/// The minimum delay between passes. It lets the acknowledgements of one change arrive together.
const DEBOUNCE_INTERVAL: Duration = Duration::from_millis(25);
/// The delay grows with the duration of a pass, up to this, so that a large namespace leaves CPU time
/// for the snapshots of the others.
const MAX_DEBOUNCE_INTERVAL: Duration = Duration::from_millis(200);
/// The maximum delay between passes.
const RESYNC_INTERVAL: Duration = Duration::from_secs(3600);
const STALE_CACHE_RETRY_DELAY: Duration = Duration::from_secs(1);
/// How long sidecars have to report to a new leader before they count as disconnected.
const RECONNECT_GRACE_PERIOD: Duration = Duration::from_secs(60);
/// A pass restarts after this many writes for limits and locks, so that an abort never waits for more.
const MAX_WRITES_PER_PASS: usize = 20;

/// The reason that a resource could not be reconciled.
#[derive(Debug, thiserror::Error)]
enum ReconcileError {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(transparent)]
    Panic(#[from] PanicError),
}

/// The channels whose changes start a pass.
pub struct ReconcilerInputs {
    pub cache: watch::Receiver<NamespaceCache>,
    pub reports: watch::Receiver<ReportsByPod>,
    pub outcome_batches: mpsc::Receiver<PodOutcomeBatch>,
}

/// The reconcile loop of one namespace.
pub struct Reconciler {
    context: Arc<OperatorContext>,
    namespace: String,
    states_by_uid: HashMap<String, ReconcileState>,
    leader_since: Option<Instant>,
}

/// The in-memory state of one resource between passes.
#[derive(Default)]
struct ReconcileState {
    release: ReleaseState,
    retry: Option<RetryState>,
}

/// The backoff of a resource that failed. It is skipped until `retry_at`, unless it changes.
struct RetryState {
    resource_version: Option<String>,
    retry_at: Instant,
    backoff: Backoff,
}

/// The values that all resources share during one pass.
struct Pass<'a> {
    context: &'a OperatorContext,
    namespace: &'a str,
    defaults: Defaults,
    pod_index: PodIndex<'a>,
    reports: &'a ReportsByPod,
    batches: &'a [PodOutcomeBatch],
    expects_every_report: bool,
    write_count: usize,
}

impl Reconciler {
    pub fn new(context: Arc<OperatorContext>, namespace: String) -> Self {
        Self { context, namespace, states_by_uid: HashMap::new(), leader_since: None }
    }

    /// Runs a pass after every change of `inputs` or of the leader, until the future is dropped.
    pub async fn run_loop(mut self, mut inputs: ReconcilerInputs) {
        let mut leader_state = self.context.leader_state.clone();
        let mut pending_batches = Vec::new();
        loop {
            while let Ok(batch) = inputs.outcome_batches.try_recv() {
                pending_batches.push(batch);
            }
            let started_at = Instant::now();
            let requeue_after = {
                let batches = std::mem::take(&mut pending_batches);
                let cache = inputs.cache.borrow_and_update().clone();
                let reports = inputs.reports.borrow_and_update().clone();
                if *leader_state.borrow_and_update() == LeaderState::Leader {
                    self.run_pass(&cache, &reports, &batches).await
                } else {
                    self.states_by_uid.clear();
                    self.leader_since = None;
                    RESYNC_INTERVAL
                }
            };
            let debounce = started_at.elapsed().clamp(DEBOUNCE_INTERVAL, MAX_DEBOUNCE_INTERVAL);
            tokio::select! {
                Ok(()) = inputs.cache.changed() => {}
                Ok(()) = inputs.reports.changed() => {}
                Ok(()) = leader_state.changed() => {}
                Some(batch) = inputs.outcome_batches.recv() => pending_batches.push(batch),
                () = tokio::time::sleep(requeue_after) => {}
            }
            tokio::time::sleep(debounce).await;
        }
    }

    /// Reconciles every resource. Returns the delay before the next pass, if nothing changes sooner.
    async fn run_pass(
        &mut self,
        cache: &NamespaceCache,
        reports: &ReportsByPod,
        batches: &[PodOutcomeBatch],
    ) -> Duration {
        let cached_uids: HashSet<_> =
            cache.iter_resources().map(|resource| resource.uid()).collect();
        self.states_by_uid.retain(|uid, _| cached_uids.contains(uid.as_str()));
        let leader_since = self.leader_since.get_or_insert_with(Instant::now);
        let remaining_grace = RECONNECT_GRACE_PERIOD.checked_sub(leader_since.elapsed());
        let mut requeue_after = remaining_grace.unwrap_or(RESYNC_INTERVAL);
        let mut pass = Pass {
            context: &self.context,
            namespace: &self.namespace,
            defaults: self.context.build_defaults(&self.namespace),
            pod_index: PodIndex::new(cache),
            reports,
            batches,
            expects_every_report: remaining_grace.is_none(),
            write_count: 0,
        };
        for resource in cache.iter_resources() {
            if pass.write_count >= MAX_WRITES_PER_PASS || !self.context.is_leader() {
                return Duration::ZERO;
            }
            let state = self.states_by_uid.entry(resource.uid().to_owned()).or_default();
            // Only this pass has the batches, so a release must process them even during its backoff.
            let has_batches = resource.kind == Kind::CanaryRelease && !batches.is_empty();
            if !has_batches && let Some(delay) = state.get_remaining_backoff(resource) {
                requeue_after = requeue_after.min(delay);
                continue;
            }
            let result = pass.reconcile_isolated(resource, &mut state.release).await;
            let delay = state.record_result(resource, result, &self.context.metrics);
            requeue_after = requeue_after.min(delay);
            tokio::task::coop::consume_budget().await;
        }
        requeue_after
    }
}

impl Pass<'_> {
    /// Runs [`Self::reconcile_resource`] with a timeout, and converts a panic into an error.
    async fn reconcile_isolated(
        &mut self,
        resource: &CachedResource,
        release_state: &mut ReleaseState,
    ) -> Result<Option<Duration>, ReconcileError> {
        let reconcile = Box::pin(self.reconcile_resource(resource, release_state));
        match catch_panic(call_with_timeout(API_TIMEOUT, reconcile)).await {
            Ok(result) => Ok(result?),
            Err(panic) => {
                // The panic may have left the state inconsistent.
                *release_state = ReleaseState::default();
                Err(panic.into())
            }
        }
    }

    /// Runs the controller of the resource's kind. Returns the delay after which it must run again.
    async fn reconcile_resource(
        &mut self,
        resource: &CachedResource,
        release_state: &mut ReleaseState,
    ) -> Result<Option<Duration>, ApiError> {
        let context = self.context;
        let view =
            ResourceView::new(&self.pod_index, self.reports, resource, self.expects_every_report);
        let update = match &resource.status {
            ResourceStatus::RateLimit(stored) => {
                reconcile_rate_limit(context, &view, stored).await?
            }
            ResourceStatus::DistributedLock(stored) => {
                reconcile_lock(context, &view, stored, &self.defaults).await?
            }
            ResourceStatus::CanaryRelease(stored) => {
                let controller = ReleaseController {
                    context,
                    namespace: self.namespace,
                    view: &view,
                    stored,
                    now: Timestamp::now(),
                };
                return controller.reconcile_release(release_state, self.batches).await;
            }
            ResourceStatus::Undecodable { .. } => {
                let common = compute_common_status(&view, Timestamp::now(), None);
                write_common_status(context, resource, &common).await?;
                return Ok(None);
            }
        };
        self.write_count += usize::from(update.is_written);
        Ok(update.requeue_after)
    }
}

impl ReconcileState {
    fn get_remaining_backoff(&self, resource: &CachedResource) -> Option<Duration> {
        let retry = self.retry.as_ref()?;
        if retry.resource_version != resource.object.metadata.resource_version {
            return None;
        }
        retry.retry_at.checked_duration_since(Instant::now())
    }

    /// Updates the backoff, and returns the delay before `resource` must be reconciled again.
    fn record_result(
        &mut self,
        resource: &CachedResource,
        result: Result<Option<Duration>, ReconcileError>,
        metrics: &OperatorMetrics,
    ) -> Duration {
        let error = match result {
            Ok(requeue_after) => {
                self.retry = None;
                return requeue_after.unwrap_or(RESYNC_INTERVAL);
            }
            Err(ReconcileError::Api(error)) if error.is_stale_cache() => {
                return STALE_CACHE_RETRY_DELAY;
            }
            Err(error) => error,
        };
        let CachedResource { kind, object, .. } = resource;
        let namespace = object.namespace();
        tracing::warn!(namespace, %kind, name = object.name_any(), %error, "cannot reconcile");
        metrics.reconcile_errors.inc();
        let mut backoff = self.retry.take().map_or_else(create_backoff, |retry| retry.backoff);
        let delay = backoff.next_delay();
        self.retry = Some(RetryState {
            resource_version: object.resource_version(),
            retry_at: Instant::now() + delay,
            backoff,
        });
        delay
    }
}
