//! Tests the sidecar's access log, and that its output contains no secrets.

use serde_json::{Value, json};
use sluice_tests::{
    JwtSigner, MockUpstream, PodSidecar, RedisServer, Sidecar, TestRequest, allocate_address,
    create_command, format_manifest, format_secret, wait_until,
};

use crate::format_rate_limit;

#[test]
fn the_access_log_has_one_line_per_request_and_trace_headers_are_forwarded() {
    let upstream = MockUpstream::start_echo("app");
    let mut command = create_command("sluice-sidecar");
    command.arg("--access-log");
    let sidecar = Sidecar::start_with_command(
        command,
        &format_rate_limit("rules: [{name: a, limit: 1, window: 1h}]"),
        upstream.address,
    );
    let trace_headers = [
        ("traceparent", "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"),
        ("tracestate", "a=b"),
        ("baggage", "c=d"),
        ("b3", "1-2-1"),
        ("x-request-id", "\"7\""),
    ];
    let echo = trace_headers
        .iter()
        .fold(sidecar.build_request("GET /a?token=hunter2"), |request, (name, value)| {
            request.header(name, value)
        })
        .send()
        .parse_json();
    assert!(trace_headers.iter().all(|(name, value)| echo["headers"][name] == *value), "{echo}");
    assert_eq!(sidecar.build_request("POST /b").send().status, 429);

    let read_records = || -> Vec<Value> {
        let log = sidecar.process.read_log();
        log.lines()
            .filter_map(|line| serde_json::from_str::<Value>(line).ok())
            .filter(|line| line["path"].is_string())
            .collect()
    };
    let records = wait_until(read_records, |records| records.len() == 2);
    let select_fields = |record: &Value| {
        json!(["method", "path", "status", "error", "requestId"].map(|field| &record[field]))
    };
    assert_eq!(
        json!(records.iter().map(select_fields).collect::<Vec<_>>()),
        json!([["GET", "/a", 200, null, "\"7\""], ["POST", "/b", 429, "rate-limited", null]])
    );
    assert!(
        records[0]["traceparent"] == trace_headers[0].1
            && !sidecar.process.read_log().contains("hunter2")
    );
    assert_eq!(sidecar.get_metric("sluice_response_seconds_count"), "2");
}

#[test]
fn no_secret_appears_in_logs_reports_or_admin_responses_at_trace_level() {
    let upstream = MockUpstream::start_echo("app");
    let redis = RedisServer::start_with_config("requirepass other");
    let mut command = create_command("sluice-sidecar");
    command.env("SLUICE_LOG", "trace").env("SLUICE_ACCESS_LOG", "true");
    let wrong_password_url = format!("redis://:hunter2@{}", redis.address);
    let unreachable_url = format!("redis://user:hunter2@{}", allocate_address());
    let identity = "identity: {jwt: {secretRef: {name: s, key: k}}}";
    let manifests = [
        format_rate_limit(&format!("redis: {{url: '{wrong_password_url}'}}, {identity}, rules: [{{name: a, limit: 9, key: [{{jwtClaim: sub}}, {{header: x-key}}]}}]")),
        format_manifest("DistributedLock", "a", &format!("redis: {{nodes: ['{wrong_password_url}', '{unreachable_url}']}}, routes: [{{name: a, key: [{{header: x-key}}], maxWait: 0s}}]")),
        format_manifest("CanaryRelease", "a", &format!("steps: [{{weight: 0, approval: Manual}}], alwaysCanary: [{{key: [{{header: x-key}}], inRedisSet: {{name: a, redis: {{url: '{unreachable_url}'}}}}}}]")),
    ].concat();
    let manifests = manifests + &format_secret("s", &json!({ "k": "hunter2" }));
    let mut pod_command = create_command("sluice-sidecar");
    pod_command.env("SLUICE_LOG", "trace").env("SLUICE_ACCESS_LOG", "true");
    let pod = PodSidecar::start_with_command(pod_command, upstream.address);
    let split = PodSidecar::build_traffic_split(0.0, "stable", &[], &[]);
    assert_eq!(
        pod.push_snapshot(&manifests, &split)[0]["rejected"],
        Value::Null,
        "the sidecar rejected the resource that uses the Secret"
    );
    let sidecar = Sidecar::start_with_command(command, &manifests, upstream.address);
    let bearer = JwtSigner::with_secret("hunter2").sign_bearer_token(&json!({ "sub": "hunter2" }));
    let build_request_with_secrets = |server| {
        TestRequest::new(server, "GET /?a=hunter2")
            .header("authorization", &bearer)
            .header("x-key", "hunter2")
            .header("cookie", "a=hunter2")
    };
    let responses = [
        build_request_with_secrets(sidecar.address),
        build_request_with_secrets(sidecar.address).http2(),
        build_request_with_secrets(pod.address),
        build_request_with_secrets(pod.address).http2(),
        pod.build_admin_request("GET /metrics"),
        pod.build_admin_request("GET /readyz"),
        sidecar.build_admin_request("GET /metrics"),
        sidecar.build_admin_request("GET /readyz"),
        sidecar.build_api_request("GET /v1/locks"),
    ]
    .map(|request| format!("{:?}", request.send()));
    let report = wait_until(
        || pod.get_latest_acks().to_string(),
        |report| report.matches("\"reason\"").count() == 3,
    );
    for text in
        responses.into_iter().chain([report, pod.process.read_log(), sidecar.process.read_log()])
    {
        // The Secret's value as text, in base64 and as a list of bytes; the token; and the
        // release's private key.
        let private_key = split["identity"]["key"].as_str().unwrap().lines().nth(1).unwrap();
        for secret in ["hunter2", "aHVudGVyMg", "104, 117, 110, 116", &bearer[7..], private_key] {
            assert!(!text.contains(secret), "{secret} is in {text}");
        }
    }
}
