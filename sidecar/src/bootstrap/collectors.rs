//! Registers the metrics of every module.

use std::fmt;
use std::sync::Arc;

use sluice_proxy::server::{Server, ServerMetrics};

use crate::metrics::{MetricsEncoder, MetricsRegistry, to_gauge};
use crate::state::SidecarState;
use crate::{config, ledger, lock, pipeline, rate_limit};

pub(super) fn build_metrics_registry(
    state: &Arc<SidecarState>,
    server: &Server,
) -> Arc<MetricsRegistry> {
    let mut registry = MetricsRegistry::default();
    let server_metrics = server.metrics().clone();
    registry.register_collector(move |encoder| encode_process_metrics(encoder, &server_metrics));
    registry.register_collector(config::encode_metrics);
    registry.register_collector(pipeline::encode_metrics);
    let state = state.clone();
    registry.register_collector(move |encoder| encode_feature_metrics(encoder, &state));
    Arc::new(registry)
}

fn encode_process_metrics(
    encoder: &mut MetricsEncoder<'_>,
    server_metrics: &ServerMetrics,
) -> fmt::Result {
    let version_labels = [("version", env!("CARGO_PKG_VERSION"))];
    encoder.encode_family("sidecar_version", "Always 1", [(version_labels, to_gauge(1))])?;
    encoder.encode_metric(
        "connections",
        "Open connections, on all ports",
        &server_metrics.open_connections,
    )?;
    encoder.encode_metric(
        "connections_refused",
        "Connections closed because a port had too many",
        &server_metrics.rejected_connections,
    )
}

/// Writes the metrics of every feature, from one version of the policy.
fn encode_feature_metrics(encoder: &mut MetricsEncoder<'_>, state: &SidecarState) -> fmt::Result {
    let policy = state.policy.load();
    rate_limit::encode_metrics(encoder, &state.limiter, &policy.rate_limits)?;
    ledger::encode_metrics(encoder, policy.iter_ledger_partitions())?;
    lock::encode_metrics(encoder, &policy.locks, &state.leases)?;
    if let Some(router) = &policy.canary {
        router.encode_metrics(encoder)?;
    }
    Ok(())
}
