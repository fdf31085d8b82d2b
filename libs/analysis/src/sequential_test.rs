//! Sequential hypothesis tests, which keep their false positive rate however often they are evaluated.
//!
//! Each statistic is a mean of likelihood ratios, whose expectation is at most 1 under the null
//! hypothesis. By Ville's inequality it ever reaches `1 / alpha` with a probability of at most `alpha`.
//! [`SequentialTest`] adapts Lindon and Malek, "Anytime-Valid Inference for Multinomial Count Data"
//! (2022).

use std::collections::HashSet;
use std::time::{Duration, Instant};

use crate::request_counts::to_f64;
use crate::track::{Track, UserHash};

/// The alternative hypotheses: the canary's event rate as a multiple of the tolerated rate.
const ALTERNATIVE_MULTIPLES: [f64; 5] = [1.5, 2.0, 4.0, 10.0, 100.0];
/// The window size of each series. A long healthy period hides a fault that starts late, so short
/// windows detect those faults. Long windows detect a small difference.
const WINDOW_LIMITS: [WindowLimit; 2] = [
    WindowLimit { max_users: 200, max_age: Duration::from_secs(30) },
    WindowLimit { max_users: 20_000, max_age: Duration::from_secs(3600) },
];
/// The probability that a rate equal to a ceiling is reported as being under it.
const FALSE_PASS_PROBABILITY: f64 = 0.05;
/// The probability that a rate equal to a limit is reported as being over it.
const FALSE_EXCESS_PROBABILITY: f64 = 1e-6;

/// Tests whether an event, such as an error, affects the canary's users more often than stable's.
///
/// Under the null hypothesis the track of an event is a Bernoulli trial whose parameter depends only on
/// the weight, so changes in load and outages that affect both tracks cancel out. Each user is one trial,
/// regardless of retries.
#[derive(Debug)]
pub struct SequentialTest {
    alpha: f64,
    series: [WindowSeries; 2],
}

struct WindowLimit {
    max_users: usize,
    max_age: Duration,
}

/// A sequence of non-overlapping windows of one size.
#[derive(Debug, Default)]
struct WindowSeries {
    started_window_count: u32,
    current_window: Option<TestWindow>,
}

/// One test over its own set of users. If windows shared their users, a canary that is better than
/// stable would appear worse, because only its users would be left to have a first event.
#[derive(Debug)]
struct TestWindow {
    started_at: Instant,
    users: HashSet<UserHash>,
    canary_user_count: usize,
    /// The log likelihood ratio for each of [`ALTERNATIVE_MULTIPLES`].
    log_ratios: [f64; 5],
}

/// The sample of a window that rejected the null hypothesis.
#[derive(Clone, Copy, Debug)]
pub struct TestResult {
    /// The number of users who had the event.
    pub user_count: usize,
    /// The number of those users who were on the canary.
    pub canary_user_count: usize,
}

impl SequentialTest {
    /// Creates a test whose false positive probability, over all its windows, is at most `alpha`.
    pub fn new(alpha: f64) -> Self {
        Self { alpha, series: Default::default() }
    }

    /// Discards the current windows. The part of `alpha` that they used stays spent.
    pub fn reset_windows(&mut self) {
        for series in &mut self.series {
            series.current_window = None;
        }
    }

    /// Records `users`, who had the event at `weight`. Returns a result if the canary's event rate is
    /// significantly higher than `tolerated_multiple` times stable's.
    pub fn record_users(
        &mut self,
        users: &[UserHash],
        weight: f64,
        tolerated_multiple: f64,
        now: Instant,
    ) -> Option<TestResult> {
        if users.is_empty() || weight <= 0.0 || weight >= 100.0 {
            return None;
        }
        let get_total_rate =
            |multiple: f64| multiple * tolerated_multiple * weight + (100.0 - weight);
        let log_normalizers = ALTERNATIVE_MULTIPLES
            .map(|multiple| (get_total_rate(multiple) / get_total_rate(1.0)).ln());
        let mut result = None;
        for (series, limit) in self.series.iter_mut().zip(&WINDOW_LIMITS) {
            let (window, window_number) = series.get_or_start_window(limit, now);
            for user in users {
                window.record_user(*user, weight, &log_normalizers);
            }
            let window_alpha = self.alpha / 2.0 * get_alpha_share(window_number);
            if is_significant(&window.log_ratios, window_alpha) {
                result = Some(TestResult {
                    user_count: window.users.len(),
                    canary_user_count: window.canary_user_count,
                });
            }
        }
        result
    }
}

