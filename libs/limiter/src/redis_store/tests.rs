//! The real lease cache and the real script, in a real Redis, with a simulated clock.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use proptest::prelude::*;
use sluice_policy::request::KeyDigest;
use sluice_policy::{Rate, RateAlgorithm};
use sluice_test_support::{RedisServer, build_proptest_config, run_concurrently};

use super::batch::{BatchRequest, BatchResponse};
use super::lease_cache::LeaseCache;
use super::script::RATE_LIMIT_SCRIPT;
use crate::algorithm::{Counter, get_descriptor_index};
use crate::clock::Micros;
use crate::counter::Decision;
use crate::fixtures::{RATE_ALGORITHMS, SECOND, assert_within_limit, compile_rate, generate_rates};
use crate::rule_state::{CounterLimit, CounterRequest, LocalState, RuleState};

const START_TIME: Micros = 1_800_000_000 * SECOND;
const ONE_WAY_LATENCY: Micros = 250;
const POD_COUNT: usize = 3;

/// A prefix for the script that reads the time from a second argument, and expires keys by that time.
const FAKE_CLOCK_PREFIX: &str = r#"
    local real_redis = redis
    local fake_now = ARGV[2] + 0
    local redis = { call = function(command, key, value, _, ttl_ms)
        if command == "TIME" then return { 0, fake_now } end
        if command == "SET" then
            return real_redis.call("HSET", key, "value", value, "expires_at", fake_now + ttl_ms * 1000)
        end
        local stored = real_redis.call("HMGET", key, "value", "expires_at")
        return { stored[1] and stored[2] + 1000 > fake_now and stored[1] }
    end }
"#;

/// Runs the script with the fake clock, on an empty server.
struct ScriptRunner {
    connection: redis::Connection,
    script_hash: String,
    call_count: usize,
}

impl ScriptRunner {
    fn new(server: &RedisServer) -> Self {
        server.run_command::<()>("FLUSHALL");
        let mut connection = server.connect();
        let source = FAKE_CLOCK_PREFIX.to_owned() + RATE_LIMIT_SCRIPT.source();
        let script_hash = redis::Script::new(&source).load(&mut connection).unwrap();
        Self { connection, script_hash, call_count: 0 }
    }

    fn execute_batch(&mut self, batch: &BatchRequest<()>, now: Micros) -> BatchResponse {
        self.call_count += 1;
        let mut command = redis::cmd("EVALSHA");
        command.arg(&self.script_hash).arg(1).arg(batch.keys()).arg(batch.encode_input()).arg(now);
        batch.decode_reply(&command.query::<Vec<u8>>(&mut self.connection).unwrap()).unwrap()
    }

    /// Executes the pending batches of `cache` with no latency, and returns the decisions in order.
    fn flush_cache(&mut self, cache: &mut LeaseCache<()>, now: Micros) -> Vec<Decision> {
        let batches = cache.take_batches(false, now).into_iter();
        let complete_batch = |batch| {
            let response = self.execute_batch(&batch, now);
            cache.complete_batch(batch, Some(response), now)
        };
        batches.flat_map(complete_batch).map(|((), decisions)| decisions[0]).collect()
    }
}

fn create_rule() -> Arc<RuleState> {
    RuleState::new(&LocalState::new(), String::new(), KeyDigest::MISSING)
}

fn build_request<'a>(
    rule: &'a Arc<RuleState>,
    rate: &'a Arc<Rate>,
    max_wait_micros: Micros,
) -> CounterRequest<'a> {
    let limit = CounterLimit::Rate(rate);
    CounterRequest {
        rule,
        key: KeyDigest::MISSING,
        limit,
        cost: 1,
        max_wait_micros,
        allows_cache: true,
    }
}

/// One step of the comparison of Lua with Rust.
#[derive(Debug)]
struct ComparisonStep {
    clock_step: i64,
    cost: u32,
    request_count: usize,
    max_wait_micros: Micros,
    is_refunded: bool,
    new_rate: Option<Arc<Rate>>,
}

