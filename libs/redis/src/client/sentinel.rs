//! Queries Sentinels for the address of the primary.
//!
//! `redis::sentinel` is not used, because each of its lookups also connects to the primary and runs
//! `ROLE` or `INFO` there. The documented ACL for rate limits allows neither command.

use std::time::Duration;

use super::error::{ConnectionError, SentinelError};
use super::server::connect_to_url;
use crate::config::RedisConfig;
use crate::redis_url::RedisUrl;

/// A primary that is partitioned from its Sentinels still accepts writes, so only polling detects that
/// failover.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// A lookup of one master name on the Sentinels in `config.nodes`.
pub(super) struct PrimaryLookup<'a> {
    pub(super) config: &'a RedisConfig,
    pub(super) master_name: &'a str,
    pub(super) sentinel_password: Option<&'a [u8]>,
}

impl PrimaryLookup<'_> {
    /// Returns the URL of the primary, without credentials. The Sentinels are always queried in the
    /// same order, so the result does not flap while they disagree.
    pub(super) async fn find_primary(&self) -> Result<RedisUrl, ConnectionError> {
        let mut result = self.query_sentinel(&self.config.nodes[0]).await;
        for sentinel_url in &self.config.nodes[1..] {
            if result.is_ok() {
                break;
            }
            result = self.query_sentinel(sentinel_url).await;
        }
        result.map_err(ConnectionError::Sentinel)
    }

    /// Polls until the primary differs from `current_primary`, and returns the new primary.
    pub(super) async fn wait_for_new_primary(&self, current_primary: &RedisUrl) -> RedisUrl {
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            if let Ok(primary) = self.find_primary().await
                && primary != *current_primary
            {
                return primary;
            }
        }
    }

    async fn query_sentinel(&self, sentinel_url: &RedisUrl) -> Result<RedisUrl, SentinelError> {
        // A Sentinel has no databases. The database in its URL applies to the primary.
        let url =
            sentinel_url.clone().without_database().with_credentials(None, self.sentinel_password);
        let mut connection = connect_to_url(&url, self.config).await?;
        let mut command = redis::cmd("SENTINEL");
        command.arg("get-master-addr-by-name").arg(self.master_name);
        let address: Option<(String, u16)> = command.query_async(&mut connection).await?;
        let (host, port) =
            address.ok_or_else(|| SentinelError::UnknownMaster(self.master_name.to_owned()))?;
        sentinel_url.with_host_and_port(&host, port).map_err(|_| SentinelError::InvalidHost(host))
    }
}
