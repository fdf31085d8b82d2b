//! Evaluates the rules of one `RateLimit` against a request, to find its limit requests.

use sluice_limiter::{AdmissionRequest, LimitRequest};
use sluice_policy::RuleEvaluation;
use sluice_policy::request::RequestView;

use super::error::RateLimitError;
use super::resource::RateLimitState;
use crate::error::Problem;
use crate::identity::ClientIdentity;

/// Adds to `admission` a limit request for each rule of `resource` that applies to `request`. After an
/// error, the requests of earlier rules have been added.
pub(super) async fn add_limit_requests<'a>(
    admission: &mut AdmissionRequest<'a>,
    resource: &'a RateLimitState,
    request: &RequestView<'_>,
) -> Result<(), Problem> {
    let RateLimitState { rule_set, identity_resolver, .. } = resource;
    let policy = rule_set.policy();
    let rule_indices = policy.find_candidates(request);
    let requirements = policy.get_identity_requirements(&rule_indices, request);
    let identity = identity_resolver.resolve(request, requirements, rule_set.is_enforced()).await?;
    for &rule_index in &*rule_indices {
        match evaluate_rule(resource, rule_index, request, &identity) {
            Ok(Some(limit_request)) => admission.add_request(&limit_request),
            Ok(None) => {}
            Err(problem) => {
                rule_set.record_rejection(rule_index);
                return Err(problem.with_rule(rule_set.name(), &policy.rules[rule_index].name));
            }
        }
    }
    Ok(())
}

/// Returns the limit request for the rule at `rule_index`, if the rule applies.
fn evaluate_rule<'a>(
    resource: &'a RateLimitState,
    rule_index: usize,
    request: &RequestView<'_>,
    identity: &ClientIdentity,
) -> Result<Option<LimitRequest<'a>>, Problem> {
    let RateLimitState { rule_set, trusted_proxies, untrusted_proxy_detector, .. } = resource;
    let rule = &rule_set.policy().rules[rule_index];
    // Stock must never be skipped because the client could not be identified.
    if rule.limit.is_stock()
        && !rule.identity_requirements.is_empty()
        && rule.matcher.may_match(request)
    {
        identity.ensure_resolved()?;
    }
    let detect_untrusted_proxy = || {
        if rule.key.reads_client_ip() {
            untrusted_proxy_detector.record_request(request, trusted_proxies);
        }
    };
    let client = identity.to_client_context(trusted_proxies);
    match rule.evaluate(request, client, identity.unverified_tokens) {
        RuleEvaluation::NotMatched | RuleEvaluation::Skipped(_) => Ok(None),
        RuleEvaluation::InvalidKey(error) => Err(identity.to_key_error(&error).into()),
        RuleEvaluation::InvalidCost(error) => {
            detect_untrusted_proxy();
            Err(RateLimitError::InvalidCost(error).into())
        }
        RuleEvaluation::Applies(rule_match) => {
            detect_untrusted_proxy();
            Ok(Some(LimitRequest {
                rule_set,
                rule_index,
                key: rule_match.key,
                cost: rule_match.cost,
                max_wait: rule.max_wait,
            }))
        }
    }
}
