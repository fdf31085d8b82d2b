//! The arithmetic of each algorithm, on one key with a simulated clock.

use std::sync::Arc;
use std::time::Duration;

use proptest::prelude::*;
use sluice_policy::Rate;
use sluice_test_support::build_proptest_config;

use super::{Counter, DESCRIPTORS};
use crate::clock::Micros;
use crate::concurrency;
use crate::fixtures::{RATE_ALGORITHMS, SECOND, assert_within_limit, compile_rate, generate_rates};

/// One counter, and a clock that the test advances.
struct CounterFixture {
    rate: Arc<Rate>,
    counter: Counter,
    now: Micros,
}

impl CounterFixture {
    fn new(rule_fields: &str) -> Self {
        Self::from_rate(compile_rate(rule_fields))
    }

    fn from_rate(rate: Arc<Rate>) -> Self {
        Self { counter: Counter::new(&rate, 0), rate, now: 0 }
    }

    /// Returns the wait of a request at `now`, if it is admitted.
    fn send_request(&mut self, now: Micros, max_wait_micros: Micros) -> Option<Micros> {
        let decision = self.counter.try_consume(&self.rate, 1, max_wait_micros, now);
        decision.is_admitted.then_some(decision.status.wait_micros)
    }

    fn count_admitted(&mut self, times: impl IntoIterator<Item = Micros>) -> usize {
        times.into_iter().filter_map(|now| self.send_request(now, 0)).count()
    }

    /// After `idle_ms`, sends sequential requests, and asserts the wait of each in seconds.
    #[track_caller]
    fn assert_waits(&mut self, idle_ms: u64, expected_waits: &[f64]) -> &mut Self {
        self.now += idle_ms * 1000;
        for (index, expected) in expected_waits.iter().enumerate() {
            let wait_micros = self.send_request(self.now, Micros::MAX).unwrap();
            let actual = Duration::from_micros(wait_micros).as_secs_f64();
            assert!(
                (actual - expected).abs() < 1.1e-5,
                "request {index} waited {actual} s, expected {expected} s"
            );
            self.now += wait_micros;
        }
        self
    }

    fn update_rule(&mut self, rule_fields: &str) -> &mut Self {
        let old_rate = std::mem::replace(&mut self.rate, compile_rate(rule_fields));
        self.counter.apply_rate_change(&old_rate, &self.rate, self.now);
        self
    }
}

fn format_warm_up_rule(limit: u32, cold_factor: u32) -> String {
    format!("algorithm: WarmUp, limit: {limit}, coldFactor: {cold_factor}, warmUp: 4s, maxWait: 1m")
}

/// A key segment also names the algorithm's module in the script.
#[test]
fn each_algorithm_has_a_unique_key_segment() {
    let mut segments = std::collections::HashSet::from([concurrency::KEY_SEGMENT, "stock"]);
    for descriptor in DESCRIPTORS {
        assert!(
            segments.insert(descriptor.key_segment),
            "{} is used twice",
            descriptor.key_segment
        );
    }
}

