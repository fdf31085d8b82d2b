//! The two tracks of a release, and the hash that assigns a user to one of them.

use serde::{Deserialize, Serialize};

/// One of the two versions in a release. `track as usize` is the index into per-track arrays.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Track {
    /// The current version.
    Stable,
    /// The new version, which is under analysis.
    Canary,
}

impl Track {
    /// Both tracks, in index order.
    pub const ALL: [Self; 2] = [Self::Stable, Self::Canary];

    /// Returns the value used in the `Sluice-Track` header and in metric labels.
    #[inline]
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Stable => "stable",
            Self::Canary => "canary",
        }
    }
}

/// A salted hash of a user id, which selects the user's track. The hash is constant during a release,
/// so a higher weight only adds users to the canary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct UserHash(u64);

impl UserHash {
    /// Hashes `user_id`. Each release has its own `salt`, so that different users reach the canary first.
    ///
    /// The hash function is SplitMix64's finaliser. Sidecars of different versions must agree on it.
    #[inline]
    pub fn new(user_id: u64, salt: u64) -> Self {
        let mut hash = user_id ^ salt;
        hash = (hash ^ (hash >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        hash = (hash ^ (hash >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        Self(hash ^ (hash >> 31))
    }

    /// Returns the user's track when the canary receives `weight` percent of the traffic.
    #[inline]
    pub fn select_track(self, weight: f64) -> Track {
        let quantile = f64::from((self.0 >> 32) as u32) / 2_f64.powi(32);
        if quantile * 100.0 < weight { Track::Canary } else { Track::Stable }
    }
}
