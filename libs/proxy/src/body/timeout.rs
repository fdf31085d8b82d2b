//! Timeouts for the body of a request that holds a resource which other requests need.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hyper::body::Body as _;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::{Body, BodyError};

/// The longest time that the buffered part of a body may take to arrive.
pub const READ_TIMEOUT: Duration = Duration::from_secs(30);
/// How many times a body is checked in each idle timeout, which may be overrun by one such interval.
const CHECKS_PER_IDLE_TIMEOUT: u32 = 10;

/// The time since which the consumer of a body has been waiting for its sender.
#[derive(Default)]
pub(super) struct BodyIdleTimer(Mutex<Option<Instant>>);

impl BodyIdleTimer {
    pub(super) fn record_poll(&self, is_pending: bool) {
        let mut idle_since = self.0.lock();
        if is_pending {
            idle_since.get_or_insert_with(Instant::now);
        } else {
            *idle_since = None;
        }
    }

    fn get_idle_time(&self) -> Duration {
        self.0.lock().map_or_default(|idle_since| idle_since.elapsed())
    }
}

/// Runs `read`, which buffers a body, for at most [`READ_TIMEOUT`].
pub async fn limit_read_time<T, E: From<BodyError>>(
    read: impl Future<Output = Result<T, E>>,
) -> Result<T, E> {
    timeout(READ_TIMEOUT, read)
        .await
        .map_err(|_| BodyError::ReadTimeout { timeout: READ_TIMEOUT })?
}

/// Buffers the start of `body`, within [`READ_TIMEOUT`].
pub async fn read_ahead(body: &mut Body) -> Result<(), BodyError> {
    limit_read_time(async { body.read_ahead().await.map_err(|_| BodyError::Incomplete) }).await
}

/// Returns a future that resolves when the consumer of `body` has waited for the client for
/// `idle_timeout`.
pub fn wait_for_idle_timeout(
    body: &mut Body,
    idle_timeout: Duration,
) -> impl Future<Output = BodyError> + use<> {
    let idle_timer = if body.is_end_stream() {
        None
    } else {
        Some(Arc::clone(body.0.idle_timer.get_or_insert_default()))
    };
    async move {
        let Some(idle_timer) = idle_timer else { return std::future::pending().await };
        while idle_timer.get_idle_time() < idle_timeout {
            sleep(idle_timeout / CHECKS_PER_IDLE_TIMEOUT).await;
        }
        BodyError::IdleTimeout { timeout: idle_timeout }
    }
}
