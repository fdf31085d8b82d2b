//! Reports whether each node can vote and, if it cannot, the reason.

use crate::node_pool::NodePool;
use crate::protocol::membership::{Membership, ReconfigurationPhase};
use crate::protocol::node_recovery::{NodeState, NodeStates};
use crate::protocol::quorum::NodeMask;

const NO_REPLY_ERROR: &str = "the node did not reply";
const INCOMPATIBLE_TERM_ERROR: &str = "the node was initialized for another list of nodes; use that \
    list, or stop every client and delete this lock's :node key on each node";
const RECOVERING_ERROR: &str = "the node is new or has lost its data, and votes after maxTTL";

/// The result of the last poll of the nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[expect(clippy::struct_excessive_bools, reason = "the flags are independent")]
pub struct Health {
    /// Whether the nodes have been polled yet.
    pub is_polled: bool,
    /// Whether a majority of the nodes can vote.
    pub has_quorum: bool,
    /// Whether any poll has found that a majority can vote.
    pub is_initialized: bool,
    /// Every node that votes or will vote.
    pub nodes: Vec<NodeHealth>,
    /// During a change of the node list, the condition that the change is waiting for.
    pub reconfiguration_status: Option<&'static str>,
    /// Whether only the configured nodes vote, so that no node of a previous list is required.
    pub is_settled: bool,
}

/// The health of one node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeHealth {
    /// The node's address, without credentials.
    pub address: String,
    /// The reason that the node cannot vote, or `None` if it can.
    pub error: Option<String>,
}

impl Health {
    pub(crate) fn from_poll(
        node_pool: &NodePool,
        membership: &Membership,
        node_states: &NodeStates,
        was_initialized: bool,
    ) -> Self {
        let mut nodes = Vec::new();
        let mut voting_nodes = NodeMask::default();
        for (&node_index, node) in &node_pool.nodes {
            let error = match node_states.0.get(&node_index) {
                Some(state) => find_state_error(state, membership).map(str::to_owned),
                None => Some(node.get_last_error().unwrap_or_else(|| NO_REPLY_ERROR.to_owned())),
            };
            if error.is_none() {
                voting_nodes.insert(node_index);
            }
            nodes.push(NodeHealth { address: node.config.get_address(), error });
        }
        let has_quorum = node_pool.quorum.is_some_and(|quorum| quorum.is_quorum(voting_nodes));
        Self {
            is_polled: true,
            has_quorum,
            is_initialized: has_quorum || was_initialized,
            nodes,
            reconfiguration_status: membership.reconfiguration_phase.map(describe_phase),
            is_settled: membership.is_settled(),
        }
    }

    /// Returns `address: error` for each node that cannot vote.
    pub fn format_node_errors(&self) -> impl Iterator<Item = String> {
        self.nodes
            .iter()
            .filter_map(|node| Some(format!("{}: {}", node.address, node.error.as_ref()?)))
    }

    /// Logs the differences from `previous`.
    pub(crate) fn log_changes(&self, previous: &Self, key_prefix: &str) {
        for error in self.format_node_errors() {
            if !previous.format_node_errors().any(|previous_error| previous_error == error) {
                tracing::warn!(key_prefix, error, "a node cannot vote");
            }
        }
        if self.has_quorum && !previous.has_quorum {
            tracing::info!(key_prefix, "a majority of the nodes can vote");
        } else if !self.has_quorum && previous.has_quorum {
            tracing::warn!(key_prefix, "a majority of the nodes cannot vote");
        }
        if let Some(status) = self.reconfiguration_status
            && self.reconfiguration_status != previous.reconfiguration_status
        {
            tracing::info!(key_prefix, status, "changing the node list");
        }
        if self.is_settled && !previous.is_settled && previous.is_polled {
            tracing::info!(key_prefix, "only the configured nodes are now required");
        }
    }
}

fn find_state_error(state: &NodeState, membership: &Membership) -> Option<&'static str> {
    if state.term.is_some_and(|term| membership.is_incompatible_term(term)) {
        Some(INCOMPATIBLE_TERM_ERROR)
    } else if state.recovery.is_some() {
        Some(RECOVERING_ERROR)
    } else {
        None
    }
}

fn describe_phase(phase: ReconfigurationPhase) -> &'static str {
    match phase {
        ReconfigurationPhase::AwaitingNewNodes => "waiting until every new node can vote",
        ReconfigurationPhase::AwaitingClients => "waiting until every client uses the new nodes",
        ReconfigurationPhase::AwaitingLeaseExpiry => {
            "waiting for maxTTL, so that every lease is on the new nodes"
        }
    }
}
