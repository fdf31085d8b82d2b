//! Compiles one route of a `DistributedLock`, and evaluates it against a request.

use std::sync::Arc;

use sluice_crds::{Access, Duration, LockRouteSpec, OnMissingRouteKey};

use super::{IdempotencyPolicy, LOCK_WAIT_RANGE};
use crate::identity::IdentityPolicy;
use crate::request::{
    ClientContext, IdentityRequirements, KeyDigest, KeyError, KeyExtractor, MatchResult, Matcher,
    RequestView,
};
use crate::validation::{ValidationError, check_range, compile_optional};

/// One compiled route.
#[derive(Debug)]
pub struct RoutePolicy {
    /// The name of the route, which is unique in its resource.
    pub name: String,
    /// Selects the requests that the route applies to.
    pub matcher: Matcher,
    /// Extracts the key of a request's lock, or its idempotency key.
    pub key: KeyExtractor,
    on_missing_key: OnMissingRouteKey,
    /// How the lock is held.
    pub access: Access,
    /// The maximum time that a request waits for the lock.
    pub max_wait: Duration,
    /// The identity lookups that the matcher and the keys require.
    pub identity_requirements: IdentityRequirements,
    /// The idempotency settings. A route that has them takes no lock.
    pub idempotency: Option<Arc<IdempotencyPolicy>>,
}

/// The result of evaluating a route against a request.
#[derive(Clone, Copy, Debug)]
pub enum RouteEvaluation<'a> {
    /// The request does not satisfy `matches`, or satisfies `except`.
    NotMatched,
    /// The request lacks a part of the key, and `onMissingKey` is `Skip`.
    Skipped,
    /// The route applies, unless an earlier route does.
    Applies(MatchResult<'a>),
}

/// The keys that a route extracts from a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RouteKeys {
    /// The key of the lock, or the idempotency key.
    pub key: KeyDigest,
    /// The key that identifies the client, on an idempotent route.
    pub client_key: Option<KeyDigest>,
}

impl RouteKeys {
    /// Returns the key that is stored in Redis, which is scoped to the client if there is one.
    #[inline]
    pub fn to_scoped_key(self) -> KeyDigest {
        match self.client_key {
            Some(client_key) => KeyDigest::from_parts([client_key.0, self.key.0]),
            None => self.key,
        }
    }
}

impl RoutePolicy {
    pub(super) fn compile(
        spec: &LockRouteSpec,
        identity: &IdentityPolicy,
    ) -> Result<Self, ValidationError> {
        let matcher = Matcher::compile(spec.matches.as_deref(), &spec.except)?;
        let key = KeyExtractor::compile(&spec.key, &matcher)?;
        let max_wait = check_range("maxWait", spec.max_wait, &LOCK_WAIT_RANGE)?;
        let idempotency = compile_optional("once", spec.idempotency.as_ref(), |idempotency| {
            IdempotencyPolicy::compile(idempotency, &matcher)
        })?;
        let mut identity_requirements =
            matcher.get_identity_requirements() | key.get_identity_requirements();
        if let Some(idempotency) = &idempotency {
            if key.is_empty() {
                let reason = "is required with once, as in [{header: idempotency-key}]";
                return Err(ValidationError::new("key", reason));
            }
            identity_requirements |= idempotency.client_key.get_identity_requirements();
        }
        identity.check_requirements(identity_requirements)?;
        Ok(Self {
            name: spec.name.clone(),
            matcher,
            key,
            on_missing_key: spec.on_missing_key,
            access: spec.access,
            max_wait,
            identity_requirements,
            idempotency: idempotency.map(Arc::new),
        })
    }

    /// Returns whether evaluating `request` may read its claims or its session.
    #[inline]
    pub(super) fn requires_identity(&self, request: &RequestView<'_>) -> bool {
        !self.identity_requirements.is_empty() && self.matcher.may_match(request)
    }

    /// Matches `request`, and applies `onMissingKey: Skip`.
    #[inline]
    pub fn evaluate<'a>(
        &'a self,
        request: &'a RequestView<'_>,
        client: ClientContext<'_>,
    ) -> RouteEvaluation<'a> {
        let Some(match_result) = self.matcher.match_request(request, client) else {
            return RouteEvaluation::NotMatched;
        };
        if self.on_missing_key == OnMissingRouteKey::Skip
            && let Err(KeyError::Missing(_)) = self.key.extract_key(request, match_result, client)
        {
            return RouteEvaluation::Skipped;
        }
        RouteEvaluation::Applies(match_result)
    }

    /// Extracts the keys of a request that the route applies to. An error rejects the request.
    pub fn extract_keys(
        &self,
        request: &RequestView<'_>,
        match_result: MatchResult<'_>,
        client: ClientContext<'_>,
    ) -> Result<RouteKeys, KeyError<'_>> {
        let client_key = match &self.idempotency {
            Some(policy) => Some(policy.client_key.extract_key(request, match_result, client)?),
            None => None,
        };
        let key = self.key.extract_key(request, match_result, client)?;
        Ok(RouteKeys { key, client_key })
    }
}
