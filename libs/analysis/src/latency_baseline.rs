//! Recent latency percentiles of the stable track. A request is only compared with earlier requests, so
//! noise in the percentiles biases neither track.

use std::time::Duration;

/// The percentiles that are compared between the tracks.
pub const PERCENTILES: [usize; 2] = [50, 95];

/// The smallest sample that has a 95th percentile.
const INITIAL_SAMPLE_SIZE: usize = 20;
const SAMPLE_SIZE: usize = 200;

/// The percentiles of the last complete sample of stable's latencies.
#[derive(Debug, Default)]
pub struct LatencyBaseline {
    samples: Vec<Duration>,
    percentile_latencies: Option<[Duration; 2]>,
}

impl LatencyBaseline {
    /// Returns the latency at each of [`PERCENTILES`], once the first sample is complete.
    pub fn percentile_latencies(&self) -> Option<[Duration; 2]> {
        self.percentile_latencies
    }

    pub fn record_latency(&mut self, latency: Duration) {
        self.samples.push(latency);
        let sample_count = self.samples.len();
        let required_count =
            if self.percentile_latencies.is_some() { SAMPLE_SIZE } else { INITIAL_SAMPLE_SIZE };
        if sample_count >= required_count {
            self.percentile_latencies = Some(PERCENTILES.map(|percentile| {
                *self.samples.select_nth_unstable(sample_count * percentile / 100).1
            }));
            self.samples.clear();
        }
    }
}
