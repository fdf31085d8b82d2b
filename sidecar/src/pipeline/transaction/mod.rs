//! A request that reserves stock, has an idempotency key, or holds a concurrency permit.
//!
//! Until the request is sent, dropping it rolls back whatever it has reserved. From then on it runs in
//! a detached task, because a client's disconnect does not stop the app's handler, and only the
//! delivery status decides what is committed.

mod detached_request;
mod permits;
mod prepare;

use detached_request::DetachedRequest;
use prepare::{PrepareResult, prepare_transaction};
use sluice_proxy::body::{Request, Response};
use tokio_util::sync::CancellationToken;

use super::context::RequestContext;
use super::error_response::build_rejection;
use super::stages::AdmittedRequest;
use crate::canary::RoutingDecision;
use crate::rate_limit::{CommittedAdmission, RateLimitHeaders};
use crate::response::ResponseProtocol;

/// Prepares, forwards and finalizes `request`. Returns its response, with the rate-limit headers to add.
pub(super) async fn run_transaction<'a>(
    context: &RequestContext<'_>,
    request: Request,
    admitted: AdmittedRequest<'a>,
    routing: &mut RoutingDecision,
) -> Result<(Response, Option<RateLimitHeaders<'a>>), h2::Error> {
    let AdmittedRequest { mut reservations, idempotent_request } = admitted;
    let (mut head, mut body) = request.into_parts();
    // The sanitized headers decide, since they are what the app will see.
    let protocol = ResponseProtocol::from_headers(&head.headers);
    let context = RequestContext { protocol, ..*context };

    let prepared = match prepare_transaction(
        &mut head,
        &mut body,
        &mut reservations,
        idempotent_request,
    )
    .await
    {
        Ok(PrepareResult::Proceed(prepared)) => prepared,
        Ok(PrepareResult::Replay(response)) => {
            discard_routing(routing);
            return Ok((*response, reservations.commit().headers));
        }
        Err(rejection) => {
            discard_routing(routing);
            return Ok((build_rejection(&rejection, &head, body, protocol), None));
        }
    };
    let CommittedAdmission { headers, permits } = reservations.commit();

    let disconnect_signal = CancellationToken::new();
    body.set_disconnect_signal(disconnect_signal.clone());
    // The server drops this future when the client disconnects.
    let _cancel_on_drop = disconnect_signal.drop_guard_ref();
    let request =
        DetachedRequest::new(&context, Request::from_parts(head, body), prepared, permits);
    let reply = request
        .spawn_task(&context.connection.drain, routing.track)
        .await
        .expect("the task replies for as long as the receiver exists");
    routing.track = reply.track;
    Ok((reply.completion.record_outcome(routing)?, headers))
}

/// Clears `routing` for a request that no version will serve, so that it is not analysed or logged
/// with a track.
fn discard_routing(routing: &mut RoutingDecision) {
    if let Some(outcome_guard) = std::mem::take(routing).outcome_guard {
        outcome_guard.discard();
    }
}
