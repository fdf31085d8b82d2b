//! A stream to an app that reconnects if the app closes it just as it is reused.
//!
//! TCP distinguishes the cases. If the app closed before the request arrived, its FIN is followed by
//! a reset, which Linux reports as `EPIPE`: the request was never read, and is retried on a new
//! connection. A reset with no FIN nearly always means the same, but is no proof, so only a safe
//! method is retried. A FIN with no reset means that the app did read the request.

use std::io::{self, ErrorKind, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::{TcpStream, ToSocketAddrs};
use tokio::time::timeout;

use super::reuse_handle::{RetryState, ReuseHandle};
use crate::net::{connect_tcp, poll_write_coalesced};

/// An app whose backlog is full drops SYNs. This timeout allows for three retransmissions, after 1,
/// 3 and 7 seconds.
const APP_CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) async fn connect_to_app(address: impl ToSocketAddrs) -> io::Result<TcpStream> {
    timeout(APP_CONNECT_TIMEOUT, connect_tcp(address)).await?
}

/// A TCP stream that replays the first write of a request on a new connection, if the upstream
/// cannot have read it.
pub(super) struct ReconnectingStream {
    address: SocketAddr,
    stream: TcpStream,
    pending_reconnect: Option<BoxFuture<'static, io::Result<TcpStream>>>,
    reuse_handle: ReuseHandle,
    /// Set from the start of a request on a reused connection until its second write or the first
    /// byte of its response. A reset after a second write says nothing about the first.
    retry_state: Option<RetryState>,
    first_write: Vec<u8>,
}

impl ReconnectingStream {
    pub(super) fn new(stream: TcpStream, reuse_handle: ReuseHandle) -> io::Result<Self> {
        Ok(Self {
            address: stream.peer_addr()?,
            stream,
            pending_reconnect: None,
            reuse_handle,
            retry_state: None,
            first_write: Vec::new(),
        })
    }

    fn poll_reconnect(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if let Some(reconnect) = &mut self.pending_reconnect {
            let result = ready!(reconnect.as_mut().poll(cx));
            self.pending_reconnect = None;
            self.stream = result?;
        }
        Poll::Ready(Ok(()))
    }

    /// Starts a reconnect if `error` shows that the request was not read, and returns whether it did.
    fn try_start_reconnect(&mut self, error: &io::Error) -> bool {
        let Some(RetryState { is_method_safe }) = self.retry_state.take() else { return false };
        let is_unread = self.first_write.is_empty()
            || error.kind() == ErrorKind::BrokenPipe
            || (error.kind() == ErrorKind::ConnectionReset && is_method_safe);
        if is_unread {
            let address = self.address;
            let first_write = std::mem::take(&mut self.first_write);
            self.pending_reconnect = Some(Box::pin(async move {
                let mut stream = connect_to_app(address).await?;
                stream.write_all(&first_write).await?;
                Ok(stream)
            }));
        }
        is_unread
    }

    /// Saves the first `byte_count` bytes of `slices` for a retry. A second write disables the retry.
    fn record_write(&mut self, slices: &[IoSlice<'_>], mut byte_count: usize) {
        if !self.first_write.is_empty() {
            self.retry_state = None;
        } else if self.retry_state.is_some() {
            for slice in slices {
                let written_bytes = &slice[..byte_count.min(slice.len())];
                self.first_write.extend_from_slice(written_bytes);
                byte_count -= written_bytes.len();
            }
        }
    }
}

impl AsyncRead for ReconnectingStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        loop {
            ready!(self.poll_reconnect(cx))?;
            let offset = buffer.filled().len();
            let result = ready!(Pin::new(&mut self.stream).poll_read(cx, buffer));
            let byte_count = buffer.filled().len() - offset;
            let is_reconnecting = match &result {
                Err(error) => self.try_start_reconnect(error),
                Ok(()) if byte_count == 0 && self.retry_state.is_some() => {
                    self.stream.take_error()?.is_some_and(|error| self.try_start_reconnect(&error))
                }
                Ok(()) => false,
            };
            if !is_reconnecting {
                self.retry_state = None;
                self.reuse_handle.record_read(byte_count);
                return Poll::Ready(result);
            }
        }
    }
}

