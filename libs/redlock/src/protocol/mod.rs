//! The client side of the lock protocol, as state machines with no I/O and no clock.
//!
//! The node side is in `lua/`. The `model` module checks both sides together.

pub(crate) mod acquire;
pub(crate) mod membership;
pub(crate) mod node_recovery;
pub(crate) mod quorum;
pub(crate) mod renewal;

use std::time::Duration;

use quorum::{NodeIndex, NodeMask};

/// A collision-resistant digest of a lock's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LockKey(pub [u8; 16]);

/// The mode in which a lock is held. All users of one key must use the same `permits`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Access {
    /// The holder has one of `permits` numbered slots, each of which is a mutex. A count of holders on
    /// each node would be unsafe: three nodes that each count two holders can have three in total.
    Exclusive {
        /// The number of slots: 1 for a mutex or a writer, and never 0.
        permits: u16,
    },
    /// The holder is a reader, and conflicts only with exclusive holders.
    Shared,
}

impl Access {
    pub(crate) fn get_slot_count(self) -> u16 {
        match self {
            Self::Exclusive { permits } => permits,
            Self::Shared => 1,
        }
    }
}

/// The identity of one attempt to acquire a lock, and of the lease that results from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct LockAttemptId {
    pub(crate) key: LockKey,
    pub(crate) id: u64,
    pub(crate) access: Access,
    pub(crate) slot: u16,
}

/// A command that a node executes for an attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum LockCommand {
    /// Acquires the lock if it is free and no earlier waiter is queued, and stores `proposed_token`.
    Acquire { ttl: Duration, enqueued_at: u64, proposed_token: u64 },
    /// Stores `token`, if the attempt still holds the lock.
    SetToken { token: u64 },
    /// Extends the lease, if the attempt still holds the lock.
    Extend { ttl: Duration },
    /// Extends the lease, or acquires the lock again if it is free. The lease must still be valid.
    Restore { ttl: Duration },
    /// Removes the attempt from the lock's holders.
    Release,
    /// Keeps this client in the lock's wait queue for `ttl`. An empty `head` removes the client.
    Wait { ttl: Duration, head: QueueHead },
}

/// The part of a client's wait queue that the nodes store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct QueueHead {
    /// The enqueue timestamp of the first waiter.
    pub(crate) first_enqueued_at: Option<u64>,
    /// The enqueue timestamp of the first waiter for exclusive access.
    pub(crate) writer_enqueued_at: Option<u64>,
}

/// A node's reply to a [`LockCommand`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Reply {
    /// The node did not reply, or may not vote.
    #[default]
    Unavailable,
    /// The command succeeded. `max_token` was the lock's highest token on the node before the command.
    Granted { max_token: u64 },
    /// The attempt holds the lock on the node, but the node did not store the proposed token.
    TokenRejected { max_token: u64 },
    /// The attempt does not hold the lock on the node. `free_slot` is another slot that is available.
    Denied { conflicting_holder: u64, free_slot: Option<u16> },
}

/// One command, and the nodes to send it to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Round {
    pub(crate) command: LockCommand,
    pub(crate) nodes: NodeMask,
}

/// A state machine of one or two rounds. It receives at most one reply from each node of a round.
pub(crate) trait QuorumOperation {
    type Output;

    fn get_first_round(&self) -> Round;

    fn handle_reply(&mut self, node_index: NodeIndex, reply: Reply) -> Transition<Self::Output>;
}

/// The next action of a [`QuorumOperation`] after a reply.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Transition<T> {
    /// Wait for another reply.
    Pending,
    /// Start another round, and ignore the outstanding replies of the current one.
    Broadcast(Round),
    /// The operation has ended with this output.
    Done(T),
}

/// Returns the allowance for clock drift over `ttl`: 1%, plus 2 ms for the resolution of the clocks.
pub(crate) fn get_drift_allowance(ttl: Duration) -> Duration {
    ttl / 100 + Duration::from_millis(2)
}
