//! The checkpoints of a resource's ledgers, stored in its status. They let a sidecar that starts later
//! distinguish a ledger that has lost data from a new one.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use sluice_crds::{LedgerStatus, MAX_ROUTES};

use super::ResourceView;
use crate::time::add_saturating;

/// Checkpoints change continuously under load, and each status write is a write to etcd.
const MIN_WRITE_INTERVAL: Duration = Duration::from_secs(2);
/// The limit on a checkpoint's name and incarnation together. Reports are untrusted input.
const MAX_CHECKPOINT_BYTES: usize = 128;
const MAX_CHECKPOINTS: usize = 2 * MAX_ROUTES;

/// The ledger status to store now.
pub struct LedgerUpdate {
    pub status: Option<LedgerStatus>,
    /// The delay before the next reconcile, if newer checkpoints wait for [`MIN_WRITE_INTERVAL`].
    pub requeue_after: Option<Duration>,
}

/// Merges the checkpoints that sidecars have reported into the stored ones.
pub fn compute_ledger_update(view: &ResourceView<'_>, now: Timestamp) -> LedgerUpdate {
    let stored = view.resource.get_ledger_status();
    let mut checkpoints = stored.as_ref().map_or_default(|stored| stored.checkpoints.clone());
    for (name, checkpoint) in view.iter_checkpoints() {
        let has_capacity = checkpoints.len() < MAX_CHECKPOINTS || checkpoints.contains_key(name);
        if has_capacity && name.len() + checkpoint.incarnation.len() <= MAX_CHECKPOINT_BYTES {
            checkpoint.merge_into(name, &mut checkpoints);
        }
    }
    match stored {
        Some(stored) if stored.checkpoints == checkpoints => {
            LedgerUpdate { status: Some(stored), requeue_after: None }
        }
        Some(stored) if now < add_saturating(stored.updated_at.0, MIN_WRITE_INTERVAL) => {
            LedgerUpdate { status: Some(stored), requeue_after: Some(MIN_WRITE_INTERVAL / 2) }
        }
        _ if checkpoints.is_empty() => LedgerUpdate { status: None, requeue_after: None },
        _ => {
            let status = LedgerStatus { checkpoints, updated_at: MicroTime(now) };
            LedgerUpdate { status: Some(status), requeue_after: None }
        }
    }
}
