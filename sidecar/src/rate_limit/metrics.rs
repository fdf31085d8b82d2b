//! The `sluice_limit_*` metrics. The limiter keeps the counts, and a scrape adds names and labels to them.

use std::fmt;
use std::sync::Arc;

use prometheus_client::metrics::counter::ConstCounter;
use sluice_limiter::{DecisionCounts, Limiter, LimiterStatistics};

use super::resource::RateLimitState;
use crate::metrics::{MetricsEncoder, to_gauge};

/// Encodes the metrics of `limiter` and of each of `resources`.
pub fn encode_metrics(
    encoder: &mut MetricsEncoder<'_>,
    limiter: &Limiter,
    resources: &[Arc<RateLimitState>],
) -> fmt::Result {
    let LimiterStatistics { key_count, evicted_key_count, waiter_count, redis_call_count } =
        limiter.get_statistics();
    encoder.encode_metric(
        "limit_redis_calls",
        "Scripts run in Redis for Global rules",
        &ConstCounter::new(redis_call_count),
    )?;
    encoder.encode_family(
        "limit_keys",
        "Rate counters stored in this process",
        [([], to_gauge(key_count))],
    )?;
    encoder.encode_family(
        "limit_keys_evicted",
        "Rate counters evicted before they had refilled",
        [([], ConstCounter::new(evicted_key_count))],
    )?;
    encoder.encode_family(
        "limit_waiting",
        "Requests that are queued",
        [([], to_gauge(waiter_count))],
    )?;
    encoder.encode_family(
        "limit_decisions",
        "Requests that a rule admitted or rejected",
        resources.iter().flat_map(|resource| iter_decision_series(resource)),
    )?;
    let store_series =
        resources.iter().filter(|resource| resource.rule_set.uses_redis()).map(|resource| {
            let is_available = resource.rule_set.get_redis_error().is_none();
            ([("resource", resource.name())], to_gauge(is_available))
        });
    encoder.encode_family("limit_store_up", "Whether Global rules count in Redis", store_series)
}

fn iter_decision_series(
    resource: &RateLimitState,
) -> impl Iterator<Item = ([(&str, &str); 3], ConstCounter)> {
    resource.policy().rules.iter().enumerate().flat_map(move |(rule_index, rule)| {
        let DecisionCounts { admitted, rejected, dry_run_rejected } =
            resource.rule_set.get_decision_counts(rule_index);
        [("admitted", admitted), ("refused", rejected), ("would-refuse", dry_run_rejected)].map(
            |(result, count)| {
                let labels =
                    [("resource", resource.name()), ("rule", &rule.name), ("result", result)];
                (labels, ConstCounter::new(count))
            },
        )
    })
}
