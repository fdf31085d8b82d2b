//! Checks which requests match a rule, and which of them share a key.

#![expect(clippy::unwrap_used, reason = "a helper fails its test by panicking")]

mod common;

use common::{PROXY_IP, compile_rate_limit, compile_rule, parse_request};
use proptest::prelude::*;
use serde_json::{Value, json};
use sluice_policy::request::{ClientContext, KeyDigest, Networks, RequestView};
use sluice_test_support::build_proptest_config;

/// Returns the key that a rule with `rule_fields` extracts, or `None` if the rule does not match.
/// The request arrives from a trusted proxy, and has a verified JWT.
fn extract_key(rule_fields: &str, request_text: &str) -> Option<Result<KeyDigest, String>> {
    let policy = compile_rule(&format!("limit: 1, {rule_fields}"));
    let rule = &policy.rules[0];
    let head = parse_request(request_text);
    let request = RequestView::new(&head, PROXY_IP);
    let trusted_proxies = Networks::compile("", &["10.0.0.0/24".to_owned()]).unwrap();
    let claims = json!({
        "sub": "alice",
        "id": 7,
        "roles": ["a", "b"],
        "org": { "plan": "free" },
        "https://a.b/c": "d",
    });
    let client =
        ClientContext { claims: Some(&claims), ..ClientContext::anonymous(&trusted_proxies) };
    let match_result = rule.matcher.match_request(&request, client)?;
    Some(rule.key.extract_key(&request, match_result, client).map_err(|error| error.to_string()))
}

#[track_caller]
fn assert_matches(rule_fields: &str, matching: &[&str], non_matching: &[&str]) {
    for request in matching {
        assert!(extract_key(rule_fields, request).is_some(), "{request}");
    }
    for request in non_matching {
        assert!(extract_key(rule_fields, request).is_none(), "{request}");
    }
}

#[test]
fn every_spelling_of_a_path_matches_its_rule() {
    let matching = [
        "GET /api/login",
        "HEAD /api/login/",
        "get //api///login",
        "GET /API/Login?x=1",
        "GET /api/%6cogin",
        "GET /api/./x/../login",
        "GET /api/x/%2e%2e/login",
        "GET /api%2Flogin",
        "GET /api;v=1/login;jsessionid=2",
        "GET http://shop/api/login",
    ];
    let non_matching = ["POST /api/login", "GET /api/logins", "GET /api/login/more", "GET /api"];
    assert_matches(
        "matches: [{method: GET, path: {type: Exact, value: /api/login}}]",
        &matching,
        &non_matching,
    );
}

#[test]
fn a_prefix_matches_whole_segments_and_a_regex_matches_the_whole_path() {
    assert_matches(
        "matches: [{path: {value: /api}}]",
        &["GET /api", "GET /api/x"],
        &["GET /apiary"],
    );
    let rule = "matches: [{path: {type: RegularExpression, value: '/a.*z|/b'}}]";
    assert_matches(rule, &["GET /a%0Az", "GET /B"], &["GET /azy", "GET /x/b"]);
}

#[test]
fn a_request_is_exempt_only_if_every_path_form_and_value_satisfies_except() {
    let rule = "except: [{path: {value: /public}}, {headers: [{name: x-role, value: robot}]}]";
    let limited =
        ["GET /public/../admin", "GET /admin/../public", "GET /\nx-role: robot\nx-role: user"];
    assert_matches(rule, &limited, &["GET /public/logo.png", "GET /\nx-role: robot"]);
}

#[test]
fn hosts_queries_and_sources_match() {
    let matching = [
        "GET /\nhost: API.example.com:8080",
        "GET /\nhost: a.b.example.com.",
        "GET http://a.example.com/",
    ];
    assert_matches(
        "matches: [{host: '*.example.com'}]",
        &matching,
        &["GET /\nhost: example.com", "GET /"],
    );
    let rule = "matches: [{queryParams: [{name: v, value: 'a b'}]}]";
    assert_matches(rule, &["GET /?v=a+b", "GET /?x&%76=a%20b"], &["GET /?v=ab"]);
    let in_network = "GET /\nx-forwarded-for: 192.0.2.9";
    let out_of_network = "GET /\nx-forwarded-for: 192.0.2.9, 198.51.100.1";
    assert_matches("matches: [{sourceCIDRs: [192.0.2.0/24]}]", &[in_network], &[out_of_network]);
}

