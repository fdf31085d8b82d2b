//! Measures the control plane: policy propagation, the time to stop traffic to a failing canary, and
//! the operator's memory. It connects to pod and Service IPs, which only the one-node cluster allows.

mod api_server;
mod simulated_sidecars;

use std::time::Duration;

use anyhow::ensure;
use api_server::{send_api_request, set_limit};
use kube::Client;
use serde_json::{Value, json};
use simulated_sidecars::{APPS, PODS, SimulatedSidecars};
use sluice_tests::cluster::{Namespace, OPERATOR_PODS};
use sluice_tests::{CommandOutput, RUNTIME, TestRequest};

use crate::programs::deploy_shop;
use crate::report::{Measurement, Row};
use crate::statistics::{compute_median, compute_percentile, measure_millis};

pub fn measure_control_plane() -> anyhow::Result<Vec<Row>> {
    let shop = deploy_shop("few");
    let client = RUNTIME.block_on(Client::try_default())?;
    let idle_mib = measure_operator_mib(&shop);
    let mut rows = measure_webhooks(&client)?;
    rows.extend([
        Measurement::new("Operator memory after those reviews", measure_operator_mib(&shop), "MiB")
            .with_baseline("idle", idle_mib),
        Measurement::new("Operator memory, idle with three pods", idle_mib, "MiB")
            .with_budget(30.0),
        Measurement::new(
            "Policy propagation to three sidecars: median",
            measure_propagation_millis(&shop, &client)?,
            "ms",
        )
        .with_budget(15.0),
    ]);
    rows.extend(measure_failing_canary(&shop));
    rows.extend(measure_large_namespace(&client)?);
    Ok(rows)
}

fn measure_operator_mib(namespace: &Namespace) -> f64 {
    let usages = namespace.measure_usage(OPERATOR_PODS, "sluice-operator");
    usages.iter().map(|usage| usage.resident_mib).fold(0.0, f64::max)
}

fn measure_failing_canary(shop: &Namespace) -> [Row; 2] {
    let load = shop.start_load("http://shop/");
    shop.run_kubectl("set env deployment/shop VERSION=v2 FAIL_PERCENT=100").expect_success();
    shop.run_sluice("canary wait shop --timeout 2m").expect_failure();
    let counts = load.stop();
    [
        Measurement::new(
            "A canary that returns 500, at 10% of 200 requests a second: failed",
            counts.get_count("status", "500").into(),
            "requests",
        )
        .with_budget(20.0),
        Measurement::new(
            "The same: first failure to last",
            counts.get_count("failing", "ms").into(),
            "ms",
        )
        .with_budget(1000.0),
    ]
}

fn measure_large_namespace(client: &Client) -> anyhow::Result<[Row; 4]> {
    let namespace = Namespace::create("many", "restricted");
    let operator_ip =
        namespace.get_jsonpath("service/sluice --namespace sluice-system", "{.spec.clusterIP}");
    let operator = format!("{operator_ip}:8444").parse()?;
    let sidecars = RUNTIME.block_on(SimulatedSidecars::start(
        client,
        operator,
        namespace.create_operator_connector(),
    ))?;
    namespace.wait_until_applied("ratelimit/all", PODS.try_into()?);
    let app_resources = (0..200).map(|index| format!("app-{}", index * 7 % APPS));
    let app_latencies =
        RUNTIME.block_on(sidecars.measure_propagation(app_resources, PODS / APPS))?;
    let edit_all_pods = |edit_count| {
        RUNTIME.block_on(
            sidecars.measure_propagation(std::iter::repeat_n("all".to_owned(), edit_count), PODS),
        )
    };
    let all_pod_latencies = edit_all_pods(5)?;

    namespace
        .run_kubectl("scale deployment/sluice-operator --namespace sluice-system --replicas 1")
        .expect_success();
    eprintln!(
        "all streams reconnected after {:.1?}",
        RUNTIME.block_on(sidecars.measure_reconnect_time())
    );
    edit_all_pods(1)?;
    let operator_mib = measure_operator_mib(&namespace);
    let measure_listing = |list_resources: &dyn Fn() -> CommandOutput| {
        measure_millis(|| {
            let line_count = list_resources().expect_success().lines().count();
            ensure!(line_count > APPS, "the list has {line_count} lines; expected over {APPS}");
            Ok(())
        })
    };
    let kubectl_millis = measure_listing(&|| namespace.run_kubectl("get sluice"))?;
    let status_millis = measure_listing(&|| namespace.run_sluice("status"))?;
    Ok([
        Measurement::new(
            "5,000 streams and 1,000 resources: an edit for 10 pods, p99",
            compute_percentile(app_latencies, 99),
            "ms",
        )
        .with_budget(250.0),
        Measurement::new(
            "The same: an edit for all 5,000, p99",
            compute_percentile(all_pod_latencies, 99),
            "ms",
        )
        .with_budget(250.0),
        Measurement::new(
            "Operator memory, with all 5,000 streams on one replica",
            operator_mib,
            "MiB",
        )
        .with_budget(300.0),
        Measurement::new("`sluice status` with 1,000 resources", status_millis, "ms")
            .with_baseline("`kubectl get sluice`", kubectl_millis),
    ])
}

