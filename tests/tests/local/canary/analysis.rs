//! Tests the request outcomes that a sidecar reports, and its circuit breaker for the canary.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

use http::{HeaderMap, Response};
use http_body_util::BodyExt;
use serde_json::json;
use sluice_tests::{
    MockUpstream, PodSidecar, Prometheus, RawConnection, allocate_address, build_body,
    count_values, format_manifest, wait_until,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{format_release, get_serving_track, start_sidecar};
use crate::format_rate_limit;

const FULL_WEIGHT_STEPS: &str = "steps: [{weight: 100, approval: Manual}]";

fn start_upstream_with_status(status: &Arc<AtomicU16>) -> MockUpstream {
    let status = status.clone();
    MockUpstream::start_http(move |_| {
        let response = Response::builder().status(status.load(Ordering::Relaxed));
        async { response.body(build_body("")).unwrap() }
    })
}

/// Waits until `entry_pod` has reported exactly `request_count` canary requests, and returns how
/// many of them were errors.
fn wait_for_error_count(entry_pod: &PodSidecar, request_count: u64) -> u64 {
    let sum_field = |field: &str| {
        entry_pod
            .get_received_messages("outcomes")
            .iter()
            .filter_map(|batch| batch["drawn"][1][field].as_u64())
            .sum()
    };
    wait_until(|| sum_field("requests"), |actual: &u64| *actual >= request_count);
    assert_eq!(sum_field("requests"), request_count);
    sum_field("errors")
}

#[test]
fn the_circuit_breaker_opens_on_a_failing_canary_without_an_operator_and_closes_on_recovery() {
    let status = Arc::new(AtomicU16::new(500));
    let stable = MockUpstream::start_echo("stable");
    let canary = start_upstream_with_status(&status);
    let always_canary = "alwaysCanary: [{matches: [{path: {value: /forced}}]}]";
    let sidecar = start_sidecar(
        &format_release(&format!("{FULL_WEIGHT_STEPS}, {always_canary}")),
        &stable,
        &canary,
    );
    let send_requests = |request_line, request_count| {
        count_values((0..request_count).map(|_| sidecar.build_request(request_line).send().status))
    };
    assert_eq!(
        send_requests("GET /forced", 10),
        "500=10",
        "alwaysCanary requests must not open the circuit breaker"
    );
    let single_user_statuses = (0..10)
        .map(|_| sidecar.build_request("GET /").header("cookie", "sluice-canary=1").send().status);
    assert_eq!(
        count_values(single_user_statuses),
        "500=10",
        "the retries of one user must not open the circuit breaker"
    );

    assert_eq!(send_requests("GET /", 2), "500=2");
    assert_eq!(sidecar.get_metric("sluice_canary_cut_off"), "1");
    assert_eq!(send_requests("GET /forced", 10), "200=10");
    status.store(204, Ordering::Relaxed);
    wait_until(|| send_requests("GET /", 5), |actual| actual == "204=5");

    status.store(500, Ordering::Relaxed);
    sidecar.update_config(&format_release(&format!(
        "{FULL_WEIGHT_STEPS}, analysis: {{mode: DryRun}}"
    )));
    assert_eq!(send_requests("GET /", 20), "500=20");
}

#[test]
fn grpc_statuses_in_headers_and_trailers_count_as_errors_except_client_errors() {
    let upstream = MockUpstream::start_http(|request| async move {
        let (location, code) = request.uri().path()[1..].split_once('/').unwrap();
        let status_headers =
            HeaderMap::from_iter([("grpc-status".parse().unwrap(), code.parse().unwrap())]);
        let mut response = Response::new(build_body(""));
        if location == "headers" {
            *response.headers_mut() = status_headers;
            return response;
        }
        let frames = [
            hyper::body::Frame::data("message".into()),
            hyper::body::Frame::trailers(status_headers),
        ];
        Response::new(
            http_body_util::StreamBody::new(futures_util::stream::iter(frames.map(Ok))).boxed(),
        )
    });
    let entry_pod = PodSidecar::start(upstream.address);
    let canary_pod = PodSidecar::start(upstream.address);
    PodSidecar::push_release(
        &format_release(FULL_WEIGHT_STEPS),
        100.0,
        &[&entry_pod],
        &[&canary_pod],
    );
    for path in ["headers/13", "headers/5", "trailers/14", "trailers/0", "trailers/2", "trailers/3"]
    {
        let response = entry_pod
            .build_request(&format!("POST /{path}"))
            .http2()
            .header("content-type", "application/grpc")
            .send();
        assert_eq!((response.status, response.get_header("set-cookie")), (200, ""));
    }
    assert_eq!(wait_for_error_count(&entry_pod, 6), 3);
}

#[test]
fn error_statuses_and_expected_statuses_decide_how_a_response_is_reported() {
    let upstream = MockUpstream::start_http(|request| async move {
        let (status, grpc_status) = request.uri().path()[1..].split_once('/').unwrap();
        let response = Response::builder().status(status).header("grpc-status", grpc_status);
        response.body(build_body("")).unwrap()
    });
    let custom_analysis = "errorStatuses: [500, 404], errorGRPCStatuses: [NOT_FOUND], expectedStatuses: [3xx], expectedGRPCStatuses: [7]";
    for (analysis, error_count, classes) in [
        (
            "",
            3,
            r#""clientError"=2 "redirect"=1 {"grpc":"NOT_FOUND"}=1 {"grpc":"PERMISSION_DENIED"}=1"#,
        ),
        (custom_analysis, 3, r#""clientError"=1 "serverError"=1 {"grpc":"INTERNAL"}=1"#),
    ] {
        let [entry_pod, canary_pod] = [upstream.address; 2].map(PodSidecar::start);
        PodSidecar::push_release(
            &format_release(&format!("{FULL_WEIGHT_STEPS}, analysis: {{{analysis}}}")),
            100.0,
            &[&entry_pod],
            &[&canary_pod],
        );
        let paths =
            ["500/0", "304/0", "503/0", "302/0", "404/0", "400/0", "200/5", "200/7", "200/13"];
        for path in paths {
            entry_pod.build_request(&format!("GET /{path}")).send();
        }
        assert_eq!(wait_for_error_count(&entry_pod, 9), error_count);
        let batches = entry_pod.get_received_messages("outcomes");
        let class_counts = batches.iter().flat_map(|batch| batch["classes"].as_array().unwrap());
        let class_names = class_counts.flat_map(|outcomes| {
            (0..outcomes["counts"][1].as_u64().unwrap()).map(|_| outcomes["class"].to_string())
        });
        assert_eq!(count_values(class_names), classes);
    }
}

#[test]
fn truncation_hangs_and_fallbacks_are_errors_and_rejected_or_forced_requests_are_not_counted() {
    let upstream = MockUpstream::start_tcp(|mut stream| async move {
        let mut request = [0; 1024];
        let _ = stream.read(&mut request).await;
        if request.starts_with(b"GET /hang") {
            std::future::pending::<()>().await;
        }
        let length = if request.starts_with(b"GET /short") { 9 } else { 2 };
        let response =
            format!("HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {length}\r\n\r\nok");
        let _ = stream.write_all(response.as_bytes()).await;
    });
    let stable = MockUpstream::start_echo("stable");
    let entry_pod = PodSidecar::start(stable.address);
    let canary_pod = PodSidecar::start(upstream.address);
    let manifests = format_release(&format!(
        "{FULL_WEIGHT_STEPS}, alwaysCanary: [{{matches: [{{path: {{value: /forced}}}}]}}]"
    )) + &format_rate_limit(
        "rules: [{name: a, matches: [{path: {value: /limited}}], limit: 1, window: 1h}]",
    );
    PodSidecar::push_release(&manifests, 100.0, &[&entry_pod], &[&canary_pod]);

    assert!(
        RawConnection::connect(entry_pod.address)
            .send("GET /short HTTP/1.1\nHost: a\n\n")
            .read_to_end()
            .len()
            < 1000
    );
    assert!(
        entry_pod
            .build_request("GET /hang")
            .timeout(Duration::from_millis(1500))
            .try_send()
            .is_err()
    );
    assert_eq!(wait_for_error_count(&entry_pod, 2), 2);
    let statuses = ["/limited", "/limited", "/forced", "/metrics"]
        .map(|path| entry_pod.build_request(&format!("GET {path}")).send().status);
    assert_eq!(statuses, [200, 429, 200, 200]);
    drop(upstream);
    assert_eq!(get_serving_track(entry_pod.build_request("GET /")), "stable");
    assert_eq!(wait_for_error_count(&entry_pod, 4), 3);
}

#[test]
fn a_prometheus_check_reports_pass_inconclusive_or_fail_and_a_failure_routes_to_stable() {
    let prometheus = Prometheus::start(&[]);
    let address = prometheus.address;
    let stable = MockUpstream::start_echo("stable");
    let canary = MockUpstream::start_echo("canary");
    let querying_pod = PodSidecar::start(stable.address);
    let canary_pod = PodSidecar::start(canary.address);
    let mut split =
        PodSidecar::build_traffic_split(100.0, "stable", &[], &[canary_pod.get_peer_address()]);
    split["trial"]["checksStep"] = json!(3);
    canary_pod.push_snapshot(
        &format_release(FULL_WEIGHT_STEPS),
        &PodSidecar::build_traffic_split(100.0, "canary", &[], &[]),
    );
    for (query, expected, expected_track) in [
        ("vector(2)", r#""pass""#, "canary"),
        (
            r#"count(label_replace(vector(7), "id", "$release", "", "") and on(id) label_replace(vector(1), "id", "one", "", ""))"#,
            r#""pass""#,
            "canary",
        ),
        (
            "absent_metric",
            r#"{"inconclusive":"check sales: the query returned no value"}"#,
            "canary",
        ),
        ("0/0", r#"{"inconclusive":"check sales: the query returned no value"}"#, "canary"),
        (
            "sum(",
            r#"{"inconclusive":"check sales: Prometheus responded with status 400 Bad Request: invalid parameter"#,
            "canary",
        ),
        ("1 + 8", r#"{"fail":"check sales is 9, above 5"}"#, "stable"),
        ("vector(0.5)", r#"{"fail":"check sales is 0.5, below 1"}"#, "stable"),
    ] {
        let checks = format!(
            "{{url: 'http://{address}/', checks: [{{name: sales, query: '{query}', min: 1, max: 5}}]}}"
        );
        querying_pod.push_snapshot(
            &format_release(&format!("{FULL_WEIGHT_STEPS}, analysis: {{prometheus: {checks}}}")),
            &split,
        );
        let report = wait_until(
            || querying_pod.get_latest_acks()[0]["trial"]["checks"].to_string(),
            |actual| !actual.contains("not responded"),
        );
        assert!(report.starts_with(&format!("[3,{expected}")), "{query}: {report}");
        assert_eq!(
            get_serving_track(querying_pod.build_request("GET /")),
            expected_track,
            "{query}"
        );
    }
}

#[test]
fn a_lock_without_quorum_counts_as_an_error_of_neither_track_when_forwarded_to_a_peer() {
    let stable = MockUpstream::start_echo("stable");
    let canary = MockUpstream::start_echo("canary");
    let entry_pod = PodSidecar::start(stable.address);
    let canary_pod = PodSidecar::start(canary.address);
    let lock_spec = format!(
        "redis: {{nodes: ['redis://{}']}}, routes: [{{name: a, matches: [{{method: POST}}], maxWait: 0s}}]",
        allocate_address()
    );
    PodSidecar::push_release(
        &(format_release(FULL_WEIGHT_STEPS) + &format_manifest("DistributedLock", "a", &lock_spec)),
        100.0,
        &[&entry_pod],
        &[&canary_pod],
    );
    assert_eq!(
        count_values((0..5).map(|_| entry_pod.build_request("POST /").send().status)),
        "503=5"
    );
    assert_eq!(get_serving_track(entry_pod.build_request("GET /")), "canary");
    assert_eq!(wait_for_error_count(&entry_pod, 1), 0);
}
