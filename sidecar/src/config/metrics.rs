//! The metrics of the policy sources.

use std::fmt;
use std::sync::LazyLock;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;

use crate::metrics::MetricsEncoder;

pub(super) static METRICS: LazyLock<ConfigMetrics> = LazyLock::new(ConfigMetrics::default);

#[derive(Default)]
pub(super) struct ConfigMetrics {
    pub(super) operator_connected: Gauge,
    pub(super) rejected_policies: Counter,
}

/// Writes `sluice_policy_rejected` and `sluice_operator_connected`.
pub fn encode_metrics(encoder: &mut MetricsEncoder<'_>) -> fmt::Result {
    encoder.encode_metric(
        "policy_rejected",
        "Files and snapshots that were not applied",
        &METRICS.rejected_policies,
    )?;
    encoder.encode_metric(
        "operator_connected",
        "Whether the operator's policy stream is open",
        &METRICS.operator_connected,
    )
}
