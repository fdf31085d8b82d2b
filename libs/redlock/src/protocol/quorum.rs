//! Defines node sets and counts their votes. A majority is always of the configured nodes, never of the
//! reachable ones.

use std::ops::{BitAnd, BitOr, Sub};

use super::Reply;

/// The number of nodes that fit in a [`NodeMask`].
pub(crate) const MAX_NODES: usize = u64::BITS as usize;

/// A client's local index of a node. It is below [`MAX_NODES`].
pub(crate) type NodeIndex = usize;

/// A bit set of node indices.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct NodeMask(u64);

impl NodeMask {
    pub(crate) fn contains(self, node_index: NodeIndex) -> bool {
        self.0 >> node_index & 1 == 1
    }

    pub(crate) fn insert(&mut self, node_index: NodeIndex) {
        self.0 |= 1 << node_index;
    }

    pub(crate) fn remove(&mut self, node_index: NodeIndex) {
        self.0 &= !(1 << node_index);
    }

    pub(crate) fn len(self) -> u32 {
        self.0.count_ones()
    }

    pub(crate) fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub(crate) fn is_subset(self, other: Self) -> bool {
        (self - other).is_empty()
    }

    pub(crate) fn iter(self) -> impl Iterator<Item = NodeIndex> + Clone {
        (0..self.0.bit_width() as usize).filter(move |node_index| self.contains(*node_index))
    }
}

impl FromIterator<NodeIndex> for NodeMask {
    fn from_iter<I: IntoIterator<Item = NodeIndex>>(node_indices: I) -> Self {
        Self(node_indices.into_iter().fold(0, |bits, node_index| bits | 1 << node_index))
    }
}

impl BitOr for NodeMask {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for NodeMask {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Sub for NodeMask {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

/// The id of a node set, which clients and nodes share. Its low four bits are the size of the set.
pub(crate) type NodeSetId = u64;

/// One configured list of nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct NodeSet {
    pub(crate) id: NodeSetId,
    pub(crate) nodes: NodeMask,
}

impl NodeSet {
    /// Returns whether `nodes` includes a majority of this set.
    pub(crate) fn has_majority_in(self, nodes: NodeMask) -> bool {
        (nodes & self.nodes).len() * 2 > self.nodes.len()
    }
}

/// The node sets that must each give a majority. The two differ only during a reconfiguration.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct QuorumConfig {
    pub(crate) old_set: NodeSet,
    pub(crate) new_set: NodeSet,
}

impl QuorumConfig {
    pub(crate) fn from_single_set(set: NodeSet) -> Self {
        Self { old_set: set, new_set: set }
    }

    pub(crate) fn get_set_ids(self) -> [NodeSetId; 2] {
        [self.old_set.id, self.new_set.id]
    }

    pub(crate) fn get_all_nodes(self) -> NodeMask {
        self.old_set.nodes | self.new_set.nodes
    }

    /// Returns whether `nodes` includes a majority of both sets.
    pub(crate) fn is_quorum(self, nodes: NodeMask) -> bool {
        self.old_set.has_majority_in(nodes) && self.new_set.has_majority_in(nodes)
    }

    /// Returns whether `nodes` includes a majority of either set, so that the other nodes are no quorum.
    pub(crate) fn has_any_majority_in(self, nodes: NodeMask) -> bool {
        self.old_set.has_majority_in(nodes) || self.new_set.has_majority_in(nodes)
    }
}

/// Counts the replies of one round in which each node grants or denies a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct VoteCounter {
    quorum: QuorumConfig,
    pending_nodes: NodeMask,
    pub(crate) granting_nodes: NodeMask,
    denying_nodes: NodeMask,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum VoteResult {
    /// A quorum granted the command.
    Granted,
    /// So many nodes denied the command that the other nodes are no quorum.
    Denied,
    /// Too many nodes were unavailable for either result.
    Inconclusive,
}

impl VoteCounter {
    /// Creates a counter that expects one reply from each of `nodes`.
    pub(crate) fn new(quorum: QuorumConfig, nodes: NodeMask) -> Self {
        Self {
            quorum,
            pending_nodes: nodes,
            granting_nodes: NodeMask::default(),
            denying_nodes: NodeMask::default(),
        }
    }

    /// Records one node's reply. Returns the result as soon as no further reply can change it.
    pub(crate) fn record_reply(
        &mut self,
        node_index: NodeIndex,
        reply: Reply,
    ) -> Option<VoteResult> {
        self.pending_nodes.remove(node_index);
        match reply {
            Reply::Granted { .. } => self.granting_nodes.insert(node_index),
            Reply::Denied { .. } => self.denying_nodes.insert(node_index),
            Reply::TokenRejected { .. } | Reply::Unavailable => {}
        }
        let is_quorum = |nodes| self.quorum.is_quorum(nodes);
        let non_denying_nodes = self.quorum.get_all_nodes() - self.denying_nodes;
        if is_quorum(self.granting_nodes) {
            Some(VoteResult::Granted)
        } else if !is_quorum(non_denying_nodes) {
            Some(VoteResult::Denied)
        } else if !is_quorum(self.granting_nodes | self.pending_nodes)
            && is_quorum(non_denying_nodes - self.pending_nodes)
        {
            Some(VoteResult::Inconclusive)
        } else {
            None
        }
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub(crate) const GRANTED: Reply = Reply::Granted { max_token: 0 };
    const DENIED: Reply = Reply::Denied { conflicting_holder: 0, free_slot: None };

    pub(crate) fn build_node_set(node_indices: std::ops::Range<NodeIndex>) -> NodeSet {
        let id = ((node_indices.start + 1) * 16 + node_indices.len()) as u64;
        NodeSet { id, nodes: node_indices.collect() }
    }

    pub(crate) fn build_quorum(node_count: usize) -> QuorumConfig {
        QuorumConfig::from_single_set(build_node_set(0..node_count))
    }

    fn count_votes(quorum: QuorumConfig, replies: &[Reply]) -> Option<VoteResult> {
        let mut counter = VoteCounter::new(quorum, quorum.get_all_nodes());
        replies.iter().enumerate().find_map(|(index, reply)| counter.record_reply(index, *reply))
    }

    #[test]
    fn a_majority_decides_without_the_remaining_replies() {
        assert_eq!(count_votes(build_quorum(5), &[GRANTED; 3]), Some(VoteResult::Granted));
        assert_eq!(count_votes(build_quorum(5), &[GRANTED; 2]), None);
    }

    #[test]
    fn a_tie_on_an_even_number_of_nodes_is_a_denial() {
        let result = count_votes(build_quorum(4), &[GRANTED, DENIED, DENIED]);
        assert_eq!(result, Some(VoteResult::Denied));
    }

    #[test]
    fn an_unavailable_node_neither_grants_nor_denies() {
        for replies in [&[GRANTED, Reply::Unavailable, DENIED][..], &[Reply::Unavailable; 2]] {
            assert_eq!(count_votes(build_quorum(3), replies), Some(VoteResult::Inconclusive));
        }
    }

    #[test]
    fn a_joint_quorum_requires_a_majority_of_each_set() {
        let quorum = QuorumConfig { old_set: build_node_set(0..3), new_set: build_node_set(2..5) };
        assert_eq!(count_votes(quorum, &[GRANTED; 3]), None);
        assert_eq!(count_votes(quorum, &[GRANTED; 4]), Some(VoteResult::Granted));
        let result = count_votes(quorum, &[GRANTED, GRANTED, DENIED, DENIED]);
        assert_eq!(result, Some(VoteResult::Denied));
    }
}
