//! The operator's part of the analysis: evaluates a step from the outcome batches of all sidecars.
//!
//! Failing and passing are separate tests. To fail, the canary must be shown to be worse than stable,
//! and each user counts once. To pass, it must be shown to be under a ceiling, and every request counts.

use std::collections::HashMap;
use std::time::Instant;

use crate::analysis_result::AnalysisResult;
use crate::consecutive_failures::ConsecutiveFailureDetector;
use crate::latency_baseline::PERCENTILES;
use crate::outcome_batch::OutcomeBatch;
use crate::parameters::AnalysisParameters;
use crate::request_counts::{RequestCounts, to_f64};
use crate::sequential_test::{
    SequentialTest, TestResult, get_min_sample_size, is_rate_over, is_rate_under,
};
use crate::status_class_detector::{ExcessiveClass, StatusClassDetector};
use crate::step_end::Blocker;
use crate::sustained_errors::SustainedErrorDetector;
use crate::track::Track;

/// The probability that a release is aborted although the canary is as good as stable. The error test
/// has 50% of it, each of the two latency tests 15%, and the status classes 20%.
const FALSE_ABORT_PROBABILITY: f64 = 0.01;
/// The fraction of slow requests that the canary must be under to pass. By definition, 5% of stable's
/// requests exceed its own 95th percentile.
const SLOW_REQUEST_CEILING: f64 = 0.1;
/// Above this weight, stable may receive too few requests for a latency baseline.
const MAX_LATENCY_TEST_WEIGHT: f64 = 90.0;
/// The number of stable requests that is needed to estimate stable's error rate.
const MIN_STABLE_REQUESTS: u64 = 100;
/// The number of consecutive failed users that keeps a step from advancing.
const BLOCKING_RUN_LENGTH: usize = 3;

/// Evaluates the steps of one release.
#[derive(Debug)]
pub struct CanaryEvaluator {
    error_test: SequentialTest,
    /// One test for each of [`PERCENTILES`].
    latency_tests: [SequentialTest; 2],
    status_classes: StatusClassDetector,
    consecutive_failures: ConsecutiveFailureDetector,
    /// A detector for each sidecar that has a run of failures, because the canary may fail the requests
    /// of one sidecar only.
    consecutive_failures_by_sidecar: HashMap<String, ConsecutiveFailureDetector>,
    sustained_errors: SustainedErrorDetector,
    /// The weighted requests of this step, indexed by [`Track`].
    step_counts: [RequestCounts; 2],
    /// All of stable's requests in this release, including those diverted from the canary.
    stable_totals: RequestCounts,
    /// All of the canary's requests in this release.
    canary_totals: RequestCounts,
    /// The first reason for failing this step.
    failure_reason: Option<String>,
}

/// The current step of a release.
#[derive(Clone, Copy, Debug)]
pub struct StepContext {
    /// The thresholds of the release.
    pub parameters: AnalysisParameters,
    /// The canary weight of the step, in percent.
    pub weight: f64,
    /// Whether the warm-up period of the step has elapsed.
    pub is_warm: bool,
    /// Whether promotion follows this step.
    pub is_last_step: bool,
}

impl CanaryEvaluator {
    /// Creates an evaluator that resumes from `step_counts`, which an earlier evaluator of this step stored.
    pub fn new(step_counts: [RequestCounts; 2]) -> Self {
        Self {
            error_test: SequentialTest::new(FALSE_ABORT_PROBABILITY / 2.0),
            latency_tests: PERCENTILES.map(|_| SequentialTest::new(FALSE_ABORT_PROBABILITY * 0.15)),
            status_classes: StatusClassDetector::new(FALSE_ABORT_PROBABILITY * 0.2),
            consecutive_failures: ConsecutiveFailureDetector::default(),
            consecutive_failures_by_sidecar: HashMap::new(),
            sustained_errors: SustainedErrorDetector::default(),
            step_counts,
            stable_totals: step_counts[Track::Stable as usize],
            canary_totals: step_counts[Track::Canary as usize],
            failure_reason: None,
        }
    }

    /// Resets the tests. Each step is evaluated separately, because a fault may appear only under more load.
    pub fn start_next_step(&mut self) {
        self.error_test.reset_windows();
        for test in &mut self.latency_tests {
            test.reset_windows();
        }
        self.status_classes.start_next_step();
        self.sustained_errors = SustainedErrorDetector::default();
        self.step_counts = Default::default();
        self.failure_reason = None;
    }

    /// Returns the counts of this step, indexed by [`Track`].
    pub fn get_step_counts(&self) -> [RequestCounts; 2] {
        self.step_counts
    }

