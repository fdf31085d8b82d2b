//! The state of a `DistributedLock` that survives an edit of its spec.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use sluice_policy::LockPolicy;
use sluice_redlock::{Client, Config};

use super::metrics::LockMetrics;
use super::{HeldLock, LockError};

/// The held locks by a process-local id. The fencing token is not unique, since readers can share one.
type HeldLockMap = HashMap<u64, Weak<HeldLock>>;

/// The Redlock client of one `DistributedLock`, and the locks that this pod holds through it.
pub struct LockManager {
    pub client: Client,
    /// The prefix of the resource's Redis keys.
    pub(super) key_prefix: String,
    /// The current policy. Renewals read it, so an edit also applies to existing leases.
    pub(super) policy: ArcSwap<LockPolicy>,
    pub(super) metrics: Arc<LockMetrics>,
    pub(super) held_locks: Mutex<HeldLockMap>,
}

impl LockManager {
    pub(super) fn spawn(key_prefix: String, config: Config, policy: Arc<LockPolicy>) -> Self {
        Self {
            client: Client::spawn(key_prefix.clone(), config),
            key_prefix,
            policy: policy.into(),
            metrics: Arc::default(),
            held_locks: Mutex::default(),
        }
    }

    pub(super) fn reconfigure(&self, config: Config, policy: Arc<LockPolicy>) {
        self.client.reconfigure(config);
        self.policy.store(policy);
    }

    /// Returns the locks that this pod holds with a valid lease.
    pub fn list_held_locks(&self) -> Vec<Arc<HeldLock>> {
        // Dropping a `HeldLock` locks the same mutex, so no reference is upgraded while it is held.
        let references: Vec<_> = self.held_locks.lock().values().cloned().collect();
        references.iter().filter_map(Weak::upgrade).filter(|lock| lock.is_valid()).collect()
    }

    /// Counts an operation that found no quorum, and returns an error that lists the failed nodes.
    pub fn record_no_quorum(&self) -> LockError {
        self.metrics.no_quorum_count.inc();
        let health = self.client.get_health();
        LockError::NoQuorum { node_errors: health.format_node_errors().collect() }
    }
}
