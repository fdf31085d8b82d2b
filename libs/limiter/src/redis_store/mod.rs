//! The counters of `Global` rules, which all pods share in Redis.
//!
//! One task, the `BatchWorker`, owns the connection and keeps one round trip in flight, so the higher the
//! load, the more decisions share each round trip. Only the requests that are in flight when Redis fails
//! wait for it. From then until a background write succeeds, the circuit breaker is open and no request waits.

mod batch;
mod handle;
mod key_state;
mod lease_cache;
mod script;
#[cfg(test)]
mod tests;
mod worker;

use std::sync::Arc;

pub(crate) use handle::{BatchReply, RedisStoreHandle};
use tokio_util::task::AbortOnDropHandle;
pub(crate) use worker::WorkerConfig;

/// The owner of one connection's task. Dropping it closes the connection.
pub(crate) struct RedisStore {
    handle: Arc<RedisStoreHandle>,
    _worker_task: AbortOnDropHandle<()>,
}

impl RedisStore {
    /// Spawns the task, which connects in the background.
    pub fn spawn(config: WorkerConfig) -> Self {
        let handle = Arc::new(RedisStoreHandle::new());
        let worker_task = tokio::spawn(worker::run_worker(handle.clone(), config));
        Self { handle, _worker_task: AbortOnDropHandle::new(worker_task) }
    }

    pub fn handle(&self) -> &Arc<RedisStoreHandle> {
        &self.handle
    }
}
