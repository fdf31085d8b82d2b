//! Selects the track of a request: by exemption, then by audience, and otherwise by weight.

use std::sync::Arc;
use std::time::Instant;

use http::HeaderValue;
use sluice_analysis::{Track, UserHash};
use sluice_crds::Mode;
use sluice_policy::AudienceMatch;
use sluice_policy::request::{IdentityRequirements, RequestView};

use super::active_release::ActiveRelease;
use super::affinity::{ConnectionAffinity, ConnectionLogin};
use super::outcome_guard::OutcomeGuard;
use super::router::CanaryRouter;
use crate::response::ResponseProtocol;

/// The result of [`CanaryRouter::select_track`].
#[derive(Default)]
pub struct RoutingDecision {
    /// The selected track, or `None` if the local application serves the request.
    pub track: Option<Track>,
    /// The guard that records the outcome. Only requests that are routed by weight are analysed.
    pub outcome_guard: Option<Box<OutcomeGuard>>,
    /// The `Set-Cookie` value for a new user.
    pub cookie: Option<HeaderValue>,
    /// The user whose hash selected the track.
    pub(super) user_id: Option<u64>,
}

impl RoutingDecision {
    /// Creates the decision for a request that is not routed by weight.
    fn from_track(track: Track) -> Self {
        Self { track: Some(track), ..Self::default() }
    }
}

impl CanaryRouter {
    /// Selects the track of `request`.
    ///
    /// A request that names two users, or whose user cannot be looked up, goes to stable. Rejecting it
    /// would make a request fail during a release although it succeeds at any other time.
    pub async fn select_track(
        &self,
        request: &RequestView<'_>,
        protocol: ResponseProtocol,
        affinity: &ConnectionAffinity,
    ) -> RoutingDecision {
        if self.active_release.is_none() && self.topology.local_track == Some(Track::Stable) {
            return RoutingDecision::default();
        }
        self.try_select_track(request, protocol, affinity.get_login())
            .await
            .unwrap_or_else(|| RoutingDecision::from_track(Track::Stable))
    }

    /// Returns `None` if the request does not identify exactly one user, or if no release is active.
    async fn try_select_track(
        &self,
        request: &RequestView<'_>,
        protocol: ResponseProtocol,
        login: Option<ConnectionLogin>,
    ) -> Option<RoutingDecision> {
        let requirements = IdentityRequirements { claims: true, session: true };
        let identity = self.identity_resolver.resolve(request, requirements, true).await.ok()?;
        let client = identity.to_client_context(&self.trusted_proxies);
        if self.policy.is_exempt(request, client) {
            return Some(RoutingDecision::default());
        }
        identity.ensure_resolved().ok()?;
        let release = self.active_release.as_ref()?;

        for audience in &self.policy.audiences {
            let is_member = match audience.evaluate(request, client).ok()? {
                AudienceMatch::Matched => true,
                AudienceMatch::NotMatched => false,
                AudienceMatch::RequiresSetLookup(set_policy, values) => {
                    let set = self.audience_sets.iter().find(|set| set.policy == *set_policy);
                    let set = set.expect("the router has a set for each audience that names one");
                    // If membership is unknown, a user who might be in `alwaysStable` must not reach the
                    // canary.
                    let is_member = Box::pin(set.contains_any(&values)).await;
                    is_member.unwrap_or(audience.track == Track::Stable)
                }
            };
            if is_member {
                let track = if self.is_circuit_open() { Track::Stable } else { audience.track };
                return Some(RoutingDecision::from_track(track));
            }
        }

        let request_user_id = self.policy.extract_user_id(request, client).ok()?;
        Some(self.select_by_weight(release, request_user_id, protocol, login))
    }

    fn select_by_weight(
        &self,
        release: &Arc<ActiveRelease>,
        request_user_id: Option<u64>,
        protocol: ResponseProtocol,
        login: Option<ConnectionLogin>,
    ) -> RoutingDecision {
        let weight = self.topology.weight;
        let user_id = login
            .map(|login| login.user_id)
            .or(request_user_id)
            .unwrap_or_else(|| fastrand::u64(..));
        let user_hash = UserHash::new(user_id, release.salt);
        let mut track = user_hash.select_track(weight);
        // A higher weight must not move an authenticated connection to another pod.
        if track == Track::Canary && login.is_some_and(|login| login.is_on_stable) {
            return RoutingDecision::from_track(Track::Stable);
        }
        let needs_cookie =
            request_user_id.is_none() && protocol == ResponseProtocol::Http && weight > 0.0;
        let cookie = if needs_cookie { self.policy.build_affinity_cookie(user_id) } else { None };

        let mut outcome_guard = None;
        if self.policy.analysis.mode != Mode::Disabled {
            let now = Instant::now();
            let has_canary = self.is_canary_available(now);
            let assignment = release.recorder.lock().assign_track(user_hash, has_canary, now);
            track = assignment.track;
            let guard = OutcomeGuard::new(release.clone(), self.policy.clone(), assignment, now);
            outcome_guard = Some(Box::new(guard));
        }
        RoutingDecision { track: Some(track), outcome_guard, cookie, user_id: Some(user_id) }
    }

    fn is_canary_available(&self, now: Instant) -> bool {
        let is_reachable = self.topology.local_track == Some(Track::Canary)
            || self.topology.load_balancers[Track::Canary as usize].has_reachable_endpoint(now);
        is_reachable && !self.has_failed_checks()
    }
}
