//! The facts on which a release's decisions are based, read from the cache and the sidecars' reports.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use kube::ResourceExt;
use sluice_analysis::{OnInconclusive, Track};
use sluice_crds::{
    CanaryReleaseSpec, CanaryReleaseStatus, OnAbort, ReleaseCommand, ReleaseStatus, Step,
};

use super::analysis::AnalysisDecision;
use super::failures::{BlockingReason, CanaryFailure, ConnectivityFailure, StallReason};
use crate::cache::DeploymentInfo;
use crate::status::{ResourceView, find_precondition_failure};

/// A release's valid spec, and the Deployment that it controls.
#[derive(Clone, Copy)]
pub struct ReleaseTarget<'a> {
    pub deployment: &'a DeploymentInfo,
    pub spec: &'a CanaryReleaseSpec,
}

/// The input of the planner.
#[derive(Clone, Debug)]
pub struct ObservedState<'a> {
    pub now: Timestamp,
    /// The uid of the `CanaryRelease`.
    pub uid: &'a str,
    /// The annotations of the `CanaryRelease`, which carry its commands.
    pub annotations: &'a BTreeMap<String, String>,
    /// The steps of the spec. There is at least one.
    pub steps: &'a [Step],
    pub on_inconclusive: OnInconclusive,
    pub on_abort: OnAbort,
    pub deployment: ObservedDeployment<'a>,
    pub pods: ObservedPods<'a>,
    pub blocking_reason: Option<BlockingReason<'a>>,
    pub stall_reason: Option<StallReason<'a>>,
    /// The analysis of the stored release's current step.
    pub analysis: AnalysisDecision,
}

/// The state of the Deployment and its ReplicaSets.
#[derive(Clone, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "the flags are independent")]
pub struct ObservedDeployment<'a> {
    pub template_hash: &'a str,
    pub generation: i64,
    pub replicas: u32,
    /// How long new pods have to become ready.
    pub progress_deadline: Duration,
    pub rollout: RolloutState,
    pub skips_canary: bool,
    /// Whether the Deployment has a ReplicaSet with the template of the stored release.
    pub has_release_replica_set: bool,
    /// Whether the Deployment runs one template, and all of its pods are available.
    pub is_uniform: bool,
    /// Whether the Deployment cannot create or schedule a pod.
    pub lacks_capacity: bool,
}

/// The state of the pods of both tracks.
#[derive(Clone, Debug, Default)]
pub struct ObservedPods<'a> {
    pub ready_stable: u32,
    pub ready_canary: u32,
    /// The time until which a terminating stable pod may still receive requests.
    pub stable_termination_deadline: Option<Timestamp>,
    pub canary_failure: Option<CanaryFailure<'a>>,
    pub connectivity_failure: Option<ConnectivityFailure<'a>>,
    /// The name of a ready pod that does not yet route according to the stored status.
    pub outdated_pod: Option<&'a str>,
}

/// The progress of the Deployment's current template.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RolloutState {
    /// The Deployment is paused, and has never run this template.
    AwaitingPromotion,
    InProgress,
    Complete,
}

impl<'a> ObservedState<'a> {
    pub fn new(
        view: &ResourceView<'a>,
        target: ReleaseTarget<'a>,
        stored: &CanaryReleaseStatus,
        analysis: AnalysisDecision,
        now: Timestamp,
    ) -> Self {
        let release = stored.release.as_ref();
        let deployment = ObservedDeployment::new(view, target.deployment, release);
        let blocking_reason = match find_precondition_failure(view, Some(Track::Stable)) {
            Some(failure) => Some(BlockingReason::Precondition(failure)),
            None if deployment.replicas == 0 => Some(BlockingReason::ScaledToZero),
            None => None,
        };
        Self {
            now,
            uid: view.resource.uid(),
            annotations: view.resource.object.annotations(),
            steps: &target.spec.steps,
            on_inconclusive: target.spec.analysis.on_inconclusive,
            on_abort: target.spec.on_abort,
            blocking_reason,
            stall_reason: find_stall_reason(view, target.deployment, deployment.rollout),
            deployment,
            pods: ObservedPods::new(view, release),
            analysis,
        }
    }

    /// Whether the Deployment is paused with a template that it has never run.
    pub fn is_awaiting_promotion(&self) -> bool {
        self.deployment.rollout == RolloutState::AwaitingPromotion
    }

    /// Whether `release` is for the template that the Deployment has now.
    pub fn is_current_template(&self, release: &ReleaseStatus) -> bool {
        release.template_hash == self.deployment.template_hash
    }

    pub fn has_command(&self, command: ReleaseCommand, release: &ReleaseStatus) -> bool {
        command.is_requested(self.annotations, release)
    }

    pub fn get_step(&self, release: &ReleaseStatus) -> &Step {
        get_current_step(self.steps, release)
    }

