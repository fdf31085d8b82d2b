//! Tests releases that fail analysis or are inconclusive.

use sluice_tests::{format_manifest, wait_until};

use super::{
    CANARY_PODS, RELEASE, URL, apply_release, count_versions, deploy_version, get_events,
    wait_for_phase,
};
use crate::{deploy_shop, get_pod_ips, lock_installation_shared};

#[test]
fn a_version_that_returns_errors_or_crashes_is_aborted_after_few_requests() {
    let _installation = lock_installation_shared();
    let namespace = deploy_shop("failing");
    let stable_pods = get_pod_ips(&namespace);
    for (weight, env_vars, max_failed_count) in [
        (10, "VERSION=v2 FAIL_PERCENT=100", 20),
        (50, "VERSION=v3 FAIL_PERCENT=100", 20),
        (25, "VERSION=v4 FAIL_PERCENT=10", 20),
        // The request that crashed the canary fails, and so do any that were in flight to it.
        (25, "VERSION=v5 FAIL_PERCENT=0 CRASH_AT=30", 4),
    ] {
        apply_release(&namespace, &format!("steps: [{{weight: {weight}, approval: Manual}}]"));
        let load = namespace.start_load(URL);
        deploy_version(&namespace, env_vars);
        let error = namespace.run_sluice("canary wait shop --timeout 2m").expect_failure();
        namespace.wait_for_jsonpath(CANARY_PODS, "{.items}", "[]");
        let counts = load.stop();
        eprintln!(
            "{env_vars} at {weight}%: {} {}",
            counts.format_counts("status"),
            counts.format_counts("failing")
        );
        let failed_count = counts.get_count("status", "500") + counts.get_count("status", "502");
        assert!(
            (1..=max_failed_count).contains(&failed_count) && counts.count_distinct("status") == 2,
            "{env_vars}: {counts:?}"
        );
        assert!(error.contains("shop was aborted: the canary fail"), "{error}");
    }
    assert!(get_events(&namespace).contains("who received an error"));
    assert_eq!(get_pod_ips(&namespace), stable_pods);
}

#[test]
fn a_version_that_is_three_times_slower_or_fails_a_prometheus_check_is_aborted() {
    let _installation = lock_installation_shared();
    let namespace = crate::deploy_edited_shop("slow", |_, app_manifest| {
        app_manifest.replace("v1}", "v1}, {name: DELAY_MS, value: '10'}")
    });
    apply_release(&namespace, "steps: [{weight: 25, approval: Manual}], analysis: {warmUp: 1s}");
    let load = namespace.start_load(URL);
    deploy_version(&namespace, "VERSION=v2 DELAY_MS=30");
    assert!(
        namespace
            .run_sluice("canary wait shop --timeout 2m")
            .expect_failure()
            .contains("the canary is too slow")
    );
    let watch_output = namespace.run_sluice("canary watch shop --once").expect_success();
    assert!(
        watch_output.contains("25%      approval     aborted")
            && watch_output.contains("step 1: Fail the canary is too slow"),
        "{watch_output}"
    );

    // A rule's custom rejection response acts as the Prometheus server, from the second query on.
    let query_response = r#"{"data": {"resultType": "scalar", "result": [0, "7"]}}"#;
    let rule = format!(
        "{{name: a, matches: [{{path: {{value: /stats}}}}], limit: 1, window: 1h, response: {{status: 200, body: '{query_response}'}}}}"
    );
    namespace
        .apply_manifests(&format_manifest(
            "RateLimit",
            "stats",
            &format!("selector: {{}}, rules: [{rule}]"),
        ))
        .expect_success();
    let prometheus =
        "{url: 'http://shop/stats', interval: 1s, checks: [{name: refunds, query: up, max: 5}]}";
    apply_release(
        &namespace,
        &format!(
            "steps: [{{weight: 25, approval: Manual}}], analysis: {{prometheus: {prometheus}}}, onAbort: Revert"
        ),
    );
    deploy_version(&namespace, "VERSION=v3 DELAY_MS=10");
    namespace.wait_for_jsonpath(RELEASE, "{.status.phase},{.status.outcome}", "Stable,Rejected");
    assert!(
        namespace
            .run_sluice("canary wait shop")
            .expect_failure()
            .contains("check refunds is 7, above 5")
    );
    assert_eq!(
        namespace.get_jsonpath(
            "deployment/shop",
            "{.spec.paused}{.spec.template.spec.containers[0].env[*].value}"
        ),
        "v1 10"
    );
    load.stop_and_assert_no_errors();
}

#[test]
fn a_step_without_traffic_waits_and_a_canary_pod_that_cannot_start_aborts_the_release() {
    let _installation = lock_installation_shared();
    let namespace = deploy_shop("no-traffic");
    apply_release(&namespace, "steps: [{weight: 30, duration: 1s}, {weight: 0, approval: Manual}]");
    deploy_version(&namespace, "VERSION=v2");
    wait_for_phase(&namespace, "Waiting");
    assert!(
        namespace
            .get_jsonpath(RELEASE, "{.status.message}")
            .contains("inconclusive: the canary's errors are not shown to be under 1%")
    );
    assert!(
        namespace
            .run_sluice("canary wait shop --timeout 1s")
            .expect_failure()
            .contains("has not shipped after 1s")
    );
    namespace.send_requests(&format!("{URL} -n 2000"));
    namespace.wait_for_jsonpath(RELEASE, "{.status.release.step}", "1");

    let deadline_patch = r#"{"spec":{"progressDeadlineSeconds":8}}"#;
    for (arguments, reason) in [
        ("set image deployment/shop shop=Not-An-Image".to_owned(), "InvalidImageName"),
        (r#"patch deployment/shop --patch {"spec":{"template":{"spec":{"containers":[{"name":"shop","image":"sluice-shop:0.1.0","command":["shop","crash"]}]}}}}"#.to_owned(), "container shop "),
        (format!("patch deployment/shop --patch {}", deadline_patch.replace("8}", r#"8,"template":{"spec":{"nodeSelector":{"no":"node"}}}}"#)), "0 of 1 canary pods are ready after 8s"),
    ] {
        namespace.run_kubectl(&arguments).expect_success();
        let error = namespace.run_sluice("canary wait shop --timeout 2m").expect_failure();
        assert!(error.contains(reason), "{error}");
    }
    wait_until(|| count_versions(&namespace, "-n 50"), |actual| actual == "v1=50");
}
