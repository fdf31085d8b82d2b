//! Tests the delivery of limits and locks from `kubectl apply` to the pods.

use sluice_tests::cluster::read_example;
use sluice_tests::{JwtSigner, format_secret, read_code_blocks, wait_until};

use crate::{deploy_shop, format_catch_all_limit, get_pod_ips, lock_installation_shared};

#[test]
fn a_limit_of_20_admits_exactly_20_across_the_pods_and_probes_bypass_it() {
    let _installation = lock_installation_shared();
    let namespace = deploy_shop("limit");
    let alice_counts = namespace.send_requests("http://shop/api -n 100 -c 16 -H x-user:alice");
    assert_eq!(alice_counts.format_counts("status"), "200=20 429=80");
    assert!(alice_counts.count_distinct("pod") > 1, "{alice_counts:?}");
    assert_eq!(
        namespace.send_requests("http://shop/api -n 5 -H x-user:bob").format_counts("status"),
        "200=5"
    );
    let pod_ip_request = format!("http://{}:8080/api -H x-user:alice", get_pod_ips(&namespace)[0]);
    assert_eq!(
        namespace.send_requests(&pod_ip_request).format_counts("status"),
        "429=1",
        "the limit must also apply to requests to the pod IP"
    );

    // While every request is rejected, a new pod becomes ready only if its probes bypass the rule.
    namespace.apply_manifests(&format_catch_all_limit("app: shop", 1)).expect_success();
    namespace.wait_until_applied("ratelimit/everything", 3);
    let spoofed_probe = "http://shop/healthz -n 10 -H user-agent:kube-probe/1.34";
    assert_eq!(namespace.send_requests(spoofed_probe).format_counts("status"), "200=1 429=9");
    namespace.run_kubectl("scale deployment/shop --replicas 4").expect_success();
    namespace.wait_for_jsonpath("deployment/shop", "{.status.readyReplicas}", "4");
    let restart_counts = namespace.get_jsonpath(
        "pods --selector app=shop",
        "{.items[*].status.containerStatuses[0].restartCount}",
    );
    assert_eq!(restart_counts, "0 0 0 0");

    namespace.run_kubectl("delete ratelimit/everything").expect_success();
    wait_until(
        || namespace.send_requests("http://shop/ -n 40").format_counts("status"),
        |actual| actual == "200=40",
    );
}

#[test]
fn one_of_two_pods_that_contend_for_a_lock_acquires_it() {
    let _installation = lock_installation_shared();
    let namespace = deploy_shop("lock");
    let ips = get_pod_ips(&namespace);
    let send_purchases = |skus: [&str; 2]| {
        let format_url =
            |index: usize| format!("http://{}:8080/items/{}/buy", ips[index], skus[index]);
        namespace
            .send_requests(&format!("{} {} -n 2 -X POST", format_url(0), format_url(1)))
            .format_counts("status")
    };
    for _ in 0..3 {
        assert_eq!(send_purchases(["lamp", "lamp"]), "200=1 409=1");
    }
    assert_eq!(send_purchases(["lamp", "desk"]), "200=2");

    let remote_api_request = format!("http://{}:7580/v1/locks/orders/acquire -X POST", ips[0]);
    assert_eq!(namespace.send_requests(&remote_api_request).format_counts("status"), "none=1");
}