prop_compose! {
    fn generate_steps(algorithms: &'static [&'static str])(
        clock_step in prop_oneof![-1000..1000i64, 0..3_000_000i64],
        cost in 1..4u32,
        request_count in 1..6usize,
        max_wait_micros in prop_oneof![Just(0), 0..5 * SECOND],
        is_refunded in any::<bool>(),
        new_rate in prop::option::weighted(0.1, generate_rates(algorithms)),
    ) -> ComparisonStep {
        ComparisonStep { clock_step, cost, request_count, max_wait_micros, is_refunded, new_rate }
    }
}

/// Groups the algorithms by descriptor. A rule keeps its counter across an update within one group.
fn group_algorithms() -> impl Iterator<Item = &'static [&'static str]> {
    let get_group = |algorithm: &str| {
        let extra_fields = if algorithm == "WarmUp" { ", warmUp: 1s" } else { "" };
        get_descriptor_index(&compile_rate(&format!(
            "limit: 1, algorithm: {algorithm}{extra_fields}"
        )))
    };
    RATE_ALGORITHMS.chunk_by(move |first, second| get_group(first) == get_group(second))
}

#[test]
fn lua_and_rust_make_the_same_decisions() {
    let server = RedisServer::start();
    let list_waits = |decisions: &[Decision]| -> Vec<_> {
        decisions
            .iter()
            .map(|decision| (decision.is_admitted, decision.status.wait_micros))
            .collect()
    };
    for algorithms in group_algorithms() {
        let steps = prop::collection::vec(generate_steps(algorithms), 1..30);
        proptest!(build_proptest_config(200), |(mut rate in generate_rates(algorithms), steps in steps)| {
            let mut runner = ScriptRunner::new(&server);
            let mut cache = LeaseCache::new(1);
            let mut now = START_TIME;
            let mut counter = None::<Counter>;
            let rule = create_rule();
            for step in steps {
                let ComparisonStep { cost, request_count, max_wait_micros, .. } = step;
                now = now.saturating_add_signed(step.clock_step);
                // In Redis, a key in its initial state has expired.
                if counter.take_if(|counter| counter.is_initial_state(&rate, now)).is_some() {
                    server.run_command::<()>("FLUSHALL");
                }
                if let Some(new_rate) = step.new_rate {
                    if let Some(counter) = &mut counter && new_rate != rate {
                        counter.apply_rate_change(&rate, &new_rate, now);
                    }
                    rate = new_rate;
                }
                let counter = counter.get_or_insert_with(|| Counter::new(&rate, now));
                let request =
                    CounterRequest { cost, allows_cache: false, ..build_request(&rule, &rate, max_wait_micros) };
                for _ in 0..request_count {
                    cache.try_consume_cached(&request, now);
                    cache.enqueue_request(std::iter::once(request), ());
                }
                let lua_decisions = runner.flush_cache(&mut cache, now);
                let rust_decisions: Vec<_> =
                    (0..request_count).map(|_| counter.try_consume(&rate, cost.into(), max_wait_micros, now)).collect();
                prop_assert_eq!(list_waits(&lua_decisions), list_waits(&rust_decisions));
                let last_lua = lua_decisions[request_count - 1];
                let last_rust = rust_decisions[request_count - 1];
                prop_assert_eq!(last_lua.status, last_rust.status);
                if step.is_refunded && last_rust.is_admitted && last_rust.status.wait_micros == 0 {
                    cache.refund_tokens(&request, last_lua.refund_epoch);
                    runner.flush_cache(&mut cache, now);
                    counter.refund_tokens(&rate, cost.into(), last_rust.refund_epoch, now);
                }
            }
        });
    }
}

/// One request of a simulation.
#[derive(Clone, Copy)]
struct Arrival {
    /// Relative to [`START_TIME`].
    time: Micros,
    pod_index: usize,
}

/// The outcome of a simulation. Times are relative to [`START_TIME`].
#[derive(Default)]
struct SimulationResult {
    start_times: Vec<Micros>,
    rejection_times: Vec<Micros>,
    call_count: usize,
}

impl SimulationResult {
    fn record_decision(&mut self, decision: Decision, decided_at: Micros) {
        if decision.is_admitted {
            self.start_times.push(decided_at + decision.status.wait_micros - START_TIME);
        } else {
            self.rejection_times.push(decided_at - START_TIME);
        }
    }
}

