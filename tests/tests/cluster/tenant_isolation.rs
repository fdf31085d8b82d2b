//! Tests isolation between tenants. Each test acts as a pod or a user with only its own
//! permissions.

use std::net::SocketAddr;
use std::process::Command;

use serde_json::{Value, json};
use sluice_tests::cluster::{Namespace, OPERATOR_PODS, PolicyStream, read_example};
use sluice_tests::{
    Process, RUNTIME, allocate_address, format_manifest, format_secret, wait_until,
};

use crate::{
    add_tools_container, deploy_edited_shop, deploy_shop, get_pod_ips, lock_installation_shared,
};

/// Forwards a local address to the operator's policy port until the returned process is dropped.
fn forward_operator_port() -> (Process, SocketAddr) {
    let address = allocate_address();
    let arguments = format!(
        "port-forward --namespace sluice-system service/sluice --address {} {}:8444",
        address.ip(),
        address.port()
    );
    let process = Process::spawn(Command::new("kubectl").args(arguments.split(' ')));
    wait_until(|| process.read_log(), |log| log.contains("Forwarding from"));
    (process, address)
}

/// Opens a policy stream with a token from `kubectl create token` and `token_flags`. Returns the
/// operator's first message, the stream and the port-forward process.
fn open_policy_stream(namespace: &Namespace, token_flags: &str) -> (Value, PolicyStream, Process) {
    let token =
        namespace.run_kubectl(&format!("create token default {token_flags}")).expect_success();
    let (port_forward, operator) = forward_operator_port();
    let connector = namespace.create_operator_connector();
    let mut stream =
        RUNTIME.block_on(PolicyStream::connect(operator, &connector, token.trim())).unwrap();
    (RUNTIME.block_on(stream.receive()).unwrap(), stream, port_forward)
}

fn format_pod_token_flags(name: &str) -> String {
    format!("--audience sluice.dev/policy --bound-object-kind Pod --bound-object-name {name}")
}

#[test]
fn a_pod_receives_no_policy_of_other_pods_and_cannot_abort_a_release_by_copying_its_labels() {
    let _installation = lock_installation_shared();
    let namespace = deploy_shop("copied-labels");
    let pod = namespace.get_jsonpath("pods --selector app=shop", "{.items[0].metadata.name}");
    for (token_flags, expected_reason) in [
        (
            format_pod_token_flags(&pod).replace("--audience sluice.dev/policy ", ""),
            "not valid for the audience",
        ),
        ("--audience sluice.dev/policy".to_owned(), "not bound to a pod"),
        (format_pod_token_flags("visitor"), "not yet known"),
    ] {
        let (first_message, ..) = open_policy_stream(&namespace, &token_flags);
        assert!(
            first_message["refused"]
                .as_str()
                .is_some_and(|reason| reason.contains(expected_reason)),
            "{first_message}"
        );
    }

    namespace.run_kubectl("set env deployment/shop VERSION=v2").expect_success();
    namespace.wait_for_jsonpath("canaryrelease/shop", "{.status.phase}", "Waiting");
    let release_id = namespace.get_jsonpath("canaryrelease/shop", "{.status.release.id}");
    let template_hash =
        namespace.get_jsonpath(&format!("pod/{pod}"), "{.metadata.labels.pod-template-hash}");
    let metadata = format!(
        "{{name: visitor, labels: {{sluice.dev/inject: 'true', pod-template-hash: '{template_hash}'}}}}"
    );
    namespace
        .apply_manifests(
            &read_example("load-generator.yaml")
                .replace("{name: visitor}", &metadata.replace("visitor", "unselected")),
        )
        .expect_success();
    namespace.wait_for_jsonpath("pod/unselected", "{.status.phase}", "Running");
    let (first_message, mut stream, _port_forward) =
        open_policy_stream(&namespace, &format_pod_token_flags("unselected"));
    assert_eq!(first_message["snapshot"]["resources"], json!([]));

    // From a pod of the release, this batch would abort the release immediately.
    let failed_users: Vec<u64> = (0..64).collect();
    let outcomes = json!({ "outcomes": { "release": release_id, "weight": 10, "drawn": [{}, { "requests": 64, "errors": 64 }], "failed": failed_users } });
    RUNTIME.block_on(stream.send(&outcomes)).unwrap();
    namespace.send_requests("http://shop/ -n 300");
    wait_until(
        || namespace.get_jsonpath("canaryrelease/shop", "{.status.evidence.canary.requests}"),
        |actual| !matches!(&**actual, "" | "0"),
    );
    assert_eq!(
        namespace
            .get_jsonpath("canaryrelease/shop", "{.status.phase},{.status.evidence.canary.errors}"),
        "Waiting,0"
    );
    for port in [7580, 7582] {
        let url = format!("http://{}:{port}/v1/locks", get_pod_ips(&namespace)[0]);
        assert_eq!(
            namespace
                .run_kubectl(&format!("exec unselected --container visitor -- shop visit {url}"))
                .expect_success()
                .lines()
                .next(),
            Some("status  none=1")
        );
    }
    let (_, mut member_stream, _port_forward) =
        open_policy_stream(&namespace, &format_pod_token_flags(&pod));
    RUNTIME.block_on(member_stream.send(&outcomes)).unwrap();
    namespace.wait_for_jsonpath("canaryrelease/shop", "{.status.phase}", "Aborted");
}

