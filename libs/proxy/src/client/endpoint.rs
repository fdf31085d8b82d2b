//! The address of an upstream, and opening a stream to it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::reconnecting_stream::{ReconnectingStream, connect_to_app};
use super::reuse_handle::ReuseHandle;
use crate::net::connect_tcp;

/// The timeout of the TCP and TLS handshakes with a peer. It is short, because the request can be
/// sent to another upstream.
const PEER_CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

/// The address and transport of an upstream.
pub enum Endpoint {
    /// An app, as `host:port`, over plain TCP.
    App(String),
    /// The peer port of another sidecar, over TLS.
    Peer {
        /// The address of the peer port.
        address: SocketAddr,
        /// The name that the peer's certificate must have.
        server_name: ServerName<'static>,
        /// The trusted certificates, and the client certificate.
        tls_config: Arc<ClientConfig>,
    },
}

/// A byte stream to an upstream.
pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

impl Endpoint {
    /// Connects, and returns the stream with the handle that notifies it of each reuse.
    pub(super) async fn open_stream(&self) -> io::Result<(Box<dyn Stream>, ReuseHandle)> {
        let reuse_handle = ReuseHandle::default();
        let stream: Box<dyn Stream> = match self {
            Self::App(address) => {
                let tcp_stream = connect_to_app(address).await?;
                Box::new(ReconnectingStream::new(tcp_stream, reuse_handle.clone())?)
            }
            Self::Peer { address, server_name, tls_config } => {
                let connector = TlsConnector::from(tls_config.clone());
                let connect = async {
                    let tcp_stream = connect_tcp(address).await?;
                    let stream = ReconnectingStream::new(tcp_stream, reuse_handle.clone())?;
                    connector.connect(server_name.clone(), stream).await
                };
                Box::new(timeout(PEER_CONNECT_TIMEOUT, connect).await??)
            }
        };
        Ok((stream, reuse_handle))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::App(address) => address.fmt(formatter),
            Self::Peer { address, .. } => address.fmt(formatter),
        }
    }
}
