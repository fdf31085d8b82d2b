//! The spec and status of a `DistributedLock`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::common::{
    CommonStatus, IdentitySpec, KeyPart, LedgerStatus, MAX_MATCHES, MAX_STATUSES, RedisSpec,
    RequestMatch, SecretRef, StatusPattern,
};
use crate::constants::RULE_NAME_PATTERN;
use crate::duration::Duration;

/// The maximum number of Redis nodes in one resource's quorum.
pub const MAX_LOCK_NODES: usize = 9;
/// The maximum number of holders of a semaphore. Every call to a node reads all holders.
pub const MAX_PERMITS: u16 = 1000;
/// The maximum number of routes in one resource.
pub const MAX_ROUTES: usize = 500;

/// The settings of a set of locks, which has one lock for each key.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "sluice.dev",
    version = "v1alpha1",
    kind = "DistributedLock",
    doc = "A DistributedLock defines a set of locks, one for each key, that the selected pods acquire through their sidecars.",
    namespaced,
    category = "sluice",
    status = "DistributedLockStatus",
    printcolumn(name = "Type", type_ = "string", json_path = ".spec.type"),
    printcolumn(name = "Nodes", type_ = "string", json_path = ".status.voting"),
    printcolumn(name = "Pods", type_ = "string", json_path = ".status.pods")
)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("required" = ["selector"]))]
pub struct DistributedLockSpec {
    /// The label selector of the pods in this namespace that may acquire the locks. The pods must
    /// have the label sluice.dev/inject: "true".
    pub selector: Option<LabelSelector>,
    /// The Redis nodes that form the quorum. Defaults to the chart's Redis nodes for locks. The nodes
    /// can be changed while locks are held, but the old nodes must keep running until the resource is
    /// Ready again.
    pub redis: Option<LockRedisSpec>,
    /// The type of the locks. Mutex, the default, has one holder at a time. ReadWrite has one writer
    /// or up to 1000 readers. Semaphore has up to permits holders. This field is immutable.
    #[serde(default, rename = "type")]
    pub lock_type: LockType,
    /// The number of concurrent holders of each lock, from 1 to 1000. Semaphore requires this field,
    /// and no other type accepts it.
    #[schemars(range(min = 1, max = MAX_PERMITS))]
    pub permits: Option<u16>,
    /// The time after which a lease expires unless it is renewed, from 100ms to 1h. Defaults to 10s.
    #[serde(default = "get_default_ttl")]
    pub ttl: Duration,
    /// The longest TTL that a client may request, from ttl to 1h. Defaults to ttl. A Redis node that
    /// has restarted waits this long before it rejoins the quorum.
    #[serde(rename = "maxTTL")]
    pub max_ttl: Option<Duration>,
    /// The maximum total time for which a lease can be held by renewing it, from maxTTL to 8784h.
    /// Defaults to 1h.
    #[serde(default = "get_default_max_hold")]
    pub max_hold: Duration,
    /// A list of up to 500 routes. The sidecar acquires a lock before it forwards a matching request,
    /// and releases it after the response. Only the first matching route applies.
    #[serde(default)]
    #[schemars(length(max = MAX_ROUTES))]
    pub routes: Vec<LockRouteSpec>,
    /// The CIDRs of up to 64 proxies whose X-Forwarded-For header is trusted. Defaults to the chart's
    /// trustedProxies.
    #[schemars(length(max = MAX_MATCHES))]
    pub trusted_proxies: Option<Vec<String>>,
    /// How clients are authenticated. This field is required if a route uses jwtClaim, jwtClaims or
    /// session.
    pub identity: Option<IdentitySpec>,
}

/// A set of requests that are forwarded while a lock is held, or at most once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct LockRouteSpec {
    /// The name of the route in error responses. It must be unique in this resource, and have 1 to 63
    /// letters, digits, dots, dashes or underscores.
    #[schemars(regex(pattern = RULE_NAME_PATTERN))]
    pub name: String,
    /// A list of 1 to 64 conditions. The route applies to a request that satisfies any of them. If
    /// omitted, the route applies to every request.
    #[schemars(length(min = 1, max = MAX_MATCHES))]
    pub matches: Option<Vec<RequestMatch>>,
    /// A list of up to 64 conditions. A request that satisfies any of them is exempt from the route,
    /// even if it satisfies matches.
    #[serde(default)]
    #[schemars(length(max = MAX_MATCHES))]
    pub except: Vec<RequestMatch>,
    /// The parts of a request, up to 64, that together form the key of its lock. If omitted, all
    /// requests share one lock. If once is set, this field is required and forms the idempotency key.
    #[serde(default)]
    #[schemars(length(max = MAX_MATCHES))]
    pub key: Vec<KeyPart>,
    /// What happens to a request that lacks a part of the key. Deny, the default, rejects it with
    /// status 400. Skip continues with the next route, as if this route did not match.
    #[serde(default)]
    pub on_missing_key: OnMissingRouteKey,
    /// How the lock is held. Defaults to Write. Read acquires a shared lock, and requires the type
    /// ReadWrite.
    #[serde(default)]
    pub access: Access,
    /// The maximum time that a request waits for the lock before it is rejected with status 409, from
    /// 0s to 1h. Defaults to 5s.
    #[serde(default = "get_default_max_wait")]
    pub max_wait: Duration,
    /// The idempotency settings. If this field is set, the route takes no lock. The sidecar forwards
    /// at most one request for each client and key, and replays the stored response to duplicates.
    #[serde(rename = "once")]
    pub idempotency: Option<IdempotencySpec>,
}

