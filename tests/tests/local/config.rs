//! Tests loading and reloading a configuration file, and graceful shutdown.

use std::sync::Arc;

use rustix::process::Signal;
use sluice_tests::{
    MockUpstream, RawConnection, Sidecar, build_body, create_command, format_manifest, run_command,
    wait_until,
};
use tokio::sync::Notify;

use crate::{format_rate_limit, send_concurrent_requests};

#[test]
fn an_invalid_file_fails_startup_with_its_document_and_field() {
    let valid_manifest = format_rate_limit("rules: [{name: a, limit: 1}]");
    for (invalid_manifest, expected_error) in [
        (
            format_manifest("RateLimit", "b", "rules: [{name: a, limit: 0}]"),
            "document 2 (RateLimit b): spec.rules[0].limit",
        ),
        (
            format_manifest("DistributedLock", "b", ""),
            "document 2 (DistributedLock b): spec.redis.nodes",
        ),
        ("---\na: [".to_owned(), "line 7"),
    ] {
        let arguments =
            "--config /dev/stdin --listen 127.0.0.1:0 --upstream 127.0.0.1:1".split(' ');
        let log = run_command(
            create_command("sluice-sidecar").args(arguments),
            valid_manifest.clone() + &invalid_manifest,
        )
        .expect_failure();
        assert!(log.contains(expected_error), "{log}");
    }
}

#[test]
fn an_invalid_update_keeps_the_current_policy_and_every_log_line_is_json() {
    let upstream = MockUpstream::start_echo("app");
    let sidecars = [Sidecar::start(
        &format_rate_limit("rules: [{name: a, limit: 2, window: 1h}]"),
        upstream.address,
    )];
    assert!(sidecars[0].process.read_log().contains("Global rules count in this process alone"));
    assert!(
        sidecars[0]
            .update_config(&format_rate_limit("rules: [{name: a, limit: many}]"))
            .contains("spec.rules[0].limit")
    );
    assert!(sidecars[0].update_config("").contains("the file is empty"));
    assert_eq!(send_concurrent_requests(&sidecars, "GET /", 5), "200=2 429=3");
    sidecars[0].update_config("---");
    assert_eq!(send_concurrent_requests(&sidecars, "GET /", 5), "200=5");

    for line in sidecars[0].process.read_log().lines() {
        assert!(serde_json::from_str::<serde_json::Value>(line).unwrap()["level"].is_string());
    }
}

#[test]
fn a_drain_completes_the_requests_in_flight() {
    let (arrival_sender, arrivals) = std::sync::mpsc::channel();
    let respond = Arc::new(Notify::new());
    let respond_signal = respond.clone();
    let upstream = MockUpstream::start_http(move |_| {
        let respond_signal = respond_signal.clone();
        arrival_sender.send(()).unwrap();
        async move {
            respond_signal.notified().await;
            http::Response::new(build_body("done"))
        }
    });
    let mut sidecar = Sidecar::start("", upstream.address);
    assert_eq!(sidecar.build_admin_request("GET /readyz").send().status, 200);
    let mut active_connection = RawConnection::connect(sidecar.address);
    let mut idle_connection = RawConnection::connect(sidecar.address);
    active_connection.send("GET / HTTP/1.1\n\n");
    arrivals.recv().unwrap();

    sidecar.process.send_signal(Signal::TERM);
    wait_until(
        || sidecar.build_admin_request("GET /readyz").send().status,
        |status| *status == 503,
    );
    assert_eq!(idle_connection.read_to_end(), "");
    respond.notify_one();
    let response = active_connection.read_to_end();
    assert!(response.contains("Connection: close\n") && response.ends_with("done"), "{response}");
    assert!(sidecar.process.wait_for_exit().success());
}
