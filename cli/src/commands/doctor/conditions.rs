//! Turns the conditions in a resource's status into findings.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use sluice_protocol::condition::{ConditionMessage, ConditionReason};

use super::finding::Finding;
use crate::cluster::SluiceResource;

/// The source of the remedy for a condition.
enum RemedySource {
    /// The condition is healthy, or another check reports the same problem in more detail.
    NotReported,
    Fixed(&'static str),
    /// The condition's message ends with its remedy.
    Message,
}

pub(super) fn check_conditions(resource: &SluiceResource, has_selected_pods: bool) -> Vec<Finding> {
    let Some(status) = resource.get_current_status() else {
        return vec![Finding::new(
            &resource.object,
            resource.format_name(),
            "the operator has not observed this generation",
            "check that the operator is running, and that its watchNamespaces includes this namespace",
        )];
    };
    let conditions = status.conditions.iter();
    conditions
        .filter_map(|condition| check_condition(resource, condition, has_selected_pods))
        .collect()
}

fn check_condition(
    resource: &SluiceResource,
    condition: &Condition,
    has_selected_pods: bool,
) -> Option<Finding> {
    let create_finding = |problem: &str, remedy: &str| {
        Finding::new(&resource.object, resource.format_name(), problem, remedy)
    };
    // A newer operator may report a reason that this version does not know.
    let reason =
        ConditionReason::from_name(&condition.reason).unwrap_or(ConditionReason::Unrecognized);
    if reason == ConditionReason::NoPods && !has_selected_pods {
        return Some(create_finding(
            "the selector matches no pod",
            "compare the selector with `kubectl get pods --show-labels`; for a Job's pods, ignore this between runs",
        ));
    }
    let message = match get_remedy_source(reason) {
        RemedySource::NotReported => return None,
        RemedySource::Fixed(remedy) => {
            ConditionMessage::new(&condition.message).with_remedy(remedy)
        }
        RemedySource::Message => ConditionMessage::parse(&condition.message),
    };
    let problem = format!("{}: {}", condition.reason, message.problem);
    Some(create_finding(&problem, message.remedy.as_deref().unwrap_or("see `kubectl describe`")))
}

fn get_remedy_source(reason: ConditionReason) -> RemedySource {
    match reason {
        // For the last two, the pods and the Services are checked directly.
        ConditionReason::Applied
        | ConditionReason::Healthy
        | ConditionReason::NoSidecar
        | ConditionReason::Bypassed => RemedySource::NotReported,
        ConditionReason::Disconnected => RemedySource::Fixed(
            "read the log of that pod's `sluice` container; if the sidecar no longer trusts the operator's certificate, replace the pod",
        ),
        ConditionReason::NoPods | ConditionReason::Pending => RemedySource::Fixed(
            "if this persists, read the log of that pod's `sluice` container; the sidecar must reach the operator on port 8444",
        ),
        ConditionReason::RedisUnavailable | ConditionReason::NoQuorum => RemedySource::Fixed(
            "check that Redis is running and that its password is correct, and run `sluice networkpolicy`",
        ),
        ConditionReason::LedgerUnavailable => RemedySource::Fixed(
            "check that the ledger is running, has a volume, and has the settings that the message names",
        ),
        ConditionReason::KeysUnavailable => RemedySource::Fixed(
            "check jwksURL and its certificate, and that the pods are allowed to reach it",
        ),
        ConditionReason::Rejected | ConditionReason::Invalid => RemedySource::Fixed(
            "correct the field; if the sidecar does not know the field, restart the pods to upgrade their sidecars",
        ),
        ConditionReason::NoTarget => {
            RemedySource::Fixed("correct targetRef, or label the Deployment's pod template")
        }
        ConditionReason::Conflict => RemedySource::Fixed("delete one of the two resources"),
        ConditionReason::ChangingNodes => {
            RemedySource::Fixed("keep the old nodes running until this condition clears")
        }
        ConditionReason::InvalidStatus
        | ConditionReason::NoPorts
        | ConditionReason::StableConfigMissing
        | ConditionReason::LedgerLost
        | ConditionReason::UntrustedProxy
        | ConditionReason::Unrecognized => RemedySource::Message,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use sluice_crds::Kind;

    use super::*;

    fn check_one_condition(reason: &str, message: &str) -> Vec<Finding> {
        let condition = json!({
            "type": "Ready", "status": "False", "reason": reason, "message": message,
            "lastTransitionTime": "2026-01-01T00:00:00Z",
        });
        let object = json!({
            "metadata": { "name": "shop", "generation": 1 },
            "status": { "observedGeneration": 1, "conditions": [condition] },
        });
        let object = serde_json::from_value(object).unwrap();
        check_conditions(&SluiceResource { kind: Kind::RateLimit, object }, true)
    }

    #[test]
    fn a_healthy_condition_is_not_a_finding() {
        assert_eq!(check_one_condition("InForce", ""), []);
    }

    #[test]
    fn a_reason_with_a_fixed_remedy_keeps_its_whole_message() {
        let findings = check_one_condition("NoQuorum", "a is down; b is down");
        assert_eq!(findings[0].problem, "NoQuorum: a is down; b is down");
        assert!(findings[0].remedy.starts_with("check that Redis"));
    }

    #[test]
    fn an_unknown_reason_takes_its_remedy_from_the_message() {
        let findings = check_one_condition("NewReason", "the disk is full; enlarge it");
        assert_eq!(findings[0].problem, "NewReason: the disk is full");
        assert_eq!(findings[0].remedy, "enlarge it");
    }
}
