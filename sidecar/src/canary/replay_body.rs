//! A request body that can be recovered for a retry. The frames that are read are buffered up to a limit.
//! At the limit, reading pauses until the buffer is discarded or the body is recovered.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use hyper::body::{Frame, SizeHint};
use parking_lot::Mutex;
use sluice_proxy::body::{Body, FrameBuffer};

/// A shared handle: one clone is sent as the request body, and the other controls the buffer.
#[derive(Clone)]
pub(super) struct ReplayBody(Arc<Mutex<ReplayState>>);

struct ReplayState {
    /// The original body, or `None` once it has been recovered.
    source: Option<Body>,
    /// The frames that have been read, or `None` once they have been discarded.
    buffer: Option<FrameBuffer>,
    /// The task that reads the body, while it is paused by a full buffer.
    reader_waker: Option<Waker>,
    /// The task in [`ReplayBody::wait_until_full`].
    owner_waker: Option<Waker>,
}

impl ReplayBody {
    pub(super) fn new(source: Body) -> Self {
        Self(Arc::new(Mutex::new(ReplayState {
            source: Some(source),
            buffer: Some(FrameBuffer::default()),
            reader_waker: None,
            owner_waker: None,
        })))
    }

    /// Waits until reading is paused by a full buffer.
    pub(super) async fn wait_until_full(&self) {
        std::future::poll_fn(|context| {
            let mut state = self.0.lock();
            state.owner_waker = Some(context.waker().clone());
            if state.reader_waker.is_some() { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }

    /// Discards the buffer and resumes reading. The body can no longer be recovered.
    pub(super) fn discard_buffer(&self) {
        let mut state = self.0.lock();
        state.buffer = None;
        wake_task(&mut state.reader_waker);
    }

    /// Returns the complete original body, unless the buffer has been discarded.
    pub(super) fn recover_body(&self) -> Option<Body> {
        let mut state = self.0.lock();
        let buffer = state.buffer.take()?;
        let mut body = state.source.take()?;
        wake_task(&mut state.reader_waker);
        body.prepend_frames(buffer);
        Some(body)
    }
}

impl hyper::body::Body for ReplayBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let ReplayState { source, buffer, reader_waker, owner_waker } = &mut *self.0.lock();
        let Some(source) = source else { return Poll::Ready(None) };
        if buffer.as_ref().is_some_and(FrameBuffer::is_full) && !source.is_end_stream() {
            *reader_waker = Some(context.waker().clone());
            wake_task(owner_waker);
            return Poll::Pending;
        }
        let next_frame = ready!(Pin::new(source).poll_frame(context));
        match (&next_frame, buffer.as_mut()) {
            (Some(Ok(frame)), Some(buffer)) => buffer.push_copy(frame),
            // A truncated body would look complete if it were recovered.
            (Some(Err(_)), _) => *buffer = None,
            _ => {}
        }
        Poll::Ready(next_frame)
    }

    fn is_end_stream(&self) -> bool {
        self.0.lock().source.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.0.lock().source.as_ref().map_or_default(Body::size_hint)
    }
}

fn wake_task(waker: &mut Option<Waker>) {
    if let Some(waker) = waker.take() {
        waker.wake();
    }
}
