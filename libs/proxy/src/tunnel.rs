//! A connection that has switched to another protocol, such as WebSocket.
//!
//! The client attaches a [`Tunnel`] to a 101 response as an extension, and the server starts it when
//! the handler returns that response. Dropping the response drops the tunnel and its hook.

use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, OptionFuture, maybe_done};
use http::StatusCode;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, copy, sink, split};

use crate::body::Response;

/// How long a client may keep its half open after the upstream has closed its own.
const HALF_CLOSE_TIMEOUT: Duration = Duration::from_secs(60);

/// A hook that must know whether the upstream of a tunnel has finished.
///
/// A tunnel with a hook keeps reading from the upstream after the client has disconnected, because
/// the upstream's handler may still be running.
pub trait CompletionHook: Send + Sync + 'static {
    /// Returns a future that resolves when the tunnel must be closed at once.
    fn wait_for_cancellation(&self) -> BoxFuture<'_, ()>;

    /// Called when the upstream has closed its half. If the tunnel ends in any other way, the hook is
    /// only dropped.
    fn on_complete(self: Box<Self>);
}

/// A tunnel that has not started. Clones share their attachments, as a response extension must be
/// `Clone`.
#[derive(Clone)]
pub struct Tunnel {
    client_upgrade: OnUpgrade,
    upstream_upgrade: OnUpgrade,
    attachments: Arc<Mutex<Attachments>>,
}

#[derive(Default)]
struct Attachments {
    completion_hook: Option<Box<dyn CompletionHook>>,
    guards: Vec<Box<dyn Send>>,
}

impl Tunnel {
    /// Returns the tunnel that replaces the body of `response`, if its status is 101.
    #[inline]
    pub fn from_response(response: &Response) -> Option<&Self> {
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            return None;
        }
        response.extensions().get()
    }

    /// Sets the hook, of which a tunnel has at most one.
    pub fn set_completion_hook(&self, hook: Box<dyn CompletionHook>) {
        self.attachments.lock().completion_hook = Some(hook);
    }

    /// Keeps `guard` alive until the direction from the upstream to the client has ended.
    pub fn add_guard(&self, guard: impl Send + 'static) {
        self.attachments.lock().guards.push(Box::new(guard));
    }

    /// Attaches a tunnel to `response`, which is the upstream's 101 response.
    pub(crate) fn attach_to_response(response: &mut Response, client_upgrade: OnUpgrade) {
        let upstream_upgrade = hyper::upgrade::on(&mut *response);
        let tunnel = Self { client_upgrade, upstream_upgrade, attachments: Arc::default() };
        response.extensions_mut().insert(tunnel);
    }

    #[inline]
    pub(crate) fn take_from_response(response: &mut Response) -> Option<Self> {
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            return None;
        }
        response.extensions_mut().remove()
    }

    /// Waits for both upgrades, and then relays bytes until both directions have ended.
    pub(crate) async fn relay_connections(self) {
        let attachments = std::mem::take(&mut *self.attachments.lock());
        let upgraded = tokio::try_join!(self.client_upgrade, self.upstream_upgrade);
        if let Ok((client, upstream)) = upgraded {
            relay_streams(TokioIo::new(client), TokioIo::new(upstream), attachments).await;
        }
    }
}

async fn relay_streams(
    client: impl AsyncRead + AsyncWrite,
    upstream: impl AsyncRead + AsyncWrite,
    attachments: Attachments,
) {
    let Attachments { completion_hook, guards } = attachments;
    let (mut client_reader, mut client_writer) = split(client);
    let (mut upstream_reader, mut upstream_writer) = split(upstream);
    let has_hook = completion_hook.is_some();
    let mut client_to_upstream = pin!(maybe_done(async {
        let copy_result = copy(&mut client_reader, &mut upstream_writer).await;
        copy_result.and(upstream_writer.shutdown().await)
    }));
    let upstream_to_client = async {
        if copy(&mut upstream_reader, &mut client_writer).await.is_err() {
            return has_hook && copy(&mut upstream_reader, &mut sink()).await.is_ok();
        }
        let _ = client_writer.shutdown().await;
        true
    };
    let client_abort = async {
        client_to_upstream.as_mut().await;
        let is_clean_close =
            client_to_upstream.as_mut().output_mut().is_some_and(|result| result.is_ok());
        if has_hook || is_clean_close {
            pending::<()>().await;
        }
    };
    let cancellation = completion_hook.as_deref().map(CompletionHook::wait_for_cancellation);
    let has_upstream_finished = tokio::select! {
        has_finished = upstream_to_client => has_finished,
        () = client_abort => false,
        Some(()) = OptionFuture::from(cancellation) => false,
    };
    drop(guards);
    if has_upstream_finished {
        if let Some(hook) = completion_hook {
            hook.on_complete();
        }
        let _ = tokio::time::timeout(HALF_CLOSE_TIMEOUT, &mut client_to_upstream).await;
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, DuplexStream, duplex};
    use tokio::sync::oneshot;
    use tokio::task::yield_now;
    use tokio_util::sync::CancellationToken;

    use super::*;

    struct TestHook {
        cancellation: CancellationToken,
        completion_sender: oneshot::Sender<()>,
    }

    impl CompletionHook for TestHook {
        fn wait_for_cancellation(&self) -> BoxFuture<'_, ()> {
            Box::pin(self.cancellation.cancelled())
        }

        fn on_complete(self: Box<Self>) {
            self.completion_sender.send(()).unwrap();
        }
    }

    /// A running tunnel with a hook and one guard, which is a clone of `guard`.
    struct Fixture {
        client: DuplexStream,
        upstream: DuplexStream,
        cancellation: CancellationToken,
        completion: oneshot::Receiver<()>,
        guard: Arc<()>,
    }

    fn start_tunnel() -> Fixture {
        let (client, client_side) = duplex(64);
        let (upstream, upstream_side) = duplex(64);
        let (completion_sender, completion) = oneshot::channel();
        let cancellation = CancellationToken::new();
        let guard = Arc::new(());
        let hook = TestHook { cancellation: cancellation.clone(), completion_sender };
        let attachments = Attachments {
            completion_hook: Some(Box::new(hook)),
            guards: vec![Box::new(guard.clone())],
        };
        tokio::spawn(relay_streams(client_side, upstream_side, attachments));
        Fixture { client, upstream, cancellation, completion, guard }
    }

    #[tokio::test]
    async fn the_hook_completes_when_the_upstream_closes_even_after_a_client_disconnect() {
        let mut fixture = start_tunnel();
        drop(fixture.client);
        fixture.upstream.write_all(b"unread").await.unwrap();
        yield_now().await;
        assert_eq!(fixture.completion.try_recv(), Err(oneshot::error::TryRecvError::Empty));
        assert_eq!(Arc::strong_count(&fixture.guard), 2);
        drop(fixture.upstream);
        assert!(fixture.completion.await.is_ok());
        assert_eq!(Arc::strong_count(&fixture.guard), 1);
    }

    #[tokio::test]
    async fn cancellation_closes_the_tunnel_without_completing_the_hook() {
        let mut fixture = start_tunnel();
        fixture.cancellation.cancel();
        assert!(fixture.completion.await.is_err());
        assert_eq!(fixture.client.read(&mut [0]).await.unwrap(), 0);
        assert_eq!(Arc::strong_count(&fixture.guard), 1);
    }
}
