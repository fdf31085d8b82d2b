//! The bounds, the eviction and the sweep of the local store, with one shard and with several.

use std::sync::Arc;

use proptest::prelude::*;
use sluice_policy::Rate;
use sluice_policy::request::KeyDigest;
use sluice_test_support::build_proptest_config;

use super::{LocalRequest, LocalStore, SHARD_COUNT, SWEEP_STEP_SIZE};
use crate::clock::Micros;
use crate::counter::{CounterId, RuleId};
use crate::fixtures::{SECOND, compile_rate};

/// The time in which a rule of 5 a minute refills one token.
const TOKEN_INTERVAL: Micros = 12 * SECOND;

struct TestRule {
    id: RuleId,
    rate: Arc<Rate>,
}

impl TestRule {
    /// Creates a rule that admits 5 requests a minute.
    fn new(id: RuleId, algorithm: &str) -> Self {
        Self { id, rate: compile_rate(&format!("algorithm: {algorithm}, limit: 5, window: 1m")) }
    }

    /// Requests one token for `key`, and returns whether it is admitted.
    fn try_consume(&self, store: &LocalStore, key: usize, now: Micros) -> bool {
        let counter_id =
            CounterId { rule_id: self.id, key: KeyDigest::from_parts([key.to_be_bytes()]) };
        let request = LocalRequest {
            counter_id,
            rate: &self.rate,
            cost: 1,
            max_wait_micros: 0,
            pod_count: 1,
        };
        store.lock_shard(counter_id).try_consume(&request, now).is_admitted
    }
}

fn run_sweep(store: &LocalStore, now: Micros) {
    let mut sweep = store.start_sweep();
    while !sweep.is_finished() {
        sweep.run_step(|| now);
    }
}

#[test]
fn a_flood_of_keys_resets_no_throttled_key_and_does_not_affect_other_rules() {
    for algorithm in ["TokenBucket", "FixedWindow", "SlidingWindow"] {
        for shard_count in [1, SHARD_COUNT] {
            let store = LocalStore::new(shard_count, 1000 / shard_count);
            let flooded_rule = TestRule::new(0, algorithm);
            let other_rule = TestRule::new(1, algorithm);
            while flooded_rule.try_consume(&store, 0, 0) {}
            for key in 1..20_000 {
                flooded_rule.try_consume(&store, key, 0);
                assert!(store.count_keys() <= 1000);
            }
            assert!(!flooded_rule.try_consume(&store, 0, 0), "{algorithm}");
            assert!((0..5).all(|_| other_rule.try_consume(&store, 0, 0)));
        }
    }
}

#[test]
fn the_sweep_removes_counters_that_have_refilled() {
    for shard_count in [1, SHARD_COUNT] {
        let store = LocalStore::new(shard_count, 1000);
        let rule = TestRule::new(0, "TokenBucket");
        assert!((0..500).all(|key| rule.try_consume(&store, key, 0)));
        run_sweep(&store, TOKEN_INTERVAL - 1);
        assert_eq!(store.count_keys(), 500);
        run_sweep(&store, TOKEN_INTERVAL);
        assert_eq!(store.count_keys(), 0);
        assert_eq!(store.count_evicted_keys(), 0);
    }
}

#[test]
fn a_sweep_step_is_bounded_and_keeps_counters_that_are_used_between_steps() {
    let store = LocalStore::new(1, usize::MAX);
    let rules = [0, 1].map(|id| TestRule::new(id, "TokenBucket"));
    let keys_per_rule = SWEEP_STEP_SIZE * 3 / 2;
    for rule in &rules {
        assert!((0..keys_per_rule).all(|key| rule.try_consume(&store, key, 0)));
    }

    let mut sweep = store.start_sweep();
    let mut step_count = 0;
    while !sweep.is_finished() {
        let previous_key_count = store.count_keys();
        sweep.run_step(|| TOKEN_INTERVAL);
        assert!(previous_key_count - store.count_keys() <= SWEEP_STEP_SIZE);
        for rule in &rules {
            assert!(rule.try_consume(&store, step_count, TOKEN_INTERVAL));
            assert!(rule.try_consume(&store, keys_per_rule + step_count, TOKEN_INTERVAL));
        }
        step_count += 1;
    }
    assert!((3..=4).contains(&step_count), "the sweep took {step_count} steps");
    assert_eq!(store.count_keys(), step_count * 2 * rules.len());
}

#[test]
fn a_rule_can_be_removed_during_a_sweep() {
    let store = LocalStore::new(2, usize::MAX);
    let rule = TestRule::new(0, "TokenBucket");
    assert!((0..SWEEP_STEP_SIZE * 4).all(|key| rule.try_consume(&store, key, 0)));
    let mut sweep = store.start_sweep();
    sweep.run_step(|| 0);
    store.remove_rule(rule.id);
    while !sweep.is_finished() {
        sweep.run_step(|| 0);
    }
    assert_eq!(store.count_keys(), 0);
}

#[test]
fn keys_are_spread_evenly_over_the_shards() {
    let store = LocalStore::default();
    let rule = TestRule::new(0, "TokenBucket");
    assert!((0..SHARD_COUNT * 1000).all(|key| rule.try_consume(&store, key, 0)));
    for shard in &store.shards {
        let key_count = shard.0.lock().key_count();
        assert!(
            (750..1250).contains(&key_count),
            "a shard has {key_count} keys, expected about 1000"
        );
    }
}

proptest! {
    #![proptest_config(build_proptest_config(256))]

    #[test]
    fn no_key_exceeds_its_limit_at_any_store_capacity(
        shard_count in prop_oneof![Just(1), 2..4usize],
        max_keys_per_shard in 1..8usize,
        requests in prop::collection::vec((0..12usize, 0..500_000u64), 1..400),
    ) {
        let rule = TestRule::new(0, "TokenBucket");
        let store = LocalStore::new(shard_count, max_keys_per_shard);
        let mut now = 0;
        let mut admitted_counts = [0; 12];
        for (key, gap) in requests {
            now += gap;
            run_sweep(&store, now);
            admitted_counts[key] += u64::from(rule.try_consume(&store, key, now));
            prop_assert!(admitted_counts[key] <= 5 + now / TOKEN_INTERVAL);
        }
    }
}

#[test]
fn an_eviction_floor_expires_even_if_its_usage_is_above_the_slowest_override() {
    for algorithm in ["TokenBucket", "FixedWindow", "SlidingWindow"] {
        let store = LocalStore::new(1, 100);
        let rule = TestRule::new(0, algorithm);
        let rate = compile_rate(&format!("algorithm: {algorithm}, limit: 1, window: 1m"));
        let slow_override = TestRule { id: rule.id, rate };
        assert!(slow_override.try_consume(&store, 0, 0));
        for key in 1..100 {
            assert!((0..3).all(|_| rule.try_consume(&store, key, 0)));
        }
        assert!(store.count_evicted_keys() > 0);

        let later = 3600 * SECOND;
        run_sweep(&store, later);
        assert_eq!(store.count_keys(), 0, "{algorithm}");
        assert!((0..5).all(|_| rule.try_consume(&store, 1000, later)), "{algorithm}");
    }
}
