//! The cached projection of a pod.

use std::fmt;
use std::net::IpAddr;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodStatus};
use kube::ResourceExt;
use sluice_crds::constants::CANARY_LABEL;
use sluice_protocol::pod_config::{Capture, PodConfig, ProxiedPort};

use super::{Labels, get_controller_uid};

const FATAL_WAITING_REASONS: [&str; 3] =
    ["CrashLoopBackOff", "ErrImageNeverPull", "InvalidImageName"];
/// One restart can be caused by the node. The kubelet backs off after more.
const RESTART_THRESHOLD: i32 = 2;

/// A pod that has the label `sluice.dev/inject`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[expect(clippy::struct_excessive_bools, reason = "the flags are independent")]
pub struct PodInfo {
    pub name: String,
    pub uid: String,
    pub labels: Labels,
    /// The uid of the pod's controller.
    pub owner_uid: Option<String>,
    pub ip: Option<IpAddr>,
    /// The zone of the pod's node.
    pub zone: Option<String>,
    pub is_deleted: bool,
    pub is_unschedulable: bool,
    /// Whether the app has started and the pod is not terminating.
    pub is_running: bool,
    /// Whether the pod is running and Services send it traffic.
    pub is_ready: bool,
    /// The end of the grace period, while the pod is terminating and may still serve requests.
    pub termination_deadline: Option<Timestamp>,
    pub sidecar: Option<SidecarInfo>,
    pub container_failure: Option<ContainerFailure>,
    pub image_pull_failure: Option<ImagePullFailure>,
}

/// The ports that a pod's sidecar proxies, and how it captures their traffic.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SidecarInfo {
    pub capture: Capture,
    pub ports: Vec<ProxiedPort>,
}

/// A container failure from which a pod does not recover without intervention.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ContainerFailure {
    /// The container is waiting for one of the [`FATAL_WAITING_REASONS`].
    Waiting { container: String, reason: &'static str },
    /// The container has reached [`RESTART_THRESHOLD`].
    Restarting { container: String },
}

/// An image that the kubelet has failed to pull so far. It backs off at the first failure, which can be
/// caused by the registry. So this only explains a wait, which `progressDeadlineSeconds` bounds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ImagePullFailure {
    container: String,
    image: String,
}

impl PodInfo {
    pub fn new(pod: &Pod, zone: Option<String>) -> Self {
        let empty_status = PodStatus::default();
        let status = pod.status.as_ref().unwrap_or(&empty_status);
        let has_started = status.phase.as_deref() == Some("Running");
        let deletion_time = pod.metadata.deletion_timestamp.as_ref().map(|time| time.0);
        let is_deleted = deletion_time.is_some();
        let is_running = has_started && !is_deleted;
        let container_failure = if is_deleted {
            None
        } else {
            iter_containers(status).find_map(ContainerFailure::from_status)
        };
        Self {
            name: pod.name_any(),
            uid: pod.uid().unwrap_or_default(),
            labels: pod.labels().clone(),
            owner_uid: get_controller_uid(&pod.metadata),
            ip: status.pod_ip.as_ref().and_then(|ip| ip.parse().ok()),
            zone,
            is_deleted,
            is_unschedulable: has_condition(status, "PodScheduled", "False"),
            is_running,
            is_ready: is_running && has_condition(status, "Ready", "True"),
            termination_deadline: if has_started { deletion_time } else { None },
            sidecar: PodConfig::from_pod(pod)
                .map(|config| SidecarInfo { capture: config.capture, ports: config.ports }),
            container_failure,
            image_pull_failure: iter_containers(status).find_map(ImagePullFailure::from_status),
        }
    }

    /// Whether the pod belongs to a canary ReplicaSet, according to its labels.
    pub fn has_canary_label(&self) -> bool {
        self.labels.contains_key(CANARY_LABEL)
    }

    pub fn has_ready_sidecar(&self) -> bool {
        self.is_ready && self.sidecar.is_some()
    }
}

impl ContainerFailure {
    fn from_status(status: &ContainerStatus) -> Option<Self> {
        let waiting_reason = get_waiting_reason(status);
        match FATAL_WAITING_REASONS.into_iter().find(|reason| waiting_reason == Some(reason)) {
            Some(reason) => Some(Self::Waiting { container: status.name.clone(), reason }),
            None if status.restart_count >= RESTART_THRESHOLD => {
                Some(Self::Restarting { container: status.name.clone() })
            }
            None => None,
        }
    }
}

impl fmt::Display for ContainerFailure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Waiting { container, reason } => {
                write!(formatter, "container {container} is in {reason}")
            }
            Self::Restarting { container } => write!(
                formatter,
                "container {container} has restarted at least {RESTART_THRESHOLD} times"
            ),
        }
    }
}

impl ImagePullFailure {
    fn from_status(status: &ContainerStatus) -> Option<Self> {
        matches!(get_waiting_reason(status)?, "ErrImagePull" | "ImagePullBackOff")
            .then(|| Self { container: status.name.clone(), image: status.image.clone() })
    }
}

impl fmt::Display for ImagePullFailure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "container {} cannot pull the image {}", self.container, self.image)
    }
}

fn has_condition(status: &PodStatus, condition_type: &str, expected_status: &str) -> bool {
    let mut conditions = status.conditions.iter().flatten();
    conditions
        .any(|condition| condition.type_ == condition_type && condition.status == expected_status)
}

fn iter_containers(status: &PodStatus) -> impl Iterator<Item = &ContainerStatus> {
    status.init_container_statuses.iter().chain(&status.container_statuses).flatten()
}

fn get_waiting_reason(status: &ContainerStatus) -> Option<&str> {
    status.state.as_ref()?.waiting.as_ref()?.reason.as_deref()
}
