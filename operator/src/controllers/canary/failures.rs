//! The observed conditions that block, delay or fail a release, and their text in `status.message`.

use std::fmt::{self, Display, Formatter};

use sluice_protocol::condition::ConditionMessage;

use crate::cache::{ContainerFailure, ImagePullFailure};
use crate::status::{PreconditionFailure, truncate_message};

/// The reason that no canary can run.
#[derive(Clone, Copy, Debug)]
pub enum BlockingReason<'a> {
    Precondition(PreconditionFailure<'a>),
    ScaledToZero,
}

/// The reason that a canary pod cannot serve requests. It aborts the release.
#[derive(Clone, Debug)]
pub enum CanaryFailure<'a> {
    Container { pod: &'a str, failure: ContainerFailure },
    Precondition(PreconditionFailure<'a>),
}

/// The reason that the next pods, of the canary or of the Deployment, do not start.
#[derive(Clone, Copy, Debug)]
pub enum StallReason<'a> {
    /// The message of a condition of the Deployment or of the canary ReplicaSet.
    WorkloadCondition(&'a str),
    PausedByUser,
    ImagePull {
        pod: &'a str,
        failure: &'a ImagePullFailure,
    },
}

/// A pod that has not connected to the other track.
#[derive(Clone, Copy, Debug)]
pub struct ConnectivityFailure<'a> {
    pub pod: &'a str,
    /// The sidecar's explanation, which is untrusted input.
    pub reason: &'a str,
}

impl Display for BlockingReason<'_> {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Precondition(failure) => failure.to_message().fmt(formatter),
            Self::ScaledToZero => formatter.write_str("the Deployment is scaled to zero"),
        }
    }
}

impl Display for CanaryFailure<'_> {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Container { pod, failure } => write!(formatter, "pod {pod}: {failure}"),
            Self::Precondition(failure) => failure.to_message().fmt(formatter),
        }
    }
}

impl Display for StallReason<'_> {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::WorkloadCondition(message) => formatter.write_str(message),
            Self::PausedByUser => ConditionMessage::new("the Deployment is paused")
                .with_remedy("run `kubectl rollout resume` to roll out its template")
                .fmt(formatter),
            Self::ImagePull { pod, failure } => write!(formatter, "pod {pod}: {failure}"),
        }
    }
}

impl Display for ConnectivityFailure<'_> {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        write!(formatter, "pod {}: {}", self.pod, truncate_message(self.reason))
    }
}
