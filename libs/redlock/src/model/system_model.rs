//! The transitions and properties of the modeled system. Any message may be delayed or lost.

use std::ops::Range;
use std::time::Duration;

use parking_lot::Mutex;
use stateright::{Model, Property};

use super::node_simulator::{LEASE_TTL, LOCK_KEY, Message, Mutation, NodeDataId, NodeSimulator};
use super::state::{Action, ClientState, LeaseState, OperationKind, PendingOperation, SystemState};
use crate::codec::{self, ControlRequest, LockOperation};
use crate::protocol::acquire::{AcquireOperation, AcquireResult};
use crate::protocol::membership::{Membership, NodeUpdate};
use crate::protocol::node_recovery::{NodeState, NodeStates};
use crate::protocol::quorum::{NodeIndex, NodeMask, NodeSet, NodeSetId, QuorumConfig};
use crate::protocol::renewal::{RenewOperation, RenewResult};
use crate::protocol::{Access, LockAttemptId, LockCommand, QuorumOperation, Reply, Transition};

/// The age at which a lease expires and a pending operation is abandoned.
const EXPIRY_TICKS: u8 = 2;
/// Proposed tokens are multiples of this, so any other token came from the second round.
const PROPOSAL_STEP: u64 = 10;

/// The bounds of one model check.
#[derive(Clone)]
pub struct Scenario {
    /// The number of nodes in each rack. The nodes of a rack receive a message together and fail together,
    /// which keeps the larger scenarios tractable.
    pub rack_sizes: &'static [usize],
    /// The racks that vote initially.
    pub old_racks: Range<usize>,
    /// The racks that the last client is configured with.
    pub new_racks: Range<usize>,
    /// The access mode of each client. Each makes one attempt. Their clocks are skewed, so a later
    /// attempt may propose a lower token.
    pub clients: &'static [Access],
    pub max_restarts: u8,
    /// If false, no lease is released, a node restarts only empty, no other action occurs between a poll
    /// and its updates, and an operation either completes within its tick or never completes.
    pub is_exhaustive: bool,
    /// The limit on renewals by the last client.
    pub max_renewals: u8,
    pub mutation: Option<Mutation>,
}

pub struct SystemModel {
    pub scenario: Scenario,
    pub racks: Vec<NodeMask>,
    pub old_set: NodeSet,
    pub new_set: NodeSet,
    simulator: Mutex<NodeSimulator>,
    /// The data of a node that is admitted and has never held a lock.
    initial_snapshot: NodeDataId,
}

impl SystemModel {
    pub fn new(scenario: Scenario) -> Self {
        let mut node_indices = 0..;
        let racks: Vec<NodeMask> = scenario
            .rack_sizes
            .iter()
            .map(|rack_size| node_indices.by_ref().take(*rack_size).collect())
            .collect();
        let build_node_set = |range: &Range<usize>| {
            let nodes: NodeMask =
                racks[range.clone()].iter().flat_map(|rack| rack.iter()).collect();
            let id = (range.start * 8 + range.end) as u64 * 16 + u64::from(nodes.len());
            NodeSet { id, nodes }
        };
        let mut model = Self {
            old_set: build_node_set(&scenario.old_racks),
            new_set: build_node_set(&scenario.new_racks),
            simulator: Mutex::new(NodeSimulator::start(scenario.mutation)),
            initial_snapshot: NodeDataId::default(),
            scenario,
            racks,
        };
        model.initial_snapshot = model.build_initial_state().nodes[0];
        model
    }

    pub fn get_last_client(&self) -> usize {
        self.scenario.clients.len() - 1
    }

