//! The handler of a port to which clients connect.

use std::sync::Arc;
use std::time::Instant;

use sluice_policy::request::RequestView;
use sluice_proxy::body::{Request, Response};
use sluice_proxy::headers::{add_forwarded_for, sanitize_request};
use sluice_proxy::server::{Connection, Handler};

use super::LocalUpstream;
use super::access_log::AccessLogRecord;
use super::context::RequestContext;
use super::error_response::{build_error_response, build_rejection};
use super::forwarding::{Completion, forward_request};
use super::metrics::METRICS;
use super::stages::{add_policy_headers, admit_request, record_authentication, select_track};
use super::transaction::run_transaction;
use crate::canary::RoutingDecision;
use crate::delivery::DeliveryError;
use crate::error::Problem;
use crate::response::ResponseProtocol;
use crate::state::SidecarState;

/// The handler of one proxied port.
pub struct InboundHandler {
    state: Arc<SidecarState>,
    local_upstream: LocalUpstream,
}

impl InboundHandler {
    pub fn new(state: Arc<SidecarState>, local_upstream: LocalUpstream) -> Self {
        Self { state, local_upstream }
    }
}

impl Handler for InboundHandler {
    async fn handle(
        &self,
        request: Request,
        connection: &Arc<Connection>,
    ) -> Result<Response, h2::Error> {
        let started_at = Instant::now();
        let log_record = AccessLogRecord::from_request(&request, connection.peer_ip);
        let mut routing = RoutingDecision::default();
        let policy = self.state.policy.load_full();
        let context = RequestContext {
            policy: &policy,
            local_upstream: &self.local_upstream,
            connection,
            protocol: ResponseProtocol::from_headers(request.headers()),
        };

        let response = process_request(&context, request, &mut routing).await?;

        let latency = started_at.elapsed();
        METRICS.record_response(response.status(), latency);
        if let Some(mut log_record) = log_record {
            log_record.set_response(&response, routing.track, latency);
        }
        Ok(response)
    }
}

/// Runs every stage for one request, and leaves the track that served it in `routing`.
async fn process_request(
    context: &RequestContext<'_>,
    request: Request,
    routing: &mut RoutingDecision,
) -> Result<Response, h2::Error> {
    let protocol = context.protocol;
    let (mut head, mut body) = request.into_parts();
    if let Err(error) = sanitize_request(&mut head) {
        return Ok(build_rejection(&Problem::from(error).into(), &head, body, protocol));
    }

    let view = RequestView::new(&head, context.connection.peer_ip);
    let admitted = match body.run_until_disconnect(&head, admit_request(context, &view)).await {
        Some(Ok(admitted)) => admitted,
        Some(Err(rejection)) => return Ok(build_rejection(&rejection, &head, body, protocol)),
        None => return build_error_response(DeliveryError::ClientDisconnected, protocol),
    };

    select_track(context, &view, routing).await;
    drop(view);
    record_authentication(context, &head, routing);
    let cookie = routing.cookie.take();

    add_forwarded_for(&mut head.headers, &context.connection.peer_ip_header);
    let request = Request::from_parts(head, body);
    let (mut response, rate_limit_headers) = if admitted.needs_transaction() {
        Box::pin(run_transaction(context, request, admitted, routing)).await?
    } else {
        let rate_limit_headers = admitted.reservations.commit().headers;
        let result = forward_request(context, request, &mut routing.track).await;
        (Completion::new(result, protocol).record_outcome(routing)?, rate_limit_headers)
    };

    add_policy_headers(&mut response, rate_limit_headers, cookie);
    Ok(response)
}
