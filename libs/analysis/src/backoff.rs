//! Exponential backoff for circuit breakers. The caller supplies the time, and nothing sleeps.

use std::time::{Duration, Instant};

const INITIAL_DELAY: Duration = Duration::from_secs(1);

/// The time at which a failing destination may be tried again. The delay starts at one second and
/// doubles up to a maximum.
#[derive(Clone, Copy, Debug)]
pub struct BackoffState {
    retry_at: Instant,
    delay: Duration,
    max_delay: Duration,
}

impl BackoffState {
    /// Starts the initial delay at `now`.
    pub fn new(max_delay: Duration, now: Instant) -> Self {
        Self { retry_at: now + INITIAL_DELAY, delay: INITIAL_DELAY, max_delay }
    }

    /// Returns whether the current delay has elapsed at `now`.
    #[inline]
    pub fn is_elapsed(&self, now: Instant) -> bool {
        now >= self.retry_at
    }

    /// Doubles the delay, up to the maximum, and starts it at `now`.
    pub fn increase_delay(&mut self, now: Instant) {
        self.delay = (self.delay * 2).min(self.max_delay);
        self.retry_at = now + self.delay;
    }

    /// Sets the time of the next attempt, and leaves the delay unchanged.
    pub(crate) fn set_retry_time(&mut self, retry_at: Instant) {
        self.retry_at = retry_at;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_elapses_at(backoff: &BackoffState, expected: Instant) {
        assert!(!backoff.is_elapsed(expected.checked_sub(Duration::from_nanos(1)).unwrap()));
        assert!(backoff.is_elapsed(expected));
    }

    #[test]
    fn delay_doubles_from_one_second_up_to_the_maximum() {
        let mut now = Instant::now();
        let mut backoff = BackoffState::new(Duration::from_secs(5), now);
        for expected_seconds in [1, 2, 4, 5, 5] {
            now += Duration::from_secs(expected_seconds);
            assert_elapses_at(&backoff, now);
            backoff.increase_delay(now);
        }
    }

    #[test]
    fn setting_the_retry_time_leaves_the_delay_unchanged() {
        let now = Instant::now();
        let mut backoff = BackoffState::new(Duration::from_secs(30), now);
        let retry_at = now + Duration::from_millis(250);
        backoff.set_retry_time(retry_at);
        assert_elapses_at(&backoff, retry_at);
        backoff.increase_delay(retry_at);
        assert_elapses_at(&backoff, retry_at + Duration::from_secs(2));
    }
}
