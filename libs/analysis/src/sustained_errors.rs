//! Detects a sustained error rate at a weight of 100. With no stable traffic to compare against, only
//! the duration of the errors distinguishes a faulty canary from an outage of a shared dependency.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use crate::request_counts::{RequestCounts, to_f64};
use crate::track::UserHash;

const MIN_INTERVAL: Duration = Duration::from_secs(1);
/// A failing interval lasts until this many distinct users have had an error.
const MIN_FAILED_USERS: usize = 20;
/// The number of consecutive failing intervals that fails the canary.
const MAX_FAILING_INTERVALS: u32 = 10;

/// Counts consecutive intervals in which the canary's error rate is above a limit.
#[derive(Debug, Default)]
pub struct SustainedErrorDetector {
    interval_started_at: Option<Instant>,
    interval_counts: RequestCounts,
    failed_users: HashSet<UserHash>,
    failing_interval_count: u32,
}

impl SustainedErrorDetector {
    /// Records the canary's part of one batch. Returns whether its error rate has been above
    /// `max_error_rate` for [`MAX_FAILING_INTERVALS`] consecutive intervals.
    pub fn record_counts(
        &mut self,
        counts: RequestCounts,
        failed_users: &[UserHash],
        max_error_rate: f64,
        now: Instant,
    ) -> bool {
        self.interval_counts += counts;
        if self.failed_users.len() < MIN_FAILED_USERS {
            self.failed_users.extend(failed_users);
        }
        let started_at = *self.interval_started_at.get_or_insert(now);
        if now.duration_since(started_at) >= MIN_INTERVAL {
            let RequestCounts { request_count, error_count, .. } = self.interval_counts;
            // The added error keeps a few successes, such as those between two openings of a circuit
            // breaker, from counting as a recovery.
            if to_f64(error_count) + 1.0 <= max_error_rate * to_f64(request_count) {
                *self = Self::default();
            } else if self.failed_users.len() >= MIN_FAILED_USERS {
                let failing_interval_count = self.failing_interval_count.saturating_add(1);
                *self = Self { failing_interval_count, ..Self::default() };
            }
        }
        self.failing_interval_count >= MAX_FAILING_INTERVALS
    }
}
