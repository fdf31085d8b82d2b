//! The state machines that renew and release a lease.
//!
//! The caller must abandon a renewal when the lease expires. Restoring an expired lease would hide that
//! another client may have held the lock in between.

use std::time::Duration;

use super::quorum::{NodeIndex, NodeMask, NodeSetId, QuorumConfig, VoteCounter, VoteResult};
use super::{LockCommand, QuorumOperation, Reply, Round, Transition};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct RenewOperation {
    quorum: QuorumConfig,
    ttl: Duration,
    phase: RenewPhase,
    counter: VoteCounter,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum RenewPhase {
    Extending,
    Restoring,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RenewResult {
    /// A quorum renewed the lease. The caller should restore it on `unconfirmed_nodes`.
    Renewed { unconfirmed_nodes: NodeMask },
    /// The nodes that granted the lease no longer have it, although they have detected no data loss.
    Lost,
    /// Too few nodes confirmed the lease.
    NoQuorum,
}

impl RenewOperation {
    /// `confirmed_by` is the node sets that last granted or renewed the lease. The nodes of any other set
    /// may lack the lease, so a different quorum starts by restoring it.
    pub(crate) fn new(quorum: QuorumConfig, confirmed_by: [NodeSetId; 2], ttl: Duration) -> Self {
        let is_same_quorum = quorum.get_set_ids() == confirmed_by;
        let phase = if is_same_quorum { RenewPhase::Extending } else { RenewPhase::Restoring };
        Self { quorum, ttl, phase, counter: VoteCounter::new(quorum, quorum.get_all_nodes()) }
    }

    fn get_current_round(&self) -> Round {
        let command = match self.phase {
            RenewPhase::Extending => LockCommand::Extend { ttl: self.ttl },
            RenewPhase::Restoring => LockCommand::Restore { ttl: self.ttl },
        };
        Round { command, nodes: self.quorum.get_all_nodes() }
    }
}

impl QuorumOperation for RenewOperation {
    type Output = RenewResult;

    fn get_first_round(&self) -> Round {
        self.get_current_round()
    }

    fn handle_reply(&mut self, node_index: NodeIndex, reply: Reply) -> Transition<RenewResult> {
        let Some(vote_result) = self.counter.record_reply(node_index, reply) else {
            return Transition::Pending;
        };
        let all_nodes = self.quorum.get_all_nodes();
        match (vote_result, self.phase) {
            (VoteResult::Granted, RenewPhase::Extending | RenewPhase::Restoring) => {
                let unconfirmed_nodes = all_nodes - self.counter.granting_nodes;
                Transition::Done(RenewResult::Renewed { unconfirmed_nodes })
            }
            (VoteResult::Denied, RenewPhase::Extending) => Transition::Done(RenewResult::Lost),
            // Some nodes with the lease are unavailable. Nodes that never had it can complete the quorum.
            (VoteResult::Inconclusive, RenewPhase::Extending) => {
                self.phase = RenewPhase::Restoring;
                self.counter = VoteCounter::new(self.quorum, all_nodes);
                Transition::Broadcast(self.get_current_round())
            }
            (VoteResult::Denied | VoteResult::Inconclusive, RenewPhase::Restoring) => {
                Transition::Done(RenewResult::NoQuorum)
            }
        }
    }
}

/// The release of a lease. Its output is `Denied` if the nodes no longer had the lease.
pub(crate) struct ReleaseOperation {
    counter: VoteCounter,
    nodes: NodeMask,
}

impl ReleaseOperation {
    /// `nodes` must include the nodes that had the lease under a previous quorum.
    pub(crate) fn new(quorum: QuorumConfig, nodes: NodeMask) -> Self {
        Self { counter: VoteCounter::new(quorum, nodes), nodes }
    }
}

impl QuorumOperation for ReleaseOperation {
    type Output = VoteResult;

    fn get_first_round(&self) -> Round {
        Round { command: LockCommand::Release, nodes: self.nodes }
    }

    fn handle_reply(&mut self, node_index: NodeIndex, reply: Reply) -> Transition<VoteResult> {
        self.counter.record_reply(node_index, reply).map_or(Transition::Pending, Transition::Done)
    }
}
