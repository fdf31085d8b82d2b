//! Tests that a `Concurrency` permit is held for as long as the upstream processes the request,
//! even if the client disconnects.

use std::time::Duration;

use http::Response;
use http_body_util::{BodyExt, Collected, StreamBody};
use sluice_tests::{
    BlockingUpstream, MockUpstream, RawConnection, RedisServer, Sidecar, TestRequest, build_body,
    format_manifest, wait_until,
};

use crate::{format_rate_limit, run_in_both_scopes};

const RULE: &str = "{name: a, algorithm: Concurrency, limit: 1}";

fn send_request(sidecar: &Sidecar, path: &str) -> RawConnection {
    let mut connection = RawConnection::connect(sidecar.address);
    connection.send(&format!("GET {path} HTTP/1.1\nHost: a\n\n"));
    connection
}

/// Closes the only client connection, and waits until the sidecar has detected that.
fn disconnect_client(sidecar: &Sidecar, client: RawConnection) {
    drop(client);
    // The remaining connection is that of the metrics scrape.
    sidecar.wait_for_metric("sluice_connections", "1");
}

fn format_lock(node: &RedisServer) -> String {
    let route = "{name: a, matches: [{path: {value: /locked}}], maxWait: 1m}";
    let spec = format!("redis: {{nodes: ['{}']}}, ttl: 1s, routes: [{route}]", node.get_url());
    format_manifest("DistributedLock", "orders", &spec)
}

#[test]
fn a_request_whose_client_times_out_keeps_its_permit_until_the_upstream_responds() {
    run_in_both_scopes(|create_manifest, _| {
        let upstream = BlockingUpstream::start();
        let sidecar = Sidecar::start(&create_manifest(RULE), upstream.address);
        for has_sent_headers in [false, true] {
            let mut client = send_request(&sidecar, "/");
            let mut pending_request = upstream.wait_for_request();
            if has_sent_headers {
                pending_request.write_body("working");
                client.read_until("working");
            }
            disconnect_client(&sidecar, client);
            assert_eq!(sidecar.build_request("GET /").send().status, 429);
            sidecar.update_config(&create_manifest(&RULE.replace('}', ", maxWait: 1m}")));
            let mut next_client = send_request(&sidecar, "/next");
            sidecar.wait_for_metric("sluice_limit_waiting", "1");
            assert!(upstream.is_queue_empty());
            drop(pending_request);
            assert_eq!(upstream.wait_for_request().uri, "/next");
            next_client.read_until("0\n\n");
            sidecar.update_config(&create_manifest(RULE));
        }
    });
}

#[test]
fn an_event_stream_releases_its_permit_when_its_client_disconnects() {
    let upstream = MockUpstream::start_http(|_| async {
        let body = StreamBody::new(futures_util::stream::pending()).boxed();
        Response::builder().header("content-type", "text/event-stream").body(body).unwrap()
    });
    let sidecar = Sidecar::start(&format_rate_limit(&format!("rules: [{RULE}]")), upstream.address);
    for _ in 0..2 {
        let mut client = send_request(&sidecar, "/");
        assert!(client.read_until("\n\n").starts_with("HTTP/1.1 200"));
        disconnect_client(&sidecar, client);
    }
}

#[test]
fn a_disconnect_while_waiting_for_a_lock_releases_the_permit_and_the_request_is_not_forwarded() {
    let node = RedisServer::start();
    let upstream = MockUpstream::start_echo("app");
    let manifests = format_rate_limit(&format!("rules: [{RULE}]")) + &format_lock(&node);
    let sidecar = Sidecar::start(&manifests, upstream.address);
    sidecar.wait_for_metric(r#"sluice_lock_quorum{resource="orders"}"#, "1");
    let mut holder = RawConnection::connect(sidecar.api_address());
    holder.send("POST /v1/locks/orders/hold HTTP/1.1\n\n").read_until("token");
    let client = send_request(&sidecar, "/locked");
    sidecar.wait_for_metric(r#"sluice_lock_waiting{resource="orders"}"#, "1");
    drop(client);
    sidecar.wait_for_metric(r#"sluice_lock_waiting{resource="orders"}"#, "0");
    wait_until(|| sidecar.build_request("GET /").send().status, |status| *status == 200);
    assert_eq!(upstream.connection_count(), 1);
}

#[test]
fn a_request_whose_body_times_out_gets_408_and_releases_its_permit() {
    let node = RedisServer::start();
    let upstream = MockUpstream::start_http(|request| async {
        let is_duplex = request.uri() == "/duplex";
        let body = request.into_body();
        if is_duplex {
            return Response::new(body.boxed());
        }
        Response::new(build_body(body.collect().await.map_or_default(Collected::to_bytes)))
    });
    let rule = RULE.replace('}', ", key: [{path: {}}]}");
    let manifests = format_rate_limit(&format!("rules: [{rule}]")) + &format_lock(&node);
    let sidecar = Sidecar::start(&manifests, upstream.address);
    let send_head = |path, framing| {
        let mut client = RawConnection::connect(sidecar.address);
        client.send(&format!("POST {path} HTTP/1.1\n{framing}\n\n"));
        (path, client)
    };
    let (_, mut duplex_client) = send_head("/duplex", "Content-Length: 10");
    assert!(duplex_client.read_until("\n\n").starts_with("HTTP/1.1 200"));
    assert_eq!(sidecar.build_request("GET /duplex").send().status, 429);
    for (path, mut client) in [
        send_head("/locked", "Content-Length: 10"),
        send_head("/plain", "Content-Length: 10"),
        send_head("/chunked", "Transfer-Encoding: chunked"),
    ] {
        let response = client.read_response();
        assert!(
            response.starts_with("HTTP/1.1 408") && response.contains("upload-stalled"),
            "{response}"
        );
        assert_eq!(sidecar.build_request(&format!("GET {path}")).send().status, 200);
    }
    wait_until(|| sidecar.build_request("GET /duplex").send().status, |status| *status == 200);
}

#[test]
fn a_grpc_call_keeps_its_permit_after_a_timeout_and_releases_it_after_a_cancellation() {
    let upstream = BlockingUpstream::start();
    let rule = RULE.replace('}', ", key: [{path: {}}]}");
    let sidecar = Sidecar::start(&format_rate_limit(&format!("rules: [{rule}]")), upstream.address);
    // Returns `None` if the request is admitted, because the upstream never responds.
    let get_grpc_status = |request: TestRequest| {
        let request = request.http2().header("content-type", "application/grpc");
        let response = request.timeout(Duration::from_secs(1)).try_send().ok()?;
        Some(response.get_header("grpc-status").to_owned())
    };
    assert_eq!(
        get_grpc_status(sidecar.build_request("POST /unary").header("grpc-timeout", "1S")),
        None
    );
    assert_eq!(get_grpc_status(sidecar.build_request("POST /watch")), None);
    wait_until(|| get_grpc_status(sidecar.build_request("POST /watch")), Option::is_none);
    assert_eq!(get_grpc_status(sidecar.build_request("POST /unary")).as_deref(), Some("8"));
}
