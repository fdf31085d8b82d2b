//! The bodies of the operations on locks and leases.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sluice_crds::Access;
use sluice_crds::Duration;

use super::KeyParam;

/// A request to acquire a lock.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Acquire")]
pub struct AcquireLockRequest {
    /// The key of the lock. If omitted, the lock is the one that routes without a key acquire.
    pub key: Option<KeyParam>,
    /// The name of the lock's owner. It is required with reentrant.
    pub owner: Option<String>,
    /// Whether to re-enter the lock if the same owner in this pod already holds it.
    #[serde(default, rename = "reentrant")]
    pub is_reentrant: bool,
    /// The access mode. Read requires a lock of type ReadWrite.
    #[serde(default)]
    pub access: Access,
    /// The duration of the lease, up to the resource's maxTTL. The default is the resource's ttl.
    pub ttl: Option<Duration>,
    /// The maximum time to wait in the queue, up to 1h. The default is not to wait.
    pub wait: Option<Duration>,
}

/// A request to renew a lease.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Renew")]
pub struct RenewLeaseRequest {
    /// The new duration of the lease. The default is the ttl that it was acquired with.
    pub ttl: Option<Duration>,
}

/// A lease on a lock.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Grant")]
pub struct LeaseResponse {
    /// The event that this line reports. It is present only in a stream.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event: Option<LeaseEvent>,
    /// The id of the lease, which is URL-safe.
    #[serde(rename = "lease")]
    pub lease_id: String,
    /// The fencing token, which is below 2^53.
    pub token: u64,
    /// For a semaphore, the zero-based index of the permit that the lease holds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slot: Option<u16>,
    /// The guaranteed remaining duration of the lease in milliseconds, from when this response was written.
    #[schemars(with = "u128")]
    pub valid_for_ms: u64,
}

/// A change in the state of a lease that the sidecar renews.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "Event")]
#[expect(missing_docs, reason = "a doc comment on a variant turns the schema's enum into a oneOf")]
pub enum LeaseEvent {
    Acquired,
    Renewed,
    Lost,
}

/// A request to stop renewing leases. Set key, token or both.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Revoke")]
pub struct RevokeRequest {
    /// The key of the lock whose leases are revoked.
    pub key: Option<KeyParam>,
    /// The fencing token of the lease to revoke.
    pub token: Option<u64>,
}

/// A list of locks that this pod holds.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Holders")]
pub struct ListLocksResponse {
    /// One entry for each holder.
    #[serde(rename = "held")]
    pub holders: Vec<LockHolder>,
}

/// One holder of one lock.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Holder")]
pub struct LockHolder {
    /// The name of the DistributedLock.
    pub resource: String,
    /// A prefix of the key that the app gave. For a route it is the route's name, because the key may be a credential.
    pub key: String,
    /// The digest of the key, which is the suffix of the lock's Redis key.
    pub digest: String,
    /// The access mode.
    pub access: Access,
    /// The fencing token.
    pub token: u64,
    /// The time since the lock was acquired, in milliseconds.
    #[schemars(with = "u128")]
    pub held_for_ms: u64,
    /// The guaranteed remaining duration of the lease, in milliseconds.
    #[schemars(with = "u128")]
    pub valid_for_ms: u64,
    /// Whether the lease was revoked, and so will not be renewed.
    #[serde(rename = "revoked")]
    pub is_revoked: bool,
}
