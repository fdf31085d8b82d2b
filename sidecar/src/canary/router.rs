//! The runtime state of one `CanaryRelease`, and the order in which a request tries its destinations.

use std::sync::Arc;
use std::time::Instant;

use sluice_analysis::{OutcomeBatch, Track};
use sluice_crds::Mode;
use sluice_policy::request::Networks;
use sluice_policy::{AudiencePolicy, RoutingPolicy, ValidationError};
use sluice_protocol::stream::{
    ActiveReleaseConfig, DegradedCondition, ReleaseReport, ResourceConfig, TrafficSplit,
};
use tokio_rustls::TlsAcceptor;

use super::active_release::ActiveRelease;
use super::affinity::ConnectionAffinity;
use super::audience_set::AudienceSet;
use super::load_balancer::LoadBalancer;
use super::peer_endpoint::PeerEndpoint;
use super::peer_tls::PeerTls;
use super::prometheus::PrometheusPoller;
use crate::identity::IdentityResolver;

/// Routes the requests of one `CanaryRelease`.
pub struct CanaryRouter {
    pub(super) policy: Arc<RoutingPolicy>,
    pub(super) trusted_proxies: Networks,
    pub(super) identity_resolver: IdentityResolver,
    pub(super) audience_sets: Vec<Arc<AudienceSet>>,
    pub(super) topology: Topology,
    pub(super) active_release: Option<Arc<ActiveRelease>>,
    prometheus_poller: Option<Arc<PrometheusPoller>>,
}

/// The settings that apply where the resource has none.
#[derive(Clone, Copy)]
pub struct RouterDefaults<'a> {
    /// The canary of a sidecar that runs without an operator.
    pub canary_upstream: Option<&'a Arc<PeerEndpoint>>,
    pub trusted_proxies: &'a Networks,
}

/// Where each track runs, and its share of the traffic.
pub(super) struct Topology {
    /// The percentage of requests for the canary.
    pub(super) weight: f64,
    /// The track of the local application. A rejected or superseded version belongs to neither track.
    pub(super) local_track: Option<Track>,
    /// The remote pods, indexed by [`Track`].
    pub(super) load_balancers: [LoadBalancer; 2],
    peer_tls: Option<PeerTls>,
}

/// An upstream to which a request can be sent.
#[derive(Clone, Copy)]
pub struct Destination<'a> {
    pub track: Track,
    /// The remote endpoint, or `None` for the local application.
    pub endpoint: Option<&'a PeerEndpoint>,
}

impl Topology {
    /// Builds the topology that the operator has sent. If the peer identity is unchanged, the endpoints of
    /// `previous` keep their connections and their health.
    fn from_traffic_split(
        split: &TrafficSplit,
        previous: Option<&Self>,
    ) -> Result<Self, ValidationError> {
        let (peer_tls, previous_balancers) = match previous {
            Some(Self { peer_tls: Some(peer_tls), load_balancers, .. })
                if peer_tls.has_identity(&split.identity) =>
            {
                (peer_tls.clone(), &load_balancers[..])
            }
            _ => {
                let peer_tls = PeerTls::new(&split.identity).map_err(|error| {
                    ValidationError::new("", format!("invalid peer identity: {error}"))
                })?;
                (peer_tls, &[][..])
            }
        };
        Ok(Self {
            weight: split.weight,
            local_track: split.local_track,
            load_balancers: [&split.stable, &split.canary]
                .map(|endpoints| LoadBalancer::new(endpoints, &peer_tls, previous_balancers)),
            peer_tls: Some(peer_tls),
        })
    }

    /// Builds the topology of a sidecar without an operator, whose local application is stable.
    fn from_canary_upstream(weight: f64, canary_upstream: Option<&Arc<PeerEndpoint>>) -> Self {
        let canary_balancer = canary_upstream.cloned().map_or_default(LoadBalancer::from_endpoint);
        Self {
            weight,
            local_track: Some(Track::Stable),
            load_balancers: [LoadBalancer::default(), canary_balancer],
            peer_tls: None,
        }
    }

    /// Returns the endpoints that are other sidecars. A standalone canary upstream is not one.
    fn get_peer_sidecars(&self) -> Vec<Arc<PeerEndpoint>> {
        if self.peer_tls.is_none() {
            return Vec::new();
        }
        self.load_balancers.iter().flat_map(LoadBalancer::iter_endpoints).cloned().collect()
    }
}

