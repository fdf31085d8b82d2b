//! The operations that acquire, renew and release locks.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, StatusCode};
use http_body_util::StreamBody;
use hyper::body::Frame;
use sluice_crds::Kind;
use sluice_policy::request::KeyDigest;
use sluice_policy::{LOCK_WAIT_RANGE, ValidationError, check_range};
use sluice_protocol::api::{
    AcquireLockRequest, KeyParam, LeaseEvent, LeaseResponse, NDJSON_CONTENT_TYPE, RenewLeaseRequest,
};
use sluice_proxy::body::{Body, Response};
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::ApiError;
use super::request_body::read_json_body;
use crate::error::Problem;
use crate::lock::{LeaseHandle, LockRequest, LockResource};
use crate::response::{build_json_response, encode_json_line};
use crate::state::SidecarState;

/// The length of the prefix of a key that is kept for `GET /v1/locks`.
const MAX_LABEL_CHARS: usize = 100;

pub(super) async fn acquire_lock(
    state: &SidecarState,
    resource_name: &str,
    body: Body,
) -> Result<Response, Problem> {
    let lease = acquire_lease(state, resource_name, body).await?;
    Ok(build_json_response(StatusCode::OK, &build_lease_response(&lease, None)))
}

/// Acquires a lock and streams the events of its lease. The lease is renewed for as long as the
/// response body exists, which is until the connection closes.
pub(super) async fn hold_lock(
    state: &SidecarState,
    resource_name: &str,
    body: Body,
) -> Result<Response, Problem> {
    let lease = acquire_lease(state, resource_name, body).await?;
    let frames = stream::unfold(LeaseWatcher::new(lease), async |mut watcher| {
        let event = watcher.wait_for_event().await?;
        let line = encode_json_line(&build_lease_response(&watcher.lease, Some(event)));
        Some((Ok(Frame::data(Bytes::from(line))), watcher))
    });
    let mut response = Response::new(Body::from_http_body(StreamBody::new(frames)));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(NDJSON_CONTENT_TYPE));
    Ok(response)
}

pub(super) async fn renew_lease(
    state: &SidecarState,
    lease_id: &str,
    body: Body,
) -> Result<Response, Problem> {
    let RenewLeaseRequest { ttl } = read_json_body(body).await?;
    let lease = state.leases.find_lease(lease_id)?;
    lease.held_lock.renew_lease(ttl).await?;
    Ok(build_json_response(StatusCode::OK, &build_lease_response(&lease, None)))
}

pub(super) async fn release_lease(
    state: &SidecarState,
    lease_id: &str,
) -> Result<Response, Problem> {
    state.leases.release_lease(lease_id).await?;
    let mut response = Response::default();
    *response.status_mut() = StatusCode::NO_CONTENT;
    Ok(response)
}

async fn acquire_lease(
    state: &SidecarState,
    resource_name: &str,
    body: Body,
) -> Result<LeaseHandle, Problem> {
    let AcquireLockRequest { key, owner, is_reentrant, access, ttl, wait } =
        read_json_body(body).await?;
    let resource = find_lock_resource(state, resource_name)?;
    resource.policy.check_access(access)?;
    let ttl = resource.policy.resolve_lease_ttl(ttl)?;
    let wait_timeout = check_range("wait", wait.unwrap_or_default(), &LOCK_WAIT_RANGE)?;
    let key_parts = key.map_or_default(KeyParam::into_parts);
    let request = LockRequest { key: KeyDigest::from_parts(&key_parts), access, ttl, wait_timeout };

    let owner = owner.as_deref().filter(|owner| !owner.is_empty());
    let lease = if is_reentrant {
        let owner =
            owner.ok_or_else(|| ValidationError::new("owner", "is required with reentrant"))?;
        state.leases.acquire_reentrant_lease(&resource, request, owner).await?
    } else {
        state.leases.acquire_lease(&resource, request, owner).await?
    };
    let build_label = || key_parts.join(" ").chars().take(MAX_LABEL_CHARS).collect();
    lease.held_lock.label.get_or_init(build_label);
    Ok(lease)
}

pub(super) fn find_lock_resource(
    state: &SidecarState,
    resource_name: &str,
) -> Result<Arc<LockResource>, ApiError> {
    let policy = state.policy.load();
    let resource = policy.locks.iter().find(|resource| resource.name == resource_name).cloned();
    resource.ok_or_else(|| ApiError::from_unknown_resource(Kind::DistributedLock, resource_name))
}

fn build_lease_response(lease: &LeaseHandle, event: Option<LeaseEvent>) -> LeaseResponse {
    let held_lock = &lease.held_lock;
    LeaseResponse {
        event,
        lease_id: lease.id.simple().to_string(),
        token: held_lock.token,
        slot: held_lock.slot,
        valid_for_ms: to_millis(held_lock.get_remaining_validity().unwrap_or_default()),
    }
}

pub(super) fn to_millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

/// The state of a `hold` stream. It renews the lease for as long as it exists.
struct LeaseWatcher {
    _renewal_task: AbortOnDropHandle<()>,
    deadline_receiver: watch::Receiver<Instant>,
    lease: LeaseHandle,
    last_event: Option<LeaseEvent>,
}

impl LeaseWatcher {
    fn new(lease: LeaseHandle) -> Self {
        Self {
            _renewal_task: lease.held_lock.spawn_renewal(),
            deadline_receiver: lease.held_lock.watch_deadline(),
            lease,
            last_event: None,
        }
    }

    /// Returns the next event, or `None` once the app has released the lease or was told of its loss.
    async fn wait_for_event(&mut self) -> Option<LeaseEvent> {
        let event = match self.last_event {
            None => LeaseEvent::Acquired,
            Some(LeaseEvent::Lost) => return None,
            Some(LeaseEvent::Acquired | LeaseEvent::Renewed) => tokio::select! {
                biased;
                () = self.lease.release_signal.cancelled() => return None,
                () = self.lease.held_lock.wait_until_ended() => LeaseEvent::Lost,
                _ = self.deadline_receiver.changed() => LeaseEvent::Renewed,
            },
        };
        self.last_event = Some(event);
        Some(event)
    }
}
