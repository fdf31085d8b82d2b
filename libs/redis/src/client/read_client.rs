//! Reads application data from Redis on the request path. No request waits while that Redis is down.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use redis::{Cmd, FromRedisValue, RedisError};
use sluice_runtime::Backoff;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::connection::RedisConnection;
use super::error::ConnectionError;
use super::supervisor::{ConnectionHandler, ConnectionHealth, Recovery, supervise_connection};
use crate::config::{DEFAULT_RESPONSE_TIMEOUT, RedisConfig};

const RECONNECT_DELAY: Duration = Duration::from_millis(500);

/// A client for read-only commands. Dropping it closes its connection.
pub struct RedisReadClient {
    config: RedisConfig,
    state: watch::Sender<ConnectionState>,
    /// The error of the last command, if the server rejected that command.
    last_command_error: Mutex<Option<String>>,
    _task: AbortOnDropHandle<()>,
}

/// The reason that [`RedisReadClient::read`] returned no value.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// The command was not sent, because there is no connection.
    #[error("there is no connection to Redis")]
    Unavailable,
    /// The command failed.
    #[error(transparent)]
    Redis(#[from] RedisError),
}

#[derive(Clone)]
enum ConnectionState {
    /// The first connect after the start or after a lost connection. It will probably succeed, so a
    /// read waits briefly for it.
    Connecting,
    Connected(Arc<RedisConnection>),
    /// The last connect failed with this error.
    Failed(String),
}

impl RedisReadClient {
    /// Creates a client that connects in the background. Must be called inside a Tokio runtime.
    pub fn spawn(config: RedisConfig) -> Self {
        let state = watch::Sender::new(ConnectionState::Connecting);
        let publisher = ConnectionPublisher { config: config.clone(), state: state.clone() };
        let task =
            tokio::spawn(supervise_connection(publisher, Backoff::constant(RECONNECT_DELAY)));
        Self {
            config,
            state,
            last_command_error: Mutex::default(),
            _task: AbortOnDropHandle::new(task),
        }
    }

    /// Returns the configuration that the client was created with.
    pub fn config(&self) -> &RedisConfig {
        &self.config
    }

    /// Returns the reply to `command`. The command may be sent twice, so it must not write.
    pub async fn read<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, ReadError> {
        // A server with `timeout` set closes idle connections, and only the next command detects that.
        match self.read_once(command).await {
            Err(ReadError::Redis(error)) if error.is_connection_dropped() => {
                self.read_once(command).await
            }
            result => result,
        }
    }

    /// Returns `host:port: error` if the last connect failed or the server rejected the last command.
    pub fn get_last_error(&self) -> Option<String> {
        let error = match &*self.state.borrow() {
            ConnectionState::Failed(error) => error.clone(),
            ConnectionState::Connecting | ConnectionState::Connected(_) => {
                self.last_command_error.lock().clone()?
            }
        };
        Some(format!("{}: {error}", self.config.get_display_name()))
    }

    async fn read_once<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, ReadError> {
        let connection = self.wait_for_connection().await.ok_or(ReadError::Unavailable)?;
        let result = RedisConnection::clone(&connection).query(command).await;
        match &result {
            Err(error) if error.is_io_error() || error.is_unrecoverable_error() => {
                self.request_reconnect(&connection);
            }
            Err(error) => *self.last_command_error.lock() = Some(error.to_string()),
            Ok(_) => *self.last_command_error.lock() = None,
        }
        Ok(result?)
    }

    async fn wait_for_connection(&self) -> Option<Arc<RedisConnection>> {
        let mut receiver = self.state.subscribe();
        let connect_ended =
            receiver.wait_for(|state| !matches!(state, ConnectionState::Connecting));
        let state = timeout(DEFAULT_RESPONSE_TIMEOUT, connect_ended).await.ok()?.ok()?;
        match &*state {
            ConnectionState::Connected(connection) => Some(connection.clone()),
            ConnectionState::Connecting | ConnectionState::Failed(_) => None,
        }
    }

