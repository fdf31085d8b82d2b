//! The soak test: 30 minutes of changing keys, policies, releases and connections, in which neither
//! memory nor the descriptor count may keep growing.

use std::time::{Duration, Instant};

use anyhow::ensure;
use sluice_tests::cluster::{Namespace, OPERATOR_PODS};
use sluice_tests::format_manifest;

use crate::programs::deploy_shop;
use crate::report::print_table_header;
use crate::statistics::{compute_median, to_f64};

const MINUTES: usize = 30;
const STABLE_PODS: &str = "pods --selector app=shop,!sluice.dev/canary";
const COLUMNS: [&str; 4] =
    ["Sidecar MiB", "Sidecar descriptors", "Operator MiB", "Operator descriptors"];
/// How much each column may grow from the second ten minutes to the third.
const TOLERANCES: [f64; 4] = [0.5, 5.0, 0.5, 5.0];

pub fn run_soak_test() -> anyhow::Result<()> {
    let shop = deploy_shop("soak");
    shop.run_kubectl("delete ratelimit/shop").expect_success();
    // Every request has a new user, and half of the requests use a new connection.
    let load = shop.start_load("http://shop/ --users 1000000000");
    let started_at = Instant::now();
    let mut samples = Vec::new();
    print_table_header(&[&["Minute"], COLUMNS.as_slice()].concat());
    for round in 0.. {
        change_policies(&shop, round);
        if started_at.elapsed().as_secs() / 60 > samples.len() as u64 {
            let sample = [
                measure_max_usage(&shop, STABLE_PODS, "sluice-sidecar"),
                measure_max_usage(&shop, OPERATOR_PODS, "sluice-operator"),
            ]
            .concat();
            let minute = samples.len() + 1;
            println!(
                "| {minute} | {:.1} | {} | {:.1} | {} |",
                sample[0], sample[1], sample[2], sample[3]
            );
            samples.push(sample);
        }
        if samples.len() == MINUTES {
            break;
        }
    }
    println!("\nResponses: {}", load.stop().format_counts("status"));
    for (index, tolerance) in TOLERANCES.into_iter().enumerate() {
        let earlier = compute_median(samples[10..20].iter().map(|sample| sample[index]));
        let later = compute_median(samples[20..].iter().map(|sample| sample[index]));
        ensure!(
            earlier > 0.0 && later <= earlier + tolerance,
            "{} grew from {earlier} to {later}, which is more than {tolerance}",
            COLUMNS[index]
        );
    }
    Ok(())
}

/// Edits one resource, creates and deletes another, and in every fifth round changes the pod template.
fn change_policies(shop: &Namespace, round: usize) {
    let limit_spec = format!(
        "selector: {{}}, rules: [{{name: a{round}, limit: 9, key: [{{header: x-user}}]}}, {{name: b, scope: Pod, limit: {}, key: [{{header: x-user}}]}}]",
        10 + round
    );
    let lock_spec = "selector: {}, routes: [{name: all, key: [{header: x-user}]}], ttl: 1s";
    let manifests = [
        format_manifest("RateLimit", "permanent", &limit_spec),
        format_manifest("RateLimit", &format!("temporary-{round}"), &limit_spec),
        format_manifest("DistributedLock", "requests", lock_spec),
    ];
    shop.apply_manifests(&manifests.concat()).expect_success();
    if round.is_multiple_of(5) {
        let version = if round % 15 == 10 { 1 } else { round + 2 };
        shop.run_kubectl(&format!("set env deployment/shop VERSION=v{version}")).expect_success();
    }
    std::thread::sleep(Duration::from_secs(2));
    shop.run_kubectl(&format!("delete ratelimit/temporary-{round}")).expect_success();
}

/// Returns the largest resident set in MiB, and the largest descriptor count, of `program` in `pods`.
fn measure_max_usage(shop: &Namespace, pods: &str, program: &str) -> [f64; 2] {
    let usages = shop.measure_usage(pods, program);
    let resident_mib = usages.iter().map(|usage| usage.resident_mib).fold(0.0, f64::max);
    let descriptor_count = usages.iter().map(|usage| usage.descriptor_count).max().unwrap_or(0);
    [resident_mib, to_f64(descriptor_count as u64)]
}
