//! Executes queued operations in batches, with one batch in flight at a time.
//!
//! Operations accumulate while a batch is in flight. The higher the load, the more operations share each
//! round trip, and no timer delays an operation under low load.

use std::ops::ControlFlow;
use std::time::Duration;

use tokio::time::Instant;

use super::supervisor::ConnectionHandler;

/// The point in the loop at which [`BatchProcessor::check_server`] runs, and its minimum interval.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CheckSchedule {
    /// Before a batch, for a processor whose batches depend on a recent check.
    BeforeBatch(Duration),
    /// After a batch, so that the check does not delay the operations that woke the loop.
    AfterBatch(Duration),
    /// After the interval has passed with no batch, for a check that every batch also implies.
    WhenIdle(Duration),
}

/// The result of [`BatchProcessor::execute_batch`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BatchOutcome {
    /// A batch was sent, and its reply was handled.
    Executed,
    /// Nothing was sent.
    Empty,
}

/// A connection handler that owns a queue of operations.
///
/// [`run_batch_loop`] never cancels a method, so a batch that was sent is always completed or failed.
pub trait BatchProcessor: ConnectionHandler {
    /// The schedule of [`Self::check_server`]. The first interval starts with the loop.
    const CHECK_SCHEDULE: CheckSchedule;

    /// Checks that the server is still usable. Its settings and its role can change while it runs.
    fn check_server(
        &mut self,
        connection: &mut Self::Connection,
    ) -> impl Future<Output = Result<(), Self::Error>> + Send;

    /// Takes a batch from the queue, sends it, and delivers the replies.
    fn execute_batch(
        &mut self,
        connection: &mut Self::Connection,
    ) -> impl Future<Output = Result<BatchOutcome, Self::Error>> + Send;

    /// Waits until the loop should run again. `Break` means that no more work will arrive. The loop has
    /// no timer, so this method must return periodically if an idle server is to be checked.
    fn wait_for_work(
        &mut self,
        connection: &mut Self::Connection,
    ) -> impl Future<Output = Result<ControlFlow<()>, Self::Error>> + Send;
}

/// Executes the batches of `processor` on `connection`, until a method fails or the work ends.
pub async fn run_batch_loop<P: BatchProcessor>(
    processor: &mut P,
    mut connection: P::Connection,
) -> Result<(), P::Error> {
    let mut checked_at = Instant::now();
    loop {
        if let CheckSchedule::BeforeBatch(interval) = P::CHECK_SCHEDULE
            && checked_at.elapsed() >= interval
        {
            processor.check_server(&mut connection).await?;
            checked_at = Instant::now();
        }
        let outcome = processor.execute_batch(&mut connection).await?;
        match P::CHECK_SCHEDULE {
            CheckSchedule::BeforeBatch(_) => {}
            CheckSchedule::WhenIdle(_) if outcome == BatchOutcome::Executed => {
                checked_at = Instant::now();
            }
            CheckSchedule::AfterBatch(interval) | CheckSchedule::WhenIdle(interval) => {
                if checked_at.elapsed() >= interval {
                    processor.check_server(&mut connection).await?;
                    checked_at = Instant::now();
                }
            }
        }
        if processor.wait_for_work(&mut connection).await?.is_break() {
            return Ok(());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::ready;

    use super::*;
    use crate::{ConnectionHealth, Recovery};

    const CHECK_INTERVAL: Duration = Duration::from_secs(2);
    const SCHEDULES: [CheckSchedule; 3] = [
        CheckSchedule::BeforeBatch(CHECK_INTERVAL),
        CheckSchedule::AfterBatch(CHECK_INTERVAL),
        CheckSchedule::WhenIdle(CHECK_INTERVAL),
    ];
    const BEFORE_BATCH: usize = 0;
    const AFTER_BATCH: usize = 1;
    const WHEN_IDLE: usize = 2;

    /// A processor that runs one step each second: `B` is a batch, `-` an empty queue and `!` an error.
    /// `trace` records each step, and `c` for each check.
    struct MockProcessor<const SCHEDULE_INDEX: usize> {
        steps: std::str::Chars<'static>,
        trace: String,
    }

    impl<const SCHEDULE_INDEX: usize> ConnectionHandler for MockProcessor<SCHEDULE_INDEX> {
        type Connection = ();
        type Error = ();

        fn connect(&mut self) -> impl Future<Output = Result<(), ()>> {
            ready(Ok(()))
        }

        async fn run_connection(&mut self, (): ()) -> Result<(), ()> {
            run_batch_loop(self, ()).await
        }

        fn handle_error(&mut self, (): (), _: ConnectionHealth) -> Recovery {
            Recovery::Stop
        }
    }

    impl<const SCHEDULE_INDEX: usize> BatchProcessor for MockProcessor<SCHEDULE_INDEX> {
        const CHECK_SCHEDULE: CheckSchedule = SCHEDULES[SCHEDULE_INDEX];

        fn check_server(&mut self, (): &mut ()) -> impl Future<Output = Result<(), ()>> {
            self.trace.push('c');
            ready(Ok(()))
        }

        fn execute_batch(&mut self, (): &mut ()) -> impl Future<Output = Result<BatchOutcome, ()>> {
            let step = self.steps.next().unwrap();
            self.trace.push(step);
            ready(match step {
                'B' => Ok(BatchOutcome::Executed),
                '-' => Ok(BatchOutcome::Empty),
                _ => Err(()),
            })
        }

        async fn wait_for_work(&mut self, (): &mut ()) -> Result<ControlFlow<()>, ()> {
            if self.steps.as_str().is_empty() {
                return Ok(ControlFlow::Break(()));
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
            Ok(ControlFlow::Continue(()))
        }
    }

    async fn trace_steps<const SCHEDULE_INDEX: usize>(steps: &'static str) -> String {
        let mut processor =
            MockProcessor::<SCHEDULE_INDEX> { steps: steps.chars(), trace: String::new() };
        assert_eq!(processor.run_connection(()).await.is_err(), steps.contains('!'));
        processor.trace
    }

    #[tokio::test(start_paused = true)]
    async fn each_schedule_checks_the_server_at_its_own_point_in_the_loop() {
        assert_eq!(trace_steps::<BEFORE_BATCH>("BBBB---").await, "BBcBBc--c-");
        assert_eq!(trace_steps::<AFTER_BATCH>("BBBB---").await, "BBBcB-c--c");
        assert_eq!(trace_steps::<WHEN_IDLE>("BBBB---").await, "BBBB--c-");
    }

    #[tokio::test(start_paused = true)]
    async fn an_error_ends_the_loop() {
        assert_eq!(trace_steps::<AFTER_BATCH>("B!B").await, "B!");
    }
}
