//! The handler of the port for sidecars of the same release.
//!
//! The sending sidecar has already limited and routed the request, so it goes only to the local app.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use http::StatusCode;
use sluice_proxy::body::{Request, Response};
use sluice_proxy::client::ForwardError;
use sluice_proxy::headers::get_last_forwarded_for;
use sluice_proxy::server::{Connection, Handler, TlsMode};

use super::error_response::build_error_response;
use super::forwarding::{forward_to_app, set_local_track_header};
use super::local_upstream::{LocalUpstream, find_upstream};
use crate::canary::peer_forwarding::{CHECK_HEADER, PORT_HEADER, build_outcome_header};
use crate::delivery::DeliveryStatus;
use crate::response::ResponseProtocol;
use crate::state::SidecarState;

/// The handler of the peer port.
pub struct PeerHandler {
    state: Arc<SidecarState>,
    local_upstreams: Vec<LocalUpstream>,
}

impl PeerHandler {
    pub fn new(state: Arc<SidecarState>, local_upstreams: Vec<LocalUpstream>) -> Self {
        Self { state, local_upstreams }
    }
}

impl Handler for PeerHandler {
    fn get_tls_mode(&self) -> TlsMode {
        self.state.policy.load().peer_acceptor.clone().map_or(TlsMode::Closed, TlsMode::Tls)
    }

    async fn handle(
        &self,
        mut request: Request,
        connection: &Arc<Connection>,
    ) -> Result<Response, h2::Error> {
        let port_label = request.headers_mut().remove(PORT_HEADER);
        let local_upstream =
            port_label.and_then(|label| find_upstream(&self.local_upstreams, &label));
        if request.headers().contains_key(CHECK_HEADER) {
            return Ok(Box::pin(check_upstream(local_upstream)).await);
        }

        let policy = self.state.policy.load_full();
        let protocol = ResponseProtocol::from_headers(request.headers());
        set_local_track_header(&mut request, &policy);
        let client_ip = get_last_forwarded_for(request.headers()).unwrap_or(connection.peer_ip);
        let started_at = Instant::now();
        let result = if let Some(LocalUpstream { upstream, .. }) = local_upstream {
            forward_to_app(&policy, upstream, request, client_ip, connection).await
        } else {
            let source =
                io::Error::other("this version has no port with the name or number in Sluice-Port");
            Err(ForwardError::NotSent { request: Box::new(request), source }.into())
        };
        let (status, mut response) = match result {
            Ok(response) => (DeliveryStatus::Responded(started_at.elapsed()), response),
            Err(error) => (error.get_status(), build_error_response(error, protocol)?),
        };
        let (name, value) = build_outcome_header(status);
        response.headers_mut().insert(name, value);
        Ok(response)
    }
}

/// Responds to a peer's health check: with 204 if `local_upstream` accepts connections, and otherwise
/// with 200.
async fn check_upstream(local_upstream: Option<&LocalUpstream>) -> Response {
    let mut response = Response::default();
    if let Some(LocalUpstream { upstream, .. }) = local_upstream
        && upstream.is_accepting_connections().await
    {
        *response.status_mut() = StatusCode::NO_CONTENT;
    }
    response
}
