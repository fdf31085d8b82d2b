//! Timeouts of a client connection that is idle, or whose client has stalled.
//!
//! A periodic timer reads the connection's activity flags, so each timeout may be overrun by one
//! tick. The time that the upstream takes is never limited.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::activity::ConnectionActivity;

const TICK_INTERVAL: Duration = Duration::from_secs(10);
/// The time allowed for a whole request head, counted from its first byte or from the connect.
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);
/// The time allowed between requests. It exceeds the 600 seconds for which Google's load balancer
/// reuses a connection, which is the longest of any.
const IDLE_TIMEOUT: Duration = Duration::from_secs(620);
/// The time allowed for a client to read any of the bytes that are waiting for it.
const WRITE_TIMEOUT: Duration = Duration::from_secs(60);

/// The reason why a connection has timed out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ConnectionTimeout {
    /// The client does not finish its request head, or does not read. The connection is dropped.
    Stalled,
    /// The connection is unused. It can be shut down gracefully.
    Idle,
}

/// The time for which a condition has held at every tick.
#[derive(Default)]
struct ConditionTimer {
    elapsed: Duration,
}

impl ConditionTimer {
    fn record_tick(&mut self, is_condition_met: bool) {
        self.elapsed = if is_condition_met { self.elapsed + TICK_INTERVAL } else { Duration::ZERO };
    }
}

/// Resolves when the connection has timed out.
pub(super) async fn wait_for_timeout(activity: &ConnectionActivity) -> ConnectionTimeout {
    let mut write_timer = ConditionTimer::default();
    let mut head_timer = ConditionTimer::default();
    let mut idle_timer = ConditionTimer::default();
    loop {
        tokio::time::sleep(TICK_INTERVAL).await;
        let is_write_blocked = activity.is_write_blocked.load(Relaxed);
        let has_no_request = !activity.has_finished_request.swap(false, Relaxed)
            && activity.in_flight_count.load(Relaxed) == 0;
        let is_reading_head =
            !activity.is_between_requests.load(Relaxed) && !activity.is_http2.load(Relaxed);
        let has_written = activity.has_written.swap(false, Relaxed);
        write_timer.record_tick(is_write_blocked && !has_written);
        head_timer.record_tick(has_no_request && is_reading_head && !is_write_blocked);
        idle_timer.record_tick(has_no_request && !is_write_blocked);
        if write_timer.elapsed >= WRITE_TIMEOUT || head_timer.elapsed > HEAD_TIMEOUT {
            return ConnectionTimeout::Stalled;
        }
        if idle_timer.elapsed >= IDLE_TIMEOUT {
            return ConnectionTimeout::Idle;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
    use tokio::time::{Instant, timeout};

    use super::ConnectionTimeout::{Idle, Stalled};
    use super::*;
    use crate::server::monitored_stream::MonitoredStream;

    struct Fixture {
        activity: Arc<ConnectionActivity>,
        server_stream: MonitoredStream<DuplexStream>,
        client_stream: DuplexStream,
    }

    impl Fixture {
        fn new() -> Self {
            let activity = Arc::<ConnectionActivity>::default();
            let (server_stream, client_stream) = tokio::io::duplex(4);
            let server_stream = MonitoredStream::new(server_stream, activity.clone());
            Self { activity, server_stream, client_stream }
        }

        /// Returns the timeout that occurs, and the number of seconds until it does.
        async fn measure_timeout(&self) -> (ConnectionTimeout, u64) {
            let started_at = Instant::now();
            (wait_for_timeout(&self.activity).await, started_at.elapsed().as_secs())
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_that_sends_no_head_times_out() {
        assert_eq!(Fixture::new().measure_timeout().await, (Stalled, 40));
    }

    #[tokio::test(start_paused = true)]
    async fn an_incomplete_second_head_times_out() {
        let mut fixture = Fixture::new();
        drop(fixture.activity.start_request(true));
        fixture.client_stream.write_all(b"G").await.unwrap();
        fixture.server_stream.read_u8().await.unwrap();
        assert_eq!(fixture.measure_timeout().await, (Stalled, 50));
    }

    #[tokio::test(start_paused = true)]
    async fn the_idle_timeout_exceeds_that_of_a_load_balancer() {
        let fixture = Fixture::new();
        drop(fixture.activity.start_request(true));
        assert_eq!(fixture.measure_timeout().await, (Idle, 630));
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_upstream_causes_no_timeout() {
        let fixture = Fixture::new();
        let _in_flight_guard = fixture.activity.start_request(true);
        assert!(timeout(Duration::from_secs(86_400), fixture.measure_timeout()).await.is_err());
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_that_stops_reading_times_out() {
        let mut fixture = Fixture::new();
        let _in_flight_guard = fixture.activity.start_request(true);
        let write = fixture.server_stream.write_all(b"too much");
        assert!(timeout(Duration::ZERO, write).await.is_err());
        assert_eq!(fixture.measure_timeout().await, (Stalled, 70));
    }
}
