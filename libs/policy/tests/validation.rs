//! Checks which specs and files are rejected, and that each error names its field.

use std::fmt::Write;

use serde_json::Value;
use sluice_crds::Kind;
use sluice_policy::manifest::{MAX_FILE_BYTES, ManifestError, parse_manifests};
use sluice_policy::validate_spec;

/// Each case is the text that replaces `FIELDS` in the YAML `spec_template`, and the expected prefix
/// of the error.
#[track_caller]
fn assert_rejected(kind: Kind, spec_template: &str, cases: &[(&str, &str)]) {
    for (fields, expected_prefix) in cases {
        let yaml = spec_template.replace("FIELDS", fields);
        let spec: Value = serde_saphyr::from_str(&yaml).expect("the case is valid YAML");
        let error = validate_spec(kind, &spec).expect_err(fields).to_string();
        assert!(error.starts_with(expected_prefix), "{fields}: {error}");
    }
}

#[test]
fn an_invalid_rule_is_rejected() {
    assert_rejected(
        Kind::RateLimit,
        "{selector: {}, rules: [{name: a, limit: 1, FIELDS}]}",
        &[
            ("burst: 0", "spec.rules[0].burst: must be from 1"),
            ("window: 0s", "spec.rules[0].window: must be from 1ms"),
            ("window: 8000h, burst: 1000", "spec.rules[0].burst: would take more than 100 years"),
            ("algorithm: WarmUp", "spec.rules[0].warmUp: is required"),
            ("algorithm: WarmUp, warmUp: 0s", "spec.rules[0].warmUp: must be from 1ms"),
            ("warmUp: 1s", "spec.rules[0].warmUp: has no meaning for TokenBucket"),
            ("algorithm: FixedWindow, burst: 2", "spec.rules[0].burst: has no meaning"),
            ("algorithm: Concurrency, trigger: API", "spec.rules[0].trigger"),
            ("cost: 2", "spec.rules[0].cost: must be from 1 to 1"),
            ("cost: two", "spec.rules[0].cost: must be a whole number"),
            ("maxWait: 11m", "spec.rules[0].maxWait"),
            ("key: [{jwtClaim: sub}]", "spec.rules[0]: reads a JWT claim, so spec.identity.jwt"),
            (
                "overrides: [{values: [a], limit: 2}]",
                "spec.rules[0].overrides[0].values: cannot match",
            ),
            (
                "key: [{clientIP: {}}], overrides: [{values: [a], limit: 2}]",
                "spec.rules[0].overrides[0].values: \"a\" is not an IP address",
            ),
            (
                "burst: 5, cost: 5, key: [{query: a}], overrides: [{values: [a], limit: 1, burst: 3}]",
                "spec.rules[0].overrides[0].limit: could never admit",
            ),
            ("response: {status: 99}", "spec.rules[0].response.status"),
            (
                "response: {headers: {a: \"b\\r\\nc: d\"}}",
                "spec.rules[0].response.headers[a]: has a control",
            ),
            ("scope: Cluster", "spec.rules[0].scope: unknown variant"),
            ("matches: []", "spec.rules[0].matches: must not be empty"),
            ("matches: [{method: get}]", "spec.rules[0].matches[0].method"),
            ("matches: [{path: {value: '/api/*'}}]", "spec.rules[0].matches[0].path.value"),
            ("matches: [{path: {value: '/a/{b}'}}]", "spec.rules[0].matches[0].path.value"),
            (
                "except: [{path: {type: RegularExpression, value: 'a)|(b'}}]",
                "spec.rules[0].except[0].path.value",
            ),
            ("key: [{}]", "spec.rules[0].key[0]: set exactly one"),
            (
                "key: [{pathParam: id}]",
                "spec.rules[0].key[0].pathParam: no path in matches captures",
            ),
            ("}, {name: a, limit: 2", "spec.rules[1].name: \"a\" is used twice"),
            ("}, {name: 'a:b', limit: 2", "spec.rules[1].name"),
        ],
    );
}

#[test]
fn an_invalid_selector_or_address_is_rejected_without_quoting_a_password() {
    assert_rejected(
        Kind::RateLimit,
        "{rules: [{name: a, limit: 1}], FIELDS}",
        &[
            ("", "spec.selector: is required"),
            (
                "selector: {app: shop}",
                "spec.selector.app: unknown field; put labels under matchLabels",
            ),
            ("selector: {}, redis: {}", "spec.redis: set exactly one of url, sentinel and cluster"),
            (
                "selector: {}, redis: {url: 'redis://a', caSecretRef: {name: a, key: b}}",
                "spec.redis.caSecretRef: needs rediss://",
            ),
            ("selector: {}, identity: {jwt: {issuer: a}}", "spec.identity.jwt: set exactly one"),
            ("selector: {}, trustedProxies: [10.0.0.0/33]", "spec.trustedProxies[0]"),
            (
                "selector: {}, redis: {url: 'http://:secret@a'}",
                "spec.redis.url: must look like redis://",
            ),
        ],
    );
}

