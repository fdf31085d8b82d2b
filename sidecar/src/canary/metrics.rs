//! The `canary_*` metrics.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};

use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use sluice_analysis::Track;

use super::router::CanaryRouter;
use crate::metrics::{MetricsEncoder, to_gauge};

/// The requests that were routed, indexed by [`Track`]. The counts outlive a release.
static ROUTED_REQUEST_COUNTS: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];

/// Counts a request that was routed to `track`.
pub fn count_routed_request(track: Track) {
    ROUTED_REQUEST_COUNTS[track as usize].fetch_add(1, Ordering::Relaxed);
}

impl CanaryRouter {
    pub fn encode_metrics(&self, encoder: &mut MetricsEncoder<'_>) -> fmt::Result {
        encoder.encode_family(
            "canary_weight",
            "The percentage of requests for the canary",
            [([], ConstGauge::new(self.topology.weight))],
        )?;
        encoder.encode_family(
            "canary_cut_off",
            "Whether a circuit breaker or a failed check stops traffic to the canary",
            [([], to_gauge(self.is_circuit_open()))],
        )?;
        let request_counts = Track::ALL.map(|track| {
            let request_count = ROUTED_REQUEST_COUNTS[track as usize].load(Ordering::Relaxed);
            ([("track", track.as_str())], ConstCounter::new(request_count))
        });
        encoder.encode_family("canary_requests", "Requests routed to each version", request_counts)
    }
}
