//! Arithmetic on stored timestamps and durations, which may have any value.

use std::time::Duration;

use jiff::Timestamp;

/// Returns `start + duration`, or [`Timestamp::MAX`] on overflow.
pub fn add_saturating(start: Timestamp, duration: Duration) -> Timestamp {
    start.checked_add(duration).unwrap_or(Timestamp::MAX)
}
