//! The request outcomes that a sidecar sends to the operator. The serialised names are part of the
//! stream protocol.

use serde::{Deserialize, Serialize};

use crate::request_counts::RequestCounts;
use crate::status::StatusClass;
use crate::track::{Track, UserHash};

/// The maximum length of each list of users in a batch. A full list is a sample.
pub(crate) const MAX_SAMPLED_USERS: usize = 64;

/// The outcomes of the requests that entered through one sidecar.
///
/// A batch covers both tracks and is sent at most once, so a lost batch biases neither track. A
/// *weighted* request is one that went to the track that its user hash selected.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct OutcomeBatch {
    /// The id of the release.
    #[serde(rename = "release")]
    pub release_id: String,
    /// The canary weight at which the requests were routed.
    pub weight: f64,
    /// The weighted requests, indexed by [`Track`].
    #[serde(rename = "drawn")]
    pub weighted_counts: [RequestCounts; 2],
    /// A sample of the users whose weighted request failed.
    #[serde(rename = "failed")]
    pub failed_users: Vec<UserHash>,
    /// Samples of the users whose weighted request was slow relative to stable's median, and relative
    /// to stable's 95th percentile.
    #[serde(rename = "slow")]
    pub slow_users: [Vec<UserHash>; 2],
    /// The requests that arrived while this sidecar diverted traffic from the canary, indexed by
    /// [`Track`]. The canary's requests are probes.
    #[serde(rename = "whileCutOff")]
    pub circuit_open_counts: [RequestCounts; 2],
    /// A sample of the users whose probe failed.
    #[serde(rename = "failedProbes")]
    pub failed_probe_users: Vec<UserHash>,
    /// The number of probes that failed for a user whom stable has served, without an error, since that
    /// user's previous failure on the canary.
    #[serde(rename = "pairedFailures")]
    pub paired_failure_count: u32,
    /// The requests whose status was neither a success nor an error.
    pub classes: Vec<ClassOutcomes>,
}

impl OutcomeBatch {
    /// Returns the counts of all requests that went to `track`, weighted or not.
    pub fn get_total(&self, track: Track) -> RequestCounts {
        let mut total = self.weighted_counts[track as usize];
        total += self.circuit_open_counts[track as usize];
        total
    }

    /// Returns whether any list of users is longer than a sidecar would send.
    pub(crate) fn has_oversized_sample(&self) -> bool {
        let class_users = self.classes.iter().map(|outcomes| &outcomes.users);
        [&self.failed_users, &self.failed_probe_users]
            .into_iter()
            .chain(&self.slow_users)
            .chain(class_users)
            .any(|users| users.len() > MAX_SAMPLED_USERS)
    }
}

/// The responses of one status class in one batch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClassOutcomes {
    /// The status class.
    pub class: StatusClass,
    /// The number of responses, weighted or not, indexed by [`Track`].
    pub counts: [u64; 2],
    /// A sample of the users of the weighted requests, on both tracks.
    #[serde(rename = "tickets")]
    pub users: Vec<UserHash>,
}
