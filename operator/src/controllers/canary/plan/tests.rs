//! Scenarios and property tests of the planner.

use proptest::prelude::*;
use proptest::sample::select;
use serde_json::json;
use sluice_analysis::{AnalysisResult, Blocker, OnInconclusive};
use sluice_test_support::build_proptest_config;

use super::fixture::PlanFixture;
use super::transitions::get_max_weight;
use super::*;
use crate::cache::ContainerFailure;
use crate::controllers::canary::failures::{
    BlockingReason, CanaryFailure, ConnectivityFailure, StallReason,
};
use crate::status::PreconditionFailure;

const CONNECTIVITY_FAILURE: ConnectivityFailure<'static> =
    ConnectivityFailure { pod: "shop-1", reason: "blocked" };

fn build_canary_failure() -> CanaryFailure<'static> {
    let failure = ContainerFailure::Waiting { container: "app".into(), reason: "CrashLoopBackOff" };
    CanaryFailure::Container { pod: "shop-1", failure }
}

#[test]
fn a_release_scales_then_shifts_traffic_then_waits_and_is_promoted() {
    let mut fixture = PlanFixture::new();
    assert_eq!(fixture.plan_until_converged(), (Phase::Progressing, 0.0));
    fixture.observed.pods.outdated_pod = Some("a");
    assert_eq!(fixture.set_ready_canary(1), (Phase::Progressing, 10.0));
    assert_eq!(
        fixture.advance_time(100),
        (Phase::Progressing, 10.0),
        "the timer waits for the pods"
    );
    fixture.update_state(|state| state.pods.outdated_pod = None);
    fixture.advance_time(59);
    assert_eq!(fixture.status.release.as_ref().unwrap().step, 0);
    assert_eq!(fixture.advance_time(1), (Phase::Progressing, 10.0), "weight 50 needs two pods");
    assert_eq!(fixture.set_ready_canary(2), (Phase::Waiting, 50.0));
    assert_eq!(fixture.send_command(ReleaseCommand::Promote), (Phase::Promoting, 50.0));
    fixture.observed.deployment.rollout = RolloutState::InProgress;
    fixture.observed.pods.ready_stable = 2;
    assert_eq!(fixture.set_ready_canary(6), (Phase::Promoting, 75.0));
    let state = &mut fixture.observed;
    state.pods.stable_termination_deadline = Some(state.now + Duration::from_secs(30));
    state.pods.ready_stable = 0;
    state.deployment.rollout = RolloutState::Complete;
    assert_eq!(fixture.plan_until_converged(), (Phase::Promoting, 100.0));
    assert_eq!(fixture.advance_time(30), (Phase::Stable, 0.0));
}

#[test]
fn an_aborted_template_stays_rejected_until_a_retry_or_a_newer_template() {
    let mut fixture = PlanFixture::new();
    fixture.set_ready_canary(1);
    assert_eq!(fixture.send_command(ReleaseCommand::Abort), (Phase::Aborted, 0.0));
    assert_eq!(fixture.advance_time(10_000), (Phase::Aborted, 0.0));
    assert_eq!(fixture.send_command(ReleaseCommand::Retry), (Phase::Progressing, 10.0));
    fixture.observed.pods.canary_failure = Some(build_canary_failure());
    assert_eq!(fixture.plan_until_converged(), (Phase::Aborted, 0.0));
    let expected = "pod shop-1: container app is in CrashLoopBackOff; apply the earlier template";
    assert!(fixture.status.message.starts_with(expected));
    fixture.observed.pods.canary_failure = None;
    assert_eq!(fixture.set_pending_template("v3"), (Phase::Progressing, 10.0));
}

#[test]
fn a_canary_that_is_never_ready_or_stops_being_ready_is_aborted() {
    for initial_ready_count in [0, 1] {
        let mut fixture = PlanFixture::new();
        fixture.set_ready_canary(initial_ready_count);
        fixture.set_ready_canary(0);
        assert_eq!(fixture.advance_time(599).0, Phase::Progressing);
        assert_eq!(fixture.advance_time(1), (Phase::Aborted, 0.0));
        assert!(fixture.status.message.starts_with("0 of 1 canary pods are ready after 600s"));
    }
}

