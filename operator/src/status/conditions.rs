//! The `Ready` and `Degraded` conditions, and the Events for their transitions.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use sluice_crds::{CommonStatus, Kind};
use sluice_protocol::condition::{ConditionMessage, ConditionReason, DEGRADED, READY};
use sluice_protocol::stream::Acknowledgement;

use super::{INJECT_LABEL_TEXT, ResourceView, find_precondition_failure, truncate_message};
use crate::cache::PodInfo;
use crate::k8s::events::EventSpec;

/// The reason and the message of a condition.
#[derive(Clone)]
pub struct ConditionDetail {
    pub reason: ConditionReason,
    pub message: ConditionMessage,
}

impl ConditionDetail {
    fn new(reason: ConditionReason, problem: String) -> Self {
        Self { reason, message: ConditionMessage::new(problem) }
    }
}

/// Computes the status fields that every kind has. `operator_degraded` is a `Degraded` condition that
/// the operator detected, which takes precedence over those that sidecars report.
pub fn compute_common_status(
    view: &ResourceView<'_>,
    now: Timestamp,
    operator_degraded: Option<ConditionDetail>,
) -> CommonStatus {
    let evaluator = ConditionEvaluator::new(view, now);
    let degraded = operator_degraded.or_else(|| evaluator.find_reported_degradation());
    let not_ready = evaluator.find_not_ready_reason(degraded.as_ref());
    let ready_condition = evaluator.build_condition(
        READY,
        not_ready.is_none(),
        &not_ready.unwrap_or_else(|| ConditionDetail::new(ConditionReason::Applied, String::new())),
    );
    let degraded_condition = evaluator.build_condition(
        DEGRADED,
        degraded.is_some(),
        &degraded.unwrap_or_else(|| ConditionDetail::new(ConditionReason::Healthy, String::new())),
    );
    let running_count = view.iter_running_pods().count();
    let applied_count = view.iter_running_pods().filter(|pod| evaluator.is_applied(pod)).count();
    CommonStatus {
        observed_generation: evaluator.generation,
        pods: format!("{applied_count}/{running_count}"),
        conditions: vec![ready_condition, degraded_condition],
    }
}

/// Evaluates the conditions of the current generation of one resource.
struct ConditionEvaluator<'a> {
    view: &'a ResourceView<'a>,
    now: Timestamp,
    generation: i64,
    stored: &'a CommonStatus,
    /// Whether the stored status is `Ready` at this generation.
    was_ready: bool,
}

impl<'a> ConditionEvaluator<'a> {
    fn new(view: &'a ResourceView<'a>, now: Timestamp) -> Self {
        let stored = view.resource.status.common();
        let generation = view.resource.generation();
        let was_ready = stored.observed_generation == generation
            && find_condition(stored, READY, "True").is_some();
        Self { view, now, generation, stored, was_ready }
    }

