//! Measures the cost of one run, and checks that the proxy's Redis agrees with its responses.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::ensure;
use sluice_tests::{Process, RedisServer};

use super::load::{LoadGenerator, parse_number_after};
use super::server::{Origin, Server};
use super::workload::Workload;

#[derive(Default)]
pub struct Sample {
    /// The user and kernel CPU time per request of the proxy and its Redis together.
    pub cpu_micros: f64,
    pub per_second: f64,
    /// The resident set of the proxy alone.
    pub rss_mib: f64,
    pub scripts_per_thousand: f64,
}

impl Workload {
    /// Measures the CPU time that `processes` spend on each request.
    pub fn measure_cost(
        self,
        server: SocketAddr,
        processes: &[&Process],
        origin: &Origin,
        after_warm_up: impl FnOnce(),
    ) -> anyhow::Result<Sample> {
        let read_total_cpu =
            || processes.iter().copied().map(read_cpu_nanos).sum::<anyhow::Result<f64>>();
        let mut load = LoadGenerator::new(self, server, origin)?;
        load.warm_up()?;
        // This delay lets the warm-up's in-flight requests finish.
        std::thread::sleep(Duration::from_millis(100));
        after_warm_up();
        let before = read_total_cpu()?;
        let requests = load.run()?;
        Ok(Sample {
            cpu_micros: (read_total_cpu()? - before) / requests / 1000.0,
            per_second: requests / f64::from(self.get_run_seconds()),
            ..Sample::default()
        })
    }

    pub fn take_sample(self, server: &Server, origin: &Origin) -> anyhow::Result<Sample> {
        let redis = server.redis_servers.first();
        let mut recorded_before = 0.0;
        let sample = self.measure_cost(server.address, &server.list_processes(), origin, || {
            if let Some(redis) = redis {
                redis.run_command::<()>("CONFIG RESETSTAT");
                recorded_before = self.count_records(redis);
            }
        })?;
        let requests = sample.per_second * f64::from(self.get_run_seconds());
        let mut scripts = 0.0;
        if let Some(redis) = redis {
            let commands = redis.run_command::<String>("INFO commandstats");
            scripts = parse_number_after("cmdstat_evalsha:calls=", &commands).unwrap_or(0.0);
            self.check_record_count(self.count_records(redis) - recorded_before, requests)?;
        }
        let rss_mib = f64::from(server.process.read_memory_kib("VmRSS")) / 1024.0;
        Ok(Sample { rss_mib, scripts_per_thousand: scripts / requests * 1000.0, ..sample })
    }

    /// Returns the units sold for a stock workload, in Sluice's format or the baseline's. For any other
    /// workload it returns the number of keys.
    fn count_records(self, redis: &RedisServer) -> f64 {
        if !matches!(self, Self::HotItem | Self::SoldOut) {
            return redis.run_command("DBSIZE");
        }
        let partition: Vec<(String, String)> =
            redis.run_command("HGETALL sluice:v1:default:ledger:bench:stock");
        let counter = partition.into_iter().find(|(field, _)| field.starts_with("r0:"));
        let sold = counter.map(|(_, sold)| sold).or_else(|| redis.run_command("GET sold:user-0"));
        sold.and_then(|sold| sold.parse().ok()).unwrap_or(0.0)
    }

    fn check_record_count(self, recorded: f64, response_count: f64) -> anyhow::Result<()> {
        // The requests in flight at either end of a run are recorded, and not counted.
        let tolerance = f64::from(2 * self.get_connection_count());
        let is_expected = match self {
            Self::HotItem | Self::Payments => {
                (-1.0..=tolerance).contains(&(recorded - response_count))
            }
            Self::SoldOut | Self::Retries => recorded == 0.0,
            _ => true,
        };
        ensure!(is_expected, "Redis recorded {recorded} for {response_count} responses");
        Ok(())
    }
}

fn read_cpu_nanos(process: &Process) -> anyhow::Result<f64> {
    let threads = std::fs::read_dir(format!("/proc/{}/task", process.id()))?;
    threads
        .map(|thread| {
            parse_number_after("", &std::fs::read_to_string(thread?.path().join("schedstat"))?)
        })
        .sum()
}
