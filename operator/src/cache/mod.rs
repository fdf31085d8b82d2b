//! The operator's in-memory copy of the cluster, one [`NamespaceCache`] for each namespace.
//!
//! Apart from Sluice's own resources, an object is cached as a projection of the fields that decisions
//! use, so that a change to any other field wakes no task.

mod config_refs;
mod pod;
mod pod_selection;
mod reports;
mod resource;
mod service;
pub mod template;
mod watches;
mod workloads;
mod zones;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use config_refs::ConfigRef;
use kube::api::ObjectMeta;
#[cfg(test)]
pub use pod::SidecarInfo;
pub use pod::{ContainerFailure, ImagePullFailure, PodInfo};
pub use pod_selection::{PodIndex, SelectedPod};
pub use reports::{PodOutcomeBatch, ReportStore, ReportsByPod};
pub use resource::{CachedResource, ResourceStatus};
pub use service::ServiceInfo;
use sluice_policy::{SecretData, Secrets};
pub use watches::{CacheWriter, WatchScope, start_watches};
pub use workloads::{DeploymentInfo, FIELD_MANAGER, ReplicaSetInfo};

pub type Labels = BTreeMap<String, String>;
pub type ObjectsByName<T> = BTreeMap<String, Arc<T>>;

/// The cached objects of one namespace.
#[derive(Clone, Default)]
pub struct NamespaceCache {
    pub rate_limits: ObjectsByName<CachedResource>,
    pub locks: ObjectsByName<CachedResource>,
    pub releases: ObjectsByName<CachedResource>,
    pub pods: ObjectsByName<PodInfo>,
    pub services: ObjectsByName<ServiceInfo>,
    /// The Secrets that have the label `sluice.dev/readable`.
    pub secrets: ObjectsByName<SecretData>,
    pub deployments: ObjectsByName<DeploymentInfo>,
    pub replica_sets: ObjectsByName<ReplicaSetInfo>,
}

impl NamespaceCache {
    /// Iterates over Sluice's resources. Releases come first, so that an abort waits for no other write.
    pub fn iter_resources(&self) -> impl Iterator<Item = &Arc<CachedResource>> {
        self.releases.values().chain(self.rate_limits.values()).chain(self.locks.values())
    }

    /// Returns the entries of readable Secrets that `resource` references.
    pub fn collect_secrets(&self, resource: &CachedResource) -> Secrets {
        Secrets::from_spec(resource.spec(), |name| self.secrets.get(name).map(Arc::as_ref))
    }

    /// Iterates over the ReplicaSets whose controller is the object `owner_uid`.
    pub fn iter_replica_sets<'a>(
        &'a self,
        owner_uid: &str,
    ) -> impl Iterator<Item = &'a ReplicaSetInfo> {
        let replica_sets = self.replica_sets.values().map(Arc::as_ref);
        replica_sets.filter(move |replica_set| replica_set.owner_uid == owner_uid)
    }

    /// Returns the ReplicaSet that `deployment` rolled out last.
    pub fn find_latest_replica_set(&self, deployment: &DeploymentInfo) -> Option<&ReplicaSetInfo> {
        self.iter_replica_sets(&deployment.uid)
            .filter(|replica_set| !replica_set.is_deleted)
            .max_by_key(|replica_set| replica_set.revision)
    }

    /// Returns the Deployment that `release` controls.
    pub fn find_target_deployment(&self, release: &CachedResource) -> Option<&DeploymentInfo> {
        let deployment = self.deployments.get(release.get_target_deployment_name()?)?;
        if self.find_conflicting_release(release).is_some() {
            return None;
        }
        Some(deployment)
    }

    /// Returns the name of an older `CanaryRelease` with the same target. The oldest one controls it.
    pub fn find_conflicting_release(&self, release: &CachedResource) -> Option<&str> {
        let (name, oldest) = self
            .releases
            .iter()
            .filter(|(_, other)| other.target == release.target)
            .min_by_key(|(_, other)| &other.object.metadata.creation_timestamp)?;
        (oldest.uid() != release.uid()).then_some(name)
    }

    /// Whether the namespace has a pod that requests a sidecar, or one of Sluice's resources.
    pub fn is_tenant(&self) -> bool {
        !self.pods.is_empty() || self.iter_resources().next().is_some()
    }

    pub fn is_empty(&self) -> bool {
        !self.is_tenant()
            && self.services.is_empty()
            && self.secrets.is_empty()
            && self.deployments.is_empty()
            && self.replica_sets.is_empty()
    }
}

fn get_controller_uid(metadata: &ObjectMeta) -> Option<String> {
    let mut owners = metadata.owner_references.iter().flatten();
    Some(owners.find(|owner| owner.controller == Some(true))?.uid.clone())
}
