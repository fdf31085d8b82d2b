//! Selection of the ports to proxy, and of the method that captures their traffic.

use std::collections::HashSet;

use clap::ValueEnum;
use k8s_openapi::api::core::v1::{self as core, Container, PodSpec};
use sluice_crds::constants::{
    ADMIN_PORT, API_PORT, CAPTURE_ANNOTATION, FIRST_INBOUND_PORT, PEER_PORT, PORTS_ANNOTATION,
};
use sluice_policy::ValidationError;
use sluice_protocol::pod_config::{Capture, ProxiedPort};

use super::annotations::{Annotations, build_annotation_error};
use crate::args::CaptureMode;

const MAX_PORTS: usize = 32;
/// A port is proxied by default if its name is one of these, alone or followed by a hyphen and a suffix.
const HTTP_PORT_NAMES: [&str; 4] = ["http", "web", "grpc", "h2c"];
/// The well-known ports of mail, DNS, SSH, LDAP, TLS, databases, caches and message brokers.
const NON_HTTP_PORTS: [u16; 30] = [
    21, 22, 25, 53, 389, 443, 465, 587, 636, 993, 1433, 1521, 1883, 2181, 3306, 4222, 5432, 5671,
    5672, 6379, 6432, 8443, 8883, 9042, 9092, 9300, 11211, 26257, 26379, 27017,
];

/// A TCP port of a container.
#[derive(Clone, Copy)]
pub struct ContainerPort<'a> {
    pub name: Option<&'a str>,
    pub number: u16,
}

impl<'a> ContainerPort<'a> {
    /// Returns `None` for a port of another protocol.
    pub fn from_tcp_port(port: &'a core::ContainerPort) -> Option<Self> {
        if port.protocol.as_deref().unwrap_or("TCP") != "TCP" {
            return None;
        }
        Some(Self { name: port.name.as_deref(), number: port.container_port.try_into().ok()? })
    }
}

pub fn iter_tcp_ports(container: &Container) -> impl Iterator<Item = ContainerPort<'_>> {
    container.ports.iter().flatten().filter_map(ContainerPort::from_tcp_port)
}

pub fn select_capture(
    annotations: &Annotations,
    default_mode: CaptureMode,
    is_privileged_namespace: bool,
) -> Result<Capture, ValidationError> {
    let mode = match annotations.get(CAPTURE_ANNOTATION) {
        Some(text) => CaptureMode::from_str(text, false).map_err(|_| {
            let reason = format!("{text:?} is not auto, redirect or renumber");
            build_annotation_error(CAPTURE_ANNOTATION, reason)
        })?,
        None => default_mode,
    };
    Ok(match mode {
        CaptureMode::Auto if is_privileged_namespace => Capture::Redirect,
        CaptureMode::Redirect => Capture::Redirect,
        CaptureMode::Auto | CaptureMode::Renumber => Capture::Renumber,
    })
}

/// Returns the ports to proxy, each with the inbound port that the sidecar listens on.
pub fn select_ports(
    annotations: &Annotations,
    spec: &PodSpec,
) -> Result<Vec<ProxiedPort>, ValidationError> {
    let app_ports: Vec<_> = spec.containers.iter().flat_map(iter_tcp_ports).collect();
    let mut declared_ports = app_ports.clone();
    declared_ports.extend(spec.init_containers.iter().flatten().flat_map(iter_tcp_ports));
    let mut selected = match annotations.get(PORTS_ANNOTATION).map(|list| list.trim()) {
        Some("none") => Vec::new(),
        Some(list) => list
            .split(',')
            .map(|entry| resolve_listed_port(entry.trim(), &declared_ports))
            .collect::<Result<_, _>>()?,
        None => select_default_ports(&app_ports),
    };
    let mut selected_numbers = HashSet::new();
    selected.retain(|port| selected_numbers.insert(port.number));
    if selected.len() > MAX_PORTS {
        let reason =
            format!("selects {} ports; at most {MAX_PORTS} can be proxied", selected.len());
        return Err(build_annotation_error(PORTS_ANNOTATION, reason));
    }
    let proxied_ports: Vec<_> = selected
        .iter()
        .zip(FIRST_INBOUND_PORT..)
        .map(|(port, inbound_port)| ProxiedPort {
            name: port.name.map(Into::into),
            app_port: port.number,
            inbound_port,
        })
        .collect();

    let inbound_ports = proxied_ports.iter().map(|port| port.inbound_port);
    for sidecar_port in inbound_ports.chain([API_PORT, ADMIN_PORT, PEER_PORT]) {
        if declared_ports.iter().chain(&selected).any(|port| port.number == sidecar_port) {
            let reason = format!("the sidecar needs port {sidecar_port}");
            return Err(ValidationError::new("spec.containers", reason));
        }
    }
    Ok(proxied_ports)
}

