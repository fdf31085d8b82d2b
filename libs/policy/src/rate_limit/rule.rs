//! Compiles one rule of a `RateLimit`, and evaluates it against a request.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use sluice_crds::{
    Algorithm, Consistency, Duration, MAX_OVERRIDES, OnMissingKey, RuleSpec, Scope, Trigger,
};

use super::{Limit, RejectionResponse};
use crate::identity::IdentityPolicy;
use crate::request::{
    ClientContext, Cost, CostError, IdentityRequirements, KeyDigest, KeyError, KeyExtractor,
    MatchResult, Matcher, RequestView, UnverifiedTokens,
};
use crate::validation::{
    ValidationError, check_length, check_range, compile_list, compile_optional,
};

/// The range of the time that a request or an API call may wait in a rule's queue.
pub const LIMIT_WAIT_RANGE: RangeInclusive<Duration> = Duration::ZERO..=Duration::from_secs(600);

/// One compiled rule.
#[derive(Debug)]
pub struct RulePolicy {
    /// The name of the rule, which is unique in its resource.
    pub name: String,
    /// Whether proxied requests or API calls count against the rule.
    pub trigger: Trigger,
    /// Selects the requests that the rule applies to.
    pub matcher: Matcher,
    /// Extracts the key of a request's counter.
    pub key: KeyExtractor,
    /// What happens to a request that lacks a part of the key.
    pub on_missing_key: OnMissingKey,
    /// Which pods share a counter.
    pub scope: Scope,
    /// Whether tokens are prefetched from Redis.
    pub consistency: Consistency,
    /// The number of tokens that a request consumes.
    pub cost: Cost,
    /// The maximum time that a request waits in the queue.
    pub max_wait: Duration,
    /// The limit of every key that has no override.
    pub limit: Limit,
    /// The custom parts of the response to a rejected request.
    pub rejection_response: RejectionResponse,
    /// The identity lookups that the matcher, the key and the cost require.
    pub identity_requirements: IdentityRequirements,
    overrides: HashMap<KeyDigest, Limit>,
}

/// The result of evaluating a rule against a request, before any counter is read.
#[derive(Debug)]
pub enum RuleEvaluation<'a> {
    /// The request does not satisfy `matches`, or satisfies `except`.
    NotMatched,
    /// The request lacks a part of the key, and `onMissingKey` is `Skip`.
    Skipped(KeyError<'a>),
    /// The request must be rejected: it has conflicting values for a part of the key, or it lacks
    /// a part and `onMissingKey` is `Deny`.
    InvalidKey(KeyError<'a>),
    /// The request must be rejected, because its cost is invalid.
    InvalidCost(CostError<'a>),
    /// The request counts against the rule.
    Applies(RuleMatch<'a>),
}

/// The counter that a request counts against, and its cost.
#[derive(Debug)]
pub struct RuleMatch<'a> {
    /// The key of the counter.
    pub key: KeyDigest,
    /// The number of tokens that the request consumes.
    pub cost: u32,
    /// How the request matched.
    pub match_result: MatchResult<'a>,
    /// The part that the request lacks, if `key` is [`KeyDigest::MISSING`].
    pub missing_key: Option<KeyError<'a>>,
}

impl RulePolicy {
    pub(super) fn compile(
        spec: &RuleSpec,
        identity: &IdentityPolicy,
    ) -> Result<Self, ValidationError> {
        if spec.trigger == Trigger::Api && spec.algorithm == Algorithm::Concurrency {
            let reason = "cannot be API for Concurrency, because no call would release the permit";
            return Err(ValidationError::new("trigger", reason));
        }
        let matcher = Matcher::compile(spec.matches.as_deref(), &spec.except)?;
        let key = KeyExtractor::compile(&spec.key, &matcher)?;
        let cost = Cost::compile(spec.cost.as_ref(), &matcher)
            .map_err(|error| error.with_parent_field("cost"))?;
        let identity_requirements = matcher.get_identity_requirements()
            | key.get_identity_requirements()
            | cost.get_identity_requirements();
        identity.check_requirements(identity_requirements)?;

        if spec.algorithm == Algorithm::Stock {
            check_stock_fields(spec)?;
        }
        let max_wait = compile_max_wait(spec)?;
        let limit = Limit::from_rule(spec, max_wait != Duration::ZERO)?;
        if let Cost::Fixed(cost) = cost {
            check_range("cost", cost, &(1..=limit.max_cost()))?;
        }
        let overrides = compile_overrides(spec, &key, &limit, &cost)?;
        let rejection_response =
            compile_optional("response", spec.response.as_ref(), RejectionResponse::compile)?;
        // Units that were reserved without a key could not be attributed to any client or item.
        let on_missing_key = if limit.is_stock() && spec.on_missing_key == OnMissingKey::Shared {
            OnMissingKey::Deny
        } else {
            spec.on_missing_key
        };
        Ok(Self {
            name: spec.name.clone(),
            trigger: spec.trigger,
            matcher,
            key,
            on_missing_key,
            scope: spec.scope,
            consistency: spec.consistency,
            cost,
            max_wait,
            limit,
            rejection_response: rejection_response.unwrap_or_default(),
            identity_requirements,
            overrides,
        })
    }

    /// Returns whether the rule is counted in a ledger.
    #[inline]
    pub fn is_stock(&self) -> bool {
        self.limit.is_stock()
    }

    /// Returns the limit of `key`, which is its override or else the rule's limit.
    #[inline]
    pub fn get_limit(&self, key: KeyDigest) -> &Limit {
        self.overrides.get(&key).unwrap_or(&self.limit)
    }

    /// Returns whether evaluating `request` may read its claims or its session.
    #[inline]
    pub fn requires_identity(&self, request: &RequestView<'_>) -> bool {
        !self.identity_requirements.is_empty() && self.matcher.may_match(request)
    }

    /// Matches `request`, and extracts its key and cost. The trigger and the mode are not checked.
    ///
    /// `tokens` replace the key parts that are missing because an identity lookup failed.
    #[inline]
    pub fn evaluate<'a>(
        &'a self,
        request: &'a RequestView<'_>,
        client: ClientContext<'_>,
        tokens: UnverifiedTokens,
    ) -> RuleEvaluation<'a> {
        let Some(match_result) = self.matcher.match_request(request, client) else {
            return RuleEvaluation::NotMatched;
        };
        // `Deny` admits only the clients that are known to have the key.
        let tokens = match self.on_missing_key {
            OnMissingKey::Deny => UnverifiedTokens::default(),
            OnMissingKey::Shared | OnMissingKey::Skip => tokens,
        };
        let key_result = self.key.extract_key_with_tokens(request, match_result, client, tokens);
        let (key, missing_key) = match key_result {
            Ok(key) => (key, None),
            Err(error @ KeyError::Missing(_)) => match self.on_missing_key {
                OnMissingKey::Shared => (KeyDigest::MISSING, Some(error)),
                OnMissingKey::Skip => return RuleEvaluation::Skipped(error),
                OnMissingKey::Deny => return RuleEvaluation::InvalidKey(error),
            },
            Err(error @ KeyError::Conflicting(_)) => return RuleEvaluation::InvalidKey(error),
        };
        match self.cost.extract_cost(request, match_result, client) {
            Ok(cost) => RuleEvaluation::Applies(RuleMatch { key, cost, match_result, missing_key }),
            Err(error) => RuleEvaluation::InvalidCost(error),
        }
    }
}

