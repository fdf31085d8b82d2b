//! Tests forwarding a request to the sidecar of a pod on the other track.

use std::process::Command;

use http::Response;
use serde_json::json;
use sluice_tests::{
    MockUpstream, PeerIdentity, PodSidecar, Process, RELEASE_IDENTITY, RawConnection, TestRequest,
    allocate_address, build_body, count_values, create_command, get_repository_path, run_command,
    run_concurrently, send_peer_request, wait_until,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{format_release, get_serving_track};
use crate::format_rate_limit;

const STEPS: &str = "steps: [{weight: 1, approval: Manual}]";

fn format_release_without_analysis() -> String {
    format_release(&format!("{STEPS}, analysis: {{mode: Disabled}}"))
}

#[test]
fn a_forwarded_request_is_rate_limited_once_keeps_its_client_address_and_leaks_no_peer_headers() {
    let stable = MockUpstream::start_echo("stable");
    let canary = MockUpstream::start_echo("canary");
    let entry_pod = PodSidecar::start(stable.address);
    let canary_pod = PodSidecar::start(canary.address);
    let manifests = format_release(STEPS)
        + &format_rate_limit("rules: [{name: a, scope: Pod, limit: 2, window: 1h}]");
    PodSidecar::push_release(&manifests, 100.0, &[&entry_pod], &[&canary_pod]);
    for request in [entry_pod.build_request("POST /"), entry_pod.build_request("POST /").http2()] {
        let response = request
            .header("x-forwarded-for", "192.0.2.7")
            .header("sluice-check", "1")
            .body("order")
            .send();
        let echo = response.parse_json();
        assert_eq!(
            [&echo["app"], &echo["body"], &echo["headers"]["x-forwarded-for"]],
            ["canary", "order", "192.0.2.7, 127.0.0.1"]
        );
        assert_eq!(echo["headers"].to_string().matches("sluice-").count(), 1, "{echo}");
        assert!(!format!("{:?}", response.headers.keys().collect::<Vec<_>>()).contains("sluice-"));
    }
    assert_eq!(
        [&entry_pod, &canary_pod].map(|pod| pod.build_request("GET /").send().status),
        [429, 200]
    );
}

#[test]
fn the_peer_port_serves_only_a_client_with_the_certificate_of_its_release() {
    let upstream = MockUpstream::start_echo("app");
    let pod = PodSidecar::start(upstream.address);
    pod.push_snapshot(
        &format_release(STEPS),
        &PodSidecar::build_traffic_split(0.0, "stable", &[], &[]),
    );
    let send_request = |identity| {
        send_peer_request(
            pod.get_peer_address(),
            identity,
            "GET / HTTP/1.1\r\nsluice-port: 0/http\r\n\r\n",
        )
    };
    assert!(TestRequest::new(pod.get_peer_address(), "GET /").try_send().is_err());
    let other_release = PeerIdentity::generate();
    for identity in [None, Some(&other_release)] {
        assert!(send_request(identity).is_err());
    }
    assert_eq!(upstream.connection_count(), 0);
    assert!(send_request(Some(&RELEASE_IDENTITY)).unwrap().starts_with("http/1.1 200"));
}

#[test]
fn no_request_is_sent_to_a_peer_with_the_certificate_of_another_release() {
    let acceptor = PeerIdentity::generate().create_acceptor();
    let (sender, handshakes) = std::sync::mpsc::channel();
    let untrusted_peer = MockUpstream::start_tcp(move |stream| {
        let handshake = acceptor.accept(stream);
        let sender = sender.clone();
        async move { sender.send(handshake.await.is_ok()).unwrap() }
    });
    let stable = MockUpstream::start_echo("stable");
    let entry_pod = PodSidecar::start(stable.address);
    entry_pod.push_snapshot(
        &format_release_without_analysis(),
        &PodSidecar::build_traffic_split(100.0, "stable", &[], &[untrusted_peer.address]),
    );
    assert_eq!(get_serving_track(entry_pod.build_request("GET /")), "stable");
    assert!(!handshakes.recv().unwrap());
}

#[test]
fn grpc_and_websocket_clients_work_through_a_peer() {
    for (script, rule) in [
        (
            "grpc_roundtrip.py",
            "name: limited, matches: [{path: {value: /shop.Shop/Limited}}], limit: 1, window: 1h",
        ),
        ("websocket_roundtrip.py", "name: a, algorithm: Concurrency, limit: 1"),
    ] {
        let upstream = allocate_address();
        let entry_pod = PodSidecar::start(allocate_address());
        let canary_pod = PodSidecar::start(upstream);
        PodSidecar::push_release(
            &(format_release(STEPS) + &format_rate_limit(&format!("rules: [{{{rule}}}]"))),
            100.0,
            &[&entry_pod],
            &[&canary_pod],
        );
        let mut python = Command::new("sluice-python");
        python
            .arg(get_repository_path("tests/clients").join(script))
            .args([upstream, entry_pod.address].map(|address| address.to_string()));
        assert_eq!(run_command(&mut python, "").expect_success(), "all assertions passed\n");
    }
}

#[test]
fn any_request_falls_back_to_stable_when_the_canary_upstream_or_sidecar_is_down() {
    let stable = MockUpstream::start_echo("stable");
    let canary = PodSidecar::start(allocate_address());
    canary.push_snapshot(
        &format_release_without_analysis(),
        &PodSidecar::build_traffic_split(100.0, "canary", &[], &[]),
    );
    for peer in [canary.get_peer_address(), allocate_address()] {
        let entry_pod = PodSidecar::start(stable.address);
        for (size, flags) in [0, 10, 64 << 10, 70_000, 3 << 20].into_iter().flat_map(|size| {
            [
                "--http1.1 -HExpect: --data-binary @-",
                "--http1.1 --upload-file -",
                "--http2-prior-knowledge --upload-file -",
            ]
            .map(|flags| (size, flags))
        }) {
            // Removing and adding the peer resets its health. Otherwise the sidecar would skip it
            // as unhealthy.
            for canary_peers in [&[][..], &[peer]] {
                entry_pod.push_snapshot(
                    &format_release_without_analysis(),
                    &PodSidecar::build_traffic_split(100.0, "stable", &[], canary_peers),
                );
            }
            let body: String =
                (0..size / 8).map(|index| format!("{index:08}")).collect::<Vec<_>>().concat();
            let mut curl = Command::new("curl");
            curl.args(["--silent", "--show-error", "--noproxy", "*"]).args(flags.split(' '));
            let echo = run_command(curl.arg(format!("http://{}/a", entry_pod.address)), &body)
                .expect_success();
            let echo: serde_json::Value = serde_json::from_str(&echo).unwrap();
            assert!(
                echo["app"] == "stable" && echo["body"] == body,
                "{size} {flags}: {}",
                echo["detail"]
            );
        }
    }
}

#[test]
fn a_large_upload_reaches_a_healthy_canary_intact() {
    let stable = MockUpstream::start_echo("stable");
    let canary = MockUpstream::start_echo("canary");
    let entry_pod = PodSidecar::start(stable.address);
    let canary_pod = PodSidecar::start(canary.address);
    PodSidecar::push_release(&format_release(STEPS), 100.0, &[&entry_pod], &[&canary_pod]);
    let body = "0123456789".repeat(300_000);
    for request in [entry_pod.build_request("PUT /"), entry_pod.build_request("PUT /").http2()] {
        let echo = request.body(body.clone()).send().parse_json();
        assert!(echo["app"] == "canary" && echo["body"] == body);
    }
}

#[test]
fn load_balancing_prefers_the_local_zone_and_the_least_loaded_pod_and_ejects_a_failing_pod() {
    let start_named_upstream = |name: &'static str| {
        MockUpstream::start_http(move |request| async move {
            if request.uri().path() == "/hang" {
                std::future::pending::<()>().await;
            }
            let status = if request.uri().path() == format!("/fail/{name}") { 500 } else { 200 };
            Response::builder().status(status).body(build_body(name)).unwrap()
        })
    };
    let upstreams = ["stable", "a", "b"].map(start_named_upstream);
    let [entry_pod, pod_a, pod_b] =
        upstreams.each_ref().map(|upstream| PodSidecar::start(upstream.address));
    let count_responses_by_pod = |request_line, request_count| {
        count_values((0..request_count).map(|_| {
            String::from_utf8_lossy(&entry_pod.build_request(request_line).send().body).into_owned()
        }))
    };
    PodSidecar::push_release(
        &format_release_without_analysis(),
        100.0,
        &[&entry_pod],
        &[&pod_a, &pod_b],
    );

    let mut split =
        PodSidecar::build_traffic_split(100.0, "stable", &[], &[pod_b.get_peer_address()]);
    split["canary"]["near"] = json!([pod_a.get_peer_address()]);
    split["canary"]["nearShare"] = json!(1);
    entry_pod.push_snapshot(&format_release_without_analysis(), &split);
    assert_eq!(count_responses_by_pod("GET /", 30), "a=30");
    assert_eq!(count_responses_by_pod("GET /fail/a", 4), "a=3 b=1");
    wait_until(|| count_responses_by_pod("GET /", 1), |actual| actual == "a=1");

    let _pending_connections = [(); 3].map(|()| {
        let mut connection = RawConnection::connect(entry_pod.address);
        connection.send("GET /hang HTTP/1.1\nHost: a\n\n");
        connection
    });
    wait_until(|| count_responses_by_pod("GET /", 10), |actual| actual == "b=10");
}