#[test]
fn spellings_of_one_value_share_a_key() {
    let template =
        "matches: [{path: {type: Template, value: '/items/{sku}'}}], key: [{pathParam: sku}]";
    for (rule, request, value) in [
        (template, "GET /ITEMS/La%6Dp/", "Lamp"),
        ("key: [{cookie: id}]", "GET /\ncookie: x=1; id=\"a%20b\"", "a b"),
        ("key: [{query: id}]", "GET /?id=a+b&id=a%20b", "a b"),
        ("key: [{jwtClaim: id}]", "GET /", "7"),
        ("key: [{jwtClaim: org.plan}]", "GET /", "free"),
        (
            "matches: [{jwtClaims: [{name: roles, value: b}]}], key: [{jwtClaim: 'https://a.b/c'}]",
            "GET /",
            "d",
        ),
        ("key: [{path: {}}]", "GET /A//b/?c", "/a/b"),
        (
            "key: [{clientIP: {}}]",
            "GET /\nx-forwarded-for: 1.1.1.1, 192.0.2.1:443, 10.0.0.7",
            "192.0.2.1",
        ),
        ("key: [{clientIP: {}}]", "GET /\nx-forwarded-for: 2001:db8::1:2:3:4", "2001:db8::/64"),
        ("key: [{clientIP: {}}]", "GET /\nx-forwarded-for: 1.1.1.1, unknown", "10.0.0.1"),
    ] {
        assert_eq!(
            extract_key(rule, request),
            Some(Ok(KeyDigest::from_parts([value]))),
            "{request}"
        );
    }
}

#[test]
fn the_error_names_a_missing_or_conflicting_key_part() {
    let get_error = |request| extract_key("key: [{header: X-User}]", request).unwrap().unwrap_err();
    assert_eq!(get_error("GET /"), "the request has no header x-user");
    assert_eq!(
        get_error("GET /\nx-user: a\nx-user: b"),
        "the request has more than one value for header x-user"
    );
}

#[test]
fn claims_match_by_name_by_path_and_in_lists() {
    for (claim, expected) in [
        ("{name: org.plan, value: free}", true),
        ("{name: 'https://a.b/c', value: d}", true),
        ("{name: roles, value: b}", true),
        ("{name: id, value: '7'}", true),
        ("{name: org, value: free}", false),
        ("{name: absent, type: RegularExpression, value: '.*'}", false),
    ] {
        let rule = format!("matches: [{{jwtClaims: [{claim}]}}]");
        assert_eq!(extract_key(&rule, "GET /").is_some(), expected, "{claim}");
    }
}

#[test]
fn rules_for_other_hosts_headers_and_parameters_are_not_candidates() {
    let build_rule = |index: usize| {
        let build_value_matches = |name| json!([{ "name": "plan", "value": "free" }, { "name": name, "value": index.to_string() }]);
        let mut clause = json!({ "path": { "value": "/api" } });
        match index % 3 {
            0 => clause["host"] = format!("{index}.Example").into(),
            1 => clause["headers"] = build_value_matches("tenant"),
            _ => clause["queryParams"] = build_value_matches("shop"),
        }
        json!({ "name": index.to_string(), "limit": 1, "matches": [clause] })
    };
    let rules: Vec<_> = (0..999).map(build_rule).collect();
    let policy = compile_rate_limit(&json!({ "rules": rules }));
    let head =
        parse_request("GET /api/a?plan=free&shop=5\nhost: 300.EXAMPLE:80\nplan: free\ntenant: 7");
    assert_eq!(*policy.find_candidates(&RequestView::new(&head, PROXY_IP)), [5, 7, 300]);
}

/// Returns one of six spellings of `/{segment}` that normalise to the same path.
fn respell_segment(segment: &str, variant: usize) -> String {
    match variant {
        0 => format!("//{segment}"),
        1 => format!("/./{segment}"),
        2 => format!("/other/../{segment}"),
        3 => format!("/{segment};a=b"),
        4 => format!("/{}", segment.to_uppercase()),
        _ => format!("/%{:x}{}", segment.as_bytes()[0], &segment[1..]),
    }
}

