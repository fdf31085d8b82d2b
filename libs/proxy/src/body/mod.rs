//! The one body type, for requests and responses. It streams, and reads ahead only while its request
//! waits.
//!
//! An exchange is not over until its bodies have ended, so state that must last that long is
//! attached to a body as a [`BodyHook`].

mod frame_buffer;
mod hook;
mod source;
#[cfg(test)]
mod tests;
pub mod timeout;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
pub use frame_buffer::FrameBuffer;
use frame_buffer::MAX_BUFFERED_BYTES;
use futures_util::future::OptionFuture;
pub use hook::BodyHook;
use hook::HookList;
use http::Version;
use http::header::EXPECT;
use http::request::Parts;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::{Body as _, Frame, Incoming, SizeHint};
use source::BodySource;
use timeout::BodyIdleTimer;
use tokio_util::sync::CancellationToken;

use crate::activity::InFlightGuard;

/// An HTTP request with a [`Body`].
pub type Request = http::Request<Body>;
/// An HTTP response with a [`Body`].
pub type Response = http::Response<Body>;

/// The reason why a request body could not be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BodyError {
    /// The body is longer than the reader allows.
    #[error("the request body exceeds the limit of {max_bytes} bytes")]
    TooLarge {
        /// The limit that was exceeded.
        max_bytes: usize,
    },
    /// The body has invalid framing, or the client disconnected before its end.
    #[error("the request body is malformed or incomplete")]
    Incomplete,
    /// The part of the body that had to be buffered did not arrive in time.
    #[error("the request body did not arrive within {timeout:?}")]
    ReadTimeout {
        /// The time that was allowed for the whole read.
        timeout: Duration,
    },
    /// The client stopped sending the body.
    #[error("no byte of the request body arrived for {timeout:?}")]
    IdleTimeout {
        /// The longest pause that was allowed.
        timeout: Duration,
    },
}

/// The body of a request or a response. It is boxed because a message is moved dozens of times on
/// its way through the proxy.
#[derive(Default)]
pub struct Body(Box<BodyInner>);

/// The fields of a [`Body`]. The proxy's own state has fields, so that a request with no hook
/// allocates nothing for it.
#[derive(Default)]
struct BodyInner {
    source: BodySource,
    /// Frames that were read from `source` before the consumer asked for them.
    buffered_frames: FrameBuffer,
    in_flight_guard: Option<InFlightGuard>,
    hooks: HookList,
    idle_timer: Option<Arc<BodyIdleTimer>>,
    disconnect_signal: Option<CancellationToken>,
    /// No frame is returned until this future has resolved.
    read_gate: Option<Pin<Box<dyn Future<Output = ()> + Send + Sync>>>,
}

impl Body {
    #[inline]
    fn from_source(source: BodySource) -> Self {
        Self(Box::new(BodyInner { source, ..BodyInner::default() }))
    }

    /// Creates a body whose content is in memory.
    pub fn from_bytes(bytes: impl Into<Bytes>) -> Self {
        Self::from_source(BodySource::Bytes(bytes.into()))
    }

    /// Creates a body that reads from `body`.
    pub fn from_http_body(
        body: impl hyper::body::Body<Data = Bytes, Error = hyper::Error> + Send + Sync + 'static,
    ) -> Self {
        Self::from_source(BodySource::Boxed(body.boxed()))
    }

    /// Attaches `hook`, which observes every later frame and is dropped with the body.
    #[inline]
    pub fn add_hook(&mut self, hook: Box<dyn BodyHook>) {
        self.0.hooks.push(hook);
    }

    /// Sets the token that is cancelled when the client disconnects. A request that runs in a task
    /// of its own needs one, because the server cannot cancel that task by dropping it.
    pub fn set_disconnect_signal(&mut self, disconnect_signal: CancellationToken) {
        self.0.disconnect_signal = Some(disconnect_signal);
    }

