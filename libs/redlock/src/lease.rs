//! Renews and releases a held lock.
//!
//! The validity of a lease is counted from before its request was sent. An expired lease can never be
//! renewed.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use crate::node_pool::NodePool;
use crate::protocol::quorum::{NodeSetId, QuorumConfig, VoteResult};
use crate::protocol::renewal::{ReleaseOperation, RenewOperation, RenewResult};
use crate::protocol::{LockAttemptId, LockCommand, Round, get_drift_allowance};

/// A held lock. Dropping a lease does not release the lock, because the guarded work may still be running.
#[derive(Debug)]
pub struct Lease {
    node_pool: watch::Receiver<Arc<NodePool>>,
    attempt: LockAttemptId,
    token: u64,
    /// The node sets that last granted or renewed the lease.
    confirmed_by: [NodeSetId; 2],
    valid_until: Instant,
}

/// The error for a lease that has ended. Another client may have held the lock since.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the lease was lost")]
pub struct LeaseLostError;

/// The reason that a lease was not renewed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RenewError {
    /// The lease has ended permanently.
    #[error(transparent)]
    Lost(#[from] LeaseLostError),
    /// Too few nodes can vote. The lease stays valid until its previous deadline.
    #[error("a majority of the nodes cannot vote")]
    NoQuorum,
}

/// An attempt that a quorum has granted.
#[derive(Clone, Copy)]
pub(crate) struct Grant {
    pub(crate) attempt: LockAttemptId,
    pub(crate) token: u64,
    pub(crate) quorum: QuorumConfig,
    /// A time before the first request was sent.
    pub(crate) requested_at: Instant,
    pub(crate) ttl: Duration,
}

impl Lease {
    pub(crate) fn new(node_pool: watch::Receiver<Arc<NodePool>>, grant: Grant) -> Self {
        Self {
            node_pool,
            attempt: grant.attempt,
            token: grant.token,
            confirmed_by: grant.quorum.get_set_ids(),
            valid_until: compute_deadline(grant.requested_at, grant.ttl),
        }
    }

    /// Returns the fencing token. It is below 2^53, and above the token of every earlier conflicting grant.
    pub fn token(&self) -> u64 {
        self.token
    }

    /// Returns the zero-based index of the permit that the lease holds.
    pub fn slot(&self) -> u16 {
        self.attempt.slot
    }

    /// Returns the time until which the lock is certainly held.
    pub fn valid_until(&self) -> Instant {
        self.valid_until
    }

    /// Returns the time left until [`Self::valid_until`], or `None` if the lease has ended.
    pub fn get_remaining_validity(&self) -> Option<Duration> {
        let remaining = self.valid_until.checked_duration_since(Instant::now())?;
        if remaining.is_zero() { None } else { Some(remaining) }
    }

    /// Extends the lease to at least `ttl` from now, and restores it on the nodes that lack it. `ttl` is
    /// capped at the client's `max_ttl`. The call returns by the previous deadline.
    pub async fn renew(&mut self, ttl: Duration) -> Result<(), RenewError> {
        let node_pool = self.node_pool.borrow().clone();
        let requested_at = Instant::now();
        if !self.is_valid() {
            return Err(LeaseLostError.into());
        }
        let quorum = node_pool.quorum.ok_or(RenewError::NoQuorum)?;
        let ttl = ttl.min(node_pool.max_ttl);
        let operation = RenewOperation::new(quorum, self.confirmed_by, ttl);
        let renewal = node_pool.run_operation(self.attempt, operation);
        let result = match timeout_at(self.valid_until, renewal).await {
            Ok(result) if self.is_valid() => result,
            Ok(_) | Err(_) => RenewResult::Lost,
        };
        match result {
            RenewResult::Renewed { unconfirmed_nodes } => {
                let round =
                    Round { command: LockCommand::Restore { ttl }, nodes: unconfirmed_nodes };
                node_pool.send_without_reply(self.attempt, round);
                self.confirmed_by = quorum.get_set_ids();
                self.valid_until = self.valid_until.max(compute_deadline(requested_at, ttl));
                Ok(())
            }
            RenewResult::NoQuorum => Err(RenewError::NoQuorum),
            // The entries that remain on the nodes are left to expire: the guarded work may be running.
            RenewResult::Lost => {
                self.valid_until = requested_at;
                Err(LeaseLostError.into())
            }
        }
    }

    /// Ends the lease and releases the lock. On an unreachable node, the entry expires instead.
    pub async fn release(&mut self) -> Result<(), LeaseLostError> {
        let node_pool = self.node_pool.borrow().clone();
        let was_valid = self.is_valid();
        self.valid_until = self.valid_until.min(Instant::now());
        let mut was_lost = false;
        if let Some(quorum) = node_pool.quorum {
            let operation = ReleaseOperation::new(quorum, node_pool.get_all_nodes());
            let result = node_pool.run_operation(self.attempt, operation).await;
            was_lost = result == VoteResult::Denied && quorum.get_set_ids() == self.confirmed_by;
        }
        if was_valid && !was_lost { Ok(()) } else { Err(LeaseLostError) }
    }

    fn is_valid(&self) -> bool {
        self.get_remaining_validity().is_some()
    }
}

fn compute_deadline(requested_at: Instant, ttl: Duration) -> Instant {
    requested_at + ttl.saturating_sub(get_drift_allowance(ttl))
}
