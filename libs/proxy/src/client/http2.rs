//! Sends a request over an HTTP/2 connection to an upstream.
//!
//! Each client connection has its own upstream connection, so the upstream's limits on streams and
//! flow control apply to each client as they would with no proxy.

use std::io;
use std::sync::Arc;

use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};

use super::{Endpoint, ForwardError};
use crate::body::{Body, Request, Response};
use crate::limits::{HTTP2_CONNECTION_WINDOW_BYTES, HTTP2_STREAM_WINDOW_BYTES, MAX_HEAD_BYTES};

/// The sender of one connection. It is locked while connecting, so that concurrent streams share the
/// new connection.
pub(super) type SharedSender = Arc<tokio::sync::Mutex<Option<SendRequest<Body>>>>;

/// Sends `request` on the connection of `shared_sender`, which is opened if necessary. A request
/// that hyper returns unsent is retried once.
pub(super) async fn send_request(
    endpoint: &Endpoint,
    shared_sender: SharedSender,
    mut request: Request,
) -> Result<Response, ForwardError> {
    let mut is_retry = false;
    loop {
        let mut sender = match get_or_open_connection(&shared_sender, endpoint).await {
            Ok(sender) => sender,
            Err(error) => return Err(ForwardError::from_unsent_request(request, error)),
        };
        let mut send_error = match sender.try_send_request(request).await {
            Ok(response) => return Ok(response.map(Body::from)),
            Err(send_error) => send_error,
        };
        request = match send_error.take_message() {
            Some(unsent_request) if !is_retry => unsent_request,
            Some(unsent_request) => {
                let error = io::Error::other(send_error.into_error());
                return Err(ForwardError::from_unsent_request(unsent_request, error));
            }
            None => return Err(ForwardError::Upstream(send_error.into_error())),
        };
        is_retry = true;
    }
}

async fn get_or_open_connection(
    shared_sender: &SharedSender,
    endpoint: &Endpoint,
) -> io::Result<SendRequest<Body>> {
    let mut sender_cell = shared_sender.lock().await;
    if let Some(sender) = &*sender_cell
        && !sender.is_closed()
    {
        return Ok(sender.clone());
    }
    let (stream, _) = Box::pin(endpoint.open_stream()).await?;
    let mut builder = Builder::new(TokioExecutor::new());
    builder
        .initial_stream_window_size(HTTP2_STREAM_WINDOW_BYTES)
        .initial_connection_window_size(HTTP2_CONNECTION_WINDOW_BYTES)
        .max_header_list_size(MAX_HEAD_BYTES);
    let handshake = Box::pin(builder.handshake(TokioIo::new(stream)));
    let (sender, connection) = handshake.await.map_err(io::Error::other)?;
    tokio::spawn(connection);
    Ok(sender_cell.insert(sender).clone())
}
