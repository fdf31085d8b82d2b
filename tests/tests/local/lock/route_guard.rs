//! Tests routes for which the sidecar holds a lock while it forwards the request.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use sluice_tests::{
    BlockingUpstream, MockUpstream, RUNTIME, RawConnection, RedisServer, build_body,
    run_concurrently, wait_until,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{LockFixture, format_lock_series};

fn format_route(max_wait: &str) -> String {
    let matches = "[{method: POST, path: {type: Template, value: '/items/{sku}/buy'}}]";
    format!(
        "routes: [{{name: buy, matches: {matches}, key: [{{pathParam: sku}}], maxWait: {max_wait}}}]"
    )
}

fn send_purchase(fixture: &LockFixture, sidecar_index: usize, sku: &str) -> RawConnection {
    let mut connection = RawConnection::connect(fixture.sidecars[sidecar_index].address);
    connection.send(&format!(
        "POST /items/{sku}/buy HTTP/1.1\nSluice-Fencing-Token: 1\nContent-Length: 2\n\n{{}}"
    ));
    connection
}

fn try_acquire_through_api(fixture: &LockFixture) -> u16 {
    fixture.acquire_lock(1, r#"{"key": "lamp", "ttl": "100ms"}"#).status
}

#[test]
fn the_handler_never_runs_concurrently_under_fifty_clients_that_disconnect() {
    let [in_flight_count, max_in_flight_count, execution_count] =
        [(); 3].map(|()| Arc::new(AtomicU32::new(0)));
    let counters = [in_flight_count, max_in_flight_count.clone(), execution_count.clone()];
    let upstream = MockUpstream::start_http(move |_| {
        let [in_flight_count, max_in_flight_count, execution_count] = counters.clone();
        // Like most handlers, this one continues after its client disconnects. Every tenth
        // execution exceeds the `ttl`.
        let handler_task = RUNTIME.spawn(async move {
            max_in_flight_count.fetch_max(in_flight_count.fetch_add(1, SeqCst) + 1, SeqCst);
            let is_slow = execution_count.fetch_add(1, SeqCst) % 10 == 0;
            tokio::time::sleep(Duration::from_millis(if is_slow { 1500 } else { 30 })).await;
            in_flight_count.fetch_sub(1, SeqCst);
        });
        async { http::Response::new(build_body(format!("{:?}", handler_task.await))) }
    });
    let fixture = LockFixture::start_with_upstream(
        upstream.address,
        &format!("ttl: 1s, {}", format_route("1m")),
    );
    std::thread::scope(|scope| {
        for client_index in 0..50 {
            let fixture = &fixture;
            let execution_count = &execution_count;
            scope.spawn(move || {
                while execution_count.load(SeqCst) < 30 {
                    let sidecar_index = usize::from(client_index % 2 == 0);
                    let timeout = Duration::from_millis(5 + client_index);
                    if client_index % 3 == 0 {
                        let request = fixture.sidecars[sidecar_index]
                            .build_request("POST /items/lamp/buy")
                            .http2();
                        drop(request.timeout(timeout).try_send());
                    } else {
                        let _connection = send_purchase(fixture, sidecar_index, "lamp");
                        std::thread::sleep(timeout);
                    }
                    std::thread::sleep(timeout);
                }
            });
        }
    });
    assert_eq!(max_in_flight_count.load(SeqCst), 1);
    assert_eq!(fixture.sidecars[0].build_request("POST /items/lamp/buy").send().status, 200);
}

#[test]
fn a_route_shares_its_lock_with_the_api_and_holds_it_after_a_disconnect_until_the_body_ends() {
    let upstream = BlockingUpstream::start();
    let fixture = LockFixture::start_with_upstream(
        upstream.address,
        &format!("ttl: 1s, {}", format_route("0s")),
    );
    let mut client = send_purchase(&fixture, 0, "lamp");
    let mut pending_request = upstream.wait_for_request();
    let tokens: Vec<_> = pending_request.headers.get_all("sluice-fencing-token").iter().collect();
    assert!(tokens.len() == 1 && tokens[0] != "1", "{tokens:?}");
    pending_request.write_body("begun\n");
    assert!(!client.read_until("begun\n").contains("Sluice-Lock"));
    drop(client);

    let rejected = fixture.sidecars[1].build_request("POST /ITEMS//lamp/buy").send();
    assert_eq!((rejected.status, &rejected.parse_json()["rule"]), (409, &"buy".into()));
    assert_eq!(fixture.acquire_lock(1, r#"{"key": "lamp", "wait": "2s"}"#).status, 409);
    let _other_key_request = (send_purchase(&fixture, 1, "desk"), upstream.wait_for_request());
    drop(pending_request);
    wait_until(|| try_acquire_through_api(&fixture), |status| *status == 200);
    assert_eq!(
        fixture.sidecars[0]
            .get_metric(r#"sluice_lock_events_total{resource="orders",event="lost"}"#),
        "0"
    );
}

#[test]
fn a_response_whose_lease_was_lost_has_the_sluice_lock_lost_header() {
    let upstream = BlockingUpstream::start();
    let mut fixture = LockFixture::start_with_upstream(
        upstream.address,
        &format!("ttl: 500ms, {}", format_route("0s")),
    );
    let mut client = send_purchase(&fixture, 0, "lamp");
    let pending_request = upstream.wait_for_request();
    fixture.nodes[..2].iter_mut().for_each(RedisServer::kill);
    fixture.sidecars[0]
        .wait_for_metric(r#"sluice_lock_events_total{resource="orders",event="lost"}"#, "1");
    drop(pending_request);
    let head = client.read_until("\n\n");
    assert!(head.starts_with("HTTP/1.1 200") && head.contains("Sluice-Lock: lost\n"), "{head}");
    assert!(
        send_purchase(&fixture, 0, "lamp").read_response().starts_with("HTTP/1.1 503")
            && upstream.is_queue_empty()
    );
}

#[test]
fn a_lock_expires_if_the_upstream_fails_mid_request_and_is_released_if_the_request_was_not_sent() {
    let upstream = MockUpstream::start_tcp(|mut stream| async move {
        assert!(stream.read(&mut [0; 1024]).await.unwrap() > 0);
        stream.shutdown().await.unwrap();
    });
    let fixture = LockFixture::start_with_upstream(
        upstream.address,
        &format!("ttl: 4s, {}", format_route("1s")),
    );
    assert!(send_purchase(&fixture, 0, "lamp").read_response().contains("app-failed"));
    assert_eq!(fixture.acquire_lock(1, r#"{"key": "lamp", "wait": "500ms"}"#).status, 409);
    drop(upstream);
    for _ in 0..2 {
        assert!(send_purchase(&fixture, 0, "desk").read_response().contains("app-unreachable"));
    }
    wait_until(|| try_acquire_through_api(&fixture), |status| *status == 200);
}

#[test]
fn a_request_that_leaves_the_queue_or_stalls_its_upload_is_not_forwarded_and_holds_no_lock() {
    let upstream = BlockingUpstream::start();
    let fixture = LockFixture::start_with_upstream(
        upstream.address,
        &format!("ttl: 2s, {}", format_route("1m")),
    );
    let mut stalled_client = RawConnection::connect(fixture.sidecars[0].address);
    stalled_client.send("POST /items/lamp/buy HTTP/1.1\nContent-Length: 2\n\n{");
    let _first = send_purchase(&fixture, 0, "lamp");
    let pending_request = upstream.wait_for_request();
    let disconnecting_client = send_purchase(&fixture, 1, "lamp");
    fixture.sidecars[1].wait_for_metric(&format_lock_series("waiting"), "1");
    drop(disconnecting_client);
    fixture.sidecars[1].wait_for_metric(&format_lock_series("waiting"), "0");
    drop(pending_request);
    wait_until(|| try_acquire_through_api(&fixture), |status| *status == 200);
    assert!(upstream.is_queue_empty());
}

#[test]
fn every_kind_of_response_releases_the_lock_and_a_missing_key_is_rejected() {
    let upstream = MockUpstream::start_echo("app");
    let settings = "ttl: 3s, type: Semaphore, permits: 1, routes: [{name: all, key: [{query: id}], maxWait: 1m}]";
    let fixture = LockFixture::start_with_upstream(upstream.address, settings);
    run_concurrently(120, |index| {
        let request = fixture.sidecars[index % 2]
            .build_request(["HEAD /?id=1", "GET /?id=1", "PUT /?id=1"][index % 3]);
        let request = if index % 3 == 2 { request.body(vec![b'x'; index * 1000]) } else { request };
        let response =
            if index % 3 > 0 && index % 5 == 0 { request.http2() } else { request }.send();
        assert!(
            response.status == 200
                && (index % 3 == 0 || response.parse_json()["headers"]["sluice-lock-slot"] == "0")
        );
    });
    assert_eq!(
        fixture.sidecars[0].build_request("GET /").send().parse_json()["detail"],
        "the request has no query id"
    );
    for sidecar in &fixture.sidecars {
        sidecar.wait_for_metric(&format_lock_series("hold_seconds_count"), "60");
        assert_eq!(
            sidecar.get_metric(r#"sluice_lock_events_total{resource="orders",event="lost"}"#),
            "0"
        );
    }
}

#[test]
fn a_stalled_upload_on_a_guarded_route_times_out_with_408() {
    let upstream = MockUpstream::start_echo("app");
    let fixture = LockFixture::start_with_upstream(
        upstream.address,
        &format!("ttl: 1s, {}", format_route("1m")),
    );
    let mut stalled_client = RawConnection::connect(fixture.sidecars[0].address);
    let response = stalled_client
        .send("POST /items/lamp/buy HTTP/1.1\nTransfer-Encoding: chunked\n\n")
        .read_response();
    assert!(
        response.starts_with("HTTP/1.1 408") && response.contains("upload-stalled"),
        "{response}"
    );
    assert!(send_purchase(&fixture, 1, "lamp").read_response().starts_with("HTTP/1.1 200"));
}

#[test]
fn a_tunnel_holds_its_lock_until_the_upstream_closes_it_and_is_closed_at_max_hold() {
    let finished_count = Arc::new(AtomicU32::new(0));
    let counter = finished_count.clone();
    let upstream = MockUpstream::start_tcp(move |mut stream| {
        let counter = counter.clone();
        async move {
            let mut head = [0; 1024];
            assert!(stream.read(&mut head).await.unwrap() > 0);
            let upgrade_response = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n";
            stream.write_all(upgrade_response.as_bytes()).await.unwrap();
            for _ in 0..if head.starts_with(b"GET /short") { 25 } else { 1000 } {
                let _ = stream.write_all(b"tick").await;
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            counter.fetch_add(1, SeqCst);
        }
    });
    let fixture = LockFixture::start_with_upstream(
        upstream.address,
        "ttl: 1s, maxHold: 5s, routes: [{name: all}]",
    );
    let open_tunnel = |path| {
        let mut connection = RawConnection::connect(fixture.sidecars[0].address);
        connection
            .send(&format!("GET {path} HTTP/1.1\nConnection: Upgrade\nUpgrade: websocket\n\n"))
            .read_until("tick");
        connection
    };
    drop(open_tunnel("/short"));
    assert_eq!(
        (
            fixture.acquire_lock(1, r#"{"wait": "1m", "ttl": "100ms"}"#).status,
            finished_count.load(SeqCst)
        ),
        (200, 1)
    );
    open_tunnel("/long").read_to_end();
    assert_eq!(finished_count.load(SeqCst), 1);
}
