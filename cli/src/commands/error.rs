//! The error type of all subcommands.

use sluice_crds::Kind;

use super::canary::CanaryError;
use super::explain::ExplainError;
use super::lock::LockCommandError;
use crate::api_client::ApiClientError;
use crate::cluster::ClusterError;
use crate::output::OutputError;

/// The reason that a subcommand failed. Its message includes its causes.
#[derive(Debug, thiserror::Error)]
pub enum CommandError {
    #[error(transparent)]
    Output(#[from] OutputError),
    #[error(transparent)]
    Cluster(#[from] ClusterError),
    #[error(transparent)]
    ApiClient(#[from] ApiClientError),
    #[error(transparent)]
    Canary(#[from] CanaryError),
    #[error(transparent)]
    Explain(#[from] ExplainError),
    #[error(transparent)]
    Lock(#[from] LockCommandError),
    #[error("{kind} {name} selects no running pod that has a sidecar")]
    NoSidecar { kind: Kind, name: String },
}

impl CommandError {
    pub fn is_broken_pipe(&self) -> bool {
        matches!(self, Self::Output(error) if error.is_broken_pipe())
    }

    /// Returns whether the error is a failed Kubernetes request that a retry is likely to fix.
    pub(super) fn is_transient(&self) -> bool {
        matches!(self, Self::Cluster(error) if error.is_transient())
    }
}
