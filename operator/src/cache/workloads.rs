//! The cached projections of Deployments and ReplicaSets.
//!
//! Both are watched as JSON, because the pod template must keep the fields that this build does not
//! know: it is hashed, and copied into canaries. All other fields are read through `k8s-openapi` types.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::{
    DeploymentSpec, DeploymentStatus, ReplicaSetSpec, ReplicaSetStatus,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use sluice_crds::constants::CANARY_LABEL;

use super::config_refs::{ConfigRef, find_config_refs};
use super::get_controller_uid;
use super::template::{has_inject_label, has_skip_canary_annotation, hash_template};

/// The field manager under which the operator patches Deployments.
pub const FIELD_MANAGER: &str = "sluice";

const REVISION_ANNOTATION: &str = "deployment.kubernetes.io/revision";
/// Kubernetes's default for `progressDeadlineSeconds`.
const DEFAULT_PROGRESS_DEADLINE_SECONDS: u32 = 600;

/// A Deployment whose pod template has the label `sluice.dev/inject`.
#[derive(Clone, Debug, Default, PartialEq)]
#[expect(clippy::struct_excessive_bools, reason = "the flags are independent")]
pub struct DeploymentInfo {
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    /// Whether the Deployment controller has observed this generation.
    pub is_observed: bool,
    pub is_paused: bool,
    pub replicas: u32,
    pub progress_deadline: Duration,
    pub selector: LabelSelector,
    pub template: Value,
    pub template_hash: String,
    pub skips_canary: bool,
    /// The index of the entry of [`FIELD_MANAGER`] in `managedFields`.
    pub managed_fields_index: Option<usize>,
    /// Whether every pod runs the current template and is available.
    pub is_rolled_out: bool,
    /// The Deployment controller's message on why the rollout makes no progress.
    pub stall_message: Option<String>,
}

impl DeploymentInfo {
    pub fn from_object(mut object: DynamicObject) -> Option<Self> {
        let template = take_template(&mut object)?;
        if !has_inject_label(&template) {
            return None;
        }
        let spec: DeploymentSpec = decode_field(&object, "spec")?;
        let status: DeploymentStatus = decode_field(&object, "status")?;
        let is_observed = status.observed_generation == object.metadata.generation;
        let pod_counts = [status.replicas, status.updated_replicas, status.available_replicas];
        let has_all_replicas =
            pod_counts.iter().all(|count| count.unwrap_or(0) == spec.replicas.unwrap_or(0));
        let find_message = |condition_type: &str, expected_status: &str| {
            let mut conditions = status.conditions.iter().flatten();
            let condition = conditions.find(|condition| {
                condition.type_ == condition_type && condition.status == expected_status
            })?;
            condition.message.clone()
        };
        let progress_deadline_seconds =
            to_count(spec.progress_deadline_seconds).unwrap_or(DEFAULT_PROGRESS_DEADLINE_SECONDS);
        Some(Self {
            name: object.name_any(),
            uid: object.uid().unwrap_or_default(),
            resource_version: object.resource_version().unwrap_or_default(),
            generation: object.metadata.generation.unwrap_or_default(),
            is_observed,
            is_paused: spec.paused == Some(true),
            replicas: to_count(spec.replicas).unwrap_or(1),
            progress_deadline: Duration::from_secs(progress_deadline_seconds.into()),
            selector: spec.selector,
            template_hash: hash_template(&template),
            template,
            skips_canary: has_skip_canary_annotation(&object.metadata),
            managed_fields_index: object
                .managed_fields()
                .iter()
                .position(|entry| entry.manager.as_deref() == Some(FIELD_MANAGER)),
            is_rolled_out: is_observed && has_all_replicas,
            stall_message: find_message("ReplicaFailure", "True")
                .or_else(|| find_message("Progressing", "False")),
        })
    }
}

/// A ReplicaSet that has a controller.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ReplicaSetInfo {
    pub name: String,
    pub uid: String,
    /// The uid of the ReplicaSet's controller.
    pub owner_uid: String,
    pub template_hash: String,
    pub replicas: u32,
    pub available_replicas: u32,
    pub is_deleted: bool,
    pub config_refs: BTreeSet<ConfigRef>,
    /// For a canary ReplicaSet, the id of its release.
    pub release_id: Option<String>,
    /// The Deployment's revision number when this ReplicaSet was last rolled out.
    pub revision: u64,
    pub created_at: Option<Timestamp>,
    /// The ReplicaSet controller's message on why it cannot create pods.
    pub failure_message: Option<String>,
}

