//! The counters and gauges that the operator updates as it runs. `metrics_server` exports them.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

/// The metrics of one replica. They are write-only: no decision depends on one.
#[derive(Default)]
pub struct OperatorMetrics {
    pub open_streams: Gauge,
    pub rejected_streams: Counter,
    pub status_writes: Counter,
    pub reconcile_errors: Counter,
    admission_reviews: Family<[(&'static str, &'static str); 2], Counter>,
}

impl OperatorMetrics {
    pub fn count_admission_review(&self, webhook: &'static str, is_allowed: bool) {
        let result = if is_allowed { "allowed" } else { "denied" };
        self.admission_reviews.get_or_create(&[("webhook", webhook), ("result", result)]).inc();
    }

    /// Adds every metric to `registry`, under its external name.
    pub fn register_all(&self, registry: &mut Registry) {
        registry.register(
            "streams",
            "Sidecars that are connected to this replica",
            self.open_streams.clone(),
        );
        registry.register(
            "streams_refused",
            "Clients that did not authenticate as a known pod",
            self.rejected_streams.clone(),
        );
        registry.register(
            "status_writes",
            "Statuses that were written",
            self.status_writes.clone(),
        );
        registry.register(
            "reconcile_errors",
            "Reconciliations of a resource that failed",
            self.reconcile_errors.clone(),
        );
        registry.register(
            "reviews",
            "Responses of the admission webhooks",
            self.admission_reviews.clone(),
        );
    }
}
