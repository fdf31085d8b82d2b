//! The runtime state of one `RateLimit`.

use std::sync::Arc;

use sluice_ledger::LedgerPartition;
use sluice_limiter::{Limiter, RuleSet, RuleSetConfig};
use sluice_policy::request::Networks;
use sluice_policy::{Defaults, LimitPolicy};
use sluice_protocol::condition::ConditionReason;
use sluice_protocol::stream::{DegradedCondition, ResourceConfig};
use sluice_redis::RedisConfig;

use super::untrusted_proxy::UntrustedProxyDetector;
use crate::identity::IdentityResolver;
use crate::ledger::{self, PartitionSpec};
use crate::stock::StockStore;

/// The input of [`RateLimitState::new`].
pub struct RateLimitParameters<'a> {
    pub limiter: &'a Arc<Limiter>,
    pub resource: &'a ResourceConfig,
    pub policy: Arc<LimitPolicy>,
    /// Has the Redis and the ledger for a policy that names none.
    pub defaults: &'a Defaults,
    /// For a policy that names no trusted proxies.
    pub default_trusted_proxies: &'a Networks,
}

/// One version of one `RateLimit`: its counters, and what it needs to evaluate a request.
pub struct RateLimitState {
    pub(super) rule_set: RuleSet,
    pub(super) trusted_proxies: Networks,
    pub(super) identity_resolver: IdentityResolver,
    pub(super) untrusted_proxy_detector: Arc<UntrustedProxyDetector>,
    /// `None` if no rule is a `Stock`.
    stock_store: Option<StockStore>,
}

impl RateLimitState {
    /// Creates the state, and keeps from the `previous` version whatever still applies.
    pub fn new(parameters: RateLimitParameters<'_>, previous: Option<&Self>) -> Self {
        let RateLimitParameters { limiter, resource, policy, defaults, default_trusted_proxies } =
            parameters;
        let trusted_proxies = policy.trusted_proxies.as_ref().unwrap_or(default_trusted_proxies);
        let untrusted_proxy_detector = previous
            .filter(|previous| previous.trusted_proxies == *trusted_proxies)
            .map_or_default(|previous| previous.untrusted_proxy_detector.clone());
        let identity_resolver = IdentityResolver::new(
            &policy.identity,
            &resource.secrets,
            previous.map(|previous| &previous.identity_resolver),
        );
        let stock_store = policy.has_stock_rules().then(|| {
            let spec = PartitionSpec {
                resource,
                route: None,
                redis: policy.redis.as_ref(),
                default_url: defaults.ledger_redis.as_ref(),
            };
            let previous_partition = previous.and_then(Self::ledger_partition);
            StockStore::new(ledger::get_or_create_partition(spec, previous_partition))
        });
        let redis = match &policy.redis {
            Some(target) => Some(target.resolve(&resource.secrets)),
            None => defaults.limit_redis.clone().map(RedisConfig::from),
        };
        let config = RuleSetConfig {
            namespace: &resource.namespace,
            name: &resource.name,
            policy: policy.clone(),
            redis,
            pod_count: resource.as_rate_limit().map_or(1, |config| config.ready_pods),
        };
        Self {
            rule_set: RuleSet::new(limiter, config, previous.map(|previous| &previous.rule_set)),
            trusted_proxies: trusted_proxies.clone(),
            identity_resolver,
            untrusted_proxy_detector,
            stock_store,
        }
    }

    pub fn name(&self) -> &str {
        self.rule_set.name()
    }

    pub fn policy(&self) -> &LimitPolicy {
        self.rule_set.policy()
    }

    pub fn stock_store(&self) -> Option<&StockStore> {
        self.stock_store.as_ref()
    }

    pub fn ledger_partition(&self) -> Option<&Arc<LedgerPartition>> {
        self.stock_store().map(StockStore::partition)
    }

    /// Returns the most serious reason for which the resource does not work as configured.
    pub fn get_degraded_condition(&self) -> Option<DegradedCondition> {
        let get_redis_condition = || {
            let error = self.rule_set.get_redis_error()?;
            Some(DegradedCondition::new(ConditionReason::RedisUnavailable, error))
        };
        self.ledger_partition()
            .and_then(|partition| ledger::get_degraded_condition(partition))
            .or_else(get_redis_condition)
            .or_else(|| self.identity_resolver.get_degraded_condition())
            .or_else(|| self.untrusted_proxy_detector.get_degraded_condition())
    }
}
