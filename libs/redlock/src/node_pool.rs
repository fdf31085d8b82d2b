//! Broadcasts commands to the nodes, and drives a quorum operation with their replies.
//!
//! An operation returns as soon as its result is known. Its commands still reach the slower nodes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use redis::Value;
use tokio::sync::{Notify, mpsc};

use crate::codec::{ControlRequest, LockOperation};
use crate::node::{Node, NodeReply, NodeRequest, ReplySender};
use crate::protocol::quorum::{NodeIndex, NodeMask, QuorumConfig};
use crate::protocol::{LockAttemptId, QuorumOperation, Reply, Round, Transition};

/// A snapshot of the nodes and their quorum. An operation uses one snapshot for all its rounds.
#[derive(Clone, Debug, Default)]
pub(crate) struct NodePool {
    pub(crate) nodes: BTreeMap<NodeIndex, Arc<Node>>,
    pub(crate) quorum: Option<QuorumConfig>,
    /// The maximum lease TTL. A poll has already sent it to the nodes.
    pub(crate) max_ttl: Duration,
    pub(crate) clock_sample: Option<ClockSample>,
    /// Notified when a node replies `Unavailable`, so that the poller does not wait for its full interval.
    pub(crate) poll_requested: Arc<Notify>,
}

/// The median of the nodes' clocks at one poll.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ClockSample {
    pub(crate) node_time_micros: u64,
    pub(crate) sampled_at: Instant,
}

impl NodePool {
    pub(crate) fn get_all_nodes(&self) -> NodeMask {
        self.nodes.keys().copied().collect()
    }

    /// Runs `operation` for `attempt`, and returns as soon as its result is known.
    pub(crate) async fn run_operation<O: QuorumOperation>(
        &self,
        attempt: LockAttemptId,
        mut operation: O,
    ) -> O::Output {
        let mut round = operation.get_first_round();
        loop {
            let (reply_channel, mut replies) = mpsc::channel(self.nodes.len());
            self.broadcast_round(attempt, round, Some(&reply_channel));
            drop(reply_channel);
            round = loop {
                let NodeReply { node_index, reply } =
                    replies.recv().await.expect("a round ends by its last reply");
                if reply == Reply::Unavailable {
                    self.poll_requested.notify_one();
                }
                match operation.handle_reply(node_index, reply) {
                    Transition::Pending => {}
                    Transition::Broadcast(next_round) => break next_round,
                    Transition::Done(output) => return output,
                }
            };
        }
    }

    /// Enqueues the command of `round` on its nodes, and discards their replies.
    pub(crate) fn send_without_reply(&self, attempt: LockAttemptId, round: Round) {
        self.broadcast_round(attempt, round, None);
    }

    /// Enqueues each request on its node. The receiver yields one reply for each request, and then closes.
    pub(crate) fn send_control_requests(
        &self,
        requests: impl Iterator<Item = (NodeIndex, ControlRequest)>,
    ) -> mpsc::Receiver<NodeReply<Value>> {
        let (reply_channel, replies) = mpsc::channel(self.nodes.len());
        for (node_index, request) in requests {
            let reply_sender = ReplySender::new(node_index, Some(reply_channel.clone()));
            self.nodes[&node_index].send_request(NodeRequest::Control(request, reply_sender));
        }
        replies
    }

    fn broadcast_round(
        &self,
        attempt: LockAttemptId,
        round: Round,
        reply_channel: Option<&mpsc::Sender<NodeReply<Reply>>>,
    ) {
        let set_ids = self.quorum.map_or_default(QuorumConfig::get_set_ids);
        let operation = LockOperation { attempt, command: round.command, set_ids };
        for node_index in round.nodes.iter() {
            // For a node that is not in the pool, dropping the sender replies `Unavailable`.
            let reply_sender = ReplySender::new(node_index, reply_channel.cloned());
            if let Some(node) = self.nodes.get(&node_index) {
                node.send_request(NodeRequest::Lock(operation, reply_sender));
            }
        }
    }
}