/// The expected waits are calculated from the formulas of Guava's `SmoothWarmingUp`.
#[test]
fn warm_up_waits_match_guava() {
    let factor_3_waits = [0.0, 1.375, 1.125, 0.875, 0.625, 0.5, 0.5, 0.5];
    let factor_10_waits = [0.0, 1.7525, 1.2575, 0.7625, 0.30023, 0.2, 0.2, 0.2];
    let build_uniform_waits = |wait| [0.0, wait, wait, wait, wait, wait, wait, wait];
    CounterFixture::new(&format_warm_up_rule(2, 3))
        .assert_waits(0, &factor_3_waits)
        .assert_waits(4500, &factor_3_waits)
        .assert_waits(2500, &build_uniform_waits(0.5));
    CounterFixture::new(&format_warm_up_rule(5, 10))
        .assert_waits(0, &factor_10_waits)
        .assert_waits(4200, &factor_10_waits)
        .assert_waits(1200, &build_uniform_waits(0.2));
    CounterFixture::new(&format_warm_up_rule(5, 1))
        .assert_waits(0, &build_uniform_waits(0.2))
        .assert_waits(340, &build_uniform_waits(0.2));

    let doubled_rate_waits =
        [0.0, 0.71875, 0.65625, 0.59375, 0.53125, 0.46875, 0.40625, 0.34375, 0.28125, 0.25, 0.25];
    CounterFixture::new(&format_warm_up_rule(2, 3))
        .assert_waits(0, &factor_3_waits)
        .assert_waits(4500, &factor_3_waits[..3])
        .update_rule(&format_warm_up_rule(4, 3))
        .assert_waits(0, &[0.875, 0.34375, 0.28125, 0.25, 0.25])
        .assert_waits(4250, &doubled_rate_waits);

    let doubled_rate_waits =
        [0.0, 0.93812, 0.81437, 0.69063, 0.56688, 0.44312, 0.31938, 0.19562, 0.1046, 0.1, 0.1];
    CounterFixture::new(&format_warm_up_rule(5, 10))
        .assert_waits(0, &factor_10_waits)
        .assert_waits(4200, &factor_10_waits[..3])
        .update_rule(&format_warm_up_rule(10, 10))
        .assert_waits(0, &[0.7625, 0.19562, 0.1046, 0.1, 0.1])
        .assert_waits(4100, &doubled_rate_waits);
}

/// nginx's `burst=B nodelay` is a bucket of B + 1, and its `burst=B` is a queue of B.
#[test]
fn bucket_decisions_match_nginx() {
    let times = [0, 0, 0, 1000, 2000, 600_000];
    assert_eq!(CounterFixture::new("limit: 2, burst: 2").count_admitted(times), 3);
    assert_eq!(CounterFixture::new("limit: 1000, burst: 2").count_admitted([0, 100_000]), 2);
    assert_eq!(CounterFixture::new("limit: 1, window: 1m").count_admitted([0, 100_000]), 1);

    let mut delaying = CounterFixture::new("limit: 30, window: 1m, burst: 2");
    assert_eq!(
        [0; 4].map(|now| delaying.send_request(now, 2 * SECOND)),
        [Some(0), Some(0), Some(2 * SECOND), None]
    );
    for queue_length in 0..3 {
        let mut leaky = CounterFixture::new("algorithm: LeakyBucket, limit: 2");
        let waits: Vec<_> =
            std::iter::from_fn(|| leaky.send_request(0, queue_length * SECOND / 2)).collect();
        let expected: Vec<_> = (0..=queue_length).map(|position| position * SECOND / 2).collect();
        assert_eq!(waits, expected);
    }
    let mut paced = CounterFixture::new("algorithm: LeakyBucket, limit: 40");
    assert_eq!(paced.assert_waits(0, &[0.0]).assert_waits(0, &[0.025; 79]).now, 1_975_000);
}

#[test]
fn frequent_rejections_do_not_stop_the_refill() {
    let every_millisecond = (0..=3_600_000).map(|millis| millis * 1000);
    assert_eq!(CounterFixture::new("limit: 1, window: 1h").count_admitted(every_millisecond), 2);
    let every_second = (0..=61).map(|seconds| seconds * SECOND);
    assert_eq!(CounterFixture::new("limit: 10, window: 30s").count_admitted(every_second), 30);
}

#[test]
fn high_rates_that_do_not_divide_a_millisecond_are_exact() {
    for limit in [1700, 2300, 333_333] {
        let mut fixture = CounterFixture::new(&format!("limit: {limit}, burst: 2"));
        assert_eq!(fixture.count_admitted(0..=SECOND), limit + 2);
    }
}

