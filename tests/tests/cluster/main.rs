//! The cluster suite, which installs the chart with Helm and drives it through `kubectl`.

mod canary;
mod cli_and_monitoring;
mod injection;
mod ledger;
mod locks;
mod outage;
mod policy;
mod tenant_isolation;

use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};
use sluice_tests::cluster::{Namespace, OPERATOR_PODS, read_example};
use sluice_tests::{format_manifest, wait_until};

/// A test that stops a component of the installation takes the write lock, and so runs alone.
static INSTALLATION_LOCK: RwLock<()> = RwLock::new(());

fn lock_installation_shared() -> RwLockReadGuard<'static, ()> {
    INSTALLATION_LOCK.read()
}

fn lock_installation_exclusive() -> RwLockWriteGuard<'static, ()> {
    INSTALLATION_LOCK.write()
}

/// Force-deletes the operator's leader pod, and waits until the webhooks respond.
fn kill_leader(namespace: &Namespace) {
    let is_running = |holder: &String| {
        namespace
            .get_jsonpath(OPERATOR_PODS, "{.items[*].metadata.name}")
            .split(' ')
            .any(|pod| holder.starts_with(pod))
    };
    let holder = wait_until(
        || {
            namespace
                .get_jsonpath("lease/sluice --namespace sluice-system", "{.spec.holderIdentity}")
        },
        is_running,
    );
    let pod = holder.split('_').next().unwrap();
    namespace
        .run_kubectl(&format!(
            "delete pod {pod} --namespace sluice-system --force --grace-period 0"
        ))
        .expect_success();
    wait_until(
        || namespace.run_kubectl("annotate --dry-run=server ratelimit/shop a=b"),
        |output| output.is_success,
    );
}

/// Adds a container named `tools` to the pods in `app_manifest`. It has a shell and `redis-cli`,
/// and can signal the sidecar.
fn add_tools_container(namespace: &Namespace, app_manifest: &str) -> String {
    let image = namespace.get_jsonpath(
        "deployment/sluice-limits --namespace sluice-system",
        "{.spec.template.spec.containers[0].image}",
    );
    let tools_container = format!(
        "      - {{name: tools, image: '{image}', command: [sh], stdin: true, securityContext: {{runAsUser: 65532, runAsGroup: 65532}}}}\n---"
    );
    let pod_settings = "      shareProcessNamespace: true\n      terminationGracePeriodSeconds: 10\n      containers:";
    app_manifest.replacen("---", &tools_container, 1).replace("      containers:", pod_settings)
}

/// Deploys `examples/shop` in the new namespace `name`. It has three replicas, an unnamed port, a
/// numeric `targetPort`, and one resource of each kind.
fn deploy_shop(name: &'static str) -> Namespace {
    deploy_edited_shop(name, |_, app_manifest| app_manifest.to_owned())
}

/// Deploys `examples/shop` with `edit_manifest` applied to the manifest of its Deployment and
/// Service.
fn deploy_edited_shop(
    name: &'static str,
    edit_manifest: impl FnOnce(&Namespace, &str) -> String,
) -> Namespace {
    let namespace = Namespace::create(name, "privileged");
    namespace
        .apply_manifests(&edit_manifest(&namespace, &read_example("app.yaml")))
        .expect_success();
    namespace.apply_manifests(&read_example("policies.yaml")).expect_success();
    for resource in ["ratelimit/shop", "distributedlock/orders", "canaryrelease/shop"] {
        namespace.wait_until_applied(resource, 3);
    }
    namespace.wait_until_served("http://shop/", 3);
    namespace
}

fn get_pod_ips(namespace: &Namespace) -> Vec<String> {
    let ips = namespace.get_jsonpath("pods --selector app=shop", "{.items[*].status.podIP}");
    ips.split(' ').map(str::to_owned).collect()
}

/// Formats a `RateLimit` named `everything`, which matches every request and admits `limit` per
/// hour.
fn format_catch_all_limit(selector: &str, limit: u32) -> String {
    let rules = format!("[{{name: all, limit: {limit}, window: 1h}}]");
    let spec = format!("selector: {{matchLabels: {{{selector}}}}}, rules: {rules}");
    format_manifest("RateLimit", "everything", &spec)
}
