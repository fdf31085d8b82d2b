//! Measures the latency that a proxy adds to a request at a constant request rate.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use sluice_tests::{RawConnection, allocate_address};

use crate::proxy::proxy_kind::ProxyKind::{self, Envoy, Leased, Nginx, NginxRedis, Pod, Strict};
use crate::proxy::server::{BODY, Origin, run_on_load_core};
use crate::proxy::workload::Workload::OneKey;
use crate::report::{Measurement, Row};
use crate::statistics::{compute_median, compute_percentile};

const ROUNDS: usize = 5;
const CONNECTIONS: u32 = 16;
const RUN_DURATION: Duration = Duration::from_secs(3);
/// The request rate with a remote Redis. It is low enough that some connection is always idle.
const REMOTE_REDIS_RATE: f64 = 2000.0;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum RedisLocation {
    Local,
    /// Each reply is delayed by 1 ms.
    Remote,
}

struct Scenario {
    redis: RedisLocation,
    requests_per_second: f64,
    percentile: usize,
    proxies: &'static [ProxyKind],
}

pub fn measure_added_latency() -> anyhow::Result<Vec<Row>> {
    run_on_load_core(run_scenarios)
}

fn run_scenarios() -> anyhow::Result<Vec<Row>> {
    use RedisLocation::{Local, Remote};

    let origin = Origin::start();
    let limit = OneKey.get_quota().limit;
    let envoy_peak_rate =
        OneKey.take_sample(&Envoy.start(&origin, OneKey, limit), &origin)?.per_second;
    let scenarios = [
        Scenario {
            redis: Local,
            requests_per_second: envoy_peak_rate / 2.0,
            percentile: 99,
            proxies: &[Leased, Pod, Nginx, Envoy],
        },
        Scenario {
            redis: Remote,
            requests_per_second: REMOTE_REDIS_RATE,
            percentile: 50,
            proxies: &[Leased, Strict, NginxRedis],
        },
    ];
    let mut added_micros = BTreeMap::<_, Vec<f64>>::new();
    for round in 1..=ROUNDS {
        for scenario in &scenarios {
            let rate = scenario.requests_per_second;
            eprintln!("round {round} of {ROUNDS}: latency at {rate:.0} a second");
            let direct = compute_percentile(
                measure_latencies(origin.http1.address, rate)?,
                scenario.percentile,
            );
            for &proxy in scenario.proxies {
                let server =
                    proxy.start_with_redis_route(&origin, OneKey, limit, |address| match scenario
                        .redis
                    {
                        Local => address,
                        Remote => start_delay_proxy(address),
                    });
                let latencies =
                    measure_latencies(server.address, rate).context(proxy.get_name())?;
                let added = compute_percentile(latencies, scenario.percentile) - direct;
                added_micros.entry((scenario.redis, proxy)).or_default().push(added);
            }
        }
    }

    let build_row = |label: &str, redis, proxy, baseline: ProxyKind| {
        let get_median = |proxy| compute_median(added_micros[&(redis, proxy)].clone());
        Measurement::new(label, get_median(proxy), "µs")
            .with_baseline(baseline.get_name(), get_median(baseline))
    };
    Ok(vec![
        build_row("p99 at half of Envoy's peak rate", Local, Leased, Nginx).with_target(1.0),
        build_row("p99 at half of Envoy's peak rate", Local, Leased, Envoy).with_target(2.0),
        build_row("The same, `Pod`", Local, Pod, Nginx),
        build_row("Median with Redis 1 ms away", Remote, Leased, NginxRedis),
        build_row("Median with Redis 1 ms away, `Strict`", Remote, Strict, NginxRedis),
    ])
}

/// Returns the latency in microseconds of each request after the warm-up. The connections send in
/// round-robin order. Each request is timed from its scheduled time, to avoid coordinated omission.
fn measure_latencies(server: SocketAddr, requests_per_second: f64) -> anyhow::Result<Vec<f64>> {
    let started_at = Instant::now();
    let interval = Duration::from_secs_f64(requests_per_second.recip());
    let run_client = |index: u32| {
        let mut stream = RawConnection::connect(server).stream;
        let mut scheduled_offset = interval * index;
        let mut latencies = Vec::new();
        while scheduled_offset < RUN_DURATION {
            std::thread::sleep(scheduled_offset.saturating_sub(started_at.elapsed()));
            let mut response = [0; 1024];
            let mut length = 0;
            stream.write_all(b"GET /api HTTP/1.1\r\nHost: shop\r\nX-User: alice\r\n\r\n")?;
            while !response[..length].ends_with(BODY.as_bytes()) {
                let read_length = stream.read(&mut response[length..])?;
                ensure!(
                    read_length > 0 && response.starts_with(b"HTTP/1.1 200"),
                    "expected a complete 200 response"
                );
                length += read_length;
            }
            let latency = started_at.elapsed().saturating_sub(scheduled_offset);
            if scheduled_offset > RUN_DURATION / 6 {
                latencies.push(latency.as_secs_f64() * 1e6);
            }
            scheduled_offset += interval * CONNECTIONS;
        }
        Ok(latencies)
    };
    std::thread::scope(|scope| {
        let clients: Vec<_> =
            (0..CONNECTIONS).map(|index| scope.spawn(move || run_client(index))).collect();
        let results = clients
            .into_iter()
            .map(|client| client.join().expect("the client thread does not panic"));
        Ok(results.collect::<anyhow::Result<Vec<_>>>()?.concat())
    })
}

/// Starts a TCP proxy to `server` that delays each reply by 1 ms, and returns its address.
fn start_delay_proxy(server: SocketAddr) -> SocketAddr {
    let address = allocate_address();
    let listener = TcpListener::bind(address).expect("the allocated address is unused");
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let upstream = RawConnection::connect(server).stream;
            std::thread::spawn(move || {
                std::thread::scope(|scope| {
                    scope.spawn(|| copy_with_delay(&client, &upstream, Duration::ZERO));
                    copy_with_delay(&upstream, &client, Duration::from_millis(1))
                })
            });
        }
    });
    address
}

fn copy_with_delay(
    mut source: &TcpStream,
    mut destination: &TcpStream,
    delay: Duration,
) -> std::io::Result<()> {
    destination.set_nodelay(true)?;
    let mut buffer = vec![0; 1 << 16];
    while let length @ 1.. = source.read(&mut buffer)? {
        std::thread::sleep(delay);
        destination.write_all(&buffer[..length])?;
    }
    destination.shutdown(std::net::Shutdown::Both)
}