    /// Returns the state in which the protocol has initialized every node, and nothing else has happened.
    fn build_initial_state(&self) -> SystemState {
        let mut state = SystemState {
            nodes: vec![NodeDataId::default(); self.scenario.rack_sizes.iter().sum()],
            clients: vec![ClientState::default(); self.scenario.clients.len()],
            membership: Membership::default(),
            pending_updates: Vec::new(),
            restart_count: 0,
            renewal_count: 0,
            has_token_regression: false,
        };
        state.membership.set_node_sets(vec![self.old_set, self.new_set]);
        for _ in 0..2 {
            let node_states = self.poll_nodes(&mut state, NodeMask::default());
            for (node_index, update) in state.membership.handle_poll(&node_states, true) {
                // With a token floor from the clocks, the nodes would reject every proposed token.
                self.send_update(&mut state, node_index, NodeUpdate { token_floor: 0, ..update });
            }
        }
        state
    }

    fn send_message(
        &self,
        state: &mut SystemState,
        node_index: NodeIndex,
        message: Message,
    ) -> redis::Value {
        let (next_node, reply) =
            self.simulator.lock().handle_message(state.nodes[node_index], message);
        state.nodes[node_index] = next_node;
        reply
    }

    fn send_update(&self, state: &mut SystemState, node_index: NodeIndex, update: NodeUpdate) {
        self.send_message(state, node_index, Message::Control(ControlRequest::UpdateState(update)));
    }

    fn send_lock_operation(
        &self,
        state: &mut SystemState,
        node_index: NodeIndex,
        operation: LockOperation,
    ) -> Reply {
        let value = self.send_message(state, node_index, Message::Lock(operation));
        codec::decode_replies(&value).next().unwrap()
    }

    fn build_lock_operation(
        &self,
        state: &SystemState,
        client: usize,
        command: LockCommand,
        set_ids: [NodeSetId; 2],
    ) -> LockOperation {
        let attempt = LockAttemptId {
            key: LOCK_KEY,
            id: client as u64 + 1,
            access: self.scenario.clients[client],
            slot: state.clients[client].slot,
        };
        LockOperation { attempt, command, set_ids }
    }

    fn poll_nodes(&self, state: &mut SystemState, unreachable_nodes: NodeMask) -> NodeStates {
        let message = Message::Control(ControlRequest::PollState {
            set_ids: state.membership.quorum.map(QuorumConfig::get_set_ids),
            max_ttl: LEASE_TTL,
            recovery_nonce: u64::from(state.restart_count) + 1,
        });
        // This encodes the protocol's assumption that no token is far ahead of the clocks.
        let max_token = state.clients.iter().filter_map(|client| client.token).max().unwrap_or(0);
        let clock_micros = max_token - max_token % 100;
        let mut node_states = NodeStates::default();
        for node_index in ((self.old_set.nodes | self.new_set.nodes) - unreachable_nodes).iter() {
            let reply = self.send_message(state, node_index, message);
            let node_state = NodeState {
                clock_micros,
                agreement_duration: Duration::MAX,
                idle_duration: Duration::ZERO,
                is_term_in_use: false,
                ..codec::decode_node_state(reply).unwrap()
            };
            node_states.0.insert(node_index, node_state);
        }
        node_states
    }

    fn start_acquire(&self, state: &mut SystemState, client: usize, slot: u16) -> Option<()> {
        let quorum = if client == self.get_last_client() {
            state.membership.quorum?
        } else {
            QuorumConfig::from_single_set(self.old_set)
        };
        let proposed_token = PROPOSAL_STEP * (self.scenario.clients.len() - client) as u64;
        let acquire = AcquireOperation::new(quorum, LEASE_TTL, 1, proposed_token);
        let operation = Some(PendingOperation {
            round: acquire.get_first_round(),
            kind: OperationKind::Acquire(acquire),
            set_ids: quorum.get_set_ids(),
            age_ticks: 0,
        });
        state.clients[client] =
            ClientState { slot, has_attempted: true, operation, ..ClientState::default() };
        Some(())
    }

    fn start_renewal(&self, state: &mut SystemState) -> Option<()> {
        let quorum = state.membership.quorum?;
        let client_state = &mut state.clients[self.get_last_client()];
        let renewal = RenewOperation::new(quorum, client_state.lease?.set_ids, LEASE_TTL);
        client_state.operation = Some(PendingOperation {
            round: renewal.get_first_round(),
            kind: OperationKind::Renew(renewal),
            set_ids: quorum.get_set_ids(),
            age_ticks: 0,
        });
        state.renewal_count += 1;
        Some(())
    }

