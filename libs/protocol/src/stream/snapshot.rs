//! The configuration that the operator sends to one pod, which the sidecar also saves for a restart.

use std::borrow::Cow;

use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;
use sluice_crds::{Kind, LedgerCheckpoints};
use sluice_policy::{Defaults, LockNodes, Secrets};

use super::TrafficSplit;

/// The complete configuration of one pod.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Snapshot {
    /// The settings that apply when a resource omits its own Redis or trusted proxies.
    pub defaults: Defaults,
    /// The resources that select the pod.
    pub resources: Vec<ResourceConfig>,
}

/// One resource, with the state that only the operator knows.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "WireResourceConfig<'_>")]
pub struct ResourceConfig {
    /// The namespace of the resource.
    pub namespace: String,
    /// The name of the resource.
    pub name: String,
    /// The version of the resource.
    pub revision: Revision,
    /// The stored `spec`. The sidecar compiles it, and reports an error if it cannot apply it.
    pub spec: Value,
    /// The Secret entries that `spec` references.
    pub secrets: Secrets,
    /// The write positions that the resource's ledgers are known to have reached.
    pub checkpoints: LedgerCheckpoints,
    /// The kind of the resource, with the state that is specific to it.
    pub kind_config: KindConfig,
}

/// The part of a [`ResourceConfig`] that depends on the kind.
#[derive(Clone, Debug, PartialEq)]
pub enum KindConfig {
    /// The resource is a `RateLimit`.
    RateLimit(RateLimitConfig),
    /// The resource is a `DistributedLock`.
    DistributedLock(LockConfig),
    /// The resource is a `CanaryRelease`.
    CanaryRelease(CanaryConfig),
}

/// The operator's state of a `RateLimit`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RateLimitConfig {
    /// The number of ready pods, which divide each limit among them while Redis is unavailable.
    pub ready_pods: u32,
}

/// The operator's state of a `DistributedLock`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LockConfig {
    /// Whether no lease has ever been granted, so that empty nodes may join the quorum immediately.
    pub is_unused: bool,
    /// The node lists that may still be part of the quorum, oldest first.
    pub node_history: Vec<LockNodes>,
}

/// The operator's state of a `CanaryRelease`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CanaryConfig {
    /// How the pod routes requests. It is `None` for a resource that was read from a file.
    pub traffic_split: Option<Box<TrafficSplit>>,
}

impl KindConfig {
    /// Creates the default state of a resource of `kind`.
    pub fn from_kind(kind: Kind) -> Self {
        match kind {
            Kind::RateLimit => Self::RateLimit(RateLimitConfig::default()),
            Kind::DistributedLock => Self::DistributedLock(LockConfig::default()),
            Kind::CanaryRelease => Self::CanaryRelease(CanaryConfig::default()),
        }
    }
}

impl ResourceConfig {
    /// Returns the kind of the resource.
    pub fn kind(&self) -> Kind {
        match self.kind_config {
            KindConfig::RateLimit(_) => Kind::RateLimit,
            KindConfig::DistributedLock(_) => Kind::DistributedLock,
            KindConfig::CanaryRelease(_) => Kind::CanaryRelease,
        }
    }

    /// Returns the operator's state, if the resource is a `RateLimit`.
    pub fn as_rate_limit(&self) -> Option<&RateLimitConfig> {
        match &self.kind_config {
            KindConfig::RateLimit(config) => Some(config),
            KindConfig::DistributedLock(_) | KindConfig::CanaryRelease(_) => None,
        }
    }

    /// Returns the operator's state, if the resource is a `DistributedLock`.
    pub fn as_lock(&self) -> Option<&LockConfig> {
        match &self.kind_config {
            KindConfig::DistributedLock(config) => Some(config),
            KindConfig::RateLimit(_) | KindConfig::CanaryRelease(_) => None,
        }
    }

    /// Returns the traffic split, if the resource is a `CanaryRelease` that has one.
    pub fn traffic_split(&self) -> Option<&TrafficSplit> {
        match &self.kind_config {
            KindConfig::CanaryRelease(config) => config.traffic_split.as_deref(),
            KindConfig::RateLimit(_) | KindConfig::DistributedLock(_) => None,
        }
    }
}

/// A version of a resource, and of the operator's routing decisions for it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revision {
    /// The resource's `metadata.uid`, which distinguishes it from an earlier one of the same name.
    pub uid: String,
    /// The resource's `metadata.generation`.
    pub generation: i64,
    /// The `status.decision` of a `CanaryRelease`.
    #[serde(rename = "decision")]
    pub routing_version: i64,
}

impl Revision {
    /// Returns whether `other` is a later version of the same resource.
    pub fn is_older_than(&self, other: &Self) -> bool {
        self.uid == other.uid
            && (self.generation < other.generation || self.routing_version < other.routing_version)
    }
}

/// The serialised form of a [`ResourceConfig`]. It has the fields of every kind, and those of the
/// other kinds hold their defaults.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct WireResourceConfig<'a> {
    kind: Kind,
    namespace: Cow<'a, str>,
    name: Cow<'a, str>,
    revision: Cow<'a, Revision>,
    spec: Cow<'a, Value>,
    #[serde(default)]
    secrets: Cow<'a, Secrets>,
    #[serde(default)]
    ready_pods: u32,
    #[serde(default, rename = "unused")]
    is_unused: bool,
    #[serde(default)]
    node_history: Cow<'a, [LockNodes]>,
    #[serde(default, rename = "marks")]
    checkpoints: Cow<'a, LedgerCheckpoints>,
    #[serde(default, rename = "split")]
    traffic_split: Option<Cow<'a, TrafficSplit>>,
}

impl From<WireResourceConfig<'_>> for ResourceConfig {
    fn from(wire: WireResourceConfig<'_>) -> Self {
        let kind_config = match wire.kind {
            Kind::RateLimit => {
                KindConfig::RateLimit(RateLimitConfig { ready_pods: wire.ready_pods })
            }
            Kind::DistributedLock => KindConfig::DistributedLock(LockConfig {
                is_unused: wire.is_unused,
                node_history: wire.node_history.into_owned(),
            }),
            Kind::CanaryRelease => KindConfig::CanaryRelease(CanaryConfig {
                traffic_split: wire.traffic_split.map(|split| Box::new(split.into_owned())),
            }),
        };
        Self {
            namespace: wire.namespace.into_owned(),
            name: wire.name.into_owned(),
            revision: wire.revision.into_owned(),
            spec: wire.spec.into_owned(),
            secrets: wire.secrets.into_owned(),
            checkpoints: wire.checkpoints.into_owned(),
            kind_config,
        }
    }
}

impl Serialize for ResourceConfig {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let lock_config = self.as_lock();
        let wire = WireResourceConfig {
            kind: self.kind(),
            namespace: Cow::Borrowed(&self.namespace),
            name: Cow::Borrowed(&self.name),
            revision: Cow::Borrowed(&self.revision),
            spec: Cow::Borrowed(&self.spec),
            secrets: Cow::Borrowed(&self.secrets),
            ready_pods: self.as_rate_limit().map_or_default(|config| config.ready_pods),
            is_unused: lock_config.is_some_and(|config| config.is_unused),
            node_history: lock_config.map_or_default(|config| Cow::from(&config.node_history)),
            checkpoints: Cow::Borrowed(&self.checkpoints),
            traffic_split: self.traffic_split().map(Cow::Borrowed),
        };
        wire.serialize(serializer)
    }
}
