//! Finds Service ports whose traffic does not pass through the sidecar.

use k8s_openapi::api::core::v1::{Pod, Service, ServicePort};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};
use sluice_crds::constants::PORTS_ANNOTATION;
use sluice_protocol::pod_config::{PodConfig, find_bypassed_port};

use super::finding::{Finding, Severity};

/// Checks each port of `service`, if the Service selects `pod`.
pub(super) fn check_service_ports(
    service: &Service,
    pod: &Pod,
    pod_config: &PodConfig,
) -> Vec<Finding> {
    let Some(spec) = &service.spec else { return Vec::new() };
    let is_selected = spec.selector.as_ref().is_some_and(|labels| {
        !labels.is_empty() && Selector::from_iter(labels.clone()).matches(pod.labels())
    });
    if !is_selected || service.namespace() != pod.namespace() {
        return Vec::new();
    }
    let ports = spec.ports.iter().flatten();
    ports.filter_map(|port| check_service_port(service, port, pod, pod_config)).collect()
}

fn check_service_port(
    service: &Service,
    port: &ServicePort,
    pod: &Pod,
    pod_config: &PodConfig,
) -> Option<Finding> {
    let create_finding = |problem, remedy| {
        Finding::new(service, format!("service/{}", service.name_any()), problem, remedy)
    };
    let target_port = resolve_target_port(port, pod)?;
    if let Some(bypassed_port) =
        find_bypassed_port(pod_config.capture, &pod_config.ports, &[target_port])
    {
        return Some(create_finding(
            format!("the Service targets port {target_port}, which bypasses the sidecar"),
            bypassed_port.describe_bypass_remedy(),
        ));
    }
    let is_proxied = pod_config.ports.iter().any(|proxied_port| {
        [proxied_port.app_port, proxied_port.inbound_port].map(i32::from).contains(&target_port)
    });
    if is_proxied || port.protocol.as_deref() != Some("TCP") {
        return None;
    }
    let finding = create_finding(
        format!("the Service targets port {target_port}, which is not proxied"),
        format!(
            "if the port serves cleartext HTTP or gRPC, add {target_port} to the pods' annotation {PORTS_ANNOTATION}"
        ),
    );
    let severity = if is_likely_http(port) { Severity::Problem } else { Severity::Note };
    Some(finding.with_severity(severity))
}

/// Returns the number of the port of `pod` that `port` targets.
fn resolve_target_port(port: &ServicePort, pod: &Pod) -> Option<i32> {
    match port.target_port.as_ref()? {
        IntOrString::Int(number) => Some(*number),
        IntOrString::String(name) => {
            let containers = &pod.spec.as_ref()?.containers;
            containers
                .iter()
                .flat_map(|container| container.ports.iter().flatten())
                .find(|container_port| container_port.name.as_ref() == Some(name))
                .map(|container_port| container_port.container_port)
        }
    }
}

/// Guesses from its number, name and `appProtocol` whether `port` serves cleartext HTTP or gRPC.
fn is_likely_http(port: &ServicePort) -> bool {
    let hints: String =
        [port.name.as_deref(), port.app_protocol.as_deref()].into_iter().flatten().collect();
    let has_any_hint = |keywords: &[&str]| keywords.iter().any(|keyword| hints.contains(keyword));
    (port.port == 80 || has_any_hint(&["http", "web", "grpc", "h2c"]))
        && !has_any_hint(&["https", "metrics"])
}
