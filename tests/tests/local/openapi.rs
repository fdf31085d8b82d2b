//! Tests the loopback API against its OpenAPI document.

use std::process::Command;

use serde_json::{Value, json};
use sluice_tests::{
    RawConnection, RedisServer, Sidecar, allocate_address, format_manifest, get_repository_path,
    run_command,
};

use crate::format_rate_limit;

#[test]
fn every_operation_succeeds_and_fails_with_responses_that_match_the_document() {
    let node = RedisServer::start();
    let ledger = RedisServer::start_durable();
    let lock_spec =
        format!("ttl: 2s, type: Semaphore, permits: 99, redis: {{nodes: ['{}']}}", node.get_url());
    let stock_spec = format!(
        "redis: {{url: '{}'}}, rules: [{{name: units, algorithm: Stock, limit: 9}}]",
        ledger.get_url()
    );
    let manifests =
        format_manifest("DistributedLock", "shop", &lock_spec) + &format_rate_limit(&stock_spec);
    let sidecar = Sidecar::start(&manifests, allocate_address());
    sidecar.wait_for_metric(r#"sluice_lock_quorum{resource="shop"}"#, "1");
    let document = sidecar.build_api_request("GET /openapi.json").send().parse_json();

    let mut responses = Vec::new();
    for (template, operations) in document["paths"].as_object().unwrap() {
        let method = operations.as_object().unwrap().keys().next().unwrap();
        let body = match template.rsplit('/').next().unwrap() {
            "restock" | "set" => r#"{"amount": 1}"#,
            "revoke" => r#"{"key": []}"#,
            _ => "",
        };
        let lease_response =
            sidecar.build_api_request("POST /v1/locks/shop/acquire").send().parse_json();
        for (resource, lease_id) in
            [("shop", lease_response["lease"].as_str().unwrap()), ("absent", "absent")]
        {
            let path = template
                .replace("{resource}", resource)
                .replace("{rule}", "units")
                .replace("{lease}", lease_id);
            let request_line = format!("{} {path}", method.to_uppercase());
            let (status, content_type, body) = if path == "/v1/locks/shop/hold" {
                read_first_event(&sidecar, &request_line)
            } else {
                let response = sidecar.build_api_request(&request_line).body(body).send();
                let text = String::from_utf8_lossy(&response.body).into_owned();
                (response.status, response.get_header("content-type").to_owned(), text)
            };
            assert_eq!(status < 300, !path.contains("absent"), "{request_line}: {body}");
            responses.push(json!({
                "path": template, "method": method, "status": status, "contentType": content_type, "body": body,
            }));
        }
    }
    let mut python = Command::new("sluice-python");
    python.arg(get_repository_path("tests/clients/check_responses.py"));
    let input: Value = json!([document, responses]);
    assert_eq!(
        run_command(&mut python, input.to_string()).expect_success(),
        "26 responses match\n"
    );
}

/// Returns the status, the content type and the first body line of a streaming response.
fn read_first_event(sidecar: &Sidecar, request_line: &str) -> (u16, String, String) {
    let mut connection = RawConnection::connect(sidecar.api_address());
    let head = connection.send(&format!("{request_line} HTTP/1.0\n\n")).read_until("\n\n");
    let content_type = head.lines().find_map(|line| line.strip_prefix("Content-Type: ")).unwrap();
    (head[9..12].parse().unwrap(), content_type.to_owned(), connection.read_until("\n"))
}