/// How a route's requests are executed at most once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct IdempotencySpec {
    /// The 1 to 64 parts of a request that together identify the client. Idempotency keys and stored
    /// responses are separate for each client.
    #[serde(rename = "caller")]
    #[schemars(length(min = 1, max = MAX_MATCHES))]
    pub client_key: Vec<KeyPart>,
    /// How long an idempotency key and its response are retained, from 1s to 8784h. Defaults to 24h.
    #[serde(rename = "remember", default = "get_default_retention")]
    pub retention: Duration,
    /// Up to 64 HTTP statuses, or classes such as 5xx, which mean that the application did not execute
    /// the request. Such a response releases the key and is not replayed. Defaults to 401, 403, 408,
    /// 425, 429, and 503 with a Retry-After header.
    #[schemars(length(max = MAX_STATUSES))]
    pub retryable_statuses: Option<Vec<StatusPattern>>,
    /// The ledger that stores the keys and responses. It must be a single Redis server, given by url,
    /// that is not a lock node. Defaults to the chart's ledger.
    pub redis: Option<RedisSpec>,
}

const fn get_default_ttl() -> Duration {
    Duration::from_secs(10)
}

const fn get_default_max_hold() -> Duration {
    Duration::from_secs(3600)
}

const fn get_default_max_wait() -> Duration {
    Duration::from_secs(5)
}

const fn get_default_retention() -> Duration {
    Duration::from_secs(86_400)
}

/// The Redis nodes that store the locks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct LockRedisSpec {
    /// The URLs of 1 to 9 independent Redis servers, such as redis://host:6379. They must not be
    /// replicas or Redis Cluster nodes, and must never evict keys. Acquiring a lock requires a majority
    /// of them.
    #[schemars(length(min = 1, max = MAX_LOCK_NODES))]
    pub nodes: Vec<String>,
    /// The ACL username. If omitted, the default user is used.
    pub username: Option<String>,
    /// The Secret entry with the password of every node.
    pub password_secret_ref: Option<SecretRef>,
    /// The Secret entry with the PEM bundle of CA certificates to trust. It requires rediss:// URLs.
    /// If omitted, the public root CAs are trusted.
    pub ca_secret_ref: Option<SecretRef>,
}

string_enums! {
    /// Which holders may share a lock.
    LockType { Mutex, ReadWrite, Semaphore }
    /// Whether a lock is held for writing or for reading.
    Access { Write, Read }
    /// What a route does with a request that lacks a part of the key.
    OnMissingRouteKey { Deny, Skip }
}

/// Whether the selected pods can acquire the locks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DistributedLockStatus {
    /// Whether the selected pods have applied this resource.
    #[serde(flatten)]
    pub common: CommonStatus,
    /// Whether a sidecar has initialised the Redis nodes. After that, an empty node is assumed to have
    /// lost its leases, and waits before it rejoins the quorum.
    #[serde(rename = "initialised")]
    pub is_initialized: bool,
    /// Whether every running pod can reach a majority of the nodes. It is false if no pod is running.
    #[serde(rename = "quorum")]
    pub has_quorum: bool,
    /// The number of nodes that every running pod can use, out of all nodes, such as "3/3".
    #[serde(rename = "voting")]
    pub available_nodes: String,
    /// The state of each node that is in the quorum or is about to join it.
    pub nodes: Vec<NodeStatus>,
    /// The node lists that may still be part of the quorum, which a pod needs if it starts during a
    /// change of nodes. The value is encrypted, because it contains the nodes' passwords.
    pub node_history: String,
    /// The last known write positions of the ledgers of the routes that have once, which sidecars use
    /// to detect data loss.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ledgers: Option<LedgerStatus>,
}

/// The state of one Redis node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct NodeStatus {
    /// The host and port of the node.
    pub address: String,
    /// Whether the node can take part in the quorum.
    #[serde(rename = "healthy")]
    pub is_healthy: bool,
    /// The reason why the node is unhealthy, or an empty string.
    pub message: String,
}