#[test]
fn an_invalid_resource_is_rejected_with_its_field_and_the_active_policy_is_unchanged() {
    let _installation = lock_installation_shared();
    let namespace = deploy_shop("invalid");
    let send_as_alice = |request_count| {
        namespace
            .send_requests(&format!("http://shop/api -n {request_count} -H x-user:alice"))
            .format_counts("status")
    };
    assert_eq!(send_as_alice(15), "200=15");

    for (valid, invalid, field) in [
        ("limit: 20", "limit: 0", "spec.rules[0].limit"),
        ("limit: 20", "limit: 20\n    limt: 20", "spec.rules[0].limt"),
        ("window: 1h", "window: 1d", "spec.rules[0].window"),
        ("window: 1h", "window: 0s", "spec.rules[0].window"),
        ("value: /api", "value: api", "spec.rules[0].matches[0].path.value"),
        ("{header: x-user}", "{header: x-user, cookie: id}", "spec.rules[0].key[0]"),
        ("ttl: 5s", "ttl: 5s\n  maxTTL: 1s", "spec.maxTTL"),
        ("ttl: 5s", "type: ReadWrite", "spec.type"),
        ("weight: 50, duration: 5s", "weight: 50", "spec.steps[1].duration"),
        ("kind: Deployment, name: shop", "name: other", "spec.targetRef"),
    ] {
        let error = namespace
            .apply_manifests(&read_example("policies.yaml").replace(valid, invalid))
            .expect_failure();
        assert!(error.contains(field), "{invalid}: {error}");
    }
    assert_eq!(namespace.get_jsonpath("sluice", "{.items[*].metadata.generation}"), "1 1 1");
    assert_eq!(send_as_alice(15), "200=5 429=10");
}

#[test]
fn the_documented_limits_are_applied_and_a_secret_is_read_only_with_its_label() {
    let _installation = lock_installation_shared();
    let namespace = deploy_shop("docs");
    for example in read_code_blocks("docs/rate-limits.md", "yaml") {
        if example.contains("kind: RateLimit") {
            namespace.apply_manifests(&example).expect_success();
        }
    }
    let jwt_secret = format_secret("jwt", &serde_json::json!({ "secret": "s" }));
    namespace.apply_manifests(&jwt_secret.replace("sluice.dev/readable", "other")).expect_success();
    namespace.wait_for_jsonpath("ratelimit/plans", "{.status.conditions[0].reason}", "Rejected");
    assert!(
        namespace
            .get_jsonpath("ratelimit/plans", "{.status.conditions[0].message}")
            .contains("sluice.dev/readable")
    );
    namespace.apply_manifests(&jwt_secret).expect_success();
    for name in ["shop", "plans", "protect", "outbound"] {
        namespace.wait_until_applied(&format!("ratelimit/{name}"), 3);
    }
    let bearer = JwtSigner::with_secret("s")
        .sign_bearer_token(&serde_json::json!({ "tenant": "a", "plan": "free" }));
    let arguments =
        format!("http://shop/?items=300 -n 6 -c 1 -H authorization:{}", bearer.replace(' ', "\t"));
    assert_eq!(namespace.send_requests(&arguments).format_counts("status"), "200=3 402=3");
}

#[test]
fn the_status_reports_an_untrusted_proxy_and_its_fix() {
    let _installation = lock_installation_shared();
    let namespace = deploy_shop("untrusted-proxy");
    let client_ip_limit =
        format_catch_all_limit("app: shop", 100).replace("limit:", "key: [{clientIP: {}}], limit:");
    namespace.apply_manifests(&client_ip_limit).expect_success();
    namespace.wait_until_applied("ratelimit/everything", 3);
    let pod_ip = &get_pod_ips(&namespace)[0];
    for client_number in 1..=3 {
        namespace.send_requests(&format!(
            "http://{pod_ip}:8080/ -H x-forwarded-for:192.0.2.{client_number}"
        ));
    }
    let format_degraded_jsonpath = |field| format!("{{.status.conditions[1].{field}}}");
    namespace.wait_for_jsonpath(
        "ratelimit/everything",
        &format_degraded_jsonpath("reason"),
        "UntrustedProxy",
    );
    let message =
        namespace.get_jsonpath("ratelimit/everything", &format_degraded_jsonpath("message"));
    let proxy_ip = namespace.get_jsonpath("pod/visitor", "{.status.podIP}");
    assert!(message.contains(&proxy_ip) && message.contains("trustedProxies"), "{message}");

    namespace
        .apply_manifests(
            &client_ip_limit.replace("rules:", &format!("trustedProxies: [{proxy_ip}], rules:")),
        )
        .expect_success();
    namespace.wait_for_jsonpath(
        "ratelimit/everything",
        &format_degraded_jsonpath("reason"),
        "Healthy",
    );
}
