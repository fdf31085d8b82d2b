//! The fault suite: clients acquire locks through three sidecars and five Redis nodes, while those
//! are killed, suspended, flushed and partitioned. The history of leases is then checked.
//!
//! `SLUICE_FAULT_SEED` seeds the faults and the requests, but not their interleaving.
//! `SLUICE_FAULT_CALLS` is the minimum number of responses before the test ends.

mod client;
mod history;
mod network;
mod testbed;

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use client::Workload;
use fastrand::Rng;
use testbed::{Fault, Testbed};

/// Each round injects every kind of fault once.
const MIN_ROUND_COUNT: usize = 4;

fn read_env_setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}

#[test]
fn no_two_leases_conflict_tokens_increase_and_availability_recovers_automatically() {
    let seed = read_env_setting("SLUICE_FAULT_SEED", 1);
    let min_response_count = read_env_setting("SLUICE_FAULT_CALLS", 10_000);
    let mut rng = Rng::with_seed(seed);
    let mut testbed = Testbed::start();
    let workload = Workload::start(testbed.api_addresses(), &mut rng);
    let mut fault_count = 0;
    for round in 1.. {
        let mut kinds = Fault::ALL;
        rng.shuffle(&mut kinds);
        for fault in kinds {
            testbed.inject_fault(fault, &mut rng);
            fault_count += 1;
            std::thread::sleep(Duration::from_millis(rng.u64(50..700)));
            // One time in three, the next fault is injected while this one is still active.
            if rng.u8(..3) > 0 {
                testbed.repair_faults();
            }
        }
        testbed.repair_faults();
        testbed.wait_until_available();
        if round % MIN_ROUND_COUNT == 2 {
            testbed.replace_node();
        }
        if round >= MIN_ROUND_COUNT && workload.response_count.load(Relaxed) >= min_response_count {
            break;
        }
    }
    let response_count = workload.response_count.load(Relaxed);
    let history = workload.stop();
    eprintln!(
        "seed {seed}: {fault_count} faults, {response_count} responses, {} leases",
        history.len()
    );
    assert!(
        history.len() as u64 > response_count / 20,
        "at most 5% of {response_count} responses granted a lease, too few for a meaningful check"
    );
    let violations = history::find_violations(history);
    assert!(
        violations.is_empty(),
        "{} violations; the first are {:#?}",
        violations.len(),
        &violations[..violations.len().min(3)]
    );
}