#[test]
fn a_canary_pod_is_not_ready_until_it_has_connected_to_stable_and_reports_the_reason() {
    let stable = MockUpstream::start_echo("stable");
    let canary = MockUpstream::start_echo("canary");
    let entry_pod = PodSidecar::start(stable.address);
    let canary_pod = PodSidecar::start(canary.address);
    canary_pod.push_snapshot(
        &format_release(STEPS),
        &PodSidecar::build_traffic_split(0.0, "canary", &[allocate_address()], &[]),
    );
    wait_until(
        || canary_pod.get_latest_acks()[0]["trial"]["reach"].to_string(),
        |actual| actual.contains("cannot reach the other version on port 7582"),
    );
    assert_eq!(canary_pod.build_admin_request("GET /readyz").send().status, 503);

    PodSidecar::push_release(&format_release(STEPS), 0.0, &[&entry_pod], &[&canary_pod]);
    for pod in [&entry_pod, &canary_pod] {
        wait_until(
            || pod.get_latest_acks()[0]["trial"]["reach"].clone(),
            |actual| actual == "pass",
        );
    }
    assert_eq!(canary_pod.build_admin_request("GET /readyz").send().status, 200);

    // The release is deleted, and the canary pod has not yet received that update.
    entry_pod.push_snapshot(&format_rate_limit("rules: [{name: a, limit: 1000}]"), &json!(null));
    assert_eq!(
        count_values(run_concurrently(32, |_| canary_pod
            .build_request("GET /")
            .send()
            .parse_json()["app"]
            .to_string())),
        r#""stable"=32"#
    );
}

