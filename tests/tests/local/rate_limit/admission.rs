//! Tests which requests a `RateLimit` admits.

use serde_json::json;
use sluice_tests::{
    LoadGenerator, MockUpstream, RedisServer, Sidecar, build_body, create_command, format_manifest,
    wait_until,
};

use crate::{format_rate_limit, run_in_both_scopes, send_concurrent_requests};

fn get_status_for_user(sidecar: &Sidecar, user: &str) -> u16 {
    sidecar.build_request("GET /").header("x-user", user).send().status
}

#[test]
fn a_global_limit_is_shared_by_three_sidecars_and_a_pod_limit_applies_to_each() {
    let redis = RedisServer::start();
    let upstream = MockUpstream::start_echo("app");
    let rules = "{name: global, matches: [{path: {value: /global}}], limit: 100, window: 24h}, \
                 {name: pod, matches: [{path: {value: /pod}}], limit: 100, window: 24h, scope: Pod}";
    let manifest =
        format_rate_limit(&format!("redis: {{url: '{}'}}, rules: [{rules}]", redis.get_url()));
    let sidecars = Sidecar::start_replicas::<3>(&manifest, upstream.address);
    assert_eq!(send_concurrent_requests(&sidecars, "GET /global", 600), "200=100 429=500");
    assert_eq!(send_concurrent_requests(&sidecars, "GET /pod", 600), "200=300 429=300");
    assert_eq!(send_concurrent_requests(&sidecars, "GET /other", 60), "200=60");
}

#[test]
fn a_token_bucket_refills() {
    run_in_both_scopes(|create_manifest, upstream| {
        let sidecar =
            Sidecar::start(&create_manifest("{name: a, limit: 2, burst: 1}"), upstream.address);
        for expected in [429, 200] {
            wait_until(
                || sidecar.build_request("GET /").send().status,
                |actual| *actual == expected,
            );
        }
    });
}

#[test]
fn a_request_rejected_by_a_per_user_rule_consumes_no_tokens_of_a_shared_rule() {
    run_in_both_scopes(|create_manifest, upstream| {
        let rules = "{name: all, limit: 5, window: 1h}, {name: per-user, key: [{header: x-user}], limit: 2, window: 1h}";
        let sidecar = Sidecar::start(&create_manifest(rules), upstream.address);
        let statuses = ["a", "a", "a", "a", "a", "b", "b", "c", "c"]
            .map(|user| get_status_for_user(&sidecar, user));
        assert_eq!(statuses, [200, 200, 429, 429, 429, 200, 200, 200, 429]);
    });
}

#[test]
fn a_rejection_by_one_resource_refunds_the_other_resources() {
    let redis = RedisServer::start();
    let upstream = MockUpstream::start_echo("app");
    let format_resource = |name, rule: &str| {
        let spec = format!(
            "redis: {{url: '{}'}}, rules: [{{name: r, window: 1h, {rule}}}]",
            redis.get_url()
        );
        format_manifest("RateLimit", name, &spec)
    };
    let manifests = format_resource("local", "limit: 3, scope: Pod")
        + &format_resource("shared", "limit: 3")
        + &format_resource("users", "limit: 1, key: [{header: x-user}]");
    let sidecar = Sidecar::start(&manifests, upstream.address);
    let statuses =
        ["a", "a", "a", "a", "b", "c", "d"].map(|user| get_status_for_user(&sidecar, user));
    assert_eq!(statuses, [200, 429, 429, 429, 200, 200, 429]);
}

