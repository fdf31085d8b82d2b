//! Describes in text the result of evaluating each rule, route and audience against a request.
//!
//! The decisions come from `sluice_policy`, whose functions the sidecar also calls.

use std::fmt::Display;

use sluice_analysis::Track;
use sluice_crds::{Mode, Trigger};
use sluice_policy::request::{
    ClientContext, KeyExtractor, MatchResult, Matcher, RequestView, UnverifiedTokens,
};
use sluice_policy::{
    AudienceMatch, AudiencePolicy, LimitPolicy, LockPolicy, RouteEvaluation, RoutePolicy,
    RoutingPolicy, RuleEvaluation, RulePolicy,
};

/// The effect of one rule, route or audience on the request.
pub(super) struct RuleExplanation {
    pub(super) rule_name: String,
    pub(super) effect: Effect,
}

/// What a rule does to the request, or the reason that it does nothing.
pub(super) enum Effect {
    Applied(String),
    NotApplied(String),
}

impl RuleExplanation {
    /// Creates the explanation of a resource that has no rule to evaluate.
    pub(super) fn from_skip_reason(reason: String) -> Self {
        Self { rule_name: String::new(), effect: Effect::NotApplied(reason) }
    }
}

impl Effect {
    pub(super) fn is_applied(&self) -> bool {
        matches!(self, Self::Applied(_))
    }

    pub(super) fn into_description(self) -> String {
        let (Self::Applied(description) | Self::NotApplied(description)) = self;
        description
    }

    fn from_bad_request(error: impl Display) -> Self {
        Self::Applied(format!("rejected with 400: {error}"))
    }

    fn from_routing_error(error: impl Display) -> Self {
        Self::Applied(format!("routed to stable, because {error}"))
    }

    fn from_mismatch(
        matcher: &Matcher,
        request: &RequestView<'_>,
        client: ClientContext<'_>,
    ) -> Self {
        Self::NotApplied(matcher.explain_mismatch(request, client).unwrap_or_default())
    }
}

pub(super) fn explain_limit_policy(
    policy: &LimitPolicy,
    request: &RequestView<'_>,
    client: ClientContext<'_>,
) -> Vec<RuleExplanation> {
    let explain_rule = |rule: &RulePolicy| {
        let effect = match explain_limit_rule(rule, policy.mode, request, client) {
            Effect::Applied(description) if policy.mode == Mode::DryRun => {
                Effect::Applied(format!("in a dry run, {description}"))
            }
            effect => effect,
        };
        RuleExplanation { rule_name: rule.name.clone(), effect }
    };
    policy.rules.iter().map(explain_rule).collect()
}

fn explain_limit_rule(
    rule: &RulePolicy,
    mode: Mode,
    request: &RequestView<'_>,
    client: ClientContext<'_>,
) -> Effect {
    if rule.trigger == Trigger::Api {
        return Effect::NotApplied("the rule applies only to API calls".to_owned());
    }
    if mode == Mode::Disabled {
        return Effect::NotApplied("the mode is Disabled".to_owned());
    }
    let rule_match = match rule.evaluate(request, client, UnverifiedTokens::default()) {
        RuleEvaluation::Applies(rule_match) => rule_match,
        RuleEvaluation::NotMatched => return Effect::from_mismatch(&rule.matcher, request, client),
        RuleEvaluation::Skipped(error) => {
            return Effect::NotApplied(format!("{error}, and onMissingKey is Skip"));
        }
        RuleEvaluation::InvalidKey(error) => return Effect::from_bad_request(error),
        RuleEvaluation::InvalidCost(error) => return Effect::from_bad_request(error),
    };
    let counter = match rule_match.missing_key {
        Some(error) => format!("the shared bucket, because {error}"),
        None => describe_key(&rule.key, request, rule_match.match_result, client),
    };
    let limit = rule.get_limit(rule_match.key);
    Effect::Applied(format!(
        "costs {} of {limit}, {:?}, for {counter}",
        rule_match.cost, rule.scope
    ))
}