impl AsyncWrite for ReconnectingStream {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if let Some(retry_state) = self.reuse_handle.take_next_request() {
            self.retry_state = Some(retry_state);
            self.first_write.clear();
        }
        loop {
            ready!(self.poll_reconnect(cx))?;
            match ready!(poll_write_coalesced(&mut self.stream, cx, slices)) {
                Ok(byte_count) => {
                    self.record_write(slices, byte_count);
                    return Poll::Ready(Ok(byte_count));
                }
                Err(error) if self.try_start_reconnect(&error) => {}
                // An app may respond with 413 and close in the middle of an upload. An error here
                // would lose that response. The read side finds it, or finds the connection closed.
                Err(_) => return Poll::Ready(Ok(slices.iter().map(|slice| slice.len()).sum())),
            }
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_reconnect(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_reconnect(cx))?;
        if self.reuse_handle.should_reset_after_close() {
            self.stream.set_zero_linger()?;
        }
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use http::Method;
    use tokio::io::AsyncReadExt;
    use tokio::net::TcpListener;

    use super::*;

    /// A connection that is about to be reused.
    struct Fixture {
        stream: ReconnectingStream,
        /// The app's end of `stream`.
        app_stream: TcpStream,
        listener: TcpListener,
    }

    async fn open_reused_connection(method: &Method) -> Fixture {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let tcp_stream = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let reuse_handle = ReuseHandle::default();
        reuse_handle.set_next_request(method);
        let stream = ReconnectingStream::new(tcp_stream, reuse_handle).unwrap();
        let (app_stream, _) = listener.accept().await.unwrap();
        Fixture { stream, app_stream, listener }
    }

    /// Reads `stream` to its end, while `listener` echoes the request of a new connection.
    async fn read_response(
        mut stream: ReconnectingStream,
        listener: TcpListener,
    ) -> io::Result<String> {
        tokio::spawn(async move {
            let (mut app_stream, _) = listener.accept().await.unwrap();
            let mut request = [0; 7];
            app_stream.read_exact(&mut request).await.unwrap();
            app_stream.write_all(&request).await.unwrap();
        });
        let mut response = String::new();
        stream.read_to_string(&mut response).await?;
        Ok(response)
    }

    #[tokio::test]
    async fn a_post_that_arrives_after_the_close_is_retried() {
        for chunks in [&["request"][..], &["req", "uest"]] {
            let Fixture { mut stream, app_stream, listener } =
                open_reused_connection(&Method::POST).await;
            drop(app_stream);
            for chunk in chunks {
                stream.write_all(chunk.as_bytes()).await.unwrap();
            }
            assert_eq!(read_response(stream, listener).await.unwrap(), "request");
        }
    }

    #[tokio::test]
    async fn a_request_that_was_read_is_never_retried() {
        let Fixture { mut stream, mut app_stream, listener } =
            open_reused_connection(&Method::GET).await;
        stream.write_all(b"request").await.unwrap();
        app_stream.read_exact(&mut [0; 7]).await.unwrap();
        drop(app_stream);
        assert_eq!(read_response(stream, listener).await.unwrap(), "");
    }

    #[tokio::test]
    async fn a_post_whose_head_was_read_is_never_retried() {
        let Fixture { mut stream, mut app_stream, listener } =
            open_reused_connection(&Method::POST).await;
        stream.write_all(b"req").await.unwrap();
        app_stream.read_exact(&mut [0; 3]).await.unwrap();
        drop(app_stream);
        stream.write_all(b"uest").await.unwrap();
        assert_eq!(read_response(stream, listener).await.unwrap(), "");
    }

    #[tokio::test]
    async fn a_reset_without_a_fin_retries_only_a_safe_method() {
        for (method, expected) in [(Method::GET, Some("request")), (Method::POST, None)] {
            let Fixture { mut stream, app_stream, listener } =
                open_reused_connection(&method).await;
            stream.write_all(b"request").await.unwrap();
            app_stream.readable().await.unwrap();
            drop(app_stream);
            assert_eq!(read_response(stream, listener).await.ok().as_deref(), expected, "{method}");
        }
    }
}
