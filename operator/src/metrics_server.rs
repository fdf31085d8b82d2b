//! The Prometheus endpoint. It has series for each resource, and none for pods. Only the leader exports
//! those of resources, so that a sum over the replicas counts each resource once.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use kube::ResourceExt;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use sluice_crds::Kind;

use crate::cache::CachedResource;
use crate::context::OperatorContext;
use crate::namespace::NamespaceSupervisor;

pub const PORT: u16 = 8081;
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(30);

const OPENMETRICS_CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Label = (&'static str, String);
type GaugeFamily = Family<Vec<Label>, Gauge>;

#[derive(Clone)]
struct MetricsState {
    context: Arc<OperatorContext>,
    namespaces: Arc<NamespaceSupervisor>,
}

/// Builds a router that responds with the metrics on every path.
pub fn build_router(context: Arc<OperatorContext>, namespaces: Arc<NamespaceSupervisor>) -> Router {
    Router::new().fallback(handle_scrape).with_state(MetricsState { context, namespaces })
}

async fn handle_scrape(State(state): State<MetricsState>) -> Response {
    match encode_metrics(&state.context, &state.namespaces.list_resources()) {
        Ok(text) => ([(CONTENT_TYPE, OPENMETRICS_CONTENT_TYPE)], text).into_response(),
        Err(fmt::Error) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

fn encode_metrics(
    context: &OperatorContext,
    resources: &[Arc<CachedResource>],
) -> Result<String, fmt::Error> {
    let mut registry = Registry::with_prefix("sluice_operator");
    context.metrics.register_all(&mut registry);
    let leader = register_gauges(&mut registry, "leader", "Whether this replica is the leader");
    let version = ("version", env!("CARGO_PKG_VERSION").to_owned());
    leader.get_or_create(&vec![version]).set(context.is_leader().into());
    let gauges = ResourceGauges::new(&mut registry);
    if context.is_leader() {
        for resource in resources {
            gauges.record_resource(resource);
        }
    }
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry)?;
    Ok(text)
}

fn register_gauges(registry: &mut Registry, name: &str, help: &str) -> GaugeFamily {
    let family = GaugeFamily::default();
    registry.register(name, help, family.clone());
    family
}

/// The series that each scrape computes from the resources' statuses.
struct ResourceGauges {
    conditions: GaugeFamily,
    phases: GaugeFamily,
    outcomes: GaugeFamily,
}

impl ResourceGauges {
    fn new(registry: &mut Registry) -> Self {
        Self {
            conditions: register_gauges(
                registry,
                "resource_condition",
                "Whether a resource's condition is true",
            ),
            phases: register_gauges(
                registry,
                "release_phase",
                "1 for the phase that a CanaryRelease is in",
            ),
            outcomes: register_gauges(
                registry,
                "release_outcome",
                "1 for the outcome of a CanaryRelease's latest template",
            ),
        }
    }

    fn record_resource(&self, resource: &CachedResource) {
        // Prometheus sets the label `namespace` to the operator's own, so this one has another name.
        let resource_labels = [
            ("resource_namespace", resource.object.namespace().unwrap_or_default()),
            ("resource", resource.object.name_any()),
        ];
        let set_gauge = |family: &GaugeFamily, labels: &[Label], value: i64| {
            family.get_or_create(&[&resource_labels[..], labels].concat()).set(value);
        };
        for condition in &resource.status.common().conditions {
            let labels = [
                ("kind", resource.kind.to_string()),
                ("condition", condition.type_.clone()),
                ("reason", condition.reason.clone()),
            ];
            set_gauge(&self.conditions, &labels, (condition.status == "True").into());
        }
        if resource.kind == Kind::CanaryRelease {
            let status = resource.get_release_status_or_default();
            set_gauge(&self.phases, &[("phase", format!("{:?}", status.phase))], 1);
            set_gauge(&self.outcomes, &[("outcome", format!("{:?}", status.outcome))], 1);
        }
    }
}
