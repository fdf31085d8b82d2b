//! Lists the actions that are enabled in a state. The reductions here keep the state space tractable.

use super::state::{Action, PendingOperation, SystemState};
use super::system_model::SystemModel;
use crate::protocol::LockCommand;
use crate::protocol::quorum::NodeMask;

impl SystemModel {
    pub fn collect_actions(&self, state: &SystemState, actions: &mut Vec<Action>) {
        if state.clients.iter().all(|client| client.token.is_some()) {
            return;
        }
        self.collect_update_actions(state, actions);
        if !self.scenario.is_exhaustive && !actions.is_empty() {
            return;
        }
        for client in 0..state.clients.len() {
            self.collect_client_actions(state, client, actions);
        }
        if state.restart_count > 0 || self.old_set != self.new_set {
            actions.push(Action::Poll { unreachable_rack: None });
            for rack in 0..self.racks.len() {
                actions.push(Action::Poll { unreachable_rack: Some(rack) });
            }
        }
        if state.restart_count < self.scenario.max_restarts {
            self.collect_restart_actions(false, actions);
            if self.scenario.is_exhaustive {
                self.collect_restart_actions(true, actions);
            }
        }
        actions.push(Action::Tick);
    }

    fn collect_update_actions(&self, state: &SystemState, actions: &mut Vec<Action>) {
        let nodes: NodeMask = state.pending_updates.iter().map(|(index, _)| *index).collect();
        for rack in self.find_racks(nodes) {
            actions.push(Action::DeliverUpdates { only_rack: Some(rack) });
        }
        if nodes.len() > 1 {
            actions.push(Action::DeliverUpdates { only_rack: None });
        }
    }

    fn collect_client_actions(
        &self,
        state: &SystemState,
        client: usize,
        actions: &mut Vec<Action>,
    ) {
        let client_state = &state.clients[client];
        if let Some(operation) = &client_state.operation {
            self.collect_message_actions(client, operation, actions);
        } else if !client_state.has_attempted {
            for slot in 0..self.scenario.clients[client].get_slot_count() {
                actions.push(Action::Acquire { client, slot });
            }
        } else if client_state.lease.is_some() {
            if self.scenario.is_exhaustive {
                actions.push(Action::Release { client });
            }
            if client == self.get_last_client() && state.renewal_count < self.scenario.max_renewals
            {
                actions.push(Action::Renew);
            }
        }
    }

    fn collect_message_actions(
        &self,
        client: usize,
        operation: &PendingOperation,
        actions: &mut Vec<Action>,
    ) {
        // If the old racks are interchangeable, all majorities of the first client are equivalent.
        let is_symmetric = client == 0 && self.has_interchangeable_old_racks();
        for rack in self.find_racks(operation.round.nodes) {
            if !is_symmetric || rack <= self.scenario.old_racks.len() / 2 {
                actions.push(Action::DeliverCommand { client, rack });
            }
        }
        if matches!(operation.round.command, LockCommand::Extend { .. }) {
            for rack in self.find_racks(operation.round.nodes) {
                actions.push(Action::DropCommand { rack });
            }
        }
    }

    fn collect_restart_actions(&self, has_old_snapshot: bool, actions: &mut Vec<Action>) {
        for rack in 0..self.racks.len() {
            actions.push(Action::Restart { rack, has_old_snapshot });
        }
    }

    fn has_interchangeable_old_racks(&self) -> bool {
        let scenario = &self.scenario;
        let is_in_new_set = |rack| scenario.new_racks.contains(&rack);
        let mut old_racks = scenario.old_racks.clone();
        old_racks
            .all(|rack| scenario.rack_sizes[rack] == 1 && is_in_new_set(rack) == is_in_new_set(0))
    }

    /// Returns the racks that contain any of `nodes`.
    fn find_racks(&self, nodes: NodeMask) -> impl Iterator<Item = usize> {
        (0..self.racks.len()).filter(move |rack| !(self.racks[*rack] & nodes).is_empty())
    }
}
