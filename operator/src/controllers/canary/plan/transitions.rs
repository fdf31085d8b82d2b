//! The transitions of an active release: start, prepare a step, advance, promote and abort.
//!
//! A step scales the canary, sets the weight, waits for every pod to acknowledge it, and only then starts
//! its timer. An abort takes precedence over every other transition, for as long as a stable pod is left.

use std::fmt::Display;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use sluice_analysis::{AnalysisResult, Blocker, StepEnd, decide_step_end};
use sluice_crds::{Approval, OnAbort, Phase, ReleaseCommand, ReleaseStatus};
use sluice_protocol::condition::ConditionMessage;

use super::{ABORTED_BY_COMMAND, ObservedState, Plan, count_canary_replicas, is_same_weight};
use crate::cache::template::compute_short_digest;
use crate::time::add_saturating;

const RELEASE_ID_BYTES: usize = 4;

impl Plan {
    pub(super) fn start_release(&mut self, observed: &ObservedState<'_>) {
        let id_source = format!("{}/{}", observed.uid, self.status.routing_version);
        let release = ReleaseStatus {
            id: compute_short_digest(&id_source, RELEASE_ID_BYTES),
            template_hash: observed.deployment.template_hash.to_owned(),
            step: 0,
            step_entered_at: MicroTime(observed.now),
            step_started_at: None,
            is_promoted: false,
        };
        self.status.analysis = None;
        self.status.weight = 0.0;
        self.set_phase(Phase::Progressing, release, "starting the canary".to_owned());
    }

    /// Runs the current step, and ends it once its duration has passed or it is approved.
    pub(super) fn advance_release(
        &mut self,
        mut release: ReleaseStatus,
        observed: &ObservedState<'_>,
    ) {
        if let Some(reason) = find_abort_reason(&release, observed) {
            return self.abort_release(release, observed, reason);
        }
        release.step = release.step.min(observed.steps.len() - 1);
        let step = observed.get_step(&release);
        let Some(MicroTime(started_at)) = release.step_started_at else {
            return self.prepare_step(release, observed);
        };
        // Without enough canary pods, stable serves the canary's share and the step would prove nothing.
        if !is_same_weight(step.weight, self.status.weight)
            || observed.pods.ready_canary == 0
            || get_max_weight(observed) < step.weight
        {
            reset_step_timer(&mut release, observed.now);
            return self.prepare_step(release, observed);
        }

        let ends_at = add_saturating(started_at, step.duration.unwrap_or_default().into());
        if observed.now < ends_at && !observed.has_command(ReleaseCommand::Promote, &release) {
            self.requeue_at = Some(ends_at);
            let detail = format!("until {ends_at:.0}");
            return self.set_step_phase(Phase::Progressing, release, observed, &detail);
        }
        self.end_step(release, observed);
    }

    fn end_step(&mut self, mut release: ReleaseStatus, observed: &ObservedState<'_>) {
        let approval = observed.get_step(&release).approval;
        let is_approved = observed.has_command(ReleaseCommand::Promote, &release);
        let blocker = observed.analysis.blocker.as_ref();
        let step_end =
            decide_step_end(&observed.analysis.result, blocker, observed.on_inconclusive);
        let wait_reason = match (step_end, blocker) {
            (StepEnd::Abort(reason), _) if !is_approved && approval == Approval::Automatic => {
                return self.abort_release(release, observed, format!("inconclusive: {reason}"));
            }
            (_, Some(Blocker::Failing(reason))) => Some(format!(
                "{reason}; waiting for it to serve a request, for `sluice canary abort`, or for \
                 analysis.mode: DryRun"
            )),
            _ if is_approved => None,
            _ if approval == Approval::Manual => {
                Some("waiting for `sluice canary promote`".to_owned())
            }
            (StepEnd::Hold(reason) | StepEnd::Abort(reason), _) => Some(format!(
                "inconclusive: {reason}; waiting for more requests, or for `sluice canary promote`"
            )),
            (StepEnd::Advance, _) => None,
        };
        if let Some(wait_reason) = wait_reason {
            self.set_step_phase(Phase::Waiting, release, observed, &wait_reason);
        } else if release.step + 1 >= observed.steps.len() {
            self.promote_release(release, observed);
        } else {
            release.step += 1;
            reset_step_timer(&mut release, observed.now);
            self.prepare_step(release, observed);
        }
    }

    /// Waits for the step's canary pods, and then applies its weight.
    fn prepare_step(&mut self, release: ReleaseStatus, observed: &ObservedState<'_>) {
        let ready_count = observed.pods.ready_canary;
        let desired_count =
            count_canary_replicas(observed.deployment.replicas, observed.get_step(&release).weight);
        let timeout = observed.deployment.progress_deadline;
        let deadline = add_saturating(release.step_entered_at.0, timeout);
        self.status.weight = self.status.weight.min(get_max_weight(observed));
        // Connectivity only gates the first traffic.
        let connectivity_failure =
            if self.status.weight == 0.0 { observed.pods.connectivity_failure } else { None };
        if ready_count >= desired_count && connectivity_failure.is_none() {
            // The canary's pods may have used all of the first deadline.
            return self.apply_step_weight(release, observed, add_saturating(deadline, timeout));
        }
        let cause = match connectivity_failure {
            Some(failure) => Some(failure.to_string()),
            None => observed.stall_reason.map(|reason| reason.to_string()),
        };
        let progress = format!("{ready_count} of {desired_count} canary pods are ready");
        if observed.now >= deadline {
            let reason = append_cause(&format!("{progress} after {timeout:?}"), cause);
            return self.abort_release(release, observed, reason);
        }
        self.requeue_at = Some(deadline);
        self.set_step_phase(Phase::Progressing, release, observed, &append_cause(&progress, cause));
    }

