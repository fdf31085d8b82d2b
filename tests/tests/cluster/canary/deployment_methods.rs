//! Tests releases that are deployed with `kubectl` and with Helm.

use sluice_tests::cluster::{Namespace, read_example};
use sluice_tests::{get_repository_path, wait_until};

use super::{RELEASE, URL, apply_release, count_versions, wait_for_phase};
use crate::{deploy_shop, lock_installation_shared};

#[test]
fn no_kubectl_write_method_rolls_out_an_unpromoted_template() {
    let _installation = lock_installation_shared();
    let namespace = deploy_shop("kubectl");
    apply_release(&namespace, "steps: [{weight: 0, approval: Manual}]");
    let load = namespace.start_load(URL);
    for (index, subcommand) in
        ["apply", "apply --server-side --force-conflicts", "replace"].into_iter().enumerate()
    {
        let app_manifest =
            read_example("app.yaml").replace("value: v1", &format!("value: new-{index}"));
        let app_manifest = app_manifest.replace("  replicas: 3", "  replicas: 3\n  paused: false");
        // The first write has a new template, and the second repeats it.
        for _ in 0..2 {
            let output = namespace
                .run_kubectl_with_stdin(subcommand, app_manifest.split("---").next().unwrap());
            assert!(
                output.stderr.contains("paused until its CanaryRelease promotes"),
                "{subcommand}: {output:?}"
            );
        }
        namespace.run_kubectl("rollout resume deployment/shop").expect_success();
        assert_eq!(
            namespace.get_jsonpath("deployment/shop", "{.spec.paused}"),
            "true",
            "{subcommand}"
        );
    }
    wait_for_phase(&namespace, "Waiting");
    assert_eq!(
        namespace
            .get_jsonpath("replicasets --selector !sluice.dev/canary", "{.items[*].spec.replicas}"),
        "3"
    );
    assert_eq!(load.stop_and_assert_no_errors().get_values("version"), ["v1".to_owned()].into());
}

#[test]
fn a_helm_upgrade_waits_for_its_release_fails_when_it_aborts_and_can_be_rolled_back() {
    let _installation = lock_installation_shared();
    let namespace = Namespace::create("helm", "privileged");
    let deploy_chart = |subcommand: &str, values: &str| {
        let steps = "release.steps[0].weight=50,release.steps[0].duration=1s";
        namespace.run_helm(&format!(
            "{subcommand} shop {} --timeout 2m --set {steps},{values}",
            get_repository_path("examples/chart").display()
        ))
    };
    let wait_for_single_version = |version: &str| {
        wait_until(
            || count_versions(&namespace, "-n 50"),
            |actual| *actual == format!("{version}=50"),
        )
    };
    deploy_chart("install", "keepConfig=false").expect_success();
    namespace.wait_until_served(URL, 2);
    let load = namespace.start_load(URL);

    let failing_values = "config.VERSION=bad,config.FAIL_PERCENT=100";
    assert!(
        deploy_chart("upgrade", failing_values)
            .expect_failure()
            .contains("post-upgrade hooks failed")
    );
    assert!(
        namespace
            .run_kubectl("logs job/shop-wait")
            .expect_success()
            .contains("shop was aborted: the canary fail")
    );
    wait_for_single_version("v1");
    namespace.wait_for_jsonpath(RELEASE, "{.status.conditions[1].reason}", "StableConfigMissing");
    namespace.run_helm("rollback shop 1").expect_success();
    namespace.wait_for_jsonpath(
        RELEASE,
        "{.status.outcome},{.status.conditions[1].reason}",
        "Shipped,Healthy",
    );

    deploy_chart("upgrade", &format!("{failing_values},release.onAbort=Revert")).expect_failure();
    wait_for_phase(&namespace, "Stable");
    assert!(load.stop().get_count("status", "500") <= 40);

    let load = namespace.start_load(URL);
    deploy_chart("upgrade", "config.VERSION=v2").expect_success();
    assert_eq!(count_versions(&namespace, "-n 50"), "v2=50");
    namespace.run_helm("rollback shop 1").expect_success();
    wait_for_single_version("v1");
    load.stop_and_assert_no_errors();
}