impl ReplicaSetInfo {
    pub fn from_object(mut object: DynamicObject) -> Option<Self> {
        let template = take_template(&mut object).unwrap_or_default();
        let spec: ReplicaSetSpec = decode_field(&object, "spec")?;
        let status: ReplicaSetStatus = decode_field(&object, "status")?;
        let failure =
            status.conditions.into_iter().flatten().find(|condition| {
                condition.type_ == "ReplicaFailure" && condition.status == "True"
            });
        let revision = object.annotations().get(REVISION_ANNOTATION);
        Some(Self {
            name: object.name_any(),
            uid: object.uid()?,
            owner_uid: get_controller_uid(&object.metadata)?,
            template_hash: hash_template(&template),
            replicas: to_count(spec.replicas)?,
            available_replicas: to_count(status.available_replicas).unwrap_or(0),
            is_deleted: object.metadata.deletion_timestamp.is_some(),
            config_refs: find_config_refs(&template["spec"]),
            release_id: object.labels().get(CANARY_LABEL).cloned(),
            revision: revision.and_then(|text| text.parse().ok()).unwrap_or(0),
            created_at: object.creation_timestamp().map(|time| time.0),
            failure_message: failure.and_then(|condition| condition.message),
        })
    }
}

/// Removes `spec.template` from `object`, so that it is not decoded with the other fields.
fn take_template(object: &mut DynamicObject) -> Option<Value> {
    object.data.get_mut("spec")?.as_object_mut()?.remove("template")
}

/// Decodes a top-level field. An absent field is the default, and an error is logged.
fn decode_field<T: DeserializeOwned + Default>(object: &DynamicObject, field: &str) -> Option<T> {
    match Option::<T>::deserialize(&object.data[field]) {
        Ok(value) => Some(value.unwrap_or_default()),
        Err(error) => {
            let namespace = object.namespace();
            let name = object.name_any();
            tracing::warn!(namespace, name, field, %error, "cannot decode a workload");
            None
        }
    }
}

fn to_count(value: Option<i32>) -> Option<u32> {
    value?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn build_object(spec: &Value, status: &Value) -> DynamicObject {
        let owner = json!({ "uid": "owner", "controller": true });
        let metadata =
            json!({ "name": "shop", "uid": "uid", "generation": 3, "ownerReferences": [owner] });
        serde_json::from_value(json!({ "metadata": metadata, "spec": spec, "status": status }))
            .unwrap()
    }

    fn build_template() -> Value {
        let labels = json!({ "sluice.dev/inject": "true" });
        json!({ "metadata": { "labels": labels }, "spec": { "futureField": 1 } })
    }

    #[test]
    fn a_deployment_keeps_the_unknown_fields_of_its_template() {
        let spec = json!({ "replicas": 2, "paused": true, "template": build_template() });
        let status = json!({
            "observedGeneration": 3, "replicas": 2, "updatedReplicas": 2, "availableReplicas": 2,
            "conditions": [{ "type": "Progressing", "status": "False", "message": "timed out" }],
        });
        let deployment = DeploymentInfo::from_object(build_object(&spec, &status)).unwrap();
        assert_eq!(deployment.template, build_template());
        assert_eq!(deployment.template_hash, hash_template(&build_template()));
        assert!(deployment.is_paused && deployment.is_rolled_out);
        assert_eq!(deployment.progress_deadline, Duration::from_secs(600));
        assert_eq!(deployment.stall_message.as_deref(), Some("timed out"));
    }

    #[test]
    fn a_deployment_without_the_inject_label_is_not_cached() {
        let spec = json!({ "replicas": 2, "template": {} });
        assert_eq!(DeploymentInfo::from_object(build_object(&spec, &json!({}))), None);
    }

    #[test]
    fn a_replica_set_without_a_status_has_no_available_replicas() {
        let spec = json!({ "replicas": 2, "template": build_template() });
        let replica_set = ReplicaSetInfo::from_object(build_object(&spec, &Value::Null)).unwrap();
        assert_eq!([replica_set.replicas, replica_set.available_replicas], [2, 0]);
        assert_eq!(replica_set.owner_uid, "owner");
        assert_eq!(replica_set.template_hash, hash_template(&build_template()));
    }
}
