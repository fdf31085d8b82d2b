//! Measures how many ids one client can generate each second, against `INCR` on one Redis.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use serde_json::json;

use crate::json_client::JsonClient;
use crate::locks::lock_clients::{LockBackend, LockServers};
use crate::report::{Measurement, Row};
use crate::statistics::{compute_median, to_f64};

const RUN_DURATION: Duration = Duration::from_secs(2);

pub fn measure_id_rates() -> anyhow::Result<Vec<Row>> {
    let servers = LockServers::start(LockBackend::Sluice);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut sidecar = runtime.block_on(JsonClient::connect(servers.addresses[0]))?;
    let mut redis = servers.nodes[0].connect();
    let mut generate_ids = |count: u32| {
        let response = runtime.block_on(sidecar.send_request(
            "POST",
            "/v1/ids/bench",
            &json!({ "count": count }),
        ))?;
        let ids = response["ids"].as_array().context("the response has no `ids` array")?;
        ids.iter().map(|id| Ok(id.as_str().context("an id is not a string")?.parse()?)).collect()
    };
    let batch_rate = measure_rate(|| generate_ids(1000))?;
    let single_rate = measure_rate(|| generate_ids(1))?;
    let incr_rate =
        measure_rate(|| Ok(vec![redis::cmd("INCR").arg("counter").query(&mut redis)?]))?;
    Ok(vec![
        Measurement::new("One client, 1,000 in a call", batch_rate, "/s").with_budget(1e6),
        Measurement::new("One client, one in a call", single_rate, "/s")
            .with_baseline("Redis `INCR`", incr_rate),
    ])
}

/// Returns the ids generated per second. It fails if the ids do not increase.
fn measure_rate(mut generate_ids: impl FnMut() -> anyhow::Result<Vec<u64>>) -> anyhow::Result<f64> {
    let mut rates = Vec::new();
    let mut previous_id = 0;
    for _ in 0..3 {
        let started_at = Instant::now();
        let mut id_count = 0;
        while started_at.elapsed() < RUN_DURATION {
            for id in generate_ids()? {
                ensure!(id > previous_id, "id {id} is not above the previous id {previous_id}");
                previous_id = id;
                id_count += 1;
            }
        }
        rates.push(to_f64(id_count) / started_at.elapsed().as_secs_f64());
    }
    Ok(compute_median(rates))
}
