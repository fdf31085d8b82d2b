//! Rewrites a container's probes and lifecycle hooks, so that they reach the app and bypass the rules.
//!
//! With `renumber`, the app still listens on its original port number, so a probe is pointed at that.
//! With `redirect`, the port cannot be bypassed, so the sidecar relays the probe, at an unguessable path.

use k8s_openapi::api::core::v1::Container;
use serde_json::{Value, json};
use sluice_crds::constants::ADMIN_PORT;
use sluice_policy::ValidationError;
use sluice_protocol::pod_config::{Capture, PodConfig, Probe};

use super::capture::iter_tcp_ports;

/// The JSON pointers of a container's probes and hooks.
const HANDLER_POINTERS: [&str; 5] = [
    "/startupProbe",
    "/readinessProbe",
    "/livenessProbe",
    "/lifecycle/postStart",
    "/lifecycle/preStop",
];

/// An action of a probe or a hook that connects to a port.
#[derive(Clone, Copy)]
enum ActionKind {
    Http,
    Tcp,
    Grpc,
}

impl ActionKind {
    const ALL: [Self; 3] = [Self::Http, Self::Tcp, Self::Grpc];

    fn as_field_name(self) -> &'static str {
        match self {
            Self::Http => "httpGet",
            Self::Tcp => "tcpSocket",
            Self::Grpc => "grpc",
        }
    }
}

/// Rewrites the probes and hooks of proxied ports in `json`, which is the JSON of `container`. Adds those
/// that the sidecar must relay to `config`.
pub fn rewrite_probes(
    container: &Container,
    json: &mut Value,
    config: &mut PodConfig,
) -> Result<(), ValidationError> {
    for pointer in HANDLER_POINTERS {
        let Some(handler) = json.pointer_mut(pointer).and_then(Value::as_object_mut) else {
            continue;
        };
        let kind =
            ActionKind::ALL.into_iter().find(|kind| handler.contains_key(kind.as_field_name()));
        let Some(kind) = kind else { continue };
        let action = &handler[kind.as_field_name()];
        let Some(port) = resolve_port(container, &action["port"]) else { continue };
        // An action with a host does not connect to this pod's address.
        if !action["host"].is_null() || !config.ports.iter().any(|proxied| proxied.app_port == port)
        {
            continue;
        }
        if action["scheme"] == "HTTPS" {
            let reason = format!(
                "port {port} uses TLS, which cannot be proxied; \
                 list other ports, or none, in the annotation sluice.dev/ports"
            );
            return Err(ValidationError::new(&pointer[1..].replace('/', "."), reason));
        }
        match config.capture {
            Capture::Renumber => handler[kind.as_field_name()]["port"] = port.into(),
            Capture::Redirect => {
                let path = config.get_probe_path(config.probes.len());
                config.probes.push(build_probe(kind, action, port));
                let mut relayed = json!({ "port": ADMIN_PORT, "path": path });
                if action["httpHeaders"].is_array() {
                    relayed["httpHeaders"] = action["httpHeaders"].clone();
                }
                handler.remove(kind.as_field_name());
                handler.insert(ActionKind::Http.as_field_name().to_owned(), relayed);
            }
        }
    }
    Ok(())
}

/// Resolves an action's `port`, which is a number or the name of one of the container's ports.
fn resolve_port(container: &Container, port: &Value) -> Option<u16> {
    match port.as_str() {
        Some(name) => Some(iter_tcp_ports(container).find(|port| port.name == Some(name))?.number),
        None => port.as_u64()?.try_into().ok(),
    }
}

fn build_probe(kind: ActionKind, action: &Value, port: u16) -> Probe {
    let get_text = |field: &str| action[field].as_str().unwrap_or_default();
    match kind {
        ActionKind::Http => {
            Probe::Http { port, path: format!("/{}", get_text("path").trim_start_matches('/')) }
        }
        ActionKind::Tcp => Probe::Tcp { port },
        ActionKind::Grpc => Probe::Grpc { port, service: get_text("service").to_owned() },
    }
}
