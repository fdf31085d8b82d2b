//! The webhook that blocks the rollout of a Deployment's unpromoted template, by setting `spec.paused` on every write
//! that has one. Pausing only the write that changed the template would be undone by `kubectl replace`,
//! by `kubectl rollout resume`, or by a chart that sets `paused: false`.
//!
//! It reads from the API server and not from the cache: a template is often changed just after its
//! `CanaryRelease` is created, and a stale read here would roll it out.

use std::collections::HashSet;

use k8s_openapi::api::apps::v1::ReplicaSet;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::{Api, Client, ResourceExt};
use serde_json::Value;
use sluice_crds::{Kind, Phase};
use sluice_policy::decode_value;

use super::AdmissionRequest;
use super::error::Denial;
use crate::cache::template::{has_inject_label, has_skip_canary_annotation, hash_template};
use crate::cache::{CachedResource, ReplicaSetInfo};

/// The warning that kubectl and Helm show. They would otherwise report an unqualified success.
pub const PAUSED_WARNING: &str =
    "paused until its CanaryRelease promotes this template; to revert, apply the earlier template";

/// Sets or clears `spec.paused` in `patched`, which is the JSON of `new`.
pub async fn review_deployment(
    client: &Client,
    request: &AdmissionRequest,
    new: &DynamicObject,
    patched: &mut Value,
) -> Result<(), Denial> {
    let old = request.old_object.as_ref().ok_or(Denial::MissingOldObject)?;
    if let Some(allowed_hashes) = fetch_allowed_hashes(client, old).await?
        && let Some(is_paused) = decide_paused(old, new, &allowed_hashes)
    {
        patched["spec"]["paused"] = is_paused.into();
    }
    Ok(())
}

/// Whether the JSON of a Deployment has `spec.paused` set.
pub fn is_paused(deployment: &Value) -> bool {
    deployment["spec"]["paused"] == true
}

/// Returns the hashes of the templates that may roll out without a canary, or `None` if no release
/// targets `deployment`.
async fn fetch_allowed_hashes(
    client: &Client,
    deployment: &DynamicObject,
) -> Result<Option<HashSet<String>>, Denial> {
    let namespace = deployment.namespace().unwrap_or_default();
    let name = deployment.name_any();
    let create_api =
        |kind| Api::<DynamicObject>::namespaced_with(client.clone(), &namespace, &kind);
    let releases: Vec<_> = create_api(Kind::CanaryRelease.to_api_resource())
        .list(&ListParams::default())
        .await?
        .into_iter()
        .map(|object| CachedResource::new(Kind::CanaryRelease, object))
        .filter(|release| release.get_target_deployment_name() == Some(&name))
        .collect();
    if releases.is_empty() {
        return Ok(None);
    }

    // A paused Deployment creates no ReplicaSet, so each one that it owns was once allowed to roll out.
    let selector: LabelSelector = decode_value(&deployment.data["spec"]["selector"])?;
    let params = ListParams::default().labels_from(&selector.try_into()?);
    let replica_sets = create_api(ApiResource::erase::<ReplicaSet>(&())).list(&params).await?;
    let mut hashes: HashSet<_> = replica_sets
        .into_iter()
        .filter_map(ReplicaSetInfo::from_object)
        .filter(|replica_set| deployment.metadata.uid.as_ref() == Some(&replica_set.owner_uid))
        .map(|replica_set| replica_set.template_hash)
        .collect();
    for status in releases.iter().map(CachedResource::get_release_status_or_default) {
        if status.phase == Phase::Promoting
            && let Some(release) = &status.release
        {
            hashes.insert(release.template_hash.clone());
        }
    }
    Ok(Some(hashes))
}

/// Returns the required value of `spec.paused`, or `None` to keep the value that the user wrote.
fn decide_paused(
    old: &DynamicObject,
    new: &DynamicObject,
    allowed_hashes: &HashSet<String>,
) -> Option<bool> {
    // Traffic can be split only if there is a stable version, and both versions have a sidecar.
    if allowed_hashes.is_empty() || !has_inject_label(get_template(old)) {
        return None;
    }
    let requires_canary = |deployment: &DynamicObject| {
        !allowed_hashes.contains(&hash_template(get_template(deployment)))
            && !has_skip_canary_annotation(&deployment.metadata)
    };
    // A template that was just allowed has no ReplicaSet for a moment.
    let is_already_allowed = !is_paused(&old.data) && get_template(old) == get_template(new);
    if has_inject_label(get_template(new)) && requires_canary(new) && !is_already_allowed {
        return Some(true);
    }
    // A pause that this webhook did not set belongs to the user, and stays.
    let was_held = is_paused(&old.data) && requires_canary(old);
    (was_held && is_paused(&new.data)).then_some(false)
}

fn get_template(deployment: &DynamicObject) -> &Value {
    &deployment.data["spec"]["template"]
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// `description` is a two-character version, followed by any of `paused`, `skip` and `no-sidecar`.
    fn build_deployment(description: &str) -> DynamicObject {
        let has_sidecar = !description.contains("no-sidecar");
        let labels = json!({ "sluice.dev/inject": has_sidecar.to_string() });
        let template =
            json!({ "metadata": { "labels": labels }, "spec": { "image": &description[..2] } });
        let skips_canary = description.contains("skip");
        let metadata =
            json!({ "annotations": { "sluice.dev/skip-canary": skips_canary.to_string() } });
        let spec = json!({ "paused": description.contains("paused"), "template": template });
        serde_json::from_value(json!({ "metadata": metadata, "spec": spec })).unwrap()
    }

    #[test]
    fn only_an_unpromoted_template_is_paused() {
        let allowed_hashes = ["v0", "v1"]
            .map(|version| hash_template(get_template(&build_deployment(version))))
            .into();
        for (case_name, old, new, expected) in [
            ("a new template", "v1", "v2", Some(true)),
            ("a resume or a replace", "v2 paused", "v2", Some(true)),
            ("a newer template", "v2 paused", "v3 paused", Some(true)),
            ("a revert", "v2 paused", "v1 paused", Some(false)),
            ("a rollback", "v1", "v0", None),
            ("skipping while held", "v2 paused", "v2 paused skip", Some(false)),
            ("skipping from the start", "v1", "v2 skip", None),
            ("removing the annotation at once", "v2 skip", "v2", None),
            ("the user's own pause", "v1 paused", "v1 paused", None),
            ("opting in", "v1 no-sidecar", "v2", None),
            ("opting out while held", "v2 paused", "v2 paused no-sidecar", Some(false)),
        ] {
            let actual =
                decide_paused(&build_deployment(old), &build_deployment(new), &allowed_hashes);
            assert_eq!(actual, expected, "{case_name}");
        }
    }
}
