//! The leases that the app holds through the API, indexed by the random ids that it was given.
//!
//! A lease that is not in the registry is lost, whether it expired, was released, or was granted
//! before the sidecar restarted. Its entries in Redis are then left to expire.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use sluice_crds::Access;
use sluice_policy::request::KeyDigest;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::{HeldLock, LockError, LockRequest, LockResource};

/// The maximum number of leases. It is far more than one pod needs, and takes about 80 MiB.
const MAX_LEASES: usize = 100_000;

/// All leases of this pod's app, across resources.
#[derive(Default)]
pub struct LeaseRegistry {
    maps: Mutex<LeaseMaps>,
}

#[derive(Default)]
struct LeaseMaps {
    handles_by_id: HashMap<Uuid, LeaseHandle>,
    /// The most recently acquired lock for each digest of a resource, a key and an owner.
    locks_by_owner: HashMap<KeyDigest, Arc<HeldLock>>,
}

/// One lease as the app knows it. The handles of an owner who has re-entered share one `HeldLock`.
#[derive(Clone)]
pub struct LeaseHandle {
    pub id: Uuid,
    pub held_lock: Arc<HeldLock>,
    /// The token that is cancelled when the app releases this handle.
    pub release_signal: CancellationToken,
    owner_id: Option<KeyDigest>,
}

/// The lock of a handle that was removed from the registry.
struct RemovedHandle {
    held_lock: Arc<HeldLock>,
    /// Whether no other handle shares the lock.
    is_last: bool,
}

impl LeaseRegistry {
    /// Acquires a lock and registers its lease. With an `owner`, it can later be re-entered.
    pub async fn acquire_lease(
        &self,
        resource: &LockResource,
        request: LockRequest,
        owner: Option<&str>,
    ) -> Result<LeaseHandle, LockError> {
        self.check_capacity()?;
        let held_lock = resource.acquire_lock(request).await?;
        let owner_id = owner.map(|owner| compute_owner_id(resource, request.key, owner));
        let mut maps = self.maps.lock();
        if let Some(owner_id) = owner_id {
            maps.locks_by_owner.insert(owner_id, held_lock.clone());
        }
        Ok(maps.insert_handle(held_lock, owner_id))
    }

    /// Re-enters and renews the lock if `owner` holds it, and otherwise acquires it.
    pub async fn acquire_reentrant_lease(
        &self,
        resource: &LockResource,
        request: LockRequest,
        owner: &str,
    ) -> Result<LeaseHandle, LockError> {
        self.check_capacity()?;
        let owner_id = compute_owner_id(resource, request.key, owner);
        let owned_lock = self.maps.lock().locks_by_owner.get(&owner_id).cloned();
        if let Some(held_lock) = owned_lock.filter(|held_lock| held_lock.is_valid()) {
            if held_lock.access == Access::Read && request.access == Access::Write {
                return Err(LockError::UpgradeNotSupported);
            }
            // Without a quorum the lease keeps its deadline, which the response will state.
            let _ = held_lock.renew_lease(Some(request.ttl)).await;
            let mut maps = self.maps.lock();
            if held_lock.is_valid() && held_lock.handle_count.load(Relaxed) > 0 {
                return Ok(maps.insert_handle(held_lock, Some(owner_id)));
            }
        }
        self.acquire_lease(resource, request, Some(owner)).await
    }

    pub fn find_lease(&self, lease_id: &str) -> Result<LeaseHandle, LockError> {
        let id = parse_lease_id(lease_id)?;
        self.maps.lock().handles_by_id.get(&id).cloned().ok_or(LockError::LeaseLost)
    }

    /// Removes one handle. The lock itself is released with its owner's last handle.
    pub async fn release_lease(&self, lease_id: &str) -> Result<(), LockError> {
        let id = parse_lease_id(lease_id)?;
        let removed = self.maps.lock().remove_handle(id).ok_or(LockError::LeaseLost)?;
        if removed.is_last {
            removed.held_lock.release_lock().await
        } else if removed.held_lock.is_valid() {
            Ok(())
        } else {
            Err(LockError::LeaseLost)
        }
    }

    /// Removes the leases that have expired.
    pub fn remove_expired(&self) {
        let mut maps = self.maps.lock();
        maps.handles_by_id.retain(|_, handle| handle.held_lock.is_valid());
        maps.locks_by_owner.retain(|_, held_lock| held_lock.is_valid());
    }

    pub fn count_leases(&self) -> usize {
        self.maps.lock().handles_by_id.len()
    }

    fn check_capacity(&self) -> Result<(), LockError> {
        if self.count_leases() >= MAX_LEASES {
            return Err(LockError::TooManyLeases { max_leases: MAX_LEASES });
        }
        Ok(())
    }
}

impl LeaseMaps {
    fn insert_handle(
        &mut self,
        held_lock: Arc<HeldLock>,
        owner_id: Option<KeyDigest>,
    ) -> LeaseHandle {
        held_lock.handle_count.fetch_add(1, Relaxed);
        let release_signal = CancellationToken::new();
        let handle = LeaseHandle { id: Uuid::new_v4(), held_lock, release_signal, owner_id };
        self.handles_by_id.insert(handle.id, handle.clone());
        handle
    }

    fn remove_handle(&mut self, id: Uuid) -> Option<RemovedHandle> {
        let LeaseHandle { held_lock, release_signal, owner_id, .. } =
            self.handles_by_id.remove(&id)?;
        release_signal.cancel();
        let is_last = held_lock.handle_count.fetch_sub(1, Relaxed) == 1;
        if is_last
            && let Some(owner_id) = owner_id
            && let Some(latest_lock) = self.locks_by_owner.get(&owner_id)
            && Arc::ptr_eq(latest_lock, &held_lock)
        {
            self.locks_by_owner.remove(&owner_id);
        }
        Some(RemovedHandle { held_lock, is_last })
    }
}

/// Parses a lease id. A malformed id is reported in the same way as an unknown one.
fn parse_lease_id(lease_id: &str) -> Result<Uuid, LockError> {
    lease_id.parse().map_err(|_| LockError::LeaseLost)
}

fn compute_owner_id(resource: &LockResource, key: KeyDigest, owner: &str) -> KeyDigest {
    KeyDigest::from_parts([resource.name.as_bytes(), &key.0, owner.as_bytes()])
}
