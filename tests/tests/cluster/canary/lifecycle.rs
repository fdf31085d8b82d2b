//! Tests aborting, replacing, scaling and deleting a release in every phase.

use sluice_tests::cluster::{Namespace, read_example};
use sluice_tests::wait_until;

use super::{
    CANARY_PODS, RELEASE, URL, apply_release, count_versions, deploy_version, wait_for_phase,
};
use crate::{deploy_shop, get_pod_ips, lock_installation_shared};

const MANUAL_STEPS: &str = "steps: [{weight: 20, approval: Manual}]";

/// Returns the sorted versions of the Deployment's pods, excluding canary pods.
fn get_deployment_versions(namespace: &Namespace) -> String {
    let pods = "pods --selector app=shop,!sluice.dev/canary";
    let output = namespace
        .get_jsonpath(pods, "{.items[*].spec.containers[0].env[?(@.name=='VERSION')].value}");
    let mut versions: Vec<_> = output.split(' ').collect();
    versions.sort_unstable();
    versions.join(" ")
}

/// Promotes `version` with a slow rollout. On return, the Deployment has pods of both versions for
/// several more seconds.
fn start_slow_promotion(namespace: &Namespace, version: &str) {
    namespace
        .run_kubectl(r#"patch deployment/shop --patch {"spec":{"minReadySeconds":3}}"#)
        .expect_success();
    deploy_version(namespace, &format!("VERSION={version}"));
    wait_for_phase(namespace, "Waiting");
    namespace.run_sluice("canary promote shop").expect_success();
    wait_until(
        || get_deployment_versions(namespace),
        |actual| actual.matches(version).count() >= 2,
    );
}

#[test]
fn an_aborted_template_stays_paused_until_it_is_retried_or_reverted() {
    let _installation = lock_installation_shared();
    let namespace = deploy_shop("abort");
    assert!(
        namespace.run_sluice("canary abort shop").expect_failure().contains("its phase is Stable")
    );
    let stable_pods = get_pod_ips(&namespace);
    let load = namespace.start_load(URL);
    deploy_version(&namespace, "VERSION=v2");
    wait_for_phase(&namespace, "Waiting");
    namespace.run_sluice("canary abort shop").expect_success();
    namespace.wait_for_jsonpath(CANARY_PODS, "{.items}", "[]");
    assert_eq!(count_versions(&namespace, "-n 50 -H x-canary:always"), "v1=50");

    namespace.run_sluice("canary retry shop").expect_success();
    wait_for_phase(&namespace, "Waiting");
    assert_eq!(count_versions(&namespace, "-n 50 -H x-canary:always"), "v2=50");
    deploy_version(&namespace, "VERSION=v3");
    wait_for_phase(&namespace, "Waiting");
    assert_eq!(count_versions(&namespace, "-n 50 -H x-canary:always"), "v3=50");

    namespace.apply_manifests(&read_example("app.yaml")).expect_success();
    wait_for_phase(&namespace, "Stable");
    namespace.wait_for_jsonpath(CANARY_PODS, "{.items}", "[]");
    load.stop_and_assert_no_errors();
    assert_eq!(
        (namespace.get_jsonpath("deployment/shop", "{.spec.paused}"), get_pod_ips(&namespace)),
        (String::new(), stable_pods)
    );
}

#[test]
fn a_rollout_can_be_aborted_halfway_and_a_newer_template_does_not_stall_it() {
    let _installation = lock_installation_shared();
    let namespace = deploy_shop("halfway");
    apply_release(&namespace, MANUAL_STEPS);
    let load = namespace.start_load(URL);
    start_slow_promotion(&namespace, "v2");
    namespace.run_sluice("canary abort shop").expect_success();
    wait_until(
        || (get_deployment_versions(&namespace), namespace.get_jsonpath(CANARY_PODS, "{.items}")),
        |(deployment_versions, canary_pods)| {
            deployment_versions == "v1 v1 v1" && canary_pods == "[]"
        },
    );
    wait_until(
        || namespace.get_jsonpath("replicasets", "{.items[*].spec.replicas}"),
        |actual| actual == "3",
    );
    namespace.run_kubectl("rollout resume deployment/shop").expect_success();
    assert_eq!(namespace.get_jsonpath("deployment/shop", "{.spec.paused}"), "true");

    start_slow_promotion(&namespace, "v3");
    deploy_version(&namespace, "VERSION=v4");
    wait_for_phase(&namespace, "Waiting");
    assert_eq!(get_deployment_versions(&namespace), "v3 v3 v3");
    assert_eq!(
        namespace.send_requests(&format!("{URL} -n 200")).get_values("version"),
        ["v3", "v4"].map(String::from).into()
    );
    load.stop_and_assert_no_errors();
}

#[test]
fn deleting_a_release_rolls_out_no_unpromoted_template_and_removes_no_stable_pod() {
    let _installation = lock_installation_shared();
    let namespace = deploy_shop("delete");
    apply_release(&namespace, MANUAL_STEPS);
    let stable_pods = get_pod_ips(&namespace);
    let load = namespace.start_load(URL);
    deploy_version(&namespace, "VERSION=v2");
    for phase in ["Waiting", "Aborted"] {
        wait_for_phase(&namespace, "Waiting");
        if phase == "Aborted" {
            namespace.run_sluice("canary abort shop").expect_success();
            wait_for_phase(&namespace, phase);
        }
        namespace.run_kubectl("delete canaryrelease/shop").expect_success();
        namespace.wait_for_jsonpath(CANARY_PODS, "{.items}", "[]");
        assert_eq!(
            (count_versions(&namespace, "-n 100"), get_pod_ips(&namespace)),
            ("v1=100".to_owned(), stable_pods.clone())
        );
        apply_release(&namespace, MANUAL_STEPS);
    }
    start_slow_promotion(&namespace, "v2");
    namespace.run_kubectl("delete canaryrelease/shop").expect_success();
    wait_until(|| get_deployment_versions(&namespace), |actual| actual == "v2 v2 v2");
    load.stop_and_assert_no_errors();

    apply_release(&namespace, MANUAL_STEPS);
    deploy_version(&namespace, "VERSION=v3");
    wait_for_phase(&namespace, "Waiting");
    namespace.run_kubectl("delete deployment/shop").expect_success();
    namespace.wait_for_jsonpath("replicasets", "{.items}", "[]");
    namespace.wait_for_jsonpath(
        RELEASE,
        "{.status.phase},{.status.conditions[0].reason}",
        "Stable,NoTarget",
    );
}

#[test]
fn the_canary_scales_with_the_deployment_and_a_paused_deployment_scales_from_zero_as_stable() {
    let _installation = lock_installation_shared();
    let namespace = deploy_shop("scale");
    apply_release(&namespace, "steps: [{weight: 50, approval: Manual}]");
    for arguments in [
        "scale deployment/shop --replicas 1",
        "annotate deployment/shop sluice.dev/skip-canary=true",
        "set env deployment/shop VERSION=rolled-back",
        "rollout status deployment/shop",
        "annotate deployment/shop sluice.dev/skip-canary-",
        "set env deployment/shop VERSION=v1",
        "rollout status deployment/shop",
        "rollout restart deployment/shop",
        "rollout status deployment/shop",
    ] {
        namespace.run_kubectl(arguments).expect_success();
    }
    assert!(
        !super::get_events(&namespace).contains("Started"),
        "none of these changes may start a release"
    );
    deploy_version(&namespace, "VERSION=v3");
    // An autoscaler writes to the scale subresource. Its replica count excludes the canary pods.
    for (replica_count, canary_count) in [(1, 1), (3, 2), (2, 1), (0, 0), (1, 1)] {
        namespace
            .run_kubectl(&format!("scale deployment/shop --replicas {replica_count}"))
            .expect_success();
        namespace.wait_for_jsonpath(
            RELEASE,
            "{.status.readyStable},{.status.readyCanary}",
            &format!("{replica_count},{canary_count}"),
        );
    }
    wait_until(|| get_deployment_versions(&namespace), |actual| actual == "v1");
    let resource_requests = namespace
        .get_jsonpath(CANARY_PODS, "{.items[0].spec.initContainers[1].resources.requests}");
    assert_eq!(
        resource_requests, r#"{"cpu":"10m","memory":"16Mi"}"#,
        "an autoscaler needs resource requests on every container"
    );
}

#[test]
fn a_waiting_release_does_not_block_evictions_under_a_disruption_budget() {
    let _installation = lock_installation_shared();
    let namespace = deploy_shop("drain");
    namespace
        .run_kubectl("create poddisruptionbudget shop --selector app=shop --max-unavailable 1")
        .expect_success();
    apply_release(&namespace, MANUAL_STEPS);
    let load = namespace.start_load(URL);
    deploy_version(&namespace, "VERSION=v2");
    wait_for_phase(&namespace, "Waiting");
    // This is `kubectl drain` without the cordon, which would leave a one-node cluster unable to
    // replace a pod.
    for pod in
        namespace.get_jsonpath("pods --selector app=shop", "{.items[*].metadata.name}").split(' ')
    {
        let eviction = format!(
            r#"{{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {{"name": "{pod}"}}}}"#
        );
        let arguments = format!("create --raw /api/v1/namespaces/drain/pods/{pod}/eviction");
        wait_until(
            || namespace.run_kubectl_with_stdin(&arguments, &eviction),
            |output| output.is_success,
        );
    }
    namespace.wait_for_jsonpath(
        RELEASE,
        "{.status.phase},{.status.readyStable},{.status.readyCanary}",
        "Waiting,3,1",
    );
    load.stop_and_assert_no_errors();
}

#[test]
fn the_canary_scales_down_when_a_rollout_lacks_quota_and_serves_during_a_recreate_rollout() {
    let _installation = lock_installation_shared();
    let namespace = deploy_shop("quota");
    apply_release(&namespace, MANUAL_STEPS);
    // The quota covers the load generator, three replicas and one surge pod.
    namespace.run_kubectl("create quota pod-limit --hard pods=5").expect_success();
    let load = namespace.start_load(URL);
    deploy_version(&namespace, "VERSION=v2");
    wait_for_phase(&namespace, "Waiting");
    namespace.run_sluice("canary promote shop").expect_success();
    namespace.run_sluice("canary wait shop --timeout 3m").expect_success();

    namespace.run_kubectl("delete quota/pod-limit").expect_success();
    namespace.run_kubectl(r#"patch deployment/shop --patch {"spec":{"strategy":{"type":"Recreate","rollingUpdate":null}}}"#).expect_success();
    deploy_version(&namespace, "VERSION=v3");
    wait_for_phase(&namespace, "Waiting");
    namespace.run_sluice("canary promote shop").expect_success();
    namespace.wait_for_jsonpath(RELEASE, "{.status.readyStable}", "0");
    deploy_version(&namespace, "VERSION=v4");
    namespace.wait_for_jsonpath(RELEASE, "{.status.phase},{.status.readyStable}", "Waiting,3");
    load.stop_and_assert_no_errors();
}