impl WindowSeries {
    /// Returns the current window and its number, counted from 1. A window that has reached `limit` is
    /// replaced first.
    fn get_or_start_window(&mut self, limit: &WindowLimit, now: Instant) -> (&mut TestWindow, u32) {
        self.current_window.take_if(|window| {
            window.users.len() >= limit.max_users || now >= window.started_at + limit.max_age
        });
        let window = self.current_window.get_or_insert_with(|| {
            self.started_window_count += 1;
            TestWindow {
                started_at: now,
                users: HashSet::new(),
                canary_user_count: 0,
                log_ratios: [0.0; 5],
            }
        });
        (window, self.started_window_count)
    }
}

impl TestWindow {
    fn record_user(&mut self, user: UserHash, weight: f64, log_normalizers: &[f64; 5]) {
        if !self.users.insert(user) {
            return;
        }
        let is_canary = user.select_track(weight) == Track::Canary;
        self.canary_user_count += usize::from(is_canary);
        for (index, log_ratio) in self.log_ratios.iter_mut().enumerate() {
            let log_multiple = if is_canary { ALTERNATIVE_MULTIPLES[index].ln() } else { 0.0 };
            *log_ratio += log_multiple - log_normalizers[index];
        }
    }
}

/// Returns the fraction of alpha that the window with this number may spend. The fractions decrease
/// slowly and sum to 1.
fn get_alpha_share(window_number: u32) -> f64 {
    let number = f64::from(window_number);
    (number + 1.0).log2().recip() - (number + 2.0).log2().recip()
}

/// Returns whether `event_count` in `sample_size` shows a rate under `ceiling`, which is a fraction.
pub fn is_rate_under(ceiling: f64, event_count: u64, sample_size: u64) -> bool {
    let log_ratios = [0.1, 0.5]
        .map(|fraction| compute_log_ratio(fraction * ceiling, ceiling, event_count, sample_size));
    is_significant(&log_ratios, FALSE_PASS_PROBABILITY)
}

/// Returns whether `event_count` in `sample_size` shows a rate well over `limit`, which is a fraction.
pub fn is_rate_over(limit: f64, event_count: u64, sample_size: u64) -> bool {
    let log_ratios = [2.0, 5.0, 20.0].map(|multiple: f64| {
        let rate = (multiple * limit).min(f64::midpoint(limit, 1.0));
        compute_log_ratio(rate, limit, event_count, sample_size)
    });
    limit < 1.0 && is_significant(&log_ratios, FALSE_EXCESS_PROBABILITY)
}

/// Returns the binomial log likelihood ratio of `rate` to `null_rate`.
fn compute_log_ratio(rate: f64, null_rate: f64, event_count: u64, sample_size: u64) -> f64 {
    to_f64(event_count) * (rate / null_rate).ln()
        + to_f64(sample_size.saturating_sub(event_count)) * ((1.0 - rate) / (1.0 - null_rate)).ln()
}

/// Returns the smallest number of requests without an event that shows a rate under `ceiling`.
pub fn get_min_sample_size(ceiling: f64) -> u64 {
    let mut insufficient_size = 0;
    let mut sufficient_size = 1 << 40;
    while insufficient_size + 1 < sufficient_size {
        let midpoint = u64::midpoint(insufficient_size, sufficient_size);
        if is_rate_under(ceiling, 0, midpoint) {
            sufficient_size = midpoint;
        } else {
            insufficient_size = midpoint;
        }
    }
    sufficient_size
}

/// Returns whether the mean likelihood ratio is at least `1 / alpha`. A ratio that overflows is
/// infinite, which also gives the correct result.
fn is_significant(log_ratios: &[f64], alpha: f64) -> bool {
    log_ratios.iter().map(|log_ratio| log_ratio.exp() * alpha - 1.0).sum::<f64>() >= 0.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn min_sample_sizes_match_the_documentation() {
        assert_eq!([0.01, 0.001].map(get_min_sample_size), [387, 3884]);
        assert!(!is_rate_under(0.01, 1000, 100_000));
        assert!(is_rate_under(0.01, 500, 100_000));
    }

    #[test]
    fn alpha_shares_sum_to_less_than_one() {
        assert!((1..1_000_000).map(get_alpha_share).sum::<f64>() < 1.0);
    }
}
