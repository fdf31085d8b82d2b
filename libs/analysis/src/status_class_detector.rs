//! Detects an HTTP status class or a gRPC status that is far more frequent on the canary than on stable.
//!
//! Successes are not compared, because a release that fixes an error makes them more frequent.

use std::collections::HashMap;
use std::time::Instant;

use crate::outcome_batch::OutcomeBatch;
use crate::parameters::AnalysisParameters;
use crate::request_counts::{RequestCounts, to_f64};
use crate::sequential_test::{SequentialTest, TestResult, is_rate_over};
use crate::status::{GrpcStatus, StatusClass};
use crate::sustained_errors::SustainedErrorDetector;
use crate::track::Track;

/// A class may be this many times as frequent on the canary, or `maxErrorMultiple` times if that is more.
const MIN_TOLERATED_MULTIPLE: f64 = 2.0;
/// Where users cannot be compared, a class is too frequent only above this share of the canary's
/// requests. This keeps one client that sends many invalid requests from holding a release.
const MIN_DOMINANT_SHARE: f64 = 0.5;

/// Runs one test for each status class that has occurred.
#[derive(Debug)]
pub struct StatusClassDetector {
    alpha: f64,
    classes: HashMap<StatusClass, ClassState>,
    /// Stable's requests in this release and the canary's in this step, indexed by [`Track`].
    request_counts: [u64; 2],
}

/// A status class that is significantly more frequent on the canary.
pub struct ExcessiveClass {
    pub class: StatusClass,
    /// The users that show the excess, or `None` at a weight of 100.
    pub test_result: Option<TestResult>,
}

#[derive(Debug)]
struct ClassState {
    test: SequentialTest,
    sustained_errors: SustainedErrorDetector,
    /// The responses of this class among [`StatusClassDetector::request_counts`].
    response_counts: [u64; 2],
}

impl StatusClassDetector {
    /// Creates a detector whose false positive probability, over all classes, is at most `alpha`.
    pub fn new(alpha: f64) -> Self {
        Self { alpha, classes: HashMap::new(), request_counts: [0; 2] }
    }

    /// Discards the canary's data of the previous step.
    pub fn start_next_step(&mut self) {
        self.request_counts[Track::Canary as usize] = 0;
        for state in self.classes.values_mut() {
            state.test.reset_windows();
            state.sustained_errors = SustainedErrorDetector::default();
            state.response_counts[Track::Canary as usize] = 0;
        }
    }

    /// Records `batch`, and returns a class that is shown to be too frequent. Its share must also be over
    /// `errorCeiling`, so that a rare new status aborts no release.
    pub fn record_batch(
        &mut self,
        batch: &OutcomeBatch,
        parameters: &AnalysisParameters,
        now: Instant,
    ) -> Option<ExcessiveClass> {
        let batch_request_counts = Track::ALL.map(|track| batch.get_total(track).request_count);
        add_counts(&mut self.request_counts, batch_request_counts);
        for outcomes in &batch.classes {
            let state = self.classes.entry(outcomes.class).or_insert_with(|| ClassState {
                test: SequentialTest::new(self.alpha * get_alpha_share(outcomes.class)),
                sustained_errors: SustainedErrorDetector::default(),
                response_counts: [0; 2],
            });
            add_counts(&mut state.response_counts, outcomes.counts);
        }
        let [stable_request_count, canary_request_count] = self.request_counts;
        let ceiling_count = to_f64(canary_request_count) * parameters.error_ceiling_percent / 100.0;
        let tolerated_multiple = get_tolerated_multiple(parameters);
        let mut excessive_class = None;
        for (&class, state) in &mut self.classes {
            let outcomes = batch.classes.iter().find(|outcomes| outcomes.class == class);
            let users = outcomes.map_or(&[][..], |outcomes| &outcomes.users);
            if batch.weight >= 100.0 {
                let counts = RequestCounts {
                    request_count: batch_request_counts[Track::Canary as usize],
                    error_count: outcomes
                        .map_or(0, |outcomes| outcomes.counts[Track::Canary as usize]),
                    ..RequestCounts::default()
                };
                let tolerated_share = state.get_tolerated_share(stable_request_count, parameters);
                if state.sustained_errors.record_counts(counts, users, tolerated_share, now)
                    && state.is_dominant(self.request_counts, parameters)
                {
                    excessive_class = Some(ExcessiveClass { class, test_result: None });
                }
            } else if let Some(result) =
                state.test.record_users(users, batch.weight, tolerated_multiple, now)
                && to_f64(state.response_counts[Track::Canary as usize]) > ceiling_count
            {
                excessive_class = Some(ExcessiveClass { class, test_result: Some(result) });
            }
        }
        excessive_class
    }

    /// Returns a class that covers most of the canary's responses in this step and few of stable's. A few
    /// users can cause that, so it holds a step and does not abort the release.
    pub fn find_dominant_class(&self, parameters: &AnalysisParameters) -> Option<StatusClass> {
        self.classes
            .iter()
            .find(|(_, state)| state.is_dominant(self.request_counts, parameters))
            .map(|(class, _)| *class)
    }
}

impl ClassState {
    fn get_tolerated_share(
        &self,
        stable_request_count: u64,
        parameters: &AnalysisParameters,
    ) -> f64 {
        // The rule of three: at a true share of 3/n, one sample in twenty has no such response.
        let stable_share = (to_f64(self.response_counts[Track::Stable as usize]) + 3.0)
            / to_f64(stable_request_count.max(1));
        (stable_share * get_tolerated_multiple(parameters)).max(MIN_DOMINANT_SHARE)
    }

    fn is_dominant(&self, request_counts: [u64; 2], parameters: &AnalysisParameters) -> bool {
        is_rate_over(
            self.get_tolerated_share(request_counts[Track::Stable as usize], parameters),
            self.response_counts[Track::Canary as usize],
            request_counts[Track::Canary as usize],
        )
    }
}

fn add_counts(sums: &mut [u64; 2], counts: [u64; 2]) {
    for (sum, count) in sums.iter_mut().zip(counts) {
        *sum = sum.saturating_add(count);
    }
}

fn get_tolerated_multiple(parameters: &AnalysisParameters) -> f64 {
    parameters.max_error_multiple.max(MIN_TOLERATED_MULTIPLE)
}

/// Returns the fraction of alpha for `class`. The fractions of all classes sum to less than 1.
fn get_alpha_share(class: StatusClass) -> f64 {
    match class {
        StatusClass::ClientError => 0.3,
        StatusClass::Redirect | StatusClass::ServerError => 0.1,
        StatusClass::Grpc(_) => 0.5 / to_f64(GrpcStatus::COUNT as u64),
    }
}
