//! Tests traffic splitting and promotion of healthy releases.

use std::collections::BTreeSet;

use sluice_tests::wait_until;

use super::{
    CANARY_PODS, RELEASE, URL, apply_release, count_versions, deploy_version, get_events,
    wait_for_phase,
};
use crate::{
    deploy_shop, get_pod_ips, kill_leader, lock_installation_exclusive, lock_installation_shared,
};

#[test]
fn a_single_canary_pod_receives_its_weight_and_no_sticky_user_returns_to_stable() {
    let _installation = lock_installation_shared();
    let namespace = deploy_shop("weights");
    let set_weight = |weight| {
        let audience = "alwaysCanary: [{matches: [{headers: [{name: x-canary, value: always}]}]}]";
        apply_release(
            &namespace,
            &format!(
                "steps: [{{weight: {weight}, approval: Manual}}], sticky: {{key: [{{header: x-user}}]}}, {audience}"
            ),
        );
    };
    let load = namespace.start_load(URL);
    deploy_version(&namespace, "VERSION=v2");
    let mut previous_users = BTreeSet::new();
    // The bounds are 4.5 standard deviations on either side of the mean of 3,000 requests.
    for (weight, expected) in [(1, 6..=54), (10, 226..=374), (50, 1377..=1623)] {
        set_weight(weight);
        namespace.wait_for_jsonpath(
            RELEASE,
            "{.status.phase},{.status.weight}",
            &format!("Waiting,{weight}"),
        );
        if weight == 50 {
            // A weight of 50 needs a second canary pod. The quota prevents its replacement after it
            // is deleted.
            namespace.run_kubectl("create quota pod-limit --hard pods=5").expect_success();
            namespace.wait_for_jsonpath("quota/pod-limit", "{.status.used.pods}", "6");
            namespace
                .run_kubectl(&format!(
                    "delete pod {}",
                    namespace.get_jsonpath(CANARY_PODS, "{.items[0].metadata.name}")
                ))
                .expect_success();
        }
        let status = namespace
            .get_jsonpath(RELEASE, "{.status.weight},{.status.readyStable},{.status.readyCanary}");
        assert_eq!(status, format!("{weight},3,1"));
        for keep_alive_flag in ["", " --keep-alive"] {
            let counts = namespace.send_requests(&format!("{URL} -n 3000{keep_alive_flag}"));
            assert!(expected.contains(&counts.get_count("version", "v2")), "{weight}: {counts:?}");
        }
        let counts = namespace.send_requests(&format!("{URL} -n 1500 --users 500"));
        let users = counts.get_values("users-v2");
        assert!(
            users.is_superset(&previous_users) && users.is_disjoint(&counts.get_values("users-v1")),
            "{weight}: {counts:?}"
        );
        previous_users = users;
    }
    assert_eq!(count_versions(&namespace, "-n 50 -H x-canary:always"), "v2=50");
    let limited_counts =
        namespace.send_requests("http://shop/api -n 30 -H x-canary:always -H x-user:alice");
    assert_eq!(
        limited_counts.format_counts("status"),
        "200=20 429=10",
        "a request forwarded to a peer must be counted once"
    );
    assert_eq!(
        namespace
            .send_requests(&format!("http://{}:7582/", get_pod_ips(&namespace)[0]))
            .format_counts("status"),
        "none=1"
    );
    load.stop_and_assert_no_errors();
}

#[test]
fn a_healthy_release_is_promoted_without_errors_when_the_leader_is_killed_in_each_phase() {
    let _installation = lock_installation_exclusive();
    let namespace = deploy_shop("promote");
    let get_unmanaged_fields = || {
        [("service/shop", "{.spec}"), ("deployment/shop", "{.spec.strategy}{.spec.replicas}")]
            .map(|(object, jsonpath)| namespace.get_jsonpath(object, jsonpath))
    };
    let initial_fields = get_unmanaged_fields();
    apply_release(
        &namespace,
        "steps: [{weight: 30, duration: 8s}, {weight: 50, approval: Manual}]",
    );
    let load = namespace.start_load(URL);

    kill_leader(&namespace);
    wait_until(
        || namespace.run_kubectl("set env deployment/shop VERSION=v2"),
        |output| output.is_success,
    );
    namespace.wait_for_jsonpath(RELEASE, "{.status.phase},{.status.weight}", "Progressing,30");
    kill_leader(&namespace);
    namespace.wait_for_jsonpath(RELEASE, "{.status.phase},{.status.weight}", "Waiting,50");
    kill_leader(&namespace);
    wait_until(|| namespace.run_sluice("canary promote shop"), |output| output.is_success);
    wait_for_phase(&namespace, "Promoting");
    kill_leader(&namespace);
    assert!(
        namespace
            .run_sluice("canary wait shop --timeout 2m")
            .expect_success()
            .ends_with("shop: shipped\n")
    );

    assert_eq!(count_versions(&namespace, "-n 100"), "v2=100");
    namespace.wait_for_jsonpath(CANARY_PODS, "{.items}", "[]");
    load.stop_and_assert_no_errors();
    assert_eq!(
        (namespace.get_jsonpath("deployment/shop", "{.spec.paused}"), get_unmanaged_fields()),
        (String::new(), initial_fields)
    );
    let events = get_events(&namespace);
    assert!(
        events.contains("advancing to step 2 (step 1: canary: 0 of") && events.contains("Promoted"),
        "{events}"
    );
}
