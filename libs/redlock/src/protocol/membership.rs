//! Decides which nodes vote, and moves from one node set to another while locks are held.
//!
//! Each node stores a [`Term`], and votes only for a client whose quorum includes every set that the term
//! requires. So safety needs no acknowledgement from clients: a client that has missed a reconfiguration
//! gets no votes. A reconfiguration has three steps:
//!
//! 1. The new nodes are admitted. Each client then independently adds the new set to its quorum.
//! 2. After every client has used both sets for [`HEARTBEAT_TIMEOUT`], a joint term is written. The old
//!    set then no longer votes for a client that omits the new set.
//! 3. After a majority of the old set has had the joint term for the maximum TTL, every lease is also on
//!    the new set. A term for only the new set is written, with the highest token of the old set.
//!
//! All progress is stored in the nodes, so any client can complete a reconfiguration that another began.

use std::time::Duration;

use super::node_recovery::{AdmissionCandidate, NodeState, NodeStates};
use super::quorum::{NodeIndex, NodeMask, NodeSet, NodeSetId, QuorumConfig};

/// A client that has not polled the nodes for this long is considered stopped.
pub(crate) const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(4);

/// One version of the membership. The derived order depends on the order of the fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Term {
    pub(crate) number: u64,
    pub(crate) to_set: NodeSetId,
    /// The set before `to_set`, or 0 if there is none.
    pub(crate) from_set: NodeSetId,
    /// Whether a majority of `from_set` is still required too.
    pub(crate) is_joint: bool,
}

impl Term {
    /// Returns a term that has no previous set.
    fn new_initial(number: u64, to_set: NodeSetId) -> Self {
        Self { number, to_set, from_set: 0, is_joint: false }
    }

    fn get_required_set_ids(self) -> [NodeSetId; 2] {
        [if self.is_joint { self.from_set } else { self.to_set }, self.to_set]
    }

    /// Returns whether a node with this term votes for a client whose quorum has `set_ids`.
    fn is_satisfied_by(self, set_ids: [NodeSetId; 2]) -> bool {
        self.get_required_set_ids().iter().all(|set_id| set_ids.contains(set_id))
    }
}

/// The state to write to one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct NodeUpdate {
    pub(crate) term: Term,
    pub(crate) is_member: bool,
    pub(crate) token_floor: u64,
    /// Admits the node, if this is still the nonce of its recovery.
    pub(crate) admission_nonce: Option<u64>,
    /// Resets the node, if this is still the number of its term. The node then replaces its term, and
    /// recovers as if it had lost its data.
    pub(crate) replaced_term_number: Option<u64>,
}

/// The condition that a reconfiguration is waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(clippy::enum_variant_names, reason = "each phase is a wait")]
pub(crate) enum ReconfigurationPhase {
    AwaitingNewNodes,
    AwaitingClients,
    AwaitingLeaseExpiry,
}

/// One client's view of the membership.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Membership {
    /// The sets that the client can reach, oldest first. The last is the desired set.
    node_sets: Vec<NodeSet>,
    term: Option<Term>,
    /// The highest token in any poll. It is at least the token floor of `term`.
    max_token: u64,
    /// The nodes whose recovery delay had elapsed at the last poll.
    admission_candidates: Vec<AdmissionCandidate>,
    has_had_quorum: bool,
    /// The quorum for lock operations. It is `None` if the term is unknown or requires an unknown set.
    pub(crate) quorum: Option<QuorumConfig>,
    pub(crate) reconfiguration_phase: Option<ReconfigurationPhase>,
}

impl Membership {
    /// Replaces the sets that the client can reach. `node_sets` must not be empty. A set with unchanged
    /// nodes keeps its id, which may be an alias.
    pub(crate) fn set_node_sets(&mut self, mut node_sets: Vec<NodeSet>) {
        for set in &mut node_sets {
            if let Some(previous) =
                self.node_sets.iter().find(|previous| previous.nodes == set.nodes)
            {
                set.id = previous.id;
            }
        }
        self.node_sets = node_sets;
        self.admission_candidates.clear();
    }

