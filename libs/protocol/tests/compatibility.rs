//! Checks the serialised forms of the stream and the pod configuration against those that were
//! recorded from a released version.

use serde_json::json;
use sluice_protocol::condition::ConditionReason;
use sluice_protocol::pod_config::PodConfig;
use sluice_protocol::stream::{
    Acknowledgement, OperatorMessage, ResourceConfig, SidecarMessage, Snapshot,
};
use sluice_test_support::fixture::{assert_round_trip, read_json};

#[test]
fn recorded_stream_messages_keep_every_field() {
    assert_round_trip::<Vec<OperatorMessage>>(&read_json("from-operator.json"), "from-operator");
    assert_round_trip::<Vec<SidecarMessage>>(&read_json("from-sidecar.json"), "from-sidecar");
}

#[test]
fn a_recorded_pod_keeps_its_configuration_and_its_saved_policy() {
    assert_round_trip::<PodConfig>(&read_json("wiring.json"), "wiring");
    assert_round_trip::<Snapshot>(&read_json("saved-policy.json"), "saved-policy");
}

#[test]
fn a_resource_is_encoded_with_the_fields_of_every_kind() {
    let resource: ResourceConfig = serde_json::from_value(json!({
        "kind": "RateLimit",
        "namespace": "a",
        "name": "b",
        "revision": { "uid": "c", "generation": 1, "decision": 2 },
        "spec": {},
        "readyPods": 3,
    }))
    .unwrap();
    assert_eq!(resource.as_rate_limit().unwrap().ready_pods, 3);
    let expected = concat!(
        r#"{"kind":"RateLimit","namespace":"a","name":"b","#,
        r#""revision":{"uid":"c","generation":1,"decision":2},"spec":{},"secrets":{},"#,
        r#""readyPods":3,"unused":false,"nodeHistory":[],"marks":{},"split":null}"#,
    );
    assert_eq!(serde_json::to_string(&resource).unwrap(), expected);
}

#[test]
fn an_acknowledgement_is_encoded_with_null_reports_and_without_empty_checkpoints() {
    let expected = concat!(
        r#"{"revision":{"uid":"","generation":0,"decision":0},"#,
        r#""rejected":null,"trouble":null,"lock":null,"trial":null}"#,
    );
    assert_eq!(serde_json::to_string(&Acknowledgement::default()).unwrap(), expected);
}

#[test]
fn an_acknowledgement_from_a_newer_version_is_decoded() {
    let encoded = json!({ "trouble": { "reason": "NewReason", "message": "a" }, "newField": 1 });
    let acknowledgement: Acknowledgement = serde_json::from_value(encoded).unwrap();
    assert_eq!(acknowledgement.degraded.unwrap().reason, ConditionReason::Unrecognized);
}
