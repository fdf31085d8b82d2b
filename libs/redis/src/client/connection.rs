//! Connects to any Redis topology: one server, the primary that Sentinels report, or a Redis Cluster.

use std::collections::HashMap;
use std::pin::Pin;

use redis::aio::MultiplexedConnection;
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::{Cmd, FromRedisValue, RedisResult, ServerErrorKind, ToRedisArgs, Value};
use tokio::time::timeout;

use super::error::{ConnectionError, get_server_error_kind};
use super::script::Script;
use super::sentinel::PrimaryLookup;
use super::server::{CONNECT_TIMEOUT, build_tcp_settings, build_tls_certificates, connect_to_url};
use crate::config::{DEFAULT_RESPONSE_TIMEOUT, RedisConfig, RedisTopology};
use crate::redis_url::RedisUrl;

/// The retries are enough to follow a hash slot that is migrating. The default delays of the cluster
/// client add up to minutes.
const CLUSTER_RETRY_COUNT: u32 = 8;
const CLUSTER_MIN_RETRY_DELAY_MILLIS: u64 = 2;
const CLUSTER_MAX_RETRY_DELAY_MILLIS: u64 = 20;

/// The future of [`RedisConnection::watch_failover`].
pub type FailoverFuture = Pin<Box<dyn Future<Output = ConnectionError> + Send>>;

/// A multiplexed connection to a Redis deployment. Its clones share the sockets.
#[derive(Clone)]
pub struct RedisConnection(Transport);

#[derive(Clone)]
enum Transport {
    Server {
        connection: MultiplexedConnection,
        url: RedisUrl,
        /// Whether the server is known to be a node of a Redis Cluster.
        is_cluster_node: bool,
    },
    Cluster(ClusterConnection),
}

impl RedisConnection {
    /// Connects with the topology that `config` declares.
    pub async fn open(config: &RedisConfig) -> Result<Self, ConnectionError> {
        let url = match &config.topology {
            RedisTopology::Single => config.nodes[0].clone(),
            RedisTopology::Sentinel { master_name, password } => {
                let sentinel_password = password.as_deref();
                PrimaryLookup { config, master_name, sentinel_password }.find_primary().await?
            }
            RedisTopology::Cluster => return Ok(Self::open_cluster(config).await?),
        };
        let connection = connect_to_url(&add_credentials(&url, config), config).await?;
        Ok(Self(Transport::Server { connection, url, is_cluster_node: false }))
    }

    /// Connects as [`Self::open`] does, but switches to the cluster client if a single server turns out
    /// to be a node of a Redis Cluster. The one endpoint of many hosted services is such a node.
    pub async fn open_and_detect_cluster(config: &RedisConfig) -> Result<Self, ConnectionError> {
        let mut connection = Self::open(config).await?;
        if config.topology != RedisTopology::Single || !connection.query_cluster_mode().await? {
            return Ok(connection);
        }
        if let Ok(cluster_connection) = Self::open_cluster(config).await {
            return Ok(cluster_connection);
        }
        // A cluster of one shard works through its one node, even if the ACL denies CLUSTER SLOTS.
        if let Transport::Server { is_cluster_node, .. } = &mut connection.0 {
            *is_cluster_node = true;
        }
        Ok(connection)
    }

    async fn open_cluster(config: &RedisConfig) -> RedisResult<Self> {
        let urls = config.nodes.iter().map(|url| String::from(add_credentials(url, config)));
        let mut builder = ClusterClient::builder(urls)
            .tcp_settings(build_tcp_settings())
            .connection_timeout(CONNECT_TIMEOUT)
            .response_timeout(DEFAULT_RESPONSE_TIMEOUT)
            .retries(CLUSTER_RETRY_COUNT)
            .min_retry_wait(CLUSTER_MIN_RETRY_DELAY_MILLIS)
            .max_retry_wait(CLUSTER_MAX_RETRY_DELAY_MILLIS);
        if let Some(ca_bundle) = &config.ca_bundle {
            builder = builder.certs(build_tls_certificates(ca_bundle));
        }
        Ok(Self(Transport::Cluster(builder.build()?.get_async_connection().await?)))
    }

