//! Builds and counts the responses to proxied requests that have no response from an upstream.

use std::time::Duration;

use http::header::EXPECT;
use http::request::Parts;
use http_body_util::BodyExt;
use hyper::body::Body as _;
use sluice_proxy::body::{Body, BodyError, Request, Response};
use sluice_proxy::client::ForwardError;

use super::metrics::METRICS;
use crate::delivery::DeliveryError;
use crate::error::{ErrorCode, Problem};
use crate::rate_limit::Rejection;
use crate::response::ResponseProtocol;

/// How long the body of a rejected request is read, so that its client receives the response.
const DISCARD_TIMEOUT: Duration = Duration::from_secs(5);

/// Builds the response to a request that was not admitted.
pub(super) fn build_rejection(
    rejection: &Rejection<'_>,
    head: &Parts,
    body: Body,
    protocol: ResponseProtocol,
) -> Response {
    discard_body(head, body, protocol);
    let response = rejection.to_response(protocol);
    METRICS.record_error(rejection.problem.code);
    response
}

/// Builds the response to a request whose delivery failed. If an HTTP/2 upstream reset the stream,
/// it returns an error that resets the client's stream with the same reason.
pub(super) fn build_error_response(
    error: DeliveryError,
    protocol: ResponseProtocol,
) -> Result<Response, h2::Error> {
    let problem = match error {
        DeliveryError::Forward(error) => {
            if let Some(reason) = error.get_reset_reason() {
                return Err(reason.into());
            }
            let problem = to_problem(&error);
            if let ForwardError::NotSent { request, .. } = error {
                discard_request(*request, protocol);
            }
            problem
        }
        DeliveryError::Rejected { request, problem } => {
            discard_request(*request, protocol);
            problem
        }
        DeliveryError::ClientDisconnected => BodyError::Incomplete.into(),
    };
    METRICS.record_error(problem.code);
    Ok(problem.to_response(protocol))
}

fn to_problem(error: &ForwardError) -> Problem {
    match error {
        ForwardError::NotSent { .. } => ErrorCode::AppUnreachable.with_detail(error.to_string()),
        ForwardError::Upstream(source) if source.is_user() => BodyError::Incomplete.into(),
        ForwardError::Upstream(_) | ForwardError::UnexpectedUpgrade => {
            ErrorCode::AppFailed.with_detail(error.to_string())
        }
    }
}

fn discard_request(request: Request, protocol: ResponseProtocol) {
    let (head, body) = request.into_parts();
    discard_body(&head, body, protocol);
}

/// Reads `body` in the background. hyper aborts a request whose body is unread. Many clients would
/// then see only the abort, and each rejected POST would cost a new connection.
fn discard_body(head: &Parts, mut body: Body, protocol: ResponseProtocol) {
    // A client that sent Expect has not begun its body, and a gRPC stream may never end.
    if !body.is_end_stream()
        && !head.headers.contains_key(EXPECT)
        && protocol == ResponseProtocol::Http
    {
        let read_to_end = async move { while let Some(Ok(_)) = body.frame().await {} };
        tokio::spawn(tokio::time::timeout(DISCARD_TIMEOUT, read_to_end));
    }
}