pub(super) fn explain_lock_policy(
    policy: &LockPolicy,
    request: &RequestView<'_>,
    client: ClientContext<'_>,
) -> Vec<RuleExplanation> {
    if policy.routes.is_empty() {
        return vec![RuleExplanation::from_skip_reason("the resource has no routes".to_owned())];
    }
    let mut explanations = Vec::new();
    let mut first_route_name = None;
    for route in &policy.routes {
        let effect = match route.evaluate(request, client) {
            RouteEvaluation::NotMatched => Effect::from_mismatch(&route.matcher, request, client),
            RouteEvaluation::Skipped => {
                Effect::NotApplied("the request has no key, and onMissingKey is Skip".to_owned())
            }
            RouteEvaluation::Applies(_) if let Some(name) = first_route_name => {
                Effect::NotApplied(format!("the route {name} matches first"))
            }
            RouteEvaluation::Applies(match_result) => {
                first_route_name = Some(&route.name);
                explain_matched_route(route, request, match_result, client)
            }
        };
        explanations.push(RuleExplanation { rule_name: route.name.clone(), effect });
    }
    explanations
}

fn explain_matched_route(
    route: &RoutePolicy,
    request: &RequestView<'_>,
    match_result: MatchResult<'_>,
    client: ClientContext<'_>,
) -> Effect {
    if let Err(error) = route.extract_keys(request, match_result, client) {
        return Effect::from_bad_request(error);
    }
    let key = describe_key(&route.key, request, match_result, client);
    Effect::Applied(match &route.idempotency {
        Some(idempotency) => {
            format!("runs at most once in {} for this client and {key}", idempotency.retention)
        }
        None => format!("holds {key} for {:?}, waiting up to {}", route.access, route.max_wait),
    })
}

pub(super) fn explain_routing_policy(
    policy: &RoutingPolicy,
    request: &RequestView<'_>,
    client: ClientContext<'_>,
) -> Vec<RuleExplanation> {
    if policy.is_exempt(request, client) {
        let effect = Effect::Applied("served by the pod that receives the request".to_owned());
        return vec![RuleExplanation { rule_name: "except".to_owned(), effect }];
    }
    let mut explanations = Vec::new();
    for (index, audience) in policy.audiences.iter().enumerate() {
        let track = audience.track.as_str();
        let result = audience.evaluate(request, client);
        let is_final = matches!(result, Ok(AudienceMatch::Matched) | Err(_));
        let effect = match result {
            Ok(AudienceMatch::Matched) => {
                Effect::Applied(format!("routed to {track} during a release"))
            }
            Ok(AudienceMatch::RequiresSetLookup(set, _)) => Effect::Applied(format!(
                "routed to {track} if the user is in the Redis set {}",
                set.name
            )),
            Ok(AudienceMatch::NotMatched) => explain_audience_mismatch(audience, request, client),
            Err(error) => Effect::from_routing_error(error),
        };
        let rule_name = format_audience_name(audience.track, &policy.audiences[..index]);
        explanations.push(RuleExplanation { rule_name, effect });
        if is_final {
            return explanations;
        }
    }
    let effect = match policy.extract_user_id(request, client) {
        Ok(Some(_)) => {
            Effect::Applied("routed by weight during a release, consistently for this user".into())
        }
        Ok(None) => Effect::Applied(
            "routed at random by weight during a release, because the request has no user id"
                .into(),
        ),
        Err(error) => Effect::from_routing_error(error),
    };
    explanations.push(RuleExplanation { rule_name: "steps".to_owned(), effect });
    explanations
}

fn explain_audience_mismatch(
    audience: &AudiencePolicy,
    request: &RequestView<'_>,
    client: ClientContext<'_>,
) -> Effect {
    if audience.matcher().match_request(request, client).is_some() {
        Effect::NotApplied("the user is not in the audience".to_owned())
    } else {
        Effect::from_mismatch(audience.matcher(), request, client)
    }
}

/// Returns the path of an audience in the spec, such as `alwaysCanary[0]`.
fn format_audience_name(track: Track, preceding_audiences: &[AudiencePolicy]) -> String {
    let field = match track {
        Track::Stable => "alwaysStable",
        Track::Canary => "alwaysCanary",
    };
    let index = preceding_audiences.iter().filter(|audience| audience.track == track).count();
    format!("{field}[{index}]")
}

fn describe_key(
    extractor: &KeyExtractor,
    request: &RequestView<'_>,
    match_result: MatchResult<'_>,
    client: ClientContext<'_>,
) -> String {
    let values = extractor.extract_values(request, match_result, client).unwrap_or_default();
    if values.is_empty() {
        return "the single key that all requests share".to_owned();
    }
    let values: Vec<_> = values.iter().map(|value| String::from_utf8_lossy(value)).collect();
    format!("key {}", serde_json::json!(values))
}
