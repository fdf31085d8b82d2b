//! Tests canary releases without a cluster.

mod analysis;
mod peer_forwarding;
mod routing;

use sluice_tests::{MockUpstream, Sidecar, TestRequest, create_command, format_manifest};

fn format_release(spec: &str) -> String {
    format_manifest("CanaryRelease", "shop", spec)
}

fn start_sidecar(manifests: &str, stable: &MockUpstream, canary: &MockUpstream) -> Sidecar {
    let mut command = create_command("sluice-sidecar");
    command.arg(format!("--canary-upstream={}", canary.address));
    Sidecar::start_with_command(command, manifests, stable.address)
}

/// Sends `request`, and returns the name of the upstream that served it. Asserts that the
/// `sluice-track` header had the same name.
fn get_serving_track(request: TestRequest) -> String {
    let echo = request.send().parse_json();
    assert_eq!(echo["headers"]["sluice-track"], echo["app"]);
    echo["app"].as_str().unwrap().to_owned()
}
