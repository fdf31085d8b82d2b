//! A release's writes to its Deployment and to ReplicaSets. It writes nothing else, apart from its status.

use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet};
use kube::api::{ApiResource, DeleteParams, DynamicObject, Patch, PatchParams, PostParams};
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::{Value, json};
use sluice_crds::ReleaseStatus;
use sluice_crds::constants::{API_VERSION, CANARY_LABEL};

use super::paused_rollout::PausedRollout;
use crate::cache::template::POD_TEMPLATE_HASH_LABEL;
use crate::cache::{DeploymentInfo, FIELD_MANAGER, ReplicaSetInfo};
use crate::k8s::ApiError;
use crate::status::ResourceView;

/// The limit on the Deployment's name within a canary's name. With it, the pods' names, which become host
/// names, keep their suffix.
const MAX_NAME_PREFIX_CHARS: usize = 41;

/// Writes the workloads of one `CanaryRelease`.
pub struct WorkloadClient<'a> {
    pub client: &'a Client,
    pub namespace: &'a str,
    pub view: &'a ResourceView<'a>,
}

impl WorkloadClient<'_> {
    pub async fn create_or_scale_canary(
        &self,
        deployment: &DeploymentInfo,
        release: &ReleaseStatus,
        replicas: u32,
    ) -> Result<(), ApiError> {
        let name = format_canary_name(deployment, release);
        match self.view.cache.replica_sets.get(&name) {
            None => {
                let canary =
                    serde_json::from_value(self.build_canary(deployment, release, replicas))?;
                self.create_api::<ReplicaSet>().create(&PostParams::default(), &canary).await?;
            }
            Some(canary) if canary.replicas != replicas => {
                self.scale_replica_set(canary, replicas).await?;
            }
            Some(_) => {}
        }
        Ok(())
    }

    pub async fn delete_canaries_except(
        &self,
        active_release: Option<&ReleaseStatus>,
    ) -> Result<(), ApiError> {
        for canary in self.view.cache.iter_replica_sets(self.view.resource.uid()) {
            if active_release.is_none_or(|release| canary.release_id.as_ref() != Some(&release.id))
            {
                self.delete_replica_set(canary, &DeleteParams::background()).await?;
            }
        }
        Ok(())
    }

    /// Removes one canary pod, to free the quota or the cluster capacity that the rollout needs.
    pub async fn scale_down_canary(&self) -> Result<(), ApiError> {
        if self.view.pods.iter().any(|selected| selected.pod.is_deleted) {
            return Ok(());
        }
        let canary = self
            .view
            .cache
            .iter_replica_sets(self.view.resource.uid())
            .find(|canary| canary.replicas > 0 && canary.available_replicas == canary.replicas);
        match canary {
            Some(canary) => self.scale_replica_set(canary, canary.replicas - 1).await,
            None => Ok(()),
        }
    }

    /// Does the work that the Deployment controller skips while the Deployment is paused.
    pub async fn reconcile_paused_replica_sets(
        &self,
        deployment: &DeploymentInfo,
    ) -> Result<(), ApiError> {
        let Some(latest) = self.view.cache.find_latest_replica_set(deployment) else {
            return Ok(());
        };
        let replica_sets: Vec<_> = self.view.cache.iter_replica_sets(&deployment.uid).collect();
        // When it is scaled up from zero, a paused Deployment starts the ReplicaSet that was created last.
        // After a rollback, that is the version that was rolled back.
        for replica_set in &replica_sets {
            let is_newer =
                (replica_set.created_at, &replica_set.name) > (latest.created_at, &latest.name);
            if is_newer && replica_set.replicas == 0 && !replica_set.is_deleted {
                self.delete_replica_set(replica_set, &DeleteParams::background()).await?;
            }
        }
        let old = replica_sets
            .iter()
            .find(|replica_set| replica_set.name != latest.name && replica_set.replicas > 0);
        let Some(old) = old else { return Ok(()) };
        let total_replicas = replica_sets
            .iter()
            .map(|replica_set| replica_set.replicas)
            .fold(0, u32::saturating_add);
        let desired_replicas = deployment.replicas;
        let move_count = PausedRollout { latest, old, total_replicas, desired_replicas }
            .count_replicas_to_move();
        if move_count > 0 && deployment.is_observed {
            let latest_replicas = latest.replicas.saturating_add(move_count).min(desired_replicas);
            self.scale_replica_set(latest, latest_replicas).await?;
            self.scale_replica_set(old, old.replicas - move_count).await?;
        }
        Ok(())
    }

    /// Pauses the Deployment and removes the ReplicaSets of a promoted template. The Deployment controller
    /// then scales the remaining ReplicaSet to full size, and the webhook treats the template as unpromoted.
    pub async fn roll_back_promotion(
        &self,
        deployment: &DeploymentInfo,
        release: &ReleaseStatus,
        is_drained: bool,
    ) -> Result<(), ApiError> {
        if deployment.template_hash == release.template_hash && !deployment.is_paused {
            return self.set_paused(deployment, true).await;
        }
        if !is_drained || !deployment.is_observed {
            return Ok(());
        }
        for replica_set in self.view.cache.iter_replica_sets(&deployment.uid) {
            if replica_set.template_hash != release.template_hash {
                continue;
            }
            if replica_set.replicas > 0 {
                self.scale_replica_set(replica_set, 0).await?;
            } else if !replica_set.is_deleted {
                // The ReplicaSet must outlive its pods, which belong to the release only through it.
                self.delete_replica_set(replica_set, &DeleteParams::foreground()).await?;
            }
        }
        Ok(())
    }

    /// Restores the stable template in the Deployment. The webhook then unpauses it.
    pub async fn revert_template(&self, deployment: &DeploymentInfo) -> Result<(), ApiError> {
        let Some(stable) = self.view.cache.find_latest_replica_set(deployment) else {
            return Ok(());
        };
        let mut object = self.create_api::<ReplicaSet>().get(&stable.name).await?;
        let mut template = object.data["spec"]["template"].take();
        if let Some(labels) = template["metadata"]["labels"].as_object_mut() {
            labels.remove(POD_TEMPLATE_HASH_LABEL);
        }
        let operation = json!({ "op": "replace", "path": "/spec/template", "value": template });
        self.patch_deployment(deployment, &operation).await
    }

    pub async fn set_paused(
        &self,
        deployment: &DeploymentInfo,
        is_paused: bool,
    ) -> Result<(), ApiError> {
        let operation = json!({ "op": "add", "path": "/spec/paused", "value": is_paused });
        self.patch_deployment(deployment, &operation).await
    }

    /// Gives up ownership of the patched fields, so that the user's server-side apply does not conflict.
    pub async fn remove_managed_fields(
        &self,
        deployment: &DeploymentInfo,
        entry_index: usize,
    ) -> Result<(), ApiError> {
        let path = format!("/metadata/managedFields/{entry_index}");
        self.patch_deployment(deployment, &json!({ "op": "remove", "path": path })).await
    }

    /// Applies one JSON Patch operation. It fails if the Deployment has changed since it was observed.
    async fn patch_deployment(
        &self,
        deployment: &DeploymentInfo,
        operation: &Value,
    ) -> Result<(), ApiError> {
        let version_check = json!({
            "op": "replace",
            "path": "/metadata/resourceVersion",
            "value": deployment.resource_version,
        });
        let patch = Patch::Json::<()>(serde_json::from_value(json!([version_check, operation]))?);
        let params =
            PatchParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PatchParams::default() };
        self.create_api::<Deployment>().patch(&deployment.name, &params, &patch).await?;
        Ok(())
    }

    async fn scale_replica_set(
        &self,
        replica_set: &ReplicaSetInfo,
        replicas: u32,
    ) -> Result<(), ApiError> {
        let patch =
            json!({ "metadata": { "uid": replica_set.uid }, "spec": { "replicas": replicas } });
        self.create_api::<ReplicaSet>()
            .patch(&replica_set.name, &PatchParams::default(), &Patch::Merge(patch))
            .await?;
        Ok(())
    }

    async fn delete_replica_set(
        &self,
        replica_set: &ReplicaSetInfo,
        params: &DeleteParams,
    ) -> Result<(), ApiError> {
        self.create_api::<ReplicaSet>().delete(&replica_set.name, params).await?;
        Ok(())
    }

    /// Builds the canary ReplicaSet from the held template. Its pods keep the user's labels, so that
    /// Services select them, and also get [`CANARY_LABEL`].
    fn build_canary(
        &self,
        deployment: &DeploymentInfo,
        release: &ReleaseStatus,
        replicas: u32,
    ) -> Value {
        let mut template = deployment.template.clone();
        template["metadata"]["labels"][CANARY_LABEL] = json!(release.id);
        let mut selector = deployment.selector.clone();
        let match_labels = selector.match_labels.get_or_insert_default();
        match_labels.insert(CANARY_LABEL.to_owned(), release.id.clone());
        let owner = self.view.resource;
        json!({
            "apiVersion": "apps/v1",
            "kind": "ReplicaSet",
            "metadata": {
                "name": format_canary_name(deployment, release),
                "labels": template["metadata"]["labels"],
                "ownerReferences": [{
                    "apiVersion": API_VERSION,
                    "kind": owner.kind,
                    "name": owner.object.name_any(),
                    "uid": owner.uid(),
                    "controller": true,
                }],
            },
            "spec": { "replicas": replicas, "selector": selector, "template": template },
        })
    }

    /// Returns an untyped API, because a copied pod template must keep its unknown fields.
    fn create_api<K: Resource<DynamicType = ()>>(&self) -> Api<DynamicObject> {
        Api::namespaced_with(self.client.clone(), self.namespace, &ApiResource::erase::<K>(&()))
    }
}

fn format_canary_name(deployment: &DeploymentInfo, release: &ReleaseStatus) -> String {
    let prefix: String = deployment.name.chars().take(MAX_NAME_PREFIX_CHARS).collect();
    format!("{}-canary-{}", prefix.trim_end_matches(['.', '-']), release.id)
}
