//! Forwards a request to another sidecar, and defines the headers that the two sidecars exchange.
//!
//! The peer may accept a request and then find that its own application is down. The request body is
//! therefore kept for a retry until the response shows that it reached the application, or the peer has
//! confirmed that its application accepts connections.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use http::header::HeaderName;
use http::{HeaderValue, StatusCode};
use hyper::body::Body as _;
use sluice_proxy::body::{Body, Request, Response};
use sluice_proxy::client::{ForwardError, Upstream};
use sluice_proxy::server::Connection;

use super::replay_body::ReplayBody;
use crate::delivery::DeliveryStatus;

/// The application port that a request is for, as `number/name`.
pub const PORT_HEADER: HeaderName = HeaderName::from_static("sluice-port");
/// Marks a health check of the peer sidecar. With [`PORT_HEADER`], it also checks the peer's application.
pub const CHECK_HEADER: HeaderName = HeaderName::from_static("sluice-check");
/// The [`DeliveryStatus`] at the peer: one of the values below, or the application's latency in microseconds.
const OUTCOME_HEADER: HeaderName = HeaderName::from_static("sluice-receipt");
const OUTCOME_NOT_SENT: &str = "unsent";
const OUTCOME_REJECTED: &str = "refused";
const OUTCOME_CLIENT_ABORTED: &str = "cut-short";
const OUTCOME_UPSTREAM_FAILED: &str = "broken";
const CHECK_TIMEOUT: Duration = Duration::from_secs(2);

/// The peer sidecar is reachable, and its application is not.
#[derive(Debug, thiserror::Error)]
#[error("the application of the other version does not accept connections on this port")]
pub(super) struct PeerUpstreamUnavailable;

/// Forwards `request` to the application port `port` of `peer`.
///
/// The latency in the returned status is measured by the peer. It excludes the network hop, which the
/// requests of one track take more often than those of the other.
pub async fn forward_to_peer(
    peer: &Arc<Upstream>,
    request: Request,
    port: &HeaderValue,
    connection: &Connection,
) -> Result<(Response, DeliveryStatus), ForwardError> {
    let (head, body) = request.into_parts();
    let replay_body = (!body.is_end_stream()).then(|| ReplayBody::new(body));
    let mut peer_request =
        Request::from_parts(head.clone(), replay_body.clone().map_or_default(Body::from_http_body));
    peer_request.headers_mut().insert(PORT_HEADER, port.clone());
    let unblock_body = async {
        if let Some(replay_body) = &replay_body {
            discard_buffer_when_full(replay_body, peer, port).await;
        }
        std::future::pending().await
    };
    let result = tokio::select! {
        biased;
        result = peer.forward(peer_request, connection) => result,
        never = unblock_body => never,
    };
    let recover_body =
        || replay_body.as_ref().map_or_else(|| Some(Body::default()), ReplayBody::recover_body);
    let build_not_sent_error = |body, source| ForwardError::NotSent {
        request: Box::new(Request::from_parts(head, body)),
        source,
    };
    match result {
        Ok(mut response) => {
            let outcome_header = response.headers_mut().remove(OUTCOME_HEADER);
            let status = parse_outcome_header(outcome_header.as_ref());
            if status == DeliveryStatus::NotSent
                && let Some(body) = recover_body()
            {
                return Err(build_not_sent_error(body, io::Error::other(PeerUpstreamUnavailable)));
            }
            if let Some(replay_body) = &replay_body {
                replay_body.discard_buffer();
            }
            Ok((response, status))
        }
        Err(ForwardError::NotSent { source, .. }) => {
            let body = recover_body().expect("the body of an unsent request has not been read");
            Err(build_not_sent_error(body, source))
        }
        Err(error @ (ForwardError::Upstream(_) | ForwardError::UnexpectedUpgrade)) => Err(error),
    }
}

