//! The messages of the policy stream between a sidecar and the operator: JSON lines over TLS.
//!
//! The operator always sends a pod's complete [`Snapshot`], so a lost connection loses no update.
//! These types ignore unknown fields, and each end skips a line that it cannot decode, so the two
//! ends may be of different versions.

mod report;
mod secret_string;
mod snapshot;
mod traffic_split;

use std::time::Duration;

pub use report::{
    Acknowledgement, DegradedCondition, KindReport, LockReport, ReleaseReport, Report,
};
pub use secret_string::SecretString;
use serde::{Deserialize, Serialize};
use sluice_analysis::OutcomeBatch;
pub use snapshot::{
    CanaryConfig, KindConfig, LockConfig, RateLimitConfig, ResourceConfig, Revision, Snapshot,
};
pub use traffic_split::{ActiveReleaseConfig, PeerEndpoints, PeerIdentity, TrafficSplit};

/// The maximum interval between two messages from either end.
pub const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(10);
/// The time without a message after which the other end is considered to have failed.
pub const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(35);
/// The maximum length of a line from the operator. etcd stores at most 1.5 MiB for one resource.
pub const MAX_SNAPSHOT_BYTES: usize = 16 << 20;
/// The maximum length of a line from a sidecar.
pub const MAX_REPORT_BYTES: usize = 1 << 20;

/// A message from a sidecar to the operator.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SidecarMessage {
    /// Authenticates the pod. It must be the first message.
    Hello {
        /// A service account token that is bound to the pod.
        token: SecretString,
    },
    /// The state of the sidecar's resources. It is sent on every change, and as the heartbeat.
    Report(Report),
    /// The outcomes of the requests to a release since the previous batch.
    Outcomes(Box<OutcomeBatch>),
}

/// A message from the operator to a sidecar.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum OperatorMessage {
    /// The complete configuration that the pod must apply.
    Snapshot(Box<Snapshot>),
    /// Shows that the stream is alive while the configuration is unchanged.
    Heartbeat {
        /// The upper bound of the random delay before the sidecar reconnects, in milliseconds. It
        /// grows with the number of sidecars, so that they do not all reconnect at once.
        #[serde(rename = "spread")]
        reconnect_jitter_ms: u32,
    },
    /// The reason why the operator is closing the stream.
    #[serde(rename = "refused")]
    Rejected(String),
}