    /// Gives the client's pending operation one reply from each node of `rack`. If `is_dropped`, the nodes
    /// do not receive the command, and each reply is `Unavailable`.
    fn deliver_command(
        &self,
        state: &mut SystemState,
        client: usize,
        rack: usize,
        is_dropped: bool,
    ) {
        let mut pending = state.clients[client].operation.take().unwrap();
        let command = pending.round.command;
        let operation = self.build_lock_operation(state, client, command, pending.set_ids);
        let lease = LeaseState { age_ticks: pending.age_ticks, set_ids: pending.set_ids };
        for node_index in (self.racks[rack] & pending.round.nodes).iter() {
            pending.round.nodes.remove(node_index);
            let reply = if is_dropped {
                Reply::Unavailable
            } else {
                self.send_lock_operation(state, node_index, operation)
            };
            // An acquire that a node does not grant has the same consequences as one that never arrives.
            if !self.scenario.is_exhaustive
                && matches!(command, LockCommand::Acquire { .. })
                && matches!(reply, Reply::Denied { .. } | Reply::Unavailable)
            {
                return;
            }
            pending.round = match &mut pending.kind {
                OperationKind::Acquire(acquire) => match acquire.handle_reply(node_index, reply) {
                    Transition::Pending => continue,
                    Transition::Broadcast(next_round) => next_round,
                    Transition::Done(AcquireResult::Acquired { token, .. }) => {
                        self.record_grant(state, client, token, lease);
                        return;
                    }
                    Transition::Done(AcquireResult::Failed(_)) => return,
                },
                OperationKind::Renew(renewal) => match renewal.handle_reply(node_index, reply) {
                    Transition::Pending => continue,
                    Transition::Broadcast(next_round) => next_round,
                    Transition::Done(RenewResult::Renewed { .. }) => {
                        state.clients[client].lease = Some(lease);
                        return;
                    }
                    Transition::Done(RenewResult::Lost | RenewResult::NoQuorum) => return,
                },
            };
            // A new round has started, so the remaining replies of the previous round are irrelevant.
            break;
        }
        state.clients[client].operation = Some(pending);
    }

    fn record_grant(&self, state: &mut SystemState, client: usize, token: u64, lease: LeaseState) {
        state.has_token_regression |= (0..state.clients.len())
            .filter(|other_client| self.has_conflict(state, client, *other_client))
            .filter_map(|other_client| state.clients[other_client].token)
            .any(|earlier_token| earlier_token >= token);
        state.clients[client].token = Some(token);
        state.clients[client].lease = Some(lease);
    }

    fn release_lease(&self, state: &mut SystemState, client: usize) -> Option<()> {
        let set_ids = state.clients[client].lease.take()?.set_ids;
        let operation = self.build_lock_operation(state, client, LockCommand::Release, set_ids);
        for node_index in 0..state.nodes.len() {
            self.send_lock_operation(state, node_index, operation);
        }
        Some(())
    }

    fn deliver_updates(&self, state: &mut SystemState, only_rack: Option<usize>) {
        for (node_index, update) in std::mem::take(&mut state.pending_updates) {
            if only_rack.is_none_or(|rack| self.racks[rack].contains(node_index)) {
                self.send_update(state, node_index, update);
            }
        }
    }

    fn restart_rack(&self, state: &mut SystemState, rack: usize, has_old_snapshot: bool) {
        let snapshot = if has_old_snapshot { self.initial_snapshot } else { NodeDataId::default() };
        for node_index in self.racks[rack].iter() {
            let node = &mut state.nodes[node_index];
            *node = self.simulator.lock().restart_node(*node, snapshot);
        }
        state.restart_count += 1;
    }

