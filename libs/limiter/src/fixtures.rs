//! Rates, rules and assertions that the tests of several modules share.

use std::sync::Arc;

use proptest::prelude::*;
use serde_json::Value;
use sluice_crds::Kind;
use sluice_policy::{Limit, LimitPolicy, Policy, Rate, RateAlgorithm};

use crate::clock::Micros;

pub const SECOND: Micros = 1_000_000;
/// The `algorithm` of every kind of rate rule. Those that share a descriptor must be adjacent.
pub const RATE_ALGORITHMS: &[&str] =
    &["TokenBucket", "LeakyBucket", "WarmUp", "FixedWindow", "SlidingWindow"];

/// Compiles the spec of a `RateLimit`, given as the fields of a YAML flow mapping.
pub fn compile_policy(spec_fields: &str) -> Arc<LimitPolicy> {
    let spec: Value = serde_saphyr::from_str(&format!("{{{spec_fields}}}")).unwrap();
    let Policy::Limit(policy) = Policy::compile(Kind::RateLimit, &spec).unwrap() else {
        panic!("expected a limit policy");
    };
    policy
}

/// Compiles the rate of a rule, given as the fields of a YAML flow mapping.
pub fn compile_rate(rule_fields: &str) -> Arc<Rate> {
    let policy = compile_policy(&format!("rules: [{{name: a, {rule_fields}}}]"));
    let Limit::Rate(rate) = &policy.rules[0].limit else { panic!("expected a rate rule") };
    rate.clone()
}

/// Returns a strategy for any rate of one of `algorithms`.
pub fn generate_rates(algorithms: &'static [&'static str]) -> impl Strategy<Value = Arc<Rate>> {
    let limits = prop_oneof![1..20u32, 1..100_000u32, Just(1_000_000_000)];
    let windows = prop_oneof![1..3000u64, 1..86_400_000u64];
    let parameters = (prop::sample::select(algorithms), limits, windows, 1..30u32, 1..10_000u32);
    parameters.prop_map(|(algorithm, limit, window_ms, small_count, warm_up_ms)| {
        let extra_fields = match algorithm {
            "TokenBucket" => format!(", burst: {small_count}"),
            "WarmUp" => format!(", warmUp: {warm_up_ms}ms, coldFactor: {small_count}"),
            _ => String::new(),
        };
        compile_rate(&format!(
            "algorithm: {algorithm}, limit: {limit}, window: {window_ms}ms{extra_fields}"
        ))
    })
}

/// Asserts that requests which started at `start_times` stay within the guarantee of `rate`.
#[track_caller]
pub fn assert_within_limit(rate: &Rate, start_times: &mut [Micros]) {
    start_times.sort_unstable();
    let window_micros = rate.window_ms * 1000;
    let mut spans = start_times.iter().zip(start_times.iter().skip(rate.limit as usize));
    match rate.algorithm {
        RateAlgorithm::FixedWindow => {
            assert!(spans.all(|(first, last)| first / window_micros != last / window_micros));
        }
        RateAlgorithm::SlidingWindow => {
            assert!(spans.all(|(first, last)| last - first >= window_micros));
        }
        RateAlgorithm::TokenBucket { .. }
        | RateAlgorithm::LeakyBucket
        | RateAlgorithm::WarmUp { .. } => {
            let window_micros = i128::from(window_micros);
            let limit = i128::from(rate.limit);
            // The most by which any interval may be ahead of the rate. A wait is rounded to a microsecond.
            let max_excess = i128::from(rate.burst() - 1) * window_micros + limit;
            let mut min_lead = i128::MAX;
            for (index, &start_time) in (0..).zip(&*start_times) {
                let lead = index * window_micros - i128::from(start_time) * limit;
                min_lead = min_lead.min(lead);
                assert!(lead - min_lead <= max_excess, "request {index} exceeds the limit");
            }
        }
    }
}

#[test]
fn the_property_tests_cover_every_rate_algorithm_of_the_spec() {
    let schema = schemars::schema_for!(sluice_crds::Algorithm);
    let names = schema.get("enum").unwrap().as_array().unwrap().iter().filter_map(Value::as_str);
    let untested_names: Vec<_> = names.filter(|name| !RATE_ALGORITHMS.contains(name)).collect();
    assert_eq!(untested_names, ["Concurrency", "Stock"]);
}
