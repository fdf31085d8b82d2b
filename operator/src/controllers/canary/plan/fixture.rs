//! A simulated release for the planner's tests.

use serde_json::json;
use sluice_analysis::OnInconclusive;
use sluice_crds::Step;

use super::*;
use crate::controllers::canary::analysis::AnalysisDecision;
use crate::controllers::canary::observe::{ObservedDeployment, ObservedPods};

/// A Deployment with four replicas, whose template `v2` is held. Each method that changes it plans until
/// the status is stable, and returns the phase and the weight.
pub struct PlanFixture {
    pub status: CanaryReleaseStatus,
    pub steps: Vec<Step>,
    pub observed: ObservedState<'static>,
    annotations: BTreeMap<String, String>,
}

impl PlanFixture {
    pub fn new() -> Self {
        static NO_ANNOTATIONS: BTreeMap<String, String> = BTreeMap::new();
        let steps =
            json!([{ "weight": 10, "duration": "1m" }, { "weight": 50, "approval": "Manual" }]);
        let deployment = ObservedDeployment {
            template_hash: "v2",
            generation: 2,
            replicas: 4,
            progress_deadline: Duration::from_secs(600),
            rollout: RolloutState::AwaitingPromotion,
            skips_canary: false,
            has_release_replica_set: false,
            is_uniform: true,
            lacks_capacity: false,
        };
        let observed = ObservedState {
            now: Timestamp::UNIX_EPOCH,
            uid: "uid",
            annotations: &NO_ANNOTATIONS,
            steps: &[],
            on_inconclusive: OnInconclusive::Hold,
            on_abort: OnAbort::StayPaused,
            deployment,
            pods: ObservedPods { ready_stable: 4, ..ObservedPods::default() },
            blocking_reason: None,
            stall_reason: None,
            analysis: AnalysisDecision::PASS,
        };
        Self {
            status: CanaryReleaseStatus::default(),
            steps: serde_json::from_value(steps).unwrap(),
            observed,
            annotations: BTreeMap::new(),
        }
    }

    pub fn with_phase(phase: Phase) -> Self {
        let mut fixture = Self::new();
        fixture.set_ready_canary(2);
        if phase != Phase::Progressing {
            fixture.advance_time(60);
        }
        if phase == Phase::Promoting {
            fixture.send_command(ReleaseCommand::Promote);
            fixture.update_state(|state| {
                state.deployment.rollout = RolloutState::InProgress;
                state.deployment.has_release_replica_set = true;
                state.deployment.is_uniform = false;
            });
        }
        assert_eq!(fixture.status.phase, phase);
        fixture
    }

    pub fn plan_until_converged(&mut self) -> (Phase, f64) {
        let observed = ObservedState {
            steps: &self.steps,
            annotations: &self.annotations,
            ..self.observed.clone()
        };
        for _ in 0..10 {
            let next = plan_release(&self.status, &observed).status;
            if next == self.status {
                return (next.phase, next.weight);
            }
            self.status = next;
        }
        panic!("the status did not converge in 10 plans: {:?}", self.status);
    }

    pub fn update_state(
        &mut self,
        update: impl FnOnce(&mut ObservedState<'static>),
    ) -> (Phase, f64) {
        update(&mut self.observed);
        self.plan_until_converged()
    }

    pub fn set_ready_canary(&mut self, pod_count: u32) -> (Phase, f64) {
        self.update_state(|state| state.pods.ready_canary = pod_count)
    }

    /// Gives the Deployment a template that it has never run.
    pub fn set_pending_template(&mut self, template_hash: &'static str) -> (Phase, f64) {
        self.update_state(|state| {
            state.deployment.template_hash = template_hash;
            state.deployment.rollout = RolloutState::AwaitingPromotion;
        })
    }

    pub fn advance_time(&mut self, seconds: u64) -> (Phase, f64) {
        self.update_state(|state| state.now += Duration::from_secs(seconds))
    }

    pub fn send_command(&mut self, command: ReleaseCommand) -> (Phase, f64) {
        if let Some(release) = &self.status.release {
            let (key, value) = command.to_annotation(release);
            self.annotations.insert(key.to_owned(), value);
        }
        self.plan_until_converged()
    }
}
