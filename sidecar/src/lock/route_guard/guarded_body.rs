//! The response body that holds a request's locks until it has ended.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Frame, SizeHint};
use sluice_proxy::body::Body;

use super::guard::RouteLockGuard;

/// The body of a guarded response. It is read to its end even if the client has disconnected, which
/// is why it wraps the body: a `BodyHook` can only observe one.
pub(super) struct LockGuardedBody {
    body: Body,
    /// The guard, until the body ends or fails.
    guard: Option<RouteLockGuard>,
}

impl LockGuardedBody {
    pub(super) fn new(body: Body, guard: RouteLockGuard) -> Self {
        Self { body, guard: Some(guard) }
    }
}

impl hyper::body::Body for LockGuardedBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let next_frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        let has_ended = match &next_frame {
            None => true,
            Some(Ok(frame)) => frame.is_trailers() || self.body.is_end_stream(),
            Some(Err(_)) => {
                // The handler may still be running, so the leases are left to expire.
                self.guard = None;
                false
            }
        };
        if has_ended && let Some(guard) = self.guard.take() {
            guard.release_locks();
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

impl Drop for LockGuardedBody {
    fn drop(&mut self) {
        if let Some(guard) = self.guard.take() {
            let body = std::mem::take(&mut self.body);
            let drain = guard.drain().clone();
            drain.spawn(release_after_body(body, guard));
        }
    }
}

/// Discards the rest of `body`, and releases the locks if it ends without an error.
async fn release_after_body(mut body: Body, guard: RouteLockGuard) {
    let has_ended = tokio::select! {
        result = discard_frames(&mut body) => result.is_ok(),
        () = guard.wait_until_all_lost() => false,
    };
    if has_ended {
        guard.release_locks();
    }
}

async fn discard_frames(body: &mut Body) -> hyper::Result<()> {
    while body.frame().await.transpose()?.is_some() {}
    Ok(())
}