    /// Sets the step's weight, and starts its timer once every pod has acknowledged that weight.
    fn apply_step_weight(
        &mut self,
        mut release: ReleaseStatus,
        observed: &ObservedState<'_>,
        deadline: Timestamp,
    ) {
        let weight = observed.get_step(&release).weight;
        let is_weight_stored = is_same_weight(weight, self.status.weight);
        let detail = match observed.pods.outdated_pod {
            None if is_weight_stored => {
                release.step_started_at = Some(MicroTime(observed.now));
                "started".to_owned()
            }
            Some(pod) if is_weight_stored && observed.now >= deadline => {
                let timeout = observed.deployment.progress_deadline.saturating_mul(2);
                let reason = format!(
                    "pod {pod} did not acknowledge weight {weight}% within {timeout:?} \
                     (twice progressDeadlineSeconds)"
                );
                return self.abort_release(release, observed, reason);
            }
            outdated_pod => {
                self.requeue_at = Some(deadline);
                self.status.weight = weight;
                format!(
                    "waiting for {} to route by this weight",
                    outdated_pod.unwrap_or("every pod")
                )
            }
        };
        self.set_step_phase(Phase::Progressing, release, observed, &detail);
    }

    /// Follows the Deployment's rollout. The weight tracks the ready capacity, so that neither version is
    /// overloaded. It decreases only if most of the new version's pods are lost.
    pub(super) fn promote_release(
        &mut self,
        mut release: ReleaseStatus,
        observed: &ObservedState<'_>,
    ) {
        let pods = &observed.pods;
        if !release.is_promoted || pods.ready_canary > self.status.ready_canary {
            release.step_entered_at = MicroTime(observed.now);
        }
        release.is_promoted = true;
        let timeout = observed.deployment.progress_deadline;
        let deadline = add_saturating(release.step_entered_at.0, timeout);
        let can_roll_back = pods.ready_stable > 0 && !observed.deployment.skips_canary;
        if can_roll_back {
            if let Some(reason) = find_abort_reason(&release, observed) {
                return self.abort_release(release, observed, reason);
            }
            if observed.now >= deadline {
                let problem = format!(
                    "the rollout made no progress in {timeout:?} (progressDeadlineSeconds)"
                );
                let reason = append_cause(&problem, observed.stall_reason);
                return self.abort_release(release, observed, reason);
            }
        }
        let ready_count = pods.ready_canary.saturating_add(pods.ready_stable).max(1);
        let ready_percent = (100.0 * f64::from(pods.ready_canary) / f64::from(ready_count)).floor();
        self.status.weight = ready_percent.max(self.status.weight.min(get_max_weight(observed)));
        let activity = if observed.is_current_template(&release) {
            "rolling the Deployment out"
        } else {
            "finishing this rollout before a newer template starts"
        };
        let deadlines = [pods.stable_termination_deadline, Some(deadline)];
        self.requeue_at = deadlines.into_iter().flatten().filter(|time| *time > observed.now).min();
        self.set_phase(Phase::Promoting, release, append_cause(activity, observed.stall_reason));
    }

    fn abort_release(
        &mut self,
        release: ReleaseStatus,
        observed: &ObservedState<'_>,
        reason: String,
    ) {
        let remedy = match observed.on_abort {
            OnAbort::StayPaused => {
                "apply the earlier template or a fixed one, or run `sluice canary retry`"
            }
            OnAbort::Revert => "the stable template is restored",
        };
        let message = ConditionMessage::new(reason).with_remedy(remedy);
        self.status.weight = 0.0;
        self.set_phase(Phase::Aborted, release, message.to_string());
    }

    /// Sets the phase, with a message that names the current step.
    fn set_step_phase(
        &mut self,
        phase: Phase,
        release: ReleaseStatus,
        observed: &ObservedState<'_>,
        detail: &str,
    ) {
        let message = format!("step {} of {}: {detail}", release.step + 1, observed.steps.len());
        self.set_phase(phase, release, message);
    }
}

fn find_abort_reason(release: &ReleaseStatus, observed: &ObservedState<'_>) -> Option<String> {
    if observed.has_command(ReleaseCommand::Abort, release) {
        Some(ABORTED_BY_COMMAND.to_owned())
    } else if let AnalysisResult::Fail(reason) = &observed.analysis.result {
        Some(reason.clone())
    } else {
        observed.pods.canary_failure.as_ref().map(ToString::to_string)
    }
}

/// Returns the weight at which each canary pod would have twice the load of a stable pod without a canary.
/// Below that weight, keeping users on their version matters more than an even load.
pub(super) fn get_max_weight(observed: &ObservedState<'_>) -> f64 {
    let stable_count = observed.pods.ready_stable.min(observed.deployment.replicas).max(1);
    (200.0 * f64::from(observed.pods.ready_canary) / f64::from(stable_count)).ceil()
}

fn reset_step_timer(release: &mut ReleaseStatus, now: Timestamp) {
    release.step_entered_at = MicroTime(now);
    release.step_started_at = None;
}

fn append_cause(text: &str, cause: Option<impl Display>) -> String {
    match cause {
        Some(cause) => format!("{text}: {cause}"),
        None => text.to_owned(),
    }
}
