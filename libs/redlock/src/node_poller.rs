//! Polls the nodes in the background, sends the updates that [`Membership`] computes, and publishes the
//! node pool and its health. The polls also detect a broken connection while no lock is in use.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use sha2::{Digest, Sha256};
use tokio::sync::watch;

use crate::codec::{self, ControlRequest};
use crate::config::{Config, MAX_NODE_LISTS, MaxTtlTracker, NodeConfig};
use crate::health::Health;
use crate::node::{Node, NodeContext, NodeReply};
use crate::node_pool::{ClockSample, NodePool};
use crate::protocol::membership::Membership;
use crate::protocol::node_recovery::NodeStates;
use crate::protocol::quorum::{MAX_NODES, NodeIndex, NodeSet, NodeSetId, QuorumConfig};

/// The minimum delay between polls, and the whole delay while a node cannot vote or a
/// reconfiguration is in progress.
const DEGRADED_POLL_INTERVAL: Duration = Duration::from_millis(100);
/// The additional delay while every node is healthy. An `Unavailable` reply ends it early.
const HEALTHY_POLL_INTERVAL: Duration = Duration::from_secs(1);

type NodeList = Vec<NodeConfig>;

/// The background task that maintains the nodes of one client.
pub(crate) struct NodePoller {
    context: Arc<NodeContext>,
    config: watch::Receiver<Config>,
    node_pool_sender: watch::Sender<Arc<NodePool>>,
    health_sender: watch::Sender<Health>,
    node_pool: NodePool,
    membership: Membership,
    /// The lists of nodes that may vote, oldest first. The last is the configured list.
    node_lists: Vec<NodeList>,
    max_ttl_tracker: MaxTtlTracker,
    is_unused: bool,
}

impl NodePoller {
    pub(crate) fn new(
        context: NodeContext,
        config: watch::Receiver<Config>,
        node_pool_sender: watch::Sender<Arc<NodePool>>,
        health_sender: watch::Sender<Health>,
    ) -> Self {
        let max_ttl_tracker = MaxTtlTracker::new(config.borrow().max_ttl);
        let is_unused = config.borrow().is_unused;
        Self {
            context: Arc::new(context),
            config,
            node_pool_sender,
            health_sender,
            node_pool: NodePool::default(),
            membership: Membership::default(),
            node_lists: Vec::new(),
            max_ttl_tracker,
            is_unused,
        }
    }

    pub(crate) async fn run(mut self) {
        self.config.mark_changed();
        loop {
            if self.config.has_changed().unwrap_or(false) {
                let config = self.config.borrow_and_update().clone();
                self.apply_config(config);
            }
            let mut node_states = self.poll_nodes().await;
            if self.membership.has_admission_candidates() {
                // The first of these polls admits the candidates, and the second observes the admission.
                self.poll_nodes().await;
                node_states = self.poll_nodes().await;
            }
            let is_healthy = self.publish_health(&node_states);
            self.wait_for_next_poll(is_healthy).await;
        }
    }

    /// Returns whether every node can vote and no reconfiguration is in progress.
    fn publish_health(&mut self, node_states: &NodeStates) -> bool {
        let was_initialized = self.health_sender.borrow().is_initialized;
        let mut health =
            Health::from_poll(&self.node_pool, &self.membership, node_states, was_initialized);
        health.is_settled &= self.node_lists.len() == 1;
        health.log_changes(&self.health_sender.borrow(), &self.context.key_prefix);
        let is_healthy = health.is_settled && health.nodes.iter().all(|node| node.error.is_none());
        self.is_unused &= !health.is_initialized;
        self.health_sender.send_replace(health);
        is_healthy
    }

    async fn wait_for_next_poll(&mut self, is_healthy: bool) {
        let poll_delay = async {
            tokio::time::sleep(DEGRADED_POLL_INTERVAL).await;
            if is_healthy {
                let poll_requested = self.node_pool.poll_requested.notified();
                let _ = tokio::time::timeout(HEALTHY_POLL_INTERVAL, poll_requested).await;
            }
        };
        tokio::select! {
            () = poll_delay => {}
            Ok(()) = self.config.changed() => self.config.mark_changed(),
        }
    }

    fn apply_config(&mut self, config: Config) {
        self.max_ttl_tracker.set_max_ttl(config.max_ttl);
        self.is_unused &= config.is_unused;
        let mut candidate_lists = config.previous_node_lists;
        // If no term is known, the nodes never replied, so their lists were most likely mistakes.
        if self.membership.has_term() {
            candidate_lists.append(&mut self.node_lists);
        }
        let mut node_lists = Vec::<NodeList>::new();
        for candidate in candidate_lists {
            if !node_lists.iter().any(|list| get_addresses(list) == get_addresses(&candidate)) {
                node_lists.push(candidate);
            }
        }
        node_lists.pop_if(|last_list| get_addresses(last_list) == get_addresses(&config.nodes));
        // The oldest list is kept, because it is the most likely to be voting.
        while node_lists.len() >= MAX_NODE_LISTS {
            node_lists.remove(1);
        }
        node_lists.push(config.nodes);
        self.set_node_lists(node_lists);
    }

