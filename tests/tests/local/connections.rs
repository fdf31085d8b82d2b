//! Tests that each client connection has a dedicated upstream connection, so that connection-bound
//! state such as an NTLM login is never shared between clients.

use std::net::SocketAddr;
use std::process::Command;
use std::sync::mpsc;
use std::time::Duration;

use sluice_tests::{
    MockUpstream, PodSidecar, RawConnection, Sidecar, allocate_address, build_body, count_values,
    format_manifest, raise_open_file_limit, read_head, run_command, wait_until,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};

/// A type 2 message with an all-zero challenge, which is enough for curl to send its type 3.
const NTLM_CHALLENGE: &str = "TlRMTVNTUAACAAAAAAAAAAAAAAABAgAAAAAAAAAAAAA=";

/// Starts an upstream with NTLM's state machine. Its response has the `x-user` that completed the
/// handshake on that connection, and `name`.
fn start_ntlm_upstream(name: &'static str) -> MockUpstream {
    MockUpstream::start_tcp(move |stream| async move {
        let mut stream = BufReader::new(stream);
        let mut is_challenged = false;
        let mut user = None;
        while let head = read_head(&mut stream).await
            && !head.is_empty()
        {
            if head.contains("NTLM TlRMTVNTUAAD") && is_challenged {
                user =
                    head.lines().find_map(|line| line.strip_prefix("x-user: ")).map(str::to_owned);
            }
            is_challenged = head.contains("NTLM TlRMTVNTUAAB");
            let (status, body) = match &user {
                Some(user) if !is_challenged => (200, format!("{user}@{name}\n")),
                _ => (401, "anonymous\n".to_owned()),
            };
            let response = format!(
                "HTTP/1.1 {status} X\r\nwww-authenticate: NTLM {NTLM_CHALLENGE}\r\ncontent-length: {}\r\n\r\n{body}",
                body.len()
            );
            stream.write_all(response.as_bytes()).await.unwrap();
        }
    })
}

fn run_curl(server: SocketAddr, user: Option<&str>) -> String {
    let mut curl = Command::new("curl");
    curl.args(["--silent", "--noproxy", "*", &format!("http://{server}/")]);
    if let Some(user) = user {
        curl.args([
            "--ntlm",
            "--user",
            &format!("{user}:x"),
            "--header",
            &format!("x-user: {user}"),
        ]);
    }
    run_command(&mut curl, "").expect_success().trim().to_owned()
}

fn send_get(connection: &mut RawConnection, headers: &str) -> String {
    let response =
        connection.send(&format!("GET / HTTP/1.1\nHost: a\n{headers}\n")).read_response();
    response.lines().last().unwrap().to_owned()
}

/// Performs an NTLM handshake as `user`, and returns the connection and the final response body.
fn log_in(server: SocketAddr, user: &str) -> (RawConnection, String) {
    let mut connection = RawConnection::connect(server);
    send_get(&mut connection, "Authorization: NTLM TlRMTVNTUAAB\n");
    let response =
        send_get(&mut connection, &format!("Authorization: NTLM TlRMTVNTUAAD\nx-user: {user}\n"));
    assert!(response.starts_with(user), "{response}");
    (connection, response)
}

fn format_release() -> String {
    format_manifest("CanaryRelease", "shop", "steps: [{weight: 1, approval: Manual}]")
}

#[test]
fn an_ntlm_login_is_not_shared_with_another_client_and_survives_an_idle_period() {
    let upstream = start_ntlm_upstream("app");
    let sidecar = Sidecar::start("", upstream.address);
    let [entry_pod, canary] = [allocate_address(), upstream.address].map(PodSidecar::start);
    PodSidecar::push_release(&format_release(), 100.0, &[&entry_pod], &[&canary]);
    for server in [sidecar.address, entry_pod.address] {
        let responses = [Some("user1"), None, Some("user2")].map(|user| run_curl(server, user));
        assert_eq!(responses, ["user1@app", "anonymous", "user2@app"]);

        let (mut connection, _) = log_in(server, "user1");
        assert_eq!(run_curl(server, None), "anonymous");
        std::thread::sleep(Duration::from_secs(2));
        assert_eq!(send_get(&mut connection, ""), "user1@app");
    }
}

#[test]
fn an_authenticated_connection_keeps_its_track_and_pod_when_the_weight_rises() {
    let upstreams = ["stable", "a", "b"].map(start_ntlm_upstream);
    let [entry_pod, first_canary, second_canary] =
        upstreams.each_ref().map(|upstream| PodSidecar::start(upstream.address));
    PodSidecar::push_release(
        &format_release(),
        50.0,
        &[&entry_pod],
        &[&first_canary, &second_canary],
    );
    let mut logins: Vec<_> = (0..60).map(|_| log_in(entry_pod.address, "user")).collect();
    let pod_counts = count_values(logins.iter().map(|(_, response)| response));
    assert_eq!(pod_counts.split(' ').count(), 3, "{pod_counts}");
    PodSidecar::push_release(
        &format_release(),
        90.0,
        &[&entry_pod],
        &[&first_canary, &second_canary],
    );
    for (connection, response) in &mut logins {
        for _ in 0..5 {
            assert_eq!(send_get(connection, ""), *response);
        }
    }
}

