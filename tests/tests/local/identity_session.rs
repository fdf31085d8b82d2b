//! Tests clients that are identified by a session in the application's Redis.

use sluice_tests::{
    MockUpstream, RedisServer, Sidecar, TestResponse, count_values, create_command,
    format_manifest, run_concurrently, wait_until,
};

use crate::format_rate_limit;
use crate::ledger::{LedgerFixture, MockOrderService, format_outcome, format_stock_limit};

/// Starts a session store, and returns it with its `identity` settings. Ann has a JSON session and
/// a hash session, and Bob has a JSON session.
fn start_session_store() -> (RedisServer, String) {
    let store = RedisServer::start();
    store.run_command::<()>(r#"SET session:a1 {"user":{"id":7},"name":"ann"}"#);
    store.run_command::<()>("HSET session:a2 user.id 7 name ann");
    store.run_command::<()>(r#"SET session:b {"user":{"id":8},"name":"bob"}"#);
    let identity = format!(
        "identity: {{session: {{token: {{cookie: sid}}, keyPrefix: 'session:', redis: {{url: '{}'}}}}}}",
        store.get_url()
    );
    (store, identity)
}

fn send_with_session(sidecar: &Sidecar, request_line: &str, token: &str) -> TestResponse {
    sidecar.build_request(request_line).header("cookie", &format!("sid={token}")).send()
}

#[test]
fn a_session_field_keys_a_limit_and_a_malformed_session_counts_as_missing() {
    let (store, identity) = start_session_store();
    let upstream = MockUpstream::start_echo("app");
    for command in [
        "SET session:text hello",
        "RPUSH session:list 1",
        "SET session:number 7",
        r#"SET other {"user":{"id":9}}"#,
    ] {
        store.run_command::<()>(command);
    }
    let rule = "{name: a, scope: Pod, key: [{session: user.id}], onMissingKey: Deny, limit: 2, window: 1h}";
    let sidecar = Sidecar::start(
        &format_rate_limit(&format!("{identity}, rules: [{rule}]")),
        upstream.address,
    );
    let get_status = |token| send_with_session(&sidecar, "GET /", token).status;
    assert_eq!(["a1", "a2", "a1", "b"].map(get_status), [200, 200, 429, 200]);
    assert_eq!(
        ["text", "list", "number", "*", "../other", "", "a1; sid=b"].map(get_status),
        [400; 7]
    );
    store.run_command::<()>("DEL session:b");
    wait_until(|| get_status("b"), |status| *status == 400);
}

#[test]
fn frequent_and_unknown_tokens_are_looked_up_about_once_per_second() {
    let (store, identity) = start_session_store();
    let upstream = MockUpstream::start_echo("app");
    let rule = "{name: a, scope: Pod, key: [{session: name}], limit: 1000000}";
    let sidecar = Sidecar::start(
        &format_rate_limit(&format!("{identity}, rules: [{rule}]")),
        upstream.address,
    );
    let started_at = std::time::Instant::now();
    assert_eq!(
        count_values(run_concurrently(600, |index| send_with_session(
            &sidecar,
            "GET /",
            ["a1", "none"][index % 2]
        )
        .status)),
        "200=600"
    );
    let stats: String = store.run_command("INFO commandstats");
    let read_count: u64 = stats
        .split("cmdstat_get:calls=")
        .nth(1)
        .unwrap()
        .split(',')
        .next()
        .unwrap()
        .parse()
        .unwrap();
    assert!(read_count <= 2 * (started_at.elapsed().as_secs() + 1), "{read_count}");
}

#[test]
fn while_the_store_is_down_a_client_is_keyed_by_its_last_known_session_or_its_token() {
    let (mut store, identity) = start_session_store();
    let upstream = MockUpstream::start_echo("app");
    let rule = "{name: a, scope: Pod, key: [{session: name}], limit: 2, window: 1h}";
    let sidecar = Sidecar::start(
        &format_rate_limit(&format!("{identity}, rules: [{rule}]")),
        upstream.address,
    );
    let get_status = |token| send_with_session(&sidecar, "GET /", token).status;
    assert_eq!(get_status("a1"), 200);
    store.kill();
    // Lookups are cached for 1 s.
    std::thread::sleep(std::time::Duration::from_millis(1100));
    assert_eq!(["a1", "a1"].map(get_status), [200, 429]);
    for token in ["b", "c", "d"] {
        assert_eq!([token; 3].map(get_status), [200, 200, 429], "{token}");
    }
}

#[test]
fn the_per_user_limit_is_not_bypassed_while_the_store_is_down() {
    let (mut store, identity) = start_session_store();
    let order_service = MockOrderService::start();
    let manifest = format_stock_limit(9, 1)
        .replace("key: [{header: x-user}]", "key: [{session: name}], onMissingKey: Skip");
    let fixture = LedgerFixture::start(
        &manifest.replace("spec: {", &format!("spec: {{{identity}, ")),
        order_service.address,
        1,
    );
    let send_order = |token| {
        format_outcome(&send_with_session(&fixture.sidecars[0], "POST /buy/lamp?qty=1", token))
    };
    assert_eq!(["a1", "a2"].map(send_order), ["200", "429 out-of-stock"]);
    store.kill();
    assert_eq!(send_order("b"), "503 identity-unavailable");
}

#[test]
fn a_session_field_keys_a_lock_route_and_a_canary_audience() {
    let (_store, identity) = start_session_store();
    let node = RedisServer::start();
    let stable = MockUpstream::start_echo("stable");
    let canary = MockUpstream::start_echo("canary");
    let lock_spec = format!(
        "{identity}, ttl: 1s, redis: {{nodes: ['{}']}}, routes: [{{name: a, maxWait: 0s, key: [{{session: name}}]}}]",
        node.get_url()
    );
    let release_spec = format!(
        "{identity}, steps: [{{weight: 0, approval: Manual}}], alwaysCanary: [{{key: [{{session: name}}], values: [ann]}}]"
    );
    let manifests = format_manifest("DistributedLock", "a", &lock_spec)
        + &format_manifest("CanaryRelease", "a", &release_spec);
    let mut command = create_command("sluice-sidecar");
    command.arg(format!("--canary-upstream={}", canary.address));
    let sidecar = Sidecar::start_with_command(command, &manifests, stable.address);
    sidecar.wait_for_metric(r#"sluice_lock_quorum{resource="a"}"#, "1");
    assert_eq!(
        ["a1", "a2", "b"]
            .map(|token| send_with_session(&sidecar, "GET /", token).parse_json()["app"].take()),
        ["canary", "canary", "stable"]
    );

    let acquire_lock = || {
        sidecar
            .build_api_request("POST /v1/locks/a/acquire")
            .body(r#"{"key": "ann", "wait": "5s"}"#)
            .send()
    };
    assert_eq!(acquire_lock().status, 200);
    assert_eq!(
        ["a2", "b"].map(|token| send_with_session(&sidecar, "GET /", token).status),
        [409, 200]
    );
}
