//! One resource, joined with the pods that it selects and their sidecars' reports.

use sluice_analysis::Track;
use sluice_crds::{LedgerCheckpoint, ReleaseStatus};
use sluice_protocol::stream::{Acknowledgement, LockReport, ReleaseReport};

use crate::cache::{CachedResource, NamespaceCache, PodIndex, PodInfo, ReportsByPod, SelectedPod};

/// The input of every controller: a consistent, read-only view of one resource.
pub struct ResourceView<'a> {
    pub cache: &'a NamespaceCache,
    pub resource: &'a CachedResource,
    pub pods: Vec<SelectedPod<'a>>,
    /// Whether this replica has been the leader long enough for every sidecar to have reported.
    pub expects_every_report: bool,
    reports: &'a ReportsByPod,
}

impl<'a> ResourceView<'a> {
    pub fn new(
        index: &PodIndex<'a>,
        reports: &'a ReportsByPod,
        resource: &'a CachedResource,
        expects_every_report: bool,
    ) -> Self {
        let pods = index.select_pods(resource);
        Self { cache: index.cache, resource, pods, expects_every_report, reports }
    }

    /// Iterates over the running pods. A pod that is starting gets the latest policy before its app runs.
    pub fn iter_running_pods(&self) -> impl Iterator<Item = &'a PodInfo> {
        self.iter_pods().filter(|pod| pod.is_running)
    }

    pub fn iter_track_pods(&self, track: Track) -> impl Iterator<Item = &'a PodInfo> {
        let selected = self.pods.iter().filter(move |selected| selected.track == Some(track));
        selected.map(|selected| selected.pod)
    }

    /// Whether `pod` has a sidecar and the operator has no unexpired report from it.
    pub fn is_report_missing(&self, pod: &PodInfo) -> bool {
        pod.sidecar.is_some() && !self.reports.contains_key(&pod.uid)
    }

    /// Returns the acknowledgement by `pod` of any revision of the resource.
    pub fn get_ack(&self, pod: &PodInfo) -> Option<&'a Acknowledgement> {
        let report = self.reports.get(&pod.uid)?;
        report.resources.iter().find(|ack| ack.revision.uid == self.resource.uid())
    }

    /// Returns the name of a ready pod that has not acknowledged the latest generation and routing.
    pub fn find_outdated_pod(&self) -> Option<&'a str> {
        let revision = self.resource.get_revision();
        self.iter_running_pods()
            .filter(|pod| pod.is_ready)
            .find(|pod| self.get_ack(pod).is_none_or(|ack| ack.revision != revision))
            .map(|pod| pod.name.as_str())
    }

    /// Whether the status or any sidecar reports that a majority of a lock's nodes has been initialized.
    pub fn is_lock_initialized(&self) -> bool {
        let mut reports = self.iter_acks().filter_map(Acknowledgement::lock_report);
        self.resource.is_lock_initialized() || reports.any(|report| report.is_initialized)
    }

    /// Iterates over the running pods that have polled a lock's nodes, with their reports.
    pub fn iter_lock_reports(&self) -> impl Iterator<Item = (&'a PodInfo, &'a LockReport)> {
        self.iter_running_pods().filter_map(|pod| Some((pod, self.get_ack(pod)?.lock_report()?)))
    }

    /// Iterates over the ledger checkpoints that the pods have reported, with their names.
    pub fn iter_checkpoints(&self) -> impl Iterator<Item = (&'a String, &'a LedgerCheckpoint)> {
        self.iter_acks().flat_map(|ack| &ack.checkpoints)
    }

    /// Iterates over the pods that are not terminating, with their reports on `release`.
    pub fn iter_release_reports(
        &self,
        release: &ReleaseStatus,
    ) -> impl Iterator<Item = (&'a PodInfo, &'a ReleaseReport)> {
        self.iter_pods()
            .filter(|pod| !pod.is_deleted)
            .filter_map(|pod| Some((pod, self.get_ack(pod)?.release_report()?)))
            .filter(|(_, report)| report.id == release.id)
    }

    fn iter_pods(&self) -> impl Iterator<Item = &'a PodInfo> {
        self.pods.iter().map(|selected| selected.pod)
    }

    fn iter_acks(&self) -> impl Iterator<Item = &'a Acknowledgement> {
        self.iter_pods().filter_map(|pod| self.get_ack(pod))
    }
}
