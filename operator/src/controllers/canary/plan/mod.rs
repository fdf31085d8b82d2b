//! The state machine of a release: a pure function from the stored status and the observed state to the
//! next status. This module selects the transition, and [`transitions`] implements those of a step.

#[cfg(test)]
mod fixture;
#[cfg(test)]
mod tests;
mod transitions;

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use sluice_crds::{
    CanaryReleaseStatus, OnAbort, Phase, ReleaseCommand, ReleaseStatus, TemplateOutcome,
};

use super::observe::{ObservedState, RolloutState};
use crate::time::add_saturating;

/// After a revert, the Deployment has no trace of the release. The outcome stays `Rejected` for this long,
/// so that a client that waits for the release still sees it.
const REJECTED_OUTCOME_TTL: Duration = Duration::from_secs(600);
const ABORTED_BY_COMMAND: &str = "aborted by command";

/// The output of the planner.
pub struct Plan {
    pub status: CanaryReleaseStatus,
    /// The time at which the plan changes even if the observed state does not.
    pub requeue_at: Option<Timestamp>,
}

/// Plans the next status of a release that has a valid spec and a Deployment.
pub fn plan_release(old: &CanaryReleaseStatus, observed: &ObservedState<'_>) -> Plan {
    let mut plan = Plan { status: old.clone(), requeue_at: None };
    match (old.phase, old.release.clone()) {
        (Phase::Promoting, Some(release)) if is_promotion_in_progress(&release, observed) => {
            plan.promote_release(release, observed);
        }
        (Phase::Aborted, Some(release)) if observed.must_roll_back(&release) => {}
        _ if !observed.is_awaiting_promotion() => {
            plan.set_stable(observed.stall_reason.map_or_default(|reason| reason.to_string()));
        }
        (Phase::Aborted, Some(release))
            if observed.is_current_template(&release)
                && !observed.has_command(ReleaseCommand::Retry, &release) => {}
        _ if let Some(reason) = &observed.blocking_reason => {
            plan.set_stable(format!("the release cannot start: {reason}"));
        }
        (Phase::Progressing | Phase::Waiting, Some(release))
            if observed.is_current_template(&release) =>
        {
            plan.advance_release(release, observed);
        }
        _ => plan.start_release(observed),
    }
    plan.update_routing_version(old, observed.now);
    plan.update_summary(old, observed);
    plan
}

/// Plans the status of a release that controls no Deployment.
pub fn plan_without_target(old: &CanaryReleaseStatus, now: Timestamp) -> Plan {
    let status = CanaryReleaseStatus {
        routing_version: old.routing_version,
        routing_updated_at: old.routing_updated_at.clone(),
        ..CanaryReleaseStatus::default()
    };
    let mut plan = Plan { status, requeue_at: None };
    plan.update_routing_version(old, now);
    plan
}

/// Plans the status of a release whose spec is invalid. It is unchanged, unless `annotations` abort it.
pub fn plan_without_spec(
    old: &CanaryReleaseStatus,
    annotations: &BTreeMap<String, String>,
    now: Timestamp,
) -> Plan {
    let mut plan = Plan { status: old.clone(), requeue_at: None };
    // Rolling back a promoted template requires the spec.
    if let Some(release) = old.get_active_release()
        && !release.is_promoted
        && ReleaseCommand::Abort.is_requested(annotations, release)
    {
        plan.status.weight = 0.0;
        plan.set_phase(Phase::Aborted, release.clone(), ABORTED_BY_COMMAND.to_owned());
        plan.status.outcome = TemplateOutcome::Rejected;
        plan.update_routing_version(old, now);
    }
    plan
}

/// Returns the number of canary pods at which each has no more load than a stable pod had.
#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "at most `replicas`")]
pub fn count_canary_replicas(replicas: u32, weight: f64) -> u32 {
    ((f64::from(replicas) * weight / 100.0).ceil() as u32).max(1)
}

/// Once the Deployment has pods of the promoted template, a newer template waits for that rollout. The
/// release also waits for terminating stable pods, which would otherwise serve their last requests with
/// the old version.
fn is_promotion_in_progress(release: &ReleaseStatus, observed: &ObservedState<'_>) -> bool {
    let deployment = &observed.deployment;
    let has_terminating_stable_pod = observed.pods.stable_termination_deadline > Some(observed.now);
    if observed.is_current_template(release) {
        deployment.rollout != RolloutState::Complete || has_terminating_stable_pod
    } else {
        observed.is_awaiting_promotion()
            && deployment.has_release_replica_set
            && (!deployment.is_uniform
                || observed.pods.ready_stable > 0
                || has_terminating_stable_pod)
    }
}

impl Plan {
    fn set_phase(&mut self, phase: Phase, release: ReleaseStatus, message: String) {
        self.status.phase = phase;
        self.status.release = Some(release);
        self.status.message = message;
    }

    fn set_stable(&mut self, message: String) {
        self.status.phase = Phase::Stable;
        self.status.weight = 0.0;
        self.status.release = None;
        self.status.message = message;
    }

    /// Increments the routing version if the weight or the active release differs from that in `old`.
    fn update_routing_version(&mut self, old: &CanaryReleaseStatus, now: Timestamp) {
        let old_release_id = old.get_active_release().map(|release| &release.id);
        let new_release_id = self.status.get_active_release().map(|release| &release.id);
        if !is_same_weight(self.status.weight, old.weight) || new_release_id != old_release_id {
            self.status.routing_version = self.status.routing_version.saturating_add(1);
            self.status.routing_updated_at = Some(MicroTime(now));
        }
    }

    /// Updates the fields that `sluice canary wait` reads.
    fn update_summary(&mut self, old: &CanaryReleaseStatus, observed: &ObservedState<'_>) {
        let status = &mut self.status;
        let deployment = &observed.deployment;
        let is_template_unchanged = old.template_hash == deployment.template_hash;
        let is_aborted = status.phase == Phase::Aborted
            && status.release.as_ref().is_some_and(|release| observed.is_current_template(release));
        let rejection_expires_at = match &status.routing_updated_at {
            Some(MicroTime(time)) => add_saturating(*time, REJECTED_OUTCOME_TTL),
            None => observed.now,
        };
        // The template changes once, with the revert that ends the `Aborted` phase, and must not change again.
        let has_reverted_template = is_template_unchanged != (old.phase == Phase::Aborted);
        let is_recently_reverted = old.outcome == TemplateOutcome::Rejected
            && status.phase == Phase::Stable
            && observed.on_abort == OnAbort::Revert
            && has_reverted_template
            && !deployment.skips_canary
            && observed.now < rejection_expires_at;
        // A shipped template stays shipped while the Deployment scales.
        let is_shipped = status.phase == Phase::Stable
            && (deployment.rollout == RolloutState::Complete
                || (is_template_unchanged && old.outcome == TemplateOutcome::Shipped));
        status.outcome = if is_aborted || is_recently_reverted {
            TemplateOutcome::Rejected
        } else if is_shipped {
            TemplateOutcome::Shipped
        } else {
            TemplateOutcome::Pending
        };
        if is_recently_reverted {
            self.requeue_at = Some(rejection_expires_at);
            status.message.clone_from(&old.message);
        }
        deployment.template_hash.clone_into(&mut status.template_hash);
        status.target_generation = deployment.generation;
        status.ready_stable = observed.pods.ready_stable;
        status.ready_canary = observed.pods.ready_canary;
    }
}

/// Weights are copied from the spec or are whole numbers, so they compare exactly.
fn is_same_weight(left: f64, right: f64) -> bool {
    left.to_bits() == right.to_bits()
}