/// Builds a rule for the index test. The bits of `flags` add a host (1), a header (2) and a query
/// parameter (4) that must have `value`, and replace the exact comparisons with patterns (8).
fn build_generated_rule(index: usize, path: &str, flags: usize, value: &str) -> Value {
    let mut clause = json!({});
    if !path.is_empty() {
        let path = path.replacen("{x}", "{y}", 1).replacen("{x}", "{z}", 1);
        let path_type =
            if path.contains('{') { "Template" } else { ["Exact", "PathPrefix"][index % 2] };
        clause["path"] = json!({ "type": path_type, "value": path });
    }
    let is_pattern = flags & 8 != 0;
    if flags & 1 != 0 {
        clause["host"] = if is_pattern { format!("*.{value}").into() } else { value.into() };
    }
    let value_type = if is_pattern { "RegularExpression" } else { "Exact" };
    let value_matches = json!([{ "name": "t", "type": value_type, "value": value }]);
    if flags & 2 != 0 {
        clause["headers"] = value_matches.clone();
    }
    if flags & 4 != 0 {
        clause["queryParams"] = value_matches;
    }
    json!({ "name": index.to_string(), "limit": 1, "matches": [clause] })
}

proptest! {
    #![proptest_config(build_proptest_config(300))]

    #[test]
    fn no_spelling_of_a_path_changes_its_key(
        segments in prop::collection::vec(("[a-z]{1,6}", 0..6usize), 1..5),
    ) {
        let mut normalized_path = String::new();
        let mut request = "GET ".to_owned();
        for (segment, variant) in &segments {
            normalized_path.extend(["/", segment]);
            request += &respell_segment(segment, *variant);
        }
        let rule = format!(
            "matches: [{{path: {{type: Exact, value: '{normalized_path}'}}}}], key: [{{path: {{}}}}]"
        );
        let expected_key = KeyDigest::from_parts([normalized_path]);
        prop_assert_eq!(extract_key(&rule, &request), Some(Ok(expected_key)));
    }

    #[test]
    fn the_index_omits_no_rule_that_matches(
        clauses in prop::collection::vec(("(/(a|B|é|\\{x\\})){0,3}", 0..16_usize, "[pQ]"), 9..40),
        target in "(/(A|b|c|%C3%89|\\.\\.|a%2Fb|b;c|)){1,5}\\?(t=(p|%51|q)&){0,2}",
        host in "(x\\.)?[PpQq]\\.?(:80)?",
        header_values in prop::collection::vec("[pqQ]", 0..3),
    ) {
        let rules: Vec<_> = clauses
            .iter()
            .enumerate()
            .map(|(index, (path, flags, value))| build_generated_rule(index, path, *flags, value))
            .collect();
        let policy = compile_rate_limit(&json!({ "rules": rules }));
        let mut request_text = format!("GET {target}\nhost: {host}");
        for value in &header_values {
            request_text.extend(["\nt: ", value]);
        }
        let head = parse_request(&request_text);
        let request = RequestView::new(&head, PROXY_IP);
        let trusted_proxies = Networks::default();
        let client = ClientContext::anonymous(&trusted_proxies);
        for (index, rule) in policy.rules.iter().enumerate() {
            let is_match = rule.matcher.match_request(&request, client).is_some();
            // Otherwise the number of rules would determine whether an identity is resolved.
            prop_assert_eq!(rule.matcher.may_match(&request), is_match);
            prop_assert!(!is_match || policy.find_candidates(&request).contains(&index));
        }
    }

    #[test]
    fn the_boundary_between_key_parts_changes_the_digest(
        text in "[a-z]{2,12}",
        first_offset in 0..12usize,
        second_offset in 0..12usize,
    ) {
        let first_offset = first_offset % text.len();
        let second_offset = second_offset % text.len();
        let digest_split = |offset| KeyDigest::from_parts(<[&str; 2]>::from(text.split_at(offset)));
        let is_same_digest = digest_split(first_offset) == digest_split(second_offset);
        prop_assert_eq!(is_same_digest, first_offset == second_offset);
    }
}
