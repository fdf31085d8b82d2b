//! Polls the JSON Web Key Set (JWKS) that an issuer publishes.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use sluice_crds::JwtSpec;
use sluice_runtime::{Backoff, FetchError, HttpClient};
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use super::key_set::{InvalidJwks, JwtKeySet};

/// The interval of regular fetches, which bounds how long a revoked key is still accepted.
const REFRESH_INTERVAL: Duration = Duration::from_secs(300);
/// Clients can trigger a fetch by naming an unknown key, so this bounds the load that they put on the issuer.
const MIN_FETCH_INTERVAL: Duration = Duration::from_secs(1);
const RETRY_DELAY: Duration = Duration::from_secs(2);

/// The keys that are in use, and the result of the last fetch.
#[derive(Clone)]
pub(super) struct JwksState {
    pub(super) key_set: Arc<JwtKeySet>,
    /// The JWKS from which `key_set` was parsed, if it was fetched.
    pub(super) document: Option<Bytes>,
    /// The error of the last fetch. After an error, the previous keys stay in use.
    pub(super) last_error: Option<String>,
}

pub(super) struct JwksPoller {
    pub(super) url: String,
    pub(super) spec: JwtSpec,
    pub(super) http_client: HttpClient,
    pub(super) state: watch::Sender<JwksState>,
    pub(super) refresh_requested: Arc<Notify>,
}

#[derive(Debug, thiserror::Error)]
enum JwksError {
    #[error(transparent)]
    Fetch(#[from] FetchError),
    #[error("the server responded with status {0}")]
    Status(StatusCode),
    #[error(transparent)]
    InvalidDocument(#[from] InvalidJwks),
}

impl JwksPoller {
    /// Fetches the JWKS periodically and on request, and publishes each result.
    pub(super) async fn poll_jwks(self) {
        let mut backoff = Backoff::constant(RETRY_DELAY);
        loop {
            match self.fetch_state().await {
                Ok(state) => {
                    self.state.send_replace(state);
                    sleep(MIN_FETCH_INTERVAL).await;
                    let _ = timeout(REFRESH_INTERVAL, self.refresh_requested.notified()).await;
                }
                Err(error) => {
                    let message = format!("cannot use jwksURL: {error}");
                    if self.state.borrow().last_error.is_none() {
                        tracing::warn!("{message}");
                    }
                    self.state.send_modify(|state| state.last_error = Some(message));
                    backoff.wait().await;
                }
            }
        }
    }

    async fn fetch_state(&self) -> Result<JwksState, JwksError> {
        let response = self.http_client.fetch(http::Request::get(&self.url)).await?;
        if !response.status().is_success() {
            return Err(JwksError::Status(response.status()));
        }
        let document = response.into_body();
        let current_state = self.state.borrow().clone();
        // An unchanged document keeps its key set, and with it the cache of verified tokens.
        let key_set = if current_state.document.as_ref() == Some(&document) {
            current_state.key_set
        } else {
            Arc::new(JwtKeySet::from_jwks(&self.spec, &document)?)
        };
        Ok(JwksState { key_set, document: Some(document), last_error: None })
    }
}