    /// Records a `batch` from the sidecar with the id `sidecar_id`, and runs every failure test on it.
    pub fn record_batch(
        &mut self,
        sidecar_id: &str,
        batch: &OutcomeBatch,
        step: StepContext,
        now: Instant,
    ) {
        if batch.has_oversized_sample() {
            return;
        }
        self.add_counts(batch, step);
        let run_failure = self.test_consecutive_failures(sidecar_id, batch, now);
        let status_failure = self.test_status_classes(batch, step, now);
        let error_failure = self.test_error_rate(batch, step, now);
        let latency_failure = self.test_latency(batch, step, now);
        let sustained_failure = self.test_sustained_errors(batch, step, now);
        if self.failure_reason.is_none() {
            self.failure_reason = error_failure
                .or(status_failure)
                .or(run_failure)
                .or(latency_failure)
                .or(sustained_failure);
        }
    }

    /// Returns the condition that keeps `step` from advancing, if there is one. `open_circuit_pod` is the
    /// name of a pod whose circuit breaker is open.
    pub fn find_blocker(
        &self,
        step: StepContext,
        open_circuit_pod: Option<&str>,
    ) -> Option<Blocker> {
        if let Some(pod_name) = open_circuit_pod {
            return Some(Blocker::Failing(format!(
                "the circuit breaker of pod {pod_name} is open, so the pod diverts requests from the canary"
            )));
        }
        let RequestCounts { request_count, error_count, .. } =
            self.step_counts[Track::Canary as usize];
        if (error_count > 0 && error_count >= request_count)
            || self.consecutive_failures.get_run_length() >= BLOCKING_RUN_LENGTH
        {
            return Some(Blocker::Failing(
                "the canary's latest requests have all failed".to_owned(),
            ));
        }
        let has_stable_traffic = self.stable_totals.request_count > 0;
        // If stable has no successes either, any response that is not an error is sufficient.
        let is_tested = if has_stable_traffic && self.stable_totals.get_success_count() == 0 {
            self.canary_totals.request_count > self.canary_totals.error_count
        } else {
            self.canary_totals.get_success_count() > 0
        };
        // An earlier step that sent the canary no request may end, because the next step sends it more.
        let needs_test =
            self.canary_totals.request_count > 0 || (step.is_last_step && has_stable_traffic);
        (step.weight > 0.0 && needs_test && !is_tested).then(|| {
            Blocker::Untested("the canary has not served a request successfully".to_owned())
        })
    }

    /// Returns the current result of `step`. The reason text changes only when its meaning does.
    pub fn evaluate_step(&self, step: StepContext) -> AnalysisResult {
        if let Some(reason) = &self.failure_reason {
            return AnalysisResult::Fail(reason.clone());
        }
        if step.weight <= 0.0 {
            return AnalysisResult::Pass;
        }
        let ceiling_percent = step.parameters.error_ceiling_percent;
        if self.is_error_rate_excessive(&step.parameters) {
            return AnalysisResult::Suspect(format!(
                "the canary's error rate is over the errorCeiling of {ceiling_percent}%, but the errors are not shown to be specific to the canary"
            ));
        }
        if let Some(class) = self.status_classes.find_dominant_class(&step.parameters) {
            return AnalysisResult::Suspect(format!(
                "most of the canary's responses are {class}, unlike stable's"
            ));
        }
        let ceiling = ceiling_percent / 100.0;
        let RequestCounts { request_count, error_count, timed_count, slow_count, .. } =
            self.step_counts[Track::Canary as usize];
        if is_rate_over(ceiling, error_count, request_count) {
            return AnalysisResult::Inconclusive(format!(
                "the error rates of both versions are over the errorCeiling of {ceiling_percent}%"
            ));
        }
        if !is_rate_under(ceiling, error_count, request_count) {
            let min_sample_size = get_min_sample_size(ceiling);
            return AnalysisResult::Inconclusive(format!(
                "the canary's errors are not shown to be under {ceiling_percent}%, which takes at least {min_sample_size} requests"
            ));
        }
        if step.weight > MAX_LATENCY_TEST_WEIGHT
            || is_rate_under(SLOW_REQUEST_CEILING, slow_count, timed_count)
        {
            return AnalysisResult::Pass;
        }
        AnalysisResult::Inconclusive(if step.is_warm {
            format!(
                "the canary's latency is not shown to be within the maxLatencyMultiple of {} times stable's",
                step.parameters.max_latency_multiple
            )
        } else {
            "the canary is warming up".to_owned()
        })
    }

    fn add_counts(&mut self, batch: &OutcomeBatch, step: StepContext) {
        if batch.weight.to_bits() == step.weight.to_bits() {
            for (sum, mut counts) in self.step_counts.iter_mut().zip(batch.weighted_counts) {
                if !step.is_warm {
                    counts =
                        RequestCounts { timed_count: 0, slow_count: 0, total_micros: 0, ..counts };
                }
                *sum += counts;
            }
        }
        self.stable_totals += batch.get_total(Track::Stable);
        self.canary_totals += batch.get_total(Track::Canary);
    }

