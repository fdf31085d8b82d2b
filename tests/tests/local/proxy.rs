//! Tests how the proxy forwards requests and responses.

use std::net::{Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use http::Response;
use http_body_util::BodyExt;
use sluice_tests::{
    BlockingUpstream, MockUpstream, RawConnection, Sidecar, TestRequest, allocate_address,
    build_body, create_command, read_head, run_concurrently,
};
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::time::timeout;

/// Starts an upstream that reads one request head on each connection, writes
/// `create_response(head)`, and closes the connection.
fn start_scripted_upstream(
    create_response: impl Fn(String) -> String + Clone + Send + Sync + 'static,
) -> MockUpstream {
    MockUpstream::start_tcp(move |stream| {
        let mut stream = BufReader::new(stream);
        let create_response = create_response.clone();
        async move {
            let response = create_response(read_head(&mut stream).await);
            let _ = stream.write_all(response.as_bytes()).await;
        }
    })
}

#[test]
fn a_request_is_forwarded_unchanged_except_for_the_documented_headers() {
    let upstream = start_scripted_upstream(|head| {
        format!("HTTP/1.1 200 Fine\r\nx-ODD-case: 1\r\nKeep-Alive: a\r\n\r\n{head}")
    });
    let sidecar = Sidecar::start("", upstream.address);
    let request = "PURGE //a/../%7e;b?c=%20&c HTTP/1.0\nhOsT: Shop\nX-Two: 1\nX-Two: 2\n\
                   X-Forwarded-For: 192.0.2.1\nConnection: x-secret\nX-Secret: 1\nSluice_Track: canary\n\n";
    let response = RawConnection::connect(sidecar.address).send(request).read_to_end();
    let (head, received) = response.split_once("\n\n").unwrap();
    assert!(
        head.starts_with("HTTP/1.0 200 Fine\nx-ODD-case: 1\n") && !head.contains("Keep-Alive"),
        "{head}"
    );
    let expected = "PURGE //a/../%7e;b?c=%20&c HTTP/1.0\nhOsT: Shop\nX-Two: 1\nX-Two: 2\n\
                    X-Forwarded-For: 192.0.2.1, 127.0.0.1\n\n";
    assert_eq!(received, expected);
}

#[test]
fn bodies_and_trailers_are_streamed_in_both_directions() {
    let upstream = MockUpstream::start_http(|request| async {
        Response::builder()
            .header("trailer", "x-sum, sluice-track")
            .body(request.into_body().boxed())
            .unwrap()
    });
    let sidecar = Sidecar::start("", upstream.address);
    let mut connection = RawConnection::connect(sidecar.address);
    connection.send("GET / HTTP/1.1\nTE: trailers\nTrailer: x-sum, sluice-track\nTransfer-Encoding: chunked\n\n3\none\n");
    assert!(connection.read_until("one\n").starts_with("HTTP/1.1 200"));
    connection.send("3\ntwo\n0\nx-sum: 6\nSluice-Track: canary\n\n");
    assert_eq!(connection.read_until("\n\n").to_lowercase(), "3\ntwo\n0\nx-sum: 6\n\n");

    let large_body: Vec<u8> = (0..=250).cycle().take(20 << 20).collect();
    for request in [sidecar.build_request("PUT /"), sidecar.build_request("PUT /").http2()] {
        assert!(request.body(large_body.clone()).send().body == large_body);
    }
}

#[test]
fn an_upgraded_connection_is_a_tunnel_that_supports_half_close() {
    let upstream = MockUpstream::start_tcp(|stream| async {
        let mut stream = BufReader::new(stream);
        assert!(read_head(&mut stream).await.contains("Upgrade: websocket"));
        let upgrade_response =
            "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n";
        stream.write_all(upgrade_response.as_bytes()).await.unwrap();
        let received = read_head(&mut stream).await;
        stream.write_all(received.to_uppercase().as_bytes()).await.unwrap();
    });
    let sidecar = Sidecar::start("", upstream.address);
    let mut connection = RawConnection::connect(sidecar.address);
    let head = connection
        .send("GET / HTTP/1.1\nConnection: Upgrade\nUpgrade: websocket\n\n")
        .read_until("\n\n");
    assert!(head.starts_with("HTTP/1.1 101") && head.contains("Upgrade: websocket"), "{head}");
    connection.send("hello").stream.shutdown(std::net::Shutdown::Write).unwrap();
    assert_eq!(connection.read_to_end(), "HELLO");
}

#[test]
fn no_request_fails_when_the_upstream_closes_each_connection_without_connection_close() {
    let upstream =
        start_scripted_upstream(|_| "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n".to_owned());
    let sidecar = Sidecar::start("", upstream.address);
    run_concurrently(16, |_| {
        let mut connection = RawConnection::connect(sidecar.address);
        for _ in 0..64 {
            assert!(
                connection.send("GET / HTTP/1.1\n\n").read_response().starts_with("HTTP/1.1 200")
            );
        }
    });
}

#[test]
fn a_request_that_the_upstream_may_have_processed_is_not_retried() {
    let execution_count = Arc::new(AtomicUsize::new(0));
    let counter = execution_count.clone();
    let upstream = MockUpstream::start_tcp(move |stream| {
        let mut stream = BufReader::new(stream);
        let counter = counter.clone();
        async move {
            while let head = read_head(&mut stream).await
                && !head.is_empty()
            {
                if head.starts_with("POST") {
                    counter.fetch_add(1, Ordering::SeqCst);
                    return;
                }
                stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await.unwrap();
            }
        }
    });
    let sidecar = Sidecar::start("", upstream.address);
    let mut connection = RawConnection::connect(sidecar.address);
    assert!(connection.send("GET / HTTP/1.1\n\n").read_until("\n\n").starts_with("HTTP/1.1 204"));
    let response = connection.send("POST /pay HTTP/1.1\n\n").read_response();
    assert!(response.starts_with("HTTP/1.1 502") && response.contains("app-failed"), "{response}");
    assert_eq!(execution_count.load(Ordering::SeqCst), 1);
}

#[test]
fn an_unreachable_upstream_is_reported_as_app_unreachable_and_grpc_unavailable() {
    let sidecar = Sidecar::start("", allocate_address());
    assert_eq!(sidecar.build_request("GET /").send().parse_json()["code"], "app-unreachable");
    let grpc_response = sidecar
        .build_request("POST /a.B/C")
        .http2()
        .header("content-type", "application/grpc")
        .send();
    assert_eq!(grpc_response.get_header("grpc-status"), "14");
}

#[test]
fn the_upstream_decides_the_response_to_expect_100_continue() {
    let upstream = MockUpstream::start_http(|request| async {
        if request.uri() == "/no" {
            return Response::builder().status(413).body(build_body("")).unwrap();
        }
        Response::new(build_body(request.into_body().collect().await.unwrap().to_bytes()))
    });
    let sidecar = Sidecar::start("", upstream.address);
    let send_head = |path| {
        let mut connection = RawConnection::connect(sidecar.address);
        connection
            .send(&format!("PUT {path} HTTP/1.1\nExpect: 100-continue\nContent-Length: 4\n\n"));
        (connection.read_until("\n\n"), connection)
    };
    assert!(send_head("/no").0.starts_with("HTTP/1.1 413"));
    let (interim_response, mut connection) = send_head("/yes");
    assert_eq!(interim_response, "HTTP/1.1 100 Continue\n\n");
    assert!(connection.send("body").read_response().ends_with("\n\nbody"));
}

#[test]
fn a_server_sent_event_is_forwarded_without_buffering() {
    let upstream = BlockingUpstream::start();
    let sidecar = Sidecar::start("", upstream.address);
    let mut connection = RawConnection::connect(sidecar.address);
    connection.send("GET /events HTTP/1.1\nAccept: text/event-stream\n\n");
    let mut pending_request = upstream.wait_for_request();
    for event in ["data: 1\n\n", "data: 2\n\n"] {
        pending_request.write_body(event);
        assert!(connection.read_until(event).ends_with(event));
    }
}

#[test]
fn response_framing_is_preserved_and_a_truncated_response_is_an_error() {
    let upstream = start_scripted_upstream(|head| {
        let remainder = match head.split(' ').nth(1).unwrap() {
            "/head" => "200 OK\r\nContent-Length: 5\r\n\r\n",
            "/not-modified" => "304 Not Modified\r\nETag: a\r\n\r\n",
            "/until-close" => "200 OK\r\n\r\nwhole",
            "/short" => "200 OK\r\nContent-Length: 9\r\n\r\nhalf",
            _ => "200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n",
        };
        format!("HTTP/1.1 {remainder}")
    });
    let sidecar = Sidecar::start("", upstream.address);
    assert_eq!(sidecar.build_request("HEAD /head").send().get_header("content-length"), "5");
    assert_eq!(sidecar.build_request("GET /not-modified").send().status, 304);
    assert_eq!(sidecar.build_request("GET /until-close").send().body, "whole");
    assert!(
        ["GET /short", "GET /chunks"]
            .iter()
            .all(|request_line| sidecar.build_request(request_line).try_send().is_err())
    );
}

#[test]
fn one_listener_accepts_ipv4_and_ipv6() {
    let upstream = MockUpstream::start_echo("app");
    let port = 10_000 + u16::try_from(std::process::id() % 10_000).unwrap();
    let listen_address = (Ipv6Addr::UNSPECIFIED, port).into();
    let _sidecar =
        Sidecar::start_at(listen_address, create_command("sluice-sidecar"), "", upstream.address);
    for host in ["::1", "127.0.0.1"] {
        let echo = TestRequest::new(SocketAddr::new(host.parse().unwrap(), port), "GET /")
            .send()
            .parse_json();
        assert_eq!(echo["headers"]["x-forwarded-for"], host);
    }
}

#[test]
fn no_post_fails_or_is_duplicated_when_the_upstream_closes_idle_connections() {
    let execution_count = Arc::new(AtomicUsize::new(0));
    let counter = execution_count.clone();
    let upstream = MockUpstream::start_tcp(move |stream| {
        let mut stream = BufReader::new(stream);
        let counter = counter.clone();
        async move {
            let mut idle_timeout = Duration::MAX;
            while timeout(idle_timeout, read_head(&mut stream))
                .await
                .is_ok_and(|head| !head.is_empty())
            {
                counter.fetch_add(1, Ordering::SeqCst);
                stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await.unwrap();
                idle_timeout = Duration::from_millis(20);
            }
        }
    });
    let sidecar = Sidecar::start("", upstream.address);
    let mut connection = RawConnection::connect(sidecar.address);
    // The delays range from well above the upstream's idle timeout of 20 ms to well below it.
    for delay_millis in (0..60).rev() {
        assert!(
            connection.send("POST / HTTP/1.1\n\n").read_until("\n\n").starts_with("HTTP/1.1 204")
        );
        std::thread::sleep(Duration::from_millis(delay_millis));
    }
    assert_eq!(execution_count.load(Ordering::SeqCst), 60);
}
