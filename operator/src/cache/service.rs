//! The cached projection of a Service.

use k8s_openapi::api::core::v1::{Service, ServicePort};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::Labels;

/// A Service that selects pods and targets a port by number, so that it could bypass a sidecar.
#[derive(Clone, Debug, PartialEq)]
pub struct ServiceInfo {
    pub selector: Labels,
    /// The TCP `targetPort` values that are numbers.
    pub numeric_target_ports: Vec<i32>,
}

impl ServiceInfo {
    pub fn from_service(service: Service) -> Option<Self> {
        let spec = service.spec?;
        let selector = spec.selector?;
        let numeric_target_ports: Vec<_> =
            spec.ports?.iter().filter_map(get_numeric_target_port).collect();
        if selector.is_empty() || numeric_target_ports.is_empty() {
            return None;
        }
        Some(Self { selector, numeric_target_ports })
    }

    pub fn matches_labels(&self, labels: &Labels) -> bool {
        self.selector.iter().all(|(key, value)| labels.get(key) == Some(value))
    }
}

fn get_numeric_target_port(port: &ServicePort) -> Option<i32> {
    match port.target_port {
        Some(IntOrString::Int(number)) if port.protocol.as_deref() == Some("TCP") => Some(number),
        _ => None,
    }
}