#[test]
fn on_missing_key_shares_skips_or_denies_and_a_duplicate_key_header_is_rejected() {
    let upstream = MockUpstream::start_echo("app");
    for (on_missing_key, expected) in
        [("Shared", "200=1 429=2"), ("Skip", "200=3"), ("Deny", "400=3")]
    {
        let rule = format!(
            "name: a, limit: 1, window: 1h, key: [{{header: x-user}}], onMissingKey: {on_missing_key}"
        );
        let sidecars =
            [Sidecar::start(&format_rate_limit(&format!("rules: [{{{rule}}}]")), upstream.address)];
        assert_eq!(send_concurrent_requests(&sidecars, "GET /", 3), expected);
        assert_eq!(
            sidecars[0]
                .build_request("GET /")
                .header("x-user", "a")
                .header("x-user", "b")
                .send()
                .status,
            400
        );
    }
}

#[test]
fn x_forwarded_for_is_used_only_from_a_trusted_proxy() {
    let upstream = MockUpstream::start_echo("app");
    for (trusted_proxies, expected) in [("[]", [200, 429, 429]), ("[127.0.0.0/8]", [200, 200, 429])]
    {
        let spec = format!(
            "trustedProxies: {trusted_proxies}, rules: [{{name: a, limit: 1, window: 1h, key: [{{clientIP: {{}}}}]}}]"
        );
        let sidecar = Sidecar::start(&format_rate_limit(&spec), upstream.address);
        let get_status = |forwarded_for| {
            sidecar.build_request("GET /").header("x-forwarded-for", forwarded_for).send().status
        };
        assert_eq!(["192.0.2.1", "192.0.2.2", "192.0.2.3, 192.0.2.2"].map(get_status), expected);
    }
}

#[test]
fn each_algorithm_admits_exactly_its_limit_across_three_sidecars() {
    let redis = RedisServer::start();
    let upstream = MockUpstream::start_echo("app");
    let cases = [
        ("TokenBucket", "200=50 429=250"),
        ("TokenBucket, consistency: Strict", "200=50 429=250"),
        ("FixedWindow", "200=50 429=250"),
        ("SlidingWindow", "200=50 429=250"),
        ("LeakyBucket, maxWait: 0s", "200=1 429=299"),
        ("WarmUp, warmUp: 1h", "200=4 429=296"),
    ];
    let format_rule = |(index, (algorithm, _)): (usize, &(&str, &str))| {
        let path = format!("matches: [{{path: {{value: /{index}}}}}]");
        format!("{{name: r{index}, {path}, limit: 50, window: 8760h, algorithm: {algorithm}}}")
    };
    let rules = cases.iter().enumerate().map(format_rule).collect::<Vec<_>>().join(", ");
    let manifest =
        format_rate_limit(&format!("redis: {{url: '{}'}}, rules: [{rules}]", redis.get_url()));
    let sidecars = Sidecar::start_replicas::<3>(&manifest, upstream.address);
    for (index, (algorithm, expected)) in cases.into_iter().enumerate() {
        assert_eq!(
            send_concurrent_requests(&sidecars, &format!("GET /{index}"), 300),
            expected,
            "{algorithm}"
        );
    }
}

#[test]
fn an_override_changes_the_limit_of_only_its_keys() {
    run_in_both_scopes(|create_manifest, upstream| {
        let rule = "{name: a, key: [{query: user}], limit: 2, window: 1h, \
                    overrides: [{values: [acme, 'a b'], limit: 5}, {values: [mallory], limit: 1}]}";
        let sidecars = [Sidecar::start(&create_manifest(rule), upstream.address)];
        let statuses = ["acme", "a+b", "mallory", "Acme"]
            .map(|user| send_concurrent_requests(&sidecars, &format!("GET /?user={user}"), 6));
        assert_eq!(statuses, ["200=5 429=1", "200=5 429=1", "200=1 429=5", "200=2 429=4"]);
    });
}

