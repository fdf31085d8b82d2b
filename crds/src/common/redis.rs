//! The address and credentials of a Redis deployment.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{MAX_MATCHES, SecretRef};

/// A Redis deployment. Set exactly one of url, sentinel and cluster. A ledger accepts only url.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RedisSpec {
    /// The URL of a single server, such as redis://host:6379. Use rediss:// for TLS. Set exactly one
    /// of url, sentinel and cluster.
    pub url: Option<String>,
    /// The Redis Sentinels that report the address of the primary.
    pub sentinel: Option<RedisSentinelSpec>,
    /// The seed nodes of a Redis Cluster.
    pub cluster: Option<RedisClusterSpec>,
    /// The ACL username. If omitted, the default user is used.
    pub username: Option<String>,
    /// The Secret entry with the password of the servers that store the data.
    pub password_secret_ref: Option<SecretRef>,
    /// The Secret entry with the PEM bundle of CA certificates to trust. It requires rediss:// URLs.
    /// If omitted, the public root CAs are trusted.
    pub ca_secret_ref: Option<SecretRef>,
}

/// The Redis Sentinels that monitor a primary.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RedisSentinelSpec {
    /// The URLs of 1 to 64 Sentinels, such as redis://host:26379. With rediss://, the connection to
    /// the primary also uses TLS.
    #[schemars(length(min = 1, max = MAX_MATCHES))]
    pub nodes: Vec<String>,
    /// The name under which the Sentinels monitor the primary.
    pub master: String,
    /// The Secret entry with the password of the Sentinels themselves.
    pub password_secret_ref: Option<SecretRef>,
}

/// The seed nodes of a Redis Cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RedisClusterSpec {
    /// The URLs of 1 to 64 cluster nodes, such as redis://host:6379. The other nodes are discovered
    /// from them.
    #[schemars(length(min = 1, max = MAX_MATCHES))]
    pub nodes: Vec<String>,
}
