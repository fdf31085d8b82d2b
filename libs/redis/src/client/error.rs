//! The errors of opening and keeping a connection. Each message includes its cause.

use redis::{ErrorKind, RedisError, ServerErrorKind};

use crate::redis_url::RedisUrl;

/// The reason that a connection could not be opened, or must be replaced.
#[derive(Debug, thiserror::Error)]
pub enum ConnectionError {
    /// The connection or a command failed.
    #[error(transparent)]
    Redis(#[from] RedisError),
    /// Every Sentinel failed. The value is the error of the last one.
    #[error("no Sentinel names the primary: {0}")]
    Sentinel(SentinelError),
    /// The Sentinels report another primary than the connected server.
    #[error("the primary has moved to {0}")]
    PrimaryMoved(RedisUrl),
}

/// The reason that one Sentinel did not return the address of the primary.
#[derive(Debug, thiserror::Error)]
pub enum SentinelError {
    /// The connection or the query failed.
    #[error(transparent)]
    Redis(#[from] RedisError),
    /// The Sentinel does not know the configured master name.
    #[error("the Sentinel monitors no master named {0:?}")]
    UnknownMaster(String),
    /// The reported host is not valid in a URL.
    #[error("the Sentinel returned the invalid host {0:?}")]
    InvalidHost(String),
}

/// Returns the kind of `error` if it is a known error reply from the server.
pub fn get_server_error_kind(error: &RedisError) -> Option<ServerErrorKind> {
    if let ErrorKind::Server(kind) = error.kind() { Some(kind) } else { None }
}
