//! Tests the `sluice` commands, the dashboard and the alerts against a cluster.

use std::process::Command;

use serde_json::{Value, json};
use sluice_tests::cluster::{OPERATOR_PODS, read_example};
use sluice_tests::fixture::assert_has_metrics;
use sluice_tests::{
    Process, Prometheus, TestRequest, allocate_address, format_manifest, get_repository_path,
    wait_until,
};

use crate::{deploy_shop, format_catch_all_limit, lock_installation_shared};

#[test]
fn doctor_reports_each_problem_with_its_fix_and_the_other_commands_read_the_cluster() {
    let _installation = lock_installation_shared();
    let namespace = deploy_shop("doctor");
    assert_eq!(namespace.run_sluice("doctor").expect_success(), "no problem was found\n");
    let status: Value =
        serde_json::from_str(&namespace.run_sluice("status -o json").expect_success()).unwrap();
    assert_eq!(
        json!([0, 1, 2].map(|index| [&status[index]["ready"], &status[index]["state"]])),
        json!([[true, "Enforce"], [true, "3/3 nodes"], [true, "Stable 0%"]])
    );
    let pod = namespace.get_jsonpath("pods --selector app=shop", "{.items[0].metadata.name}");
    assert!(
        namespace
            .run_sluice(&format!("explain /api -H x-user:alice --pod {pod}"))
            .expect_success()
            .contains(r#"key ["alice"]"#)
    );

    assert_eq!(namespace.run_sluice("networkpolicy").expect_success(), "");
    let deny_all_policy = "{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: deny-all}, spec: {podSelector: {}, policyTypes: [Ingress, Egress]}}";
    namespace.apply_manifests(&format!("---\n{deny_all_policy}")).expect_success();
    let policies = namespace.run_sluice("networkpolicy").expect_success();
    assert!(
        ["sluice-for-deny-all", "7582", "8444", "sluice-system"]
            .iter()
            .all(|fragment| policies.contains(fragment)),
        "{policies}"
    );
    namespace.run_kubectl_with_stdin("apply", &policies).expect_success();
    namespace.run_kubectl("delete networkpolicy/deny-all").expect_success();
    wait_until(
        || namespace.get_jsonpath("networkpolicies", "{.items[*].metadata.name}"),
        String::is_empty,
    );

    let outdated_sidecar =
        "  initContainers: [{name: sluice, image: 'sluice:0.0.9'}]\n  containers:";
    let unreachable_redis_limit = format_catch_all_limit("app: shop", 1000)
        .replace("rules:", "redis: {url: 'redis://127.0.0.1:1'}, rules:");
    for manifest in [
        read_example("load-generator.yaml")
            .replace("{name: visitor}", "{name: bare, labels: {app: shop}}"),
        read_example("load-generator.yaml")
            .replace("{name: visitor}", "{name: old}")
            .replace("  containers:", outdated_sidecar),
        unreachable_redis_limit,
        format_catch_all_limit("app: shpo", 1).replace("everything", "typo"),
    ] {
        namespace.apply_manifests(&manifest).expect_success();
    }
    namespace
        .run_kubectl("expose deployment/shop --name admin --port 80 --target-port 9000")
        .expect_success();
    namespace.run_kubectl("delete canaryrelease/shop").expect_success();
    namespace
        .run_kubectl("patch deployment/shop --patch {\"spec\":{\"paused\":true}}")
        .expect_success();
    let expected = [
        "deployment/shop in doctor: the Deployment is paused, and no CanaryRelease targets it",
        "pod/bare in doctor: the pod has no sidecar, so ratelimit/shop does not apply to it\n  Fix: add the label",
        "pod/old in doctor: the sidecar's version is 0.0.9, and the operator's is 0.1.0\n  Fix: replace",
        "ratelimit/everything in doctor: RedisUnavailable: pod shop-",
        "ratelimit/typo in doctor: the selector matches no pod\n  Fix: compare",
        "Problem: service/admin in doctor: the Service targets port 9000, which is not proxied\n  Fix: if the port serves cleartext HTTP or gRPC, add 9000",
    ];
    wait_until(
        || namespace.run_sluice("doctor"),
        |output| !output.is_success && expected.iter().all(|line| output.stdout.contains(line)),
    );
    wait_until(
        || namespace.run_kubectl("events --for ratelimit/everything").stdout,
        |events| events.contains("RedisUnavailable"),
    );
}

#[test]
fn lock_list_finds_a_stuck_holder_and_lock_release_revokes_its_lease() {
    let _installation = lock_installation_shared();
    let namespace = deploy_shop("stuck");
    assert_eq!(namespace.run_sluice("lock list").expect_success(), "no lock is held\n");
    let container = "{name: job, image: 'sluice:0.1.0', stdin: true, readinessProbe: {tcpSocket: {port: 1}}, command: [sluice, lock, run, orders, lamp, --, sluice, check, '-']}";
    let pod_header = "apiVersion: v1, kind: Pod, metadata: {name: holder, labels: {app: shop, sluice.dev/inject: 'true'}}";
    namespace
        .apply_manifests(&format!(
            "---\n{{{pod_header}, spec: {{restartPolicy: Never, containers: [{container}]}}}}"
        ))
        .expect_success();
    let holders = wait_until(
        || namespace.run_sluice("lock list orders -o json").stdout,
        |holders| holders.contains("holder"),
    );
    let holders: Value = serde_json::from_str(&holders).unwrap();
    assert_eq!(
        [&holders[0]["pod"], &holders[0]["key"], &holders[1]],
        [&json!("holder"), &json!("lamp"), &Value::Null]
    );

    let send_purchase =
        || namespace.send_requests("http://shop/items/lamp/buy -X POST").format_counts("status");
    assert!(
        namespace
            .run_sluice("lock release orders desk")
            .expect_failure()
            .contains("no running pod holds the lock")
    );
    assert_eq!(send_purchase(), "409=1");
    namespace.run_sluice("lock release orders lamp").expect_success();
    assert_eq!(send_purchase(), "200=1");
    namespace.wait_for_jsonpath(
        "pod/holder",
        "{.status.containerStatuses[0].state.terminated.exitCode}",
        "76",
    );
}

#[test]
fn every_query_of_the_dashboard_and_every_series_of_the_alerts_has_data_in_a_real_prometheus() {
    let _installation = lock_installation_shared();
    let namespace = deploy_shop("metrics");
    let api_address = allocate_address();
    let arguments = format!(
        "proxy --address {} --port {} --accept-hosts .*",
        api_address.ip(),
        api_address.port()
    );
    let mut proxy = Process::spawn(Command::new("kubectl").args(arguments.split(' ')));
    proxy.wait_until_listening(api_address);
    // Each target has the labels that a PodMonitor would add.
    let targets = [(OPERATOR_PODS, "sluice-system", 8081), ("pods --selector app=shop", "metrics", 7581)].map(|(pods, pod_namespace, port)| {
        let build_target = |pod| {
            let path = format!("/api/v1/namespaces/{pod_namespace}/pods/{pod}:{port}/proxy/metrics");
            json!({ "targets": [api_address], "labels": { "namespace": pod_namespace, "pod": pod, "__metrics_path__": path } })
        };
        namespace.get_jsonpath(pods, "{.items[*].metadata.name}").split(' ').map(build_target).collect::<Vec<_>>()
    });
    let operator_targets = targets[0].clone();
    let prometheus = Prometheus::start(&targets.concat());
    wait_until(|| prometheus.run_query("up == 1").len(), |target_count| *target_count == 5);
    namespace
        .apply_manifests(&format_manifest(
            "DistributedLock",
            "routes",
            "selector: {}, routes: [{name: all}]",
        ))
        .expect_success();
    namespace.wait_until_applied("distributedlock/routes", 3);
    let stock = "selector: {}, rules: [{name: a, algorithm: Stock, trigger: API, limit: 1}]";
    namespace.apply_manifests(&format_manifest("RateLimit", "stock", stock)).expect_success();

    let read_chart_file = |name: &str| {
        std::fs::read_to_string(get_repository_path("charts/sluice/files").join(name)).unwrap()
    };
    let dashboard: Value = serde_json::from_str(&read_chart_file("dashboard.json")).unwrap();
    let targets = dashboard["panels"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|panel| panel["targets"].as_array())
        .flatten();
    let queries = targets
        .filter_map(|target| target["expr"].as_str())
        .map(|query| query.replace("$namespace", "metrics").replace("$__rate_interval", "1m"));
    let alerts = read_chart_file("alerts.yaml");
    let series = alerts
        .split(|character: char| !character.is_alphanumeric() && character != '_')
        .filter(|word| word.starts_with("sluice_"));
    let mut queries: Vec<_> = queries.chain(series.map(str::to_owned)).collect();
    assert!(queries.len() > 20);
    let find_queries_without_data = || {
        namespace.send_requests("http://shop/api -n 30 -H x-user:alice");
        namespace.send_requests("http://shop/ -n 30");
        queries.retain(|query| prometheus.run_query(query).is_empty());
        queries.clone()
    };
    wait_until(find_queries_without_data, Vec::is_empty);
    assert_eq!(prometheus.run_query("sum(sluice_operator_leader)"), [1.0]);

    let scrape_target = |target: &Value| {
        let path = target["labels"]["__metrics_path__"].as_str().unwrap();
        String::from_utf8_lossy(&TestRequest::new(api_address, &format!("GET {path}")).send().body)
            .into_owned()
    };
    assert_has_metrics(&operator_targets.iter().map(scrape_target).collect::<String>(), "operator");
}
