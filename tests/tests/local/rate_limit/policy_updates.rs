//! Tests that an update of a `RateLimit` keeps its counters and the open connections.

use sluice_tests::{LoadGenerator, MockUpstream, RawConnection, RedisServer, Sidecar};

use crate::{format_rate_limit, run_in_both_scopes, send_concurrent_requests};

#[test]
fn a_limit_update_rescales_a_bucket_and_keeps_connections_open() {
    run_in_both_scopes(|create_manifest, upstream| {
        let format_with_limit =
            |limit| create_manifest(&format!("{{name: a, limit: {limit}, window: 24h}}"));
        let sidecars = [Sidecar::start(&format_with_limit(10), upstream.address)];
        let mut connection = RawConnection::connect(sidecars[0].address);
        assert_eq!(send_concurrent_requests(&sidecars, "GET /", 6), "200=6");
        sidecars[0].update_config(&format_with_limit(20));
        assert!(connection.send("GET / HTTP/1.1\n\n").read_response().starts_with("HTTP/1.1 200"));
        assert_eq!(send_concurrent_requests(&sidecars, "GET /", 20), "200=7 429=13");
    });
}

#[test]
fn a_hundred_updates_under_load_close_no_connection_and_refill_no_bucket() {
    let redis = RedisServer::start();
    let upstream = MockUpstream::start_echo("app");
    let exhausted_rules = ["TokenBucket", "FixedWindow", "SlidingWindow"]
        .into_iter()
        .flat_map(|algorithm| ["Pod", "Global"].map(|scope| (algorithm, scope)));
    let create_manifest = |revision: u32| {
        let format_rule = |(algorithm, scope)| {
            // Raising the limit of a window admits more requests without any refill, so only the
            // limit of a bucket changes.
            let limit = if algorithm == "TokenBucket" { 20 + revision % 2 } else { 20 };
            format!(
                "{{name: {algorithm}{scope}, matches: [{{path: {{value: /{algorithm}{scope}}}}}], \
                 algorithm: {algorithm}, scope: {scope}, limit: {limit}, window: 8760h}}"
            )
        };
        let mut rules: Vec<_> = exhausted_rules.clone().map(format_rule).collect();
        rules.push(format!("{{name: new{revision}, limit: {}}}", 1_000_000 + revision));
        rules.rotate_left(revision as usize % 7);
        format_rate_limit(&format!(
            "redis: {{url: '{}'}}, rules: [{}]",
            redis.get_url(),
            rules.join(", ")
        ))
    };
    let sidecar = Sidecar::start(&create_manifest(0), upstream.address);
    let start_load = |path: &str| LoadGenerator::start_at_rate(&[sidecar.address; 2], path, 100.0);
    let limited_loads: Vec<_> = exhausted_rules
        .clone()
        .map(|(algorithm, scope)| start_load(&format!("/{algorithm}{scope}")))
        .collect();
    let unlimited_load = start_load("/");
    for load in &limited_loads {
        load.wait_for_responses(30);
    }

    for revision in 1..=100 {
        assert!(
            sidecar.update_config(&create_manifest(revision)).contains("applied the policy file")
        );
    }
    for load in limited_loads {
        let statuses = load.stop();
        assert!(statuses.keys().eq(&[200, 429]) && statuses[&200] == 20, "{statuses:?}");
    }
    assert!(unlimited_load.stop().keys().eq(&[200]));
}

#[test]
fn a_lowered_limit_applies_immediately_and_identical_rules_have_separate_counters() {
    run_in_both_scopes(|create_manifest, upstream| {
        let format_rule = |name, limit| {
            format!(
                "{{name: {name}, matches: [{{path: {{value: /{name}}}}}], limit: {limit}, window: 24h}}"
            )
        };
        let format_both_rules = |limit| {
            create_manifest(&format!("{}, {}", format_rule("a", limit), format_rule("b", limit)))
        };
        let sidecars = [Sidecar::start(&format_both_rules(100), upstream.address)];
        assert_eq!(send_concurrent_requests(&sidecars, "GET /a", 60), "200=60");
        sidecars[0].update_config(&format_both_rules(20));
        assert_eq!(send_concurrent_requests(&sidecars, "GET /a", 30), "200=8 429=22");
        assert_eq!(send_concurrent_requests(&sidecars, "GET /b", 30), "200=20 429=10");
    });
}