    /// Returns a failure reason if a run of failures is significant, over all sidecars or in this one.
    fn test_consecutive_failures(
        &mut self,
        sidecar_id: &str,
        batch: &OutcomeBatch,
        now: Instant,
    ) -> Option<String> {
        let mut sidecar_detector =
            self.consecutive_failures_by_sidecar.remove(sidecar_id).unwrap_or_default();
        let run_lengths = [&mut self.consecutive_failures, &mut sidecar_detector]
            .map(|detector| detector.record_batch(batch, now).then(|| detector.get_run_length()));
        if sidecar_detector.get_run_length() > 0 {
            self.consecutive_failures_by_sidecar.insert(sidecar_id.to_owned(), sidecar_detector);
        }
        let run_length = run_lengths.into_iter().flatten().max()?;
        Some(format!("the canary failed {run_length} times in a row, while stable was serving"))
    }

    /// Returns a failure reason if a status class is significantly more frequent on the canary.
    fn test_status_classes(
        &mut self,
        batch: &OutcomeBatch,
        step: StepContext,
        now: Instant,
    ) -> Option<String> {
        let ExcessiveClass { class, test_result } =
            self.status_classes.record_batch(batch, &step.parameters, now)?;
        let detail = test_result.map_or_default(|result| {
            format!(": {} who received that status", format_user_share(result, batch.weight))
        });
        Some(format!("the canary responds with {class} far more often than stable{detail}"))
    }

    /// Returns a failure reason if errors affect significantly more of the canary's users.
    fn test_error_rate(
        &mut self,
        batch: &OutcomeBatch,
        step: StepContext,
        now: Instant,
    ) -> Option<String> {
        let max_multiple = step.parameters.max_error_multiple;
        let result =
            self.error_test.record_users(&batch.failed_users, batch.weight, max_multiple, now)?;
        let user_share = format_user_share(result, batch.weight);
        Some(format!("the canary fails too often: {user_share} who received an error"))
    }

    /// Returns a failure reason if slow responses affect significantly more of the canary's users.
    fn test_latency(
        &mut self,
        batch: &OutcomeBatch,
        step: StepContext,
        now: Instant,
    ) -> Option<String> {
        if !step.is_warm {
            return None;
        }
        let mut failure_reason = None;
        for (index, test) in self.latency_tests.iter_mut().enumerate() {
            let result = test.record_users(&batch.slow_users[index], batch.weight, 1.0, now);
            if let Some(result) = result
                && failure_reason.is_none()
            {
                let percentile = PERCENTILES[index];
                let user_share = format_user_share(result, batch.weight);
                failure_reason = Some(format!(
                    "the canary is too slow at the {percentile}th percentile: {user_share} who received a slow response"
                ));
            }
        }
        failure_reason
    }

    /// Returns a failure reason if, at a weight of 100, the canary's error rate stays far above stable's
    /// earlier error rate.
    fn test_sustained_errors(
        &mut self,
        batch: &OutcomeBatch,
        step: StepContext,
        now: Instant,
    ) -> Option<String> {
        let is_applicable =
            step.weight >= 100.0 && self.stable_totals.request_count >= MIN_STABLE_REQUESTS;
        if !is_applicable {
            return None;
        }
        let max_error_rate = self.get_max_error_rate(&step.parameters);
        let counts = batch.weighted_counts[Track::Canary as usize];
        let is_sustained =
            self.sustained_errors.record_counts(counts, &batch.failed_users, max_error_rate, now);
        (is_sustained && self.is_error_rate_excessive(&step.parameters))
            .then(|| "the canary fails far more often than stable has in this release".to_owned())
    }

    /// Returns the higher of `errorCeiling` and `maxErrorMultiple` times stable's error rate, as a fraction.
    fn get_max_error_rate(&self, parameters: &AnalysisParameters) -> f64 {
        let RequestCounts { request_count, error_count, .. } = self.stable_totals;
        // The rule of three: at a true rate of 3/n, one sample in twenty has no error.
        let stable_error_rate = if request_count < MIN_STABLE_REQUESTS {
            0.0
        } else {
            (to_f64(error_count) + 3.0) / to_f64(request_count)
        };
        (parameters.error_ceiling_percent / 100.0)
            .max(stable_error_rate * parameters.max_error_multiple)
    }

    fn is_error_rate_excessive(&self, parameters: &AnalysisParameters) -> bool {
        let counts = self.step_counts[Track::Canary as usize];
        is_rate_over(self.get_max_error_rate(parameters), counts.error_count, counts.request_count)
    }
}

fn format_user_share(result: TestResult, weight: f64) -> String {
    let TestResult { user_count, canary_user_count } = result;
    format!("with {weight}% of the traffic, it had {canary_user_count} of the {user_count} users")
}
