//! A remote endpoint of the load balancer, with its load and its passive health check.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sluice_analysis::{BackoffState, GrpcStatus};
use sluice_proxy::body::Response;
use sluice_proxy::client::{Endpoint, ForwardError, Upstream};

use super::peer_forwarding::PeerUpstreamUnavailable;
use crate::delivery::DeliveryError;

/// The number of consecutive errors after which an endpoint is ranked behind the others.
const FAILURE_THRESHOLD: u32 = 3;
/// How long a failing endpoint is ranked behind the others.
const FAILURE_PENALTY_DURATION: Duration = Duration::from_secs(1);
/// The longest backoff of an unreachable endpoint. Each attempt to reach a pod that drops packets delays a
/// request by one second.
const MAX_BACKOFF: Duration = Duration::from_secs(8);

/// An upstream other than the local application.
pub struct PeerEndpoint {
    pub upstream: Arc<Upstream>,
    in_flight_count: AtomicUsize,
    health: Mutex<EndpointHealth>,
}

#[derive(Default)]
struct EndpointHealth {
    consecutive_failures: u32,
    /// The time until which the endpoint is ranked behind the others.
    failing_until: Option<Instant>,
    /// The backoff after a failed connection. The endpoint is not tried until it has elapsed.
    connect_backoff: Option<BackoffState>,
}

/// Counts one request in the load of an endpoint until the response head arrives.
pub struct InFlightGuard<'a>(&'a PeerEndpoint);

impl PeerEndpoint {
    pub fn new(endpoint: Endpoint) -> Arc<Self> {
        Arc::new(Self {
            upstream: Upstream::new(endpoint),
            in_flight_count: AtomicUsize::new(0),
            health: Mutex::default(),
        })
    }

    pub fn start_request(&self) -> InFlightGuard<'_> {
        self.in_flight_count.fetch_add(1, Ordering::Relaxed);
        InFlightGuard(self)
    }

    pub(super) fn count_in_flight(&self) -> usize {
        self.in_flight_count.load(Ordering::Relaxed)
    }

    pub(super) fn is_reachable(&self, now: Instant) -> bool {
        self.health.lock().connect_backoff.is_none_or(|backoff| backoff.is_elapsed(now))
    }

    pub(super) fn is_failing(&self, now: Instant) -> bool {
        self.health.lock().failing_until.is_some_and(|failing_until| now < failing_until)
    }
}

impl EndpointHealth {
    fn record_connect_failure(&mut self, now: Instant) {
        match &mut self.connect_backoff {
            Some(backoff) if backoff.is_elapsed(now) => backoff.increase_delay(now),
            // Concurrent requests fail together, and count as one failure.
            Some(_) => {}
            None => self.connect_backoff = Some(BackoffState::new(MAX_BACKOFF, now)),
        }
    }

    fn record_request_failure(&mut self) {
        self.consecutive_failures = self.consecutive_failures.saturating_add(1);
        self.failing_until = (self.consecutive_failures >= FAILURE_THRESHOLD)
            .then(|| Instant::now() + FAILURE_PENALTY_DURATION);
    }
}

impl InFlightGuard<'_> {
    /// Updates the endpoint's health from the `result` of the request.
    pub fn record_result(self, result: Result<&Response, &DeliveryError>) {
        let mut health = self.0.health.lock();
        match result {
            Ok(response) if !is_server_error(response) => *health = EndpointHealth::default(),
            Err(DeliveryError::Forward(ForwardError::NotSent { source, .. }))
                if is_connect_failure(source) =>
            {
                health.record_connect_failure(Instant::now());
            }
            Err(error) if error.get_status().is_not_upstream_error() => {}
            Ok(_) | Err(_) => health.record_request_failure(),
        }
    }
}

impl Drop for InFlightGuard<'_> {
    fn drop(&mut self) {
        self.0.in_flight_count.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Returns whether `error` means that the endpoint itself is unreachable. A peer whose application is down
/// on one port may still serve another port, and reports the error quickly.
fn is_connect_failure(error: &io::Error) -> bool {
    error.get_ref().is_none_or(|cause| !cause.is::<PeerUpstreamUnavailable>())
}

/// Returns whether the head of `response` has an HTTP or gRPC server error.
fn is_server_error(response: &Response) -> bool {
    response.status().is_server_error()
        || GrpcStatus::from_headers(response.headers()).is_some_and(GrpcStatus::is_server_error)
}