    fn advance_time(&self, state: &mut SystemState) {
        for node in &mut state.nodes {
            *node = self.simulator.lock().advance_time(*node);
        }
        for client in &mut state.clients {
            if let Some(lease) = &mut client.lease {
                lease.age_ticks += 1;
            }
            if let Some(operation) = &mut client.operation {
                operation.age_ticks += 1;
            }
            let expired_lease = client.lease.take_if(|lease| lease.age_ticks == EXPIRY_TICKS);
            if expired_lease.is_some() || !self.scenario.is_exhaustive {
                client.operation = None;
            }
            client.operation.take_if(|operation| operation.age_ticks == EXPIRY_TICKS);
        }
    }

    /// Returns whether two clients must not hold leases at the same time.
    fn has_conflict(&self, state: &SystemState, client: usize, other_client: usize) -> bool {
        let is_reader = |index: usize| self.scenario.clients[index] == Access::Shared;
        client != other_client
            && !(is_reader(client) && is_reader(other_client))
            && state.clients[client].slot == state.clients[other_client].slot
    }

    fn has_conflicting_leases(&self, state: &SystemState) -> bool {
        let holders =
            (0..state.clients.len()).filter(|index| state.clients[*index].lease.is_some());
        holders.clone().any(|holder| {
            holders.clone().any(|other_holder| self.has_conflict(state, holder, other_holder))
        })
    }
}

impl Model for SystemModel {
    type State = SystemState;
    type Action = Action;

    fn init_states(&self) -> Vec<SystemState> {
        vec![self.build_initial_state()]
    }

    fn actions(&self, state: &SystemState, actions: &mut Vec<Action>) {
        self.collect_actions(state, actions);
    }

    fn next_state(&self, state: &SystemState, action: Action) -> Option<SystemState> {
        let mut state = state.clone();
        match action {
            Action::Acquire { client, slot } => self.start_acquire(&mut state, client, slot)?,
            Action::Renew => self.start_renewal(&mut state)?,
            Action::DeliverCommand { client, rack } => {
                self.deliver_command(&mut state, client, rack, false);
            }
            Action::DropCommand { rack } => {
                self.deliver_command(&mut state, self.get_last_client(), rack, true);
            }
            Action::Release { client } => self.release_lease(&mut state, client)?,
            Action::Poll { unreachable_rack } => {
                let unreachable_nodes = unreachable_rack.map_or_default(|rack| self.racks[rack]);
                let node_states = self.poll_nodes(&mut state, unreachable_nodes);
                state.pending_updates = state.membership.handle_poll(&node_states, false);
            }
            Action::DeliverUpdates { only_rack } => self.deliver_updates(&mut state, only_rack),
            Action::Restart { rack, has_old_snapshot } => {
                self.restart_rack(&mut state, rack, has_old_snapshot);
            }
            Action::Tick => {
                self.advance_time(&mut state);
                // The remaining time of a lease matters only to a renewal.
                if !self.scenario.is_exhaustive && self.scenario.max_renewals == 0 {
                    self.advance_time(&mut state);
                }
            }
        }
        // A violation needs a grant to every client, so the search stops after a failed attempt.
        (!state.clients.iter().any(ClientState::has_failed)).then_some(state)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::<Self>::always("no two valid leases conflict", |model, state| {
                !model.has_conflicting_leases(state)
            }),
            Property::<Self>::always("tokens only increase", |_, state| {
                !state.has_token_regression
            }),
            Property::<Self>::sometimes(
                "every client acquires the lock, and one needs the second round",
                |_, state| {
                    let mut tokens = state.clients.iter().map(|client| client.token);
                    tokens.clone().all(|token| token.is_some())
                        && tokens.any(|token| token.is_some_and(|token| token % PROPOSAL_STEP != 0))
                },
            ),
            Property::<Self>::sometimes("a node is readmitted", |model, state| {
                let mut updates = state.pending_updates.iter();
                model.scenario.max_restarts == 0
                    || updates.any(|(_, update)| update.admission_nonce.is_some())
            }),
            Property::<Self>::sometimes("the new set alone confirms a lease", |model, state| {
                let lease = state.clients[model.get_last_client()].lease;
                lease.is_some_and(|lease| lease.set_ids == [model.new_set.id; 2])
            }),
        ]
    }
}