#[test]
fn the_cost_is_read_from_the_request_and_must_be_a_positive_integer() {
    run_in_both_scopes(|create_manifest, upstream| {
        let rule = "{name: a, limit: 10, window: 1h, cost: {query: qty}}";
        let sidecar = Sidecar::start(&create_manifest(rule), upstream.address);
        let send_request = |query| sidecar.build_request(&format!("GET /?{query}")).send();
        for query in ["qty=0", "qty=-1", "qty=1.5", "qty=9999999999", "qty=1&qty=2"] {
            assert_eq!(send_request(query).status, 400, "{query}");
        }
        let over_capacity = send_request("qty=11");
        assert_eq!((over_capacity.status, over_capacity.get_header("retry-after")), (429, ""));
        let statuses = ["qty=7", "qty=4", "qty=2", "", ""].map(|query| send_request(query).status);
        assert_eq!(statuses, [200, 429, 200, 200, 429]);
    });
}

#[test]
fn dry_run_counts_requests_without_rejecting_delaying_or_adding_headers() {
    let upstream = MockUpstream::start_echo("app");
    let rules = "rules: [{name: a, algorithm: LeakyBucket, limit: 1, window: 5m, maxWait: 10m, \
                 key: [{query: user}], onMissingKey: Deny}]";
    let create_manifest = |mode| format_rate_limit(&format!("mode: {mode}, {rules}"));
    let sidecars = [Sidecar::start(&create_manifest("DryRun"), upstream.address)];
    let would_reject_series =
        r#"sluice_limit_decisions_total{resource="shop",rule="a",result="would-refuse"}"#;
    assert_eq!(send_concurrent_requests(&sidecars, "GET /?user=a", 10), "200=10");
    let response_without_key = sidecars[0].build_request("GET /").send();
    assert_eq!(
        (response_without_key.status, response_without_key.get_header("x-ratelimit-limit")),
        (200, "")
    );
    assert_eq!(sidecars[0].get_metric(would_reject_series), "8");

    sidecars[0].update_config(&create_manifest("Disabled"));
    assert_eq!(send_concurrent_requests(&sidecars, "GET /?user=a", 10), "200=10");
    assert_eq!(sidecars[0].get_metric(would_reject_series), "8");
    sidecars[0].update_config(&create_manifest("Enforce"));
    assert_eq!(send_concurrent_requests(&sidecars, "GET /?user=a", 10), "429=10");
}

