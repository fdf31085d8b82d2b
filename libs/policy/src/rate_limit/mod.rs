//! Compiles a `RateLimit`, and evaluates its rules against a request.

mod limit;
mod rejection_response;
mod rule;

use std::borrow::Cow;
use std::collections::HashSet;

pub use limit::{ConcurrencyLimit, Limit, Rate, RateAlgorithm, StockLimit};
pub use rejection_response::RejectionResponse;
pub use rule::{LIMIT_WAIT_RANGE, RuleEvaluation, RuleMatch, RulePolicy};
use sluice_crds::{
    MAX_RULES, Mode, OnStoreFailure, RateLimitSpec, ResponseHeaders, RuleSpec, Scope, Trigger,
};

use crate::identity::IdentityPolicy;
use crate::redis::RedisTarget;
use crate::request::{IdentityRequirements, MatcherIndex, Networks, RequestView};
use crate::validation::{ValidationError, compile_list, compile_optional, register_name};

/// A compiled `RateLimit`. A request counts against all of its matching rules, or against none.
#[derive(Debug)]
pub struct LimitPolicy {
    /// Whether the rules take effect.
    pub mode: Mode,
    /// The Redis of `Global` and `Stock` rules. `None` selects the installation's default.
    pub redis: Option<RedisTarget>,
    /// What `Global` rules do while Redis is unavailable.
    pub on_store_failure: OnStoreFailure,
    /// The trusted proxies. `None` selects the installation's default.
    pub trusted_proxies: Option<Networks>,
    /// How clients are authenticated.
    pub identity: IdentityPolicy,
    /// The rate-limit headers that are added to responses.
    pub response_headers: ResponseHeaders,
    /// The rules, in the order of the spec.
    pub rules: Vec<RulePolicy>,
    /// Whether all `Global` rules that match one request extract the same key from it.
    pub has_single_global_key: bool,
    /// The matchers of the rules that proxied requests trigger. It is empty in `Disabled` mode.
    index: MatcherIndex,
}

impl LimitPolicy {
    pub(crate) fn compile(spec: &RateLimitSpec) -> Result<Self, ValidationError> {
        let identity = IdentityPolicy::compile(spec.identity.as_ref())?;
        let mut used_names = HashSet::new();
        let rules = compile_list("rules", &spec.rules, 1..=MAX_RULES, |rule| {
            register_name(&rule.name, &mut used_names)?;
            RulePolicy::compile(rule, &identity)
        })?;
        let redis = compile_optional("redis", spec.redis.as_ref(), RedisTarget::compile)?;
        if let Some(redis) = &redis
            && rules.iter().any(RulePolicy::is_stock)
        {
            redis.check_ledger_topology()?;
        }
        Ok(Self {
            mode: spec.mode,
            redis,
            on_store_failure: spec.on_store_failure,
            trusted_proxies: Networks::compile_trusted_proxies(spec.trusted_proxies.as_deref())?,
            identity,
            response_headers: spec.response_headers,
            has_single_global_key: has_single_global_key(&spec.rules),
            index: build_index(spec.mode, &rules),
            rules,
        })
    }

    /// Returns whether any rule is counted in a ledger.
    pub fn has_stock_rules(&self) -> bool {
        self.rules.iter().any(RulePolicy::is_stock)
    }

    /// Returns whether any rule other than a `Stock` rule is counted in Redis.
    pub fn has_global_rules(&self) -> bool {
        self.rules.iter().any(|rule| rule.scope == Scope::Global && !rule.is_stock())
    }

    /// Returns, in ascending order, the indices of the rules that may apply to `request`.
    #[inline]
    pub fn find_candidates(&self, request: &RequestView<'_>) -> Cow<'_, [usize]> {
        self.index.find_candidates(request)
    }

    /// Returns the identity lookups that evaluating the rules at `candidates` requires.
    #[inline]
    pub fn get_identity_requirements(
        &self,
        candidates: &[usize],
        request: &RequestView<'_>,
    ) -> IdentityRequirements {
        let rules = candidates.iter().map(|&index| &self.rules[index]);
        rules
            .filter(|rule| rule.requires_identity(request))
            .map(|rule| rule.identity_requirements)
            .collect()
    }
}

fn build_index(mode: Mode, rules: &[RulePolicy]) -> MatcherIndex {
    if mode == Mode::Disabled {
        return MatcherIndex::default();
    }
    let request_rules =
        rules.iter().enumerate().filter(|(_, rule)| rule.trigger == Trigger::Request);
    MatcherIndex::new(request_rules.map(|(index, rule)| (index, &rule.matcher)))
}

fn has_single_global_key(rules: &[RuleSpec]) -> bool {
    let mut keys = rules
        .iter()
        .filter(|rule| rule.scope == Scope::Global && rule.trigger == Trigger::Request)
        .map(|rule| &rule.key);
    let Some(first_key) = keys.next() else { return true };
    // The paths of two rules can capture different segments under one parameter name.
    let has_path_param = first_key.iter().any(|part| part.path_param.is_some());
    keys.all(|key| key == first_key && !has_path_param)
}