    /// Returns whether the client has read a term from a node or has created one.
    pub(crate) fn has_term(&self) -> bool {
        self.term.is_some()
    }

    /// Returns whether the quorum is only the desired set.
    pub(crate) fn is_settled(&self) -> bool {
        self.quorum == Some(QuorumConfig::from_single_set(self.get_desired_set()))
    }

    /// Returns whether every client uses only the desired set. No client can then write a term that
    /// requires another set.
    pub(crate) fn is_unanimous(&self, node_states: &NodeStates) -> bool {
        let agreeing_nodes = node_states.select_nodes(has_client_agreement);
        self.is_settled() && self.get_desired_set().has_majority_in(agreeing_nodes)
    }

    /// Returns whether a node with `term` will never vote for this client as it is configured.
    pub(crate) fn is_incompatible_term(&self, term: Term) -> bool {
        self.resolve_quorum(term).is_none() && (self.quorum.is_none() || Some(term) > self.term)
    }

    /// Returns whether the next poll will admit a node. If so, that poll should start immediately.
    pub(crate) fn has_admission_candidates(&self) -> bool {
        !self.admission_candidates.is_empty()
    }

    /// Processes a poll that started after the previous poll ended. The caller must send the returned
    /// updates before it uses `quorum`. `is_unused` asserts that no lease was ever granted.
    pub(crate) fn handle_poll(
        &mut self,
        node_states: &NodeStates,
        is_unused: bool,
    ) -> Vec<(NodeIndex, NodeUpdate)> {
        let candidates = std::mem::take(&mut self.admission_candidates);
        self.max_token = self.max_token.max(node_states.get_max_token());
        self.update_term(node_states);
        self.resolve_set_alias(node_states);
        let required_quorum = self.term.and_then(|term| self.resolve_quorum(term));
        let (Some(term), Some(required_quorum)) = (self.term, required_quorum) else {
            self.quorum = None;
            self.reconfiguration_phase = None;
            return self.reset_abandoned_nodes(node_states, is_unused);
        };
        self.has_had_quorum = true;
        let admission_floor = compute_admission_floor(term, required_quorum, node_states);
        if candidates.is_empty() && admission_floor.is_some() {
            self.admission_candidates = node_states.find_admission_candidates(is_unused);
        }

        let term = self.advance_reconfiguration(term, required_quorum, node_states);
        let resettable_nodes = self.find_resettable_nodes(term, required_quorum, node_states);
        let next_set_ids = [term.to_set, self.get_desired_set().id];
        let mut updates = Vec::new();
        for (&node_index, state) in &node_states.0 {
            let mut update = NodeUpdate {
                term,
                is_member: self
                    .find_set(term.to_set)
                    .is_some_and(|set| set.nodes.contains(node_index)),
                token_floor: self.max_token,
                admission_nonce: None,
                replaced_term_number: None,
            };
            let candidate = candidates.iter().find(|candidate| candidate.node_index == node_index);
            if let Some(candidate) = candidate
                && let Some(admission_floor) = admission_floor
            {
                update.admission_nonce = Some(candidate.nonce);
                update.token_floor = admission_floor.max(self.max_token);
            }
            // A new node may have a term from an unrelated history, which would exclude it permanently.
            if let Some(node_term) = state.term
                && resettable_nodes.contains(node_index)
                && node_term > term
                && !node_term.is_satisfied_by(next_set_ids)
            {
                update.replaced_term_number = Some(node_term.number);
            }
            if update.admission_nonce.is_some()
                || update.replaced_term_number.is_some()
                || state.term < Some(term)
            {
                updates.push((node_index, update));
            }
        }
        updates
    }

    /// Follows the chain of terms from set to set, and keeps the latest. If no node has a term, creates the
    /// first term.
    fn update_term(&mut self, node_states: &NodeStates) {
        let responding_nodes = node_states.get_responding_nodes();
        let has_all_replies =
            self.node_sets.iter().all(|set| set.nodes.is_subset(responding_nodes));
        if has_all_replies && self.has_unresolvable_term() {
            // An administrator may have deleted the term from the nodes, so it is read again.
            self.term = None;
        }
        loop {
            let latest_term = node_states
                .0
                .iter()
                .filter_map(|(&node_index, state)| self.get_trusted_term(node_index, state))
                .max();
            if latest_term <= self.term {
                break;
            }
            self.term = latest_term;
        }
        let oldest_set = self.node_sets[0];
        if self.term.is_none() && oldest_set.has_majority_in(responding_nodes) {
            self.term = Some(Term::new_initial(0, oldest_set.id));
        }
    }