/// Resolves one entry of the annotation: the name of a declared port, or any port number.
fn resolve_listed_port<'a>(
    entry: &str,
    declared_ports: &[ContainerPort<'a>],
) -> Result<ContainerPort<'a>, ValidationError> {
    let number = entry.parse().ok().filter(|&number| number != 0);
    let declared =
        declared_ports.iter().find(|port| port.name == Some(entry) || Some(port.number) == number);
    match (declared, number) {
        (Some(port), _) => Ok(*port),
        (None, Some(number)) => Ok(ContainerPort { name: None, number }),
        (None, None) => {
            let reason = format!("{entry:?} is not a port number, or the name of a TCP port");
            Err(build_annotation_error(PORTS_ANNOTATION, reason))
        }
    }
}

/// Returns the ports with an HTTP name. If there are none, returns the only unnamed port, unless it is
/// one of the [`NON_HTTP_PORTS`].
fn select_default_ports<'a>(ports: &[ContainerPort<'a>]) -> Vec<ContainerPort<'a>> {
    let is_http_name =
        |name: &str| HTTP_PORT_NAMES.contains(&name.split('-').next().unwrap_or(name));
    let named: Vec<_> =
        ports.iter().copied().filter(|port| port.name.is_some_and(is_http_name)).collect();
    let unnamed: Vec<_> = ports.iter().copied().filter(|port| port.name.is_none()).collect();
    match unnamed[..] {
        [port] if named.is_empty() && !NON_HTTP_PORTS.contains(&port.number) => unnamed,
        _ => named,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `declared` is a space-separated list of `number` or `name=number`.
    fn select_port_numbers(declared: &str, annotation: Option<&str>) -> Result<Vec<u16>, String> {
        let parse_port = |text: &str| {
            let (name, number) = match text.split_once('=') {
                Some((name, number)) => (Some(name.to_owned()), number),
                None => (None, text),
            };
            let container_port = number.parse().unwrap();
            core::ContainerPort { name, container_port, ..core::ContainerPort::default() }
        };
        let ports = Some(declared.split_whitespace().map(parse_port).collect());
        let containers = vec![Container { ports, ..Container::default() }];
        let mut annotations = Annotations::new();
        if let Some(annotation) = annotation {
            annotations.insert(PORTS_ANNOTATION.into(), annotation.into());
        }
        match select_ports(&annotations, &PodSpec { containers, ..PodSpec::default() }) {
            Ok(ports) => Ok(ports.iter().map(|port| port.app_port).collect()),
            Err(error) => Err(error.to_string()),
        }
    }

    #[test]
    fn conventional_ports_are_selected_and_ambiguous_ones_are_not() {
        for (declared, expected) in [
            ("http=80 grpc-api=81 https=82 webhook=83 84", &[80, 81][..]),
            ("8080", &[8080]),
            ("8080 metrics=9090", &[8080]),
            ("8080 8081", &[]),
            ("5432", &[]),
            ("", &[]),
        ] {
            assert_eq!(select_port_numbers(declared, None).unwrap(), expected, "{declared}");
        }
    }

    #[test]
    fn the_annotation_accepts_names_and_numbers_and_reports_an_invalid_entry() {
        assert_eq!(
            select_port_numbers("api=80 http=81", Some("api, 9000,80")).unwrap(),
            [80, 9000]
        );
        assert_eq!(select_port_numbers("http=80", Some("none")).unwrap(), [] as [u16; 0]);
        let error = select_port_numbers("http=80", Some("htp")).unwrap_err();
        assert!(
            error.starts_with(r#"metadata.annotations[sluice.dev/ports]: "htp" is not"#),
            "{error}"
        );
        assert_eq!(
            select_port_numbers("http=7590", None).unwrap_err(),
            "spec.containers: the sidecar needs port 7590"
        );
    }
}
