//! The guard that renews the locks of one request, and decides whether they may be released.

use std::sync::Arc;

use futures_util::future::{BoxFuture, join_all, select_all};
use sluice_proxy::server::Drain;
use sluice_proxy::tunnel::CompletionHook;
use tokio_util::task::AbortOnDropHandle;

use crate::lock::HeldLock;

/// The locks of one request, which are renewed for as long as the guard exists.
///
/// Dropping the guard releases them, unless the app may still be handling the request. In that
/// case renewal stops and the leases expire.
pub(super) struct RouteLockGuard {
    locks: Vec<RenewedLock>,
    is_request_in_flight: bool,
    drain: Drain,
}

struct RenewedLock {
    held_lock: Arc<HeldLock>,
    _renewal_task: AbortOnDropHandle<()>,
}

impl RouteLockGuard {
    pub(super) fn new(drain: Drain) -> Self {
        Self { locks: Vec::new(), is_request_in_flight: false, drain }
    }

    pub(super) fn drain(&self) -> &Drain {
        &self.drain
    }

    /// Adds `held_lock` to the guard, and starts to renew it.
    pub(super) fn add_lock(&mut self, held_lock: Arc<HeldLock>) {
        let renewal_task = held_lock.spawn_renewal();
        self.locks.push(RenewedLock { held_lock, _renewal_task: renewal_task });
    }

    pub(super) fn iter_locks(&self) -> impl Iterator<Item = &HeldLock> {
        self.locks.iter().map(|lock| &*lock.held_lock)
    }

    /// Records that the app may receive the request, so that dropping the guard releases nothing.
    pub(super) fn mark_request_sent(&mut self) {
        self.is_request_in_flight = true;
    }

    /// Releases the locks in the background. The app must be known not to be handling the request.
    pub(super) fn release_locks(mut self) {
        self.is_request_in_flight = false;
    }

    pub(super) fn is_any_lock_lost(&self) -> bool {
        self.iter_locks().any(|held_lock| !held_lock.is_valid())
    }

    pub(super) async fn wait_until_all_lost(&self) {
        join_all(self.iter_locks().map(HeldLock::wait_until_ended)).await;
    }
}

/// A tunnel is closed as soon as one of its locks is lost.
impl CompletionHook for RouteLockGuard {
    fn wait_for_cancellation(&self) -> BoxFuture<'_, ()> {
        let lock_ends = self.iter_locks().map(|held_lock| Box::pin(held_lock.wait_until_ended()));
        let first_lock_end = select_all(lock_ends);
        Box::pin(async move {
            first_lock_end.await;
        })
    }

    fn on_complete(self: Box<Self>) {
        self.release_locks();
    }
}

impl Drop for RouteLockGuard {
    fn drop(&mut self) {
        if self.is_request_in_flight {
            return;
        }
        for RenewedLock { held_lock, .. } in self.locks.drain(..) {
            self.drain.spawn(async move { drop(held_lock.release_lock().await) });
        }
    }
}
