//! Finds pods whose sidecar is missing or outdated.

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Container, Pod};
use kube::ResourceExt;
use sluice_crds::constants::INJECT_LABEL;
use sluice_protocol::pod_config::find_sidecar_container;

use super::finding::Finding;
use crate::cluster::is_watching_namespace;

const RESTART_REMEDY: &str = "replace the pods with `kubectl rollout restart` or, if their Deployment is paused, delete them one at a time";

/// Returns whether `pod` is neither terminating nor finished.
pub(super) fn is_pod_active(pod: &Pod) -> bool {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    pod.metadata.deletion_timestamp.is_none() && !matches!(phase, Some("Succeeded" | "Failed"))
}

pub(super) fn has_inject_label(pod: &Pod) -> bool {
    pod.labels().get(INJECT_LABEL).is_some_and(|value| value == "true")
}

/// Names `pod` by its owner, so that the identical findings of one template are reported once.
pub(super) fn format_pod_owner(pod: &Pod) -> String {
    match pod.owner_references().first() {
        Some(owner) => format!("the pods of {}/{}", owner.kind.to_lowercase(), owner.name),
        None => format!("pod/{}", pod.name_any()),
    }
}

pub(super) fn check_sidecar(pod: &Pod, operators: &[Deployment]) -> Option<Finding> {
    let problem = match find_sidecar_container(pod) {
        Some(sidecar) => describe_version_mismatch(pod, sidecar, operators)?,
        None if has_inject_label(pod) => {
            format!("the pod has the label {INJECT_LABEL}, but was created without a sidecar")
        }
        None => return None,
    };
    Some(Finding::new(pod, format_pod_owner(pod), problem, RESTART_REMEDY))
}

fn describe_version_mismatch(
    pod: &Pod,
    sidecar: &Container,
    operators: &[Deployment],
) -> Option<String> {
    let namespace = pod.namespace().unwrap_or_default();
    let operator_tags: Vec<_> = operators
        .iter()
        .filter(|operator| is_watching_namespace(operator, &namespace))
        .filter_map(|operator| operator.spec.as_ref()?.template.spec.as_ref()?.containers.first())
        .filter_map(parse_image_tag)
        .collect();
    let sidecar_tag = parse_image_tag(sidecar)?;
    if operator_tags.contains(&sidecar_tag) {
        return None;
    }
    let operator_tag = operator_tags.first()?;
    Some(format!("the sidecar's version is {sidecar_tag}, and the operator's is {operator_tag}"))
}

/// Returns the tag of the container's image. A registry mirror may have changed the rest of its name.
fn parse_image_tag(container: &Container) -> Option<&str> {
    let image_without_digest = container.image.as_deref()?.split('@').next()?;
    Some(image_without_digest.rsplit_once(':')?.1)
}