    #[inline]
    pub(crate) fn set_in_flight_guard(&mut self, guard: InFlightGuard) {
        self.0.in_flight_guard = Some(guard);
    }

    /// Makes the body return no frame until `gate` has resolved.
    pub(crate) fn set_read_gate(&mut self, gate: impl Future<Output = ()> + Send + Sync + 'static) {
        self.0.read_gate = Some(Box::pin(gate));
    }

    /// Whether the whole body can be buffered before the request is forwarded. An HTTP/2 body may be
    /// a stream that waits for the response.
    pub fn is_small(&self, head: &Parts) -> bool {
        self.size_hint().exact().is_some_and(|size| size <= MAX_BUFFERED_BYTES)
            && head.version != Version::HTTP_2
            && !head.headers.contains_key(EXPECT)
    }

    /// Buffers frames until the body ends or its [`FrameBuffer`] is full.
    pub async fn read_ahead(&mut self) -> hyper::Result<()> {
        let inner = &mut *self.0;
        while !inner.buffered_frames.is_full()
            && let Some(frame) = std::future::poll_fn(|cx| inner.source.poll_frame(cx)).await
        {
            inner.buffered_frames.push_back(frame?);
        }
        Ok(())
    }

    /// Reads the whole body of a request, which may have at most `max_bytes` bytes.
    pub async fn read_to_end(&mut self, max_bytes: usize) -> Result<Bytes, BodyError> {
        match Limited::new(self, max_bytes).collect().await {
            Ok(collected) => Ok(collected.to_bytes()),
            Err(error) if error.is::<LengthLimitError>() => Err(BodyError::TooLarge { max_bytes }),
            Err(_) => Err(BodyError::Incomplete),
        }
    }

    /// Returns the output of `future`, or `None` if the client disconnects first. The body is read
    /// ahead meanwhile, because hyper detects a disconnect only after reading the bytes before it.
    pub async fn run_until_disconnect<T>(
        &mut self,
        head: &Parts,
        future: impl Future<Output = T>,
    ) -> Option<T> {
        let disconnect_signal = self.0.disconnect_signal.clone();
        // A read would send 100 Continue to a client that sent Expect.
        let may_read = !self.is_end_stream() && !head.headers.contains_key(EXPECT);
        tokio::select! {
            biased;
            Some(()) = OptionFuture::from(disconnect_signal.as_ref().map(CancellationToken::cancelled)) => None,
            output = future => Some(output),
            Err(_) = self.read_ahead(), if may_read => None,
        }
    }

    /// Makes the body return `frames`, which were read from its start, again.
    pub fn prepend_frames(&mut self, frames: FrameBuffer) {
        self.0.buffered_frames.prepend(frames);
    }
}

impl From<Incoming> for Body {
    #[inline]
    fn from(incoming: Incoming) -> Self {
        Self::from_source(BodySource::Incoming(incoming))
    }
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = hyper::Error;

    #[inline]
    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let inner = &mut *self.0;
        if let Some(gate) = &mut inner.read_gate {
            ready!(gate.as_mut().poll(cx));
            inner.read_gate = None;
        }
        let poll = match inner.buffered_frames.pop_front() {
            Some(frame) => Poll::Ready(Some(Ok(frame))),
            None => inner.source.poll_frame(cx),
        };
        if let Some(idle_timer) = &inner.idle_timer {
            idle_timer.record_poll(poll.is_pending());
        }
        let frame = ready!(poll);
        if let Some(frame) = &frame {
            inner.hooks.notify_all(frame);
        }
        Poll::Ready(frame)
    }

    // hyper chooses the framing from this method and `size_hint`.
    #[inline]
    fn is_end_stream(&self) -> bool {
        self.0.buffered_frames.is_empty() && self.0.source.is_end_stream()
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        self.0.source.size_hint().exact().map_or_default(|unread_bytes| {
            SizeHint::with_exact(unread_bytes + self.0.buffered_frames.count_bytes())
        })
    }
}
