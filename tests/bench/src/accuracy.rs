//! Measures how accurately three sidecars on one Redis enforce a limit, above and below that limit.

use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use anyhow::ensure;
use sluice_tests::{LoadGenerator, RedisServer, format_manifest};

use crate::programs::start_sidecar;
use crate::proxy::server::Origin;
use crate::report::{format_target_result, print_table_header};
use crate::statistics::to_f64;

const ALGORITHMS: [&str; 5] =
    ["TokenBucket", "FixedWindow", "SlidingWindow", "LeakyBucket", "WarmUp"];
const RATES: [u32; 3] = [5, 1000, 20_000];
/// The number of connections to each sidecar.
const CONNECTION_COUNTS: [usize; 3] = [48, 12, 4];
/// The overload starts on a whole second and ends just before one, so it spans exactly ten windows.
const OVERLOAD_DURATION: Duration = Duration::from_millis(9900);
const WARM_UP_SECONDS: f64 = 0.5;

pub fn print_accuracy() -> anyhow::Result<()> {
    let origin = Origin::start();
    let mut rows = Vec::new();
    for algorithm in ALGORITHMS {
        for rate in RATES {
            eprintln!("accuracy: {algorithm} at {rate} a second");
            rows.push(measure_accuracy(algorithm, rate, &origin)?);
        }
    }
    print_table_header(&[
        "Algorithm",
        "Limit",
        "Offered",
        "Admitted, relative to the limit",
        "Rejected at a steady 90%",
        "Target",
    ]);
    println!("{}", rows.join("\n"));
    Ok(())
}

fn measure_accuracy(algorithm: &str, limit: u32, origin: &Origin) -> anyhow::Result<String> {
    let redis = RedisServer::start();
    let rate = f64::from(limit);
    let extra_fields = if algorithm == "WarmUp" {
        format!("warmUp: {}ms", WARM_UP_SECONDS * 1000.0)
    } else {
        String::new()
    };
    let spec = format!(
        "redis: {{url: '{}'}}, onStoreFailure: Deny, \
         rules: [{{name: a, key: [{{path: {{}}}}], algorithm: {algorithm}, limit: {limit}, {extra_fields}}}]",
        redis.get_url()
    );
    let manifest = format_manifest("RateLimit", "bench", &spec);
    let sidecars = CONNECTION_COUNTS.map(|_| start_sidecar(&manifest, origin.http1.address));
    // Each connection queues one request, and the queue must not run empty while the machine pauses.
    let multiplier = if algorithm == "LeakyBucket" { 8 } else { 1 };
    let connections = sidecars
        .iter()
        .zip(CONNECTION_COUNTS)
        .flat_map(|(sidecar, count)| vec![sidecar.address; count * multiplier]);
    let connections: Vec<_> = connections.collect();

    sleep(Duration::from_micros(
        (1_001_000 - SystemTime::UNIX_EPOCH.elapsed()?.subsec_micros()).into(),
    ));
    let started_at = Instant::now();
    let flood = LoadGenerator::start_unpaced(&connections, "/flood");
    sleep(OVERLOAD_DURATION.saturating_sub(started_at.elapsed()));
    let statuses = flood.stop();
    let seconds = started_at.elapsed().as_secs_f64();
    ensure!(statuses.keys().all(|status| matches!(status, 200 | 429)), "{statuses:?}");
    let allowed = match algorithm {
        "TokenBucket" => rate + rate * seconds,
        "LeakyBucket" => 1.0 + rate * seconds,
        // At the default cold factor, the warm-up admits half of the full rate on average.
        "WarmUp" => (rate / 10.0).max(2.0) + rate * (seconds - WARM_UP_SECONDS / 2.0),
        _ => rate * seconds.ceil(),
    };
    let admitted_percent = to_f64(statuses[&200]) / allowed.floor() * 100.0;
    let offered = to_f64(statuses.values().sum()) / seconds;

    let steady = LoadGenerator::start_at_rate(&connections, "/steady", rate * 0.9);
    // A cold rule is expected to reject requests.
    let mut cold_rejected_count = 0;
    if algorithm == "WarmUp" {
        sleep(Duration::from_secs(2));
        cold_rejected_count = steady.get_status_counts().get(&429).copied().unwrap_or(0);
    }
    sleep(Duration::from_secs(4));
    let statuses = steady.stop();
    ensure!(statuses.keys().all(|status| matches!(status, 200 | 429)), "{statuses:?}");
    let rejected_count = statuses.get(&429).unwrap_or(&0) - cold_rejected_count;

    // A queued client sends nothing while it waits, so the offered rate is meaningless.
    let offered = if algorithm == "LeakyBucket" {
        "a full queue".to_owned()
    } else {
        format!("{offered:.0}/s")
    };
    let result =
        format_target_result((98.0..=100.0).contains(&admitted_percent) && rejected_count == 0);
    Ok(format!(
        "| `{algorithm}` | {limit}/s | {offered} | {admitted_percent:.1}% | {rejected_count} | {result} |"
    ))
}
