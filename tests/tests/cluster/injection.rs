//! Tests sidecar injection into different kinds of pod.

use std::process::Command;

use sluice_tests::cluster::Namespace;
use sluice_tests::{format_manifest, run_command, wait_until};

use crate::{format_catch_all_limit, lock_installation_shared};

const RESTRICTED_SECURITY_CONTEXT: &str = "{runAsNonRoot: true, allowPrivilegeEscalation: false, \
                          capabilities: {drop: [ALL]}, seccompProfile: {type: RuntimeDefault}}";

#[test]
fn a_chart_from_helm_create_is_rate_limited_under_pod_security_restricted() {
    let _installation = lock_installation_shared();
    let namespace = Namespace::create("restricted", "restricted");
    let directory = tempfile::tempdir().unwrap();
    run_command(Command::new("helm").args(["create", "web"]).current_dir(&directory), "")
        .expect_success();
    let values = format!(
        "{{replicaCount: 2, image: {{repository: sluice-shop, tag: 0.1.0}}, service: {{port: 8080}}, \
         podLabels: {{sluice.dev/inject: 'true'}}, securityContext: {RESTRICTED_SECURITY_CONTEXT}}}"
    );
    std::fs::write(directory.path().join("values.yaml"), values).unwrap();
    namespace
        .apply_manifests(&format_catch_all_limit("app.kubernetes.io/name: web", 10))
        .expect_success();
    let path = directory.path().display();
    namespace
        .run_helm(&format!(
            "install web {path}/web --values {path}/values.yaml --wait --timeout 2m"
        ))
        .expect_success();

    // The probes, which request `/` on the same port, have consumed none of the 10 tokens.
    namespace.wait_until_applied("ratelimit/everything", 2);
    namespace.wait_for_jsonpath("pod/visitor", "{.status.phase}", "Running");
    let first_counts = wait_until(
        || namespace.send_requests("http://web:8080/"),
        |counts| counts.format_counts("status") != "none=1",
    );
    assert_eq!(first_counts.format_counts("status"), "200=1");
    assert_eq!(
        namespace.send_requests("http://web:8080/ -n 30").format_counts("status"),
        "200=9 429=21"
    );
    namespace.run_kubectl("scale deployment/web --replicas 3").expect_success();
    namespace.wait_for_jsonpath("deployment/web", "{.status.readyReplicas}", "3");

    let numeric_port_patch = r#"[{"op":"replace","path":"/spec/ports/0/targetPort","value":8080}]"#;
    namespace
        .run_kubectl(&format!("patch service/web --type json --patch {numeric_port_patch}"))
        .expect_success();
    let expected_message =
        "Service web reaches port 8080 without the sidecar; set targetPort: http";
    namespace.wait_for_jsonpath(
        "ratelimit/everything",
        "{.status.conditions[0].message}",
        expected_message,
    );
}

#[test]
fn a_job_acquires_a_new_lock_with_its_first_request_and_completes() {
    let _installation = lock_installation_shared();
    let namespace = Namespace::create("job", "restricted");
    // A `maxTTL` of 1 h shows that nodes which were never used skip the recovery delay.
    namespace
        .apply_manifests(&format_manifest("DistributedLock", "nightly", "selector: {}, ttl: 1h"))
        .expect_success();
    let job = format!(
        "{{apiVersion: batch/v1, kind: Job, metadata: {{name: job}}, spec: {{backoffLimit: 0, template: {{
           metadata: {{labels: {{sluice.dev/inject: 'true'}}}},
           spec: {{restartPolicy: Never, containers: [{{
             name: job, image: 'sluice-shop:0.1.0', securityContext: {RESTRICTED_SECURITY_CONTEXT},
             command: [shop, visit, -X, POST, '$(SLUICE_URL)/v1/locks/nightly/acquire']}}]}}}}}}}}"
    );
    namespace.apply_manifests(&format!("---\n{job}")).expect_success();
    namespace.wait_for_jsonpath("job/job", "{.status.succeeded}", "1");
    assert_eq!(
        namespace.run_kubectl("logs job/job --container job").expect_success(),
        "status  200=1\n"
    );
    namespace.wait_for_jsonpath("distributedlock/nightly", "{.status.initialised}", "true");
}
