//! Configures the nodes of a lock client and the maximum duration of its leases.

use std::fmt;
use std::time::{Duration, Instant};

use redis::IntoConnectionInfo;
use sluice_redis::RedisUrl;

use crate::protocol::membership::HEARTBEAT_TIMEOUT;

/// The maximum number of node lists that a client tracks, including the current list. Each list has at
/// most nine nodes, so all nodes fit in one 64-bit mask.
pub const MAX_NODE_LISTS: usize = 7;

/// The settings of a client. They can change while the client runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    /// The nodes that should vote, from one to nine.
    pub nodes: Vec<NodeConfig>,
    /// The node lists that may still be voting, oldest first. A client remembers the lists that it was
    /// configured with, so only a client that starts during a reconfiguration needs this.
    pub previous_node_lists: Vec<Vec<NodeConfig>>,
    /// The maximum TTL of a lease. A node that has lost its data waits this long before it votes.
    pub max_ttl: Duration,
    /// Whether the caller knows that no lease was ever granted. If so, empty nodes vote immediately.
    pub is_unused: bool,
}

/// The connection settings of one node. `Debug` prints no password.
#[derive(Clone, PartialEq, Eq)]
pub struct NodeConfig {
    /// The URL, with any credentials.
    pub url: RedisUrl,
    /// For TLS, the PEM of the CA certificates to trust instead of the public ones.
    pub ca_bundle: Option<Vec<u8>>,
}

impl NodeConfig {
    /// Returns `host:port`, followed by `/database` unless the database is 0. The address identifies the
    /// node. Node set ids in Redis are hashes of addresses, so this format must never change.
    pub fn get_address(&self) -> String {
        let Ok(connection_info) = self.url.expose_secret().into_connection_info() else {
            return "a malformed URL".to_owned();
        };
        let address = connection_info.addr().to_string().to_ascii_lowercase();
        match connection_info.redis_settings().db() {
            0 => address,
            database => format!("{address}/{database}"),
        }
    }
}

impl fmt::Debug for NodeConfig {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.get_address())
    }
}

/// Tracks the longest TTL that a lease of this client may have. After `max_ttl` is lowered, the old value
/// applies until its leases have expired. The nodes track it too, but lose it with their data.
#[derive(Clone, Copy, Debug)]
pub(crate) struct MaxTtlTracker {
    pub(crate) configured_max_ttl: Duration,
    previous_max_ttl: Duration,
    /// The time by which every lease that was granted under `previous_max_ttl` has expired.
    previous_expires_at: Instant,
}

impl MaxTtlTracker {
    pub(crate) fn new(max_ttl: Duration) -> Self {
        Self {
            configured_max_ttl: max_ttl,
            previous_max_ttl: Duration::ZERO,
            previous_expires_at: Instant::now(),
        }
    }

    pub(crate) fn set_max_ttl(&mut self, max_ttl: Duration) {
        if max_ttl < self.configured_max_ttl {
            self.previous_max_ttl = self.get_effective_max_ttl();
            let expires_at = Instant::now() + self.configured_max_ttl + HEARTBEAT_TIMEOUT;
            self.previous_expires_at = self.previous_expires_at.max(expires_at);
        }
        self.configured_max_ttl = max_ttl;
    }

    pub(crate) fn get_effective_max_ttl(&self) -> Duration {
        if Instant::now() < self.previous_expires_at {
            self.configured_max_ttl.max(self.previous_max_ttl)
        } else {
            self.configured_max_ttl
        }
    }
}
