//! Forwards a request to an upstream, in the HTTP version in which it arrived.
//!
//! A request is retried only when it is certain that the upstream never read it.

mod endpoint;
mod error;
mod expect_continue;
mod http1;
mod http1_driver;
mod http2;
mod keep_alive_timeout;
mod paired_connections;
mod reconnecting_stream;
mod reuse_handle;

use std::sync::Arc;

pub use endpoint::Endpoint;
pub use error::ForwardError;
use http::header::UPGRADE;
use http::{StatusCode, Version};
use http1::Http1Connection;
use hyper::upgrade::OnUpgrade;
use keep_alive_timeout::KeepAliveTimeout;
use paired_connections::PairedConnections;
use parking_lot::Mutex;

use crate::body::{Request, Response};
use crate::headers;
use crate::server::Connection;
use crate::tunnel::Tunnel;

/// A server to which requests are forwarded: an app, or a peer sidecar.
pub struct Upstream {
    endpoint: Endpoint,
    keep_alive_timeout: Arc<KeepAliveTimeout>,
    /// The connection for the proxy's own requests, which never reach an app.
    control_connection: Mutex<Option<Http1Connection>>,
}

impl Upstream {
    /// Creates an upstream, which does not connect until it is used.
    pub fn new(endpoint: Endpoint) -> Arc<Self> {
        Arc::new(Self {
            endpoint,
            keep_alive_timeout: Arc::default(),
            control_connection: Mutex::default(),
        })
    }

    /// The address of the upstream.
    #[inline]
    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// Sends a request that originates in the proxy, on a connection that no client shares.
    pub async fn send_control_request(&self, request: Request) -> Result<Response, ForwardError> {
        let previous = self.control_connection.lock().take();
        let (response, reusable) = http1::send_request(self, previous, request).await?;
        *self.control_connection.lock() = reusable;
        Ok(response)
    }

    /// Whether a new connection to the upstream succeeds.
    pub async fn is_accepting_connections(&self) -> bool {
        self.endpoint.open_stream().await.is_ok()
    }

    /// Forwards `request`, which arrived on `connection`. A 101 response carries a [`Tunnel`].
    #[inline]
    pub async fn forward(
        self: &Arc<Self>,
        mut request: Request,
        connection: &Connection,
    ) -> Result<Response, ForwardError> {
        let paired_connections = connection.extensions.get_or_default::<PairedConnections>();
        if request.version() == Version::HTTP_2 {
            let shared_sender = paired_connections.get_http2_sender(self);
            return Box::pin(http2::send_request(&self.endpoint, shared_sender, request)).await;
        }
        let client_upgrade = if request.headers().contains_key(UPGRADE) {
            request.extensions().get::<OnUpgrade>().cloned()
        } else {
            None
        };
        expect_continue::defer_to_upstream(&mut request);
        let previous = paired_connections.take_http1_connection(self);
        let (mut response, reusable) = http1::send_request(self, previous, request).await?;
        paired_connections.store_http1_connection(self, reusable);

        let is_upgrade = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        if is_upgrade {
            let client_upgrade = client_upgrade.ok_or(ForwardError::UnexpectedUpgrade)?;
            Tunnel::attach_to_response(&mut response, client_upgrade);
        }
        headers::sanitize_response(response.headers_mut(), is_upgrade);
        // An HTTP/1.0 upstream must not disable keep-alive for the client. hyper lowers the version
        // for an HTTP/1.0 client.
        *response.version_mut() = Version::HTTP_11;
        Ok(response)
    }
}