struct SimulatedPod {
    cache: LeaseCache<()>,
    has_batch_in_flight: bool,
}

enum Event {
    Request,
    Maintenance,
    BatchReachesRedis(BatchRequest<()>),
    ResponseReachesPod(BatchRequest<()>, BatchResponse),
}

/// Runs `arrivals` through the pods' caches as the `BatchWorker` would, and asserts that the limit holds.
fn run_simulation(
    server: &RedisServer,
    rate: &Arc<Rate>,
    max_wait_micros: Micros,
    arrivals: &[Arrival],
) -> SimulationResult {
    let mut runner = ScriptRunner::new(server);
    let mut result = SimulationResult::default();
    let rule = create_rule();
    let request = build_request(&rule, rate, max_wait_micros);
    let create_pod =
        |pod_id| SimulatedPod { cache: LeaseCache::new(pod_id), has_batch_in_flight: false };
    let mut pods: Vec<_> = (0..).take(POD_COUNT).map(create_pod).collect();

    // By time, and then by order of insertion.
    let mut events = BTreeMap::new();
    for arrival in arrivals {
        events
            .insert((START_TIME + arrival.time, events.len()), (arrival.pod_index, Event::Request));
    }
    let end_time = arrivals.iter().map(|arrival| arrival.time + SECOND / 10).max().unwrap();
    for time in (0..end_time).step_by(15_000) {
        for pod_index in 0..POD_COUNT {
            events.insert((START_TIME + time, events.len()), (pod_index, Event::Maintenance));
        }
    }

    let mut sequence_number = events.len();
    while let Some(((now, _), (pod_index, event))) = events.pop_first() {
        let SimulatedPod { cache, has_batch_in_flight } = &mut pods[pod_index];
        let mut next_event = None;
        match event {
            Event::Request => match cache.try_consume_cached(&request, now) {
                Some(decision) => result.record_decision(decision, now),
                None => cache.enqueue_request(std::iter::once(request), ()),
            },
            Event::Maintenance => {
                cache.run_maintenance(now);
            }
            Event::BatchReachesRedis(batch) => {
                let response = runner.execute_batch(&batch, now);
                next_event = Some(Event::ResponseReachesPod(batch, response));
            }
            Event::ResponseReachesPod(batch, response) => {
                for ((), decisions) in cache.complete_batch(batch, Some(response), now) {
                    result.record_decision(decisions[0], now - ONE_WAY_LATENCY);
                }
                *has_batch_in_flight = false;
            }
        }
        if !*has_batch_in_flight && cache.has_pending_work() {
            next_event = cache.take_batches(false, now).pop().map(Event::BatchReachesRedis);
            *has_batch_in_flight = true;
        }
        if let Some(event) = next_event {
            sequence_number += 1;
            events.insert((now + ONE_WAY_LATENCY, sequence_number), (pod_index, event));
        }
    }
    assert_within_limit(rate, &mut result.start_times);
    SimulationResult { call_count: runner.call_count, ..result }
}

/// Returns requests at a constant rate, spread over the pods in the ratio 7:2:1.
fn generate_skewed_arrivals(requests_per_second: f64, duration_seconds: u32) -> Vec<Arrival> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..u32::MAX)
        .map(|index| Duration::from_secs_f64(f64::from(index) / requests_per_second))
        .take_while(|time| time.as_secs() < duration_seconds.into())
        .map(|time| Arrival {
            time: time.as_micros().try_into().unwrap(),
            pod_index: [0, 0, 0, 0, 0, 0, 0, 1, 1, 2][random.usize(..10)],
        })
        .collect()
}

/// Runs `test` for each rate algorithm, at 5, 1,000 and 20,000 requests a second.
fn run_for_each_rate(test: impl Fn(&RedisServer, &Arc<Rate>, Micros) + Sync) {
    run_concurrently(RATE_ALGORITHMS.len(), |index| {
        let algorithm = RATE_ALGORITHMS[index];
        let server = RedisServer::start();
        let max_wait_micros = if algorithm == "LeakyBucket" { SECOND } else { 0 };
        let extra_fields = if algorithm == "WarmUp" { ", warmUp: 500ms" } else { "" };
        for limit in [5, 1000, 20_000] {
            let rate =
                compile_rate(&format!("limit: {limit}, algorithm: {algorithm}{extra_fields}"));
            test(&server, &rate, max_wait_micros);
        }
    });
}