#[test]
fn a_routing_change_does_not_close_an_open_websocket() {
    let canary = MockUpstream::start_tcp(|mut stream| async move {
        let mut buffer = [0; 1024];
        let _ = stream.read(&mut buffer).await;
        let _ = stream
            .write_all(b"HTTP/1.1 101 Go\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n")
            .await;
        let (mut reader, mut writer) = stream.split();
        let _ = tokio::io::copy(&mut reader, &mut writer).await;
    });
    let stable = MockUpstream::start_echo("stable");
    let entry_pod = PodSidecar::start(stable.address);
    let canary_pod = PodSidecar::start(canary.address);
    PodSidecar::push_release(&format_release(STEPS), 100.0, &[&entry_pod], &[&canary_pod]);
    let mut connection = RawConnection::connect(entry_pod.address);
    connection
        .send("GET / HTTP/1.1\nHost: a\nConnection: upgrade\nUpgrade: websocket\n\n")
        .read_until("\n\n");

    PodSidecar::push_release(&format_release(STEPS), 0.0, &[&entry_pod], &[]);
    assert_eq!(get_serving_track(entry_pod.build_request("GET /")), "stable");
    assert_eq!(connection.send("still here\n").read_until("\n"), "still here\n");
}

#[test]
fn a_stable_upstream_that_was_down_is_retried_before_the_next_fallback_to_the_canary() {
    let address = allocate_address();
    let canary = MockUpstream::start_echo("canary");
    let stable_pod = PodSidecar::start(address);
    let entry_pod = PodSidecar::start(canary.address);
    PodSidecar::push_release(&format_release(STEPS), 0.0, &[&stable_pod], &[&entry_pod]);
    assert_eq!(
        get_serving_track(entry_pod.build_request("GET /")),
        "canary",
        "the canary must serve the request while stable is down"
    );
    let mut shop =
        Process::spawn(create_command("shop").args(["serve", &format!("--listen={address}")]));
    shop.wait_until_listening(address);
    assert_eq!(entry_pod.build_request("GET /").send().get_header("shop-version"), "v1");
}
