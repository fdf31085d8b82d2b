//! Describes a Redis deployment whose Secret references have been resolved.

use std::fmt;
use std::time::Duration;

use crate::redis_url::RedisUrl;

/// The default timeout of one call. A healthy Redis replies hundreds of times faster.
pub const DEFAULT_RESPONSE_TIMEOUT: Duration = Duration::from_millis(250);

/// The addresses and credentials of a Redis deployment. `Debug` prints no credential.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct RedisConfig {
    /// The kind of deployment, which determines the role of `nodes`.
    pub topology: RedisTopology,
    /// The servers to connect to first. The list is never empty.
    pub nodes: Vec<RedisUrl>,
    /// The ACL user on the servers that hold the data.
    pub username: Option<String>,
    /// The password on the servers that hold the data.
    pub password: Option<Vec<u8>>,
    /// The PEM of the CA certificates to trust instead of the public ones.
    pub ca_bundle: Option<Vec<u8>>,
    /// The timeout of one call to a single server. A cluster uses [`DEFAULT_RESPONSE_TIMEOUT`].
    pub response_timeout: Duration,
}

/// The kind of a Redis deployment.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum RedisTopology {
    /// `nodes` has one server.
    Single,
    /// `nodes` are Sentinels, which report the address of the primary.
    Sentinel {
        /// The name under which the Sentinels monitor the primary.
        master_name: String,
        /// The password of the Sentinels.
        password: Option<Vec<u8>>,
    },
    /// `nodes` are some nodes of a Redis Cluster.
    Cluster,
}

impl RedisConfig {
    /// Returns whether the deployment is declared as a Redis Cluster.
    pub fn is_cluster(&self) -> bool {
        self.topology == RedisTopology::Cluster
    }

    /// Returns the `host:port` of the first node, for log lines and messages.
    pub fn get_display_name(&self) -> String {
        self.nodes[0].to_string()
    }
}

impl From<RedisUrl> for RedisConfig {
    fn from(url: RedisUrl) -> Self {
        Self {
            topology: RedisTopology::Single,
            nodes: vec![url],
            username: None,
            password: None,
            ca_bundle: None,
            response_timeout: DEFAULT_RESPONSE_TIMEOUT,
        }
    }
}

impl fmt::Debug for RedisConfig {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("RedisConfig").field("nodes", &self.nodes).finish_non_exhaustive()
    }
}
