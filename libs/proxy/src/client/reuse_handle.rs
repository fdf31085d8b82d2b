//! The state that an HTTP/1 connection shares with its stream, which hyper owns.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::time::{Duration, Instant};

use http::Method;
use parking_lot::Mutex;

// The values of `ReuseFlags::next_request`.
const NO_REQUEST: u8 = 0;
const UNSAFE_REQUEST: u8 = 1;
const SAFE_REQUEST: u8 = 2;

/// A handle to the reuse state of one upstream connection.
#[derive(Clone, Default)]
pub(super) struct ReuseHandle(Arc<ReuseFlags>);

#[derive(Default)]
struct ReuseFlags {
    /// Whether the next write begins a request, and whether the method of that request is safe.
    next_request: AtomicU8,
    was_closed: AtomicBool,
    is_reusable: AtomicBool,
    should_reset_after_close: AtomicBool,
    last_read_at: Mutex<Option<Instant>>,
}

/// A request on a reused connection, which may still be retried on a new one.
#[derive(Clone, Copy)]
pub(super) struct RetryState {
    pub(super) is_method_safe: bool,
}

impl ReuseHandle {
    /// Records that the next write begins a request with `method`, which enables its retry.
    pub(super) fn set_next_request(&self, method: &Method) {
        let next_request = if method.is_safe() { SAFE_REQUEST } else { UNSAFE_REQUEST };
        self.0.next_request.store(next_request, Relaxed);
    }

    /// Returns the request that [`Self::set_next_request`] recorded, once.
    pub(super) fn take_next_request(&self) -> Option<RetryState> {
        match self.0.next_request.swap(NO_REQUEST, Relaxed) {
            NO_REQUEST => None,
            next_request => Some(RetryState { is_method_safe: next_request == SAFE_REQUEST }),
        }
    }

    /// Records whether the connection is being kept for another request.
    pub(super) fn set_reusable(&self, is_reusable: bool) {
        self.0.is_reusable.store(is_reusable, Relaxed);
    }

    /// Makes a reset follow the FIN when the proxy closes. The upstream still reads a clean end of
    /// stream, and the socket skips `TIME_WAIT`, which would otherwise exhaust the ephemeral ports at
    /// about 470 new connections a second. A reset discards unsent bytes, so there must be none.
    pub(super) fn set_reset_after_close(&self, is_enabled: bool) {
        self.0.should_reset_after_close.store(is_enabled, Relaxed);
    }

    pub(super) fn should_reset_after_close(&self) -> bool {
        self.0.should_reset_after_close.load(Relaxed)
    }

    /// Whether the upstream closed the connection without having sent `Connection: close`.
    pub(super) fn was_closed_while_reusable(&self) -> bool {
        self.0.was_closed.load(Relaxed) && self.0.is_reusable.load(Relaxed)
    }

    /// Returns the time since the last byte arrived.
    pub(super) fn get_idle_time(&self) -> Duration {
        self.0.last_read_at.lock().map_or_default(|last_read_at| last_read_at.elapsed())
    }

    /// Records a completed read. A `byte_count` of zero is the end of the stream.
    pub(super) fn record_read(&self, byte_count: usize) {
        if byte_count == 0 {
            self.0.was_closed.store(true, Relaxed);
        } else {
            *self.0.last_read_at.lock() = Some(Instant::now());
        }
    }
}
