//! Detects a canary that fails every request while stable is serving. Unlike the sequential tests, this
//! works at a weight of 100 and while circuit breakers are open.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use crate::outcome_batch::OutcomeBatch;
use crate::request_counts::{RequestCounts, to_f64};
use crate::track::{Track, UserHash};

/// A run of failures is significant once its probability at stable's error rate is at most this value.
const MAX_PROBABILITY: f64 = 1.01e-10;
/// The lowest error rate that is assumed for stable. At this rate a significant run has 10 failures.
const MIN_STABLE_ERROR_RATE: f64 = 0.1;
/// The error rate above which both tracks count as failing. At this rate a significant run has
/// [`MAX_RUN_LENGTH`] failures.
const MAX_STABLE_ERROR_RATE: f64 = 0.5;
const MAX_RUN_LENGTH: usize = 34;
const MIN_STABLE_REQUESTS: u64 = 10;
/// A duration in which every sidecar reports, so that an outage of both tracks is recognised as one.
const MIN_RUN_DURATION: Duration = Duration::from_millis(900);

/// The outcomes since the first canary failure that followed the canary's last success.
#[derive(Debug, Default)]
pub struct ConsecutiveFailureDetector {
    first_failure_at: Option<Instant>,
    failed_users: HashSet<UserHash>,
    paired_failure_count: usize,
    stable_counts: RequestCounts,
}

impl ConsecutiveFailureDetector {
    /// Records `batch`, and returns whether the run of failures is now significant.
    pub fn record_batch(&mut self, batch: &OutcomeBatch, now: Instant) -> bool {
        let canary_counts = batch.get_total(Track::Canary);
        if canary_counts.request_count > canary_counts.error_count {
            *self = Self::default();
            return false;
        }
        if self.first_failure_at.is_some() {
            self.stable_counts += batch.get_total(Track::Stable);
        }
        if canary_counts.error_count == 0 {
            return false;
        }
        if self.get_run_length() < MAX_RUN_LENGTH {
            let canary_users = batch
                .failed_users
                .iter()
                .filter(|user| user.select_track(batch.weight) == Track::Canary);
            self.failed_users.extend(canary_users.chain(&batch.failed_probe_users));
            self.paired_failure_count += (batch.paired_failure_count as usize).min(MAX_RUN_LENGTH);
        }
        let stable_error_rate = to_f64(self.stable_counts.error_count)
            / to_f64(self.stable_counts.request_count.max(1));
        let probability =
            stable_error_rate.max(MIN_STABLE_ERROR_RATE).powf(to_f64(self.get_run_length() as u64));
        let first_failure_at = *self.first_failure_at.get_or_insert(now);
        now >= first_failure_at + MIN_RUN_DURATION
            && self.stable_counts.request_count >= MIN_STABLE_REQUESTS
            && stable_error_rate <= MAX_STABLE_ERROR_RATE
            && probability <= MAX_PROBABILITY
    }

    /// Returns the number of independent failures in the run. A user counts again only after stable has
    /// served that user.
    pub fn get_run_length(&self) -> usize {
        self.failed_users.len() + self.paired_failure_count
    }
}
