//! The Prometheus metrics of locks and leases.

use std::fmt;
use std::sync::Arc;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use sluice_redlock::Health;

use super::{LeaseRegistry, LockResource};
use crate::metrics::{MetricsEncoder, to_gauge};

/// The counters and histograms of one `DistributedLock`.
pub(super) struct LockMetrics {
    pub(super) acquired_count: Counter,
    pub(super) busy_count: Counter,
    pub(super) no_quorum_count: Counter,
    pub(super) lost_count: Counter,
    pub(super) wait_seconds: Histogram,
    pub(super) hold_seconds: Histogram,
}

impl Default for LockMetrics {
    fn default() -> Self {
        // The buckets range from a millisecond to an hour.
        let create_histogram = || Histogram::new(exponential_buckets(0.001, 4.0, 12));
        Self {
            acquired_count: Counter::default(),
            busy_count: Counter::default(),
            no_quorum_count: Counter::default(),
            lost_count: Counter::default(),
            wait_seconds: create_histogram(),
            hold_seconds: create_histogram(),
        }
    }
}

/// Encodes `leases` and every `lock_*` metric.
pub fn encode_metrics(
    encoder: &mut MetricsEncoder<'_>,
    resources: &[Arc<LockResource>],
    leases: &LeaseRegistry,
) -> fmt::Result {
    let lease_count = to_gauge(leases.count_leases());
    encoder.encode_family("leases", "Leases that the app holds", [([], lease_count)])?;
    encode_operation_metrics(encoder, resources)?;
    encode_node_metrics(encoder, resources)
}

fn encode_operation_metrics(
    encoder: &mut MetricsEncoder<'_>,
    resources: &[Arc<LockResource>],
) -> fmt::Result {
    let event_counts = resources.iter().flat_map(|resource| {
        let metrics = &resource.manager.metrics;
        let counters = [
            ("acquired", &metrics.acquired_count),
            ("busy", &metrics.busy_count),
            ("no-quorum", &metrics.no_quorum_count),
            ("lost", &metrics.lost_count),
        ];
        counters.map(|(event, counter)| {
            ([("resource", resource.name.as_str()), ("event", event)], counter.clone())
        })
    });
    encoder.encode_family("lock_events", "Outcomes of lock requests and leases", event_counts)?;

    let managers = resources.iter().map(|resource| (build_labels(resource), &resource.manager));
    encoder.encode_family(
        "lock_wait_seconds",
        "Time spent waiting for the result of an acquire",
        managers.clone().map(|(labels, manager)| (labels, manager.metrics.wait_seconds.clone())),
    )?;
    encoder.encode_family(
        "lock_hold_seconds",
        "Time for which locks were held",
        managers.clone().map(|(labels, manager)| (labels, manager.metrics.hold_seconds.clone())),
    )?;
    encoder.encode_family(
        "lock_waiting",
        "Requests that are queued for a lock",
        managers.map(|(labels, manager)| (labels, to_gauge(manager.client.count_waiters()))),
    )
}

fn encode_node_metrics(
    encoder: &mut MetricsEncoder<'_>,
    resources: &[Arc<LockResource>],
) -> fmt::Result {
    let snapshots: Vec<(_, Health)> = resources
        .iter()
        .map(|resource| (build_labels(resource), resource.manager.client.get_health()))
        .collect();
    encoder.encode_family(
        "lock_quorum",
        "Whether a majority of the nodes can vote",
        snapshots.iter().map(|(labels, health)| (*labels, to_gauge(health.has_quorum))),
    )?;
    encoder.encode_family(
        "lock_nodes_settled",
        "Whether only the nodes that the resource lists take part in votes",
        snapshots.iter().map(|(labels, health)| (*labels, to_gauge(health.is_settled))),
    )?;
    let node_states = snapshots.iter().flat_map(|([resource_label], health)| {
        health.nodes.iter().map(|node| {
            ([*resource_label, ("node", node.address.as_str())], to_gauge(node.error.is_none()))
        })
    });
    encoder.encode_family("lock_node_up", "Whether a node can vote", node_states)
}

fn build_labels(resource: &LockResource) -> [(&str, &str); 1] {
    [("resource", &resource.name)]
}
