//! The hash of a pod template, which identifies a version of an app, and the markers on a workload.

use kube::api::ObjectMeta;
use serde_json::Value;
use sha2::{Digest, Sha256};
use sluice_crds::constants::{INJECT_LABEL, SKIP_CANARY_ANNOTATION};
use sluice_policy::manifest::remove_nulls;

/// The label that the Deployment controller adds to the template of each ReplicaSet.
pub const POD_TEMPLATE_HASH_LABEL: &str = "pod-template-hash";
const RESTARTED_AT_ANNOTATION: &str = "kubectl.kubernetes.io/restartedAt";
const TEMPLATE_HASH_BYTES: usize = 8;

/// Hashes a pod template. The hash is the same for a Deployment and its ReplicaSet, and before and after
/// `kubectl rollout restart`. It is stored in statuses, so the algorithm must never change.
pub fn hash_template(template: &Value) -> String {
    let copy_metadata = |field: &str, ignored_key: &str| {
        let mut entries = template["metadata"][field].as_object().cloned().unwrap_or_default();
        entries.remove(ignored_key);
        Value::Object(entries)
    };
    let mut canonical = Value::Array(vec![
        copy_metadata("labels", POD_TEMPLATE_HASH_LABEL),
        copy_metadata("annotations", RESTARTED_AT_ANNOTATION),
        template["spec"].clone(),
    ]);
    remove_nulls(&mut canonical);
    canonical.sort_all_objects();
    compute_short_digest(&canonical.to_string(), TEMPLATE_HASH_BYTES)
}

/// Returns the first `byte_count` bytes of the SHA-256 digest of `text`, as hex.
pub fn compute_short_digest(text: &str, byte_count: usize) -> String {
    hex::encode(&Sha256::digest(text)[..byte_count])
}

pub fn has_inject_label(template: &Value) -> bool {
    template["metadata"]["labels"][INJECT_LABEL] == "true"
}

pub fn has_skip_canary_annotation(deployment: &ObjectMeta) -> bool {
    let Some(annotations) = &deployment.annotations else { return false };
    annotations.get(SKIP_CANARY_ANNOTATION).is_some_and(|value| value == "true")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_restart_keeps_the_hash_and_a_config_checksum_changes_it() {
        let hash_with_metadata = |metadata| {
            hash_template(&json!({ "metadata": metadata, "spec": { "containers": [] } }))
        };
        let original_hash = hash_with_metadata(json!({ "labels": { "app": "shop" } }));
        let restarted = json!({
            "creationTimestamp": null,
            "labels": { "app": "shop", "pod-template-hash": "5d4f" },
            "annotations": { "kubectl.kubernetes.io/restartedAt": "2027-01-01T00:00:00Z" },
        });
        assert_eq!(hash_with_metadata(restarted), original_hash);
        let with_checksum = json!({ "labels": { "app": "shop" }, "annotations": { "sum": "1" } });
        assert_ne!(hash_with_metadata(with_checksum), original_hash);
    }
}
