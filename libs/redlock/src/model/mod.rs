//! Model checking of every interleaving of messages, faults and time, within small bounds.
//!
//! The model reimplements no part of the protocol. Its clients are the state machines in `protocol`, and
//! its nodes are the scripts in `lua/`, which a real Redis runs.

mod actions;
mod node_simulator;
mod state;
mod system_model;

use node_simulator::Mutation;
use stateright::{Checker, Expectation, HasDiscoveries, Model};
use system_model::{Scenario, SystemModel};

use crate::Access;

const MUTEX: Access = Access::Exclusive { permits: 1 };
const SEMAPHORE: Access = Access::Exclusive { permits: 2 };

/// Two clients make one attempt each, while one node loses its data and is readmitted.
const RESTART: Scenario = Scenario {
    rack_sizes: &[1, 1, 1],
    old_racks: 0..3,
    new_racks: 0..3,
    clients: &[MUTEX, MUTEX],
    max_restarts: 1,
    is_exhaustive: true,
    max_renewals: 0,
    mutation: None,
};

/// One client replaces a node, and the other client keeps the old configuration.
const RECONFIGURATION: Scenario = Scenario {
    rack_sizes: &[1; 4],
    new_racks: 1..4,
    max_restarts: 0,
    is_exhaustive: false,
    ..RESTART
};

/// Returns the names of the violated safety properties. Without a mutation, also asserts that every
/// reachability property is reached, so that the scenario is not vacuous.
fn find_violated_properties(scenario: Scenario) -> Vec<&'static str> {
    let has_mutation = scenario.mutation.is_some();
    let mut builder = SystemModel::new(scenario).checker();
    if has_mutation {
        builder = builder.finish_when(HasDiscoveries::AnyFailures);
    }
    let checker = builder.spawn_dfs().join();
    eprintln!("{} states", checker.unique_state_count());
    let mut violated_properties = Vec::new();
    for property in checker.model().properties() {
        match (property.expectation, checker.discovery(property.name)) {
            (Expectation::Always, Some(path)) => {
                eprintln!("{}: {:?}", property.name, path.into_actions());
                violated_properties.push(property.name);
            }
            (Expectation::Sometimes, None) => {
                assert!(has_mutation, "no state satisfies: {}", property.name);
            }
            _ => {}
        }
    }
    violated_properties
}

#[track_caller]
fn assert_safe(scenario: Scenario) {
    assert_eq!(find_violated_properties(scenario), [""; 0]);
}

#[test]
fn three_nodes_are_safe_through_a_restart_and_a_renewal() {
    assert_safe(Scenario { max_renewals: 1, ..RESTART });
}

#[test]
fn five_nodes_are_safe_through_two_restarts() {
    assert_safe(Scenario {
        rack_sizes: &[1; 5],
        old_racks: 0..5,
        new_racks: 0..5,
        max_restarts: 2,
        is_exhaustive: false,
        ..RESTART
    });
}

#[test]
fn five_nodes_are_safe_when_up_to_four_restart() {
    assert_safe(Scenario {
        rack_sizes: &[2, 1, 2],
        max_restarts: 2,
        is_exhaustive: false,
        ..RESTART
    });
}

#[test]
fn readers_and_semaphores_are_safe() {
    let without_restart = Scenario { max_restarts: 0, ..RESTART };
    let readers_and_writer = &[Access::Shared, Access::Shared, MUTEX];
    assert_safe(Scenario { clients: readers_and_writer, ..without_restart.clone() });
    assert_safe(Scenario { clients: &[SEMAPHORE; 3], ..without_restart });
    assert_safe(Scenario { clients: &[Access::Shared, MUTEX], ..RESTART });
}

#[test]
fn one_of_three_nodes_is_safely_replaced() {
    assert_safe(RECONFIGURATION);
}

#[test]
fn a_lease_is_safely_renewed_onto_new_nodes() {
    assert_safe(Scenario {
        rack_sizes: &[3, 3],
        old_racks: 0..1,
        new_racks: 1..2,
        is_exhaustive: true,
        max_renewals: 2,
        ..RECONFIGURATION
    });
}

#[test]
fn nodes_are_safely_replaced_while_some_restart() {
    assert_safe(Scenario {
        rack_sizes: &[2, 1, 2],
        old_racks: 0..2,
        new_racks: 1..3,
        max_restarts: 1,
        ..RECONFIGURATION
    });
}

#[test]
fn all_three_nodes_are_safely_replaced() {
    assert_safe(Scenario { rack_sizes: &[1, 1, 1, 3], new_racks: 3..4, ..RECONFIGURATION });
}

#[test]
fn three_nodes_safely_become_five() {
    assert_safe(Scenario { rack_sizes: &[1, 1, 1, 2], new_racks: 0..4, ..RECONFIGURATION });
}

#[test]
fn two_of_five_nodes_are_safely_replaced() {
    assert_safe(Scenario { rack_sizes: &[2, 1, 2, 2], new_racks: 1..4, ..RECONFIGURATION });
}

#[test]
fn removing_any_safeguard_from_the_scripts_violates_a_property() {
    let token_floor_check = "if tonumber(token_floor) > read_number(field)";
    let term_check = "and (required_new_set == old_set or required_new_set == new_set)";
    for (scenario, original, replacement) in [
        // Admission, its delay, and its token floor.
        (RESTART, "node_state[1] == run_id", "true"),
        (RESTART, r#"get_elapsed("joining-since")"#, "1e12"),
        (RESTART, token_floor_check, "if false"),
        // The second round, and the rejection of a low token that triggers it.
        (RESTART, "if token > max_token then", "if opcode == ACQUIRE then"),
        (RESTART, "(token <= max_token or", "(false or"),
        // The joint term, its delay, and the token floor that the new set inherits.
        (RECONFIGURATION, term_check, ""),
        (RECONFIGURATION, r#"get_elapsed("term-since")"#, "1e12"),
        (RECONFIGURATION, token_floor_check, "if false"),
    ] {
        let mutation = Some(Mutation { original, replacement });
        let violated_properties = find_violated_properties(Scenario { mutation, ..scenario });
        assert!(!violated_properties.is_empty(), "no violation without {original}");
    }
}