    /// Rebuilds the pool for `node_lists`. A node that stays keeps its index. It also keeps its
    /// connection, unless its configuration has changed.
    fn set_node_lists(&mut self, node_lists: Vec<NodeList>) {
        let configs: BTreeMap<_, _> =
            node_lists.iter().flatten().map(|config| (config.get_address(), config)).collect();
        let previous_nodes = std::mem::take(&mut self.node_pool.nodes);
        let mut node_indices: BTreeMap<String, NodeIndex> = previous_nodes
            .iter()
            .map(|(node_index, node)| (node.config.get_address(), *node_index))
            .filter(|(address, _)| configs.contains_key(address))
            .collect();
        for (address, &config) in &configs {
            let free_index = (0..MAX_NODES)
                .find(|index| !node_indices.values().any(|used_index| used_index == index))
                .expect("seven lists of nine nodes fit in a mask");
            let node_index = *node_indices.entry(address.clone()).or_insert(free_index);
            let node = match previous_nodes.get(&node_index) {
                Some(node) if node.config == *config => node.clone(),
                Some(_) | None => {
                    Arc::new(Node::spawn(node_index, config.clone(), self.context.clone()))
                }
            };
            self.node_pool.nodes.insert(node_index, node);
        }
        let build_node_set = |list: &NodeList| {
            let addresses = get_addresses(list);
            let nodes = addresses.iter().map(|address| node_indices[address]).collect();
            NodeSet { id: compute_set_id(&addresses), nodes }
        };
        let node_sets: Vec<_> = node_lists.iter().map(build_node_set).collect();
        self.context.run_ids.lock().node_sets = node_sets.iter().map(|set| set.nodes).collect();
        self.membership.set_node_sets(node_sets);
        self.node_lists = node_lists;
    }

    /// Polls every node, sends the resulting updates, and then publishes the node pool.
    async fn poll_nodes(&mut self) -> NodeStates {
        let announced_set_ids = self.membership.quorum.map(QuorumConfig::get_set_ids);
        let node_states = self.fetch_node_states(announced_set_ids).await;

        let updates = self.membership.handle_poll(&node_states, self.is_unused);
        self.node_pool.send_control_requests(
            updates.into_iter().map(|(index, update)| (index, ControlRequest::UpdateState(update))),
        );
        let is_quorum_announced =
            announced_set_ids == self.membership.quorum.map(QuorumConfig::get_set_ids);
        if self.node_lists.len() > 1
            && is_quorum_announced
            && self.membership.is_unanimous(&node_states)
        {
            let configured_list = self.node_lists.split_off(self.node_lists.len() - 1);
            self.set_node_lists(configured_list);
        }

        self.node_pool.quorum = self.membership.quorum;
        self.node_pool.max_ttl = self.max_ttl_tracker.configured_max_ttl;
        if let Some(node_time_micros) = node_states.get_median_clock_micros() {
            self.node_pool.clock_sample =
                Some(ClockSample { node_time_micros, sampled_at: Instant::now() });
        }
        self.node_pool_sender.send_replace(Arc::new(self.node_pool.clone()));
        node_states
    }

    async fn fetch_node_states(&self, set_ids: Option<[NodeSetId; 2]>) -> NodeStates {
        let request = ControlRequest::PollState {
            set_ids,
            max_ttl: self.max_ttl_tracker.get_effective_max_ttl(),
            recovery_nonce: fastrand::u64(1..),
        };
        let requests = self.node_pool.get_all_nodes().iter().map(|index| (index, request));
        let mut replies = self.node_pool.send_control_requests(requests);
        let mut node_states = NodeStates::default();
        while let Some(NodeReply { node_index, reply }) = replies.recv().await {
            if let Some(state) = codec::decode_node_state(reply) {
                node_states.0.insert(node_index, state);
            }
        }
        node_states
    }
}

fn get_addresses(node_list: &[NodeConfig]) -> BTreeSet<String> {
    node_list.iter().map(NodeConfig::get_address).collect()
}

/// Returns 44 bits of a hash of `addresses`, followed by 4 bits for their count. Lua represents these
/// 48 bits exactly. The id is stored in the nodes, so the computation must never change.
fn compute_set_id(addresses: &BTreeSet<String>) -> NodeSetId {
    let digest = Sha256::digest(addresses.iter().cloned().collect::<Vec<_>>().join(" "));
    let digest_prefix = u64::from_be_bytes(*digest.first_chunk().expect("a digest has 32 bytes"));
    digest_prefix >> 20 << 4 | addresses.len() as u64
}
