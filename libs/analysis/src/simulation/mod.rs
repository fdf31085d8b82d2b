//! Simulates complete releases with seeded traffic, using the real recorders and the real evaluator.

mod tests;

use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::{
    AnalysisParameters, AnalysisResult, CanaryEvaluator, OnInconclusive, OutcomeRecorder,
    RequestOutcome, StatusClass, StepContext, StepEnd, Track, UserHash, decide_step_end,
};

/// The interval at which sidecars report and the operator evaluates.
const REPORT_INTERVAL: Duration = Duration::from_millis(100);
const WARM_UP: Duration = Duration::from_secs(5);
const MEAN_SECONDS_BETWEEN_OUTAGES: f64 = 40.0;

#[derive(Clone, Copy, Debug)]
struct Scenario {
    weights: &'static [f64],
    seconds_per_step: u32,
    /// The mean rate. Each interval between requests is 0.5 to 1.5 times the mean interval.
    requests_per_second: f64,
    sidecar_count: usize,
    /// The number of sidecars for whose requests the canary is_degraded from stable.
    affected_sidecar_count: usize,
    /// With `None`, every step ends on time regardless of its result.
    on_inconclusive: Option<OnInconclusive>,
    /// How long a held step is simulated after its duration has elapsed.
    max_hold_seconds: u32,
    /// The number of sticky users. With 0, every request has a new user.
    user_count: u64,
    /// The share of users for whom every request fails, on both tracks. They retry ten times.
    always_failing_share: f64,
    /// The probability that a request fails, indexed by [`Track`].
    error_rates: [f64; 2],
    /// The probability of a response in `rejection_class`, indexed by [`Track`].
    rejection_rates: [f64; 2],
    rejection_class: StatusClass,
    canary_latency_multiple: f64,
    /// The time for which the canary behaves like stable.
    healthy_seconds: u32,
    /// Whether a dependency of both tracks fails or slows down at random times.
    has_outages: bool,
    has_operator: bool,
}

const BASELINE: Scenario = Scenario {
    weights: &[10.0, 50.0],
    seconds_per_step: 40,
    requests_per_second: 200.0,
    sidecar_count: 4,
    affected_sidecar_count: usize::MAX,
    on_inconclusive: None,
    max_hold_seconds: 300,
    rejection_rates: [0.0; 2],
    rejection_class: StatusClass::ClientError,
    user_count: 0,
    always_failing_share: 0.0,
    error_rates: [0.0; 2],
    canary_latency_multiple: 1.0,
    healthy_seconds: 0,
    has_outages: false,
    has_operator: true,
};
const NOISY: Scenario = Scenario {
    weights: &[1.0, 10.0, 50.0, 90.0],
    user_count: 500,
    always_failing_share: 0.03,
    error_rates: [0.005; 2],
    rejection_rates: [0.05; 2],
    has_outages: true,
    ..BASELINE
};

#[derive(Debug)]
struct SimulationResult {
    /// The result at the end of the last step that was reached.
    analysis_result: AnalysisResult,
    canary_failure_count: u32,
    /// The time from the canary's degradation to its last failed request.
    failure_duration: Duration,
    duration: Duration,
    is_promoted: bool,
    /// The number of requests, indexed by [`Track`].
    request_counts: [u32; 2],
}

/// The state of one simulated release.
struct Simulation {
    scenario: Scenario,
    seed: u64,
    rng: Rng,
    salt: u64,
    sidecars: Vec<OutcomeRecorder>,
    evaluator: CanaryEvaluator,
    now: Instant,
    next_request_at: Instant,
    canary_degrades_at: Instant,
    outage_until: Instant,
    slowdown_until: Instant,
    retrying_users: Vec<u64>,
    result: SimulationResult,
}

impl Simulation {
    /// Returns whether the release advances.
    fn run_step(&mut self, weight: f64, is_last_step: bool) -> bool {
        let parameters = AnalysisParameters::default();
        self.evaluator.start_next_step();
        for sidecar in &mut self.sidecars {
            sidecar.apply_config(weight, &parameters);
        }
        let started_at = self.now;
        let ends_at = started_at + Duration::from_secs(self.scenario.seconds_per_step.into());
        while self.now < ends_at + Duration::from_secs(self.scenario.max_hold_seconds.into()) {
            self.now += REPORT_INTERVAL;
            self.result.duration += REPORT_INTERVAL;
            while self.next_request_at <= self.now {
                self.send_request(self.next_request_at);
                self.schedule_request();
            }
            let step = StepContext {
                parameters,
                weight,
                is_warm: self.now > started_at + WARM_UP,
                is_last_step,
            };
            if self.scenario.has_operator && self.collect_outcomes(step) {
                return false;
            }
            if self.now < ends_at {
                continue;
            }
            let Some(on_inconclusive) = self.scenario.on_inconclusive else { return true };
            let open_circuit_pod =
                self.sidecars.iter().any(OutcomeRecorder::is_circuit_open).then_some("a");
            let blocker = self.evaluator.find_blocker(step, open_circuit_pod);
            match decide_step_end(&self.result.analysis_result, blocker.as_ref(), on_inconclusive) {
                StepEnd::Advance => return true,
                StepEnd::Abort(_) => return false,
                StepEnd::Hold(_) => {}
            }
        }
        false
    }

