//! Derives findings from a cluster's objects. It does no I/O.
//!
//! The operator watches only pods that have the injection label, so most problems that it cannot
//! report concern pods without the label.

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Pod, Service};
use kube::ResourceExt;
use kube::core::SelectorExt;
use sluice_crds::Kind;
use sluice_crds::constants::INJECT_LABEL;
use sluice_protocol::pod_config::PodConfig;

use super::conditions::check_conditions;
use super::finding::{Finding, Severity};
use super::pods::{check_sidecar, format_pod_owner, has_inject_label, is_pod_active};
use super::services::check_service_ports;
use crate::cluster::SluiceResource;

/// The objects in the namespaces that are checked.
pub(super) struct ClusterSnapshot {
    pub(super) resources: Vec<SluiceResource>,
    pub(super) pods: Vec<Pod>,
    pub(super) services: Vec<Service>,
    pub(super) deployments: Vec<Deployment>,
    /// The operators' Deployments, or `None` if the user may not list them.
    pub(super) operators: Option<Vec<Deployment>>,
}

/// Returns the distinct findings, sorted by severity.
pub(super) fn diagnose_cluster(snapshot: &ClusterSnapshot) -> Vec<Finding> {
    let active_pods: Vec<_> = snapshot.pods.iter().filter(|pod| is_pod_active(pod)).collect();
    let mut findings = check_operators(snapshot.operators.as_deref());
    for resource in &snapshot.resources {
        findings.extend(check_resource(resource, &active_pods, snapshot));
    }
    let operators = snapshot.operators.as_deref().unwrap_or_default();
    findings.extend(active_pods.iter().filter_map(|pod| check_sidecar(pod, operators)));
    for deployment in &snapshot.deployments {
        findings.extend(check_paused_deployment(deployment, &snapshot.resources));
    }
    findings.sort();
    findings.dedup();
    findings
}

fn check_resource(
    resource: &SluiceResource,
    active_pods: &[&Pod],
    snapshot: &ClusterSnapshot,
) -> Vec<Finding> {
    let Some(selector) = resource.get_pod_selector(&snapshot.deployments) else {
        return check_conditions(resource, false);
    };
    let namespace = resource.object.namespace();
    let selected_pods: Vec<&Pod> = active_pods
        .iter()
        .copied()
        .filter(|pod| pod.namespace() == namespace && selector.matches(pod.labels()))
        .collect();
    let mut findings = check_conditions(resource, !selected_pods.is_empty());
    // A lock without routes is used only through the API, so traffic may bypass the sidecar.
    let is_api_only =
        resource.kind == Kind::DistributedLock && resource.spec()["routes"][0].is_null();
    for pod in selected_pods {
        match PodConfig::from_pod(pod) {
            Some(pod_config) if !is_api_only => {
                for service in &snapshot.services {
                    findings.extend(check_service_ports(service, pod, &pod_config));
                }
            }
            // An empty selector means only the pods that have the injection label.
            None if !selector.selects_all() && !has_inject_label(pod) => {
                let name = resource.format_name();
                findings.push(Finding::new(
                    pod,
                    format_pod_owner(pod),
                    format!("the pod has no sidecar, so {name} does not apply to it"),
                    format!("add the label {INJECT_LABEL}: \"true\" to its pod template"),
                ));
            }
            Some(_) | None => {}
        }
    }
    findings
}

fn check_operators(operators: Option<&[Deployment]>) -> Vec<Finding> {
    let create_cluster_finding = |severity, problem: &str, remedy: &str| Finding {
        severity,
        namespace: "the cluster".into(),
        object_name: "the operator".into(),
        problem: problem.into(),
        remedy: remedy.into(),
    };
    match operators {
        None => vec![create_cluster_finding(
            Severity::Note,
            "its health and version were not checked",
            "run this command as a user who may list Deployments in all namespaces",
        )],
        Some([]) => vec![create_cluster_finding(
            Severity::Problem,
            "no operator watches this namespace",
            "install the chart, or add the namespace to its watchNamespaces",
        )],
        Some(operators) => operators.iter().filter_map(check_operator_availability).collect(),
    }
}

fn check_operator_availability(operator: &Deployment) -> Option<Finding> {
    let available_replicas = operator.status.as_ref().and_then(|status| status.available_replicas);
    if available_replicas.unwrap_or(0) != 0 {
        return None;
    }
    Some(Finding::new(
        operator,
        format!("deployment/{}", operator.name_any()),
        "no replica of the operator is available",
        "scale the Deployment up, or read its pods' logs and events",
    ))
}

/// Reports a Deployment that may have been left paused by a deleted `CanaryRelease`.
fn check_paused_deployment(
    deployment: &Deployment,
    resources: &[SluiceResource],
) -> Option<Finding> {
    let spec = deployment.spec.as_ref()?;
    let is_injected =
        spec.template.metadata.as_ref()?.labels.as_ref()?.get(INJECT_LABEL)? == "true";
    let has_release = resources.iter().any(|resource| resource.is_release_of(deployment));
    if !is_injected || spec.paused != Some(true) || has_release {
        return None;
    }
    let finding = Finding::new(
        deployment,
        format!("deployment/{}", deployment.name_any()),
        "the Deployment is paused, and no CanaryRelease targets it",
        "its template may not have passed a canary release; apply the intended template, then run `kubectl rollout resume`",
    );
    Some(finding.with_severity(Severity::Note))
}
