//! A held lock, and the renewal of its lease.
//!
//! A held lock ends exactly once: it is released, or it is lost. Dropping it releases nothing, so
//! code that is not sure that the protected work has stopped lets the lease expire.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use sluice_crds::{Access, LockType};
use sluice_policy::request::KeyDigest;
use sluice_redlock::{Lease, LeaseLostError, RenewError};
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::metrics::LockMetrics;
use super::{LockError, LockManager, LockRequest};

/// The maximum delay before a renewal that found no quorum is retried.
const RENEWAL_RETRY_DELAY: Duration = Duration::from_millis(100);

/// One acquisition of one lock, from the grant until it is released or lost.
pub struct HeldLock {
    /// The process-local key of this lock in its manager.
    id: u64,
    /// The fencing token.
    pub token: u64,
    /// The index of the permit, for a semaphore.
    pub slot: Option<u16>,
    pub key: KeyDigest,
    /// A human-readable name: the key as the app gave it, or the route that acquired the lock.
    pub label: OnceLock<String>,
    pub access: Access,
    pub acquired_at: Instant,
    /// The number of entries in the `LeaseRegistry` that share this lock by re-entry.
    pub(super) handle_count: AtomicU32,
    /// The deadline of the lease. It changes at each renewal, and when the lock ends.
    valid_until: watch::Sender<Instant>,
    lease: Mutex<Lease>,
    /// The TTL of a renewal that does not specify one.
    default_ttl: sluice_crds::Duration,
    is_revoked: AtomicBool,
    has_ended: AtomicBool,
    manager: Weak<LockManager>,
    metrics: Arc<LockMetrics>,
}

/// Whether a valid lease can be extended by a later renewal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RenewalStatus {
    Renewable,
    /// The lease was revoked or has been extended up to `maxHold`, so it expires at its deadline.
    Final,
}

/// The way in which a held lock ended.
#[derive(Clone, Copy, PartialEq, Eq)]
enum EndReason {
    Released,
    Lost,
}

