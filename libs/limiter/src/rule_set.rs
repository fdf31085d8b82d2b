//! The runtime state of the rules of one `RateLimit`.

use std::collections::HashMap;
use std::sync::Arc;

use sluice_crds::Mode;
use sluice_policy::request::KeyDigest;
use sluice_policy::{Limit, LimitPolicy, RulePolicy};
use sluice_redis::RedisConfig;

use crate::algorithm::get_descriptor;
use crate::concurrency;
use crate::limiter::Limiter;
use crate::redis_store::{RedisStore, RedisStoreHandle};
use crate::rule_state::{DecisionCounts, RuleState};

/// The input of [`RuleSet::new`].
pub struct RuleSetConfig<'a> {
    /// The namespace of the `RateLimit`.
    pub namespace: &'a str,
    /// The name of the `RateLimit`.
    pub name: &'a str,
    /// Its compiled spec.
    pub policy: Arc<LimitPolicy>,
    /// Where its `Global` rules count. With `None`, they count in this process.
    pub redis: Option<RedisConfig>,
    /// How many pods divide a `Global` limit while Redis is unavailable.
    pub pod_count: u32,
}

/// One version of one `RateLimit`. Redis decides the rules of a set together, in one atomic call.
pub struct RuleSet {
    name: String,
    policy: Arc<LimitPolicy>,
    /// One for each of the policy's rules.
    rule_states: Vec<Arc<RuleState>>,
    /// `None` if no rule is `Global`, or if no Redis is configured.
    redis_store: Option<Arc<RedisStore>>,
    pod_count: u32,
}

impl RuleSet {
    /// Creates the state of `config.policy`. A rule keeps its counters from the `previous` version if its
    /// name and the layout of its counters are unchanged.
    pub fn new(limiter: &Limiter, config: RuleSetConfig<'_>, previous: Option<&Self>) -> Self {
        let RuleSetConfig { namespace, name, policy, redis, pod_count } = config;
        let uses_redis = policy.has_global_rules() && policy.mode != Mode::Disabled;
        let redis = if uses_redis { redis } else { None };
        let is_declared_cluster = redis.as_ref().is_some_and(RedisConfig::is_cluster);
        let uses_resource_hash_tag = !policy.has_single_global_key;
        let resource_hash_tag = KeyDigest::from_parts([namespace, name]);

        // In a cluster, the other hash tag gives other keys, to which the cached leases do not apply.
        let reusable_states: HashMap<_, _> = previous
            .iter()
            .flat_map(|rule_set| &rule_set.rule_states)
            .filter(|state| {
                !is_declared_cluster
                    || state.get_shared_hash_tag().is_some() == uses_resource_hash_tag
            })
            .map(|state| (state.key_prefix.as_str(), state))
            .collect();
        let get_or_create_state = |rule: &RulePolicy| {
            let key_segment = get_key_segment(&rule.limit);
            let key_prefix =
                format!("sluice:v1:{namespace}:limit:{name}:{}:{key_segment}:", rule.name);
            let state = match reusable_states.get(key_prefix.as_str()) {
                Some(&state) => state.clone(),
                None => RuleState::new(limiter.local_state(), key_prefix, resource_hash_tag),
            };
            state.set_uses_resource_hash_tag(uses_resource_hash_tag);
            state
        };
        Self {
            name: name.to_owned(),
            rule_states: policy.rules.iter().map(get_or_create_state).collect(),
            redis_store: redis.map(|redis| limiter.get_or_spawn_redis_store(namespace, redis)),
            pod_count: pod_count.max(1),
            policy,
        }
    }

    /// The name of the `RateLimit`.
    #[inline]
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The compiled spec.
    #[inline]
    pub fn policy(&self) -> &LimitPolicy {
        &self.policy
    }

    /// Returns whether a rejection by one of these rules stops the request. In a dry run it does not.
    #[inline]
    pub fn is_enforced(&self) -> bool {
        self.policy.mode == Mode::Enforce
    }

    /// Returns whether any rule counts in Redis.
    pub fn uses_redis(&self) -> bool {
        self.redis_store.is_some()
    }

    /// Returns why Redis cannot be used, while `Global` rules follow `onStoreFailure`.
    pub fn get_redis_error(&self) -> Option<String> {
        self.get_redis_handle()?.get_last_error()
    }

    /// Returns the decisions of the rule at `rule_index`, including those of its previous versions.
    pub fn get_decision_counts(&self, rule_index: usize) -> DecisionCounts {
        self.rule_states[rule_index].get_decision_counts()
    }

    /// Counts a rejection by the rule at `rule_index`. The limiter counts its own; the caller counts
    /// those that it makes itself, such as for a request with no key.
    pub fn record_rejection(&self, rule_index: usize) {
        self.rule_states[rule_index].record_rejection(self.is_enforced());
    }

    pub(crate) fn get_rule_state(&self, rule_index: usize) -> &Arc<RuleState> {
        &self.rule_states[rule_index]
    }

    pub(crate) fn get_redis_handle(&self) -> Option<&Arc<RedisStoreHandle>> {
        self.redis_store.as_deref().map(RedisStore::handle)
    }

    pub(crate) fn pod_count(&self) -> u32 {
        self.pod_count
    }
}

/// Returns the segment of a rule's key prefix that names the layout of its counters.
fn get_key_segment(limit: &Limit) -> &'static str {
    match limit {
        Limit::Rate(rate) => get_descriptor(rate).key_segment,
        Limit::Concurrency(_) => concurrency::KEY_SEGMENT,
        // Stock is counted in a ledger. This prefix only identifies the rule's state.
        Limit::Stock(_) => "stock",
    }
}