#[test]
fn the_api_acquires_tokens_from_the_same_buckets_as_proxied_requests() {
    run_in_both_scopes(|create_manifest, upstream| {
        let rules = "{name: mail, trigger: API, limit: 3, window: 1h}, \
                     {name: paced, trigger: API, limit: 1, window: 300ms}, \
                     {name: users, key: [{header: x-user}], limit: 1, window: 1h}";
        let sidecar = Sidecar::start(&create_manifest(rules), upstream.address);
        let acquire_tokens = |rule, body: &'static str| {
            sidecar
                .build_api_request(&format!("POST /v1/limits/shop/{rule}/acquire"))
                .body(body)
                .send()
        };
        assert_eq!(acquire_tokens("users", r#"{"key": "a"}"#).status, 200);
        assert_eq!(
            [get_status_for_user(&sidecar, "a"), get_status_for_user(&sidecar, "b")],
            [429, 200]
        );

        assert_eq!(
            acquire_tokens("mail", r#"{"cost": 2}"#).parse_json(),
            json!({ "remaining": 1 })
        );
        let rejected = acquire_tokens("mail", r#"{"cost": 2}"#);
        assert!(rejected.status == 429 && !rejected.get_header("retry-after").is_empty());
        assert_eq!(acquire_tokens("mail", r#"{"key": ["acme"], "cost": 3}"#).status, 200);
        assert_eq!([(); 3].map(|()| acquire_tokens("paced", r#"{"wait": "1s"}"#).status), [200; 3]);

        assert_eq!(acquire_tokens("other", "").status, 404);
        assert_eq!(
            acquire_tokens("users", r#"{"key": ["a", "b"]}"#).parse_json()["detail"],
            "key: has 2 parts, but the rule's key has 1"
        );
        for (body, field) in [(r#"{"cost": 0}"#, "cost: "), (r#"{"wait": "1h"}"#, "wait: ")] {
            assert!(
                acquire_tokens("mail", body).parse_json()["detail"]
                    .as_str()
                    .unwrap()
                    .starts_with(field)
            );
        }
    });
}

#[test]
fn the_metric_series_count_does_not_grow_with_the_number_of_keys() {
    let upstream = MockUpstream::start_echo("app");
    let rules = "rules: [{name: a, limit: 1, window: 1h, key: [{header: x-user}]}]";
    let sidecar = Sidecar::start(&format_rate_limit(rules), upstream.address);
    let count_series = |users: std::ops::Range<u32>| {
        for user in users.map(|user| user.to_string()) {
            assert_eq!(
                [get_status_for_user(&sidecar, &user), get_status_for_user(&sidecar, &user)],
                [200, 429]
            );
        }
        sidecar.build_admin_request("GET /metrics").send().body.split(|byte| *byte == b'\n').count()
    };
    assert_eq!(count_series(0..1), count_series(1..100));
}

#[test]
fn pod_limits_are_exact_with_several_threads() {
    use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
    static IN_FLIGHT_COUNT: AtomicU32 = AtomicU32::new(0);
    let upstream = MockUpstream::start_http(|request| async move {
        let is_over_limit =
            request.uri() == "/concurrency" && IN_FLIGHT_COUNT.fetch_add(1, SeqCst) >= 2;
        tokio::time::sleep(std::time::Duration::from_millis(1)).await;
        IN_FLIGHT_COUNT.fetch_sub((request.uri() == "/concurrency").into(), SeqCst);
        http::Response::builder()
            .status(if is_over_limit { 500 } else { 200 })
            .body(build_body(""))
            .unwrap()
    });
    let format_rule = |name, settings| {
        format!("{{name: {name}, scope: Pod, matches: [{{path: {{value: /{name}}}}}], {settings}}}")
    };
    let rules = [
        format_rule("bucket", "limit: 500, window: 8000h"),
        format_rule("window", "limit: 500, window: 8000h, algorithm: SlidingWindow"),
        format_rule("concurrency", "limit: 2, algorithm: Concurrency"),
    ];
    let mut command = create_command("sluice-sidecar");
    command.arg("--threads=4");
    let sidecar = Sidecar::start_with_command(
        command,
        &format_rate_limit(&format!("rules: [{}]", rules.join(", "))),
        upstream.address,
    );
    let [bucket, window, concurrency] = ["/bucket", "/window", "/concurrency"].map(|path| {
        let load = LoadGenerator::start_unpaced(&[sidecar.address; 32], path);
        load.wait_for_responses(3000);
        load.stop()
    });
    assert_eq!([bucket[&200], window[&200]], [500, 500]);
    assert_eq!(concurrency.into_keys().collect::<Vec<_>>(), [200, 429]);
}

#[test]
fn a_rejected_request_takes_no_permit_from_requests_on_other_threads() {
    let upstream = MockUpstream::start_echo("app");
    let rules = "{name: all, scope: Pod, algorithm: Concurrency, limit: 1}, \
        {name: limited, scope: Pod, matches: [{path: {value: /limited}}], limit: 1, window: 1h}";
    let mut command = create_command("sluice-sidecar");
    command.arg("--threads=4");
    let sidecar = Sidecar::start_with_command(
        command,
        &format_rate_limit(&format!("rules: [{rules}]")),
        upstream.address,
    );
    assert_eq!(sidecar.build_request("GET /limited").send().status, 200);
    let _rejected_load = LoadGenerator::start_unpaced(&[sidecar.address; 4], "/limited");
    // On one connection, a request's permit is released before the next request is read.
    let admitted_load = LoadGenerator::start_unpaced(&[sidecar.address], "/");
    admitted_load.wait_for_responses(500);
    assert_eq!(admitted_load.stop().into_keys().collect::<Vec<_>>(), [200]);
}
