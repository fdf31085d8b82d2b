//! Tests locks on the Redis nodes that the chart deploys.

use sluice_tests::cluster::Namespace;
use sluice_tests::{format_manifest, get_repository_path, wait_until};

use crate::{deploy_shop, lock_installation_exclusive, lock_installation_shared};

/// Formats a pod template that runs `sluice lock run orders job -- COMMAND`.
fn format_lock_run_template(command: &str) -> String {
    format!(
        "metadata: {{name: holder, labels: {{app: shop, sluice.dev/inject: 'true'}}}}, \
         spec: {{restartPolicy: Never, containers: [{{name: job, image: 'sluice:0.1.0', stdin: true, \
         command: [sluice, lock, run, orders, job, --, {command}]}}]}}"
    )
}

/// Sends purchases in sequence until `is_done`, and asserts that each succeeds. Each one acquires a
/// lock.
fn send_purchases_until(namespace: &Namespace, is_done: impl Fn() -> bool) {
    let send_purchase = || {
        assert_eq!(
            namespace.send_requests("http://shop/items/lamp/buy -X POST").format_counts("status"),
            "200=1"
        );
        is_done()
    };
    wait_until(send_purchase, |is_done| *is_done);
}

#[test]
fn a_lock_stays_held_while_the_chart_nodes_are_restarted_and_scaled() {
    let _installation = lock_installation_exclusive();
    let namespace = deploy_shop("nodes");
    let get_lock_status =
        |jsonpath: &str| namespace.get_jsonpath("distributedlock/orders", jsonpath);
    assert_eq!(
        get_lock_status("{.status.quorum},{.status.voting},{.status.nodes[*].healthy}"),
        "true,3/3,true true true"
    );
    // The command blocks on its standard input. The pod does not serve the Service's port, so its
    // readiness probe never passes.
    let holder = format_lock_run_template("sluice, check, '-'")
        .replace("stdin:", "readinessProbe: {tcpSocket: {port: 1}}, stdin:");
    namespace
        .apply_manifests(&format!("---\n{{apiVersion: v1, kind: Pod, {holder}}}"))
        .expect_success();
    namespace.wait_for_jsonpath("pod/holder", "{.status.phase}", "Running");

    let nodes = "statefulset/sluice-locks --namespace sluice-system";
    namespace.run_kubectl(&format!("rollout restart {nodes}")).expect_success();
    send_purchases_until(&namespace, || {
        namespace
            .run_kubectl(&format!("rollout status {nodes} --watch=false"))
            .expect_success()
            .contains("complete")
    });

    let chart = get_repository_path("charts/sluice");
    for node_count in [5, 3] {
        let flags = format!(
            "--namespace sluice-system --reuse-values --set redis.locks.nodes={node_count}"
        );
        namespace.run_helm(&format!("upgrade sluice {} {flags}", chart.display())).expect_success();
        let readiness_jsonpath = "{.status.voting},{.status.conditions[0].reason}";
        send_purchases_until(&namespace, || {
            get_lock_status(readiness_jsonpath) == format!("{node_count}/{node_count},InForce")
        });
    }
    assert_eq!(
        namespace.get_jsonpath("pod/holder", "{.status.phase}"),
        "Running",
        "the holder exits if it loses its lock"
    );
    namespace
        .run_kubectl("rollout status deployment/sluice-operator --namespace sluice-system")
        .expect_success();
}

#[test]
fn a_cron_job_runs_under_a_lock_and_the_status_reports_an_unreachable_node() {
    let _installation = lock_installation_shared();
    let namespace = Namespace::create("cron", "privileged");
    namespace
        .apply_manifests(&format_manifest("DistributedLock", "orders", "selector: {}"))
        .expect_success();
    let job = format!(
        "jobTemplate: {{spec: {{backoffLimit: 0, template: {{{}}}}}}}",
        format_lock_run_template("sluice, --version")
    );
    let cron_job_header = "apiVersion: batch/v1, kind: CronJob, metadata: {name: report}";
    namespace
        .apply_manifests(&format!(
            "---\n{{{cron_job_header}, spec: {{schedule: '@yearly', {job}}}}}"
        ))
        .expect_success();
    namespace.run_kubectl("create job now --from cronjob/report").expect_success();
    namespace.wait_for_jsonpath("job/now", "{.status.succeeded}", "1");
    assert!(
        namespace
            .run_kubectl("logs job/now --container job")
            .expect_success()
            .starts_with("sluice ")
    );

    let holder = format_lock_run_template("sluice, check, '-'");
    namespace
        .apply_manifests(&format!("---\n{{apiVersion: v1, kind: Pod, {holder}}}"))
        .expect_success();
    namespace.wait_until_applied("distributedlock/orders", 1);
    let unreachable_node_spec = "selector: {}, redis: {nodes: ['redis://:hunter2@127.0.0.1:1']}";
    namespace
        .apply_manifests(&format_manifest("DistributedLock", "orders", unreachable_node_spec))
        .expect_success();
    let jsonpath = "{.status.conditions[0].reason},{.status.quorum},{.status.voting},{.status.nodes[0].address}";
    namespace.wait_for_jsonpath(
        "distributedlock/orders",
        jsonpath,
        "ChangingNodes,true,3/4,127.0.0.1:1",
    );
    let status = namespace.get_jsonpath("distributedlock/orders", "{.status}");
    assert!(status.contains("refused") && !status.contains("hunter2"), "{status}");

    // A pod that starts now receives the list of the nodes that still vote.
    namespace.run_kubectl("delete pod/holder").expect_success();
    namespace.run_kubectl("create job later --from cronjob/report").expect_success();
    namespace.wait_for_jsonpath("job/later", "{.status.succeeded}", "1");
}

#[test]
fn a_guarded_request_acquires_its_lock_once_in_the_pod_that_serves_it() {
    let _installation = lock_installation_shared();
    let namespace = deploy_shop("guard");
    let spec = "selector: {}, routes: [{name: per-client, matches: [{method: POST}], key: [{clientIP: {}}], maxWait: 0s}]";
    namespace
        .apply_manifests(&format_manifest("DistributedLock", "per-client", spec))
        .expect_success();
    namespace.run_kubectl("set env deployment/shop VERSION=v2").expect_success();
    namespace.wait_for_jsonpath("canaryrelease/shop", "{.status.phase}", "Waiting");
    namespace.wait_until_applied("distributedlock/per-client", 4);

    // Both requests have the same client IP, and enter through different stable pods.
    let stable_ips = namespace
        .get_jsonpath("pods --selector app=shop,!sluice.dev/canary", "{.items[*].status.podIP}");
    let urls: Vec<_> =
        stable_ips.split(' ').map(|ip| format!("http://{ip}:8080/items/{ip}/buy")).collect();
    let counts = namespace
        .send_requests(&format!("{} {} -n 2 -X POST -H x-canary:always", urls[0], urls[1]));
    assert_eq!(
        [counts.format_counts("status"), counts.format_counts("version")],
        ["200=1 409=1", "v2=1"]
    );
}