    /// Returns a node's term, if that term continues the client's history. A term from an unrelated
    /// history is trusted only if other clients already use the desired set under it, or if the client's
    /// own term requires an unknown set.
    fn get_trusted_term(&self, node_index: NodeIndex, state: &NodeState) -> Option<Term> {
        let node_term = state.term?;
        let current_ids = self.term.map_or([self.node_sets[0].id; 2], Term::get_required_set_ids);
        let is_current_member = self
            .node_sets
            .iter()
            .any(|set| current_ids.contains(&set.id) && set.nodes.contains(node_index));
        let is_trusted = self.has_unresolvable_term()
            || is_current_member
            || current_ids.contains(&node_term.from_set)
            || current_ids.contains(&node_term.to_set)
            || (state.is_term_in_use && node_term.to_set == self.get_desired_set().id);
        is_trusted.then_some(node_term)
    }

    /// Adopts the id of the term's set if all of the client's nodes are members of that set and the sizes
    /// are equal. Clients may reach the same nodes by different addresses, and so compute different ids.
    fn resolve_set_alias(&mut self, node_states: &NodeStates) {
        if let [set] = &mut self.node_sets[..]
            && let Some(term) = self.term
            && !term.is_joint
            && term.to_set % 16 == u64::from(set.nodes.len())
            && node_states.select_nodes(|state| state.term == Some(term) && state.is_member)
                == set.nodes
        {
            set.id = term.to_set;
        }
    }

    /// Performs the next step of a reconfiguration, if its precondition holds. Returns the term that the
    /// nodes should have.
    fn advance_reconfiguration(
        &mut self,
        mut term: Term,
        required_quorum: QuorumConfig,
        node_states: &NodeStates,
    ) -> Term {
        use ReconfigurationPhase::{AwaitingClients, AwaitingLeaseExpiry, AwaitingNewNodes};

        let QuorumConfig { old_set, new_set: current_set } = required_quorum;
        let desired_set = self.get_desired_set();
        let joint_quorum = QuorumConfig { old_set: current_set, new_set: desired_set };
        let lease_expiry_delay = node_states.get_lease_expiry_delay();
        // On these nodes, every lease from before `term` has expired.
        let lease_expired_nodes = node_states.select_admitted_nodes(|state| {
            state.term == Some(term) && state.term_age >= lease_expiry_delay
        });
        let joint_voting_nodes = node_states.select_admitted_nodes(|state| {
            state
                .term
                .is_some_and(|node_term| node_term.is_satisfied_by(joint_quorum.get_set_ids()))
        });
        let agreeing_nodes = node_states.select_admitted_nodes(has_client_agreement);

        let (quorum, phase) = if term.is_joint && old_set.has_majority_in(lease_expired_nodes) {
            term = Term { number: term.number + 1, is_joint: false, ..term };
            let phase = (current_set != desired_set).then_some(AwaitingNewNodes);
            (QuorumConfig::from_single_set(current_set), phase)
        } else if term.is_joint {
            (required_quorum, Some(AwaitingLeaseExpiry))
        } else if current_set == desired_set {
            (required_quorum, None)
        } else if !desired_set.nodes.is_subset(joint_voting_nodes) {
            (required_quorum, Some(AwaitingNewNodes))
        } else if self.quorum == Some(joint_quorum) && current_set.has_majority_in(agreeing_nodes) {
            let number = self.compute_next_term_number(node_states);
            term =
                Term { number, to_set: desired_set.id, from_set: current_set.id, is_joint: true };
            (joint_quorum, Some(AwaitingLeaseExpiry))
        } else {
            (joint_quorum, Some(AwaitingClients))
        };
        self.term = Some(term);
        self.quorum = Some(quorum);
        self.reconfiguration_phase = phase;
        term
    }

