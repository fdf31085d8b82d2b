//! The reasons why a partition is unavailable.

use std::fmt;

use redis::{ErrorKind, RedisError};
use sluice_redis::{ConnectionError, ServerConfigError};

/// The reason why a partition does not accept new operations.
#[derive(Clone, Debug, thiserror::Error)]
pub enum LedgerError {
    /// The connection failed or timed out.
    #[error("{0}")]
    Unreachable(String),
    /// The server rejected the username or the password.
    #[error("the server rejected the credentials: {0}")]
    AuthenticationFailed(RedisError),
    /// The server replied with an error, such as a script error or a missing ACL permission.
    #[error("the server rejected a command: {0}")]
    CommandRejected(RedisError),
    /// The reply does not have the expected form.
    #[error("cannot decode the server's reply: {0}")]
    InvalidReply(RedisError),
    /// The server cannot guarantee durability.
    #[error(transparent)]
    Misconfigured(#[from] DurabilityError),
    /// The server has restarted, and the sidecars are verifying their checkpoints.
    #[error("the ledger has restarted, and accepts operations again within seconds")]
    Recovering,
    /// The server is near its `maxmemory`. Reads and updates of existing entries still succeed.
    #[error("the ledger is nearly full; raise its maxmemory")]
    OutOfMemory,
    /// The partition has lost data. The string is the stored cause, such as `has evicted keys`.
    #[error("the ledger {0}")]
    DataLoss(String),
}

impl LedgerError {
    /// Classifies the error of a Redis command.
    pub(crate) fn from_redis_error(error: RedisError) -> Self {
        if error.kind() == ErrorKind::AuthenticationFailed
            || matches!(error.code(), Some("WRONGPASS" | "NOAUTH"))
        {
            Self::AuthenticationFailed(error)
        } else if error.code().is_some() {
            Self::CommandRejected(error)
        } else if matches!(error.kind(), ErrorKind::Parse | ErrorKind::UnexpectedReturnType) {
            Self::InvalidReply(error)
        } else {
            Self::Unreachable(error.to_string())
        }
    }

    /// Classifies the error of a connection attempt.
    pub(crate) fn from_connection_error(error: ConnectionError) -> Self {
        match error {
            ConnectionError::Redis(error) => Self::from_redis_error(error),
            ConnectionError::Sentinel(_) | ConnectionError::PrimaryMoved(_) => {
                Self::Unreachable(error.to_string())
            }
        }
    }

    /// Returns whether the worker has no usable connection, so that no operation can be executed.
    pub(crate) fn is_disconnected(&self) -> bool {
        match self {
            Self::Unreachable(_)
            | Self::AuthenticationFailed(_)
            | Self::CommandRejected(_)
            | Self::InvalidReply(_)
            | Self::Misconfigured(_) => true,
            Self::Recovering | Self::OutOfMemory | Self::DataLoss(_) => false,
        }
    }

    /// Returns whether the message comes from the Redis client or server. Such a message may contain an
    /// address, and is not shown to clients.
    pub(crate) fn is_internal(&self) -> bool {
        match self {
            Self::Unreachable(_)
            | Self::AuthenticationFailed(_)
            | Self::CommandRejected(_)
            | Self::InvalidReply(_) => true,
            Self::Misconfigured(_) | Self::Recovering | Self::OutOfMemory | Self::DataLoss(_) => {
                false
            }
        }
    }
}

/// The reason why a Redis server cannot be used as a ledger.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DurabilityError {
    /// The server has not finished starting.
    #[error("the server is still loading its data")]
    Loading,
    /// The server is a replica or a cluster node, may evict keys, or has no `run_id`.
    #[error(transparent)]
    ServerConfig(#[from] ServerConfigError),
    /// The server replies before a write is on disk.
    #[error("the server could lose writes; set appendonly yes and appendfsync always")]
    FsyncDisabled,
    /// The server skips `fsync` while it rewrites its append-only file.
    #[error("the server could lose writes; set no-appendfsync-on-rewrite no")]
    FsyncSkippedDuringRewrite,
    /// The server has an online replica.
    #[error(
        "the server has a replica, and a failover to it could lose writes; use a server with no replica"
    )]
    HasReplica,
    /// The user may run neither of the commands that show whether writes are synced.
    #[error(
        "the server rejects both CONFIG GET and WAITAOF, so appendfsync always cannot be verified; \
         allow the user one of these commands"
    )]
    FsyncUnverifiable,
}

/// The error of an operation that was not accepted or received no reply. Its message is for clients, and
/// contains no address.
#[derive(Clone, Debug, thiserror::Error)]
pub struct LedgerUnavailable {
    /// The partition's error, or `None` if it has none, as when its queue is full.
    pub(crate) cause: Option<LedgerError>,
    pub(crate) resource: String,
    pub(crate) route: Option<String>,
}

impl LedgerUnavailable {
    /// Returns the partition's error at the time of the failure, if it had one.
    pub fn get_cause(&self) -> Option<&LedgerError> {
        self.cause.as_ref()
    }
}

impl fmt::Display for LedgerUnavailable {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let resource = &self.resource;
        let Some(cause) = self.cause.as_ref().filter(|cause| !cause.is_internal()) else {
            return formatter.write_str("the ledger is temporarily unavailable");
        };
        match (cause, &self.route) {
            (LedgerError::Misconfigured(error), _) => {
                write!(formatter, "the ledger is unavailable: {error}")
            }
            (LedgerError::DataLoss(_), None) => write!(
                formatter,
                "{cause}, so it may have lost stock counts; restore the sold counts with \
                 `sluice stock set`, then run `sluice ledger reset {resource}`"
            ),
            (LedgerError::DataLoss(_), Some(route)) => write!(
                formatter,
                "{cause}, so it may have lost idempotency records; to allow those requests to \
                 execute again, run `sluice ledger reset {resource} --route {route}`"
            ),
            (cause, _) => cause.fmt(formatter),
        }
    }
}
