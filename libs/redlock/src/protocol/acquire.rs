//! The state machine of one attempt to acquire a lock and its fencing token.
//!
//! Any two grants share a node. On that node, each grant read and wrote the lock's highest token while it
//! held the lock. So the later of two conflicting grants has the larger token.

use std::time::Duration;

use super::quorum::{NodeIndex, NodeMask, QuorumConfig, VoteCounter, VoteResult};
use super::{LockCommand, QuorumOperation, Reply, Round, Transition};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AcquireResult {
    /// A quorum granted the lock. No earlier conflicting grant has a token above `token_floor`.
    Acquired {
        token: u64,
        token_floor: u64,
    },
    Failed(AcquireFailure),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AcquireFailure {
    /// One conflicting holder has a majority. `free_slot` is another slot to try.
    Busy { free_slot: Option<u16> },
    /// No attempt is known to have a majority, so a retry may succeed.
    SplitVote,
    /// Too few nodes can vote.
    NoQuorum,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct AcquireOperation {
    quorum: QuorumConfig,
    ttl: Duration,
    enqueued_at: u64,
    token: u64,
    phase: AcquirePhase,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum AcquirePhase {
    /// The first round, which requests the lock with the proposed token.
    Proposing(ProposalVotes),
    /// The second round. A quorum granted the lock, but no quorum stored the proposed token.
    SettingToken(VoteCounter),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct ProposalVotes {
    pending_nodes: NodeMask,
    /// The nodes that granted the lock, with or without the proposed token.
    granting_nodes: NodeMask,
    /// The nodes that granted the lock and stored the proposed token.
    token_accepting_nodes: NodeMask,
    unavailable_nodes: NodeMask,
    /// The highest earlier token on `granting_nodes`.
    max_token: u64,
    conflicts: Vec<Conflict>,
}

/// A conflicting holder, and the nodes that reported it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Conflict {
    holder_id: u64,
    nodes: NodeMask,
}

impl AcquireOperation {
    /// Any `proposed_token` is safe. A proposal above the lock's last token avoids the second round.
    pub(crate) fn new(
        quorum: QuorumConfig,
        ttl: Duration,
        enqueued_at: u64,
        proposed_token: u64,
    ) -> Self {
        let votes = ProposalVotes { pending_nodes: quorum.get_all_nodes(), ..Default::default() };
        let phase = AcquirePhase::Proposing(votes);
        Self { quorum, ttl, enqueued_at, token: proposed_token, phase }
    }
}

impl QuorumOperation for AcquireOperation {
    type Output = AcquireResult;

    fn get_first_round(&self) -> Round {
        let command = LockCommand::Acquire {
            ttl: self.ttl,
            enqueued_at: self.enqueued_at,
            proposed_token: self.token,
        };
        Round { command, nodes: self.quorum.get_all_nodes() }
    }

    fn handle_reply(&mut self, node_index: NodeIndex, reply: Reply) -> Transition<AcquireResult> {
        let quorum = self.quorum;
        let token = self.token;
        let result = match &mut self.phase {
            AcquirePhase::Proposing(votes) => {
                votes.record_reply(node_index, reply);
                if quorum.is_quorum(votes.token_accepting_nodes) {
                    Some(AcquireResult::Acquired { token, token_floor: votes.max_token })
                } else if quorum.is_quorum(votes.granting_nodes) {
                    let nodes = votes.granting_nodes;
                    self.token = votes.max_token + 1;
                    self.phase = AcquirePhase::SettingToken(VoteCounter::new(quorum, nodes));
                    let command = LockCommand::SetToken { token: self.token };
                    return Transition::Broadcast(Round { command, nodes });
                } else {
                    votes.find_failure(quorum, reply).map(AcquireResult::Failed)
                }
            }
            AcquirePhase::SettingToken(counter) => match counter.record_reply(node_index, reply) {
                Some(VoteResult::Granted) => {
                    Some(AcquireResult::Acquired { token, token_floor: token - 1 })
                }
                Some(VoteResult::Denied | VoteResult::Inconclusive) => {
                    Some(AcquireResult::Failed(AcquireFailure::SplitVote))
                }
                None => None,
            },
        };
        result.map_or(Transition::Pending, Transition::Done)
    }
}

impl ProposalVotes {
    fn record_reply(&mut self, node_index: NodeIndex, reply: Reply) {
        self.pending_nodes.remove(node_index);
        match reply {
            Reply::Granted { max_token } | Reply::TokenRejected { max_token } => {
                self.granting_nodes.insert(node_index);
                self.max_token = self.max_token.max(max_token);
                if matches!(reply, Reply::Granted { .. }) {
                    self.token_accepting_nodes.insert(node_index);
                }
            }
            Reply::Denied { conflicting_holder, .. } => {
                self.record_conflict(node_index, conflicting_holder);
            }
            Reply::Unavailable => self.unavailable_nodes.insert(node_index),
        }
    }

    fn record_conflict(&mut self, node_index: NodeIndex, holder_id: u64) {
        let conflict = self.conflicts.iter_mut().find(|conflict| conflict.holder_id == holder_id);
        if let Some(conflict) = conflict {
            conflict.nodes.insert(node_index);
        } else {
            self.conflicts.push(Conflict { holder_id, nodes: NodeMask::from_iter([node_index]) });
        }
    }

    /// Returns the reason that the attempt has failed, as soon as that reason is certain.
    fn find_failure(&self, quorum: QuorumConfig, last_reply: Reply) -> Option<AcquireFailure> {
        let has_conflicting_majority = |additional_nodes: NodeMask| {
            let mut conflicts = self.conflicts.iter();
            conflicts.any(|conflict| quorum.has_any_majority_in(conflict.nodes | additional_nodes))
        };
        if let Reply::Denied { free_slot, .. } = last_reply
            && has_conflicting_majority(NodeMask::default())
        {
            Some(AcquireFailure::Busy { free_slot })
        } else if !quorum.is_quorum(quorum.get_all_nodes() - self.unavailable_nodes) {
            Some(AcquireFailure::NoQuorum)
        } else if !quorum.is_quorum(self.granting_nodes | self.pending_nodes)
            && !has_conflicting_majority(self.pending_nodes)
        {
            Some(AcquireFailure::SplitVote)
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::protocol::quorum::tests::{GRANTED, build_quorum};

    /// Returns the first transition that is not `Pending`.
    fn run_first_round(node_count: usize, replies: &[Reply]) -> Option<Transition<AcquireResult>> {
        let mut operation = AcquireOperation::new(build_quorum(node_count), Duration::ZERO, 1, 7);
        replies
            .iter()
            .enumerate()
            .map(|(node_index, reply)| operation.handle_reply(node_index, *reply))
            .find(|transition| *transition != Transition::Pending)
    }

    fn build_denial(conflicting_holder: u64) -> Reply {
        Reply::Denied { conflicting_holder, free_slot: None }
    }

    #[test]
    fn a_rejected_token_is_replaced_by_one_above_every_token_of_the_majority() {
        let replies = [
            Reply::TokenRejected { max_token: 10 },
            Reply::Unavailable,
            Reply::Granted { max_token: 3 },
        ];
        let expected_round = Round {
            command: LockCommand::SetToken { token: 11 },
            nodes: NodeMask::from_iter([0, 2]),
        };
        assert_eq!(run_first_round(3, &replies), Some(Transition::Broadcast(expected_round)));
    }

    #[test]
    fn a_busy_lock_a_split_vote_and_a_lost_quorum_are_distinguished() {
        let busy = AcquireFailure::Busy { free_slot: None };
        for (replies, expected_failure) in [
            (&[Reply::Unavailable, build_denial(1), build_denial(1)][..], busy),
            (&[GRANTED, build_denial(1), build_denial(2)], AcquireFailure::SplitVote),
            (&[Reply::Unavailable; 2], AcquireFailure::NoQuorum),
        ] {
            let expected = Transition::Done(AcquireResult::Failed(expected_failure));
            assert_eq!(run_first_round(3, replies), Some(expected));
        }
    }

    fn generate_replies() -> impl Strategy<Value = Vec<Reply>> {
        let reply = prop_oneof![
            (0..9u64).prop_map(|max_token| Reply::Granted { max_token }),
            (0..9u64).prop_map(|max_token| Reply::TokenRejected { max_token }),
            (0..2u64).prop_map(build_denial),
            Just(Reply::Unavailable),
        ];
        prop::collection::vec(reply, 1..=9)
    }

    proptest! {
        #![proptest_config(sluice_test_support::build_proptest_config(2000))]

        #[test]
        fn the_first_round_always_ends_and_succeeds_exactly_when_a_majority_granted_the_lock(
            replies in generate_replies(),
        ) {
            let is_grant =
                |reply: &&Reply| matches!(reply, Reply::Granted { .. } | Reply::TokenRejected { .. });
            let has_majority = replies.iter().filter(is_grant).count() * 2 > replies.len();
            let is_success = matches!(
                run_first_round(replies.len(), &replies).unwrap(),
                Transition::Done(AcquireResult::Acquired { .. }) | Transition::Broadcast(_)
            );
            prop_assert_eq!(is_success, has_majority);
        }
    }
}
