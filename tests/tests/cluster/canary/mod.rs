//! Tests canary releases under load.

mod analysis;
mod deployment_methods;
mod invalid_releases;
mod lifecycle;
mod traffic;

use sluice_tests::cluster::Namespace;
use sluice_tests::{format_manifest, wait_until};

const RELEASE: &str = "canaryrelease/shop";
const CANARY_PODS: &str = "pods --selector sluice.dev/canary";
const URL: &str = "http://shop/";

/// Replaces the shop's `CanaryRelease` with one that has the fields in `spec`.
fn apply_release(namespace: &Namespace, spec: &str) {
    namespace
        .apply_manifests(&format_manifest(
            "CanaryRelease",
            "shop",
            &format!("targetRef: {{name: shop}}, {spec}"),
        ))
        .expect_success();
}

/// Sets `env_vars` in the Deployment, and waits until the release has observed that generation.
fn deploy_version(namespace: &Namespace, env_vars: &str) {
    namespace.run_kubectl(&format!("set env deployment/shop {env_vars}")).expect_success();
    let generation =
        namespace.get_jsonpath("deployment/shop", "{.metadata.generation}").parse::<u32>().unwrap();
    wait_until(
        || namespace.get_jsonpath(RELEASE, "{.status.targetGeneration}").parse().ok(),
        |actual| *actual >= Some(generation),
    );
}

#[track_caller]
fn wait_for_phase(namespace: &Namespace, phase: &str) {
    namespace.wait_for_jsonpath(RELEASE, "{.status.phase}", phase);
}

fn count_versions(namespace: &Namespace, arguments: &str) -> String {
    namespace.send_requests(&format!("{URL} {arguments}")).format_counts("version")
}

fn get_events(namespace: &Namespace) -> String {
    namespace.run_kubectl("events --for canaryrelease/shop").expect_success()
}
