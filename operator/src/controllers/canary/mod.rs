//! The controller of a `CanaryRelease`: [`observe`] the cluster, [`plan`] the next status, store it, and
//! only then change the [`workload`]. The decision to abort or to promote is made in [`plan`].
//!
//! Every action follows from the stored status, so another operator can continue after a crash at any
//! point. No stable pod is removed before promotion.

mod analysis;
mod events;
mod failures;
mod missing_config;
mod observe;
mod paused_rollout;
mod plan;
mod workload;

use std::time::Duration;

use analysis::{AnalysisInput, AnalysisRun, run_analysis, update_analysis_status};
use events::build_release_event;
use jiff::Timestamp;
use kube::ResourceExt;
use missing_config::MissingConfigCheck;
use observe::{ObservedState, ReleaseTarget};
use plan::{Plan, count_canary_replicas, plan_release, plan_without_spec, plan_without_target};
use sluice_crds::{CanaryReleaseSpec, CanaryReleaseStatus, OnAbort, Phase};
use workload::WorkloadClient;

use crate::cache::{DeploymentInfo, PodOutcomeBatch};
use crate::context::OperatorContext;
use crate::k8s::ApiError;
use crate::k8s::events::publish_event;
use crate::status::{ResourceView, compute_common_status, write_status_if_changed};
use crate::time::add_saturating;

/// How long a finished canary is kept for sidecars that have not acknowledged the new routing.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);

/// The in-memory state of one `CanaryRelease` between passes.
#[derive(Default)]
pub struct ReleaseState {
    analysis_run: Option<AnalysisRun>,
    config_check: MissingConfigCheck,
}

/// One reconciliation of one `CanaryRelease`.
pub struct ReleaseController<'a> {
    pub context: &'a OperatorContext,
    pub namespace: &'a str,
    pub view: &'a ResourceView<'a>,
    pub stored: &'a CanaryReleaseStatus,
    pub now: Timestamp,
}

impl<'a> ReleaseController<'a> {
    /// Returns the delay after which the release must be reconciled again, even if nothing changes.
    pub async fn reconcile_release(
        &self,
        state: &mut ReleaseState,
        batches: &[PodOutcomeBatch],
    ) -> Result<Option<Duration>, ApiError> {
        let Self { context, view, stored, now, .. } = *self;
        let target = self.find_target();
        let mut observed = None;
        let mut analysis_status = None;
        if let Some(target) = target {
            let input = AnalysisInput { view, spec: target.spec, status: stored, batches, now };
            let output = run_analysis(&mut state.analysis_run, &input);
            analysis_status = output.status;
            observed = Some(ObservedState::new(view, target, stored, output.decision, now));
        }
        let Plan { mut status, requeue_at } = match &observed {
            Some(observed) => plan_release(stored, observed),
            None if self.get_valid_spec().is_none() => {
                plan_without_spec(stored, view.resource.object.annotations(), now)
            }
            None => plan_without_target(stored, now),
        };

        let is_held = observed.as_ref().is_some_and(ObservedState::is_awaiting_promotion);
        let paused_deployment = if is_held { target.map(|target| target.deployment) } else { None };
        let config_check_at =
            self.check_stable_config(&mut state.config_check, paused_deployment).await;
        status.common = compute_common_status(view, now, state.config_check.to_condition());
        let analysis_due_at =
            analysis_status.and_then(|latest| update_analysis_status(latest, stored, &mut status));

        if write_status_if_changed(context, view.resource, stored, &status, &status.common).await? {
            if let Some(event) = build_release_event(stored, &status) {
                publish_event(&context.client, view.resource.to_object_reference(), event);
            }
            // The write triggers another pass, which acts on the stored status.
            return Ok(None);
        }

        let drain_deadline = self.get_drain_deadline();
        let is_drained = drain_deadline.is_none();
        let workloads = WorkloadClient { client: &context.client, namespace: self.namespace, view };
        if is_drained && !self.needs_finished_canary(observed.as_ref()) {
            workloads.delete_canaries_except(stored.get_active_release()).await?;
        }
        if let Some(target) = target
            && let Some(observed) = &observed
        {
            self.apply_plan(&workloads, target.deployment, observed, is_drained).await?;
        }
        let deadlines = [requeue_at, config_check_at, analysis_due_at, drain_deadline];
        let earliest = deadlines.into_iter().flatten().min();
        Ok(earliest.map(|time| time.duration_since(now).try_into().unwrap_or_default()))
    }

