//! The traffic split that one pod of a release receives: the weight, and the other track's endpoints.

use std::net::SocketAddr;

use sluice_analysis::Track;
use sluice_crds::constants::PEER_PORT;
use sluice_protocol::stream::{ActiveReleaseConfig, PeerEndpoints, TrafficSplit};

use crate::cache::{CachedResource, SelectedPod};
use crate::pki::KeyStore;

/// Everything about a pod that its [`TrafficSplit`] depends on. Pods with equal keys share one split.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct SplitKey<'a> {
    track: Option<Track>,
    zone: Option<&'a str>,
    queries_prometheus: bool,
}

/// Iterates over the key of each of `pods`, in order.
pub fn iter_split_keys<'a>(
    resource: &CachedResource,
    pods: &[SelectedPod<'a>],
) -> impl Iterator<Item = SplitKey<'a>> {
    let prometheus_pod_uid = select_prometheus_pod(resource, pods);
    pods.iter().map(move |&SelectedPod { pod, track }| SplitKey {
        track,
        zone: track.and(pod.zone.as_deref()),
        queries_prometheus: prometheus_pod_uid == Some(&pod.uid),
    })
}

/// Returns the uid of the one pod that queries Prometheus. A stable pod is preferred: it is not under
/// test, and it outlives the steps.
fn select_prometheus_pod<'a>(
    resource: &CachedResource,
    pods: &[SelectedPod<'a>],
) -> Option<&'a str> {
    if resource.spec()["analysis"]["prometheus"].is_null() {
        return None;
    }
    pods.iter()
        .filter(|selected| selected.pod.is_ready && selected.track.is_some())
        .min_by_key(|selected| selected.track)
        .map(|selected| selected.pod.uid.as_str())
}

pub fn build_traffic_split(
    resource: &CachedResource,
    pods: &[SelectedPod<'_>],
    key: SplitKey<'_>,
    keys: &KeyStore,
) -> TrafficSplit {
    let status = resource.get_release_status_or_default();
    let active_release = status.get_active_release().map(|release| {
        let runs_checks = key.queries_prometheus && release.step_started_at.is_some();
        ActiveReleaseConfig {
            id: release.id.clone(),
            prometheus_step: runs_checks.then_some(release.step),
        }
    });
    TrafficSplit {
        weight: status.weight,
        active_release,
        local_track: key.track,
        stable: build_peer_endpoints(pods, key, Track::Stable),
        canary: build_peer_endpoints(pods, key, Track::Canary),
        identity: keys.get_peer_identity(resource.uid()),
    }
}

/// Returns the endpoints to which a pod with `key` forwards the requests for `track`.
fn build_peer_endpoints(
    pods: &[SelectedPod<'_>],
    key: SplitKey<'_>,
    track: Track,
) -> PeerEndpoints {
    let mut endpoints = PeerEndpoints::default();
    if key.track == Some(track) {
        return endpoints;
    }
    let mut receivers = ZoneCount::default();
    let mut senders = ZoneCount::default();
    for selected in pods.iter().filter(|selected| selected.pod.has_ready_sidecar()) {
        let is_same_zone = key.zone.is_some() && selected.pod.zone.as_deref() == key.zone;
        if selected.track != Some(track) {
            senders.add_pod(is_same_zone);
            continue;
        }
        receivers.add_pod(is_same_zone);
        if let Some(ip) = selected.pod.ip {
            let addresses =
                if is_same_zone { &mut endpoints.same_zone } else { &mut endpoints.other_zones };
            addresses.push(SocketAddr::new(ip, PEER_PORT));
        }
    }
    // A zone with a third of the senders and a tenth of the receivers keeps 30% of its requests.
    if receivers.same_zone > 0 {
        let ratio = receivers.get_same_zone_fraction() / senders.get_same_zone_fraction();
        endpoints.same_zone_share = ratio.min(1.0);
    }
    endpoints
}

/// The size of a group of pods, and how many of them are in the local zone.
#[derive(Default)]
struct ZoneCount {
    same_zone: u32,
    total: u32,
}

impl ZoneCount {
    fn add_pod(&mut self, is_same_zone: bool) {
        self.same_zone += u32::from(is_same_zone);
        self.total += 1;
    }

    fn get_same_zone_fraction(&self) -> f64 {
        f64::from(self.same_zone) / f64::from(self.total.max(1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cache::PodInfo;
    use crate::fixtures::{build_cache_with_release, build_pod};

    #[test]
    fn a_zone_keeps_requests_in_proportion_to_its_canary_capacity() {
        let pods = ["a", "a", "a", "b", "c", "a", "b", "b", "b"]
            .map(|zone| PodInfo { zone: Some(zone.into()), ..build_pod("p", "shop") });
        let get_track = |index| Some(if index < 5 { Track::Stable } else { Track::Canary });
        let selected: Vec<_> = pods
            .iter()
            .enumerate()
            .map(|(index, pod)| SelectedPod { pod, track: get_track(index) })
            .collect();
        let cache = build_cache_with_release();
        let keys = KeyStore::generate_for_test();
        let resource = &cache.releases["cr"];
        let summaries = iter_split_keys(resource, &selected).skip(2).take(3).map(|key| {
            let PeerEndpoints { same_zone, other_zones, same_zone_share } =
                build_traffic_split(resource, &selected, key, &keys).canary;
            format!("{} {} {same_zone_share:.2}", same_zone.len(), other_zones.len())
        });
        assert_eq!(summaries.collect::<Vec<_>>(), ["1 3 0.42", "3 1 1.00", "0 4 0.00"]);
    }
}