#[test]
fn a_backward_clock_step_refills_nothing() {
    for rule in [
        "limit: 2, burst: 4",
        "limit: 4, algorithm: FixedWindow",
        "limit: 4, algorithm: SlidingWindow",
    ] {
        let times = [20, 20, 20, 10, 20, 10, 20].map(|seconds| seconds * SECOND);
        assert_eq!(CounterFixture::new(rule).count_admitted(times), 4, "{rule}");
    }
}

#[test]
fn a_rate_change_keeps_the_proportion_of_a_bucket_and_the_count_of_a_window() {
    for (algorithm, new_fields, expected_remaining) in [
        ("TokenBucket", "limit: 200", 80),
        ("TokenBucket", "limit: 20", 8),
        ("FixedWindow", "limit: 70", 10),
        ("SlidingWindow", "limit: 20", 0),
        ("FixedWindow", "limit: 100, window: 1h", 40),
    ] {
        let mut fixture = CounterFixture::new(&format!("algorithm: {algorithm}, limit: 100"));
        fixture.count_admitted([0; 60]);
        fixture.update_rule(&format!("algorithm: {algorithm}, {new_fields}"));
        assert_eq!(fixture.count_admitted([0; 300]), expected_remaining, "{new_fields}");
    }
}

#[test]
fn a_fixed_window_resets_at_its_boundary_and_a_sliding_window_does_not() {
    let times_around_boundary = [[299 * SECOND; 9], [300 * SECOND; 9]].concat();
    for (algorithm, expected_count) in [("FixedWindow", 10), ("SlidingWindow", 5)] {
        let mut fixture =
            CounterFixture::new(&format!("algorithm: {algorithm}, limit: 5, window: 5m"));
        assert_eq!(fixture.count_admitted(times_around_boundary.clone()), expected_count);
    }
}

proptest! {
    #![proptest_config(build_proptest_config(400))]

    #[test]
    fn no_algorithm_exceeds_its_limit_and_start_times_are_in_order(
        rate in generate_rates(RATE_ALGORITHMS),
        max_wait_micros in prop_oneof![Just(0), 0..5 * SECOND],
        gaps in prop::collection::vec(prop_oneof![4 => 0..3u64, 1 => 0..SECOND], 1..300),
    ) {
        let mut fixture = CounterFixture::from_rate(rate);
        let arrival_times = gaps.iter().scan(0, |now, gap| { *now += gap; Some(*now) });
        let mut start_times: Vec<_> =
            arrival_times.filter_map(|now| Some(now + fixture.send_request(now, max_wait_micros)?)).collect();
        prop_assert!(start_times.is_sorted());
        assert_within_limit(&fixture.rate, &mut start_times);
    }

    #[test]
    fn a_retry_after_the_reported_wait_is_admitted(
        rate in generate_rates(RATE_ALGORITHMS),
        now in 0..100 * SECOND,
    ) {
        let mut counter = Counter::new(&rate, now);
        counter.try_consume(&rate, rate.burst().into(), 0, now);
        let wait_micros = counter.try_consume(&rate, 1, 0, now).status.wait_micros;
        prop_assert!(!counter.try_consume(&rate, 1, 0, now + wait_micros - 1).is_admitted);
        prop_assert!(counter.try_consume(&rate, 1, 0, now + wait_micros).is_admitted);
    }

    #[test]
    fn the_warm_up_duration_is_independent_of_request_costs(
        cold_factor in prop::sample::select(vec![3, 7, 9]),
        costs in prop::collection::vec(1..20u64, 100),
    ) {
        let rate = compile_rate(&format_warm_up_rule(10, cold_factor));
        let mut counter = Counter::new(&rate, 0);
        let mut permits_above_threshold = u64::from(80 / (1 + cold_factor));
        for cost in costs {
            let cost = cost.min(permits_above_threshold);
            permits_above_threshold -= cost;
            counter.try_consume(&rate, cost, Micros::MAX, 0);
        }
        prop_assert!(counter.try_consume(&rate, 1, 0, 0).status.wait_micros.abs_diff(4 * SECOND) <= 2);
    }
}
