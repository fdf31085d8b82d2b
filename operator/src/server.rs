//! Listening on a port, and serving HTTP on a connection.

use std::convert::Infallible;
use std::fmt::Display;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use sluice_runtime::tls::HandshakeError;
use sluice_runtime::{AcceptedConnection, ConnectionListener, catch_panic, format_error_chain};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};

/// The limit for each port. Further connections wait in the kernel's backlog.
const MAX_CONNECTIONS: usize = 20_000;

/// A port could not be opened.
#[derive(Debug, thiserror::Error)]
#[error("cannot listen on port {port}: {cause}")]
pub struct BindError {
    port: u16,
    cause: io::Error,
}

/// The reason that an HTTP connection failed.
#[derive(Debug, thiserror::Error)]
pub enum HttpConnectionError {
    #[error(transparent)]
    Handshake(#[from] HandshakeError),
    #[error("{}", format_error_chain(.0))]
    Http(#[from] hyper::Error),
}

/// Runs `serve_connection` in a new task for each connection to `port`. A panic closes only its own
/// connection.
pub async fn run_listener<F, E>(
    port: u16,
    serve_connection: impl Fn(TcpStream) -> F + Send + Sync + 'static,
) -> Result<Infallible, BindError>
where
    F: Future<Output = Result<(), E>> + Send,
    E: Display,
{
    // The first address that can be bound is used. A pod's IPv6 socket also accepts IPv4.
    let addresses: [SocketAddr; 2] =
        [(Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()];
    let listener =
        TcpListener::bind(&addresses[..]).await.map_err(|cause| BindError { port, cause })?;
    let listener = ConnectionListener::with_backpressure(listener, MAX_CONNECTIONS);
    let serve_connection = Arc::new(serve_connection);
    loop {
        let AcceptedConnection { stream, peer_address, permit } = listener.accept().await;
        let serve_connection = serve_connection.clone();
        tokio::spawn(async move {
            let log_error = |error: &dyn Display| {
                tracing::debug!(port, peer = %peer_address, %error, "a connection ended");
            };
            let connection = async {
                if let Err(error) = stream.set_nodelay(true) {
                    log_error(&error);
                } else if let Err(error) = serve_connection(stream).await {
                    log_error(&error);
                }
            };
            if let Err(panic) = Box::pin(catch_panic(connection)).await {
                log_error(&panic);
            }
            drop(permit);
        });
    }
}

/// Serves HTTP/1 on `stream` until it closes, or has no complete request head for `idle_timeout`.
pub async fn serve_http(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    router: Router,
    idle_timeout: Duration,
) -> Result<(), HttpConnectionError> {
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(idle_timeout);
    builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router)).await?;
    Ok(())
}
