//! Measures locks through the sidecar's HTTP API, against `rslock` in this process and etcd.

pub mod lock_clients;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use anyhow::ensure;
use futures_util::future::try_join_all;
use lock_clients::LockBackend::{self, Etcd, Rslock, Sluice};
use lock_clients::{LockClient, LockServers};

use crate::report::{Measurement, Row};
use crate::statistics::{compute_median, compute_percentile, to_f64};

const ROUNDS: usize = 3;
const RUN_DURATION: Duration = Duration::from_secs(4);
const HOLD_DURATION: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Metric {
    Throughput,
    AcquireLatency,
    ContendedWait,
    /// The most acquisitions by one client, divided by the fewest.
    Unfairness,
    FrozenNodeLatency,
}

#[derive(Clone, Copy, PartialEq)]
enum Keys {
    OnePerClient,
    Shared,
}

pub fn measure_locks() -> anyhow::Result<Vec<Row>> {
    let mut samples = BTreeMap::<_, Vec<f64>>::new();
    for round in 1..=ROUNDS {
        for backend in [Sluice, Rslock, Etcd] {
            eprintln!("round {round} of {ROUNDS}: locks, {backend:?}");
            measure_backend(backend, |metric, value| {
                samples.entry((metric, backend)).or_default().push(value);
            })?;
        }
    }
    Ok(build_rows(|metric, backend| compute_median(samples[&(metric, backend)].clone())))
}

fn measure_backend(
    backend: LockBackend,
    mut record_sample: impl FnMut(Metric, f64),
) -> anyhow::Result<()> {
    let servers = LockServers::start(backend);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let measure_waits =
        |client_count, keys| runtime.block_on(run_clients(&servers, client_count, keys));

    let acquire_count = measure_waits(64, Keys::OnePerClient)?.concat().len();
    record_sample(Metric::Throughput, to_f64(acquire_count as u64) / RUN_DURATION.as_secs_f64());
    record_sample(
        Metric::AcquireLatency,
        compute_median(measure_waits(1, Keys::OnePerClient)?.concat()),
    );
    let waits = measure_waits(16, Keys::Shared)?;
    record_sample(Metric::ContendedWait, compute_percentile(waits.concat(), 99));
    let acquire_counts = waits.iter().map(|waits| to_f64(waits.len() as u64));
    let max_count = acquire_counts.clone().fold(0.0, f64::max);
    record_sample(Metric::Unfairness, max_count / acquire_counts.fold(f64::MAX, f64::min));
    if let Some(node) = servers.nodes.first() {
        node.suspend();
        record_sample(
            Metric::FrozenNodeLatency,
            compute_median(measure_waits(1, Keys::OnePerClient)?.concat()),
        );
    }
    Ok(())
}

/// Returns, for each client, the milliseconds that each of its acquisitions took.
async fn run_clients(
    servers: &LockServers,
    client_count: usize,
    keys: Keys,
) -> anyhow::Result<Vec<Vec<f64>>> {
    let clients = servers.connect_clients(client_count).await?;
    let is_held = &AtomicBool::new(false);
    let started_at = Instant::now();
    let run_client = |(index, mut client): (usize, LockClient)| async move {
        // Eight letters and digits are also valid Base64, which etcd requires.
        let key = format!("key{:05}", if keys == Keys::Shared { 0 } else { index });
        let mut waits = Vec::new();
        while started_at.elapsed() < RUN_DURATION {
            let requested_at = Instant::now();
            let lock = client.acquire_lock(&key).await?;
            waits.push(requested_at.elapsed().as_secs_f64() * 1000.0);
            if keys == Keys::Shared {
                ensure!(!is_held.swap(true, SeqCst), "two clients held the lock {key}");
                tokio::time::sleep(HOLD_DURATION).await;
                is_held.store(false, SeqCst);
            }
            client.release_lock(lock).await?;
        }
        Ok(waits)
    };
    try_join_all(clients.into_iter().enumerate().map(run_client)).await
}

fn build_rows(get_median: impl Fn(Metric, LockBackend) -> f64) -> Vec<Row> {
    let build_row = |label, metric, unit, baseline| {
        let baseline_name = if baseline == Etcd { "etcd" } else { "`rslock`" };
        Measurement::new(label, get_median(metric, Sluice), unit)
            .with_baseline(baseline_name, get_median(metric, baseline))
    };
    let throughput_label = "64 clients, separate keys: acquire and release";
    let wait_label = "16 clients, one key: p99 wait";
    let unfairness = get_median(Metric::Unfairness, Sluice);
    let slowdown =
        get_median(Metric::FrozenNodeLatency, Sluice) / get_median(Metric::AcquireLatency, Sluice);
    vec![
        build_row(throughput_label, Metric::Throughput, "/s", Rslock).with_target(1.0),
        build_row(throughput_label, Metric::Throughput, "/s", Etcd).with_target(10.0),
        build_row("1 client: median acquire", Metric::AcquireLatency, "ms", Etcd).with_target(4.0),
        build_row("1 client: median acquire", Metric::AcquireLatency, "ms", Rslock),
        build_row(wait_label, Metric::ContendedWait, "ms", Rslock).with_target(4.0),
        build_row(wait_label, Metric::ContendedWait, "ms", Etcd).with_target(2.0),
        Measurement::new(
            "The same: most acquisitions by one client, relative to the fewest",
            unfairness * 100.0,
            "%",
        )
        .with_budget(110.0),
        Measurement::new(
            "One node frozen: median acquire, relative to healthy",
            slowdown * 100.0,
            "%",
        )
        .with_budget(120.0),
        build_row("One node frozen: median acquire", Metric::FrozenNodeLatency, "ms", Rslock),
    ]
}