#[test]
fn a_stalled_release_reports_the_reason() {
    let mut fixture = PlanFixture::new();
    let stall_reason = StallReason::WorkloadCondition("quota exceeded");
    fixture.update_state(|state| state.stall_reason = Some(stall_reason));
    assert_eq!(fixture.status.message, "step 1 of 2: 0 of 1 canary pods are ready: quota exceeded");
    fixture.observed.pods.outdated_pod = Some("shop-1");
    fixture.set_ready_canary(1);
    assert_eq!(fixture.status.message, "step 1 of 2: waiting for shop-1 to route by this weight");
}

#[test]
fn no_canary_starts_while_traffic_could_bypass_the_sidecars() {
    let mut fixture = PlanFixture::new();
    let failure = PreconditionFailure::NoSidecar { pod: "shop-1" };
    fixture.observed.blocking_reason = Some(BlockingReason::Precondition(failure));
    assert_eq!(fixture.plan_until_converged(), (Phase::Stable, 0.0));
    let expected = format!("the release cannot start: {}", failure.to_message());
    assert_eq!(fixture.status.message, expected);
}

#[test]
fn an_abort_takes_precedence_in_every_phase() {
    for phase in [Phase::Progressing, Phase::Waiting, Phase::Promoting] {
        let mut fixture = PlanFixture::with_phase(phase);
        assert_eq!(fixture.send_command(ReleaseCommand::Abort), (Phase::Aborted, 0.0));
        let mut fixture = PlanFixture::with_phase(phase);
        fixture.observed.analysis.result = AnalysisResult::Fail("too many errors".into());
        assert_eq!(fixture.plan_until_converged(), (Phase::Aborted, 0.0));
        assert_eq!(fixture.status.outcome, TemplateOutcome::Rejected);
    }
    let mut without_stable = PlanFixture::with_phase(Phase::Promoting);
    without_stable.update_state(|state| state.pods.ready_stable = 0);
    assert_eq!(without_stable.send_command(ReleaseCommand::Abort), (Phase::Promoting, 100.0));
}

#[test]
fn a_template_that_is_aborted_in_its_rollout_is_rolled_back_before_another_release_starts() {
    let mut fixture = PlanFixture::with_phase(Phase::Promoting);
    fixture.send_command(ReleaseCommand::Abort);
    assert_eq!(fixture.send_command(ReleaseCommand::Retry).0, Phase::Aborted);
    assert_eq!(fixture.set_pending_template("v3").0, Phase::Aborted);
    assert_eq!(fixture.status.outcome, TemplateOutcome::Pending, "v3 has had no release");
    fixture.observed.deployment.has_release_replica_set = false;
    assert_eq!(fixture.plan_until_converged().0, Phase::Progressing);
}

#[test]
fn a_newer_template_restarts_the_steps_but_lets_a_rollout_finish() {
    for phase in [Phase::Progressing, Phase::Waiting] {
        let mut fixture = PlanFixture::with_phase(phase);
        fixture.observed.pods.ready_canary = 0;
        assert_eq!(fixture.set_pending_template("v3"), (Phase::Progressing, 0.0));
    }
    let mut fixture = PlanFixture::with_phase(Phase::Promoting);
    assert_eq!(fixture.set_pending_template("v3"), (Phase::Promoting, 50.0));
    fixture.update_state(|state| {
        state.deployment.is_uniform = true;
        state.pods.ready_stable = 0;
    });
    assert_eq!(fixture.status.release.unwrap().template_hash, "v3");
}

#[test]
fn an_inconclusive_step_holds_promotes_or_aborts_as_configured() {
    for (policy, expected) in [
        (OnInconclusive::Hold, (Phase::Waiting, 10.0)),
        (OnInconclusive::Promote, (Phase::Waiting, 50.0)),
        (OnInconclusive::Abort, (Phase::Aborted, 0.0)),
    ] {
        let mut fixture = PlanFixture::with_phase(Phase::Progressing);
        fixture.update_state(|state| {
            state.on_inconclusive = policy;
            state.analysis.result = AnalysisResult::Inconclusive("too few requests".into());
        });
        assert_eq!(fixture.advance_time(59), (Phase::Progressing, 10.0));
        assert_eq!(fixture.advance_time(10_000), expected);
        if policy == OnInconclusive::Hold {
            fixture.observed.analysis.result = AnalysisResult::Pass;
            assert_eq!(fixture.plan_until_converged(), (Phase::Waiting, 50.0));
        }
    }
}

