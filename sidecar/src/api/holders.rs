//! The operations that list the locks that this pod holds, and revoke their leases.

use http::StatusCode;
use sluice_policy::ValidationError;
use sluice_policy::request::KeyDigest;
use sluice_protocol::api::{ListLocksResponse, LockHolder, RevokeRequest};
use sluice_proxy::body::{Body, Response};

use super::locks::{find_lock_resource, to_millis};
use super::request_body::read_json_body;
use crate::error::Problem;
use crate::lock::{HeldLock, LockResource};
use crate::response::build_json_response;
use crate::state::SidecarState;

pub(super) fn list_locks(state: &SidecarState) -> Response {
    let mut holders = Vec::new();
    for resource in &state.policy.load().locks {
        let held_locks = resource.manager.list_held_locks();
        holders.extend(held_locks.iter().map(|held_lock| build_holder(resource, held_lock)));
    }
    build_json_response(StatusCode::OK, &ListLocksResponse { holders })
}

/// Stops the renewal of the matching leases. They expire instead of ending now, because their
/// holders were guaranteed the time until their deadlines.
pub(super) async fn revoke_lock(
    state: &SidecarState,
    resource_name: &str,
    body: Body,
) -> Result<Response, Problem> {
    let RevokeRequest { key, token } = read_json_body(body).await?;
    if key.is_none() && token.is_none() {
        return Err(ValidationError::new("", "set key, token or both").into());
    }
    let resource = find_lock_resource(state, resource_name)?;
    let key = key.map(|key| KeyDigest::from_parts(key.into_parts()));

    let mut holders = Vec::new();
    for held_lock in resource.manager.list_held_locks() {
        if key.is_none_or(|key| key == held_lock.key)
            && token.is_none_or(|token| token == held_lock.token)
        {
            tracing::warn!(
                resource = resource_name,
                token = held_lock.token,
                "a lease was revoked"
            );
            held_lock.revoke_lease();
            holders.push(build_holder(&resource, &held_lock));
        }
    }
    Ok(build_json_response(StatusCode::OK, &ListLocksResponse { holders }))
}

fn build_holder(resource: &LockResource, held_lock: &HeldLock) -> LockHolder {
    LockHolder {
        resource: resource.name.clone(),
        key: held_lock.label.get().cloned().unwrap_or_default(),
        digest: held_lock.key.to_string(),
        access: held_lock.access,
        token: held_lock.token,
        held_for_ms: to_millis(held_lock.acquired_at.elapsed()),
        valid_for_ms: to_millis(held_lock.get_remaining_validity().unwrap_or_default()),
        is_revoked: held_lock.is_revoked(),
    }
}
