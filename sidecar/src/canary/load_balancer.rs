//! Selects a pod of the other track with the power of two choices. Pods in the same zone are preferred up
//! to their share of the traffic, and pods that are failing come last.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use sluice_analysis::Track;
use sluice_protocol::stream::PeerEndpoints;

use super::affinity::ConnectionAffinity;
use super::peer_endpoint::PeerEndpoint;
use super::peer_tls::PeerTls;

/// The number of endpoints that one request tries. Two are enough to fail over from a terminated pod.
const MAX_CANDIDATES: usize = 2;
/// The load that is added to an endpoint outside the selected zone, because crossing zones has a cost.
const CROSS_ZONE_PENALTY: usize = 2;

/// The remote endpoints of one track.
#[derive(Default)]
pub(super) struct LoadBalancer {
    same_zone: Vec<Arc<PeerEndpoint>>,
    other_zones: Vec<Arc<PeerEndpoint>>,
    /// The fraction of requests for which `same_zone` is preferred.
    same_zone_share: f64,
}

#[derive(Clone, Copy)]
struct Candidate<'a> {
    endpoint: &'a PeerEndpoint,
    zone_penalty: usize,
}

impl Candidate<'_> {
    fn get_load(self) -> usize {
        self.endpoint.count_in_flight() + self.zone_penalty
    }
}

impl LoadBalancer {
    /// Creates the balancer for `endpoints`. Those that are also in `previous` keep their connections and
    /// their health.
    pub(super) fn new(endpoints: &PeerEndpoints, peer_tls: &PeerTls, previous: &[Self]) -> Self {
        let previous_by_address: HashMap<_, _> = previous
            .iter()
            .flat_map(Self::iter_endpoints)
            .map(|endpoint| (endpoint.upstream.endpoint().to_string(), endpoint))
            .collect();
        let get_or_create_endpoint =
            |address: &SocketAddr| match previous_by_address.get(&address.to_string()) {
                Some(&endpoint) => endpoint.clone(),
                None => PeerEndpoint::new(peer_tls.to_endpoint(*address)),
            };
        Self {
            same_zone: endpoints.same_zone.iter().map(get_or_create_endpoint).collect(),
            other_zones: endpoints.other_zones.iter().map(get_or_create_endpoint).collect(),
            same_zone_share: endpoints.same_zone_share,
        }
    }

    pub(super) fn from_endpoint(endpoint: Arc<PeerEndpoint>) -> Self {
        Self { other_zones: vec![endpoint], ..Self::default() }
    }

    pub(super) fn iter_endpoints(&self) -> impl Iterator<Item = &Arc<PeerEndpoint>> {
        self.same_zone.iter().chain(&self.other_zones)
    }

    pub(super) fn has_reachable_endpoint(&self, now: Instant) -> bool {
        self.iter_endpoints().any(|endpoint| endpoint.is_reachable(now))
    }

    pub(super) fn count_endpoints(&self) -> usize {
        self.same_zone.len() + self.other_zones.len()
    }

    /// Returns the endpoints to try, best first. `track` is the track of this balancer. The iterator is
    /// lazy, so a request that the local application serves does no balancing.
    pub(super) fn iter_candidates(
        &self,
        affinity: &ConnectionAffinity,
        track: Track,
    ) -> impl Iterator<Item = &PeerEndpoint> {
        let rank_endpoints = move || {
            let now = Instant::now();
            let pinned_endpoint = self.find_pinned_endpoint(affinity, track, now);
            let other_endpoints = std::iter::once_with(move || self.select_endpoints(now))
                .flatten()
                .flatten()
                .filter(move |endpoint| {
                    pinned_endpoint.is_none_or(|pinned| !std::ptr::eq(pinned, *endpoint))
                });
            pinned_endpoint.into_iter().chain(other_endpoints).take(MAX_CANDIDATES)
        };
        std::iter::once_with(rank_endpoints).flatten()
    }

    /// Returns the connection's previous endpoint, if it should be used again.
    ///
    /// An unauthenticated connection is rebalanced when its endpoint is failing or the track gains
    /// endpoints. Otherwise all long-lived connections would stay on the first canary pod.
    fn find_pinned_endpoint(
        &self,
        affinity: &ConnectionAffinity,
        track: Track,
        now: Instant,
    ) -> Option<&PeerEndpoint> {
        let pin = affinity.get_pin(track);
        let endpoint = self.iter_endpoints().find(|endpoint| pin.is_for(&endpoint.upstream))?;
        let needs_rebalancing =
            self.count_endpoints() > pin.endpoint_count || endpoint.is_failing(now);
        let is_usable =
            endpoint.is_reachable(now) && (affinity.get_login().is_some() || !needs_rebalancing);
        is_usable.then_some(endpoint)
    }

    /// Selects two reachable endpoints, the less loaded one first. A failing endpoint is selected only if
    /// there are fewer than two healthy ones.
    fn select_endpoints(&self, now: Instant) -> [Option<&PeerEndpoint>; MAX_CANDIDATES] {
        let zones = if fastrand::f64() < self.same_zone_share {
            [&self.same_zone, &self.other_zones]
        } else {
            [&self.other_zones, &self.same_zone]
        };
        let iter_by_health = |is_failing| {
            zones
                .into_iter()
                .zip([0, CROSS_ZONE_PENALTY])
                .flat_map(|(zone, zone_penalty)| {
                    iter_from_random_index(zone)
                        .map(move |endpoint| Candidate { endpoint, zone_penalty })
                })
                .filter(move |Candidate { endpoint, .. }| {
                    endpoint.is_reachable(now) && endpoint.is_failing(now) == is_failing
                })
        };
        let mut healthy_candidates = iter_by_health(false);
        let mut failing_candidates = iter_by_health(true);
        let mut selected = [healthy_candidates.next(), healthy_candidates.next()];
        if let [Some(first), Some(second)] = selected
            && second.get_load() < first.get_load()
        {
            selected.reverse();
        }
        selected.map(|candidate| Some(candidate.or_else(|| failing_candidates.next())?.endpoint))
    }
}

/// Returns each of `endpoints` once, starting at a random index.
fn iter_from_random_index(endpoints: &[Arc<PeerEndpoint>]) -> impl Iterator<Item = &PeerEndpoint> {
    let (before, after) = endpoints.split_at(fastrand::usize(..endpoints.len().max(1)));
    after.iter().chain(before).map(|endpoint| &**endpoint)
}
