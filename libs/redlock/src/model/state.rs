//! The state of the modeled system: its nodes, its clients, and the messages in flight.

use super::node_simulator::NodeDataId;
use crate::protocol::Round;
use crate::protocol::acquire::AcquireOperation;
use crate::protocol::membership::{Membership, NodeUpdate};
use crate::protocol::quorum::{NodeIndex, NodeSetId};
use crate::protocol::renewal::RenewOperation;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SystemState {
    pub nodes: Vec<NodeDataId>,
    pub clients: Vec<ClientState>,
    /// The membership of the last client. The other clients never poll, and keep the old quorum.
    pub membership: Membership,
    /// The updates of the last poll that are still in flight.
    pub pending_updates: Vec<(NodeIndex, NodeUpdate)>,
    pub restart_count: u8,
    pub renewal_count: u8,
    /// Whether a grant had a token that was not above the token of an earlier conflicting grant.
    pub has_token_regression: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ClientState {
    pub slot: u16,
    pub has_attempted: bool,
    pub operation: Option<PendingOperation>,
    pub token: Option<u64>,
    /// The client's lease, while it is valid.
    pub lease: Option<LeaseState>,
}

impl ClientState {
    pub fn has_failed(&self) -> bool {
        self.has_attempted && self.operation.is_none() && self.token.is_none()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LeaseState {
    /// The ticks since the start of the operation that last confirmed the lease.
    pub age_ticks: u8,
    /// The node sets of that operation.
    pub set_ids: [NodeSetId; 2],
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PendingOperation {
    pub kind: OperationKind,
    /// The command of the current round, and the nodes that have not replied to it.
    pub round: Round,
    pub set_ids: [NodeSetId; 2],
    pub age_ticks: u8,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum OperationKind {
    Acquire(AcquireOperation),
    Renew(RenewOperation),
}

/// One transition of the system. `client` and `rack` are indices.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// A client starts its attempt.
    Acquire { client: usize, slot: u16 },
    /// A client's command reaches a rack, and the replies reach the client.
    DeliverCommand { client: usize, rack: usize },
    /// The last client's command to a rack times out. This is modeled only in the first round of a
    /// renewal, because every other round can only fail on a timeout.
    DropCommand { rack: usize },
    /// The last client starts a renewal.
    Renew,
    /// A client releases its lease on every node.
    Release { client: usize },
    /// The last client polls the nodes.
    Poll { unreachable_rack: Option<usize> },
    /// The pending updates arrive. With `only_rack`, the updates for the other racks are lost.
    DeliverUpdates { only_rack: Option<usize> },
    /// A rack restarts, either empty or from a snapshot that precedes every lock.
    Restart { rack: usize, has_old_snapshot: bool },
    /// Time advances.
    Tick,
}
