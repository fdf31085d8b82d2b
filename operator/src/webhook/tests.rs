//! The paths, status codes and body limit of the webhooks' router, against a mock API server.

use axum::http::header::CONTENT_TYPE;
use axum::http::{Request, Response, StatusCode};
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use serde_json::Value;
use sluice_test_support::{MockUpstream, RUNTIME, build_body};

use super::*;
use crate::fixtures::build_context;

/// Sends `body` to `path`, and returns the status and the JSON body of the response.
fn send_request(path: &str, body: String) -> (StatusCode, Value) {
    let api_server =
        MockUpstream::start_http(async |_| Response::new(build_body(r#"{"metadata": {}}"#)));
    let service = TowerToHyperService::new(build_router(build_context(api_server.address)));
    RUNTIME.block_on(async {
        let request = Request::post(path).body(Body::from(body)).unwrap();
        let response = service.call(request).await.unwrap();
        assert_eq!(response.headers()[CONTENT_TYPE], "application/json");
        let status = response.status();
        let bytes = to_bytes(response.into_body(), usize::MAX).await.unwrap();
        (status, serde_json::from_slice(&bytes).unwrap())
    })
}

fn build_review(kind: &str, spec: &Value) -> String {
    let request = json!({
        "uid": "uid",
        "kind": { "group": "", "version": "v1", "kind": kind },
        "resource": { "group": "", "version": "v1", "resource": "objects" },
        "name": "shop",
        "namespace": "default",
        "operation": "CREATE",
        "userInfo": {},
        "object": { "apiVersion": "v1", "kind": kind, "metadata": {}, "spec": spec },
    });
    json!({ "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request })
        .to_string()
}

fn build_pod_review() -> String {
    build_review("Pod", &json!({ "containers": [{ "name": "app" }] }))
}

#[test]
fn the_health_check_needs_no_body() {
    assert_eq!(send_request("/healthz", String::new()), (StatusCode::OK, json!({})));
}

#[test]
fn a_pod_is_allowed_with_a_patch() {
    let (status, review) = send_request("/inject?timeout=10s", build_pod_review());
    assert_eq!(status, StatusCode::OK);
    assert_eq!(review["response"]["allowed"], true, "{review}");
    assert_eq!(review["response"]["patchType"], "JSONPatch");
}

#[test]
fn an_invalid_resource_is_denied_with_status_200() {
    let spec = json!({ "selector": {}, "rules": [] });
    let (status, review) = send_request("/validate", build_review("RateLimit", &spec));
    assert_eq!(status, StatusCode::OK);
    assert_eq!(review["response"]["allowed"], false);
    assert!(review["response"]["status"]["message"].as_str().unwrap().starts_with("spec.rules"));
}

#[test]
fn an_unknown_path_or_a_malformed_review_gets_status_400() {
    assert_eq!(send_request("/unknown", build_pod_review()).0, StatusCode::BAD_REQUEST);
    assert_eq!(send_request("/pause", "{".to_owned()).0, StatusCode::BAD_REQUEST);
}

#[test]
fn a_body_over_the_limit_gets_status_400() {
    let mut review = build_pod_review();
    review.push_str(&" ".repeat(MAX_REVIEW_BYTES - review.len()));
    assert_eq!(send_request("/inject", review.clone()).0, StatusCode::OK);
    review.push(' ');
    assert_eq!(send_request("/inject", review).0, StatusCode::BAD_REQUEST);
}
