//! Holds a request's concurrency permits for as long as the app works on its response.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Frame, SizeHint};
use sluice_limiter::ConcurrencyPermit;
use sluice_proxy::body::{Body, BodyError, BodyHook, Response};
use sluice_proxy::tunnel::Tunnel;

use crate::response::ResponseProtocol;

/// How long the app's response is awaited after the client has disconnected.
pub(super) const DETACHED_REQUEST_TIMEOUT: Duration = Duration::from_secs(600);

/// A future that resolves when the app is waiting for a request body that has stopped arriving.
pub(super) type BodyIdleTimeout = Pin<Box<dyn Future<Output = BodyError> + Send + Sync>>;

/// Holds `permits` until the body of `response` has ended, or until `body_idle_timeout` resolves.
pub(super) fn attach_permits(
    mut response: Response,
    permits: Vec<ConcurrencyPermit>,
    body_idle_timeout: Option<BodyIdleTimeout>,
) -> Response {
    if permits.is_empty() {
        return response;
    }
    if let Some(tunnel) = Tunnel::from_response(&response) {
        tunnel.add_guard(permits);
        return response;
    }
    if is_unbounded_stream(&response) || response.body().is_end_stream() {
        response.body_mut().add_hook(Box::new(ReleaseOnDrop { _permits: permits }));
        return response;
    }
    response.map(|body| Body::from_http_body(PermitBody { body, permits, body_idle_timeout }))
}

/// Whether `response` may end only when its client disconnects. The app of such a stream watches for
/// the disconnect, so the permits can be released at once.
fn is_unbounded_stream(response: &Response) -> bool {
    let content_type = response.headers().get(CONTENT_TYPE);
    content_type.is_some_and(|value| value.as_bytes().starts_with(b"text/event-stream"))
        || ResponseProtocol::from_headers(response.headers()) == ResponseProtocol::Grpc
}

/// A hook that releases its permits when the body is dropped.
struct ReleaseOnDrop {
    _permits: Vec<ConcurrencyPermit>,
}

impl BodyHook for ReleaseOnDrop {}

/// A response body that, if its client disconnects, keeps its permits until the app writes again. An
/// app that has sent its headers may still be computing, and detects the disconnect only by writing.
struct PermitBody {
    body: Body,
    permits: Vec<ConcurrencyPermit>,
    body_idle_timeout: Option<BodyIdleTimeout>,
}

impl hyper::body::Body for PermitBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        if let Some(timeout) = &mut self.body_idle_timeout
            && timeout.as_mut().poll(cx).is_ready()
        {
            self.body_idle_timeout = None;
            self.permits.clear();
        }
        let next_frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        let is_data = matches!(&next_frame, Some(Ok(frame)) if frame.is_data());
        if self.body.is_end_stream() || !is_data {
            self.permits.clear();
        }
        Poll::Ready(next_frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for PermitBody {
    fn drop(&mut self) {
        if self.permits.is_empty() {
            return;
        }
        let permits = std::mem::take(&mut self.permits);
        let mut body = std::mem::take(&mut self.body);
        tokio::spawn(async move {
            let _ = tokio::time::timeout(DETACHED_REQUEST_TIMEOUT, body.frame()).await;
            drop(body);
            drop(permits);
        });
    }
}
