//! Starts a sidecar with no cluster, with its policy from a file.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::Context;
use sluice_crds::constants::{ADMIN_PORT, API_PORT};
use sluice_proxy::client::Endpoint;
use sluice_proxy::net::bind_listener;
use sluice_proxy::server::{Drain, Server};
use tokio::net::TcpListener;

use super::collectors::build_metrics_registry;
use crate::admin::AdminHandler;
use crate::api::ApiHandler;
use crate::args::StandaloneArgs;
use crate::canary::PeerEndpoint;
use crate::config::{Applier, FileSource};
use crate::pipeline::{InboundHandler, LocalUpstream};
use crate::state::SidecarState;

/// Applies the policy file, and then binds and serves every port.
pub(super) async fn start_listeners(
    state: &Arc<SidecarState>,
    server: &Server,
    args: StandaloneArgs,
) -> anyhow::Result<()> {
    let canary_upstream =
        args.canary_upstream_address.map(|address| PeerEndpoint::new(Endpoint::App(address)));
    let applier = Applier::new(state.clone(), canary_upstream);
    let file_source = FileSource::open(args.config_path, args.checkpoint_path, applier).await?;
    tokio::spawn(file_source.watch_file());

    let inbound_listener = bind_address("listen", args.listen_address)?;
    let local_upstream = LocalUpstream::from_address(args.upstream_address);
    let inbound_handler = InboundHandler::new(state.clone(), local_upstream);
    server.spawn_listener(inbound_listener, inbound_handler, &state.drain);

    if let Some(listener) = bind_optional_address("api", args.api_address, API_PORT)? {
        server.spawn_listener(listener, ApiHandler::new(state.clone()), &Drain::default());
    }
    if let Some(listener) = bind_optional_address("admin", args.admin_address, ADMIN_PORT)? {
        let handler = AdminHandler::new(state.clone(), build_metrics_registry(state, server), None);
        server.spawn_listener(listener, handler, &Drain::default());
    }
    Ok(())
}

/// Binds `address`, which is the value of the command-line option `flag`.
fn bind_address(flag: &str, address: SocketAddr) -> anyhow::Result<TcpListener> {
    let listener = bind_listener(address).with_context(|| format!("--{flag} {address}"))?;
    tracing::info!(port = flag, address = %listener.local_addr()?, "listening");
    Ok(listener)
}

/// Binds `address`, or else `default_port` on loopback. Another sidecar on the same machine may have
/// the default port. The user did not ask for it, so that is only a warning, and the result is `None`.
fn bind_optional_address(
    flag: &str,
    address: Option<SocketAddr>,
    default_port: u16,
) -> anyhow::Result<Option<TcpListener>> {
    if let Some(address) = address {
        return bind_address(flag, address).map(Some);
    }
    let result = bind_address(flag, (Ipv4Addr::LOCALHOST, default_port).into());
    if let Err(error) = &result {
        tracing::warn!(error = format!("{error:#}"), "not serving this port");
    }
    Ok(result.ok())
}