    /// Discards `failed_connection`, unless it has already been replaced.
    fn request_reconnect(&self, failed_connection: &Arc<RedisConnection>) {
        self.state.send_if_modified(|state| {
            if let ConnectionState::Connected(connection) = state
                && Arc::ptr_eq(connection, failed_connection)
            {
                *state = ConnectionState::Connecting;
                return true;
            }
            false
        });
    }
}

/// The background task of a [`RedisReadClient`]. It publishes each connection for the readers to share.
struct ConnectionPublisher {
    config: RedisConfig,
    state: watch::Sender<ConnectionState>,
}

enum ReconnectReason {
    ConnectFailed(ConnectionError),
    /// A read failed on the connection, or the primary moved.
    ConnectionObsolete,
}

impl ConnectionHandler for ConnectionPublisher {
    type Connection = RedisConnection;
    type Error = ReconnectReason;

    async fn connect(&mut self) -> Result<RedisConnection, ReconnectReason> {
        let result = RedisConnection::open_and_detect_cluster(&self.config).await;
        result.map_err(ReconnectReason::ConnectFailed)
    }

    async fn run_connection(&mut self, connection: RedisConnection) -> Result<(), ReconnectReason> {
        let failover = connection.watch_failover(&self.config);
        self.state.send_replace(ConnectionState::Connected(Arc::new(connection)));
        let mut receiver = self.state.subscribe();
        tokio::select! {
            _ = receiver.wait_for(|state| !matches!(state, ConnectionState::Connected(_))) => {}
            _ = failover => {}
        }
        Err(ReconnectReason::ConnectionObsolete)
    }

    fn handle_error(&mut self, reason: ReconnectReason, _: ConnectionHealth) -> Recovery {
        let error = match reason {
            ReconnectReason::ConnectFailed(error) => error.to_string(),
            ReconnectReason::ConnectionObsolete => return Recovery::ReconnectImmediately,
        };
        let previous_state = self.state.send_replace(ConnectionState::Failed(error.clone()));
        if !matches!(previous_state, ConnectionState::Failed(_)) {
            tracing::warn!(redis = self.config.get_display_name(), error, "cannot read from Redis");
        }
        Recovery::ReconnectAfterBackoff
    }
}

#[cfg(test)]
mod tests {
    use sluice_test_support::RedisServer;

    use super::*;
    use crate::RedisUrl;

    fn spawn_client(server: &RedisServer) -> RedisReadClient {
        RedisReadClient::spawn(server.get_url().parse::<RedisUrl>().unwrap().into())
    }

    async fn read_key(client: &RedisReadClient) -> Result<Option<u32>, ReadError> {
        client.read(redis::cmd("GET").arg("key")).await
    }

    #[tokio::test]
    async fn a_read_succeeds_after_the_server_closes_the_connection() {
        let server = RedisServer::start();
        server.run_command::<()>("SET key 1");
        let client = spawn_client(&server);
        assert_eq!(read_key(&client).await.unwrap(), Some(1));
        server.run_command::<()>("CLIENT KILL TYPE normal");
        assert_eq!(read_key(&client).await.unwrap(), Some(1));
        assert_eq!(client.get_last_error(), None);
    }

    #[tokio::test]
    async fn a_rejected_command_is_reported_until_a_command_succeeds() {
        let server = RedisServer::start();
        server.run_command::<()>("HSET key field 1");
        let client = spawn_client(&server);
        assert!(matches!(read_key(&client).await, Err(ReadError::Redis(_))));
        assert!(client.get_last_error().unwrap().contains("WRONGTYPE"));
        server.run_command::<()>("DEL key");
        assert_eq!(read_key(&client).await.unwrap(), None);
        assert_eq!(client.get_last_error(), None);
    }

    #[tokio::test]
    async fn a_read_is_not_sent_while_the_server_rejects_the_connection() {
        let server = RedisServer::start();
        let url = server.get_url().parse::<RedisUrl>().unwrap();
        let client = RedisReadClient::spawn(url.with_username("a").with_password("wrong").into());
        assert!(matches!(read_key(&client).await, Err(ReadError::Unavailable)));
        assert!(client.get_last_error().unwrap().starts_with(&format!("{}: ", server.address)));
    }
}