#[test]
fn an_unauthenticated_connection_keeps_its_pod_until_the_canary_scales_up() {
    let upstreams = ["stable", "a", "b"].map(MockUpstream::start_echo);
    let [entry_pod, first_canary, second_canary] =
        upstreams.each_ref().map(|upstream| PodSidecar::start(upstream.address));
    let mut connections = [(); 40].map(|()| RawConnection::connect(entry_pod.address));
    let mut get_assignments = || {
        connections.each_mut().map(|connection| send_get(connection, "").contains(r#""app":"a""#))
    };
    PodSidecar::push_release(&format_release(), 100.0, &[&entry_pod], &[&first_canary]);
    assert_eq!(get_assignments(), [true; 40]);
    PodSidecar::push_release(
        &format_release(),
        100.0,
        &[&entry_pod],
        &[&first_canary, &second_canary],
    );
    let rebalanced = get_assignments();
    assert!(rebalanced.contains(&true) && rebalanced.contains(&false));
    assert_eq!(get_assignments(), rebalanced);
}

#[test]
fn each_client_connection_has_one_upstream_connection() {
    let upstream = MockUpstream::start_echo("app");
    let sidecar = Sidecar::start("", upstream.address);
    for (index, head) in ["HTTP/1.1", "HTTP/1.0\nConnection: keep-alive"].into_iter().enumerate() {
        let mut connection = RawConnection::connect(sidecar.address);
        for _ in 0..100 {
            assert!(
                connection.send(&format!("GET / {head}\n\n")).read_response().contains(" 200 OK")
            );
        }
        assert_eq!(upstream.connection_count(), index + 1);
    }
}

#[test]
fn an_idle_connection_retains_no_buffer_from_a_large_response() {
    raise_open_file_limit();
    let upstream = MockUpstream::start_http(|_| async {
        http::Response::new(build_body(vec![b'x'; 400_000]))
    });
    let sidecar = Sidecar::start("", upstream.address);
    let open_connections = || {
        let connections = [(); 100].map(|()| {
            let mut connection = RawConnection::connect(sidecar.address);
            send_get(&mut connection, "");
            connection
        });
        // Longer than it takes to park a connection.
        std::thread::sleep(Duration::from_millis(1100));
        connections
    };
    let mut first_batch = open_connections();
    let baseline_kib = sidecar.process.read_memory_kib("VmRSS");
    let _other_batches = [(); 5].map(|()| open_connections());
    let kib_per_connection =
        sidecar.process.read_memory_kib("VmRSS").saturating_sub(baseline_kib) / 500;
    assert!(kib_per_connection < 80, "{kib_per_connection} KiB");
    assert!(first_batch.iter_mut().all(|connection| send_get(connection, "").len() == 400_000));
    assert_eq!(upstream.connection_count(), 600);
}

#[test]
fn connection_close_from_the_client_is_forwarded_to_the_upstream() {
    let upstream = MockUpstream::start_echo("app");
    let sidecar = Sidecar::start("", upstream.address);
    let echo = sidecar.build_request("GET /").header("connection", "close").send().parse_json();
    assert_eq!(echo["headers"]["connection"], "close");
}

#[test]
fn the_upstream_reads_eof_and_the_sidecar_leaves_no_socket_in_time_wait() {
    let (sender, read_results) = mpsc::channel();
    let upstream = MockUpstream::start_tcp(move |stream| {
        let sender = sender.clone();
        async move {
            let mut stream = BufReader::new(stream);
            read_head(&mut stream).await;
            stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await.unwrap();
            let result = stream.read(&mut [0]).await.map_err(|error| error.kind());
            sender.send((result, stream)).unwrap();
        }
    });
    let sidecar = Sidecar::start("", upstream.address);
    assert_eq!(sidecar.build_request("GET /").send().status, 204);
    let (result, _open_stream) = read_results.recv().unwrap();
    assert_eq!(result, Ok(0));
    let SocketAddr::V4(address) = upstream.address else { unreachable!("the harness uses IPv4") };
    let remote_address = format!("{:08X}:{:04X}", address.ip().to_bits().to_be(), address.port());
    let count_sockets = || {
        let table = std::fs::read_to_string("/proc/net/tcp").unwrap();
        table.lines().filter(|line| line.split_whitespace().nth(2) == Some(&remote_address)).count()
    };
    // The 20 s bound is well under the 60 s after which the kernel ends `TIME_WAIT`.
    let started_at = std::time::Instant::now();
    wait_until(count_sockets, |count| *count == 0 || started_at.elapsed().as_secs() > 20);
    assert_eq!(count_sockets(), 0);
}

#[test]
fn no_post_fails_when_the_upstream_drops_idle_connections_on_reload() {
    // The upstream closes the connection with the second request unread, as can happen during a
    // reload.
    let upstream = MockUpstream::start_tcp(|stream| async {
        let mut stream = BufReader::new(stream);
        read_head(&mut stream).await;
        stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await.unwrap();
        let _ = stream.get_ref().peek(&mut [0]).await;
    });
    let sidecar = Sidecar::start("", upstream.address);
    assert_eq!(crate::send_concurrent_requests(&[sidecar], "POST /", 200), "204=200");
}