fn check_stock_fields(spec: &RuleSpec) -> Result<(), ValidationError> {
    if spec.scope == Scope::Pod {
        return Err(ValidationError::new("scope", "has no meaning for Stock"));
    }
    if spec.max_wait.is_some() {
        return Err(ValidationError::new("maxWait", "has no meaning for Stock"));
    }
    Ok(())
}

fn compile_max_wait(spec: &RuleSpec) -> Result<Duration, ValidationError> {
    if let Some(max_wait) = spec.max_wait {
        return check_range("maxWait", max_wait, &LIMIT_WAIT_RANGE);
    }
    Ok(match spec.algorithm {
        Algorithm::LeakyBucket => spec.window.min(*LIMIT_WAIT_RANGE.end()),
        Algorithm::TokenBucket
        | Algorithm::WarmUp
        | Algorithm::FixedWindow
        | Algorithm::SlidingWindow
        | Algorithm::Concurrency
        | Algorithm::Stock => Duration::ZERO,
    })
}

fn compile_overrides(
    rule: &RuleSpec,
    key: &KeyExtractor,
    rule_limit: &Limit,
    cost: &Cost,
) -> Result<HashMap<KeyDigest, Limit>, ValidationError> {
    let mut limits = HashMap::new();
    compile_list("overrides", &rule.overrides, 0..=MAX_OVERRIDES, |spec| {
        check_override_values(rule, &spec.values)?;
        let limit = rule_limit.compile_override(rule, spec)?;
        let max_cost = limit.max_cost();
        if let Cost::Fixed(cost) = *cost
            && cost > max_cost
        {
            let reason =
                format!("could never admit the rule's cost of {cost}; the maximum is {max_cost}");
            return Err(ValidationError::new("limit", reason));
        }
        for values in spec.values.chunks(rule.key.len().max(1)) {
            let digest =
                key.digest_values(values).map_err(|error| error.with_parent_field("values"))?;
            if limits.insert(digest, limit.clone()).is_some() {
                let reason = format!("{values:?} is overridden twice");
                return Err(ValidationError::new("values", reason));
            }
        }
        Ok(())
    })?;
    Ok(limits)
}

fn check_override_values(rule: &RuleSpec, values: &[String]) -> Result<(), ValidationError> {
    check_length("values", values.len(), 1..=MAX_OVERRIDES)?;
    let part_count = rule.key.len();
    if part_count == 0 && rule.trigger == Trigger::Request {
        return Err(ValidationError::new("values", "cannot match, because the rule has no key"));
    }
    if part_count > 1 && values.len() != part_count {
        let reason = format!(
            "needs one value for each of the key's {part_count} parts, but has {}",
            values.len()
        );
        return Err(ValidationError::new("values", reason));
    }
    Ok(())
}
