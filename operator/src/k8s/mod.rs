//! Access to the Kubernetes API server: timeouts, backoff, errors, Events and leader election.

pub mod events;
pub mod leader_election;

use std::time::Duration;

use sluice_runtime::{Backoff, format_error_chain};

/// The default timeout of a call. kube's client has no read timeout of its own.
pub const API_TIMEOUT: Duration = Duration::from_secs(15);

const INITIAL_RETRY_DELAY: Duration = Duration::from_millis(200);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(10);

/// The reason that a call to the API server failed.
#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("{}", format_error_chain(.0))]
    Request(#[from] kube::Error),
    #[error("the API server did not respond within {0:?}")]
    Timeout(Duration),
    #[error("cannot encode the request to the API server: {0}")]
    Encode(#[from] serde_json::Error),
}

impl ApiError {
    /// Whether a write failed because it was based on an outdated cache. A watch is then about to
    /// deliver the missing change.
    pub fn is_stale_cache(&self) -> bool {
        matches!(self, Self::Request(kube::Error::Api(status))
            if status.is_conflict() || status.is_not_found() || status.is_already_exists())
    }
}

/// Runs `call`, and cancels it after `timeout`.
pub async fn call_with_timeout<T, E: Into<ApiError>>(
    timeout: Duration,
    call: impl Future<Output = Result<T, E>>,
) -> Result<T, ApiError> {
    match tokio::time::timeout(timeout, call).await {
        Ok(result) => result.map_err(Into::into),
        Err(_) => Err(ApiError::Timeout(timeout)),
    }
}

/// Creates the backoff for retries of calls to the API server.
pub fn create_backoff() -> Backoff {
    Backoff::exponential(INITIAL_RETRY_DELAY, MAX_RETRY_DELAY)
}
