//! Holds locks around a proxied request, for an app that does not call the lock API.
//!
//! A client that disconnects has not stopped the app's handler. So once a guarded request has been
//! sent, it runs in a task of its own, and its locks are released only when the app's response has
//! ended. If the response is truncated, the handler may still be running, and the leases are left
//! to expire.

mod guard;
mod guarded_body;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use guard::RouteLockGuard;
use guarded_body::LockGuardedBody;
use http::header::HeaderName;
use http::{HeaderMap, HeaderValue};
use sluice_policy::RoutePolicy;
use sluice_policy::request::RequestView;
use sluice_proxy::body::{Body, Request, Response, timeout};
use sluice_proxy::client::{ForwardError, Upstream};
use sluice_proxy::server::{Connection, Drain};
use sluice_proxy::tunnel::Tunnel;
use tokio::sync::oneshot;

use super::{LockError, LockRequest, LockResource};
use crate::delivery::DeliveryError;
use crate::error::Problem;
use crate::route_table::{RouteError, RouteKind, RouteMatch};

const FENCING_TOKEN_HEADER: HeaderName = HeaderName::from_static("sluice-fencing-token");
const LOCK_SLOT_HEADER: HeaderName = HeaderName::from_static("sluice-lock-slot");
/// The response header that tells the client that a lock was lost while its request ran.
const LOCK_STATUS_HEADER: HeaderName = HeaderName::from_static("sluice-lock");

/// The maximum idle time in the body of a request that holds a lock.
const BODY_IDLE_TIMEOUT: Duration = Duration::from_secs(10);

/// A lock that a route requires for one request.
struct RequiredLock<'a> {
    resource: &'a LockResource,
    route: &'a RoutePolicy,
    request: LockRequest,
}

/// Forwards `request` to `upstream`, under the locks that its routes in `resources` require.
pub async fn forward_with_locks(
    resources: &[Arc<LockResource>],
    upstream: &Arc<Upstream>,
    request: Request,
    client_ip: IpAddr,
    connection: &Arc<Connection>,
) -> Result<Response, DeliveryError> {
    let (head, mut body) = request.into_parts();
    let required_locks =
        match find_required_locks(resources, &RequestView::new(&head, client_ip)).await {
            Ok(required_locks) if required_locks.is_empty() => {
                return Ok(upstream.forward(Request::from_parts(head, body), connection).await?);
            }
            Ok(required_locks) => required_locks,
            Err(error) => return Err(reject_request(Request::from_parts(head, body), error)),
        };
    // A small body is buffered first, so that a slow or aborted upload blocks no other client.
    if body.is_small(&head)
        && let Err(error) = timeout::read_ahead(&mut body).await
    {
        return Err(reject_request(Request::default(), error));
    }
    let result =
        body.run_until_disconnect(&head, acquire_locks(required_locks, &connection.drain)).await;
    let mut request = Request::from_parts(head, body);
    let guard = match result.ok_or(DeliveryError::ClientDisconnected)? {
        Ok(guard) => guard,
        Err(problem) => return Err(reject_request(request, problem)),
    };
    add_lock_headers(request.headers_mut(), &guard);

    let (result_sender, result_receiver) = oneshot::channel();
    connection.drain.spawn(run_guarded_request(
        guard,
        upstream.clone(),
        request,
        connection.clone(),
        result_sender,
    ));
    result_receiver.await.expect("the task sends its result while the receiver exists")
}

/// Returns the lock of the first matching route of each resource, in acquisition order.
async fn find_required_locks<'a>(
    resources: &'a [Arc<LockResource>],
    request: &RequestView<'_>,
) -> Result<Vec<RequiredLock<'a>>, RouteError> {
    let mut required_locks = Vec::new();
    for resource in resources.iter().filter(|resource| resource.has_guarded_routes()) {
        let route_match = resource.route_table.find_route(request, RouteKind::Lock).await?;
        if let Some(RouteMatch { route, key, .. }) = route_match {
            let request = LockRequest {
                key,
                access: route.access,
                ttl: resource.policy.ttl,
                wait_timeout: route.max_wait,
            };
            required_locks.push(RequiredLock { resource, route, request });
        }
    }
    // Every request acquires its locks in the same order, so two requests cannot deadlock.
    required_locks.sort_by_key(|required_lock| &required_lock.resource.name);
    Ok(required_locks)
}

async fn acquire_locks(
    required_locks: Vec<RequiredLock<'_>>,
    drain: &Drain,
) -> Result<RouteLockGuard, Problem> {
    let mut guard = RouteLockGuard::new(drain.clone());
    for RequiredLock { resource, route, request } in required_locks {
        let held_lock = resource
            .acquire_lock(request)
            .await
            .map_err(|error| Problem::from(error).with_rule(&resource.name, &route.name))?;
        held_lock.label.get_or_init(|| format!("route {}", route.name));
        guard.add_lock(held_lock);
    }
    if guard.is_any_lock_lost() {
        return Err(LockError::LostWhileWaiting.into());
    }
    Ok(guard)
}

/// Forwards `request` and sends the result to the client's task, which may have been dropped.
async fn run_guarded_request(
    mut guard: RouteLockGuard,
    upstream: Arc<Upstream>,
    mut request: Request,
    connection: Arc<Connection>,
    mut result_sender: oneshot::Sender<Result<Response, DeliveryError>>,
) {
    let idle_timeout = timeout::wait_for_idle_timeout(request.body_mut(), BODY_IDLE_TIMEOUT);
    guard.mark_request_sent();
    let result = tokio::select! {
        result = upstream.forward(request, &connection) => result.map_err(DeliveryError::from),
        error = idle_timeout => Err(reject_request(Request::default(), error)),
        // With no client and no lock left, nothing depends on the response.
        () = async {
            result_sender.closed().await;
            guard.wait_until_all_lost().await;
        } => return,
    };
    let result = match result {
        Ok(response) => Ok(attach_guard(response, guard)),
        Err(mut error) => {
            if error.get_status().is_unprocessed() {
                guard.release_locks();
            }
            // An unsent request may be retried on another pod, which acquires its own locks.
            if let DeliveryError::Forward(ForwardError::NotSent { request, .. }) = &mut error {
                request.headers_mut().remove(FENCING_TOKEN_HEADER);
                request.headers_mut().remove(LOCK_SLOT_HEADER);
            }
            Err(error)
        }
    };
    let _ = result_sender.send(result);
}

fn add_lock_headers(headers: &mut HeaderMap, guard: &RouteLockGuard) {
    for held_lock in guard.iter_locks() {
        headers.append(FENCING_TOKEN_HEADER, held_lock.token.into());
        if let Some(slot) = held_lock.slot {
            headers.append(LOCK_SLOT_HEADER, slot.into());
        }
    }
}

/// Makes `guard` last until the end of the body or the tunnel of `response`.
fn attach_guard(mut response: Response, guard: RouteLockGuard) -> Response {
    if guard.is_any_lock_lost() {
        response.headers_mut().insert(LOCK_STATUS_HEADER, HeaderValue::from_static("lost"));
    }
    if let Some(tunnel) = Tunnel::from_response(&response) {
        tunnel.set_completion_hook(Box::new(guard));
        return response;
    }
    response.map(|body| Body::from_http_body(LockGuardedBody::new(body, guard)))
}

fn reject_request(request: Request, error: impl Into<Problem>) -> DeliveryError {
    DeliveryError::Rejected { request: Box::new(request), problem: error.into() }
}
