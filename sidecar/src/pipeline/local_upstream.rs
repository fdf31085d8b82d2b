//! The ports of the local app, and the label by which a peer sidecar names one.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use http::HeaderValue;
use http::header::InvalidHeaderValue;
use sluice_protocol::pod_config::ProxiedPort;
use sluice_proxy::client::{Endpoint, Upstream};

/// One port of the local app.
#[derive(Clone)]
pub struct LocalUpstream {
    pub(super) upstream: Arc<Upstream>,
    /// The port as `number/name`, which is sent to a peer in `Sluice-Port`.
    pub(super) port_label: HeaderValue,
}

impl LocalUpstream {
    /// Creates the upstream of a sidecar with no cluster. It has no peers, so its label is unused.
    pub fn from_address(address: String) -> Self {
        Self { upstream: Upstream::new(Endpoint::App(address)), port_label: HeaderValue::from(0) }
    }

    /// Creates the upstream for one port of a pod.
    pub fn from_pod_port(pod_ip: IpAddr, port: &ProxiedPort) -> Result<Self, InvalidHeaderValue> {
        let address = SocketAddr::new(pod_ip, port.app_port).to_string();
        let port_label = format!("{}/{}", port.app_port, port.name.as_deref().unwrap_or_default());
        Ok(Self { port_label: port_label.try_into()?, ..Self::from_address(address) })
    }
}

/// The parts of a port label. `name` is empty for a port with no name.
struct PortLabel<'a> {
    number: &'a str,
    name: &'a str,
}

impl<'a> PortLabel<'a> {
    fn from_header(value: &'a HeaderValue) -> Option<Self> {
        let (number, name) = value.to_str().ok()?.split_once('/')?;
        Some(Self { number, name })
    }
}

/// Returns the upstream that a peer's `port_label` refers to. A Service finds its port in each
/// version by name or else by number, and so does this.
pub(super) fn find_upstream<'a>(
    upstreams: &'a [LocalUpstream],
    port_label: &HeaderValue,
) -> Option<&'a LocalUpstream> {
    let requested = PortLabel::from_header(port_label)?;
    let find_by = |predicate: &dyn Fn(PortLabel<'_>) -> bool| {
        upstreams
            .iter()
            .find(|upstream| PortLabel::from_header(&upstream.port_label).is_some_and(predicate))
    };
    find_by(&|label| !requested.name.is_empty() && label.name == requested.name)
        .or_else(|| find_by(&|label| label.number == requested.number))
}
