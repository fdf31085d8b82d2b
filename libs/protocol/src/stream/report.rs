//! The state of its resources that a sidecar reports to the operator.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use sluice_analysis::AnalysisResult;
use sluice_crds::{LedgerCheckpoints, NodeStatus};

use super::Revision;
use crate::condition::ConditionReason;

/// The state of all resources of one sidecar.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    /// One entry for each resource in the last snapshot that the sidecar accepted.
    pub resources: Vec<Acknowledgement>,
}

/// The state of one resource in one sidecar.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "WireAcknowledgement<'_>")]
pub struct Acknowledgement {
    /// The version that the sidecar received.
    pub revision: Revision,
    /// Why the sidecar cannot apply that version. It keeps the last version that it could apply.
    pub rejection_reason: Option<String>,
    /// Why the applied version cannot work as specified.
    pub degraded: Option<DegradedCondition>,
    /// The state that is specific to the kind, if there is any.
    pub kind_report: Option<KindReport>,
    /// The latest write positions of the resource's ledgers that the sidecar has observed.
    pub checkpoints: LedgerCheckpoints,
}

/// The part of an [`Acknowledgement`] that depends on the kind.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KindReport {
    /// The state of the nodes of a `DistributedLock`.
    Lock(LockReport),
    /// The state of the release in progress of a `CanaryRelease`.
    Release(ReleaseReport),
}

impl Acknowledgement {
    /// Returns the state of the nodes, if the resource is a `DistributedLock`.
    pub fn lock_report(&self) -> Option<&LockReport> {
        match self.kind_report.as_ref()? {
            KindReport::Lock(report) => Some(report),
            KindReport::Release(_) => None,
        }
    }

    /// Returns the state of the release, if the resource is a `CanaryRelease` with one in progress.
    pub fn release_report(&self) -> Option<&ReleaseReport> {
        match self.kind_report.as_ref()? {
            KindReport::Release(report) => Some(report),
            KindReport::Lock(_) => None,
        }
    }
}

/// The state of the Redis nodes of a `DistributedLock`, as one pod observes it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct LockReport {
    /// Whether a majority of the nodes has been initialised.
    #[serde(rename = "initialised")]
    pub is_initialized: bool,
    /// Whether a majority of the nodes is available.
    pub has_quorum: bool,
    /// The state of each node.
    pub nodes: Vec<NodeStatus>,
    /// The [id](sluice_policy::LockNodes::to_node_set_id) of the configured node set, once no earlier
    /// set is part of the quorum.
    #[serde(rename = "settledOn")]
    pub active_node_set: Option<String>,
    /// What a change of nodes is waiting for, while one is in progress.
    #[serde(rename = "change")]
    pub reconfiguration_status: Option<String>,
}

/// The state of a release, as one pod observes it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReleaseReport {
    /// The release id.
    pub id: String,
    /// Whether the pod has reached a pod of the other track.
    #[serde(rename = "reach")]
    pub connectivity: AnalysisResult,
    /// The index of a step, and the result of the Prometheus checks for it.
    #[serde(rename = "checks")]
    pub prometheus_result: Option<(usize, AnalysisResult)>,
    /// Whether the pod's circuit breaker has stopped routing requests to the canary.
    #[serde(default)]
    pub is_breaker_open: bool,
}

/// The reason why an applied resource is `Degraded`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DegradedCondition {
    /// The reason of the condition. Decoding applies [`ConditionReason::from_sidecar_name`].
    #[serde(serialize_with = "serialize_reason", deserialize_with = "deserialize_reason")]
    pub reason: ConditionReason,
    /// The problem, and if possible its remedy, formatted as a
    /// [`ConditionMessage`](crate::condition::ConditionMessage).
    pub message: String,
}

impl DegradedCondition {
    /// Creates a condition from its reason and its message.
    pub fn new(reason: ConditionReason, message: String) -> Self {
        Self { reason, message }
    }
}

#[expect(clippy::trivially_copy_pass_by_ref, reason = "serde passes a reference")]
fn serialize_reason<S: Serializer>(
    reason: &ConditionReason,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(reason.as_str())
}

fn deserialize_reason<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<ConditionReason, D::Error> {
    Ok(ConditionReason::from_sidecar_name(&String::deserialize(deserializer)?))
}

/// The serialised form of an [`Acknowledgement`], which has an optional field for each kind.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct WireAcknowledgement<'a> {
    revision: Cow<'a, Revision>,
    #[serde(rename = "rejected")]
    rejection_reason: Option<Cow<'a, str>>,
    #[serde(rename = "trouble")]
    degraded: Option<Cow<'a, DegradedCondition>>,
    #[serde(rename = "lock")]
    lock_report: Option<Cow<'a, LockReport>>,
    #[serde(rename = "trial")]
    release_report: Option<Cow<'a, ReleaseReport>>,
    #[serde(rename = "marks", skip_serializing_if = "BTreeMap::is_empty")]
    checkpoints: Cow<'a, LedgerCheckpoints>,
}

impl From<WireAcknowledgement<'_>> for Acknowledgement {
    fn from(wire: WireAcknowledgement<'_>) -> Self {
        let lock_report = wire.lock_report.map(Cow::into_owned).map(KindReport::Lock);
        let release_report = wire.release_report.map(Cow::into_owned).map(KindReport::Release);
        Self {
            revision: wire.revision.into_owned(),
            rejection_reason: wire.rejection_reason.map(Cow::into_owned),
            degraded: wire.degraded.map(Cow::into_owned),
            kind_report: lock_report.or(release_report),
            checkpoints: wire.checkpoints.into_owned(),
        }
    }
}

impl Serialize for Acknowledgement {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let wire = WireAcknowledgement {
            revision: Cow::Borrowed(&self.revision),
            rejection_reason: self.rejection_reason.as_deref().map(Cow::Borrowed),
            degraded: self.degraded.as_ref().map(Cow::Borrowed),
            lock_report: self.lock_report().map(Cow::Borrowed),
            release_report: self.release_report().map(Cow::Borrowed),
            checkpoints: Cow::Borrowed(&self.checkpoints),
        };
        wire.serialize(serializer)
    }
}
