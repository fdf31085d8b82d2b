//! The enumeration of Sluice's resource kinds.

use std::fmt;

use kube::CustomResourceExt;
use kube::core::ApiResource;
use serde::{Deserialize, Serialize};

use crate::canary_release::CanaryRelease;
use crate::distributed_lock::DistributedLock;
use crate::rate_limit::RateLimit;

/// The kind of a Sluice resource. `kind as usize` is its index in [`Kind::ALL`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Kind {
    /// The kind of [`RateLimit`].
    RateLimit,
    /// The kind of [`DistributedLock`].
    DistributedLock,
    /// The kind of [`CanaryRelease`].
    CanaryRelease,
}

impl Kind {
    /// All kinds, in declaration order.
    pub const ALL: [Self; 3] = [Self::RateLimit, Self::DistributedLock, Self::CanaryRelease];

    /// Parses the `kind` field of a manifest.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.as_str() == name)
    }

    /// Returns the value of a manifest's `kind` field.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::RateLimit => "RateLimit",
            Self::DistributedLock => "DistributedLock",
            Self::CanaryRelease => "CanaryRelease",
        }
    }

    /// Returns the group, version and plural name under which the API server serves this kind.
    pub fn to_api_resource(self) -> ApiResource {
        match self {
            Self::RateLimit => RateLimit::api_resource(),
            Self::DistributedLock => DistributedLock::api_resource(),
            Self::CanaryRelease => CanaryRelease::api_resource(),
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.as_str())
    }
}
