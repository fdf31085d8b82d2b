//! Tests requests that wait under `maxWait`, and the permits of `Concurrency` rules.

use std::time::{Duration, Instant};

use rustix::process::Signal;
use sluice_tests::{
    BlockingUpstream, MockUpstream, RawConnection, RedisServer, Sidecar, format_manifest,
    wait_until,
};

use crate::{format_rate_limit, run_in_both_scopes, send_concurrent_requests};

fn send_request(sidecar: &Sidecar, path: &str) -> RawConnection {
    let mut connection = RawConnection::connect(sidecar.address);
    connection.send(&format!("GET {path} HTTP/1.1\n\n"));
    connection
}

/// Sends a request for each of `paths`, and waits for each to enter the queue before sending the
/// next.
fn enqueue_requests<const N: usize>(sidecar: &Sidecar, paths: [&str; N]) -> [RawConnection; N] {
    let mut waiting_count: u32 = sidecar.get_metric("sluice_limit_waiting").parse().unwrap();
    paths.map(|path| {
        let connection = send_request(sidecar, path);
        waiting_count += 1;
        sidecar.wait_for_metric("sluice_limit_waiting", &waiting_count.to_string());
        connection
    })
}

#[test]
fn a_leaky_bucket_admits_no_request_before_its_scheduled_time() {
    run_in_both_scopes(|create_manifest, upstream| {
        let rule = "{name: a, algorithm: LeakyBucket, limit: 20}";
        let sidecars = [Sidecar::start(&create_manifest(rule), upstream.address)];
        let started_at = Instant::now();
        assert_eq!(send_concurrent_requests(&sidecars, "GET /", 16), "200=16");
        assert!(started_at.elapsed() >= Duration::from_millis(15 * 50));
    });
}

#[test]
fn the_queue_is_bounded_by_max_wait_and_a_disconnect_frees_a_queue_entry() {
    run_in_both_scopes(|create_manifest, upstream| {
        let rule = "{name: a, limit: 1, window: 3m, maxWait: 10m}";
        let sidecar = Sidecar::start(&create_manifest(rule), upstream.address);
        assert_eq!(sidecar.build_request("GET /").send().status, 200);
        let [disconnecting_client, _second, _third] = enqueue_requests(&sidecar, ["/"; 3]);
        assert_eq!(sidecar.build_request("GET /").send().status, 429);

        drop(disconnecting_client);
        sidecar.wait_for_metric("sluice_limit_waiting", "2");
        let _fourth = enqueue_requests(&sidecar, ["/"]);
        assert_eq!(sidecar.build_request("GET /").send().status, 429);
    });
}

#[test]
fn queued_requests_are_admitted_in_arrival_order() {
    run_in_both_scopes(|create_manifest, _| {
        for algorithm in ["Concurrency", "LeakyBucket, window: 10s, cost: {query: cost}"] {
            let upstream = BlockingUpstream::start();
            let limit = if algorithm == "Concurrency" { 1 } else { 100 };
            let rule = format!("{{name: a, algorithm: {algorithm}, limit: {limit}, maxWait: 1m}}");
            let sidecar = Sidecar::start(&create_manifest(&rule), upstream.address);
            // The cost of this request keeps the others waiting until all of them are in the queue.
            let _first = send_request(&sidecar, "/?cost=30");
            let pending_request = upstream.wait_for_request();
            let [_client_a, disconnecting_client, _client_b, _client_c] =
                enqueue_requests(&sidecar, ["/a", "/disconnected", "/b", "/c"]);
            drop(disconnecting_client);
            sidecar.wait_for_metric("sluice_limit_waiting", "3");
            drop(pending_request);
            assert_eq!(
                [(); 3].map(|()| upstream.wait_for_request().uri),
                ["/a", "/b", "/c"],
                "{algorithm}"
            );
        }
    });
}

#[test]
fn a_permit_is_held_until_the_response_body_ends_and_across_a_policy_update() {
    run_in_both_scopes(|create_manifest, _| {
        let upstream = BlockingUpstream::start();
        let rule = "{name: a, algorithm: Concurrency, limit: 2}";
        let sidecar = Sidecar::start(&create_manifest(rule), upstream.address);
        let mut streaming_client = send_request(&sidecar, "/");
        let mut streaming_request = upstream.wait_for_request();
        let _client = send_request(&sidecar, "/");
        let blocked_request = upstream.wait_for_request();
        streaming_request.write_body("data: 1\n\n");
        assert!(streaming_client.read_until("data: 1\n\n").starts_with("HTTP/1.1 200"));
        assert_eq!(sidecar.build_request("GET /").send().status, 429);
        sidecar.update_config(&create_manifest(&format!("{{name: b, limit: 1000}}, {rule}")));
        assert_eq!(sidecar.build_request("GET /").send().status, 429);

        drop((streaming_request, blocked_request));
        sidecar.update_config(&create_manifest(
            "{name: a, algorithm: Concurrency, limit: 2, maxWait: 1m}",
        ));
        let _clients = [send_request(&sidecar, "/next"), send_request(&sidecar, "/next")];
        assert!(
            [upstream.wait_for_request(), upstream.wait_for_request()]
                .iter()
                .all(|pending_request| pending_request.uri == "/next")
        );
    });
}

