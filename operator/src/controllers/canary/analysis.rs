//! Feeds the sidecars' outcome batches to a release's evaluator, and puts its result in the status.
//!
//! Only the request counts survive a change of leader. The new leader restarts the statistical tests,
//! which delays an abort by no more than the time that they had already run.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use sluice_analysis::{AnalysisResult, Blocker, CanaryEvaluator, StepContext};
use sluice_crds::{
    AnalysisConclusion, AnalysisStatus, CanaryReleaseSpec, CanaryReleaseStatus, Mode, Phase,
    ReleaseStatus,
};

use super::observe::get_current_step;
use crate::cache::PodOutcomeBatch;
use crate::status::{ResourceView, truncate_message};
use crate::time::add_saturating;

const MAX_DEFAULT_WARM_UP: Duration = Duration::from_secs(20);
/// The minimum interval between status writes that change only the analysis. Each is a write to etcd.
const MIN_WRITE_INTERVAL: Duration = Duration::from_secs(2);

/// The evaluator of one release.
pub struct AnalysisRun {
    release_id: String,
    step: StepKey,
    evaluator: CanaryEvaluator,
}

/// Identifies the step that is being analyzed. An edit of its weight makes it a new step.
#[derive(Clone, Copy, PartialEq)]
struct StepKey {
    index: usize,
    weight: f64,
}

/// The arguments of [`run_analysis`].
pub struct AnalysisInput<'a> {
    pub view: &'a ResourceView<'a>,
    pub spec: &'a CanaryReleaseSpec,
    pub status: &'a CanaryReleaseStatus,
    /// The namespace's new batches, including those of other releases.
    pub batches: &'a [PodOutcomeBatch],
    pub now: Timestamp,
}

/// The result of [`run_analysis`].
pub struct AnalysisOutput {
    pub decision: AnalysisDecision,
    /// The result to show in the status, which a dry run also has.
    pub status: Option<AnalysisStatus>,
}

/// The part of the analysis that the planner acts on.
#[derive(Clone, Debug)]
pub struct AnalysisDecision {
    pub result: AnalysisResult,
    pub blocker: Option<Blocker>,
}

impl AnalysisDecision {
    pub const PASS: Self = Self { result: AnalysisResult::Pass, blocker: None };
}

/// Records the new batches in `run` and evaluates the current step. A new release replaces `run`.
pub fn run_analysis(run: &mut Option<AnalysisRun>, input: &AnalysisInput<'_>) -> AnalysisOutput {
    let AnalysisInput { view, spec, status, batches, now } = *input;
    let release = match status.get_active_release() {
        Some(release) if spec.analysis.mode != Mode::Disabled => release,
        _ => {
            *run = None;
            return AnalysisOutput { decision: AnalysisDecision::PASS, status: None };
        }
    };
    let context = build_step_context(input, release);
    let step = StepKey { index: release.step, weight: context.weight };
    run.take_if(|run| run.release_id != release.id);
    let run = run.get_or_insert_with(|| AnalysisRun::new(release, step, status.analysis.as_ref()));
    if run.step != step {
        run.step = step;
        run.evaluator.start_next_step();
    }
    for PodOutcomeBatch { pod_uid, batch } in batches {
        if batch.release_id == release.id
            && view.pods.iter().any(|selected| selected.pod.uid == *pod_uid)
        {
            run.evaluator.record_batch(pod_uid, batch, context, Instant::now());
        }
    }

    let mut result = run.evaluator.evaluate_step(context);
    if spec.analysis.prometheus.is_some() {
        result = result.select_worse(merge_prometheus_results(view, release));
    }
    let open_circuit_pod = view
        .iter_release_reports(release)
        .find(|(_, report)| report.is_breaker_open)
        .map(|(pod, _)| pod.name.as_str());
    let blocker = run.evaluator.find_blocker(context, open_circuit_pod);
    let decision = AnalysisDecision { result, blocker };
    let status = Some(run.build_status(decision.clone(), now));
    if spec.analysis.mode == Mode::Enforce {
        AnalysisOutput { decision, status }
    } else {
        AnalysisOutput { decision: AnalysisDecision::PASS, status }
    }
}

