//! Requests to the Kubernetes API server.

use std::time::Instant;

use kube::Client;
use serde_json::{Value, json};

/// Patches the limit of a resource, and returns its new generation and the time of the response.
pub async fn set_limit(
    client: &Client,
    resource: &str,
    limit: usize,
) -> anyhow::Result<(u64, Instant)> {
    let patch = json!([{ "op": "replace", "path": "/spec/rules/0/limit", "value": limit }]);
    let stored = send_api_request(
        client,
        &format!("PATCH /apis/sluice.dev/v1alpha1/namespaces/{resource}"),
        &patch,
    )
    .await?;
    Ok((stored["metadata"]["generation"].as_u64().unwrap_or(0), Instant::now()))
}

pub async fn send_api_request(
    client: &Client,
    request_line: &str,
    body: &Value,
) -> anyhow::Result<Value> {
    let (method, path) =
        request_line.split_once(' ').expect("the request line has a method and a path");
    let content_type =
        if method == "PATCH" { "application/json-patch+json" } else { "application/json" };
    let request =
        http::Request::builder().method(method).uri(path).header("content-type", content_type);
    Ok(client.request(request.body(body.to_string().into_bytes())?).await?)
}
