//! The errors of access to the Kubernetes API.

use std::error::Error;

use kube::config::{InferConfigError, KubeconfigError};
use kube::core::ParseExpressionError;
use sluice_crds::Kind;
use sluice_runtime::format_error_chain;

/// The reason that a cluster could not be read or written. Its message includes its causes.
#[derive(Debug, thiserror::Error)]
pub enum ClusterError {
    #[error("{}", format_error_chain(.0))]
    Kubeconfig(#[from] KubeconfigError),
    #[error("{}", format_error_chain(.0))]
    InferConfig(#[from] InferConfigError),
    #[error("{}", format_request_error(.0))]
    Request(Box<kube::Error>),
    #[error("the cluster has no kind {0}; check that Sluice is installed")]
    KindNotInstalled(Kind),
    #[error("there is no {kind} {name} in namespace {namespace}")]
    NotFound { kind: String, name: String, namespace: String },
    #[error(transparent)]
    InvalidSelector(#[from] ParseExpressionError),
}

impl From<kube::Error> for ClusterError {
    fn from(error: kube::Error) -> Self {
        Self::Request(Box::new(error))
    }
}

impl ClusterError {
    /// Returns whether a retry of the same request is likely to succeed.
    pub fn is_transient(&self) -> bool {
        let Self::Request(error) = self else { return false };
        match &**error {
            kube::Error::Api(status) => status.code == 429 || status.code >= 500,
            kube::Error::Service(_) | kube::Error::HyperError(_) => true,
            _ => false,
        }
    }

    pub fn is_forbidden(&self) -> bool {
        let Self::Request(error) = self else { return false };
        matches!(&**error, kube::Error::Api(status) if status.code == 403)
    }
}

/// Formats `error` without the client's debug dump of the API server's response.
fn format_request_error(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        kube::Error::Service(_) => format!("cannot reach the cluster: {}", find_root_cause(error)),
        _ => format_error_chain(error),
    }
}

fn find_root_cause(mut error: &dyn Error) -> &dyn Error {
    while let Some(source) = error.source() {
        error = source;
    }
    error
}

#[cfg(test)]
mod tests {
    use kube::core::Status;

    use super::*;

    fn build_api_error(code: u16) -> ClusterError {
        let status = Status { code, message: "the message".into(), ..Status::default() };
        kube::Error::Api(status.into()).into()
    }

    #[test]
    fn only_throttling_and_server_errors_are_transient() {
        let is_transient =
            [403, 404, 429, 500, 503].map(|code| build_api_error(code).is_transient());
        assert_eq!(is_transient, [false, false, true, true, true]);
        assert!(!ClusterError::KindNotInstalled(Kind::RateLimit).is_transient());
    }

    #[test]
    fn an_api_error_is_shown_as_the_message_of_the_api_server() {
        assert!(build_api_error(403).is_forbidden());
        assert_eq!(build_api_error(403).to_string(), "the message");
    }
}
