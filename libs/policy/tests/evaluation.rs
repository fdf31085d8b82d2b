//! Checks the limits that rules compile to, and the evaluation of rules and routes.

#![expect(clippy::unwrap_used, reason = "a helper fails its test by panicking")]

mod common;

use common::{PROXY_IP, compile_rule, parse_request};
use serde_json::json;
use sluice_crds::{Kind, MAX_LIMIT};
use sluice_policy::request::{
    ClientContext, KeyDigest, KeyError, Networks, RequestView, UnverifiedTokens,
};
use sluice_policy::{Limit, Policy, RouteKeys, RuleEvaluation};

/// Evaluates a rule with `rule_fields`, and returns the key and cost or a description of the result.
fn evaluate_rule(
    rule_fields: &str,
    request_text: &str,
    tokens: UnverifiedTokens,
) -> Result<(KeyDigest, u32), String> {
    let policy = compile_rule(&format!("limit: 10, {rule_fields}"));
    let head = parse_request(request_text);
    let request = RequestView::new(&head, PROXY_IP);
    let trusted_proxies = Networks::default();
    match policy.rules[0].evaluate(&request, ClientContext::anonymous(&trusted_proxies), tokens) {
        RuleEvaluation::Applies(rule_match) => {
            assert_eq!(rule_match.missing_key.is_some(), rule_match.key == KeyDigest::MISSING);
            Ok((rule_match.key, rule_match.cost))
        }
        RuleEvaluation::NotMatched => Err("not matched".to_owned()),
        RuleEvaluation::Skipped(_) => Err("skipped".to_owned()),
        RuleEvaluation::InvalidKey(_) => Err("invalid key".to_owned()),
        RuleEvaluation::InvalidCost(error) => Err(error.to_string()),
    }
}

#[test]
fn a_rule_applies_on_missing_key_and_validates_the_cost() {
    let key = KeyDigest::from_parts(["a"]);
    for (rule_fields, request, expected) in [
        ("cost: {query: qty}", "GET /?id=a&qty=3", Ok((key, 3))),
        ("cost: {query: qty}", "GET /?id=a", Ok((key, 1))),
        ("matches: [{method: POST}]", "GET /?id=a", Err("not matched")),
        ("onMissingKey: Shared", "GET /", Ok((KeyDigest::MISSING, 1))),
        ("onMissingKey: Skip", "GET /", Err("skipped")),
        ("onMissingKey: Deny", "GET /", Err("invalid key")),
        ("algorithm: Stock", "GET /", Err("invalid key")),
        ("onMissingKey: Skip", "GET /?id=a&id=b", Err("invalid key")),
        (
            "cost: {query: qty}",
            "GET /?qty=0",
            Err("query qty must be a whole number from 1 to 1000000000"),
        ),
    ] {
        let rule_fields = format!("key: [{{query: id}}], {rule_fields}");
        let actual = evaluate_rule(&rule_fields, request, UnverifiedTokens::default());
        assert_eq!(actual, expected.map_err(str::to_owned), "{rule_fields}: {request}");
    }
}

#[test]
fn an_unverified_token_replaces_a_missing_claim_except_under_deny() {
    let token_digest = KeyDigest::from_parts(["token"]);
    let tokens = UnverifiedTokens { jwt: Some(token_digest), session: None };
    assert_eq!(
        evaluate_rule("key: [{jwtClaim: sub}]", "GET /", tokens),
        Ok((KeyDigest::from_parts([token_digest.0]), 1))
    );
    assert_eq!(
        evaluate_rule("key: [{jwtClaim: sub}], onMissingKey: Deny", "GET /", tokens),
        Err("invalid key".to_owned())
    );
}

#[test]
fn each_algorithm_has_its_default_burst_and_an_override_scales_it() {
    let get_burst_and_max_cost = |limit: &Limit| match limit {
        Limit::Rate(rate) => (Some(rate.burst()), limit.max_cost()),
        Limit::Concurrency(_) | Limit::Stock(_) => (None, limit.max_cost()),
    };
    for (fields, expected_for_rule, expected_for_override) in [
        ("algorithm: TokenBucket", (Some(100), 100), (Some(300), 300)),
        ("burst: 1", (Some(1), 1), (Some(3), 3)),
        ("algorithm: LeakyBucket", (Some(1), 100), (Some(1), 300)),
        ("algorithm: WarmUp, warmUp: 1s", (Some(10), 100), (Some(30), 300)),
        ("algorithm: WarmUp, warmUp: 1s, maxWait: 1s", (Some(1), 100), (Some(1), 300)),
        ("algorithm: FixedWindow", (Some(100), 100), (Some(300), 300)),
        ("algorithm: SlidingWindow", (Some(100), 100), (Some(300), 300)),
        ("algorithm: Concurrency", (None, 100), (None, 300)),
        ("algorithm: Stock", (None, MAX_LIMIT), (None, MAX_LIMIT)),
    ] {
        let policy = compile_rule(&format!(
            "limit: 100, key: [{{query: id}}], overrides: [{{values: [a], limit: 300}}], {fields}"
        ));
        let rule_limit = policy.rules[0].get_limit(KeyDigest::from_parts(["b"]));
        assert_eq!(rule_limit.quota(), 100, "{fields}");
        assert_eq!(get_burst_and_max_cost(rule_limit), expected_for_rule, "{fields}");
        let override_limit = policy.rules[0].get_limit(KeyDigest::from_parts(["a"]));
        assert_eq!(override_limit.quota(), 300, "{fields}");
        assert_eq!(get_burst_and_max_cost(override_limit), expected_for_override, "{fields}");
    }
}

#[test]
fn the_first_route_that_is_not_skipped_applies_and_scopes_its_key_to_the_client() {
    let spec = json!({ "routes": [
        { "name": "pay", "key": [{ "query": "id" }], "onMissingKey": "Skip",
          "once": { "caller": [{ "query": "user" }] } },
        { "name": "fallback" },
    ] });
    let Ok(Policy::Lock(policy)) = Policy::compile(Kind::DistributedLock, &spec) else {
        unreachable!("the spec is a valid DistributedLock")
    };
    let trusted_proxies = Networks::default();
    let client = ClientContext::anonymous(&trusted_proxies);
    let scoped_key =
        KeyDigest::from_parts([KeyDigest::from_parts(["u"]).0, KeyDigest::from_parts(["a"]).0]);
    for (request_text, expected_name, expected_key) in [
        ("GET /?id=a&user=u", "pay", Ok(scoped_key)),
        ("GET /?id=a", "pay", Err(KeyError::Missing("query user"))),
        ("GET /", "fallback", Ok(KeyDigest::from_parts([""; 0]))),
    ] {
        let head = parse_request(request_text);
        let request = RequestView::new(&head, PROXY_IP);
        let candidates = policy.find_candidates(&request);
        let (route, match_result) = policy.find_route(&candidates, &request, client).unwrap();
        assert_eq!(route.name, expected_name);
        let keys = route.extract_keys(&request, match_result, client);
        assert_eq!(keys.map(RouteKeys::to_scoped_key), expected_key);
    }
}
