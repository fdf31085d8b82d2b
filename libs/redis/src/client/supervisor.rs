//! Keeps a connection open: connects, checks the server, reports health, and reconnects with backoff.
//!
//! `redis::aio::ConnectionManager` is not used, for two reasons. Locks and ledgers must check the
//! `run_id` of each new connection, and a request must never wait for a reconnect.

use sluice_runtime::Backoff;

/// The health of a supervised connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConnectionHealth {
    /// No error has occurred since the last successful connect, or since the start.
    Healthy,
    /// An error has occurred, and no connect has succeeded since.
    Unhealthy,
}

/// The action of the supervisor after an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recovery {
    /// Reconnect with no delay.
    ReconnectImmediately,
    /// Reconnect after the next delay of the backoff.
    ReconnectAfterBackoff,
    /// End the task.
    Stop,
}

/// The user of a supervised connection.
///
/// The handler publishes health itself, because most handlers must update it under the same lock as
/// their queue. Otherwise an operation could be enqueued after the queue was failed.
pub trait ConnectionHandler: Send {
    /// A connection, with any state that is valid only for its lifetime.
    type Connection: Send;
    /// The reason that a connection could not be opened or used.
    type Error: Send;

    /// Opens a connection, and checks that the server is usable.
    fn connect(&mut self) -> impl Future<Output = Result<Self::Connection, Self::Error>> + Send;

    /// Publishes that [`Self::connect`] succeeded. The argument is the health before that call.
    fn handle_connected(&mut self, _previous_health: ConnectionHealth) {}

    /// Uses `connection` until it fails. `Ok` means that no more work will arrive, and ends the task.
    fn run_connection(
        &mut self,
        connection: Self::Connection,
    ) -> impl Future<Output = Result<(), Self::Error>> + Send;

    /// Publishes an error of [`Self::connect`] or [`Self::run_connection`], and fails the queued
    /// operations that must not wait for a reconnect.
    fn handle_error(&mut self, error: Self::Error, previous_health: ConnectionHealth) -> Recovery;
}

/// Runs `handler` on one connection after another, until the handler stops. `backoff` restarts after
/// each successful connect.
pub async fn supervise_connection(mut handler: impl ConnectionHandler, mut backoff: Backoff) {
    let mut health = ConnectionHealth::Healthy;
    loop {
        let result = async {
            let connection = handler.connect().await?;
            handler.handle_connected(health);
            health = ConnectionHealth::Healthy;
            backoff.reset();
            handler.run_connection(connection).await
        };
        let Err(error) = result.await else { return };
        let recovery = handler.handle_error(error, health);
        health = ConnectionHealth::Unhealthy;
        match recovery {
            Recovery::ReconnectImmediately => {}
            Recovery::ReconnectAfterBackoff => backoff.wait().await,
            Recovery::Stop => return,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::ready;
    use std::time::Duration;

    use tokio::time::Instant;

    use super::*;

    /// The result of `connect`. A connection is the result that `run_connection` returns for it.
    type ConnectResult = Result<Result<(), Recovery>, Recovery>;

    struct MockHandler<'a> {
        connect_results: std::vec::IntoIter<ConnectResult>,
        started_at: Instant,
        events: &'a mut Vec<String>,
    }

    impl MockHandler<'_> {
        fn record_event(&mut self, name: &str, previous_health: ConnectionHealth) {
            let seconds = self.started_at.elapsed().as_secs();
            self.events.push(format!("{seconds}s {name} after {previous_health:?}"));
        }
    }

    impl ConnectionHandler for MockHandler<'_> {
        type Connection = Result<(), Recovery>;
        type Error = Recovery;

        fn connect(&mut self) -> impl Future<Output = ConnectResult> {
            ready(self.connect_results.next().unwrap())
        }

        fn handle_connected(&mut self, previous_health: ConnectionHealth) {
            self.record_event("connected", previous_health);
        }

        fn run_connection(
            &mut self,
            connection: Self::Connection,
        ) -> impl Future<Output = Result<(), Recovery>> {
            ready(connection)
        }

        fn handle_error(&mut self, error: Recovery, previous_health: ConnectionHealth) -> Recovery {
            self.record_event("error", previous_health);
            error
        }
    }

    async fn collect_events(connect_results: Vec<ConnectResult>) -> Vec<String> {
        let mut events = Vec::new();
        let handler = MockHandler {
            connect_results: connect_results.into_iter(),
            started_at: Instant::now(),
            events: &mut events,
        };
        supervise_connection(handler, Backoff::constant(Duration::from_secs(1))).await;
        events
    }

    #[tokio::test(start_paused = true)]
    async fn the_supervisor_tracks_health_and_backs_off_only_on_request() {
        let connect_results = vec![
            Err(Recovery::ReconnectImmediately),
            Err(Recovery::ReconnectAfterBackoff),
            Ok(Err(Recovery::ReconnectAfterBackoff)),
            Ok(Ok(())),
        ];
        let expected = [
            "0s error after Healthy",
            "0s error after Unhealthy",
            "1s connected after Unhealthy",
            "1s error after Healthy",
            "2s connected after Unhealthy",
        ];
        assert_eq!(collect_events(connect_results).await, expected);
    }

    #[tokio::test(start_paused = true)]
    async fn a_handler_can_stop_the_supervisor_after_an_error() {
        let events = collect_events(vec![Ok(Err(Recovery::Stop))]).await;
        assert_eq!(events, ["0s connected after Healthy", "0s error after Healthy"]);
    }
}
