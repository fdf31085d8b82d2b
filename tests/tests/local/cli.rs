//! Tests the `sluice` commands that need no cluster, the documented manifests, and the chart's
//! schema.

use std::process::Command;

use sluice_tests::cluster::read_example;
use sluice_tests::{
    CommandOutput, allocate_address, create_command, format_manifest, get_repository_path,
    read_code_blocks, run_command,
};

fn run_check(manifests: &str) -> CommandOutput {
    run_command(create_command("sluice").args(["check", "-"]), manifests)
}

#[test]
fn check_accepts_a_bom_crlf_empty_documents_other_kinds_and_lists() {
    let manifests = read_example("policies.yaml");
    let expected = run_check(&manifests).expect_success();
    assert_eq!(expected.matches("is valid").count(), 3);
    let rendered_chart = run_command(
        Command::new("helm").arg("template").arg(get_repository_path("charts/sluice")),
        "",
    )
    .expect_success();
    let indented: Vec<_> =
        manifests.split("---\n").map(|document| document.replace('\n', "\n  ")).collect();
    for variant in [
        format!("\u{feff}{}", manifests.replace('\n', "\r\n")),
        format!("---\n# nothing\n---\n{manifests}---\n"),
        format!("{rendered_chart}---\n{manifests}"),
        format!(
            "apiVersion: v1\nkind: List\nitems:\n- {}",
            indented.join("status: {pods: 3/3}\n- ")
        ),
    ] {
        assert_eq!(run_check(&variant).expect_success(), expected);
    }
}

#[test]
fn check_reports_every_invalid_resource_with_its_field() {
    let errors = run_check(
        &read_example("policies.yaml").replace("limit: 20", "limit: -1").replace("ttl:", "tll:"),
    )
    .expect_failure();
    assert!(errors.contains("document 1 (RateLimit shop): spec.rules[0].limit"), "{errors}");
    assert!(errors.contains("document 2 (DistributedLock orders): spec.tll"), "{errors}");
}

#[test]
fn the_manifests_in_the_documentation_are_valid() {
    let pages =
        std::fs::read_dir(get_repository_path("docs")).unwrap().map(|entry| entry.unwrap().path());
    let mut valid_count = 0;
    for page in pages.chain([get_repository_path("README.md")]) {
        let blocks = read_code_blocks(page.to_str().unwrap(), "yaml");
        for block in blocks.iter().filter(|block| block.contains("apiVersion: sluice.dev")) {
            valid_count += run_check(block).expect_success().matches("is valid").count();
        }
    }
    assert!(valid_count >= 4, "found {valid_count} manifests, expected at least 4");
}

#[test]
fn explain_reports_which_rules_apply_to_a_request_and_why() {
    let lock_spec = "routes: [{name: buy, matches: [{method: POST, path: {type: Template, value: '/api/{sku}'}}], key: [{pathParam: sku}]}, {name: fallback}]";
    let manifests =
        read_example("policies.yaml") + &format_manifest("DistributedLock", "items", lock_spec);
    let run_explain = |arguments: &str| {
        let stdout = run_command(
            create_command("sluice")
                .args(["explain", "-f", "-", "-o", "json"])
                .args(arguments.split(' ')),
            &manifests,
        )
        .expect_success();
        let rows: Vec<serde_json::Value> = serde_json::from_str(&stdout).unwrap();
        let format_row = |row: &serde_json::Value| {
            format!("{} {} {}\n", row["part"], row["applies"], row["why"]).replace(['"', '\\'], "")
        };
        rows.iter().map(format_row).collect::<String>()
    };
    let expected = "\
per-user true costs 1 of 20 per 1h (TokenBucket), Global, for key [alice]
 false the resource has no routes
alwaysCanary[0] true routed to canary during a release
buy true holds key [Lamp] for Write, waiting up to 5s
fallback false the route buy matches first
";
    assert_eq!(run_explain("POST /API//%4camp -H x-user:alice -H x-canary:always"), expected);
    let unmatched_output = run_explain("/api/lamp");
    for line in [
        "the shared bucket, because the request has no header x-user",
        "buy false matches[0].method differs",
        "steps true routed at random by weight",
    ] {
        assert!(unmatched_output.contains(line), "{unmatched_output}");
    }
}

#[test]
fn explain_fails_on_an_invalid_resource_and_names_its_field() {
    let manifests = read_example("policies.yaml").replace("limit: 20", "limit: 0");
    let error =
        run_command(create_command("sluice").args(["explain", "-f", "-", "/api"]), manifests)
            .expect_failure();
    assert!(error.contains("RateLimit shop: spec.rules[0].limit"), "{error}");
}

#[test]
fn completions_list_the_commands_and_an_unreachable_cluster_is_reported() {
    for shell in ["bash", "zsh", "fish"] {
        assert!(
            run_command(create_command("sluice").args(["completion", shell]), "")
                .expect_success()
                .contains("networkpolicy")
        );
    }
    let server = format!("http://{}", allocate_address());
    let kubeconfig = format!(
        "---\n{{clusters: [{{name: a, cluster: {{server: '{server}'}}}}], contexts: [{{name: a, context: {{cluster: a}}}}], current-context: a}}"
    );
    let error = run_command(
        create_command("sluice").env_clear().args(["status", "--kubeconfig", "/dev/stdin"]),
        kubeconfig,
    )
    .expect_failure();
    assert!(error.starts_with("error: cannot reach the cluster: Connection refused"), "{error}");
}

#[test]
fn the_chart_rejects_unknown_and_unsupported_values() {
    for (value, field) in [
        ("redis.lock.nodes=5", "lock"),
        ("redis.locks.nodes=10", "nodes"),
        ("capture=iptables", "capture"),
    ] {
        let mut helm = Command::new("helm");
        let error = run_command(
            helm.arg("template").arg(get_repository_path("charts/sluice")).args(["--set", value]),
            "",
        )
        .expect_failure();
        assert!(error.contains("schema") && error.contains(field), "{error}");
    }
}

#[test]
fn stock_times_out_if_the_sidecar_never_responds() {
    let listener = std::net::TcpListener::bind(allocate_address()).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let mut command = create_command("sluice");
    command.args(["stock", "show", "sale", "units", "lamp", "--url", &url]);
    let stderr = run_command(&mut command, "").expect_failure();
    assert!(stderr.contains("no response within 10s"), "{stderr}");
}