impl HeldLock {
    pub(super) fn new(manager: &Arc<LockManager>, lease: Lease, request: LockRequest) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let is_semaphore = manager.policy.load().lock_type == LockType::Semaphore;
        let held_lock = Arc::new(Self {
            id: NEXT_ID.fetch_add(1, Relaxed),
            token: lease.token(),
            slot: is_semaphore.then(|| lease.slot()),
            key: request.key,
            label: OnceLock::new(),
            access: request.access,
            acquired_at: Instant::now(),
            handle_count: AtomicU32::new(0),
            valid_until: watch::Sender::new(lease.valid_until()),
            lease: Mutex::new(lease),
            default_ttl: request.ttl,
            is_revoked: AtomicBool::new(false),
            has_ended: AtomicBool::new(false),
            manager: Arc::downgrade(manager),
            metrics: manager.metrics.clone(),
        });
        manager.held_locks.lock().insert(held_lock.id, Arc::downgrade(&held_lock));
        held_lock
    }

    /// Returns how much longer the lock is guaranteed to be held, or `None` if it is not held.
    pub fn get_remaining_validity(&self) -> Option<Duration> {
        let remaining = self.valid_until.borrow().saturating_duration_since(Instant::now());
        (!remaining.is_zero()).then_some(remaining)
    }

    pub fn is_valid(&self) -> bool {
        self.get_remaining_validity().is_some()
    }

    /// Returns a receiver that is notified at each renewal, and when the lock ends.
    pub fn watch_deadline(&self) -> watch::Receiver<Instant> {
        self.valid_until.subscribe()
    }

    pub fn is_revoked(&self) -> bool {
        self.is_revoked.load(Relaxed)
    }

    /// Stops all further renewals. The lease stays valid until the deadline that its holder knows.
    pub fn revoke_lease(&self) {
        self.is_revoked.store(true, Relaxed);
    }

    /// Extends the lease by `ttl`, or by the TTL that it was acquired with, but not past `maxHold`.
    pub async fn renew_lease(
        &self,
        ttl: Option<sluice_crds::Duration>,
    ) -> Result<RenewalStatus, LockError> {
        let Some(manager) = self.manager.upgrade() else {
            self.mark_ended(EndReason::Lost);
            return Err(LockError::ResourceRemoved);
        };
        if self.is_revoked() && self.is_valid() {
            return Ok(RenewalStatus::Final);
        }
        let policy = manager.policy.load_full();
        let requested_ttl = ttl.unwrap_or(self.default_ttl.min(policy.max_ttl));
        let ttl = policy.resolve_lease_ttl(Some(requested_ttl)).map_err(LockError::InvalidTtl)?;
        let ttl = Duration::from(ttl);

        let mut lease = self.lease.lock().await;
        let remaining_hold_time =
            Duration::from(policy.max_hold).saturating_sub(self.acquired_at.elapsed());
        let result = if self.is_valid() {
            lease.renew(remaining_hold_time.min(ttl)).await
        } else {
            Err(LeaseLostError.into())
        };
        match result {
            Ok(()) if !self.has_ended.load(Relaxed) => {
                self.valid_until.send_replace(lease.valid_until());
                let is_renewable = remaining_hold_time > ttl;
                Ok(if is_renewable { RenewalStatus::Renewable } else { RenewalStatus::Final })
            }
            Err(RenewError::NoQuorum) => Err(manager.record_no_quorum()),
            Ok(()) | Err(RenewError::Lost(_)) => {
                self.mark_ended(EndReason::Lost);
                Err(LockError::LeaseLost)
            }
        }
    }

    /// Starts a task that renews the lease until the lock ends or the returned handle is dropped.
    pub fn spawn_renewal(self: &Arc<Self>) -> AbortOnDropHandle<()> {
        AbortOnDropHandle::new(tokio::spawn(self.clone().run_renewal_loop()))
    }

    /// Renews the lease each time that a third of its remaining validity has passed.
    async fn run_renewal_loop(self: Arc<Self>) {
        let mut max_delay = Duration::MAX;
        while let Some(remaining) = self.get_remaining_validity() {
            sleep(max_delay.min(remaining / 3)).await;
            max_delay = match self.renew_lease(None).await {
                Ok(RenewalStatus::Renewable) => Duration::MAX,
                Ok(RenewalStatus::Final) => {
                    tracing::warn!(
                        token = self.token,
                        is_revoked = self.is_revoked(),
                        "stopped renewing a lease, because it was revoked or will reach maxHold"
                    );
                    break;
                }
                Err(_) => RENEWAL_RETRY_DELAY,
            };
        }
        self.wait_until_ended().await;
        self.mark_ended(EndReason::Lost);
    }

    /// Resolves when the lock is no longer held.
    pub async fn wait_until_ended(&self) {
        let mut deadline_receiver = self.watch_deadline();
        while self.is_valid() {
            let deadline = *deadline_receiver.borrow_and_update();
            tokio::select! {
                () = sleep_until(deadline) => {}
                _ = deadline_receiver.changed() => {}
            }
        }
    }

    /// Removes the lease from the nodes. It does so even if the lease was already lost, but then
    /// returns an error.
    pub(super) async fn release_lock(&self) -> Result<(), LockError> {
        let mut lease = self.lease.lock().await;
        let was_valid = self.is_valid();
        if lease.release().await.is_ok() && was_valid {
            self.mark_ended(EndReason::Released);
            Ok(())
        } else {
            self.mark_ended(EndReason::Lost);
            Err(LockError::LeaseLost)
        }
    }

    /// Invalidates the lock and records its metrics. Only the first call has an effect.
    fn mark_ended(&self, reason: EndReason) {
        if self.has_ended.swap(true, Relaxed) {
            return;
        }
        self.valid_until.send_modify(|deadline| *deadline = Instant::now().min(*deadline));
        let hold_time = self.valid_until.borrow().saturating_duration_since(self.acquired_at);
        if let Some(manager) = self.manager.upgrade() {
            manager.held_locks.lock().remove(&self.id);
        }
        self.metrics.hold_seconds.observe(hold_time.as_secs_f64());
        if reason == EndReason::Lost {
            self.metrics.lost_count.inc();
        }
    }
}

impl Drop for HeldLock {
    fn drop(&mut self) {
        self.mark_ended(EndReason::Lost);
    }
}
