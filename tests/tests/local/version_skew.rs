//! Tests a sidecar against an operator of a newer version.

use serde_json::{Value, json};
use sluice_tests::{MockUpstream, PodSidecar, wait_until};

use crate::format_rate_limit;

#[test]
fn a_sidecar_reports_an_unknown_field_from_a_newer_operator_and_keeps_serving() {
    let upstream = MockUpstream::start_echo("app");
    let pod = PodSidecar::start(upstream.address);
    let format_limit = |extra_fields| {
        format_rate_limit(&format!("rules: [{{name: a, limit: 2, window: 1h, {extra_fields}}}]"))
    };
    pod.push_snapshot(&format_limit(""), &Value::Null);
    assert_eq!(pod.build_request("GET /").send().status, 200);

    let acks = pod.push_snapshot(&format_limit("jitter: 5"), &Value::Null);
    assert!(
        acks[0]["rejected"]
            .as_str()
            .is_some_and(|reason| reason.starts_with("spec.rules[0].jitter: unknown field")),
        "{acks}"
    );
    pod.send_message(json!({ "somethingNew": { "password": "hunter2" } }));
    let log = wait_until(|| pod.process.read_log(), |log| log.contains("skipping a line"));
    assert!(!log.contains("hunter2") && pod.get_received_messages("hello").len() == 1);
    assert_eq!([(); 2].map(|()| pod.build_request("GET /").send().status), [200, 429]);
    assert_eq!(
        pod.push_snapshot(&format_limit("burst: 2"), &Value::Null)[0]["rejected"],
        Value::Null
    );
}