    /// Returns whether the server reports cluster mode. `HELLO` needs no ACL permission, unlike `INFO`.
    async fn query_cluster_mode(&mut self) -> RedisResult<bool> {
        match self.query::<HashMap<String, Value>>(redis::cmd("HELLO").arg(2)).await {
            Ok(fields) => Ok(fields.get("mode") == Some(&Value::BulkString(b"cluster".into()))),
            Err(error) if error.is_io_error() => Err(error),
            Err(_) => Ok(false),
        }
    }

    /// Returns whether the deployment is a declared or a detected Redis Cluster. All keys of one call to
    /// a cluster must be in one hash slot.
    #[inline]
    pub fn is_cluster(&self) -> bool {
        match self.0 {
            Transport::Server { is_cluster_node, .. } => is_cluster_node,
            Transport::Cluster(_) => true,
        }
    }

    /// Returns a future that resolves when the Sentinels of `config` report another primary. The
    /// connection must then be replaced, although it may still work. For other topologies the future
    /// never resolves.
    pub fn watch_failover(&self, config: &RedisConfig) -> FailoverFuture {
        let Transport::Server { url, .. } = &self.0 else {
            return Box::pin(std::future::pending());
        };
        let current_primary = url.clone();
        let config = config.clone();
        Box::pin(async move {
            let RedisTopology::Sentinel { master_name, password } = &config.topology else {
                return std::future::pending().await;
            };
            let sentinel_password = password.as_deref();
            let lookup = PrimaryLookup { config: &config, master_name, sentinel_password };
            ConnectionError::PrimaryMoved(lookup.wait_for_new_primary(&current_primary).await)
        })
    }

    /// Sends `command` and returns its reply.
    pub async fn query<T: FromRedisValue>(&mut self, command: &Cmd) -> RedisResult<T> {
        match &mut self.0 {
            Transport::Server { connection, .. } => command.query_async(connection).await,
            Transport::Cluster(connection) => {
                let reply = timeout(DEFAULT_RESPONSE_TIMEOUT, command.query_async(connection));
                reply.await.map_err(std::io::Error::from)?
            }
        }
    }

    /// Runs `script`. After an error, the script may still have run.
    ///
    /// A server that lacks the script gets it by `EVAL`. `SCRIPT LOAD` would need another ACL permission,
    /// and in a cluster it goes to every shard, including one that is down.
    pub async fn run_script<T: FromRedisValue>(
        &mut self,
        script: &Script,
        keys: &[String],
        arguments: &(impl ToRedisArgs + Sync),
    ) -> RedisResult<T> {
        let build_command = |command_name, hash_or_source: &str| {
            let mut command = redis::cmd(command_name);
            command.arg(hash_or_source).arg(keys.len()).arg(keys).arg(arguments);
            command
        };
        match self.query(&build_command("EVALSHA", script.hash())).await {
            Err(error) if get_server_error_kind(&error) == Some(ServerErrorKind::NoScript) => {
                self.query(&build_command("EVAL", script.source())).await
            }
            result => result,
        }
    }

    /// Checks that a script can write `key`, which expires after 5 seconds. `PING` is not enough: it
    /// succeeds on a demoted primary, on a full server, and for a user who may not run scripts.
    pub async fn probe_write(&mut self, key: &str) -> RedisResult<()> {
        let source = "return redis.call('SET', KEYS[1], '', 'PX', 5000)";
        self.query(redis::cmd("EVAL").arg(source).arg(1).arg(key)).await
    }
}

fn add_credentials(url: &RedisUrl, config: &RedisConfig) -> RedisUrl {
    url.clone().with_credentials(config.username.as_deref(), config.password.as_deref())
}
