//! Tests the sidecar with third-party clients, which share no code with it.

use std::process::Command;

use sluice_tests::{MockUpstream, Sidecar, allocate_address, get_repository_path, run_command};

use crate::format_rate_limit;

/// Runs `script`, which is both the upstream and the client, with a sidecar that applies `rule`
/// between the two.
fn run_round_trip_script(script: &str, rule: &str) {
    let upstream = allocate_address();
    let sidecar = Sidecar::start(&format_rate_limit(&format!("rules: [{{{rule}}}]")), upstream);
    let mut python = Command::new("sluice-python");
    python.arg(get_repository_path("tests/clients").join(script));
    let stdout = run_command(
        python.args([upstream, sidecar.address].map(|address| address.to_string())),
        "",
    )
    .expect_success();
    assert_eq!(stdout, "all assertions passed\n");
}

#[test]
fn grpc_streams_trailers_and_statuses_are_proxied() {
    let rule =
        "name: limited, matches: [{path: {value: /shop.Shop/Limited}}], limit: 1, window: 1h";
    run_round_trip_script("grpc_roundtrip.py", rule);
}

#[test]
fn a_websocket_carries_messages_and_holds_its_concurrency_permit() {
    run_round_trip_script("websocket_roundtrip.py", "name: a, algorithm: Concurrency, limit: 1");
}

#[test]
fn curl_uploads_are_proxied_in_every_http_version_and_framing() {
    let upstream = MockUpstream::start_echo("app");
    let sidecar = Sidecar::start("", upstream.address);
    let body = "x".repeat(2 << 20);
    for flags in [
        "--http1.0 --data-binary @-",
        "--http1.1 --data-binary @-",
        "--http1.1 --upload-file -",
        "--http2 --data-binary @-",
        "--http2-prior-knowledge --upload-file -",
    ] {
        let mut curl = Command::new("curl");
        curl.args(["--silent", "--show-error", "--noproxy", "*"]).args(flags.split(' '));
        let echo =
            run_command(curl.arg(format!("http://{}/a", sidecar.address)), &body).expect_success();
        let echo: serde_json::Value = serde_json::from_str(&echo).unwrap();
        assert!(echo["body"] == body, "{flags}");
    }
}

#[test]
fn h2load_is_admitted_exactly_the_limit_with_multiplexing_and_pipelining() {
    let upstream = MockUpstream::start_echo("app");
    for flags in ["--clients 4 --max-concurrent-streams 200", "--h1 --clients 4 -m 20"] {
        let manifest = format_rate_limit("rules: [{name: a, limit: 1500, window: 8760h}]");
        let sidecar = Sidecar::start(&manifest, upstream.address);
        let mut h2load = Command::new("h2load");
        h2load.args(flags.split(' ')).args(["--requests", "2000"]);
        let report =
            run_command(h2load.arg(format!("http://{}/", sidecar.address)), "").expect_success();
        assert!(report.contains("1500 2xx, 0 3xx, 500 4xx, 0 5xx"), "{report}");
    }
}
