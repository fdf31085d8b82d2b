//! Verifies the bearer token of a request as a JSON Web Token. A token that fails any check has no claims.

use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;
use http::header::AUTHORIZATION;
use serde_json::Value;
use sluice_crds::JwtSpec;
use sluice_policy::Secrets;
use sluice_policy::request::KeyDigest;
use sluice_protocol::condition::ConditionReason;
use sluice_protocol::stream::DegradedCondition;
use sluice_runtime::HttpClient;
use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;

use super::error::IdentityError;
use super::jwks::{JwksPoller, JwksState};
use super::key_set::{JwtError, JwtKeySet};

/// The longest that a request waits for a JWKS fetch when its token names an unknown key.
const KEY_FETCH_TIMEOUT: Duration = Duration::from_secs(3);
const BEARER_SCHEME: &[u8] = b"Bearer";

pub(super) struct JwtVerifier {
    spec: JwtSpec,
    /// The value of `secretRef` or, if that is not set, of `caSecretRef`.
    secret_value: Option<Vec<u8>>,
    state: watch::Receiver<JwksState>,
    /// Notified to make the poller fetch the JWKS again.
    refresh_requested: Arc<Notify>,
    _poller_task: Option<AbortOnDropHandle<()>>,
}

/// The result of verifying the bearer token of a request.
#[derive(Default)]
pub(super) struct Verification {
    /// The claims, if the request has a valid token.
    pub(super) claims: Option<Arc<Value>>,
    /// The digest of a token that might be valid, but whose key could not be fetched.
    pub(super) unverified_token: Option<KeyDigest>,
}

impl JwtVerifier {
    /// Returns `previous` if its configuration is unchanged, and otherwise a new verifier for `spec`.
    pub(super) fn get_or_create(
        spec: &JwtSpec,
        secrets: &Secrets,
        previous: Option<&Arc<Self>>,
    ) -> Arc<Self> {
        let secret_value = secrets.get(spec.secret_ref.as_ref().or(spec.ca_secret_ref.as_ref()));
        if let Some(previous) = previous
            && previous.spec == *spec
            && previous.secret_value.as_deref() == secret_value
        {
            return previous.clone();
        }
        // The last JWKS is reused because the issuer may be unavailable when the resource is edited.
        let document = previous
            .filter(|previous| previous.spec.jwks_url == spec.jwks_url)
            .and_then(|previous| previous.state.borrow().document.clone());
        let shared_secret = if spec.secret_ref.is_some() { secret_value } else { None };
        let key_set = document
            .as_ref()
            .and_then(|document| JwtKeySet::from_jwks(spec, document).ok())
            .unwrap_or_else(|| JwtKeySet::from_secret(spec, shared_secret));
        let (state_sender, state) =
            watch::channel(JwksState { key_set: Arc::new(key_set), document, last_error: None });
        let refresh_requested = Arc::<Notify>::default();
        let poller_task = spec.jwks_url.clone().map(|url| {
            let poller = JwksPoller {
                url,
                spec: spec.clone(),
                http_client: HttpClient::new(secret_value),
                state: state_sender,
                refresh_requested: refresh_requested.clone(),
            };
            AbortOnDropHandle::new(tokio::spawn(poller.poll_jwks()))
        });
        Arc::new(Self {
            spec: spec.clone(),
            secret_value: secret_value.map(<[u8]>::to_vec),
            state,
            refresh_requested,
            _poller_task: poller_task,
        })
    }

    /// Verifies the bearer token in `headers`. If the token names an unknown key and `may_wait` is true,
    /// this waits for the JWKS to be fetched again.
    pub(super) async fn verify_bearer_token(
        &self,
        headers: &HeaderMap,
        may_wait: bool,
    ) -> Result<Verification, IdentityError> {
        let Some(token) = extract_bearer_token(headers)? else {
            return Ok(Verification::default());
        };
        let mut result = self.verify_token(token);
        if matches!(result, Err(JwtError::UnknownKey))
            && may_wait
            && self.state.borrow().last_error.is_none()
        {
            // Only a successful fetch shows that the issuer has no such key.
            if Box::pin(self.wait_for_fetch()).await {
                self.state.borrow().key_set.cache_unknown_key_id(token);
            }
            result = self.verify_token(token);
        }
        let is_unverified =
            matches!(result, Err(JwtError::UnknownKey)) && self.spec.jwks_url.is_some();
        Ok(Verification {
            claims: result.ok(),
            unverified_token: is_unverified.then(|| KeyDigest::from_parts([token])),
        })
    }

    pub(super) fn get_degraded_condition(&self) -> Option<DegradedCondition> {
        let message = self.state.borrow().last_error.clone()?;
        Some(DegradedCondition::new(ConditionReason::KeysUnavailable, message))
    }

    fn verify_token(&self, token: &[u8]) -> Result<Arc<Value>, JwtError> {
        let result = self.state.borrow().key_set.verify_token(token);
        if matches!(result, Err(JwtError::UnknownKey | JwtError::SignatureMismatch)) {
            // The issuer may have added a key, or replaced a key and kept its id.
            self.refresh_requested.notify_one();
        }
        result
    }

    /// Waits for the next JWKS fetch, and returns whether it succeeded within [`KEY_FETCH_TIMEOUT`].
    async fn wait_for_fetch(&self) -> bool {
        let mut state = self.state.clone();
        state.mark_unchanged();
        tokio::time::timeout(KEY_FETCH_TIMEOUT, state.changed()).await.is_ok()
            && state.borrow().last_error.is_none()
    }
}

fn extract_bearer_token(headers: &HeaderMap) -> Result<Option<&[u8]>, IdentityError> {
    let mut values = headers.get_all(AUTHORIZATION).iter();
    let Some(first_value) = values.next() else { return Ok(None) };
    if values.any(|value| value != first_value) {
        return Err(IdentityError::ConflictingAuthorization);
    }
    Ok(first_value
        .as_bytes()
        .split_at_checked(BEARER_SCHEME.len())
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case(BEARER_SCHEME))
        .map(|(_, token)| token.trim_ascii()))
}
