//! The programs under test: the release builds in `target/static`, and the example service.

use std::net::SocketAddr;
use std::process::Command;

use sluice_tests::cluster::{Namespace, read_example};
use sluice_tests::{Sidecar, get_repository_path};

/// Starts the sidecar of the image in standalone mode.
pub fn start_sidecar(manifests: &str, upstream: SocketAddr) -> Sidecar {
    let command = Command::new(get_repository_path("target/static/sluice-sidecar"));
    Sidecar::start_with_command(command, manifests, upstream)
}

/// Deploys `examples/shop` in a new namespace, and waits until its three pods enforce the policies.
pub fn deploy_shop(namespace: &'static str) -> Namespace {
    let shop = Namespace::create(namespace, "privileged");
    shop.apply_manifests(&(read_example("app.yaml") + "---\n" + &read_example("policies.yaml")))
        .expect_success();
    shop.wait_until_applied("ratelimit/shop", 3);
    shop.wait_until_served("http://shop/", 3);
    shop
}
