//! An upstream's keep-alive timeout, as last observed.
//!
//! A request that races with the upstream's close can be retried only if its method is safe. So any
//! other request that is due at about that moment waits until the close has or has not happened. The
//! proxy never closes the connection early, because the upstream may have tied state to it.

use std::time::Duration;

use parking_lot::Mutex;

/// The timers of an upstream and of the proxy are both late by up to about this much.
const MIN_MARGIN: Duration = Duration::from_millis(5);
/// Bounds the added latency, which is at most twice the margin.
const MAX_MARGIN: Duration = Duration::from_millis(50);

/// The idle time after which the upstream last closed a reusable connection.
#[derive(Default)]
pub(super) struct KeepAliveTimeout(Mutex<Option<Duration>>);

impl KeepAliveTimeout {
    pub(super) fn record_observation(&self, timeout: Duration) {
        *self.0.lock() = Some(timeout);
    }

    /// Discards an observation that proved wrong, such as a close during a reload.
    pub(super) fn clear_observation(&self) {
        *self.0.lock() = None;
    }

    /// Returns how long to wait, if the upstream is about to close a connection that has been idle for
    /// `idle_time`.
    pub(super) fn get_delay(&self, idle_time: Duration) -> Option<Duration> {
        let timeout = (*self.0.lock())?;
        let margin = (MIN_MARGIN + timeout / 100).min(MAX_MARGIN);
        (timeout + margin).checked_sub(idle_time).filter(|delay| *delay <= margin * 2)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_request_within_the_margin_of_the_timeout_is_delayed() {
        let timeout = KeepAliveTimeout::default();
        let get_delay = |idle_millis| {
            timeout.get_delay(Duration::from_millis(idle_millis)).map(|delay| delay.as_millis())
        };
        assert_eq!(get_delay(2000), None);
        timeout.record_observation(Duration::from_secs(2));
        assert_eq!([1974, 1975, 2020, 2026].map(get_delay), [None, Some(50), Some(5), None]);
    }
}
