//! Tests that the examples in `docs/rate-limits.md` behave as documented.

use serde_json::json;
use sluice_tests::{
    BlockingUpstream, JwtSigner, MockUpstream, RawConnection, Sidecar, allocate_address,
    format_secret, read_code_blocks, run_command,
};

use crate::send_concurrent_requests;

/// Finds the page's manifest of the resource `name`.
fn find_example(name: &str) -> String {
    let mut examples = read_code_blocks("docs/rate-limits.md", "yaml").into_iter();
    examples.find(|manifest| manifest.contains(&format!("metadata: {{name: {name}}}"))).expect(name)
}

#[test]
fn the_login_example_limits_only_logins() {
    let upstream = MockUpstream::start_echo("app");
    let sidecars = [Sidecar::start(&find_example("shop"), upstream.address)];
    assert_eq!(send_concurrent_requests(&sidecars, "POST /login", 8), "200=5 429=3");
    assert_eq!(send_concurrent_requests(&sidecars, "GET /", 8), "200=8");
}

#[test]
fn the_plans_example_sets_the_quota_by_tenant_and_plan() {
    let upstream = MockUpstream::start_echo("app");
    let signer = JwtSigner::with_secret("s");
    let sidecar = Sidecar::start(
        &(find_example("plans") + &format_secret("jwt", &json!({ "secret": "s" }))),
        upstream.address,
    );
    let get_remaining = |tenant, plan| {
        let bearer = signer.sign_bearer_token(&json!({ "tenant": tenant, "plan": plan }));
        let response =
            sidecar.build_request("GET /?items=10").header("authorization", &bearer).send();
        response.get_header("x-ratelimit-remaining").to_owned()
    };
    let remaining_counts =
        [get_remaining("a", "free"), get_remaining("b", "paid"), get_remaining("acme", "paid")];
    assert_eq!(remaining_counts, ["990", "99990", "4999990"]);
}

#[test]
fn the_concurrency_example_queues_a_fifth_request() {
    let upstream = BlockingUpstream::start();
    let sidecar = Sidecar::start(&find_example("protect"), upstream.address);
    let mut clients = [(); 5].map(|()| RawConnection::connect(sidecar.address));
    for client in &mut clients {
        client.send("GET /reports HTTP/1.1\n\n");
    }
    let pending_requests = [(); 4].map(|()| upstream.wait_for_request());
    sidecar.wait_for_metric("sluice_limit_waiting", "1");
    assert!(upstream.is_queue_empty());
    drop(pending_requests);
    assert_eq!(upstream.wait_for_request().uri, "/reports");
}

#[test]
fn the_api_example_acquires_a_token() {
    let sidecar = Sidecar::start(&find_example("outbound"), allocate_address());
    let mut shell = std::process::Command::new("sh");
    shell.env("SLUICE_URL", sidecar.get_api_url()).env("no_proxy", "*");
    let stdout =
        run_command(&mut shell, &read_code_blocks("docs/rate-limits.md", "sh")[0]).expect_success();
    assert_eq!(stdout, "{\"remaining\":0}\n");
}