    /// Whether the Deployment has, or may still create, pods of a release that was aborted after promotion.
    pub fn must_roll_back(&self, aborted: &ReleaseStatus) -> bool {
        let may_create_pods = self.is_current_template(aborted) && !self.is_awaiting_promotion();
        aborted.is_promoted
            && !self.deployment.skips_canary
            && (self.deployment.has_release_replica_set || may_create_pods)
    }
}

impl<'a> ObservedDeployment<'a> {
    fn new(
        view: &ResourceView<'a>,
        deployment: &'a DeploymentInfo,
        release: Option<&ReleaseStatus>,
    ) -> Self {
        let replica_sets: Vec<_> = view.cache.iter_replica_sets(&deployment.uid).collect();
        let has_replica_set = |template_hash: &str| {
            replica_sets.iter().any(|replica_set| replica_set.template_hash == template_hash)
        };
        let is_new_template =
            !replica_sets.is_empty() && !has_replica_set(&deployment.template_hash);
        let rollout = if deployment.is_paused && is_new_template && !deployment.skips_canary {
            RolloutState::AwaitingPromotion
        } else if deployment.is_rolled_out && !is_new_template {
            RolloutState::Complete
        } else {
            RolloutState::InProgress
        };
        let active: Vec<_> =
            replica_sets.iter().filter(|replica_set| replica_set.replicas > 0).collect();
        let is_uniform = active.len() <= 1
            && active
                .iter()
                .all(|replica_set| replica_set.available_replicas >= deployment.replicas);
        let cannot_create_pod =
            replica_sets.iter().any(|replica_set| replica_set.failure_message.is_some());
        let cannot_schedule_pod = view
            .iter_track_pods(Track::Canary)
            .any(|pod| pod.is_unschedulable && !pod.has_canary_label());
        Self {
            template_hash: &deployment.template_hash,
            generation: deployment.generation,
            replicas: deployment.replicas,
            progress_deadline: deployment.progress_deadline,
            rollout,
            skips_canary: deployment.skips_canary,
            has_release_replica_set: release
                .is_some_and(|release| has_replica_set(&release.template_hash)),
            is_uniform,
            lacks_capacity: cannot_create_pod || cannot_schedule_pod,
        }
    }
}

impl<'a> ObservedPods<'a> {
    fn new(view: &ResourceView<'a>, release: Option<&ReleaseStatus>) -> Self {
        let count_ready =
            |track| view.iter_track_pods(track).map(|pod| u32::from(pod.is_ready)).sum();
        let stable_pods = view.iter_track_pods(Track::Stable);
        Self {
            ready_stable: count_ready(Track::Stable),
            ready_canary: count_ready(Track::Canary),
            stable_termination_deadline: stable_pods
                .filter_map(|pod| pod.termination_deadline)
                .max(),
            canary_failure: find_canary_failure(view),
            connectivity_failure: release
                .and_then(|release| find_connectivity_failure(view, release)),
            outdated_pod: view.find_outdated_pod(),
        }
    }
}

/// Returns the step that `release` is at, or the last one if `steps` has since been shortened.
pub fn get_current_step<'a>(steps: &'a [Step], release: &ReleaseStatus) -> &'a Step {
    &steps[release.step.min(steps.len() - 1)]
}

fn find_stall_reason<'a>(
    view: &ResourceView<'a>,
    deployment: &'a DeploymentInfo,
    rollout: RolloutState,
) -> Option<StallReason<'a>> {
    let workload_message = match rollout {
        RolloutState::AwaitingPromotion => view
            .cache
            .iter_replica_sets(view.resource.uid())
            .find_map(|canary| canary.failure_message.as_deref()),
        RolloutState::InProgress if deployment.is_paused => return Some(StallReason::PausedByUser),
        RolloutState::InProgress | RolloutState::Complete => deployment.stall_message.as_deref(),
    };
    if let Some(message) = workload_message {
        return Some(StallReason::WorkloadCondition(message));
    }
    view.iter_track_pods(Track::Canary).find_map(|pod| {
        Some(StallReason::ImagePull { pod: &pod.name, failure: pod.image_pull_failure.as_ref()? })
    })
}

fn find_canary_failure<'a>(view: &ResourceView<'a>) -> Option<CanaryFailure<'a>> {
    for pod in view.iter_track_pods(Track::Canary) {
        if let Some(failure) = pod.container_failure.clone() {
            return Some(CanaryFailure::Container { pod: &pod.name, failure });
        }
    }
    find_precondition_failure(view, Some(Track::Canary)).map(CanaryFailure::Precondition)
}

fn find_connectivity_failure<'a>(
    view: &ResourceView<'a>,
    release: &ReleaseStatus,
) -> Option<ConnectivityFailure<'a>> {
    // A canary pod does not become ready until it has connected to the stable track.
    view.iter_release_reports(release)
        .filter(|(pod, _)| pod.is_ready || pod.has_canary_label())
        .find_map(|(pod, report)| {
            Some(ConnectivityFailure { pod: &pod.name, reason: report.connectivity.get_reason()? })
        })
}