#[test]
fn the_redis_user_of_a_namespace_can_access_only_its_keys_and_its_password_is_never_exposed() {
    let _installation = lock_installation_shared();
    let namespace = deploy_edited_shop("tenant", add_tools_container);
    let pod = namespace.get_jsonpath("pods --selector app=shop", "{.items[0].metadata.name}");
    let (first_message, ..) = open_policy_stream(&namespace, &format_pod_token_flags(&pod));
    let defaults = &first_message["snapshot"]["defaults"];
    for url in [&defaults["limitRedis"], &defaults["lockNodes"][0]].map(|url| url.as_str().unwrap())
    {
        let run_redis_command = |command: &str| {
            namespace
                .run_shell(
                    &pod,
                    "tools",
                    &format!("redis-cli --no-auth-warning -u '{url}' {command}"),
                )
                .stdout
        };
        assert_eq!(run_redis_command("SET sluice:v1:tenant:own 1"), "OK\n");
        for command in [
            "MGET sluice:v1:other:own",
            "SET sluice:v1:tenant-b:own 1",
            "PUBLISH sluice:v1:other:channel 1",
            "EVAL \"return redis.call('DEL', 'sluice:v1:other:own')\" 0",
            "KEYS '*'",
            "SCAN 0",
            "FLUSHALL",
            "SCRIPT FLUSH",
            "ACL LIST",
            "CONFIG GET '*'",
        ] {
            let reply = run_redis_command(command);
            assert!(
                reply.contains("NOPERM") || reply.contains("ACL failure"),
                "{command}: {reply}"
            );
        }
        let (credentials, server) = url.split_once('@').unwrap();
        assert!(
            namespace
                .run_shell(&pod, "tools", &format!("redis-cli -u 'redis://{server}' PING"))
                .stdout
                .contains("NOAUTH")
        );

        let password = credentials.rsplit(':').next().unwrap();
        let operator_log_arguments =
            format!("logs {} --tail -1", OPERATOR_PODS.trim_start_matches("pods "));
        let metrics_arguments =
            format!("get --raw /api/v1/namespaces/tenant/pods/{pod}:7581/proxy/metrics");
        for arguments in [
            &*operator_log_arguments,
            &metrics_arguments,
            &format!("logs {pod} --container sluice"),
            "get sluice,pods,events --output json",
        ] {
            assert!(
                !namespace.run_kubectl(arguments).expect_success().contains(password),
                "{arguments}"
            );
        }
    }
}

#[test]
fn a_user_cannot_reference_a_secret_or_a_deployment_without_permission() {
    let _installation = lock_installation_shared();
    let namespace = Namespace::create("permissions", "restricted");
    let grant_role = |name: &str, rule_flags: &str| {
        namespace.run_kubectl(&format!("create role {name} {rule_flags}")).expect_success();
        namespace
            .run_kubectl(&format!("create rolebinding {name} --role {name} --user alice"))
            .expect_success();
    };
    grant_role("sluice", "--verb get,create,patch --resource ratelimits,canaryreleases");
    namespace.apply_manifests(&format_secret("beta", &json!({ "password": "p" }))).expect_success();
    let redis_set =
        "{name: a, redis: {url: 'redis://users', passwordSecretRef: {name: beta, key: password}}}";
    let spec = format!(
        "targetRef: {{name: shop}}, steps: [{{weight: 1, duration: 1s}}], alwaysCanary: [{{key: [{{query: a}}], inRedisSet: {redis_set}}}]"
    );
    let apply_as_alice = || {
        namespace.run_kubectl_with_stdin(
            "apply --as alice",
            &format_manifest("CanaryRelease", "shop", &spec),
        )
    };

    let expected_error =
        "spec.alwaysCanary[0].inRedisSet.redis.passwordSecretRef: you may not read the Secret beta";
    wait_until(apply_as_alice, |output| output.stderr.contains(expected_error));
    grant_role("secret", "--verb get --resource secrets --resource-name beta");
    wait_until(apply_as_alice, |output| {
        output.stderr.contains("spec.targetRef: you may not update the Deployment shop")
    });
    grant_role("deployment", "--verb update --resource deployments --resource-name shop");
    wait_until(apply_as_alice, |output| output.is_success);

    namespace.run_kubectl("delete rolebinding/deployment").expect_success();
    let annotate_as_alice = |annotation: &str| {
        namespace.run_kubectl(&format!(
            "annotate --as alice --dry-run=server canaryrelease/shop {annotation}"
        ))
    };
    wait_until(
        || annotate_as_alice("sluice.dev/promote=1"),
        |output| output.stderr.contains("you may not update the Deployment"),
    );
    annotate_as_alice("team=shop").expect_success();
}
