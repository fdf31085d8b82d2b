//! The errors that end a policy stream or a relay connection.

use std::io;
use std::time::Duration;

use rustls::pki_types::InvalidDnsNameError;
use sluice_protocol::codec::CodecError;
use sluice_protocol::stream::HEARTBEAT_TIMEOUT;
use sluice_runtime::tls::{HandshakeError, TlsConfigError};

use super::authentication::AuthenticationError;

/// The reason that a connection with a sidecar or with another replica ended.
#[derive(Debug, thiserror::Error)]
pub enum StreamError {
    #[error(transparent)]
    TlsConfig(#[from] TlsConfigError),
    #[error("the operator's Service has no valid DNS name: {0}")]
    ServerName(#[from] InvalidDnsNameError),
    #[error("cannot connect: {0}")]
    Connect(#[from] io::Error),
    #[error("the connection was not established within {0:?}")]
    ConnectTimeout(Duration),
    #[error(transparent)]
    Handshake(#[from] HandshakeError),
    #[error(transparent)]
    Authentication(#[from] AuthenticationError),
    #[error("the client was not authenticated within {0:?}")]
    AuthenticationTimeout(Duration),
    #[error(transparent)]
    Codec(#[from] CodecError),
    #[error("the peer closed the stream")]
    Closed,
    #[error("the peer sent nothing for {HEARTBEAT_TIMEOUT:?}")]
    HeartbeatTimeout,
    #[error("a write did not complete within {HEARTBEAT_TIMEOUT:?}")]
    WriteTimeout,
    #[error("the pod is no longer in the cache")]
    PodDeleted,
}

/// Runs `write`, and fails if the peer does not accept it within [`HEARTBEAT_TIMEOUT`].
pub async fn send_with_timeout(
    write: impl Future<Output = Result<(), CodecError>>,
) -> Result<(), StreamError> {
    let result = tokio::time::timeout(HEARTBEAT_TIMEOUT, write).await;
    Ok(result.map_err(|_| StreamError::WriteTimeout)??)
}
