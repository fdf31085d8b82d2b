//! The manual commands for a release, which are sent as annotations on the `CanaryRelease`.

use std::collections::BTreeMap;

use super::{Phase, ReleaseStatus};

/// A manual command for a release. The CLI prints its `Debug` form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReleaseCommand {
    /// Ends the current step.
    Promote,
    /// Aborts the release, and routes all traffic to the stable version.
    Abort,
    /// Restarts an aborted release.
    Retry,
}

impl ReleaseCommand {
    /// Returns the key and value of the annotation that sends this command to `release`. The value
    /// for `Promote` includes the current step, so that it ends only that step.
    pub fn to_annotation(self, release: &ReleaseStatus) -> (&'static str, String) {
        match self {
            Self::Promote => ("sluice.dev/promote", format!("{}/{}", release.id, release.step)),
            Self::Abort => ("sluice.dev/abort", release.id.clone()),
            Self::Retry => ("sluice.dev/retry", release.id.clone()),
        }
    }

    /// Returns whether `annotations` contain this command for `release` at its current step.
    pub fn is_requested(
        self,
        annotations: &BTreeMap<String, String>,
        release: &ReleaseStatus,
    ) -> bool {
        let (key, value) = self.to_annotation(release);
        annotations.get(key) == Some(&value)
    }

    /// Returns whether this command has an effect in `phase`.
    pub fn is_valid_in(self, phase: Phase) -> bool {
        match phase {
            Phase::Stable => false,
            Phase::Progressing | Phase::Waiting => matches!(self, Self::Promote | Self::Abort),
            Phase::Promoting => self == Self::Abort,
            Phase::Aborted => self == Self::Retry,
        }
    }
}
