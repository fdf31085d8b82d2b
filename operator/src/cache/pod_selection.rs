//! Selection of a resource's pods. A release follows owner references, which labels cannot spoof.

use std::collections::HashMap;
use std::sync::Arc;

use kube::core::{Selector, SelectorExt};
use sluice_analysis::Track;
use sluice_policy::Target;

use super::{CachedResource, NamespaceCache, PodInfo, ReplicaSetInfo};

/// A pod that a resource selects.
pub struct SelectedPod<'a> {
    pub pod: &'a PodInfo,
    /// In a release, the track that the pod serves. A rejected or superseded canary serves neither.
    pub track: Option<Track>,
}

/// A namespace's pods, indexed so that selecting those of one resource does not scan all of them.
pub struct PodIndex<'a> {
    pub cache: &'a NamespaceCache,
    by_label: HashMap<(&'a str, &'a str), Vec<&'a PodInfo>>,
    by_owner_uid: HashMap<&'a str, Vec<&'a PodInfo>>,
}

impl<'a> PodIndex<'a> {
    pub fn new(cache: &'a NamespaceCache) -> Self {
        let mut index = Self { cache, by_label: HashMap::new(), by_owner_uid: HashMap::new() };
        for pod in cache.pods.values() {
            for (key, value) in &pod.labels {
                index.by_label.entry((key, value)).or_default().push(pod);
            }
            if let Some(owner_uid) = &pod.owner_uid {
                index.by_owner_uid.entry(owner_uid).or_default().push(pod);
            }
        }
        index
    }

    pub fn select_pods(&self, resource: &CachedResource) -> Vec<SelectedPod<'a>> {
        match &resource.target {
            Ok(Target::Labels(selector)) => self.select_by_labels(resource, selector),
            Ok(Target::Deployment(_)) => self.select_by_owner(resource),
            Err(_) => Vec::new(),
        }
    }

    fn select_by_labels(
        &self,
        resource: &CachedResource,
        selector: &Selector,
    ) -> Vec<SelectedPod<'a>> {
        let match_labels = resource.spec()["selector"]["matchLabels"].as_object();
        let smallest_group = match_labels
            .into_iter()
            .flatten()
            .map(|(key, value)| self.by_label.get(&(key.as_str(), value.as_str()?)))
            .min_by_key(|group| group.map(Vec::len));
        let candidates = match smallest_group {
            Some(group) => group.cloned().unwrap_or_default(),
            None => self.cache.pods.values().map(Arc::as_ref).collect(),
        };
        candidates
            .into_iter()
            .filter(|pod| selector.matches(&pod.labels))
            .map(|pod| SelectedPod { pod, track: None })
            .collect()
    }

    /// Returns the pods of the release's Deployment, followed by those of its canary ReplicaSets.
    fn select_by_owner(&self, resource: &CachedResource) -> Vec<SelectedPod<'a>> {
        let status = resource.get_release_status_or_default();
        let active_release = status.get_active_release();
        let mut selected = Vec::new();
        let mut add_pods = |replica_set: &ReplicaSetInfo, track| {
            let pods = self.by_owner_uid.get(replica_set.uid.as_str()).into_iter().flatten();
            selected.extend(pods.map(|pod| SelectedPod { pod, track }));
        };
        if let Some(deployment) = self.cache.find_target_deployment(resource) {
            for replica_set in self.cache.iter_replica_sets(&deployment.uid) {
                let has_promoted_template = status.release.as_ref().is_some_and(|release| {
                    release.is_promoted && release.template_hash == replica_set.template_hash
                });
                let track = if has_promoted_template {
                    active_release.is_some().then_some(Track::Canary)
                } else {
                    Some(Track::Stable)
                };
                add_pods(replica_set, track);
            }
        }
        for replica_set in self.cache.iter_replica_sets(resource.uid()) {
            let is_active = active_release
                .is_some_and(|release| replica_set.release_id.as_ref() == Some(&release.id));
            add_pods(replica_set, is_active.then_some(Track::Canary));
        }
        selected
    }
}
