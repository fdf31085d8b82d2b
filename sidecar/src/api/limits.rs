//! The operation that acquires tokens from a rule, for work that is not an inbound request.

use std::sync::Arc;

use http::StatusCode;
use sluice_crds::{Kind, MAX_LIMIT, Trigger};
use sluice_policy::request::{Cost, KeyDigest};
use sluice_policy::{LIMIT_WAIT_RANGE, RulePolicy, ValidationError, check_range};
use sluice_protocol::api::{AcquireTokensRequest, AcquireTokensResponse, KeyParam};
use sluice_proxy::body::{Body, Response};

use super::request_body::read_json_body;
use super::{ApiError, PathParameters};
use crate::error::Problem;
use crate::rate_limit::{self, RateLimitState, TokenRequest};
use crate::response::{ResponseProtocol, build_json_response};
use crate::state::{ActivePolicy, SidecarState};

/// A rule that a request's path names.
pub(super) struct SelectedRule<'a> {
    pub(super) resource: &'a Arc<RateLimitState>,
    pub(super) rule: &'a RulePolicy,
    rule_index: usize,
}

pub(super) async fn acquire_tokens(
    state: &SidecarState,
    parameters: &PathParameters<'_>,
    body: Body,
) -> Result<Response, Problem> {
    let policy = state.policy.load_full();
    let AcquireTokensRequest { key, cost, wait } = read_json_body(body).await?;
    let SelectedRule { resource, rule, rule_index } = find_rule(&policy, parameters)?;
    let key = digest_key(rule, key)?;
    if rule.limit.is_concurrency() {
        return Err(ApiError::ConcurrencyRule { rule_name: rule.name.clone() }.into());
    }
    let default_cost = if let Cost::Fixed(cost) = rule.cost { cost } else { 1 };
    let cost = check_range("cost", cost.unwrap_or(default_cost), &(1..=MAX_LIMIT))?;
    let max_wait = check_range("wait", wait.unwrap_or(rule.max_wait), &LIMIT_WAIT_RANGE)?;

    let request = TokenRequest { rule_index, key, cost, max_wait };
    let rate_limit_headers = match rate_limit::acquire_tokens(resource, request).await {
        Ok(headers) => headers,
        Err(rejection) => return Ok(rejection.to_default_response(ResponseProtocol::Http)),
    };
    let remaining = rate_limit_headers.map(|headers| headers.remaining());
    let mut response = build_json_response(StatusCode::OK, &AcquireTokensResponse { remaining });
    if let Some(headers) = rate_limit_headers {
        headers.write_to(response.headers_mut());
    }
    Ok(response)
}

pub(super) fn find_rule<'a>(
    policy: &'a ActivePolicy,
    parameters: &PathParameters<'_>,
) -> Result<SelectedRule<'a>, ApiError> {
    let PathParameters { resource_name, rule_name, .. } = parameters;
    let resource = policy
        .rate_limits
        .iter()
        .find(|resource| resource.name() == resource_name)
        .ok_or_else(|| ApiError::from_unknown_resource(Kind::RateLimit, resource_name))?;
    let rules = &resource.policy().rules;
    let Some(rule_index) = rules.iter().position(|rule| rule.name == *rule_name) else {
        return Err(ApiError::UnknownRule {
            resource_name: resource_name.to_string(),
            rule_name: rule_name.to_string(),
        });
    };
    Ok(SelectedRule { resource, rule: &rules[rule_index], rule_index })
}

/// Returns the digest of the counter that `key` names in `rule`.
pub(super) fn digest_key(
    rule: &RulePolicy,
    key: Option<KeyParam>,
) -> Result<KeyDigest, ValidationError> {
    let key_parts = key.map_or_default(KeyParam::into_parts);
    // Such a key would name a stock counter that no proxied request ever uses.
    if rule.limit.is_stock()
        && rule.trigger == Trigger::Request
        && key_parts.is_empty() != rule.key.is_empty()
    {
        let reason = "must have a value for each part of the rule's key";
        return Err(ValidationError::new("key", reason));
    }
    rule.key
        .check_value_count(&key_parts)
        .and_then(|()| rule.key.digest_values(&key_parts))
        .map_err(|error| error.with_parent_field("key"))
}
