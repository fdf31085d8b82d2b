//! A sidecar's circuit breaker for the canary, which works without an operator. It only diverts requests
//! temporarily and never aborts a release, so its thresholds are low.

use std::time::{Duration, Instant};

use crate::backoff::BackoffState;
use crate::track::UserHash;

/// The number of distinct users with consecutive canary failures that opens the circuit. It is low
/// because each sidecar counts separately.
const MAX_FAILED_USERS: usize = 3;
/// The number of failures, from any number of users, that opens the circuit if the canary has never
/// served a request.
const MAX_INITIAL_FAILURES: u32 = 20;
const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// The interval of the probes after the first, while an operator collects outcomes. An open circuit
/// would otherwise withhold the failures that abort the release.
const FAST_PROBE_INTERVAL: Duration = Duration::from_millis(250);
/// A probe count above the highest threshold of `ConsecutiveFailureDetector`.
const MAX_FAST_PROBES: u32 = 40;

#[derive(Debug, Default)]
pub struct CircuitBreaker {
    /// The users whose requests have failed on the canary since its last success.
    failed_users: Vec<FailedUser>,
    has_canary_served: bool,
    failure_count: u32,
    /// Whether stable's last request failed. An outage of a shared dependency must not open the circuit.
    is_stable_failing: bool,
    /// The schedule of probes. It is `Some` while the circuit is open.
    probe_schedule: Option<ProbeSchedule>,
}

#[derive(Debug)]
struct FailedUser {
    user_hash: UserHash,
    /// Whether stable has served this user since the user's last failure on the canary.
    was_served_by_stable: bool,
    has_failed_on_stable: bool,
}

#[derive(Debug)]
struct ProbeSchedule {
    backoff: BackoffState,
    fast_probe_count: u32,
}

impl CircuitBreaker {
    pub fn is_open(&self) -> bool {
        self.probe_schedule.is_some()
    }

    /// Returns whether one request may probe the canary at `now`, and if so schedules the next probe.
    pub fn try_start_probe(&mut self, has_operator: bool, now: Instant) -> bool {
        let Some(schedule) = &mut self.probe_schedule else { return false };
        if !schedule.backoff.is_elapsed(now) {
            return false;
        }
        if has_operator && schedule.fast_probe_count < MAX_FAST_PROBES {
            schedule.fast_probe_count += 1;
            schedule.backoff.set_retry_time(now + FAST_PROBE_INTERVAL);
        } else {
            schedule.backoff.increase_delay(now);
        }
        true
    }

    pub fn record_stable_response(&mut self, user_hash: UserHash, has_failed: bool) {
        self.is_stable_failing = has_failed;
        if let Some(user) = self.find_failed_user(user_hash) {
            user.was_served_by_stable = !has_failed;
            user.has_failed_on_stable |= has_failed;
        }
    }

    pub fn record_canary_success(&mut self) {
        self.failed_users.clear();
        self.has_canary_served = true;
        self.probe_schedule = None;
    }

    /// Returns whether the failure is paired: stable has served this user since the user's last failure
    /// on the canary, and has never failed this user.
    pub fn record_canary_failure(&mut self, user_hash: UserHash, now: Instant) -> bool {
        let mut is_paired = false;
        if let Some(user) = self.find_failed_user(user_hash) {
            is_paired =
                std::mem::take(&mut user.was_served_by_stable) && !user.has_failed_on_stable;
        } else if self.failed_users.len() < MAX_FAILED_USERS {
            self.failed_users.push(FailedUser {
                user_hash,
                was_served_by_stable: false,
                has_failed_on_stable: false,
            });
        }
        self.failure_count = self.failure_count.saturating_add(1);
        let is_failing = self.failed_users.len() == MAX_FAILED_USERS
            || (!self.has_canary_served && self.failure_count >= MAX_INITIAL_FAILURES);
        if is_failing && !self.is_stable_failing && !self.is_open() {
            let backoff = BackoffState::new(MAX_BACKOFF, now);
            self.probe_schedule = Some(ProbeSchedule { backoff, fast_probe_count: 0 });
        }
        is_paired
    }

    fn find_failed_user(&mut self, user_hash: UserHash) -> Option<&mut FailedUser> {
        self.failed_users.iter_mut().find(|user| user.user_hash == user_hash)
    }
}
