//! Forwards an admitted request to an app, in this pod or in another.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use http::{HeaderName, HeaderValue};
use sluice_analysis::Track;
use sluice_proxy::body::{Request, Response};
use sluice_proxy::client::{Endpoint, ForwardError, Upstream};
use sluice_proxy::server::Connection;

use super::context::RequestContext;
use super::error_response::build_error_response;
use crate::canary::peer_forwarding::forward_to_peer;
use crate::canary::{self, CanaryRouter, Destination, PeerEndpoint, RoutingDecision};
use crate::delivery::{DeliveryError, DeliveryStatus};
use crate::lock;
use crate::response::ResponseProtocol;
use crate::state::ActivePolicy;

/// The header that tells the app which version a request was routed to.
const TRACK_HEADER: HeaderName = HeaderName::from_static("sluice-track");

/// A response from an upstream, with its status. A peer sidecar may have generated the response, so
/// the status is not always `Responded`.
pub(super) type ForwardResult = Result<(Response, DeliveryStatus), DeliveryError>;

/// How a delivery ended, with the response for the client.
pub(super) struct Completion {
    /// An error resets the client's HTTP/2 stream.
    pub(super) response: Result<Response, h2::Error>,
    pub(super) status: DeliveryStatus,
    is_upstream_response: bool,
}

impl Completion {
    pub(super) fn new(result: ForwardResult, protocol: ResponseProtocol) -> Self {
        match result {
            Ok((response, status)) => {
                Self { response: Ok(response), status, is_upstream_response: true }
            }
            Err(error) => {
                let status = error.get_status();
                let response = build_error_response(error, protocol);
                Self { response, status, is_upstream_response: false }
            }
        }
    }

    /// Reports the outcome to the canary analysis, and returns the response.
    pub(super) fn record_outcome(
        mut self,
        routing: &mut RoutingDecision,
    ) -> Result<Response, h2::Error> {
        if let Some(outcome_guard) = routing.outcome_guard.take() {
            if self.is_upstream_response
                && let Ok(response) = &mut self.response
                && let Some(track) = routing.track
            {
                outcome_guard.attach_to_response(response, track, self.status);
            } else {
                outcome_guard.record_delivery_failure(self.status);
            }
        }
        self.response
    }
}

/// Forwards `request` to the version in `track`, or to the local app if `track` is `None`. If another
/// version serves the request instead, `track` is updated.
pub(super) async fn forward_request(
    context: &RequestContext<'_>,
    mut request: Request,
    track: &mut Option<Track>,
) -> ForwardResult {
    if let Some(router) = &context.policy.canary
        && let Some(track) = track
    {
        return forward_with_failover(context, request, router, track).await;
    }
    set_local_track_header(&mut request, context.policy);
    forward_to_endpoint(context, request, None).await
}

/// Forwards `request` to the first of the router's destinations that accepts it.
async fn forward_with_failover(
    context: &RequestContext<'_>,
    mut request: Request,
    router: &CanaryRouter,
    serving_track: &mut Track,
) -> ForwardResult {
    let affinity = context.get_affinity();
    let mut last_error = io::ErrorKind::NotConnected.into();
    for Destination { track, endpoint } in router.iter_destinations(*serving_track, affinity) {
        *serving_track = track;
        set_track_header(&mut request, track);
        match forward_to_endpoint(context, request, endpoint).await {
            Err(DeliveryError::Forward(ForwardError::NotSent {
                request: unsent_request,
                source,
            })) => {
                request = *unsent_request;
                last_error = source;
            }
            result => {
                canary::count_routed_request(track);
                if let Some(endpoint) = endpoint {
                    router.pin_endpoint(affinity, track, endpoint);
                }
                return result;
            }
        }
    }
    Err(ForwardError::NotSent { request: Box::new(request), source: last_error }.into())
}

/// Forwards `request` to `endpoint`, or to the local app if that is `None`.
async fn forward_to_endpoint(
    context: &RequestContext<'_>,
    request: Request,
    endpoint: Option<&PeerEndpoint>,
) -> ForwardResult {
    let RequestContext { policy, local_upstream, connection, .. } = *context;
    let upstream = endpoint.map_or(&local_upstream.upstream, |endpoint| &endpoint.upstream);
    let in_flight_guard = endpoint.map(PeerEndpoint::start_request);
    let result = match upstream.endpoint() {
        Endpoint::Peer { .. } => {
            Box::pin(forward_to_peer(upstream, request, &local_upstream.port_label, connection))
                .await
                .map_err(DeliveryError::from)
        }
        Endpoint::App(_) => {
            let started_at = Instant::now();
            forward_to_app(policy, upstream, request, connection.peer_ip, connection)
                .await
                .map(|response| (response, DeliveryStatus::Responded(started_at.elapsed())))
        }
    };
    if let Err(DeliveryError::Forward(ForwardError::NotSent { source, .. })) = &result {
        tracing::debug!(to = %upstream.endpoint(), error = %source, "cannot connect to the upstream");
    }
    if let Some(in_flight_guard) = in_flight_guard
        && !result.as_ref().is_ok_and(|(_, status)| status.is_not_upstream_error())
    {
        in_flight_guard.record_result(result.as_ref().map(|(response, _)| response));
    }
    result
}

/// Sends `request` to an app, under the locks that its routes require. This is the last stage, in
/// whichever pod serves the request.
pub(super) async fn forward_to_app(
    policy: &ActivePolicy,
    upstream: &Arc<Upstream>,
    request: Request,
    client_ip: IpAddr,
    connection: &Arc<Connection>,
) -> Result<Response, DeliveryError> {
    if !policy.locks.iter().any(|resource| resource.has_guarded_routes()) {
        return upstream.forward(request, connection).await.map_err(DeliveryError::from);
    }
    Box::pin(lock::forward_with_locks(&policy.locks, upstream, request, client_ip, connection))
        .await
}

/// Sets `Sluice-Track` to the version of the local app, if there is a `CanaryRelease`.
pub(super) fn set_local_track_header(request: &mut Request, policy: &ActivePolicy) {
    if let Some(router) = &policy.canary {
        set_track_header(request, router.get_local_track());
    }
}

fn set_track_header(request: &mut Request, track: Track) {
    request.headers_mut().insert(TRACK_HEADER, HeaderValue::from_static(track.as_str()));
}