impl AnalysisRun {
    /// Starts from the counts in `stored`, if they belong to `step`.
    fn new(release: &ReleaseStatus, step: StepKey, stored: Option<&AnalysisStatus>) -> Self {
        let counts = stored
            .filter(|stored| StepKey { index: stored.step, weight: stored.weight } == step)
            .map_or_default(|stored| [stored.stable, stored.canary]);
        Self { release_id: release.id.clone(), step, evaluator: CanaryEvaluator::new(counts) }
    }

    fn build_status(&self, decision: AnalysisDecision, now: Timestamp) -> AnalysisStatus {
        let AnalysisDecision { result, blocker } = decision;
        let result = match blocker {
            Some(Blocker::Failing(reason)) => result.select_worse(AnalysisResult::Suspect(reason)),
            Some(Blocker::Untested(reason)) => {
                result.select_worse(AnalysisResult::Inconclusive(reason))
            }
            None => result,
        };
        let conclusion = match result {
            AnalysisResult::Pass => AnalysisConclusion::Pass,
            AnalysisResult::Inconclusive(_) => AnalysisConclusion::Inconclusive,
            AnalysisResult::Suspect(_) => AnalysisConclusion::Suspect,
            AnalysisResult::Fail(_) => AnalysisConclusion::Fail,
        };
        let [stable, canary] = self.evaluator.get_step_counts();
        AnalysisStatus {
            step: self.step.index,
            weight: self.step.weight,
            conclusion,
            reason: result.get_reason().unwrap_or_default().to_owned(),
            stable,
            canary,
            updated_at: MicroTime(now),
        }
    }
}

fn build_step_context(input: &AnalysisInput<'_>, release: &ReleaseStatus) -> StepContext {
    let AnalysisInput { spec, status, now, .. } = *input;
    let step = get_current_step(&spec.steps, release);
    let half_step = step.duration.map_or(Duration::MAX, |duration| Duration::from(duration) / 2);
    let warm_up = spec.analysis.warm_up.map_or(half_step.min(MAX_DEFAULT_WARM_UP), Duration::from);
    // A rollout keeps adding cold pods, so it is never warm.
    let is_warm = status.phase != Phase::Promoting
        && release
            .step_started_at
            .as_ref()
            .is_some_and(|time| now >= add_saturating(time.0, warm_up));
    StepContext {
        parameters: spec.analysis.to_parameters(),
        weight: step.weight,
        is_warm,
        is_last_step: release.step >= spec.steps.len() - 1,
    }
}

/// Returns the worst result of the Prometheus checks that sidecars have reported for the current step.
fn merge_prometheus_results(view: &ResourceView<'_>, release: &ReleaseStatus) -> AnalysisResult {
    view.iter_release_reports(release)
        .filter_map(|(_, report)| report.prometheus_result.as_ref())
        .filter(|(step, _)| *step == release.step)
        .map(|(_, result)| match result {
            AnalysisResult::Pass => AnalysisResult::Pass,
            AnalysisResult::Inconclusive(reason) | AnalysisResult::Suspect(reason) => {
                AnalysisResult::Inconclusive(truncate_message(reason))
            }
            AnalysisResult::Fail(reason) => AnalysisResult::Fail(truncate_message(reason)),
        })
        .reduce(AnalysisResult::select_worse)
        .unwrap_or_else(|| {
            AnalysisResult::Inconclusive("Prometheus has not been queried yet".to_owned())
        })
}

/// Puts `latest` into `new` if it has changed. If it is the only change and [`MIN_WRITE_INTERVAL`] has not
/// passed, leaves `new` unchanged and returns the time at which the write is due.
pub fn update_analysis_status(
    latest: AnalysisStatus,
    old: &CanaryReleaseStatus,
    new: &mut CanaryReleaseStatus,
) -> Option<Timestamp> {
    let old_release_id = old.release.as_ref().map(|release| &release.id);
    let new_release_id = new.release.as_ref().map(|release| &release.id);
    if old_release_id != new_release_id {
        return None;
    }
    if let Some(stored) = &old.analysis {
        if latest == (AnalysisStatus { updated_at: latest.updated_at.clone(), ..stored.clone() }) {
            return None;
        }
        let due_at = add_saturating(stored.updated_at.0, MIN_WRITE_INTERVAL);
        if new == old && latest.updated_at.0 < due_at {
            return Some(due_at);
        }
    }
    new.analysis = Some(latest);
    None
}