#[test]
fn the_weight_follows_the_ready_capacity_of_the_canary() {
    let mut fixture = PlanFixture::with_phase(Phase::Waiting);
    assert_eq!(fixture.set_ready_canary(1), (Phase::Waiting, 50.0), "twice the load is allowed");
    fixture.observed.deployment.replicas = 20;
    fixture.observed.pods.ready_stable = 20;
    assert_eq!(fixture.plan_until_converged(), (Phase::Progressing, 10.0));
    assert_eq!(fixture.set_ready_canary(10), (Phase::Waiting, 50.0));
}

#[test]
fn the_weight_stays_zero_until_the_tracks_have_connected_to_each_other() {
    let mut fixture = PlanFixture::new();
    fixture.observed.pods.connectivity_failure = Some(CONNECTIVITY_FAILURE);
    assert_eq!(fixture.set_ready_canary(1), (Phase::Progressing, 0.0));
    assert_eq!(fixture.advance_time(600).0, Phase::Aborted);
    let expected = "1 of 1 canary pods are ready after 600s: pod shop-1: blocked";
    assert!(fixture.status.message.starts_with(expected));
}

#[test]
fn the_outcome_of_a_reverted_template_stays_rejected_for_ten_minutes() {
    let mut fixture = PlanFixture::with_phase(Phase::Waiting);
    fixture.observed.on_abort = OnAbort::Revert;
    fixture.send_command(ReleaseCommand::Abort);
    fixture.observed.deployment.template_hash = "v1";
    fixture.observed.deployment.rollout = RolloutState::Complete;
    assert_eq!(fixture.plan_until_converged().0, Phase::Stable);
    fixture.advance_time(599);
    assert_eq!(fixture.status.outcome, TemplateOutcome::Rejected);
    assert_eq!(fixture.status.message, "aborted by command; the stable template is restored");
    fixture.advance_time(1);
    assert_eq!(fixture.status.outcome, TemplateOutcome::Shipped);
    assert_eq!(fixture.status.message, "");
}

#[test]
fn a_suspect_canary_is_not_promoted_as_inconclusive() {
    let mut fixture = PlanFixture::with_phase(Phase::Progressing);
    fixture.update_state(|state| {
        state.on_inconclusive = OnInconclusive::Promote;
        state.analysis.result = AnalysisResult::Suspect("errors exceed errorCeiling".into());
    });
    assert_eq!(fixture.advance_time(60), (Phase::Waiting, 10.0));
}

#[test]
fn a_failing_canary_is_promoted_by_no_policy_and_by_no_command() {
    for result in [AnalysisResult::Pass, AnalysisResult::Inconclusive("too few requests".into())] {
        let mut fixture = PlanFixture::with_phase(Phase::Progressing);
        fixture.observed.on_inconclusive = OnInconclusive::Promote;
        fixture.observed.analysis.result = result;
        fixture.observed.analysis.blocker = Some(Blocker::Failing("the breaker is open".into()));
        assert_eq!(fixture.advance_time(60), (Phase::Waiting, 10.0));
        assert_eq!(fixture.send_command(ReleaseCommand::Promote), (Phase::Waiting, 10.0));
        assert!(fixture.status.message.contains("the breaker is open; waiting for it to serve"));
        fixture.observed.analysis.blocker = None;
        assert_eq!(fixture.plan_until_converged(), (Phase::Waiting, 50.0));
    }
}

#[test]
fn an_untested_canary_is_promoted_only_by_command() {
    let mut fixture = PlanFixture::with_phase(Phase::Progressing);
    fixture.observed.on_inconclusive = OnInconclusive::Promote;
    fixture.observed.analysis.blocker = Some(Blocker::Untested("no request".into()));
    assert_eq!(fixture.advance_time(60), (Phase::Waiting, 10.0));
    assert_eq!(fixture.send_command(ReleaseCommand::Promote), (Phase::Waiting, 50.0));
}

#[test]
fn the_waits_for_a_rollout_and_for_acknowledgements_time_out() {
    let mut fixture = PlanFixture::with_phase(Phase::Promoting);
    fixture.advance_time(599);
    fixture.set_ready_canary(3);
    assert_eq!(fixture.advance_time(599).0, Phase::Promoting);
    assert_eq!(fixture.advance_time(1).0, Phase::Aborted);

    let mut fixture = PlanFixture::new();
    fixture.observed.pods.outdated_pod = Some("a");
    fixture.set_ready_canary(1);
    assert_eq!(fixture.advance_time(1199).0, Phase::Progressing);
    assert_eq!(fixture.advance_time(1).0, Phase::Aborted);
}