    /// Returns the nodes of the desired set that do not vote yet. They may be reset only while an admitted
    /// quorum confirms that `term` is current and no joint term is in progress.
    fn find_resettable_nodes(
        &self,
        term: Term,
        required_quorum: QuorumConfig,
        node_states: &NodeStates,
    ) -> NodeMask {
        let confirming_nodes = node_states.select_admitted_nodes(|state| state.term == Some(term));
        if required_quorum.is_quorum(confirming_nodes) && !term.is_joint {
            self.get_desired_set().nodes - required_quorum.get_all_nodes()
        } else {
            NodeMask::default()
        }
    }

    /// Resets nodes that were initialized for another set that no client uses any more. Nodes that a
    /// reconfiguration has retired are not reset: they are idle even while their successors are in use.
    fn reset_abandoned_nodes(
        &self,
        node_states: &NodeStates,
        is_unused: bool,
    ) -> Vec<(NodeIndex, NodeUpdate)> {
        let desired_set = self.get_desired_set();
        let responding_nodes = desired_set.nodes & node_states.get_responding_nodes();
        let active_nodes =
            node_states.select_nodes(|state| state.idle_duration < HEARTBEAT_TIMEOUT);
        let retired_nodes = node_states.select_nodes(|state| {
            state.term.is_some_and(|term| !state.is_member || term.from_set == desired_set.id)
        });
        let is_abandoned = desired_set.has_majority_in(responding_nodes)
            && (active_nodes & responding_nodes).is_empty();
        let is_retired = !(retired_nodes & responding_nodes).is_empty();
        if self.term.is_none() || self.has_had_quorum || !is_abandoned || (is_retired && !is_unused)
        {
            return Vec::new();
        }
        let term = Term::new_initial(self.compute_next_term_number(node_states), desired_set.id);
        let build_update = |node_index| NodeUpdate {
            term,
            is_member: true,
            token_floor: self.max_token,
            admission_nonce: None,
            replaced_term_number: node_states.0[&node_index].term.map(|node_term| node_term.number),
        };
        responding_nodes.iter().map(|node_index| (node_index, build_update(node_index))).collect()
    }

    fn compute_next_term_number(&self, node_states: &NodeStates) -> u64 {
        let terms = node_states.0.values().map(|state| state.term).chain([self.term]);
        terms.flatten().map(|term| term.number + 1).max().unwrap_or(0)
    }

    fn has_unresolvable_term(&self) -> bool {
        self.term.is_some_and(|term| self.resolve_quorum(term).is_none())
    }

    /// Returns the quorum that `term` requires, or `None` if the client does not know one of its sets.
    fn resolve_quorum(&self, term: Term) -> Option<QuorumConfig> {
        let [old_id, new_id] = term.get_required_set_ids();
        Some(QuorumConfig { old_set: self.find_set(old_id)?, new_set: self.find_set(new_id)? })
    }

    fn find_set(&self, set_id: NodeSetId) -> Option<NodeSet> {
        self.node_sets.iter().find(|set| set.id == set_id).copied()
    }

    fn get_desired_set(&self) -> NodeSet {
        *self.node_sets.last().expect("there is at least one node set")
    }
}

/// Returns whether every running client has announced the same quorum to the node.
fn has_client_agreement(state: &NodeState) -> bool {
    state.agreement_duration >= HEARTBEAT_TIMEOUT
}

/// Returns the token floor for a node that is admitted now, or `None` if no node may be admitted.
fn compute_admission_floor(
    term: Term,
    required_quorum: QuorumConfig,
    node_states: &NodeStates,
) -> Option<u64> {
    // While two joint terms with the same number compete, a node could be admitted with the losing one.
    let is_contested = node_states.0.values().filter_map(|state| state.term).any(|node_term| {
        node_term.number == term.number && node_term != term && node_term.is_joint
    });
    if is_contested {
        return None;
    }
    let old_floor = node_states.compute_token_floor(required_quorum.old_set)?;
    let new_floor = node_states.compute_token_floor(required_quorum.new_set)?;
    Some(old_floor.max(new_floor))
}