/// Builds the response header that reports `status` to the forwarding sidecar.
///
/// The header always replaces one from the application, which may be relaying another sidecar's response.
/// Trusting that value could execute the request twice.
pub fn build_outcome_header(status: DeliveryStatus) -> (HeaderName, HeaderValue) {
    let value = match status {
        DeliveryStatus::Responded(latency) => {
            u64::try_from(latency.as_micros()).unwrap_or(u64::MAX).into()
        }
        DeliveryStatus::NotSent => HeaderValue::from_static(OUTCOME_NOT_SENT),
        DeliveryStatus::Rejected => HeaderValue::from_static(OUTCOME_REJECTED),
        DeliveryStatus::ClientAborted => HeaderValue::from_static(OUTCOME_CLIENT_ABORTED),
        DeliveryStatus::UpstreamFailed => HeaderValue::from_static(OUTCOME_UPSTREAM_FAILED),
    };
    (OUTCOME_HEADER, value)
}

/// Parses [`OUTCOME_HEADER`]. A missing or invalid value means that the request may have been executed.
fn parse_outcome_header(value: Option<&HeaderValue>) -> DeliveryStatus {
    match value.and_then(|value| value.to_str().ok()).unwrap_or_default() {
        OUTCOME_NOT_SENT => DeliveryStatus::NotSent,
        OUTCOME_REJECTED => DeliveryStatus::Rejected,
        OUTCOME_CLIENT_ABORTED => DeliveryStatus::ClientAborted,
        OUTCOME_UPSTREAM_FAILED => DeliveryStatus::UpstreamFailed,
        micros => micros.parse().map_or(DeliveryStatus::UpstreamFailed, |micros| {
            DeliveryStatus::Responded(Duration::from_micros(micros))
        }),
    }
}

/// Waits until the buffer of `replay_body` is full, checks the peer's application, and then discards the
/// buffer so that the rest of the body is sent.
async fn discard_buffer_when_full(replay_body: &ReplayBody, peer: &Upstream, port: &HeaderValue) {
    replay_body.wait_until_full().await;
    // If the application is down, the peer's response will report that. The wait for it is bounded,
    // because the application may have accepted this request before it closed its port.
    if Box::pin(check_peer(peer, Some(port))).await.is_ok_and(|is_accepting| !is_accepting) {
        tokio::time::sleep(CHECK_TIMEOUT).await;
    }
    replay_body.discard_buffer();
}

/// Returns whether the application of `peer` accepts connections on `port`. Fails if the peer sidecar does
/// not respond.
pub(super) async fn check_peer(peer: &Upstream, port: Option<&HeaderValue>) -> io::Result<bool> {
    let mut request = Request::default();
    request.headers_mut().insert(CHECK_HEADER, HeaderValue::from(1));
    if let Some(port) = port {
        request.headers_mut().insert(PORT_HEADER, port.clone());
    }
    match tokio::time::timeout(CHECK_TIMEOUT, peer.send_control_request(request)).await? {
        Ok(response) => Ok(response.status() == StatusCode::NO_CONTENT),
        Err(ForwardError::NotSent { source, .. }) => Err(source),
        Err(ForwardError::Upstream(_) | ForwardError::UnexpectedUpgrade) => {
            Err(io::ErrorKind::ConnectionAborted.into())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outcome_header_keeps_its_wire_values() {
        for (status, expected) in [
            (DeliveryStatus::Responded(Duration::from_millis(3)), "3000"),
            (DeliveryStatus::NotSent, "unsent"),
            (DeliveryStatus::Rejected, "refused"),
            (DeliveryStatus::ClientAborted, "cut-short"),
            (DeliveryStatus::UpstreamFailed, "broken"),
        ] {
            let (_, value) = build_outcome_header(status);
            assert_eq!(value, expected);
            assert_eq!(parse_outcome_header(Some(&value)), status);
        }
        assert_eq!(parse_outcome_header(None), DeliveryStatus::UpstreamFailed);
    }
}
