//! The configuration that the injection webhook gives a sidecar. It never changes within a pod.

use k8s_openapi::api::core::v1::{Container, Pod};
use serde::{Deserialize, Serialize};
use sluice_crds::constants::SIDECAR_CONTAINER;

/// The environment variable that holds a [`PodConfig`] as JSON.
pub const POD_CONFIG_VARIABLE: &str = "SLUICE_WIRING";
/// The directory in which the sidecar's volumes are mounted.
pub const RUN_DIRECTORY: &str = "/var/run/sluice";
/// The subdirectory of [`RUN_DIRECTORY`] that holds the sidecar's service account token.
pub const TOKEN_DIRECTORY: &str = "token";
/// The subdirectory of [`RUN_DIRECTORY`] in which the sidecar saves its policy for a restart.
pub const STATE_DIRECTORY: &str = "state";

/// How a sidecar is connected to its application, the kubelet and the operator.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodConfig {
    /// The endpoint of the operator's policy stream.
    pub operator: OperatorEndpoint,
    /// How traffic reaches the sidecar.
    pub capture: Capture,
    /// The proxied ports.
    pub ports: Vec<ProxiedPort>,
    /// An unguessable path segment of every endpoint that only the kubelet may call.
    pub kubelet_secret: String,
    /// The probes and lifecycle hooks that the sidecar runs on behalf of the kubelet.
    pub probes: Vec<Probe>,
}

impl PodConfig {
    /// Reads the configuration of the sidecar of `pod`, if it has one.
    pub fn from_pod(pod: &Pod) -> Option<Self> {
        let variables = find_sidecar_container(pod)?.env.as_ref()?;
        let variable = variables.iter().find(|variable| variable.name == POD_CONFIG_VARIABLE)?;
        serde_json::from_str(variable.value.as_ref()?).ok()
    }

    /// Returns the path on the admin port that runs `probes[index]`.
    pub fn get_probe_path(&self, index: usize) -> String {
        format!("/kubelet/{}/probe/{index}", self.kubelet_secret)
    }

    /// Returns the path on the admin port that notifies the sidecar that its pod is terminating.
    pub fn get_terminating_path(&self) -> String {
        format!("/kubelet/{}/terminating", self.kubelet_secret)
    }
}

/// Returns the sidecar's container in `pod`, if it has one.
pub fn find_sidecar_container(pod: &Pod) -> Option<&Container> {
    let init_containers = pod.spec.as_ref()?.init_containers.as_ref()?;
    init_containers.iter().find(|container| container.name == SIDECAR_CONTAINER)
}

/// The address of the policy stream, and the CA that authenticates it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OperatorEndpoint {
    /// The DNS name of the operator's Service.
    pub host: String,
    /// The port of the policy stream.
    pub port: u16,
    /// The PEM bundle of the CA that signs the operator's certificate.
    #[serde(rename = "authority")]
    pub ca_bundle: String,
}

/// How traffic reaches the sidecar.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Capture {
    /// An nftables rule redirects connections from the application's port to the sidecar's.
    Redirect,
    /// The application's named port is given the sidecar's port number, so Services that target the
    /// name reach the sidecar.
    Renumber,
}

/// One port of the application that the sidecar proxies.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProxiedPort {
    /// The name of the container port, if it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The port on which the application listens.
    #[serde(rename = "app")]
    pub app_port: u16,
    /// The port on which the sidecar listens.
    #[serde(rename = "inbound")]
    pub inbound_port: u16,
}

impl ProxiedPort {
    /// Describes how a Service must be changed to reach this renumbered port through the sidecar. It
    /// does not suggest the sidecar's port number, which would break if injection were disabled.
    pub fn describe_bypass_remedy(&self) -> String {
        match &self.name {
            Some(name) => format!("set targetPort: {name}"),
            None => "name the container's port http, and set targetPort: http".to_owned(),
        }
    }
}

/// Returns the first of a pod's `ports` that a Service with the numeric `target_ports` reaches
/// without passing through the sidecar.
pub fn find_bypassed_port<'a>(
    capture: Capture,
    ports: &'a [ProxiedPort],
    target_ports: &[i32],
) -> Option<&'a ProxiedPort> {
    match capture {
        Capture::Redirect => None,
        Capture::Renumber => ports.iter().find(|port| target_ports.contains(&port.app_port.into())),
    }
}

/// A probe of a redirected port, which the kubelet cannot reach directly.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Probe {
    /// An `httpGet` probe or hook.
    Http {
        /// The application's port.
        port: u16,
        /// The path and query of the request.
        path: String,
    },
    /// A `tcpSocket` probe.
    Tcp {
        /// The application's port.
        port: u16,
    },
    /// A `grpc` probe.
    Grpc {
        /// The application's port.
        port: u16,
        /// The name of the service whose health is checked.
        service: String,
    },
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_service_that_targets_the_number_of_a_renumbered_port_bypasses_the_sidecar() {
        let ports = [ProxiedPort { name: None, app_port: 8080, inbound_port: 7590 }];
        assert_eq!(find_bypassed_port(Capture::Renumber, &ports, &[80, 8080]), Some(&ports[0]));
        assert_eq!(find_bypassed_port(Capture::Renumber, &ports, &[80, 7590]), None);
        assert_eq!(find_bypassed_port(Capture::Redirect, &ports, &[8080]), None);
    }
}