impl CanaryRouter {
    /// Creates the router for `resource`, and reuses the parts of `previous` that are unchanged.
    ///
    /// Without a traffic split from an operator, the release stays at its first step.
    pub fn new(
        resource: &ResourceConfig,
        policy: Arc<RoutingPolicy>,
        defaults: RouterDefaults<'_>,
        previous: Option<&Self>,
    ) -> Result<Self, ValidationError> {
        let topology;
        let release_config;
        if let Some(split) = resource.traffic_split() {
            topology =
                Topology::from_traffic_split(split, previous.map(|previous| &previous.topology))?;
            release_config = split.active_release.clone();
        } else {
            topology =
                Topology::from_canary_upstream(policy.steps[0].weight, defaults.canary_upstream);
            release_config =
                Some(ActiveReleaseConfig { id: resource.name.clone(), prometheus_step: Some(0) });
        }

        let secrets = &resource.secrets;
        let active_release = release_config.as_ref().map(|config| {
            let previous_release = previous.and_then(|previous| previous.active_release.as_ref());
            let release = ActiveRelease::get_or_create(&config.id, previous_release);
            release.recorder.lock().apply_config(topology.weight, &policy.analysis.to_parameters());
            release.connectivity_probe.set_peers(topology.get_peer_sidecars());
            release
        });
        let prometheus_poller = release_config.and_then(|config| {
            let previous_poller = previous.and_then(|previous| previous.prometheus_poller.as_ref());
            PrometheusPoller::get_or_create(&policy.analysis, &config, secrets, previous_poller)
        });
        let previous_resolver = previous.map(|previous| &previous.identity_resolver);
        let previous_sets = previous.map_or(&[][..], |previous| &previous.audience_sets);
        Ok(Self {
            trusted_proxies: policy
                .trusted_proxies
                .as_ref()
                .unwrap_or(defaults.trusted_proxies)
                .clone(),
            identity_resolver: IdentityResolver::new(&policy.identity, secrets, previous_resolver),
            audience_sets: policy
                .audiences
                .iter()
                .filter_map(AudiencePolicy::redis_set)
                .map(|set_policy| AudienceSet::get_or_create(set_policy, secrets, previous_sets))
                .collect(),
            policy,
            topology,
            active_release,
            prometheus_poller,
        })
    }

    /// Returns the track that is reported to the local application.
    pub fn get_local_track(&self) -> Track {
        self.topology.local_track.unwrap_or(Track::Canary)
    }

    /// Returns the destinations for a request on `requested_track`, in the order in which to try them.
    ///
    /// Stable is the fallback for an unreachable canary. The local application is the last fallback,
    /// regardless of its version, because any response is better than none.
    pub fn iter_destinations<'a>(
        &'a self,
        requested_track: Track,
        affinity: &'a ConnectionAffinity,
    ) -> impl Iterator<Item = Destination<'a>> {
        let Topology { local_track, load_balancers, .. } = &self.topology;
        let tracks = [Track::Canary, Track::Stable]
            .into_iter()
            .skip_while(move |track| *track != requested_track);
        let is_local_included =
            *local_track == Some(Track::Stable) || *local_track == Some(requested_track);
        let local_fallback = (!is_local_included)
            .then_some(Destination { track: self.get_local_track(), endpoint: None });
        let iter_track_destinations = move |track: Track| {
            let local_destination =
                (*local_track == Some(track)).then_some(Destination { track, endpoint: None });
            let remote_destinations = load_balancers[track as usize]
                .iter_candidates(affinity, track)
                .map(move |endpoint| Destination { track, endpoint: Some(endpoint) });
            local_destination.into_iter().chain(remote_destinations)
        };
        tracks.flat_map(iter_track_destinations).chain(local_fallback)
    }

    /// Makes `endpoint` the first candidate for the connection's next request on `track`.
    pub fn pin_endpoint(
        &self,
        affinity: &ConnectionAffinity,
        track: Track,
        endpoint: &PeerEndpoint,
    ) {
        let endpoint_count = self.topology.load_balancers[track as usize].count_endpoints();
        affinity.set_pin(track, &endpoint.upstream, endpoint_count);
    }

    /// Returns whether this sidecar diverts requests from the canary, because its circuit breaker is open
    /// or a Prometheus check has failed.
    pub fn is_circuit_open(&self) -> bool {
        self.has_failed_checks()
            || self
                .active_release
                .as_ref()
                .is_some_and(|release| release.recorder.lock().is_circuit_open())
    }

    /// Returns whether a Prometheus check has failed and the analysis is enforced.
    pub(super) fn has_failed_checks(&self) -> bool {
        self.policy.analysis.mode == Mode::Enforce
            && self.prometheus_poller.as_ref().is_some_and(|poller| poller.has_failed())
    }

    /// Returns the reason why a canary pod must not start: it cannot forward the requests for stable that
    /// a Service sends to it.
    pub fn get_connectivity_error(&self) -> Option<String> {
        if self.topology.local_track != Some(Track::Canary) {
            return None;
        }
        let result = self.active_release.as_ref()?.connectivity_probe.get_result();
        result.get_reason().map(str::to_owned)
    }

    pub fn has_active_release(&self) -> bool {
        self.active_release.is_some()
    }

    pub fn get_degraded_condition(&self) -> Option<DegradedCondition> {
        self.identity_resolver
            .get_degraded_condition()
            .or_else(|| self.audience_sets.iter().find_map(|set| set.get_degraded_condition()))
    }

    /// Builds the operator's report on the active release, if there is one.
    pub fn build_report(&self) -> Option<ReleaseReport> {
        let release = self.active_release.as_ref()?;
        let is_breaker_open = release.recorder.lock().is_circuit_open();
        Some(ReleaseReport {
            id: release.id.clone(),
            connectivity: release.connectivity_probe.get_result(),
            prometheus_result: self
                .prometheus_poller
                .as_ref()
                .map(|poller| poller.get_step_result()),
            is_breaker_open,
        })
    }

    /// Takes the pending batch of outcomes for the operator, if it is due.
    pub fn take_outcomes(&self) -> Option<OutcomeBatch> {
        self.active_release.as_ref()?.recorder.lock().take_batch(Instant::now())
    }

    /// Returns the TLS acceptor for the peer port, if the operator has sent a peer identity.
    pub fn get_peer_acceptor(&self) -> Option<TlsAcceptor> {
        self.topology.peer_tls.as_ref().map(PeerTls::to_acceptor)
    }
}