#[test]
fn a_release_whose_step_is_removed_continues_at_the_last_step() {
    let mut fixture = PlanFixture::with_phase(Phase::Waiting);
    fixture.steps.pop();
    assert_eq!(fixture.plan_until_converged(), (Phase::Progressing, 10.0));
    assert!(fixture.status.message.starts_with("step 1 of 1"));
}

/// Applies one of 11 kinds of event. A `value` of 0 selects the failing variant of those that have one.
fn apply_event(fixture: &mut PlanFixture, kind: u8, value: u32) -> (Phase, f64) {
    let is_zero = value == 0;
    let state = &mut fixture.observed;
    match kind {
        0 => state.now += Duration::from_secs(u64::from(value) * 250),
        1 | 2 => state.pods.ready_canary = value,
        3 => state.pods.outdated_pod = is_zero.then_some("a"),
        4 => state.pods.canary_failure = is_zero.then(build_canary_failure),
        5 => state.deployment.template_hash = if is_zero { "v3" } else { "v2" },
        6 => return fixture.send_command(ReleaseCommand::Promote),
        7 if is_zero => return fixture.send_command(ReleaseCommand::Abort),
        7 => return fixture.send_command(ReleaseCommand::Retry),
        8 if is_zero => state.analysis.result = AnalysisResult::Inconclusive(String::new()),
        8 => state.analysis.result = AnalysisResult::Pass,
        9 => state.pods.connectivity_failure = is_zero.then_some(CONNECTIVITY_FAILURE),
        _ => state.pods.ready_stable = value,
    }
    fixture.plan_until_converged()
}

proptest! {
    #![proptest_config(build_proptest_config(500))]

    #[test]
    fn the_plan_converges_and_keeps_its_invariants_after_any_events(
        events in prop::collection::vec((0..11u8, 0..4u32), 1..60),
    ) {
        let mut fixture = PlanFixture::new();
        for (kind, value) in events {
            let before = fixture.status.clone();
            let (phase, weight) = apply_event(&mut fixture, kind, value);
            let after = &fixture.status;
            let min_increment = i64::from(!is_same_weight(weight, before.weight));
            prop_assert!(after.routing_version >= before.routing_version + min_increment);
            prop_assert!(weight == 0.0 || !matches!(phase, Phase::Aborted | Phase::Stable));
            if phase == Phase::Promoting {
                let release = after.release.as_ref().unwrap();
                prop_assert!(release.step == 1 && release.step_started_at.is_some());
                prop_assert!(weight >= before.weight.min(get_max_weight(&fixture.observed)));
            }
        }
    }
}

fn select_extreme_time() -> impl Strategy<Value = Timestamp> {
    select(vec![Timestamp::MIN, Timestamp::UNIX_EPOCH, Timestamp::MAX])
}

proptest! {
    #![proptest_config(build_proptest_config(2000))]

    #[test]
    fn extreme_values_overflow_nothing_and_a_long_step_does_not_end(
        phase in select(vec![Phase::Progressing, Phase::Waiting, Phase::Promoting]),
        [entered_at, started_at, routing_updated_at] in [select_extreme_time(), select_extreme_time(), select_extreme_time()],
        [replicas, ready_stable, ready_canary, deadline_seconds] in prop::array::uniform4(select(vec![0, 4, u32::MAX])),
        step in select(vec![0, usize::MAX]),
        routing_version in select(vec![i64::MIN, i64::MAX]),
    ) {
        let mut fixture = PlanFixture::with_phase(phase);
        fixture.steps = serde_json::from_value(json!([{ "weight": 10, "duration": "999999999h" }])).unwrap();
        let release = fixture.status.release.as_mut().unwrap();
        release.step = step;
        release.step_entered_at = MicroTime(entered_at);
        release.step_started_at = Some(MicroTime(started_at));
        fixture.status.routing_updated_at = Some(MicroTime(routing_updated_at));
        fixture.status.routing_version = routing_version;
        fixture.observed.deployment.replicas = replicas;
        fixture.observed.deployment.progress_deadline = Duration::from_secs(deadline_seconds.into());
        fixture.observed.pods.ready_stable = ready_stable;
        fixture.observed.pods.ready_canary = ready_canary;
        let (new_phase, weight) = fixture.plan_until_converged();
        prop_assert!((0.0..=100.0).contains(&weight));
        prop_assert!(fixture.status.routing_version >= routing_version);
        prop_assert!(new_phase != Phase::Promoting || phase == Phase::Promoting);
    }
}
