//! The errors of `sluice canary`.

use sluice_crds::{Duration, Phase};

/// The reason that a command does not apply to a release, or that a release did not ship.
///
/// In every variant, `name` is the name of the `CanaryRelease`.
#[derive(Debug, thiserror::Error)]
pub enum CanaryError {
    #[error("CanaryRelease {name} has no targetRef")]
    MissingTargetRef { name: String },
    #[error("cannot abort {name}: no stable pod is left; use `kubectl rollout undo`")]
    NoStablePods { name: String },
    #[error("cannot retry {name}: its template was reverted; apply the template again")]
    TemplateReverted { name: String },
    #[error("cannot {command_name} {name}: its phase is {phase:?}")]
    InvalidPhase { name: String, command_name: &'static str, phase: Phase },
    #[error("CanaryRelease {name} has no release in progress")]
    NoActiveRelease { name: String },
    /// The `Ready` condition says that the release cannot manage its target.
    #[error("{name}: {message}")]
    TargetUnavailable { name: String, message: String },
    #[error("{name} was aborted: {details}")]
    Aborted { name: String, details: String },
    #[error("{name}: the template was replaced before it had shipped")]
    TemplateReplaced { name: String },
    #[error("{name} has not shipped after {timeout}")]
    Timeout { name: String, timeout: Duration },
}
