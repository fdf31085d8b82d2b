//! The routing configuration that the operator sends to each pod of a `CanaryRelease`.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use sluice_analysis::Track;

use super::SecretString;

/// How one pod divides requests between the two tracks of a release.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TrafficSplit {
    /// The percentage of requests that are routed to the canary.
    pub weight: f64,
    /// The release that is in progress.
    #[serde(rename = "trial")]
    pub active_release: Option<ActiveReleaseConfig>,
    /// The track that this pod serves. A rejected or superseded canary pod serves neither.
    #[serde(rename = "serves")]
    pub local_track: Option<Track>,
    /// The ready stable pods. It is empty if this pod is one of them.
    pub stable: PeerEndpoints,
    /// The ready canary pods. It is empty if this pod is one of them.
    pub canary: PeerEndpoints,
    /// The credentials with which the pods of the release authenticate each other.
    pub identity: PeerIdentity,
}

/// A release that is in progress.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ActiveReleaseConfig {
    /// The release id.
    pub id: String,
    /// The step for which to run the Prometheus checks. Only one pod of the release receives it.
    #[serde(rename = "checksStep")]
    pub prometheus_step: Option<usize>,
}

/// The addresses of the peer ports of one track's pods.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PeerEndpoints {
    /// The pods in this pod's zone.
    #[serde(rename = "near")]
    pub same_zone: Vec<SocketAddr>,
    /// The remaining pods.
    #[serde(rename = "far")]
    pub other_zones: Vec<SocketAddr>,
    /// The fraction of requests that `same_zone` can receive without exceeding an even load.
    #[serde(rename = "nearShare")]
    pub same_zone_share: f64,
}

/// The self-signed certificate that only the pods of one release hold and trust.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PeerIdentity {
    /// The certificate, as PEM.
    pub certificate: String,
    /// The private key of the certificate, as PEM.
    #[serde(rename = "key")]
    pub private_key: SecretString,
    /// The previous, current and next certificates, as PEM. Pods do not all rotate at the same time.
    #[serde(rename = "trusted")]
    pub trusted_certificates: String,
}
