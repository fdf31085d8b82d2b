//! Per-track request counters. The doc comments of [`RequestCounts`] are CRD descriptions.

use std::fmt;
use std::ops::AddAssign;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Kubernetes integers are signed 64-bit values.
const MAX_COUNT: u64 = u64::MAX >> 1;

/// The request outcomes of one version.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RequestCounts {
    /// The number of completed requests.
    #[serde(rename = "requests")]
    pub request_count: u64,
    /// The number of requests that failed.
    #[serde(rename = "errors")]
    pub error_count: u64,
    /// The number of requests that did not fail, and had a status other than 2xx, 304, gRPC's OK or an expected status.
    #[serde(rename = "unexpected")]
    pub unexpected_count: u64,
    /// The number of requests whose latency was evaluated.
    #[serde(rename = "timed")]
    pub timed_count: u64,
    /// The number of timed requests that took longer than maxLatencyMultiple allows, relative to stable's 95th percentile.
    #[serde(rename = "slow")]
    pub slow_count: u64,
    /// The total latency of the timed requests, in microseconds.
    pub total_micros: u64,
}

impl RequestCounts {
    /// Returns the number of requests that neither failed nor had an unexpected status.
    pub fn get_success_count(&self) -> u64 {
        self.request_count.saturating_sub(self.error_count).saturating_sub(self.unexpected_count)
    }

    /// Returns the mean latency of the timed requests, or `None` if there are none.
    pub fn get_mean_latency(&self) -> Option<Duration> {
        self.total_micros.checked_div(self.timed_count).map(Duration::from_micros)
    }
}

impl AddAssign for RequestCounts {
    /// Adds with saturation, because the operands come from sidecars and may have any value.
    fn add_assign(&mut self, other: Self) {
        let add_count = |sum: &mut u64, count| *sum = sum.saturating_add(count).min(MAX_COUNT);
        add_count(&mut self.request_count, other.request_count);
        add_count(&mut self.error_count, other.error_count);
        add_count(&mut self.unexpected_count, other.unexpected_count);
        add_count(&mut self.timed_count, other.timed_count);
        add_count(&mut self.slow_count, other.slow_count);
        add_count(&mut self.total_micros, other.total_micros);
    }
}

impl fmt::Display for RequestCounts {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} of {} failed", self.error_count, self.request_count)?;
        if self.unexpected_count > 0 {
            write!(formatter, ", {} with an unexpected status", self.unexpected_count)?;
        }
        if let Some(mean) = self.get_mean_latency() {
            write!(
                formatter,
                ", {} of {} slow, mean {mean:.1?}",
                self.slow_count, self.timed_count
            )?;
        }
        Ok(())
    }
}

/// Converts a count for use in floating-point arithmetic.
#[expect(clippy::cast_precision_loss, reason = "the last digits of a huge count do not matter")]
pub(crate) fn to_f64(count: u64) -> f64 {
    count as f64
}
