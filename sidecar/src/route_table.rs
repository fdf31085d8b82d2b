//! Matches requests against the routes of a `DistributedLock`.
//!
//! Only the first matching route of a resource applies. That route either acquires a lock or makes
//! the request idempotent, so the `lock` and `idempotency` features share one table.

use std::sync::Arc;

use sluice_policy::request::{KeyDigest, Networks, RequestView};
use sluice_policy::{LockPolicy, RoutePolicy};
use sluice_protocol::stream::{DegradedCondition, ResourceConfig};

use crate::error::{ErrorCode, Problem};
use crate::identity::{IdentityError, IdentityResolver};

/// The length from which two clients will not choose the same idempotency key by chance.
const MIN_UNIQUE_KEY_BYTES: usize = 20;

/// The routes of one `DistributedLock`, with the state that is needed to identify clients.
pub struct RouteTable {
    pub resource_name: String,
    pub policy: Arc<LockPolicy>,
    trusted_proxies: Networks,
    identity_resolver: IdentityResolver,
}

/// What a route does with the requests that it matches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RouteKind {
    /// The request runs under a lock.
    Lock,
    /// The request runs at most once for each client and key. It acquires no lock.
    Idempotent,
}

/// The route that applies to a request, and the request's keys under that route.
pub struct RouteMatch<'a> {
    pub route: &'a RoutePolicy,
    /// The request's key. For an idempotent route, the digest also covers the client's key.
    pub key: KeyDigest,
    /// For an idempotent route, the idempotency key alone, if it is long enough to be unique.
    pub unique_key: Option<KeyDigest>,
}

/// The reason that a request could not be matched against the routes.
#[derive(Debug, thiserror::Error)]
pub enum RouteError {
    #[error(transparent)]
    Identity(#[from] IdentityError),
    /// The request matches a route, but a part of its key is missing or ambiguous.
    #[error("{reason}")]
    InvalidKey { resource_name: String, route_name: String, reason: String },
}

impl From<RouteError> for Problem {
    fn from(error: RouteError) -> Self {
        match error {
            RouteError::Identity(error) => error.into(),
            RouteError::InvalidKey { resource_name, route_name, reason } => {
                ErrorCode::BadRequest.with_detail(reason).with_rule(&resource_name, &route_name)
            }
        }
    }
}

impl RouteKind {
    pub fn from_route(route: &RoutePolicy) -> Self {
        if route.idempotency.is_some() { Self::Idempotent } else { Self::Lock }
    }
}

impl RouteTable {
    /// Creates the table. `default_trusted_proxies` applies if `policy` sets no `trustedProxies`.
    pub fn new(
        resource: &ResourceConfig,
        policy: Arc<LockPolicy>,
        default_trusted_proxies: &Networks,
        previous: Option<&Self>,
    ) -> Self {
        let trusted_proxies = policy.trusted_proxies.as_ref().unwrap_or(default_trusted_proxies);
        let previous_resolver = previous.map(|table| &table.identity_resolver);
        Self {
            resource_name: resource.name.clone(),
            trusted_proxies: trusted_proxies.clone(),
            identity_resolver: IdentityResolver::new(
                &policy.identity,
                &resource.secrets,
                previous_resolver,
            ),
            policy,
        }
    }

    /// Returns the first route that `request` matches, unless that route is not of the given `kind`.
    pub async fn find_route(
        &self,
        request: &RequestView<'_>,
        kind: RouteKind,
    ) -> Result<Option<RouteMatch<'_>>, RouteError> {
        let candidates = self.policy.find_candidates(request);
        let requirements = self.policy.get_identity_requirements(&candidates, request);
        let identity = self.identity_resolver.resolve(request, requirements, true).await?;
        identity.ensure_resolved()?;
        let client = identity.to_client_context(&self.trusted_proxies);

        let Some((route, match_result)) = self.policy.find_route(&candidates, request, client)
        else {
            return Ok(None);
        };
        if RouteKind::from_route(route) != kind {
            return Ok(None);
        }
        let keys = route.extract_keys(request, match_result, client).map_err(|error| {
            RouteError::InvalidKey {
                resource_name: self.resource_name.clone(),
                route_name: route.name.clone(),
                reason: error.to_string(),
            }
        })?;
        let is_unique = kind == RouteKind::Idempotent
            && route.key.get_max_part_length(request, match_result, client) >= MIN_UNIQUE_KEY_BYTES;
        let unique_key = is_unique.then_some(keys.key);
        Ok(Some(RouteMatch { route, key: keys.to_scoped_key(), unique_key }))
    }

    /// Returns the reason that client identities cannot be resolved, if there is one.
    pub fn get_degraded_condition(&self) -> Option<DegradedCondition> {
        self.identity_resolver.get_degraded_condition()
    }
}
