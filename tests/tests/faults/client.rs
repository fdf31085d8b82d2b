//! Runs the lock clients. Most release their lease immediately. Others renew it, stall past its
//! expiry or never release it, and some are processes that are suspended and killed while they hold
//! it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::{JoinHandle, sleep};
use std::time::{Duration, Instant};

use fastrand::Rng;
use parking_lot::RwLock;
use rustix::process::Signal;
use serde_json::Value;
use sluice_tests::Process;

use crate::history::{LeaseRecord, LockId};
use crate::testbed::RESOURCES;

const FAST_CLIENT_COUNT: usize = 18;
const SLOW_CLIENT_COUNT: usize = 12;
const PROCESS_CLIENT_COUNT: usize = 3;

/// The threads of all clients.
pub struct Workload {
    pub response_count: Arc<AtomicU64>,
    is_stopped: Arc<AtomicBool>,
    threads: Vec<JoinHandle<Vec<LeaseRecord>>>,
}

struct LockClient {
    rng: Rng,
    api_address: SocketAddr,
    connection: Option<BufReader<TcpStream>>,
    response_count: Arc<AtomicU64>,
}

impl Workload {
    pub fn start(api_addresses: Arc<RwLock<Vec<SocketAddr>>>, rng: &mut Rng) -> Self {
        let response_count = Arc::<AtomicU64>::default();
        let is_stopped = Arc::<AtomicBool>::default();
        let spawn_client = |(index, api_addresses): (usize, Arc<RwLock<Vec<SocketAddr>>>)| {
            let get_api_address = move || api_addresses.read()[index % 3];
            let mut client = LockClient {
                rng: rng.fork(),
                api_address: get_api_address(),
                connection: None,
                response_count: response_count.clone(),
            };
            let is_stopped = is_stopped.clone();
            std::thread::spawn(move || {
                let mut history = Vec::new();
                while !is_stopped.load(Relaxed) {
                    client.api_address = get_api_address();
                    let lease = if index < FAST_CLIENT_COUNT + SLOW_CLIENT_COUNT {
                        client.run_lock_cycle(index >= FAST_CLIENT_COUNT)
                    } else {
                        client.crash_while_holding()
                    };
                    sleep(Duration::from_millis(if lease.is_some() { 0 } else { 5 }));
                    history.extend(lease);
                }
                history
            })
        };
        let threads = std::iter::repeat_n(
            api_addresses,
            FAST_CLIENT_COUNT + SLOW_CLIENT_COUNT + PROCESS_CLIENT_COUNT,
        )
        .enumerate()
        .map(spawn_client)
        .collect();
        Self { response_count, is_stopped, threads }
    }

    pub fn stop(self) -> Vec<LeaseRecord> {
        self.is_stopped.store(true, Relaxed);
        self.threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    }
}

impl LockClient {
    /// Acquires, renews and releases one lock. Slow clients use two separate keys, so that they
    /// contend with each other and do not block the fast clients.
    fn run_lock_cycle(&mut self, is_slow: bool) -> Option<LeaseRecord> {
        let resource = RESOURCES[self.rng.usize(..3)].0;
        let key = if is_slow { self.rng.u32(..2) } else { self.rng.u32(2..12) };
        let is_shared = resource == "shared" && self.rng.bool();
        let access = if is_shared { "Read" } else { "Write" };
        let wait_millis = [0, 50, 300][self.rng.usize(..3)];
        let body =
            format!(r#"{{"key": "{key}", "access": "{access}", "wait": "{wait_millis}ms"}}"#);
        let requested_at = Instant::now();
        let response = self.send_request(&format!("POST /v1/locks/{resource}/acquire"), &body)?;
        let mut lease = parse_lease(&response, resource, key, is_shared, requested_at);
        let lease_path = format!("/v1/leases/{}", response["lease"].as_str().unwrap());

        for _ in 0..if is_slow { self.rng.u8(1..4) } else { self.rng.u8(..8) / 7 } {
            sleep(Duration::from_millis(if is_slow {
                [20, 150, 300, 600][self.rng.usize(..4)]
            } else {
                0
            }));
            let sent_at = Instant::now();
            if let Some(renewal) = self.send_request(&format!("POST {lease_path}/renew"), "") {
                assert_eq!(renewal["token"], response["token"]);
                lease.held_until = lease.held_until.max(sent_at + get_validity(&renewal));
            }
        }
        if !is_slow || self.rng.u8(..5) > 0 {
            let sent_at = Instant::now();
            let was_still_held = self.send_request(&format!("DELETE {lease_path}"), "").is_some();
            lease.held_until = if was_still_held { sent_at } else { lease.held_until.min(sent_at) };
        }
        Some(lease)
    }

    /// Holds a lock in a child process, suspends that process, and kills it. The sidecar renews the
    /// lease until the process is killed.
    fn crash_while_holding(&mut self) -> Option<LeaseRecord> {
        let key = self.rng.u32(..2);
        let requested_at = Instant::now();
        let mut curl = Command::new("curl");
        curl.args(["-sfN", "--noproxy", "*", "--data", &format!(r#"{{"key": "{key}"}}"#)]);
        let holder =
            Process::spawn(curl.arg(format!("http://{}/v1/locks/mutex/hold", self.api_address)));
        sleep(Duration::from_millis(200));
        let first_event = serde_json::from_str(holder.read_log().lines().next()?).ok()?;
        let lease = parse_lease(&first_event, "mutex", key, false, requested_at);
        holder.send_signal(Signal::STOP);
        sleep(Duration::from_millis(self.rng.u64(..700)));
        Some(lease)
    }

    /// Returns the body of a 2xx response, and `None` for any other response or if the sidecar is
    /// suspended or dead.
    fn send_request(&mut self, request_line: &str, body: &str) -> Option<Value> {
        let mut connection = self
            .connection
            .take()
            .or_else(|| Some(BufReader::new(TcpStream::connect(self.api_address).ok()?)))?;
        connection.get_ref().set_read_timeout(Some(Duration::from_secs(3))).ok()?;
        let request =
            format!("{request_line} HTTP/1.1\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        connection.get_mut().write_all(request.as_bytes()).ok()?;
        let mut head = String::new();
        while connection.read_line(&mut head).ok()? > 2 {}
        let content_length = head
            .split_once("Content-Length: ")
            .and_then(|(_, remainder)| remainder.lines().next()?.parse().ok());
        let status = head.get(9..12)?;
        let mut body = vec![0; content_length.unwrap_or(0)];
        connection.read_exact(&mut body).ok()?;
        self.connection = Some(connection);
        self.response_count.fetch_add(1, Relaxed);
        assert!(["200", "204", "409", "410", "503"].contains(&status), "{request_line}: {head}");
        status.starts_with('2').then(|| serde_json::from_slice(&body).unwrap_or_default())
    }
}

fn parse_lease(
    response: &Value,
    resource: &'static str,
    key: u32,
    is_shared: bool,
    requested_at: Instant,
) -> LeaseRecord {
    LeaseRecord {
        lock: LockId { resource, key, slot: response["slot"].as_u64().unwrap_or(0) },
        is_shared,
        token: response["token"].as_u64().unwrap(),
        requested_at,
        acquired_at: Instant::now(),
        held_until: requested_at + get_validity(response),
    }
}

fn get_validity(response: &Value) -> Duration {
    Duration::from_millis(response["validForMs"].as_u64().unwrap())
}
