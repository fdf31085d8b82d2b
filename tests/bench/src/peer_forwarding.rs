//! Measures the CPU cost of forwarding a request to a pod of the other version.

use std::process::Command;

use anyhow::ensure;
use sluice_tests::{PodSidecar, format_manifest, get_repository_path};

use crate::proxy::server::{BODY, Origin, PROXY_CORE};
use crate::proxy::workload::Workload::{Http2, LargeBodies, OneKey};
use crate::report::{Measurement, Row};
use crate::statistics::compute_median;

const ROUNDS: usize = 3;

pub fn measure_forwarding() -> anyhow::Result<Vec<Row>> {
    let origin = Origin::start();
    let release =
        format_manifest("CanaryRelease", "bench", "steps: [{weight: 1, approval: Manual}]");
    let mut rows = Vec::new();
    for workload in [OneKey, Http2, LargeBodies] {
        let start_pod = || {
            let mut pinned = Command::new("taskset");
            pinned
                .args(["--cpu-list", PROXY_CORE])
                .arg(get_repository_path("target/static/sluice-sidecar"));
            PodSidecar::start_with_command(pinned, origin.get_server(workload == Http2).address)
        };
        let stable = start_pod();
        let canary = start_pod();
        let mut samples = [Vec::new(), Vec::new()];
        for _ in 0..ROUNDS {
            for (weight, samples) in [0.0, 100.0].into_iter().zip(&mut samples) {
                PodSidecar::push_release(&release, weight, &[&stable], &[&canary]);
                let processes = [&stable.process, &canary.process];
                samples.push(
                    workload.measure_cost(stable.address, &processes, &origin, || ())?.cpu_micros,
                );
            }
        }
        let mut request = stable.build_request("GET /");
        if workload == Http2 {
            request = request.http2();
        }
        let body = request.send().body;
        ensure!(body == BODY, "unexpected response body {body:?}");
        let has_errors = stable
            .get_received_messages("outcomes")
            .iter()
            .any(|batch| batch["drawn"][1]["errors"] != 0);
        ensure!(!has_errors, "some requests could not be forwarded to the canary");
        let [local, forwarded] = samples.map(compute_median);
        let name = if workload == OneKey { "HTTP/1.1" } else { workload.get_name() };
        rows.push(
            Measurement::new(name, forwarded, "µs").with_baseline("served in the pod", local),
        );
    }
    Ok(rows)
}