    /// Returns whether the canary has failed.
    fn collect_outcomes(&mut self, step: StepContext) -> bool {
        for (index, sidecar) in self.sidecars.iter_mut().enumerate() {
            if let Some(batch) = sidecar.take_batch(self.now) {
                self.evaluator.record_batch(&index.to_string(), &batch, step, self.now);
            }
        }
        self.result.analysis_result = self.evaluator.evaluate_step(step);
        matches!(self.result.analysis_result, AnalysisResult::Fail(_))
    }

    fn schedule_request(&mut self) {
        self.next_request_at +=
            Duration::from_secs_f64((0.5 + self.rng.f64()) / self.scenario.requests_per_second);
    }

    fn send_request(&mut self, now: Instant) {
        let Self { scenario, rng, .. } = self;
        let outage_probability =
            (scenario.requests_per_second * MEAN_SECONDS_BETWEEN_OUTAGES).recip();
        for until in [&mut self.outage_until, &mut self.slowdown_until] {
            if scenario.has_outages && rng.f64() < outage_probability {
                *until = now + Duration::from_millis(rng.u64(50..3000));
            }
        }
        let retry = if rng.bool() { self.retrying_users.pop() } else { None };
        let user = retry.unwrap_or_else(|| scenario.select_user(rng));
        let mut user_rng = Rng::with_seed(user.wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ self.seed);
        let is_always_failing = user_rng.f64() < scenario.always_failing_share;
        // The requests of some users are always more expensive than those of others.
        let work_multiple = 1.0 + 9.0 * user_rng.f64().powi(8);
        if is_always_failing && retry.is_none() && self.retrying_users.len() < 100 {
            self.retrying_users.extend([user; 10]);
        }

        let sidecar_index = rng.usize(..scenario.sidecar_count);
        let sidecar = &mut self.sidecars[sidecar_index];
        let assignment = sidecar.assign_track(UserHash::new(user, self.salt), true, now);
        self.result.request_counts[assignment.track as usize] += 1;
        let is_degraded = assignment.track == Track::Canary
            && now >= self.canary_degrades_at
            && sidecar_index < scenario.affected_sidecar_count;
        let rate_index = usize::from(is_degraded);
        let outcome = if is_always_failing
            || now < self.outage_until
            || rng.f64() < scenario.error_rates[rate_index]
        {
            if is_degraded {
                self.result.canary_failure_count += 1;
                self.result.failure_duration = now - self.canary_degrades_at;
            }
            RequestOutcome::Failed
        } else {
            let slowdown = if now < self.slowdown_until { 5.0 } else { 1.0 };
            let latency_multiple = if is_degraded { scenario.canary_latency_multiple } else { 1.0 };
            let millis = (10.0 - 10.0 * (1.0 - rng.f64()).ln())
                * work_multiple
                * slowdown
                * latency_multiple;
            let class = (rng.f64() < scenario.rejection_rates[rate_index])
                .then_some(scenario.rejection_class);
            RequestOutcome::Served { latency: Duration::from_secs_f64(millis / 1000.0), class }
        };
        sidecar.record_outcome(assignment, outcome, now);
    }
}

impl Scenario {
    fn run_release(self, seed: u64) -> SimulationResult {
        let mut rng = Rng::with_seed(seed);
        let now = Instant::now();
        let mut simulation = Simulation {
            scenario: self,
            seed,
            salt: rng.u64(..),
            rng,
            sidecars: (0..self.sidecar_count)
                .map(|_| OutcomeRecorder::new(String::new(), now))
                .collect(),
            evaluator: CanaryEvaluator::new(Default::default()),
            now,
            next_request_at: now,
            canary_degrades_at: now + Duration::from_secs(self.healthy_seconds.into()),
            outage_until: now,
            slowdown_until: now,
            retrying_users: Vec::new(),
            result: SimulationResult {
                analysis_result: AnalysisResult::Pass,
                canary_failure_count: 0,
                failure_duration: Duration::ZERO,
                duration: Duration::ZERO,
                is_promoted: false,
                request_counts: [0; 2],
            },
        };
        simulation.schedule_request();
        let mut steps = self.weights.iter().zip(1..);
        let is_promoted = steps
            .all(|(weight, number)| simulation.run_step(*weight, number == self.weights.len()));
        SimulationResult { is_promoted, ..simulation.result }
    }

    /// Selects a user from a skewed distribution, in which a few users send much of the traffic.
    fn select_user(self, rng: &mut Rng) -> u64 {
        if self.user_count == 0 {
            return rng.u64(..);
        }
        let max_user_id = rng.u64(1..=self.user_count);
        rng.u64(..max_user_id)
    }

    fn run_releases(self, release_count: u64) -> impl Iterator<Item = SimulationResult> {
        (0..release_count).map(move |seed| self.run_release(seed))
    }

    fn count_aborted(self, release_count: u64, expected_text: &str) -> usize {
        let is_aborted = |result: &AnalysisResult| matches!(result, AnalysisResult::Fail(reason) if reason.contains(expected_text));
        self.run_releases(release_count)
            .filter(|result| is_aborted(&result.analysis_result))
            .count()
    }

    fn count_passed(self, release_count: u64) -> usize {
        self.run_releases(release_count)
            .filter(|result| result.analysis_result == AnalysisResult::Pass)
            .count()
    }
}
