//! Tests outages and upgrades of the installation's own components.

use std::process::Command;

use sluice_tests::cluster::{Namespace, OPERATOR_PODS, read_example};
use sluice_tests::{get_repository_path, run_command, wait_until};

use crate::{
    add_tools_container, deploy_edited_shop, deploy_shop, format_catch_all_limit, kill_leader,
    lock_installation_exclusive,
};

const SYSTEM_NAMESPACE_FLAG: &str = "--namespace sluice-system";

fn scale_workload(namespace: &Namespace, workload: &str, replica_count: usize) {
    namespace
        .run_kubectl(&format!(
            "scale {workload} {SYSTEM_NAMESPACE_FLAG} --replicas {replica_count}"
        ))
        .expect_success();
    let component = workload.rsplit('-').next().unwrap();
    let pods =
        format!("pods {SYSTEM_NAMESPACE_FLAG} --selector app.kubernetes.io/component={component}");
    namespace.wait_for_jsonpath(
        &pods,
        "{.items[*].status.containerStatuses[0].ready}",
        &vec!["true"; replica_count].join(" "),
    );
}

/// Changes the limit, and waits until the change has passed the webhook and every pod has
/// acknowledged it.
fn set_limit(namespace: &Namespace, limit: u32) {
    let manifests = read_example("policies.yaml").replace("limit: 20", &format!("limit: {limit}"));
    wait_until(|| namespace.apply_manifests(&manifests), |output| output.is_success);
    let generation = namespace.get_jsonpath("ratelimit/shop", "{.metadata.generation}");
    namespace.wait_for_jsonpath(
        "ratelimit/shop",
        "{.status.observedGeneration},{.status.conditions[0].reason}",
        &format!("{generation},InForce"),
    );
}

fn exhaust_limit(namespace: &Namespace, user: &str) -> String {
    namespace
        .send_requests(&format!("http://shop/api -n 200 -H x-user:{user}"))
        .format_counts("status")
}

fn upgrade_chart(namespace: &Namespace, flags: &str) {
    namespace
        .run_helm(&format!(
            "upgrade sluice {} {SYSTEM_NAMESPACE_FLAG} --reuse-values --wait {flags}",
            get_repository_path("charts/sluice").display()
        ))
        .expect_success();
}