#[test]
fn the_permits_of_a_killed_sidecar_expire_and_those_of_a_live_one_survive_a_redis_restart() {
    let mut redis = RedisServer::start();
    let blocking_upstream = BlockingUpstream::start();
    let upstream = MockUpstream::start_echo("app");
    let rules = "onStoreFailure: Deny, rules: [{name: a, algorithm: Concurrency, limit: 1}]";
    let manifest = format_rate_limit(&format!("redis: {{url: '{}'}}, {rules}", redis.get_url()));
    let [holder_sidecar, other_sidecar] = [blocking_upstream.address, upstream.address]
        .map(|address| Sidecar::start(&manifest, address));
    let _pending_request =
        (send_request(&holder_sidecar, "/"), blocking_upstream.wait_for_request());
    assert_eq!(other_sidecar.build_request("GET /").send().status, 429);

    redis.restart();
    wait_until(
        || redis.run_command::<Vec<String>>("KEYS *:slots:*}").len(),
        |key_count| *key_count == 1,
    );
    let get_error_code =
        || other_sidecar.build_request("GET /").send().get_header("sluice-error").to_owned();
    assert_eq!(wait_until(get_error_code, |code| code != "store-unavailable"), "rate-limited");

    holder_sidecar.process.send_signal(Signal::KILL);
    wait_until(|| other_sidecar.build_request("GET /").send().status, |status| *status == 200);
}

#[test]
fn a_rejected_request_changes_neither_the_schedule_nor_the_warm_up_state_of_a_shared_rule() {
    let redis = RedisServer::start();
    let upstream = MockUpstream::start_echo("app");
    for shared_rule_settings in [
        "algorithm: WarmUp, warmUp: 24h, burst: 8",
        "algorithm: SlidingWindow, maxWait: 10m",
        "maxWait: 10m",
    ] {
        for scopes in [["Pod", "Pod"], ["Pod", "Global"], ["Global", "Pod"], ["Global", "Global"]] {
            redis.run_command::<()>("FLUSHALL");
            let format_resource = |name, scope, rule: &str| {
                let spec = format!(
                    "redis: {{url: '{}'}}, rules: [{{name: r, scope: {scope}, {rule}}}]",
                    redis.get_url()
                );
                format_manifest("RateLimit", name, &spec)
            };
            let manifests = format_resource(
                "all",
                scopes[0],
                &format!("limit: 8, window: 9m, cost: {{query: qty}}, {shared_rule_settings}"),
            ) + &format_resource(
                "per-user",
                scopes[1],
                "limit: 1, window: 1h, key: [{query: user}]",
            );
            let sidecar = Sidecar::start(&manifests, upstream.address);
            let get_status = |query| {
                sidecar
                    .build_request(&format!("GET /?{query}"))
                    .timeout(Duration::from_secs(10))
                    .send()
                    .status
            };
            let statuses =
                ["user=a", "user=a", "user=a&qty=8", "user=a&qty=2", "user=b"].map(get_status);
            assert_eq!(statuses, [200, 429, 429, 429, 200], "{shared_rule_settings} {scopes:?}");
        }
    }
}

#[test]
fn a_request_that_waits_for_tokens_holds_no_permit() {
    run_in_both_scopes(|create_manifest, upstream| {
        let rules = "{name: a, key: [{query: user}], limit: 1, window: 3m, maxWait: 10m}, \
                     {name: b, algorithm: Concurrency, limit: 1}";
        let sidecar = Sidecar::start(&create_manifest(rules), upstream.address);
        assert_eq!(sidecar.build_request("GET /?user=a").send().status, 200);
        let _waiting_clients = enqueue_requests(&sidecar, ["/?user=a"; 2]);
        assert_eq!(sidecar.build_request("GET /?user=b").send().status, 200);
    });
}

#[test]
fn a_request_that_waits_for_a_permit_consumes_tokens_only_when_it_gets_the_permit() {
    run_in_both_scopes(|create_manifest, _| {
        let upstream = BlockingUpstream::start();
        let rules = "{name: a, algorithm: SlidingWindow, limit: 2, window: 1h}, \
                     {name: b, algorithm: Concurrency, limit: 1, maxWait: 1m}";
        let sidecar = Sidecar::start(&create_manifest(rules), upstream.address);
        let _first = send_request(&sidecar, "/");
        let pending_request = upstream.wait_for_request();
        let [mut second, mut third] = enqueue_requests(&sidecar, ["/"; 2]);
        drop(pending_request);
        drop(upstream.wait_for_request());
        assert_eq!(
            [&mut second, &mut third]
                .map(|connection| connection.read_until("\n")[9..12].to_owned()),
            ["200", "429"]
        );
    });
}

#[test]
fn a_queued_request_with_a_body_is_removed_on_disconnect_and_otherwise_forwarded_intact() {
    let upstream = MockUpstream::start_echo("app");
    let rule = "rules: [{name: a, key: [{query: user}], limit: 1, window: 5m, maxWait: 10m, \
                overrides: [{values: [quick], limit: 1, window: 200ms}]}]";
    let sidecar = Sidecar::start(&format_rate_limit(rule), upstream.address);
    let body = "x".repeat(50_000);
    assert_eq!(sidecar.build_request("GET /").send().status, 200);
    let mut disconnecting_client = RawConnection::connect(sidecar.address);
    disconnecting_client
        .send(&format!("POST / HTTP/1.1\nContent-Length: {}\n\n{body}", body.len()));
    sidecar.wait_for_metric("sluice_limit_waiting", "1");
    drop(disconnecting_client);
    sidecar.wait_for_metric("sluice_limit_waiting", "0");

    for body in [body.clone(), body.repeat(20)] {
        for request in [
            sidecar.build_request("POST /?user=quick"),
            sidecar.build_request("POST /?user=quick").http2(),
        ] {
            assert_eq!(request.body(body.clone()).send().parse_json()["body"], body);
        }
    }
}
