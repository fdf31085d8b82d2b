//! Sends a request over an HTTP/1 connection to an upstream.

use std::io;
use std::time::Duration;

use http::Version;
use http::header::UPGRADE;
use hyper::body::Body as _;
use hyper::client::conn::http1::SendRequest;
use tokio::time::{sleep, timeout};

use super::endpoint::Stream;
use super::http1_driver::Http1Driver;
use super::reuse_handle::ReuseHandle;
use super::{Endpoint, ForwardError, Upstream};
use crate::body::{Body, Request, Response};
use crate::headers;

/// How long a request waits for an app that responded early to read the rest of the previous upload.
const READY_TIMEOUT: Duration = Duration::from_secs(10);
/// Just under the 620 seconds after which a sidecar closes an idle connection.
const MAX_PEER_IDLE_TIME: Duration = Duration::from_secs(600);
/// A request body of this size fits the smallest receive window, so it leaves no bytes unsent.
const SMALL_BODY_BYTES: u64 = 16 << 10;

/// An open connection. Dropping it closes the connection once the current response has ended.
pub(super) struct Http1Connection {
    driver: Http1Driver,
    reuse_handle: ReuseHandle,
    /// The version of the last response.
    version: Version,
}

/// A connection that can accept a request, with the sender that was taken from its driver.
struct ReadyConnection {
    connection: Http1Connection,
    sender: SendRequest<Body>,
}

/// Sends `request` on `previous` if that is still open, and otherwise on a new connection. Returns the
/// connection too, if it can be reused.
pub(super) async fn send_request(
    upstream: &Upstream,
    previous: Option<Http1Connection>,
    mut request: Request,
) -> Result<(Response, Option<Http1Connection>), ForwardError> {
    let is_body_small =
        request.body().size_hint().upper().is_some_and(|size| size <= SMALL_BODY_BYTES);
    let may_reset = is_body_small && !request.headers().contains_key(UPGRADE);
    let is_last_request = !headers::is_persistent(request.version(), request.headers());
    let mut reusable = match previous {
        Some(connection) => connection.prepare_reuse(upstream, &request).await,
        None => None,
    };
    loop {
        let is_reused = reusable.is_some();
        let ReadyConnection { mut connection, mut sender } = match reusable.take() {
            Some(ready) => ready,
            None => match Box::pin(open_connection(upstream)).await {
                Ok(ready) => ready,
                Err(error) => return Err(ForwardError::from_unsent_request(request, error)),
            },
        };
        let mut send_error = match sender.try_send_request(request).await {
            Ok(response) => {
                connection.version = response.version();
                let is_reusable = !is_last_request
                    && headers::is_persistent(connection.version, response.headers());
                connection.reuse_handle.set_reusable(is_reusable);
                connection.reuse_handle.set_reset_after_close(may_reset);
                connection.driver.store_sender(sender);
                return Ok((response.map(Body::from), is_reusable.then_some(connection)));
            }
            Err(send_error) => send_error,
        };
        request = match send_error.take_message() {
            Some(unsent_request) if is_reused => unsent_request,
            Some(unsent_request) => {
                let error = io::Error::other(send_error.into_error());
                return Err(ForwardError::from_unsent_request(unsent_request, error));
            }
            None => return Err(ForwardError::Upstream(send_error.into_error())),
        };
    }
}

impl Http1Connection {
    /// Waits until the connection can accept `request`. Returns `None` if it cannot be reused.
    async fn prepare_reuse(
        self,
        upstream: &Upstream,
        request: &Request,
    ) -> Option<ReadyConnection> {
        // After an HTTP/1.0 response hyper sends only HTTP/1.0, which has no chunked bodies.
        if self.version == Version::HTTP_10 && request.body().size_hint().exact().is_none() {
            return None;
        }
        let is_app = matches!(upstream.endpoint, Endpoint::App(_));
        if !is_app && self.reuse_handle.get_idle_time() > MAX_PEER_IDLE_TIME {
            return None;
        }
        if !request.method().is_safe()
            && !self.driver.is_closed()
            && let Some(delay) =
                upstream.keep_alive_timeout.get_delay(self.reuse_handle.get_idle_time())
        {
            Box::pin(sleep(delay)).await;
            if !self.driver.is_closed() {
                upstream.keep_alive_timeout.clear_observation();
            }
        }
        let ready = match self.driver.take_sender() {
            Some(sender) if sender.is_ready() => ReadyConnection { connection: self, sender },
            sender => Box::pin(timeout(READY_TIMEOUT, self.wait_until_ready(upstream, sender)))
                .await
                .ok()??,
        };
        let reuse_handle = &ready.connection.reuse_handle;
        reuse_handle.set_reusable(false);
        reuse_handle.set_reset_after_close(false);
        // TLS records cannot be replayed on another connection.
        if is_app {
            reuse_handle.set_next_request(request.method());
        }
        Some(ready)
    }

    /// `sender` is `None` if the connection is parked.
    async fn wait_until_ready(
        self,
        upstream: &Upstream,
        sender: Option<SendRequest<Body>>,
    ) -> Option<ReadyConnection> {
        if let Some(mut sender) = sender {
            sender.ready().await.ok()?;
            return Some(ReadyConnection { connection: self, sender });
        }
        let stream = self.driver.unpark_stream().await?;
        start_connection(upstream, stream, self.reuse_handle).await.ok()
    }
}

async fn open_connection(upstream: &Upstream) -> io::Result<ReadyConnection> {
    let (stream, reuse_handle) = upstream.endpoint.open_stream().await?;
    start_connection(upstream, stream, reuse_handle).await
}

async fn start_connection(
    upstream: &Upstream,
    stream: Box<dyn Stream>,
    reuse_handle: ReuseHandle,
) -> io::Result<ReadyConnection> {
    let keep_alive_timeout = upstream.keep_alive_timeout.clone();
    let (driver, sender) =
        Http1Driver::spawn(stream, reuse_handle.clone(), keep_alive_timeout).await?;
    let connection = Http1Connection { driver, reuse_handle, version: Version::HTTP_11 };
    Ok(ReadyConnection { connection, sender })
}