    fn get_current_ack(&self, pod: &PodInfo) -> Option<&'a Acknowledgement> {
        self.view.get_ack(pod).filter(|ack| ack.revision.generation == self.generation)
    }

    /// Whether `pod` runs the current generation.
    fn is_applied(&self, pod: &PodInfo) -> bool {
        match self.get_current_ack(pod) {
            Some(ack) => ack.rejection_reason.is_none(),
            // A pod that has not reconnected to a restarted operator still runs what it ran before.
            None => {
                self.was_ready
                    && self.view.is_report_missing(pod)
                    && !self.view.expects_every_report
            }
        }
    }

    fn find_reported_degradation(&self) -> Option<ConditionDetail> {
        self.view.iter_running_pods().find_map(|pod| {
            let degraded = self.get_current_ack(pod)?.degraded.as_ref()?;
            let problem = format!("pod {}: {}", pod.name, degraded.message);
            Some(ConditionDetail::new(degraded.reason, problem))
        })
    }

    fn find_not_ready_reason(&self, degraded: Option<&ConditionDetail>) -> Option<ConditionDetail> {
        if let Some(failure) = find_precondition_failure(self.view, None) {
            let message = failure.to_message();
            return Some(ConditionDetail { reason: failure.to_reason(), message });
        }
        if let Some(detail) = self.find_rejection().or_else(|| self.find_unapplied_pod()) {
            return Some(detail);
        }
        if let Some(detail) = degraded
            && detail.reason == ConditionReason::NoQuorum
        {
            return Some(detail.clone());
        }
        match self.view.resource.kind {
            Kind::DistributedLock => self.find_unready_lock_nodes(),
            Kind::RateLimit | Kind::CanaryRelease => None,
        }
    }

    fn find_rejection(&self) -> Option<ConditionDetail> {
        self.view.iter_running_pods().find_map(|pod| {
            let reason = self.get_current_ack(pod)?.rejection_reason.as_ref()?;
            let problem = format!("pod {}: {reason}", pod.name);
            Some(ConditionDetail::new(ConditionReason::Rejected, problem))
        })
    }

    fn find_unapplied_pod(&self) -> Option<ConditionDetail> {
        let view = self.view;
        if view.iter_running_pods().next().is_none() {
            let problem = format!("no running pod with {INJECT_LABEL_TEXT} is selected");
            return Some(ConditionDetail::new(ConditionReason::NoPods, problem));
        }
        if view.expects_every_report
            && let Some(pod) = view.iter_running_pods().find(|pod| view.is_report_missing(pod))
        {
            let problem =
                format!("the sidecar of pod {} is not connected to the operator", pod.name);
            return Some(ConditionDetail::new(ConditionReason::Disconnected, problem));
        }
        let pod = view.iter_running_pods().find(|pod| !self.is_applied(pod))?;
        Some(ConditionDetail::new(
            ConditionReason::Pending,
            format!("waiting for pod {}", pod.name),
        ))
    }

    fn find_unready_lock_nodes(&self) -> Option<ConditionDetail> {
        if !self.view.is_lock_initialized() {
            let problem = "waiting for a majority of the nodes".to_owned();
            return Some(ConditionDetail::new(ConditionReason::NoQuorum, problem));
        }
        let (pod, report) =
            self.view.iter_lock_reports().find(|(_, report)| report.active_node_set.is_none())?;
        let phase = report.reconfiguration_status.as_deref().unwrap_or("polling the new nodes");
        let message = ConditionMessage::new(format!("pod {} is {phase}", pod.name))
            .with_remedy("keep the old nodes running");
        Some(ConditionDetail { reason: ConditionReason::ChangingNodes, message })
    }

    fn build_condition(
        &self,
        condition_type: &str,
        is_true: bool,
        detail: &ConditionDetail,
    ) -> Condition {
        let status = if is_true { "True" } else { "False" };
        let last_transition_time = match find_condition(self.stored, condition_type, status) {
            Some(unchanged) => unchanged.last_transition_time.clone(),
            None => Time(self.now),
        };
        Condition {
            type_: condition_type.to_owned(),
            status: status.to_owned(),
            reason: detail.reason.as_str().to_owned(),
            message: truncate_message(&detail.message.to_string()),
            observed_generation: Some(self.generation),
            last_transition_time,
        }
    }
}

fn find_condition<'a>(
    common: &'a CommonStatus,
    condition_type: &str,
    status: &str,
) -> Option<&'a Condition> {
    let mut conditions = common.conditions.iter();
    conditions.find(|condition| condition.type_ == condition_type && condition.status == status)
}

