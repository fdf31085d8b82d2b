//! Sends continuous requests on keep-alive connections, and counts the responses by status. A
//! connection that fails is counted and not reopened, so that no dropped connection is missed.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::{RawConnection, wait_until};

/// The status under which a failed connection is counted.
const CONNECTION_ERROR_STATUS: u16 = 0;

/// The number of responses with each status. A failed connection is counted under status 0.
pub type StatusCounts = BTreeMap<u16, u64>;

/// A set of client threads, one for each connection. Dropping it stops them.
pub struct LoadGenerator {
    state: Arc<SharedState>,
    client_threads: Vec<JoinHandle<()>>,
}

#[derive(Default)]
struct SharedState {
    status_counts: Mutex<StatusCounts>,
    is_stopped: AtomicBool,
}

impl LoadGenerator {
    /// Opens a connection to each entry of `servers`, and requests `path` on each without delay.
    pub fn start_unpaced(servers: &[SocketAddr], path: &str) -> Self {
        Self::start(servers, path, Duration::ZERO)
    }

    /// Opens a connection to each entry of `servers`, and sends `requests_per_second` evenly spaced
    /// requests for `path` over them in round-robin order.
    pub fn start_at_rate(servers: &[SocketAddr], path: &str, requests_per_second: f64) -> Self {
        Self::start(servers, path, Duration::from_secs_f64(requests_per_second.recip()))
    }

    fn start(servers: &[SocketAddr], path: &str, request_interval: Duration) -> Self {
        let state = Arc::<SharedState>::default();
        let started_at = Instant::now();
        let client_interval = request_interval * u32::try_from(servers.len()).unwrap();
        let spawn_client = |(index, &server): (u32, _)| {
            // A response to HEAD has no body, so it ends at the first empty line.
            let request = format!("HEAD {path} HTTP/1.1\r\nHost: load\r\n\r\n");
            let mut stream = RawConnection::connect(server).stream;
            let state = state.clone();
            let mut next_send_at = started_at + request_interval * index;
            std::thread::spawn(move || {
                loop {
                    std::thread::park_timeout(
                        next_send_at.saturating_duration_since(Instant::now()),
                    );
                    if state.is_stopped.load(Ordering::Relaxed) {
                        return;
                    }
                    let status =
                        send_request(&mut stream, &request).unwrap_or(CONNECTION_ERROR_STATUS);
                    *state.status_counts.lock().entry(status).or_default() += 1;
                    if status == CONNECTION_ERROR_STATUS {
                        return;
                    }
                    next_send_at += client_interval;
                }
            })
        };
        Self { client_threads: (0..).zip(servers).map(spawn_client).collect(), state }
    }

    /// Returns the counts so far.
    pub fn get_status_counts(&self) -> StatusCounts {
        self.state.status_counts.lock().clone()
    }

    /// Waits for `response_count` further responses, or until a connection has failed.
    #[track_caller]
    pub fn wait_for_responses(&self, response_count: u64) {
        let sum_counts = |counts: &StatusCounts| counts.values().sum::<u64>();
        let expected_total = sum_counts(&self.get_status_counts()) + response_count;
        wait_until(
            || self.get_status_counts(),
            |counts| {
                sum_counts(counts) >= expected_total
                    || counts.contains_key(&CONNECTION_ERROR_STATUS)
            },
        );
    }

    /// Waits for the requests in flight, and returns the final counts.
    pub fn stop(self) -> StatusCounts {
        let state = self.state.clone();
        drop(self);
        state.status_counts.lock().clone()
    }
}

impl Drop for LoadGenerator {
    fn drop(&mut self) {
        self.state.is_stopped.store(true, Ordering::Relaxed);
        for client_thread in self.client_threads.drain(..) {
            client_thread.thread().unpark();
            let _ = client_thread.join();
        }
    }
}

/// Sends `request`, and returns the status of its response, which must have no body.
fn send_request(stream: &mut TcpStream, request: &str) -> io::Result<u16> {
    stream.write_all(request.as_bytes())?;
    let mut head = [0; 1024];
    let mut length = 0;
    while !head[..length].ends_with(b"\r\n\r\n") {
        match stream.read(&mut head[length..])? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            byte_count => length += byte_count,
        }
    }
    String::from_utf8_lossy(&head[9..12]).parse().map_err(io::Error::other)
}
