//! Starts a sidecar in a pod, with its policy from the operator.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use anyhow::Context;
use sluice_crds::constants::{ADMIN_PORT, API_PORT, PEER_PORT};
use sluice_proxy::net::{bind_listener, bind_wildcard_listener};
use sluice_proxy::server::{Drain, Server};
use tokio::net::TcpListener;

use super::collectors::build_metrics_registry;
use crate::admin::{AdminHandler, PodContext};
use crate::api::ApiHandler;
use crate::args::PodArgs;
use crate::config::{Applier, OperatorClient};
use crate::pipeline::{InboundHandler, LocalUpstream, PeerHandler};
use crate::state::SidecarState;

/// Binds every port, and serves all but the admin port only once the first policy has been applied.
pub(super) async fn start_listeners(
    state: &Arc<SidecarState>,
    server: &Server,
    args: PodArgs,
) -> anyhow::Result<()> {
    let PodArgs { pod_config, pod_ip, listen_ip, run_directory } = args;
    let mut inbound_listeners = Vec::new();
    let mut local_upstreams = Vec::new();
    for port in &pod_config.ports {
        inbound_listeners.push(bind_port(listen_ip, port.inbound_port)?);
        local_upstreams.push(LocalUpstream::from_pod_port(pod_ip, port)?);
    }
    let peer_listener = bind_port(listen_ip, PEER_PORT)?;
    let api_ip = listen_ip.unwrap_or(Ipv4Addr::LOCALHOST.into());
    let api_listener = bind_port(Some(api_ip), API_PORT)?;

    let applier = Applier::new(state.clone(), None);
    let operator_client = OperatorClient::new(pod_config.operator.clone(), applier, run_directory);
    tokio::spawn(operator_client.run_reconnect_loop());

    let pod = PodContext { ip: pod_ip, config: pod_config };
    let admin_handler =
        AdminHandler::new(state.clone(), build_metrics_registry(state, server), Some(pod));
    server.spawn_listener(bind_port(listen_ip, ADMIN_PORT)?, admin_handler, &Drain::default());

    // Until then, connections wait in the kernel's backlog, so no request bypasses the policy.
    state.wait_for_policy().await;
    let peer_handler = PeerHandler::new(state.clone(), local_upstreams.clone());
    server.spawn_listener(peer_listener, peer_handler, &state.drain);
    server.spawn_listener(api_listener, ApiHandler::new(state.clone()), &Drain::default());
    for (listener, local_upstream) in inbound_listeners.into_iter().zip(local_upstreams) {
        let inbound_handler = InboundHandler::new(state.clone(), local_upstream);
        server.spawn_listener(listener, inbound_handler, &state.drain);
    }
    Ok(())
}

/// Binds `port` on `ip`, or on every address if `ip` is `None`.
fn bind_port(ip: Option<IpAddr>, port: u16) -> anyhow::Result<TcpListener> {
    let result = match ip {
        Some(ip) => bind_listener((ip, port).into()),
        None => bind_wildcard_listener(port),
    };
    result.with_context(|| format!("cannot listen on port {port}"))
}
