//! The task that drives one HTTP/1 connection to an upstream.
//!
//! hyper keeps its buffers for as long as it has a connection, and they grow with the largest response.
//! So an idle connection is parked: hyper is dropped, and only the open socket is kept.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use hyper::client::conn::http1::{Builder, SendRequest};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::endpoint::Stream;
use super::keep_alive_timeout::KeepAliveTimeout;
use super::reuse_handle::ReuseHandle;
use crate::body::Body;
use crate::limits::MAX_HEAD_BYTES;

/// The read buffer holds just under two of the kernel's largest segments. A power of two leaves a
/// small extra segment after them, which nearly doubles the cost of a large body. The size also
/// bounds the memory that a slow client uses.
const MAX_READ_BUFFER_BYTES: usize = 128_000;
/// How often a connection is checked. It is parked if it has been idle for half of this.
const PARK_INTERVAL: Duration = Duration::from_millis(500);
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(1);

/// The sender of a connection. It is `None` while a request is being sent, and once the connection
/// is parked.
type SenderCell = Mutex<Option<SendRequest<Body>>>;

/// The handle of the task. Dropping it closes the connection once the current response has ended.
pub(super) struct Http1Driver {
    sender_cell: Arc<SenderCell>,
    unpark_sender: oneshot::Sender<()>,
    task: JoinHandle<Option<Box<dyn Stream>>>,
}

impl Http1Driver {
    /// Starts HTTP/1 on `stream`, which does no I/O. If the upstream later closes the connection
    /// without `Connection: close`, the idle time is recorded in `keep_alive_timeout`.
    pub(super) async fn spawn(
        stream: Box<dyn Stream>,
        reuse_handle: ReuseHandle,
        keep_alive_timeout: Arc<KeepAliveTimeout>,
    ) -> io::Result<(Self, SendRequest<Body>)> {
        let (park_sender, park_receiver) = oneshot::channel();
        let (sender, connection) = Builder::new()
            .preserve_header_case(true)
            .title_case_headers(true)
            .max_header_size(MAX_HEAD_BYTES as usize)
            .max_buf_size(MAX_READ_BUFFER_BYTES)
            .handshake(TokioIo::new(ParkableStream { stream, park_receiver }))
            .await
            .map_err(io::Error::other)?;
        // Boxed, so that a parked task does not have its size.
        let connection = Box::pin(connection.with_upgrades());
        let sender_cell = Arc::default();
        let weak_sender_cell = Arc::downgrade(&sender_cell);
        let (unpark_sender, unpark_receiver) = oneshot::channel();
        let task = tokio::spawn(async move {
            let (stream_sender, mut stream_receiver) = oneshot::channel();
            let park_when_idle = async {
                let sender = take_sender_when_idle(weak_sender_cell, &reuse_handle).await;
                drop(park_sender.send(stream_sender));
                // With no sender left, hyper shuts the stream down.
                drop(sender);
                std::future::pending::<()>().await;
            };
            // A connection error reaches the task that waits for the response or reads its body.
            tokio::select! {
                biased;
                _ = connection => {}
                () = park_when_idle => {}
            }
            let stream = match stream_receiver.try_recv() {
                Ok(stream) => watch_parked_stream(stream, unpark_receiver).await,
                Err(_) => None,
            };
            if reuse_handle.was_closed_while_reusable() {
                keep_alive_timeout.record_observation(reuse_handle.get_idle_time());
            }
            stream
        });
        Ok((Self { sender_cell, unpark_sender, task }, sender))
    }

    /// Returns the sender, or `None` if the connection is parked.
    pub(super) fn take_sender(&self) -> Option<SendRequest<Body>> {
        self.sender_cell.lock().take()
    }

    pub(super) fn store_sender(&self, sender: SendRequest<Body>) {
        *self.sender_cell.lock() = Some(sender);
    }

    pub(super) fn is_closed(&self) -> bool {
        self.task.is_finished()
    }

    /// Returns the stream of a parked connection, unless the upstream has closed it.
    pub(super) async fn unpark_stream(self) -> Option<Box<dyn Stream>> {
        self.unpark_sender.send(()).ok()?;
        self.task.await.ok()?
    }
}

async fn take_sender_when_idle(
    sender_cell: Weak<SenderCell>,
    reuse_handle: &ReuseHandle,
) -> SendRequest<Body> {
    loop {
        sleep(PARK_INTERVAL).await;
        let Some(sender_cell) = sender_cell.upgrade() else { return std::future::pending().await };
        let is_idle = |sender: &mut SendRequest<Body>| {
            sender.is_ready() && reuse_handle.get_idle_time() >= PARK_INTERVAL / 2
        };
        if let Some(sender) = sender_cell.lock().take_if(is_idle) {
            return sender;
        }
    }
}

/// Returns `stream` when it is needed again, and closes it if the upstream or the client closes first.
async fn watch_parked_stream(
    mut stream: Box<dyn Stream>,
    unpark_receiver: oneshot::Receiver<()>,
) -> Option<Box<dyn Stream>> {
    tokio::select! {
        biased;
        // Any byte is unsolicited, such as a 408 response before a close.
        _ = stream.read_u8() => {}
        unpark_request = unpark_receiver => if unpark_request.is_ok() {
            return Some(stream);
        }
    }
    let _ = timeout(SHUTDOWN_TIMEOUT, stream.shutdown()).await;
    None
}

/// A stream that, once parking has been requested, is returned to the task instead of being shut down.
struct ParkableStream {
    stream: Box<dyn Stream>,
    /// Receives the channel on which to return the stream.
    park_receiver: oneshot::Receiver<oneshot::Sender<Box<dyn Stream>>>,
}

impl AsyncRead for ParkableStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for ParkableStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if let Ok(stream_sender) = self.park_receiver.try_recv() {
            let stream = std::mem::replace(&mut self.stream, Box::new(tokio::io::empty()));
            drop(stream_sender.send(stream));
        }
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
