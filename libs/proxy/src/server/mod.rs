//! Accepts client connections, and passes their HTTP/1 or HTTP/2 requests to a [`Handler`].

mod connection;
mod drain;
mod framing;
mod http_service;
mod monitored_stream;
mod timeouts;

use std::sync::Arc;

pub use connection::{Connection, ConnectionExtensions};
pub use drain::Drain;
use http_service::serve_connection;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use sluice_runtime::{AcceptedConnection, ConnectionListener, tls};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use crate::body::{Request, Response};
use crate::headers::RequestHeadError;

/// The limit on each port. A connection over it is closed at once.
const MAX_CONNECTIONS: usize = 12_000;

/// The request handler of one port.
pub trait Handler: Send + Sync + 'static {
    /// Returns the response to `request`. An error resets the HTTP/2 stream with its reason.
    fn handle(
        &self,
        request: Request,
        connection: &Arc<Connection>,
    ) -> impl Future<Output = Result<Response, h2::Error>> + Send;

    /// Returns how the next connection is secured.
    fn get_tls_mode(&self) -> TlsMode {
        TlsMode::Plain
    }
}

/// How a new connection is secured.
pub enum TlsMode {
    /// The connection has no TLS.
    Plain,
    /// The connection starts with a TLS handshake.
    Tls(TlsAcceptor),
    /// The connection is closed at once.
    Closed,
}

/// A function that builds the response to a request which the server rejects before its handler runs.
pub type RejectionBuilder = fn(RequestHeadError) -> Response;

/// The metrics of all the ports of a [`Server`]. Clones share their values.
#[derive(Clone, Default)]
pub struct ServerMetrics {
    /// The number of open client connections.
    pub open_connections: Gauge,
    /// The number of connections that were closed because their port had too many.
    pub rejected_connections: Counter,
}

/// The settings and metrics that the ports of one process share.
#[derive(Clone)]
pub struct Server {
    metrics: ServerMetrics,
    build_rejection: RejectionBuilder,
}

impl Server {
    /// Creates a server with no ports.
    pub fn new(build_rejection: RejectionBuilder) -> Self {
        Self { metrics: ServerMetrics::default(), build_rejection }
    }

    /// The connection metrics.
    pub fn metrics(&self) -> &ServerMetrics {
        &self.metrics
    }

    /// Serves `listener` in the background, until `drain` stops.
    pub fn spawn_listener(&self, listener: TcpListener, handler: impl Handler, drain: &Drain) {
        let rejected_connections = self.metrics.rejected_connections.clone();
        let listener =
            ConnectionListener::with_load_shedding(listener, MAX_CONNECTIONS, move || {
                rejected_connections.inc();
            });
        drain.spawn(self.clone().run_accept_loop(listener, Arc::new(handler), drain.clone()));
    }

    async fn run_accept_loop(
        self,
        listener: ConnectionListener,
        handler: Arc<impl Handler>,
        drain: Drain,
    ) {
        while let Some(accepted) = drain.run_until_stopped(listener.accept()).await {
            let AcceptedConnection { stream, peer_address, permit } = accepted;
            let handler = handler.clone();
            let connection = Connection::new(peer_address, drain.clone());
            let open_connections = self.metrics.open_connections.clone();
            let build_rejection = self.build_rejection;
            drain.spawn(async move {
                open_connections.inc();
                accept_connection(stream, handler, connection, build_rejection).await;
                open_connections.dec();
                drop(permit);
            });
        }
    }
}

/// Applies the handler's [`TlsMode`] to `stream`, and then serves it.
async fn accept_connection(
    stream: TcpStream,
    handler: Arc<impl Handler>,
    connection: Connection,
    build_rejection: RejectionBuilder,
) {
    match handler.get_tls_mode() {
        TlsMode::Plain => serve_connection(stream, handler, connection, build_rejection).await,
        // Boxed, or the task of every plain connection would have the size of a TLS session.
        TlsMode::Tls(acceptor) => {
            Box::pin(async {
                match tls::accept_handshake(&acceptor, stream).await {
                    Ok(stream) => {
                        serve_connection(stream, handler, connection, build_rejection).await;
                    }
                    Err(error) => tracing::debug!(%error, "cannot accept a TLS connection"),
                }
            })
            .await;
        }
        TlsMode::Closed => {}
    }
}
