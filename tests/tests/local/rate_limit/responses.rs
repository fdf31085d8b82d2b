//! Tests the rejection responses and rate-limit headers of a `RateLimit`.

use serde_json::json;
use sluice_tests::{MockUpstream, RawConnection, Sidecar};

use crate::{format_rate_limit, run_in_both_scopes};

#[test]
fn a_rejection_has_the_rule_name_and_retry_after() {
    run_in_both_scopes(|create_manifest, upstream| {
        let rules = "{name: short, limit: 1, window: 10m}, {name: long, limit: 1, window: 1h}";
        let sidecar = Sidecar::start(&create_manifest(rules), upstream.address);
        let admitted = sidecar.build_request("GET /").send();
        assert_eq!(
            ["limit", "remaining"].map(|name| admitted.get_header(&format!("x-ratelimit-{name}"))),
            ["1", "0"]
        );

        let rejected = sidecar.build_request("GET /").send();
        assert_eq!(rejected.get_header("content-type"), "application/problem+json");
        let expected = json!({
            "title": "Too Many Requests", "status": 429, "code": "rate-limited",
            "detail": "the limit of rule long was reached", "resource": "shop", "rule": "long",
        });
        assert_eq!(rejected.parse_json(), expected);
        assert!(
            (3500..=3600).contains(&rejected.get_header("retry-after").parse().unwrap()),
            "{rejected:?}"
        );

        let grpc_response = sidecar
            .build_request("POST /a.B/C")
            .http2()
            .header("content-type", "application/grpc")
            .send();
        assert_eq!((grpc_response.status, grpc_response.get_header("grpc-status")), (200, "8"));
        let rejection_series =
            r#"sluice_limit_decisions_total{resource="shop",rule="long",result="refused"}"#;
        assert_eq!(sidecar.get_metric(rejection_series), "2");
    });
}

#[test]
fn a_rejected_post_keeps_its_connection_open() {
    let upstream = MockUpstream::start_echo("app");
    let sidecar = Sidecar::start(
        &format_rate_limit("rules: [{name: a, limit: 1, window: 1h}]"),
        upstream.address,
    );
    let mut connection = RawConnection::connect(sidecar.address);
    let body = "x".repeat(8_000_000);
    let request = format!("POST / HTTP/1.1\nContent-Length: {}\n\n{body}", body.len());
    let statuses = [(); 4].map(|()| connection.send(&request).read_response()[9..12].to_owned());
    assert_eq!(statuses, ["200", "429", "429", "429"]);
}

#[test]
fn a_custom_response_replaces_the_status_and_body_except_for_grpc() {
    let rule = "name: a, limit: 1, window: 1h, response: {status: 503, body: '{\"a\": 1}', \
                headers: {Content-Type: application/json, X-Why: busy}}";
    let upstream = MockUpstream::start_echo("app");
    let sidecar =
        Sidecar::start(&format_rate_limit(&format!("rules: [{{{rule}}}]")), upstream.address);
    assert_eq!(sidecar.build_request("GET /").send().status, 200);
    let rejected = sidecar.build_request("GET /").send();
    assert_eq!((rejected.status, rejected.parse_json()), (503, json!({ "a": 1 })));
    assert_eq!(
        ["content-type", "x-why"].map(|name| rejected.get_header(name)),
        ["application/json", "busy"]
    );
    assert_ne!(rejected.get_header("retry-after"), "");

    let grpc_response =
        sidecar.build_request("POST /").http2().header("content-type", "application/grpc").send();
    let header_values = ["content-type", "grpc-status", "x-envoy-ratelimited"]
        .map(|name| grpc_response.get_header(name));
    assert_eq!((grpc_response.status, header_values), (200, ["application/grpc", "8", "true"]));
}

#[test]
fn response_headers_selects_the_rate_limit_header_format() {
    let upstream = MockUpstream::start_echo("app");
    let names = ["x-ratelimit-limit", "x-ratelimit-remaining", "ratelimit-policy", "ratelimit"];
    for (header_format, expected) in [
        ("XRateLimit", ["100", "99", "", ""]),
        ("IETF", ["", "", "\"a\";q=100;w=6000", "\"a\";a=99;w=60"]),
        ("None", [""; 4]),
    ] {
        let spec = format!(
            "responseHeaders: {header_format}, rules: [{{name: a, limit: 100, window: 100m}}]"
        );
        let response = Sidecar::start(&format_rate_limit(&spec), upstream.address)
            .build_request("GET /")
            .send();
        assert_eq!(names.map(|name| response.get_header(name)), expected);
    }
}
