//! Tests the requests that the proxy rejects, and its worst-case resource usage. Unit tests in
//! `sluice-proxy` cover its timeouts.

use std::io::{Read, Write};

use http_body_util::BodyExt;
use sluice_tests::{MockUpstream, RawConnection, Sidecar, raise_open_file_limit, wait_until};

#[test]
fn an_ambiguous_or_oversized_request_is_not_forwarded() {
    let upstream = MockUpstream::start_echo("app");
    let sidecar = Sidecar::start("", upstream.address);
    let format_post = |remainder| format!("POST / HTTP/1.1\n{remainder}");
    for (request, status) in [
        (format_post("Content-Length: 1\nContent-Length: 2\n\n"), "400"),
        (format_post("Content-Length: +1\n\n"), "400"),
        (format_post("Content-Length: 5\nTransfer-Encoding: chunked\n\n0\n\n"), "400"),
        (format_post("Transfer-Encoding: chunked\nContent-Length: 5\n\n0\n\n"), "400"),
        (format_post("Transfer-Encoding: chunked, gzip\n\n"), "400"),
        (format_post("Transfer-Encoding : chunked\n\n"), "400"),
        (format_post("X-Folded: a\n Transfer-Encoding: chunked\n\n"), "400"),
        (format_post("Host: a\nHost: b\n\n"), "400"),
        ("POST / HTTP/1.0\nTransfer-Encoding: chunked\n\n0\n\n".to_owned(), "400"),
        ("CONNECT shop:80 HTTP/1.1\n\n".to_owned(), "405"),
        (format_post(&format!("Cookie: {}", "x".repeat(66_000))), "431"),
        (format_post(&("A: b\n".repeat(101) + "\n")), "431"),
    ] {
        let status_line = RawConnection::connect(sidecar.address).send(&request).read_until("\n");
        assert_eq!(&status_line[9..12], status, "{request:.100}");
    }
    let oversized_request =
        sidecar.build_request("GET /").http2().header("cookie", &"x".repeat(66_000));
    assert_eq!(oversized_request.send().status, 431);
    assert_eq!(upstream.connection_count(), 0);
}

#[test]
fn a_gigabyte_is_streamed_in_each_direction_in_constant_memory() {
    const BODY_SIZE: u64 = 1 << 30;
    let upstream = MockUpstream::start_http(|request| async {
        http::Response::new(request.into_body().boxed())
    });
    let sidecar = Sidecar::start("", upstream.address);
    assert_eq!(sidecar.build_request("GET /").send().status, 200);
    let initial_peak_kib = sidecar.process.read_memory_kib("VmHWM");

    let mut connection = RawConnection::connect(sidecar.address);
    let mut upload_stream = connection
        .send(&format!("PUT / HTTP/1.1\nContent-Length: {BODY_SIZE}\n\n"))
        .stream
        .try_clone()
        .unwrap();
    let upload_thread = std::thread::spawn(move || {
        let chunk = vec![7; 1 << 20];
        (0..BODY_SIZE >> 20).for_each(|_| upload_stream.write_all(&chunk).unwrap());
    });
    assert!(connection.read_until("\n\n").starts_with("HTTP/1.1 200"));
    assert_eq!(
        std::io::copy(&mut connection.stream.take(BODY_SIZE), &mut std::io::sink()).unwrap(),
        BODY_SIZE
    );
    upload_thread.join().unwrap();
    let growth_kib = sidecar.process.read_memory_kib("VmHWM") - initial_peak_kib;
    assert!(growth_kib < 8 << 10, "the peak resident memory grew by {growth_kib} KiB");
}

#[test]
fn a_connection_over_the_limit_is_closed_and_existing_connections_are_served() {
    raise_open_file_limit();
    let upstream = MockUpstream::start_echo("app");
    let sidecar = Sidecar::start("", upstream.address);
    let mut connections = Vec::new();
    for batch_number in 1..=12 {
        connections.extend((0..1000).map(|_| RawConnection::connect(sidecar.address)));
        // The metrics scrape counts as one connection. Without this wait, the client would overflow
        // the listen backlog.
        sidecar.wait_for_metric("sluice_connections", &(batch_number * 1000 + 1).to_string());
    }
    assert_eq!(RawConnection::connect(sidecar.address).read_to_end(), "");
    assert_eq!(sidecar.get_metric("sluice_connections_refused_total"), "1");
    assert!(connections[0].send("GET / HTTP/1.1\n\n").read_response().starts_with("HTTP/1.1 200"));
    connections.pop();
    wait_until(|| sidecar.build_request("GET /").try_send(), Result::is_ok).unwrap();
}
