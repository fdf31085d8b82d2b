//! Tests failing releases under `onInconclusive: Promote`, and resources with invalid values.

use sluice_tests::cluster::OPERATOR_PODS;
use sluice_tests::{format_manifest, wait_until};

use super::{CANARY_PODS, RELEASE, apply_release, deploy_version, wait_for_phase};
use crate::{deploy_shop, get_pod_ips, lock_installation_shared};

#[test]
fn a_release_that_fails_every_request_of_one_connection_is_aborted_and_never_promoted() {
    let _installation = lock_installation_shared();
    let namespace = deploy_shop("broken");
    let url = format!("http://{}:8080/", get_pod_ips(&namespace)[0]);
    apply_release(
        &namespace,
        "steps: [{weight: 50, duration: 20s}], analysis: {onInconclusive: Promote}",
    );
    // About 25 requests a second, on one HTTP/2 connection to one pod.
    let send_requests = |request_count| {
        namespace.send_requests(&format!(
            "{url} -n {request_count} -c 1 --rest-ms 40 --http2 --keep-alive"
        ))
    };
    for (env_vars, reason) in [
        ("VERSION=v2 FAIL_PERCENT=100", "times in a row"),
        ("VERSION=v3 FAIL_STATUS=404", "responds with 4xx far more often"),
    ] {
        deploy_version(&namespace, env_vars);
        wait_until(
            || namespace.get_jsonpath(RELEASE, "{.status.release.stepStartedAt}"),
            |time| !time.is_empty(),
        );
        send_requests(200);
        assert_eq!(
            namespace.get_jsonpath(RELEASE, "{.status.phase},{.status.outcome}"),
            "Aborted,Rejected"
        );
        assert!(namespace.get_jsonpath(RELEASE, "{.status.message}").contains(reason));
    }

    // The step's duration ends with too few requests to abort the release.
    apply_release(
        &namespace,
        "steps: [{weight: 100, duration: 8s}], analysis: {onInconclusive: Promote}",
    );
    deploy_version(&namespace, "VERSION=v4 FAIL_STATUS=500");
    wait_until(
        || namespace.get_jsonpath(RELEASE, "{.status.release.stepStartedAt}"),
        |time| !time.is_empty(),
    );
    assert_eq!(send_requests(3).format_counts("status"), "500=3");
    wait_for_phase(&namespace, "Waiting");
    assert!(
        namespace
            .get_jsonpath(RELEASE, "{.status.message}")
            .contains("diverts requests from the canary")
    );
}

#[test]
fn an_out_of_range_duration_is_rejected_and_a_failed_image_pull_is_retried_until_the_deadline() {
    let _installation = lock_installation_shared();
    let namespace = deploy_shop("extreme");
    for (spec, field) in [
        ("steps: [{weight: 10, duration: 999999999h}]", "spec.steps[0].duration"),
        (
            "steps: [{weight: 10, duration: 1s}], analysis: {warmUp: 999999999h}",
            "spec.analysis.warmUp",
        ),
    ] {
        let manifest =
            format_manifest("CanaryRelease", "shop", &format!("targetRef: {{name: shop}}, {spec}"));
        let error = namespace.apply_manifests(&manifest).expect_failure();
        assert!(error.contains(&format!("{field}: must be from 0s to 876000h")), "{error}");
    }

    // The image's registry is a loopback port with no listener, so every pull fails.
    namespace.run_kubectl("set image deployment/shop shop=127.0.0.1:1/shop:v2").expect_success();
    namespace.wait_for_jsonpath(
        CANARY_PODS,
        "{.items[0].status.containerStatuses[0].state.waiting.reason}",
        "ImagePullBackOff",
    );
    wait_until(
        || namespace.get_jsonpath(RELEASE, "{.status.message}"),
        |message| message.contains("cannot pull the image"),
    );
    assert_eq!(namespace.get_jsonpath(RELEASE, "{.status.phase}"), "Progressing");
    namespace
        .run_kubectl(r#"patch deployment/shop --patch {"spec":{"progressDeadlineSeconds":1}}"#)
        .expect_success();
    wait_for_phase(&namespace, "Aborted");
    assert!(namespace.get_jsonpath(RELEASE, "{.status.message}").contains("cannot pull the image"));

    let get_restart_counts = || {
        namespace
            .get_jsonpath(OPERATOR_PODS, "{.items[*].status.containerStatuses[0].restartCount}")
    };
    let initial_restart_counts = get_restart_counts();
    let patch = r#"{"status":{"decidedAt":"9999-12-30T22:00:00.000000Z"}}"#;
    namespace
        .run_kubectl(&format!("patch {RELEASE} --subresource status --type merge --patch {patch}"))
        .expect_success();
    let patch = r#"{"status":{"readyCanary":99999999999}}"#;
    namespace
        .run_kubectl(&format!("patch {RELEASE} --subresource status --type merge --patch {patch}"))
        .expect_success();
    namespace.wait_for_jsonpath(
        RELEASE,
        "{.status.phase},{.status.conditions[0].reason}",
        "Aborted,InvalidStatus",
    );
    assert_eq!(get_restart_counts(), initial_restart_counts);
}