/// Measures the duration of a dry-run create, with and without the work of a webhook.
fn measure_webhooks(client: &Client) -> anyhow::Result<Vec<Row>> {
    let measure_create = |path: &str, object: Value, is_expected: fn(&Value) -> bool| {
        measure_millis(|| {
            let created = RUNTIME.block_on(send_api_request(
                client,
                &format!("POST {path}?dryRun=All"),
                &object,
            ))?;
            ensure!(is_expected(&created), "unexpected object {created}");
            Ok(())
        })
    };
    let measure_pod = |labels, is_expected| {
        let container = json!({ "name": "a", "image": "a", "ports": [{ "containerPort": 8080 }] });
        let pod = json!({ "metadata": { "name": "a", "labels": labels }, "spec": { "containers": [container] } });
        measure_create("/api/v1/namespaces/few/pods", pod, is_expected)
    };
    let measure_rate_limit = |rule_count| {
        let build_rule = |index| json!({ "name": format!("r{index}"), "limit": 9, "matches": [{ "path": { "value": format!("/{index}") } }] });
        let spec =
            json!({ "selector": {}, "rules": (0..rule_count).map(build_rule).collect::<Vec<_>>() });
        let resource = json!({ "apiVersion": "sluice.dev/v1alpha1", "kind": "RateLimit", "metadata": { "name": "a" }, "spec": spec });
        measure_create("/apis/sluice.dev/v1alpha1/namespaces/few/ratelimits", resource, |created| {
            created["spec"]["rules"].is_array()
        })
    };
    let injected_millis = measure_pod(json!({ "sluice.dev/inject": "true" }), |pod| {
        pod["spec"]["initContainers"].is_array()
    })?;
    let plain_millis = measure_pod(json!({}), |pod| pod["spec"]["initContainers"].is_null())?;
    let one_rule_millis = measure_rate_limit(1)?;
    Ok(vec![
        Measurement::new("Admitting a pod with a sidecar", injected_millis, "ms")
            .with_baseline("one without", plain_millis),
        Measurement::new("Admitting 1,000 rules", measure_rate_limit(1000)?, "ms")
            .with_baseline("1 rule", one_rule_millis),
    ])
}

/// Returns the median milliseconds from an edit until every pod's responses show the new limit.
fn measure_propagation_millis(shop: &Namespace, client: &Client) -> anyhow::Result<f64> {
    let pod_ips = shop.get_jsonpath("pods --selector app=shop", "{.items[*].status.podIP}");
    let pods =
        pod_ips.split(' ').map(|ip| format!("{ip}:8080").parse()).collect::<Result<Vec<_>, _>>()?;
    let mut latencies = Vec::new();
    for limit in 100_000..100_051 {
        let (_, accepted_at) = RUNTIME.block_on(set_limit(client, "few/ratelimits/shop", limit))?;
        for &pod in &pods {
            while TestRequest::new(pod, "GET /api").send().get_header("x-ratelimit-limit")
                != limit.to_string()
            {
                ensure!(
                    accepted_at.elapsed().as_secs() < 10,
                    "limit {limit} did not reach {pod} within 10 s"
                );
            }
        }
        latencies.push(accepted_at.elapsed().as_secs_f64() * 1000.0);
        std::thread::sleep(Duration::from_millis(100));
    }
    Ok(compute_median(latencies))
}
