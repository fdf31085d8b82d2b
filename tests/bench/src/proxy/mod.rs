//! Measures the CPU cost of a request for each workload, against other proxies.

mod load;
pub mod proxy_kind;
mod sample;
pub mod server;
mod tunnel;
pub mod workload;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, ensure};
use load::parse_number_after;
use proxy_kind::ProxyKind::{
    self, Api, Envoy, Guarded, Haproxy, Leased, Nginx, NginxRedis, NginxStock, Once, Pod, Stock,
    Strict, ThousandHosts, ThousandRules, Tokens, TwoThreads, UnderLock,
};
use sample::Sample;
use serde_json::json;
use server::{BODY, Origin, run_on_load_core};
use sluice_tests::{TestRequest, wait_until};
use workload::Workload::{
    self, ApiCalls, Browser, Flood, Grpc, HotItem, Http2, LargeBodies, ManyConnections,
    MillionKeys, NewConnections, OneConnection, OneKey, Payments, Retries, SoldOut, ThousandUsers,
    Tunnels,
};

use crate::report::{Measurement, Row};
use crate::statistics::compute_median;

/// One row of the table: a configuration of Sluice and a baseline, under one workload.
#[derive(Clone, Copy)]
struct Comparison {
    workload: Workload,
    sluice: ProxyKind,
    baseline: ProxyKind,
    target_ratio: Option<f64>,
}

/// One proxy under one workload.
type Case = (Workload, ProxyKind);

impl Comparison {
    fn new(workload: Workload, sluice: ProxyKind, baseline: ProxyKind) -> Self {
        Self { workload, sluice, baseline, target_ratio: None }
    }

    fn with_target(self, ratio: f64) -> Self {
        Self { target_ratio: Some(ratio), ..self }
    }

    /// Returns the cases of Sluice and of the baseline. A rate limit cannot serve API calls or
    /// idempotent requests, so for those the baseline runs its usual workload.
    fn get_cases(self) -> [Case; 2] {
        let baseline_workload =
            if matches!(self.sluice, Api | Once) { OneKey } else { self.workload };
        [(self.workload, self.sluice), (baseline_workload, self.baseline)]
    }
}

pub fn measure_rate_limits() -> anyhow::Result<Vec<Row>> {
    let comparisons = [
        Comparison::new(OneKey, Leased, Nginx).with_target(1.0),
        Comparison::new(OneKey, Leased, Haproxy).with_target(1.0),
        Comparison::new(OneKey, Leased, NginxRedis).with_target(2.5),
        Comparison::new(OneKey, Leased, Envoy).with_target(3.0),
        Comparison::new(OneKey, Strict, NginxRedis).with_target(2.0),
        Comparison::new(MillionKeys, Leased, NginxRedis).with_target(2.0),
        Comparison::new(Flood, Leased, Nginx).with_target(1.0),
    ];
    let samples = Samples::collect(&comparisons, 15)?;
    let mut rows: Vec<_> = comparisons.map(|comparison| samples.build_cpu_row(comparison)).into();
    let calls = samples.get_median((Flood, Leased), |sample| sample.scripts_per_thousand);
    rows.push(
        Measurement::new("Redis calls per 1,000 rejected requests", calls, "calls")
            .with_budget(20.0),
    );
    let resident_mib = samples.get_median((OneKey, Leased), |sample| sample.rss_mib);
    rows.push(Measurement::new("Memory, with one key", resident_mib, "MiB").with_budget(16.0));
    Ok(rows)
}

pub fn measure_other_workloads() -> anyhow::Result<Vec<Row>> {
    let nginx_workloads = [
        Browser,
        OneConnection,
        ManyConnections,
        NewConnections,
        Http2,
        Grpc,
        Tunnels,
        LargeBodies,
    ];
    let mut comparisons =
        nginx_workloads.map(|workload| Comparison::new(workload, Leased, Nginx)).to_vec();
    comparisons.extend([
        Comparison::new(Http2, Leased, Envoy),
        Comparison::new(LargeBodies, Leased, Envoy),
        Comparison::new(OneKey, Pod, Nginx),
        Comparison::new(OneKey, ThousandRules, Leased),
        Comparison::new(OneKey, ThousandHosts, Leased),
        Comparison::new(OneKey, TwoThreads, Leased),
        Comparison::new(ApiCalls, Api, Leased),
        Comparison::new(ThousandUsers, Tokens, Leased),
        Comparison::new(ThousandUsers, Guarded, Leased),
    ]);
    let samples = run_on_load_core(|| Samples::collect(&comparisons, 3))?;
    Ok(comparisons.into_iter().map(|comparison| samples.build_cpu_row(comparison)).collect())
}

