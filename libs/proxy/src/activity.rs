//! The activity flags of one client connection.
//!
//! The request path only sets these flags. The server's timeout loop reads them periodically, so no
//! request arms a timer or reads a clock.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

/// The activity of a client connection since the last tick of the timeout loop.
#[derive(Default)]
pub(crate) struct ConnectionActivity {
    /// The number of live [`InFlightGuard`]s.
    pub(crate) in_flight_count: AtomicU32,
    /// Set at the end of each request, and cleared by each tick.
    pub(crate) has_finished_request: AtomicBool,
    /// Set by each write, and cleared by each tick.
    pub(crate) has_written: AtomicBool,
    pub(crate) is_write_blocked: AtomicBool,
    /// Whether a request has ended, and no byte of the next one has arrived.
    pub(crate) is_between_requests: AtomicBool,
    /// HTTP/2 sends frames between requests, which are not the start of a request.
    pub(crate) is_http2: AtomicBool,
    /// Whether the last request head had both `Content-Length` and `Transfer-Encoding`.
    pub(crate) has_ambiguous_framing: AtomicBool,
}

impl ConnectionActivity {
    /// Marks the connection as busy until the returned guard is dropped.
    #[inline]
    pub(crate) fn start_request(self: &Arc<Self>, is_http1: bool) -> InFlightGuard {
        self.in_flight_count.fetch_add(1, Relaxed);
        self.is_http2.store(!is_http1, Relaxed);
        InFlightGuard(self.clone())
    }

    /// Returns `has_ambiguous_framing`, and clears it.
    #[inline]
    pub(crate) fn take_ambiguous_framing(&self) -> bool {
        self.has_ambiguous_framing.swap(false, Relaxed)
    }
}

/// A guard that keeps a client connection from timing out as idle.
pub(crate) struct InFlightGuard(Arc<ConnectionActivity>);

impl Drop for InFlightGuard {
    #[inline]
    fn drop(&mut self) {
        self.0.in_flight_count.fetch_sub(1, Relaxed);
        self.0.has_finished_request.store(true, Relaxed);
        self.0.is_between_requests.store(true, Relaxed);
    }
}
