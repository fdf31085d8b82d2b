//! The metrics of proxied requests.

use std::fmt;
use std::sync::LazyLock;
use std::time::Duration;

use http::StatusCode;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

use super::access_log;
use crate::error::ErrorCode;
use crate::metrics::MetricsEncoder;

const STATUS_CLASSES: [&str; 5] = ["1xx", "2xx", "3xx", "4xx", "5xx"];

pub(super) static METRICS: LazyLock<ProxyMetrics> = LazyLock::new(ProxyMetrics::new);

pub(super) struct ProxyMetrics {
    /// One counter for each of [`STATUS_CLASSES`].
    responses: [Counter; STATUS_CLASSES.len()],
    latency: Histogram,
    errors: Family<[(&'static str, &'static str); 1], Counter>,
}

impl ProxyMetrics {
    fn new() -> Self {
        Self {
            responses: Default::default(),
            // From a millisecond to a minute.
            latency: Histogram::new(exponential_buckets(0.001, 3.0, 11)),
            errors: Family::default(),
        }
    }

    /// Counts a response whose head was ready after `latency`. A status over 599 counts as 5xx.
    pub(super) fn record_response(&self, status: StatusCode, latency: Duration) {
        self.latency.observe(latency.as_secs_f64());
        let class_index = usize::from(status.as_u16() / 100 - 1).min(STATUS_CLASSES.len() - 1);
        self.responses[class_index].inc();
    }

    /// Counts an error response that the sidecar generated.
    pub(super) fn record_error(&self, code: ErrorCode) {
        self.errors.get_or_create(&[("code", code.as_str())]).inc();
    }
}

/// Writes the metrics of proxied requests and of the access log.
pub fn encode_metrics(encoder: &mut MetricsEncoder<'_>) -> fmt::Result {
    encoder.encode_metric(
        "errors",
        "Error responses that the sidecar generated for proxied requests",
        &METRICS.errors,
    )?;
    encoder.encode_metric(
        "response_seconds",
        "Time until the response headers of proxied requests",
        &METRICS.latency,
    )?;
    let responses = STATUS_CLASSES
        .into_iter()
        .zip(&METRICS.responses)
        .map(|(class, counter)| ([("status", class)], counter.clone()));
    encoder.encode_family("responses", "Responses to proxied requests", responses)?;
    encoder.encode_family(
        "access_log_dropped",
        "Access log lines that were dropped because standard output was blocked",
        access_log::count_dropped_lines().map(|count| ([], ConstCounter::new(count as u64))),
    )
}