pub fn measure_ledger() -> anyhow::Result<Vec<Row>> {
    let comparisons = [
        Comparison::new(HotItem, Stock, NginxStock).with_target(2.0),
        Comparison::new(HotItem, Stock, UnderLock).with_target(2.0),
        Comparison::new(SoldOut, Stock, NginxStock),
        Comparison::new(Payments, Once, Leased),
        Comparison::new(Retries, Once, Leased),
    ];
    let samples = Samples::collect(&comparisons, 3)?;
    let mut rows = Vec::new();
    for comparison in comparisons {
        rows.push(samples.build_row(comparison, ": throughput", "/s", |sample| sample.per_second));
        rows.push(samples.build_row(comparison, ": CPU", "µs", |sample| sample.cpu_micros));
    }
    let get_calls =
        |proxy| samples.get_median((SoldOut, proxy), |sample| sample.scripts_per_thousand);
    rows.push(
        Measurement::new("Redis calls per 1,000 sold-out responses", get_calls(Stock), "calls")
            .with_baseline(NginxStock.get_name(), get_calls(NginxStock)),
    );
    Ok(rows)
}

struct Samples(BTreeMap<Case, Vec<Sample>>);

impl Samples {
    fn collect(comparisons: &[Comparison], round_count: usize) -> anyhow::Result<Self> {
        let origin = Origin::start();
        let cases = comparisons.iter().copied().flat_map(Comparison::get_cases);
        let mut samples: BTreeMap<_, _> = cases.map(|case| (case, Vec::new())).collect();
        let proxies: BTreeSet<_> = samples.keys().map(|&(_, proxy)| proxy).collect();
        for proxy in proxies {
            eprintln!("checking that {} enforces its policy", proxy.get_name());
            check_enforcement(proxy, &origin).context(proxy.get_name())?;
        }
        // The cases alternate, so that a change in the machine's speed affects them equally.
        for round in 1..=round_count {
            for (&(workload, proxy), samples) in &mut samples {
                eprint!(
                    "round {round} of {round_count}: {}, {}: ",
                    workload.get_name(),
                    proxy.get_name()
                );
                let server = proxy.start(&origin, workload, workload.get_quota().limit);
                let sample = workload.take_sample(&server, &origin).context(proxy.get_name())?;
                eprintln!("{:.1} µs, {:.0} a second", sample.cpu_micros, sample.per_second);
                samples.push(sample);
            }
        }
        Ok(Self(samples))
    }

    fn get_median(&self, case: Case, get_value: fn(&Sample) -> f64) -> f64 {
        compute_median(self.0[&case].iter().map(get_value))
    }

    fn build_cpu_row(&self, comparison: Comparison) -> Row {
        self.build_row(comparison, "", "µs", |sample| sample.cpu_micros)
    }

    fn build_row(
        &self,
        comparison: Comparison,
        label_suffix: &str,
        unit: &str,
        get_value: fn(&Sample) -> f64,
    ) -> Row {
        let [value, baseline_value] =
            comparison.get_cases().map(|case| self.get_median(case, get_value));
        let workload_name = comparison.workload.get_name();
        let label = match comparison.sluice {
            Leased => format!("{workload_name}{label_suffix}"),
            proxy => format!("{workload_name}, {}{label_suffix}", proxy.get_name()),
        };
        let baseline_name = match comparison.baseline {
            Leased => "a rate limit only",
            proxy => proxy.get_name(),
        };
        Measurement::new(label, value, unit)
            .with_baseline(baseline_name, baseline_value)
            .with_target(comparison.target_ratio)
    }
}

/// Checks that `proxy` enforces a limit of one request, since a proxy that only forwarded would look fast.
fn check_enforcement(proxy: ProxyKind, origin: &Origin) -> anyhow::Result<()> {
    let server = proxy.start(origin, OneKey, 1);
    let send_request = |user| {
        let request = if proxy == Api {
            TestRequest::new(server.address, &format!("POST {}", ApiCalls.get_path()))
                .body(json!({ "key": user }).to_string())
        } else {
            TestRequest::new(server.address, &format!("GET {}", OneKey.get_path()))
                .header("host", "shop-700")
        };
        request
            .header("x-user", user)
            .header("authorization", &origin.sign_bearer_token(user))
            .try_send()
    };
    // Envoy may have spent its token on the readiness check.
    let first = wait_until(
        || send_request("alice"),
        |response| !response.as_ref().is_ok_and(|response| response.status == 429),
    )?;
    ensure!(
        first.status == 200 && (first.body == BODY || proxy == Api),
        "the first response is unexpected, with status {}",
        first.status
    );
    let later = (0..20).map(|_| send_request("alice")).collect::<Result<Vec<_>, _>>()?;
    let is_enforced = match proxy {
        Once => later.iter().all(|response| response.get_header("sluice-replayed") == "true"),
        Guarded => {
            let commands: String = server.redis_servers[0].run_command("INFO commandstats");
            parse_number_after("cmdstat_evalsha:calls=", &commands)? >= 21.0
        }
        _ => later.iter().any(|response| response.status == 429),
    };
    ensure!(is_enforced, "21 requests of one user were forwarded with no enforcement");
    // Envoy's local limit has one bucket for all users.
    ensure!(proxy == Envoy || send_request("bob")?.status == 200, "two users share a bucket");
    Ok(())
}