/// Returns the Event for `condition`, if its reason differs from that in `previous`. Transitions to and
/// from `Pending` happen on every edit, so becoming pending or recovering from it has no Event.
pub(super) fn build_transition_event(
    previous: &CommonStatus,
    condition: &Condition,
) -> Option<EventSpec> {
    // A stored reason may come from another version of the operator, so it stays a string.
    let previous_reason = previous
        .conditions
        .iter()
        .find(|previous| previous.type_ == condition.type_)
        .map(|previous| previous.reason.as_str());
    let reason = ConditionReason::from_name(&condition.reason)?;
    if reason == ConditionReason::Pending || previous_reason == Some(reason.as_str()) {
        return None;
    }
    let note = if reason.is_healthy() {
        let resolved_reason = previous_reason?;
        if resolved_reason == ConditionReason::Pending.as_str() {
            return None;
        }
        format!("{resolved_reason} is resolved")
    } else {
        condition.message.clone()
    };
    Some(EventSpec { reason: condition.reason.clone(), note, is_warning: !reason.is_healthy() })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;
    use sluice_protocol::pod_config::Capture;
    use sluice_protocol::stream::{Report, Revision};

    use super::*;
    use crate::cache::{NamespaceCache, PodIndex, ReportsByPod, ServiceInfo};
    use crate::fixtures::{build_pod, build_resource, edit_resource};

    /// The `RateLimit` `r`, which selects the pods `a` and `b`.
    struct Fixture {
        cache: NamespaceCache,
        reports: ReportsByPod,
    }

    impl Fixture {
        fn new() -> Self {
            let mut cache = NamespaceCache::default();
            let spec = json!({ "selector": {} });
            let resource = build_resource(Kind::RateLimit, "r", &spec, &json!({}));
            cache.rate_limits.insert("r".into(), resource);
            cache.pods.extend(["a", "b"].map(|name| (name.into(), build_pod(name, "shop").into())));
            Self { cache, reports: ReportsByPod::new() }
        }

        fn record_ack(&mut self, pod: &str, generation: i64, rejection_reason: Option<&str>) {
            let ack = Acknowledgement {
                revision: Revision { uid: "r".into(), generation, routing_version: 0 },
                rejection_reason: rejection_reason.map(Into::into),
                ..Acknowledgement::default()
            };
            self.reports.insert(pod.into(), Report { resources: vec![ack] }.into());
        }

        fn compute_status(&self, expects_every_report: bool) -> CommonStatus {
            let index = PodIndex::new(&self.cache);
            let resource = &self.cache.rate_limits["r"];
            let view = ResourceView::new(&index, &self.reports, resource, expects_every_report);
            compute_common_status(&view, Timestamp::now(), None)
        }

        /// Stores the status, as the operator would, and returns the pod count and the `Ready` condition.
        fn update_status(&mut self) -> String {
            let status = self.compute_status(false);
            let resource = self.cache.rate_limits.get_mut("r").unwrap();
            edit_resource(resource, |object| object.data["status"] = json!(status));
            let Condition { reason, message, .. } = &status.conditions[0];
            format!("{} {reason} {message}", status.pods)
        }
    }

    #[test]
    fn ready_requires_every_running_pod_at_this_generation() {
        let mut fixture = Fixture::new();
        fixture.record_ack("a", 2, None);
        fixture.record_ack("b", 1, None);
        assert_eq!(fixture.update_status(), "1/2 Pending waiting for pod b");
        fixture.record_ack("b", 2, Some("spec.new: unknown field"));
        assert_eq!(fixture.update_status(), "1/2 Rejected pod b: spec.new: unknown field");
        fixture.record_ack("b", 2, None);
        assert_eq!(fixture.update_status(), "2/2 InForce ");
        fixture.reports.clear();
        assert_eq!(fixture.update_status(), "2/2 InForce ", "an operator restart is not an outage");

        fixture.record_ack("a", 2, None);
        let status = fixture.compute_status(true);
        assert_eq!([&*status.pods, &status.conditions[0].reason], ["1/2", "Disconnected"]);
    }

    #[test]
    fn a_service_that_bypasses_a_renumbered_port_is_reported_with_its_remedy() {
        let mut fixture = Fixture::new();
        let selector = [("app".into(), "shop".into())].into();
        let service = ServiceInfo { selector, numeric_target_ports: vec![8080] };
        fixture.cache.services.insert("s".into(), service.into());
        assert!(fixture.update_status().contains("Pending"), "a redirect captures the traffic");
        let pod = Arc::make_mut(fixture.cache.pods.get_mut("a").unwrap());
        pod.sidecar.as_mut().unwrap().capture = Capture::Renumber;
        let expected =
            "0/2 Bypassed Service s reaches port 8080 without the sidecar; set targetPort: http";
        assert_eq!(fixture.update_status(), expected);
    }

    #[test]
    fn only_a_failure_or_the_recovery_from_one_has_an_event() {
        let template = Fixture::new().compute_status(false).conditions.remove(0);
        let build_condition =
            |reason: &str| Condition { reason: reason.into(), ..template.clone() };
        for (previous_reason, reason, expected_is_warning) in [
            (None, "InForce", None),
            (Some("Pending"), "InForce", None),
            (Some("InForce"), "Pending", None),
            (Some("NoPods"), "NoPods", None),
            (None, "NoPods", Some(true)),
            (Some("Pending"), "Rejected", Some(true)),
            (Some("FromANewerVersion"), "InForce", Some(false)),
        ] {
            let conditions = previous_reason.map(build_condition).into_iter().collect();
            let previous = CommonStatus { conditions, ..CommonStatus::default() };
            let event = build_transition_event(&previous, &build_condition(reason));
            let is_warning = event.map(|event| event.is_warning);
            assert_eq!(is_warning, expected_is_warning, "{previous_reason:?} to {reason}");
        }
    }
}