#[test]
fn no_request_fails_during_leader_loss_ca_rotation_an_upgrade_or_an_app_or_api_server_restart() {
    let _installation = lock_installation_exclusive();
    let namespace = deploy_shop("disruption");
    namespace.apply_manifests(&format_catch_all_limit("app: shop", 1_000_000)).expect_success();
    let counts = namespace.run_with_detached_load("http://shop/", || {
        kill_leader(&namespace);
        set_limit(&namespace, 21);

        // A release is active, so that the rotation also changes the certificates of its pods.
        namespace.run_kubectl("set env deployment/shop VERSION=v2").expect_success();
        namespace.wait_for_jsonpath("canaryrelease/shop", "{.status.phase}", "Waiting");
        let get_ca_bundle = || {
            namespace.get_jsonpath(
                "validatingwebhookconfiguration/sluice",
                "{.webhooks[0].clientConfig.caBundle}",
            )
        };
        for _ in 0..2 {
            let previous = get_ca_bundle();
            namespace
                .run_kubectl(&format!(
                    "annotate secret/sluice {SYSTEM_NAMESPACE_FLAG} sluice.dev/rotate=now"
                ))
                .expect_success();
            wait_until(get_ca_bundle, |actual| *actual != previous);
            assert_eq!(
                namespace
                    .send_requests("http://shop/ -n 50 -H x-canary:always")
                    .format_counts("version"),
                "v2=50"
            );
        }
        let get_keys = || {
            namespace.get_jsonpath(
                &format!("secret/sluice {SYSTEM_NAMESPACE_FLAG}"),
                "{.data.seed}{.data.ca-generation}",
            )
        };
        let previous = get_keys();
        namespace
            .run_kubectl(&format!("delete secret/sluice {SYSTEM_NAMESPACE_FLAG}"))
            .expect_success();
        wait_until(get_keys, |actual| *actual == previous);
        namespace.run_kubectl("set env deployment/shop VERSION=v1").expect_success();

        // Every sidecar must reconnect to an operator whose certificate is from a CA that was
        // created after its pod.
        let column_path = "/spec/versions/0/additionalPrinterColumns/0/name";
        let outdated_crd_patch =
            format!(r#"[{{"op":"replace","path":"{column_path}","value":"Old"}}]"#);
        let flags = format!("--field-manager helm --type json --patch {outdated_crd_patch}");
        namespace.run_kubectl(&format!("patch crd/ratelimits.sluice.dev {flags}")).expect_success();
        upgrade_chart(&namespace, "--set operator.logLevel=debug --force-conflicts");
        assert!(
            namespace.run_kubectl("get ratelimits").expect_success().contains("MODE"),
            "an upgrade must update the CRDs"
        );
        wait_until(
            || namespace.get_jsonpath(OPERATOR_PODS, "{.items[*].metadata.name}"),
            |pods| pods.split(' ').count() == 2,
        );
        set_limit(&namespace, 22);

        namespace.run_kubectl("rollout restart deployment/shop").expect_success();
        namespace.run_kubectl("rollout status deployment/shop --timeout 2m").expect_success();

        let restart_command = std::env::var("SLUICE_RESTART_API_SERVER")
            .expect("scripts/with-cluster sets SLUICE_RESTART_API_SERVER");
        run_command(Command::new("bash").args(["-c", &restart_command]), "").expect_success();
        set_limit(&namespace, 23);
    });
    assert_eq!(counts.get_values("status"), ["200".to_owned()].into());
    assert_eq!(exhaust_limit(&namespace, "alice"), "200=23 429=177");
    assert_eq!(
        namespace
            .get_jsonpath(OPERATOR_PODS, "{.items[*].status.containerStatuses[0].restartCount}"),
        "0 0"
    );
}

#[test]
fn policy_stays_enforced_through_outages_of_the_operator_redis_and_the_sidecar() {
    let _installation = lock_installation_exclusive();
    let namespace = deploy_edited_shop("outage", add_tools_container);
    namespace.apply_manifests(&format_catch_all_limit("app: shop", 1_000_000)).expect_success();
    let load = namespace.start_load("http://shop/");
    scale_workload(&namespace, "deployment/sluice-operator", 0);
    assert_eq!(exhaust_limit(&namespace, "alice"), "200=20 429=180");
    let uninjected_manifest = read_example("app.yaml")
        .replace(r#", sluice.dev/inject: "true""#, "")
        .replace(": shop", ": other");
    namespace
        .apply_manifests(&uninjected_manifest.replace("replicas: 3", "replicas: 1"))
        .expect_success();
    namespace.run_kubectl("set env deployment/other VERSION=v2").expect_success();
    namespace.run_kubectl("rollout status deployment/other --timeout 2m").expect_success();
    assert!(
        namespace
            .run_kubectl("set env deployment/shop VERSION=v2")
            .expect_failure()
            .contains("pause.sluice.dev")
    );

    scale_workload(&namespace, "deployment/sluice-limits", 0);
    let admitted_count =
        namespace.send_requests("http://shop/api -n 200 -H x-user:bob").get_count("status", "200");
    assert!(
        (18..=21).contains(&admitted_count),
        "each of three pods must admit a third of the limit of 20, but the total is {admitted_count}"
    );
    // The restarted Redis has this namespace's ACL user although no operator is running.
    scale_workload(&namespace, "deployment/sluice-limits", 1);
    let pod = namespace.get_jsonpath("pods --selector app=shop", "{.items[0].metadata.name}");
    let ip = crate::get_pod_ips(&namespace).remove(0);
    let mut user_ids = 0..;
    let mut exhaust_limit_at_pod = || {
        namespace
            .send_requests(&format!("http://{ip}:8080/api -n 30 -H x-user:{:?}", user_ids.next()))
            .format_counts("status")
    };
    wait_until(&mut exhaust_limit_at_pod, |actual| actual == "200=20 429=10");
    load.stop_and_assert_no_errors();

    let kill_script = "for p in /proc/[0-9]*; do read -r name <$p/comm; [ $name != sluice-sidecar ] || kill -KILL ${p#/proc/}; done";
    namespace.run_shell(&pod, "tools", kill_script).expect_success();
    namespace.wait_for_jsonpath(
        &format!("pod/{pod}"),
        "{.status.initContainerStatuses[1].restartCount}{.status.initContainerStatuses[1].started}",
        "1true",
    );
    assert_eq!(exhaust_limit_at_pod(), "200=20 429=10");

    let load = namespace.start_load(&format!("http://{ip}:8080/"));
    scale_workload(&namespace, "deployment/sluice-operator", 2);
    assert_eq!(exhaust_limit(&namespace, "carol"), "200=20 429=180");
    set_limit(&namespace, 30);
    assert_eq!(
        exhaust_limit(&namespace, "carol"),
        "429=200",
        "a policy update must not refill the bucket"
    );
    scale_workload(&namespace, "statefulset/sluice-locks", 0);
    namespace.wait_for_jsonpath(
        "distributedlock/orders",
        "{.status.conditions[0].reason}",
        "NoQuorum",
    );
    scale_workload(&namespace, "statefulset/sluice-locks", 3);
    namespace.wait_until_applied("distributedlock/orders", 3);
    load.stop_and_assert_no_errors();
}

#[test]
fn an_uninstall_lists_the_deployments_left_paused_and_watch_namespaces_restricts_an_installation() {
    let _installation = lock_installation_exclusive();
    let namespace = deploy_shop("inside");
    let outside = Namespace::create("outside", "privileged");
    namespace.run_kubectl("set env deployment/shop VERSION=v2").expect_success();
    let values_file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(
        &values_file,
        namespace
            .run_helm(&format!("get values sluice {SYSTEM_NAMESPACE_FLAG} --output json"))
            .expect_success(),
    )
    .unwrap();
    let uninstall_output =
        namespace.run_helm(&format!("uninstall sluice {SYSTEM_NAMESPACE_FLAG} --wait"));
    assert!(
        format!("{uninstall_output:?}").contains("Deployment inside/shop is left paused")
            && uninstall_output.is_success,
        "{uninstall_output:?}"
    );

    // Without the webhook, the API server accepts a resource that cannot be decoded.
    let undecodable_manifest =
        format_catch_all_limit("app: shop", 1).replace("window: 1h", "cost: {query: [1]}");
    namespace
        .apply_manifests(&undecodable_manifest.replace("everything", "broken"))
        .expect_success();
    let chart = get_repository_path("charts/sluice");
    let revoked = Namespace::create("revoked", "privileged");
    namespace.run_helm(&format!(
        "install sluice {} {SYSTEM_NAMESPACE_FLAG} --wait --values {} --set watchNamespaces={{inside,revoked}}",
        chart.display(),
        values_file.path().display()
    ))
    .expect_success();
    set_limit(&namespace, 25);
    namespace.wait_for_jsonpath("ratelimit/broken", "{.status.conditions[0].reason}", "Rejected");
    assert!(namespace.run_sluice("status").expect_success().contains("spec.rules[0].cost"));

    let can_list_secrets = |target: &Namespace| {
        target
            .run_kubectl("auth can-i list secrets --as system:serviceaccount:sluice-system:sluice")
            .is_success
    };
    assert_eq!([can_list_secrets(&namespace), can_list_secrets(&outside)], [true, false]);
    outside
        .apply_manifests(&read_example("app.yaml").replace("replicas: 3", "replicas: 1"))
        .expect_success();
    outside.wait_for_jsonpath(
        "pods --selector app=shop",
        "{.items[0].status.phase}{.items[0].spec.initContainers}",
        "Running",
    );

    // The operator loses its permissions in one namespace, as when a watched namespace is deleted.
    revoked.run_kubectl("delete rolebindings --all").expect_success();
    namespace.run_kubectl(&format!("delete {OPERATOR_PODS}")).expect_success();
    namespace
        .run_kubectl(&format!("wait {OPERATOR_PODS} --for condition=Ready --timeout 1m"))
        .expect_success();
    set_limit(&namespace, 26);
    upgrade_chart(&namespace, "--set-json watchNamespaces=[]");
    wait_until(
        || namespace.get_jsonpath(OPERATOR_PODS, "{.items[*].metadata.name}"),
        |pods| pods.split(' ').count() == 2,
    );
}