    /// Returns the spec, if it can be decoded and has a step.
    fn get_valid_spec(&self) -> Option<&'a CanaryReleaseSpec> {
        let spec = self.view.resource.release_spec.as_ref()?.as_deref().ok()?;
        (!spec.steps.is_empty()).then_some(spec)
    }

    fn find_target(&self) -> Option<ReleaseTarget<'a>> {
        let deployment = self.view.cache.find_target_deployment(self.view.resource)?;
        Some(ReleaseTarget { deployment, spec: self.get_valid_spec()? })
    }

    /// Checks that the stable pods' ConfigMaps and Secrets exist while a new template is held. Returns the
    /// time of the next check.
    async fn check_stable_config(
        &self,
        check: &mut MissingConfigCheck,
        paused_deployment: Option<&DeploymentInfo>,
    ) -> Option<Timestamp> {
        if let Some(deployment) = paused_deployment
            && let Some(stable) = self.view.cache.find_latest_replica_set(deployment)
            && !stable.config_refs.is_empty()
        {
            check.refresh_if_due(&self.context.client, self.namespace, &stable.config_refs).await;
            return Some(self.now + missing_config::POLL_INTERVAL);
        }
        *check = MissingConfigCheck::default();
        None
    }

    /// Returns the end of [`DRAIN_TIMEOUT`], while a sidecar may still use the previous routing.
    fn get_drain_deadline(&self) -> Option<Timestamp> {
        let deadline = add_saturating(self.stored.routing_updated_at.as_ref()?.0, DRAIN_TIMEOUT);
        (self.now < deadline && self.view.find_outdated_pod().is_some()).then_some(deadline)
    }

    /// Whether the pods of a finished canary may be the only ones that can serve requests.
    fn needs_finished_canary(&self, observed: Option<&ObservedState<'_>>) -> bool {
        let may_lack_stable_pods = match observed {
            Some(observed) => observed.deployment.replicas > 0 && observed.pods.ready_stable == 0,
            None => self.get_valid_spec().is_none(),
        };
        may_lack_stable_pods
            && self
                .view
                .pods
                .iter()
                .any(|selected| selected.track.is_none() && selected.pod.is_ready)
    }

    /// Changes the Deployment and the canary ReplicaSet to match the stored status.
    async fn apply_plan(
        &self,
        workloads: &WorkloadClient<'_>,
        deployment: &DeploymentInfo,
        observed: &ObservedState<'_>,
        is_drained: bool,
    ) -> Result<(), ApiError> {
        if let Some(index) = deployment.managed_fields_index {
            return workloads.remove_managed_fields(deployment, index).await;
        }
        let release = self.stored.release.as_ref();
        match self.stored.phase {
            Phase::Aborted => {
                if let Some(release) = release
                    && observed.must_roll_back(release)
                {
                    return workloads.roll_back_promotion(deployment, release, is_drained).await;
                }
                if observed.on_abort == OnAbort::Revert {
                    return workloads.revert_template(deployment).await;
                }
            }
            Phase::Promoting => {
                if observed.is_awaiting_promotion()
                    && release.is_some_and(|release| observed.is_current_template(release))
                {
                    return workloads.set_paused(deployment, false).await;
                }
                if observed.deployment.lacks_capacity {
                    workloads.scale_down_canary().await?;
                }
            }
            Phase::Progressing | Phase::Waiting => {
                if let Some(release) = release {
                    // The current weight also counts, because it is lowered only after the step changes.
                    let weight = observed.get_step(release).weight.max(self.stored.weight);
                    let replicas = count_canary_replicas(deployment.replicas, weight);
                    workloads.create_or_scale_canary(deployment, release, replicas).await?;
                }
            }
            Phase::Stable => {}
        }
        if observed.is_awaiting_promotion() {
            workloads.reconcile_paused_replica_sets(deployment).await?;
        }
        Ok(())
    }
}
