//! Graceful shutdown, in two phases.
//!
//! *Draining* begins when the pod starts to terminate: clients are asked to reconnect, but new
//! connections are still accepted, since Services remove the pod a little later. *Stopping* begins at
//! SIGTERM, which a native sidecar receives only after its app has exited.

use std::time::Duration;

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// How long an idle connection stays open once draining has begun. Closing it races with its next
/// request; a busy connection gets `Connection: close` within this time instead, which has no race.
const GRACE_PERIOD: Duration = Duration::from_secs(2);
/// How long [`Drain::stop`] waits. Kubernetes kills a pod after 30 seconds by default.
const STOP_TIMEOUT: Duration = Duration::from_secs(25);

/// The shutdown phase of a group of listeners, and the tasks that their shutdown waits for.
#[derive(Clone, Default)]
pub struct Drain {
    /// Cancelled when draining begins.
    start_signal: CancellationToken,
    /// Cancelled when stopping begins.
    stop_signal: CancellationToken,
    tasks: TaskTracker,
}

impl Drain {
    /// Spawns a task that [`Self::stop`] waits for.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(task);
    }

    /// Begins the draining phase.
    pub fn start_drain(&self) {
        self.start_signal.cancel();
    }

    /// Whether the draining phase has begun.
    #[inline]
    pub fn is_draining(&self) -> bool {
        self.start_signal.is_cancelled()
    }

    /// Whether the stopping phase has begun.
    pub fn is_stopping(&self) -> bool {
        self.stop_signal.is_cancelled()
    }

    /// Stops accepting connections, and waits up to 25 seconds for the spawned tasks.
    pub async fn stop(&self) {
        self.start_drain();
        self.stop_signal.cancel();
        self.tasks.close();
        if tokio::time::timeout(STOP_TIMEOUT, self.tasks.wait()).await.is_err() {
            tracing::warn!(
                open = self.tasks.len(),
                "closing the connections that did not finish within {STOP_TIMEOUT:?}"
            );
        }
    }

    /// Resolves when a connection should close as soon as it has no request in flight.
    pub(super) async fn wait_for_grace_period(&self) {
        self.start_signal.cancelled().await;
        tokio::time::sleep(GRACE_PERIOD).await;
    }

    /// Returns the output of `future`, or `None` if stopping has begun and `future` is not ready.
    /// `future` has priority, so connections that the kernel has already accepted are still served.
    pub(super) async fn run_until_stopped<T>(&self, future: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            output = future => Some(output),
            () = self.stop_signal.cancelled() => None,
        }
    }
}
