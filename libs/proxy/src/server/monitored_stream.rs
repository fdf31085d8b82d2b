//! The stream of a client connection, which records its reads and writes.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::framing::FramingScanner;
use crate::activity::ConnectionActivity;
use crate::net::poll_write_coalesced;

/// A stream that updates a [`ConnectionActivity`], and scans request heads for ambiguous framing.
pub(super) struct MonitoredStream<S> {
    stream: S,
    activity: Arc<ConnectionActivity>,
    scanner: FramingScanner,
}

impl<S> MonitoredStream<S> {
    pub(super) fn new(stream: S, activity: Arc<ConnectionActivity>) -> Self {
        Self { stream, activity, scanner: FramingScanner::default() }
    }

    fn record_write<T>(&self, poll: Poll<T>) -> Poll<T> {
        self.activity.is_write_blocked.store(poll.is_pending(), Relaxed);
        if poll.is_ready() {
            self.activity.has_written.store(true, Relaxed);
        }
        poll
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for MonitoredStream<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { stream, activity, scanner } = &mut *self;
        let offset = buffer.filled().len();
        ready!(Pin::new(stream).poll_read(cx, buffer))?;
        if activity.is_between_requests.swap(false, Relaxed) {
            *scanner = FramingScanner::default();
        }
        if activity.in_flight_count.load(Relaxed) == 0
            && scanner.scan_bytes(&buffer.filled()[offset..])
        {
            activity.has_ambiguous_framing.store(true, Relaxed);
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for MonitoredStream<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let poll = Pin::new(&mut self.stream).poll_write(cx, bytes);
        self.record_write(poll)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let poll = poll_write_coalesced(&mut self.stream, cx, slices);
        self.record_write(poll)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