#[test]
fn three_unevenly_overloaded_pods_admit_98_to_100_percent_of_the_limit() {
    run_for_each_rate(|server, rate, max_wait_micros| {
        let arrivals = generate_skewed_arrivals(f64::from(rate.limit.max(500)) * 2.0, 5);
        let start_times = run_simulation(server, rate, max_wait_micros, &arrivals).start_times;
        // The requests of the last two windows, when any burst has been consumed.
        let last_index = start_times.partition_point(|time| *time < 5 * SECOND) - 1;
        let elapsed = start_times[last_index] - start_times[last_index - 2 * rate.limit as usize];
        assert!(elapsed * 98 <= 2 * SECOND * 100, "{rate:?}: twice the limit took {elapsed} µs");
    });
}

#[test]
fn a_constant_90_percent_of_the_limit_is_never_rejected() {
    run_for_each_rate(|server, rate, max_wait_micros| {
        let arrivals = generate_skewed_arrivals(f64::from(rate.limit) * 0.9, 3);
        let result = run_simulation(server, rate, max_wait_micros, &arrivals);
        let warm_at = if let RateAlgorithm::WarmUp { warm_up_ms, .. } = rate.algorithm {
            2 * warm_up_ms * 1000
        } else {
            0
        };
        assert_eq!(result.rejection_times.iter().find(|time| **time >= warm_at), None, "{rate:?}");
    });
}

#[test]
fn a_hot_key_and_an_overloaded_key_each_need_under_one_call_in_50_requests() {
    let server = RedisServer::start();
    let arrivals = generate_skewed_arrivals(20_000.0, 2);
    for limit in [10, 5000, 1_000_000] {
        let rate = compile_rate(&format!("limit: {limit}"));
        let call_count = run_simulation(&server, &rate, 0, &arrivals).call_count;
        assert!(call_count * 50 < arrivals.len(), "{call_count} calls at a limit of {limit}");
    }
}

#[test]
fn a_slow_rule_is_exact_when_its_traffic_moves_between_pods() {
    let create_arrival = |index: u64| Arrival {
        time: index * 20,
        pod_index: usize::try_from(index / 300).unwrap() % POD_COUNT,
    };
    let arrivals: Vec<_> = (0..3000).map(create_arrival).collect();
    let server = RedisServer::start();
    for algorithm in ["TokenBucket", "FixedWindow", "SlidingWindow"] {
        let rate = compile_rate(&format!("limit: 1000, window: 24h, algorithm: {algorithm}"));
        assert_eq!(
            run_simulation(&server, &rate, 0, &arrivals).start_times.len(),
            1000,
            "{algorithm}"
        );
    }
}

/// Bursts with gaps between them let a pod consume a lease while the bucket has refilled.
#[test]
fn no_pattern_of_bursts_exceeds_the_limit() {
    let server = RedisServer::start();
    let algorithms = prop::sample::select(vec!["TokenBucket", "FixedWindow", "SlidingWindow"]);
    let burst_sizes = prop_oneof![1..40u64, 100..400u64];
    let bursts = prop::collection::vec((0..60_000u64, 0..POD_COUNT, burst_sizes), 1..25);
    proptest!(build_proptest_config(60), |(algorithm in algorithms, bursts in bursts)| {
        let mut arrivals = Vec::new();
        let mut burst_start = 0;
        for (gap, pod_index, burst_size) in bursts {
            burst_start += gap;
            arrivals.extend((0..burst_size).map(|index| Arrival { time: burst_start + index * 10, pod_index }));
        }
        let rate = compile_rate(&format!("limit: 200, window: 50ms, algorithm: {algorithm}"));
        prop_assert!(!run_simulation(&server, &rate, 0, &arrivals).start_times.is_empty());
    });
}
