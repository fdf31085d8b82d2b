//! Decides when a node that may have lost data can vote again.
//!
//! The node first waits until every lease that it could have lost has expired. Its token floor is
//! computed only after that delay, because an attempt that counted the node's earlier vote may still be
//! in flight to the other nodes.

use std::collections::BTreeMap;
use std::time::Duration;

use super::get_drift_allowance;
use super::membership::Term;
use super::quorum::{NodeIndex, NodeMask, NodeSet};

/// The maximum amount by which a proposed token may exceed a node's clock.
pub(crate) const MAX_TOKEN_LEAD_MICROS: u64 = 1_000_000;

/// The state that one node reported to a poll.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct NodeState {
    /// The node's recovery, or `None` if the node is admitted.
    pub(crate) recovery: Option<RecoveryState>,
    /// The highest token of any lock on the node.
    pub(crate) max_token: u64,
    /// The node's wall clock.
    pub(crate) clock_micros: u64,
    /// The longest lease TTL that any client has announced.
    pub(crate) max_ttl: Duration,
    pub(crate) term: Option<Term>,
    /// The time since `term` was written.
    pub(crate) term_age: Duration,
    /// Whether the node is in the term's `to_set`.
    pub(crate) is_member: bool,
    /// Whether the previous poll was recent, and came from a client whose quorum is only `to_set`.
    pub(crate) is_term_in_use: bool,
    /// The time for which every polling client has had the same quorum.
    pub(crate) agreement_duration: Duration,
    /// The time since the last poll by a client that has a quorum.
    pub(crate) idle_duration: Duration,
}

/// The progress of a node that is waiting to be admitted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct RecoveryState {
    /// The id of this recovery. It changes if the node loses its data again, which restarts the delay.
    pub(crate) nonce: u64,
    pub(crate) elapsed: Duration,
}

/// A node whose recovery delay has elapsed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct AdmissionCandidate {
    pub(crate) node_index: NodeIndex,
    pub(crate) nonce: u64,
}

/// The states of the nodes that replied to one poll.
#[derive(Clone, Debug, Default)]
pub(crate) struct NodeStates(pub(crate) BTreeMap<NodeIndex, NodeState>);

impl NodeStates {
    /// Returns the nodes whose state satisfies `predicate`.
    pub(crate) fn select_nodes(&self, predicate: impl Fn(&NodeState) -> bool) -> NodeMask {
        self.0.iter().filter(|(_, state)| predicate(state)).map(|(index, _)| *index).collect()
    }

    /// Returns the admitted nodes whose state satisfies `predicate`.
    pub(crate) fn select_admitted_nodes(&self, predicate: impl Fn(&NodeState) -> bool) -> NodeMask {
        self.select_nodes(|state| state.recovery.is_none() && predicate(state))
    }

    pub(crate) fn get_responding_nodes(&self) -> NodeMask {
        self.0.keys().copied().collect()
    }

    /// Returns the time after which every lease that has been granted so far has expired.
    pub(crate) fn get_lease_expiry_delay(&self) -> Duration {
        let max_ttl = self.0.values().map(|state| state.max_ttl).max().unwrap_or_default();
        max_ttl + get_drift_allowance(max_ttl)
    }

    /// Returns the recovering nodes whose delay has elapsed. If `is_unused`, there is no delay.
    pub(crate) fn find_admission_candidates(&self, is_unused: bool) -> Vec<AdmissionCandidate> {
        let mut candidates = Vec::new();
        for (&node_index, state) in &self.0 {
            if let Some(recovery) = &state.recovery
                && (is_unused || recovery.elapsed >= self.get_lease_expiry_delay())
            {
                candidates.push(AdmissionCandidate { node_index, nonce: recovery.nonce });
            }
        }
        candidates
    }

    pub(crate) fn get_max_token(&self) -> u64 {
        self.0.values().map(|state| state.max_token).max().unwrap_or(0)
    }

    pub(crate) fn get_median_clock_micros(&self) -> Option<u64> {
        let mut clocks: Vec<_> = self.0.values().map(|state| state.clock_micros).collect();
        clocks.sort_unstable();
        clocks.get(clocks.len() / 2).copied()
    }

    /// Returns an upper bound on the tokens that `set` has granted, or `None` if too few nodes replied.
    /// The bound holds only if the poll started after the recovery delay had elapsed.
    pub(crate) fn compute_token_floor(&self, set: NodeSet) -> Option<u64> {
        if !set.has_majority_in(set.nodes - self.select_admitted_nodes(|_| true)) {
            // The admitted nodes overlap every majority that ever granted a token.
            return Some(self.get_max_token());
        }
        // The stored tokens give no bound. But no node accepted a token further ahead of its clock than this.
        let max_clock_micros = self.0.values().map(|state| state.clock_micros).max()?;
        let token_floor = self.get_max_token().max(max_clock_micros + MAX_TOKEN_LEAD_MICROS);
        set.has_majority_in(self.get_responding_nodes()).then_some(token_floor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::quorum::tests::build_node_set;

    const CLOCK_MICROS: u64 = 5_000_000;

    fn build_admitted_state(max_token: u64) -> NodeState {
        let max_ttl = Duration::from_secs(10);
        NodeState { max_token, clock_micros: CLOCK_MICROS, max_ttl, ..NodeState::default() }
    }

    fn build_recovering_state(elapsed_seconds: u64) -> NodeState {
        let recovery = RecoveryState { nonce: 9, elapsed: Duration::from_secs(elapsed_seconds) };
        NodeState { recovery: Some(recovery), ..build_admitted_state(0) }
    }

    fn collect_states(states: impl IntoIterator<Item = NodeState>) -> NodeStates {
        NodeStates(states.into_iter().enumerate().collect())
    }

    #[test]
    fn a_recovering_node_waits_for_the_max_ttl_and_the_drift_allowance() {
        let states = collect_states([
            build_recovering_state(10),
            build_recovering_state(11),
            build_admitted_state(7),
        ]);
        let expected = AdmissionCandidate { node_index: 1, nonce: 9 };
        assert_eq!(states.find_admission_candidates(false), [expected]);
    }

    #[test]
    fn a_longer_max_ttl_on_an_admitted_node_extends_the_delay() {
        let admitted = NodeState { max_ttl: Duration::from_secs(60), ..build_admitted_state(7) };
        let states = collect_states([build_recovering_state(11), admitted]);
        assert_eq!(states.find_admission_candidates(false), []);
    }

    #[test]
    fn unused_locks_need_no_delay() {
        let states = collect_states([build_recovering_state(0), build_recovering_state(0)]);
        assert_eq!(states.find_admission_candidates(true).len(), 2);
    }

    #[test]
    fn the_floor_comes_from_the_admitted_nodes_when_they_overlap_every_majority() {
        let states = collect_states([
            build_recovering_state(11),
            build_admitted_state(7),
            build_admitted_state(9),
        ]);
        assert_eq!(states.compute_token_floor(build_node_set(0..3)), Some(9));
    }

    #[test]
    fn the_floor_comes_from_the_clocks_when_too_few_nodes_are_admitted() {
        let states = collect_states([build_recovering_state(11), build_admitted_state(7)]);
        let token_floor = states.compute_token_floor(build_node_set(0..3));
        assert_eq!(token_floor, Some(CLOCK_MICROS + MAX_TOKEN_LEAD_MICROS));
    }

    #[test]
    fn a_minority_of_the_nodes_gives_no_floor() {
        let states = collect_states([build_recovering_state(11)]);
        assert_eq!(states.compute_token_floor(build_node_set(0..3)), None);
    }
}
