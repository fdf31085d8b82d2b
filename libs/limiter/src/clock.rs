//! The time source of the counters in this process.

use std::time::{Duration, Instant, SystemTime};

/// A time since the Unix epoch, or a duration, in microseconds.
pub type Micros = u64;

/// A monotonic clock that counts from the Unix epoch, to which fixed windows are aligned. It reads the
/// system time once, so a later step of that time has no effect.
#[derive(Clone, Copy)]
pub(crate) struct Clock {
    started_at: Instant,
    unix_time_at_start: Duration,
}

impl Clock {
    pub fn new() -> Self {
        let unix_time_at_start = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self { started_at: Instant::now(), unix_time_at_start }
    }

    pub fn now(self) -> Micros {
        let unix_time = self.unix_time_at_start + self.started_at.elapsed();
        unix_time.as_micros().try_into().unwrap_or(Micros::MAX)
    }
}
