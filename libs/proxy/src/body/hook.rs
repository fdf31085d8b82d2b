//! Hooks, which observe a body and live for as long as it does.

use bytes::Bytes;
use hyper::body::Frame;

/// An observer of one body. It is dropped with the body, whether or not the body was read to its end,
/// so work for the end of a body belongs in `Drop`.
///
/// A hook cannot change how the body is read. To transform frames, or to keep reading after the
/// client has disconnected, wrap the body and pass the wrapper to [`super::Body::from_http_body`].
pub trait BodyHook: Send + Sync + 'static {
    /// Called with each frame or error, before the consumer of the body receives it.
    fn on_frame(&mut self, _frame: &hyper::Result<Frame<Bytes>>) {}
}

/// The hooks of one body, in the order of their addition. The first is stored inline, so that the
/// common case of one hook allocates no vector.
#[derive(Default)]
pub(super) struct HookList {
    first: Option<Box<dyn BodyHook>>,
    others: Vec<Box<dyn BodyHook>>,
}

impl HookList {
    #[inline]
    pub(super) fn push(&mut self, hook: Box<dyn BodyHook>) {
        if self.first.is_none() {
            self.first = Some(hook);
        } else {
            self.others.push(hook);
        }
    }

    /// Passes one frame or error to every hook.
    #[inline]
    pub(super) fn notify_all(&mut self, frame: &hyper::Result<Frame<Bytes>>) {
        let Some(first) = &mut self.first else { return };
        for hook in std::iter::once(first).chain(&mut self.others) {
            hook.on_frame(frame);
        }
    }
}
