//! Resolves the identity of a client from a verified JWT or from a session in Redis.
//!
//! A client that cannot be identified has no claims and no session. The application must reject it.

mod error;
mod jwks;
mod jws;
mod jwt;
mod key_set;
mod session_store;

use std::sync::Arc;

pub use error::IdentityError;
use jwt::JwtVerifier;
use serde_json::Value;
use session_store::SessionStore;
use sluice_policy::request::{
    ClientContext, IdentityRequirements, KeyDigest, KeyError, Networks, RequestView,
    UnverifiedTokens,
};
use sluice_policy::{IdentityPolicy, Secrets, SessionPolicy};
use sluice_protocol::stream::DegradedCondition;

/// The runtime state of one resource's `spec.identity`.
pub struct IdentityResolver {
    jwt_verifier: Option<Arc<JwtVerifier>>,
    session_source: Option<SessionSource>,
}

struct SessionSource {
    policy: Arc<SessionPolicy>,
    store: Arc<SessionStore>,
}

/// The identity of the client of one request.
#[derive(Default)]
pub struct ClientIdentity {
    claims: Option<Arc<Value>>,
    session: Option<Arc<Value>>,
    /// Whether a token could not be checked because the JWKS endpoint or the session store is unavailable.
    pub has_lookup_failed: bool,
    /// The digests of the tokens that could not be checked and have no cached result.
    pub unverified_tokens: UnverifiedTokens,
}

impl IdentityResolver {
    /// Creates the resolver for `policy`. It reuses the keys, connections and caches of `previous` whose
    /// configuration is unchanged.
    pub fn new(policy: &IdentityPolicy, secrets: &Secrets, previous: Option<&Self>) -> Self {
        let previous_verifier = previous.and_then(|previous| previous.jwt_verifier.as_ref());
        let previous_store =
            previous.and_then(|previous| Some(&previous.session_source.as_ref()?.store));
        Self {
            jwt_verifier: policy
                .jwt
                .as_ref()
                .map(|spec| JwtVerifier::get_or_create(spec, secrets, previous_verifier)),
            session_source: policy.session.as_ref().map(|policy| SessionSource {
                policy: policy.clone(),
                store: SessionStore::get_or_create(policy, secrets, previous_store),
            }),
        }
    }

    /// Looks up the parts of the client's identity that `requirements` names. Unless `may_wait` is true,
    /// a JWT whose key has not been fetched yet has no claims.
    pub async fn resolve(
        &self,
        request: &RequestView<'_>,
        requirements: IdentityRequirements,
        may_wait: bool,
    ) -> Result<ClientIdentity, IdentityError> {
        let mut identity = ClientIdentity::default();
        if requirements.claims
            && let Some(verifier) = &self.jwt_verifier
        {
            let verification = verifier.verify_bearer_token(request.headers(), may_wait).await?;
            identity.claims = verification.claims;
            identity.has_lookup_failed = verification.unverified_token.is_some();
            identity.unverified_tokens.jwt = verification.unverified_token;
        }
        if requirements.session
            && let Some(SessionSource { policy, store }) = &self.session_source
        {
            let no_trusted_proxies = Networks::default();
            let token = policy
                .extract_token(request, &no_trusted_proxies)
                .map_err(|error| identity.to_key_error(&error))?;
            let Some(token) = token else { return Ok(identity) };
            if let Ok(session) = store.find_session(&policy.key_prefix, &token).await {
                identity.session = session;
            } else {
                identity.has_lookup_failed = true;
                identity.session = store.get_last_known_session(&policy.key_prefix, &token);
                if identity.session.is_none() {
                    identity.unverified_tokens.session = Some(KeyDigest::from_parts([&token]));
                }
            }
        }
        Ok(identity)
    }

    pub fn get_degraded_condition(&self) -> Option<DegradedCondition> {
        self.jwt_verifier
            .as_ref()
            .and_then(|verifier| verifier.get_degraded_condition())
            .or_else(|| self.session_source.as_ref()?.store.get_degraded_condition())
    }
}

impl ClientIdentity {
    pub fn to_client_context<'a>(&'a self, trusted_proxies: &'a Networks) -> ClientContext<'a> {
        ClientContext {
            trusted_proxies,
            claims: self.claims.as_deref(),
            session: self.session.as_deref(),
        }
    }

    /// Fails if a lookup has failed. Locks, stock and idempotency call this, because treating the client
    /// as anonymous could skip or repeat their effect.
    pub fn ensure_resolved(&self) -> Result<(), IdentityError> {
        if self.has_lookup_failed { Err(IdentityError::Unavailable) } else { Ok(()) }
    }

    /// Returns the error for a request whose key cannot be extracted. After a failed lookup, a missing
    /// value is not the client's error.
    pub fn to_key_error(&self, error: &KeyError<'_>) -> IdentityError {
        if self.has_lookup_failed && matches!(error, KeyError::Missing(_)) {
            IdentityError::Unavailable
        } else {
            IdentityError::InvalidKey(error.to_string())
        }
    }
}
