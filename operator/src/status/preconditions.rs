//! Configuration errors that make a resource ineffective, regardless of what its sidecars report.

use sluice_analysis::Track;
use sluice_crds::Kind;
use sluice_policy::{Target, ValidationError};
use sluice_protocol::condition::{ConditionMessage, ConditionReason};
use sluice_protocol::pod_config::{ProxiedPort, find_bypassed_port};

use super::{INJECT_LABEL_TEXT, ResourceView};
use crate::cache::{PodInfo, ResourceStatus};

/// The reason that a resource would have no effect even if every pod acknowledged it.
#[derive(Clone, Copy, Debug)]
pub enum PreconditionFailure<'a> {
    InvalidStatus(&'a ValidationError),
    InvalidSpec(&'a ValidationError),
    Conflict { older_release: &'a str, deployment: &'a str },
    NoTarget { deployment: &'a str },
    NoSidecar { pod: &'a str },
    NoPorts { pod: &'a str },
    Bypassed { service: &'a str, port: &'a ProxiedPort },
}

impl PreconditionFailure<'_> {
    pub fn to_reason(self) -> ConditionReason {
        match self {
            Self::InvalidStatus(_) => ConditionReason::InvalidStatus,
            Self::InvalidSpec(_) => ConditionReason::Invalid,
            Self::Conflict { .. } => ConditionReason::Conflict,
            Self::NoTarget { .. } => ConditionReason::NoTarget,
            Self::NoSidecar { .. } => ConditionReason::NoSidecar,
            Self::NoPorts { .. } => ConditionReason::NoPorts,
            Self::Bypassed { .. } => ConditionReason::Bypassed,
        }
    }

    pub fn to_message(self) -> ConditionMessage {
        match self {
            Self::InvalidStatus(error) => ConditionMessage::new(error.to_string()).with_remedy(
                "upgrade the operator if a newer one wrote it, or correct it with \
                 `kubectl edit --subresource status`",
            ),
            Self::InvalidSpec(error) => ConditionMessage::new(error.to_string()),
            Self::Conflict { older_release, deployment } => ConditionMessage::new(format!(
                "CanaryRelease {older_release} already targets {deployment}"
            )),
            Self::NoTarget { deployment } => ConditionMessage::new(format!(
                "no Deployment {deployment} has {INJECT_LABEL_TEXT} on its pod template"
            )),
            Self::NoSidecar { pod } => ConditionMessage::new(format!("pod {pod} has no sidecar"))
                .with_remedy("delete the pod, so that its replacement gets one"),
            Self::NoPorts { pod } => ConditionMessage::new(format!(
                "no port of pod {pod} is proxied"
            ))
            .with_remedy("name the port http, or list it in the annotation sluice.dev/ports"),
            Self::Bypassed { service, port } => ConditionMessage::new(format!(
                "Service {service} reaches port {} without the sidecar",
                port.app_port
            ))
            .with_remedy(port.describe_bypass_remedy()),
        }
    }
}

/// Returns the first failed precondition. With a `track`, only the pods of that track are checked.
pub fn find_precondition_failure<'a>(
    view: &ResourceView<'a>,
    track: Option<Track>,
) -> Option<PreconditionFailure<'a>> {
    let resource = view.resource;
    if let ResourceStatus::Undecodable { error, .. } = &resource.status {
        return Some(PreconditionFailure::InvalidStatus(error));
    }
    if let Some(Err(error)) = &resource.release_spec {
        return Some(PreconditionFailure::InvalidSpec(error));
    }
    match &resource.target {
        Err(error) => return Some(PreconditionFailure::InvalidSpec(error)),
        Ok(Target::Deployment(deployment)) => {
            if let Some(older_release) = view.cache.find_conflicting_release(resource) {
                return Some(PreconditionFailure::Conflict { older_release, deployment });
            }
            if view.cache.find_target_deployment(resource).is_none() {
                return Some(PreconditionFailure::NoTarget { deployment });
            }
        }
        Ok(Target::Labels(_)) => {}
    }
    view.pods
        .iter()
        .filter(|selected| selected.pod.is_running && (track.is_none() || selected.track == track))
        .find_map(|selected| find_pod_failure(view, selected.pod))
}

fn find_pod_failure<'a>(
    view: &ResourceView<'a>,
    pod: &'a PodInfo,
) -> Option<PreconditionFailure<'a>> {
    let Some(sidecar) = &pod.sidecar else {
        return Some(PreconditionFailure::NoSidecar { pod: &pod.name });
    };
    // A lock without routes is used only through the sidecar's API, so it needs no proxied port.
    if view.resource.kind == Kind::DistributedLock && view.resource.spec()["routes"][0].is_null() {
        return None;
    }
    if sidecar.ports.is_empty() {
        return Some(PreconditionFailure::NoPorts { pod: &pod.name });
    }
    view.cache.services.iter().find_map(|(name, service)| {
        let port =
            find_bypassed_port(sidecar.capture, &sidecar.ports, &service.numeric_target_ports)?;
        let failure = PreconditionFailure::Bypassed { service: name, port };
        service.matches_labels(&pod.labels).then_some(failure)
    })
}