#[test]
fn an_invalid_lock_or_release_is_rejected() {
    let duplicate_nodes = "redis: {nodes: ['redis://a', 'redis://A:6379/1']}";
    let lock_cases = [
        ("ttl: 1ms", "spec.ttl"),
        ("maxHold: 1s", "spec.maxHold"),
        ("type: Semaphore", "spec.permits: is required"),
        ("permits: 2", "spec.permits: needs type: Semaphore"),
        ("routes: [{name: a, access: Read}]", "spec.routes[0].access: Read needs type: ReadWrite"),
        ("routes: [{name: a}, {name: a}]", "spec.routes[1].name"),
        ("routes: [{name: a, key: [{jwtClaim: sub}]}]", "spec.routes[0]: reads a JWT claim"),
        (duplicate_nodes, "spec.redis.nodes[1]: a:6379 is listed twice"),
    ];
    assert_rejected(Kind::DistributedLock, "{selector: {}, FIELDS}", &lock_cases);
    let step_cases = [
        ("", "spec.steps: must not be empty"),
        ("{weight: 101, duration: 1s}", "spec.steps[0].weight"),
    ];
    assert_rejected(Kind::CanaryRelease, "{targetRef: {name: a}, steps: [FIELDS]}", &step_cases);
}

#[test]
fn an_invalid_audience_session_affinity_or_analysis_is_rejected() {
    let format_check = |fields| {
        format!("analysis: {{prometheus: {{url: 'http://p', checks: [{{name: a, {fields}}}]}}}}")
    };
    assert_rejected(
        Kind::CanaryRelease,
        "{targetRef: {name: a}, steps: [{weight: 1, duration: 1s}], FIELDS}",
        &[
            ("alwaysCanary: [{}]", "spec.alwaysCanary[0]: set matches, key or both"),
            ("alwaysCanary: [{values: [a]}]", "spec.alwaysCanary[0].key: is required"),
            (
                "alwaysStable: [{key: [{query: a}]}]",
                "spec.alwaysStable[0].key: needs exactly one of",
            ),
            (
                "alwaysCanary: [{key: [{query: a}, {query: b}], values: []}]",
                "spec.alwaysCanary[0].key: must have exactly one",
            ),
            (
                "alwaysCanary: [{key: [{jwtClaim: a}], values: []}]",
                "spec.alwaysCanary[0]: reads a JWT claim",
            ),
            (
                "alwaysCanary: [{key: [{query: a}], inRedisSet: {name: a, redis: {}}}]",
                "spec.alwaysCanary[0].inRedisSet.redis: set exactly",
            ),
            ("sticky: {}", "spec.sticky: set exactly one"),
            ("sticky: {key: []}", "spec.sticky.key: must not be empty"),
            ("sticky: {cookie: 'a; Domain=b'}", "spec.sticky.cookie"),
            ("analysis: {maxErrorMultiple: 0.5}", "spec.analysis.maxErrorMultiple: must be from 1"),
            ("analysis: {errorCeiling: 0}", "spec.analysis.errorCeiling"),
            (
                &format_check("query: up"),
                "spec.analysis.prometheus.checks[0]: set min, max or both",
            ),
            (&format_check("query: '', max: 1"), "spec.analysis.prometheus.checks[0].query"),
        ],
    );
}

#[test]
fn a_misspelt_kind_or_version_is_an_error_and_another_projects_kind_is_skipped() {
    let count_manifests = |api_version: &str, kind: &str| {
        let yaml =
            format!("apiVersion: {api_version}\nkind: {kind}\nmetadata: {{name: a}}\nspec: {{}}");
        parse_manifests(yaml.as_bytes())
            .map(|manifests| manifests.len())
            .map_err(|error| error.to_string())
    };
    assert_eq!(count_manifests("gateway.example.com/v1", "RateLimit"), Ok(0));
    assert_eq!(
        count_manifests("sluice.dev/v1", "RateLimit").unwrap_err(),
        "document 1: apiVersion: must be sluice.dev/v1alpha1"
    );
    let error = count_manifests("sluice.dev/v1alpha1", "Ratelimit").unwrap_err();
    assert!(error.starts_with("document 1: kind"));
}

#[test]
fn a_file_that_is_too_large_too_deep_or_expands_exponentially_is_rejected() {
    let mut nested_aliases = "a0: &a0 x\n".to_owned();
    for depth in 1..10 {
        let aliases = format!("*a{}, ", depth - 1).repeat(10);
        writeln!(nested_aliases, "a{depth}: &a{depth} [{aliases}]").unwrap();
    }
    for yaml in [" ".repeat(MAX_FILE_BYTES + 1), "[".repeat(100_000), nested_aliases] {
        let error = parse_manifests(yaml.as_bytes()).unwrap_err();
        assert!(matches!(error, ManifestError::TooLarge | ManifestError::Syntax(_)), "{error}");
    }
}
