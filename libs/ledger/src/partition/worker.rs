//! The task that owns a partition's connection. One script call is in flight at a time, and it takes all
//! queued operations, so under load many operations share each `fsync`.

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Weak};
use std::time::Duration;

use redis::RedisResult;
use sluice_redis::{
    BatchOutcome, BatchProcessor, CheckSchedule, ConnectionHandler, ConnectionHealth, Recovery,
    RedisConfig, RedisConnection, Script, run_batch_loop, supervise_connection,
};
use sluice_runtime::Backoff;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use super::LedgerPartition;
use crate::batch::{Batch, QueuedOperation};
use crate::error::LedgerError;
use crate::operation::{OperationClass, StockVersion};
use crate::reply::ScriptReply;
use crate::server_health::{
    MAX_MEMORY_PERCENT, ServerHealth, check_fsync, check_server_health, probe_fsync,
};

/// The interval of server checks, and of calls while the partition is idle. With [`RECONNECT_DELAY`] added,
/// it is well below the script's `RECOVERY_DELAY_MS`, so every sidecar verifies its checkpoint in time.
const HEALTH_CHECK_INTERVAL: Duration = Duration::from_secs(1);
const RECONNECT_DELAY: Duration = Duration::from_millis(250);
/// The interval of calls while the partition is idle and has an error.
const DEGRADED_POLL_INTERVAL: Duration = Duration::from_millis(250);
/// The delay before the retry of an operation that the server rejected.
const REJECTED_RETRY_DELAY: Duration = Duration::from_secs(2);

static SCRIPT: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("../../lua/ledger.lua")));
static CALL_COUNT: AtomicU64 = AtomicU64::new(0);

/// Returns the number of script calls that this process has sent to ledgers.
pub fn get_call_count() -> u64 {
    CALL_COUNT.load(Ordering::Relaxed)
}

/// The state that is kept across connections.
struct Worker {
    partition: Weak<LedgerPartition>,
    redis_config: RedisConfig,
    work_available: Arc<Notify>,
    /// The key of this worker's undo log, with which the script rolls back a call whose reply was lost.
    undo_log_key: String,
    /// The sequence number of the last call that was sent.
    sequence: u64,
    /// The sequence number of the last call whose reply was received.
    acknowledged_sequence: u64,
    /// The marker of evictions that were observed and have not reached the script yet. A restart of the
    /// server resets its eviction count, which would otherwise hide them.
    eviction_marker: String,
}

/// A connection, and the result of the last check of its server.
struct CheckedConnection {
    redis: RedisConnection,
    health: ServerHealth,
}

/// Spawns the worker of `partition`. It stops when the partition is dropped.
pub(super) fn spawn_worker(partition: &Arc<LedgerPartition>) {
    let worker = Worker {
        partition: Arc::downgrade(partition),
        redis_config: partition.redis_config.clone(),
        work_available: partition.work_available.clone(),
        undo_log_key: format!("{}:undo:{}", partition.key, Uuid::new_v4().simple()),
        sequence: 0,
        acknowledged_sequence: 0,
        eviction_marker: String::new(),
    };
    tokio::spawn(supervise_connection(worker, Backoff::constant(RECONNECT_DELAY)));
}

impl ConnectionHandler for Worker {
    type Connection = CheckedConnection;
    type Error = LedgerError;

    async fn connect(&mut self) -> Result<CheckedConnection, LedgerError> {
        let mut redis = RedisConnection::open(&self.redis_config)
            .await
            .map_err(LedgerError::from_connection_error)?;
        let health = self.verify_server(&mut redis).await?;
        if health.needs_fsync_check {
            let probe_key = format!("{}:probe", self.undo_log_key);
            let result = probe_fsync(&mut redis, &probe_key).await;
            if let Some(error) = result.map_err(LedgerError::from_redis_error)? {
                return Err(error.into());
            }
        }
        Ok(CheckedConnection { redis, health })
    }

    async fn run_connection(&mut self, connection: CheckedConnection) -> Result<(), LedgerError> {
        run_batch_loop(self, connection).await
    }

    fn handle_error(&mut self, error: LedgerError, _: ConnectionHealth) -> Recovery {
        let Some(partition) = self.partition.upgrade() else { return Recovery::Stop };
        partition.set_error(Some(error));
        // The callbacks are dropped after the lock is released.
        let failed_operations: Vec<_> = partition
            .state
            .lock()
            .queue
            .extract_if(.., |queued| queued.operation.class != OperationClass::Finalize)
            .collect();
        drop(failed_operations);
        Recovery::ReconnectAfterBackoff
    }
}

impl BatchProcessor for Worker {
    const CHECK_SCHEDULE: CheckSchedule = CheckSchedule::BeforeBatch(HEALTH_CHECK_INTERVAL);

    async fn check_server(
        &mut self,
        connection: &mut CheckedConnection,
    ) -> Result<(), LedgerError> {
        connection.health = self.verify_server(&mut connection.redis).await?;
        Ok(())
    }

    /// Calls the script even with an empty batch, because each call also verifies the checkpoint.
    async fn execute_batch(
        &mut self,
        connection: &mut CheckedConnection,
    ) -> Result<BatchOutcome, LedgerError> {
        let Some(partition) = self.partition.upgrade() else { return Ok(BatchOutcome::Empty) };
        self.record_evictions(&connection.health);
        let batch = Batch::take_from(&mut partition.state.lock().queue);
        let result = self.call_script(&partition, connection, &batch).await;
        let was_rejected = result.as_ref().is_err_and(|error| error.code().is_some());
        match confirm_durability(result, connection).await {
            Ok(reply) => {
                self.acknowledged_sequence = self.sequence;
                self.eviction_marker.clear();
                handle_reply(&partition, batch, reply, &connection.health);
                Ok(BatchOutcome::Executed)
            }
            Err(error) => {
                if was_rejected {
                    requeue_after_delay(partition, batch.into_retries());
                } else {
                    requeue_operations(&partition, batch.into_retries());
                }
                Err(error)
            }
        }
    }

    async fn wait_for_work(
        &mut self,
        _: &mut CheckedConnection,
    ) -> Result<ControlFlow<()>, LedgerError> {
        if let Some(idle_timeout) = self.get_idle_timeout() {
            let _ = timeout(idle_timeout, self.work_available.notified()).await;
            // Yielding lets the requests that arrived together join the same batch.
            tokio::task::yield_now().await;
        }
        let is_dropped = self.partition.strong_count() == 0;
        Ok(if is_dropped { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    }
}

impl Worker {
    /// Checks the server, and fails if it is not durable. Evictions are recorded in either case.
    async fn verify_server(
        &mut self,
        redis: &mut RedisConnection,
    ) -> Result<ServerHealth, LedgerError> {
        let health = check_server_health(redis).await.map_err(LedgerError::from_redis_error)?;
        self.record_evictions(&health);
        match health.durability_error {
            Some(error) => Err(error.into()),
            None => Ok(health),
        }
    }

    fn record_evictions(&mut self, health: &ServerHealth) {
        if !health.eviction_marker.is_empty() {
            self.eviction_marker.clone_from(&health.eviction_marker);
        }
    }

    /// Returns how long to wait for an operation before the next call, or `None` if there is no need to wait.
    fn get_idle_timeout(&self) -> Option<Duration> {
        let partition = self.partition.upgrade()?;
        let state = partition.state.lock();
        if !state.queue.is_empty() {
            return None;
        }
        Some(if state.error.is_some() { DEGRADED_POLL_INTERVAL } else { HEALTH_CHECK_INTERVAL })
    }

    async fn call_script(
        &mut self,
        partition: &LedgerPartition,
        connection: &mut CheckedConnection,
        batch: &Batch,
    ) -> RedisResult<ScriptReply> {
        let keys: Vec<_> = [&partition.key, &self.undo_log_key]
            .into_iter()
            .chain(batch.iter_keys())
            .cloned()
            .collect();
        let checkpoint = partition.get_checkpoint().unwrap_or_default();
        let new_incarnation = Uuid::new_v4().simple().to_string();
        self.sequence += 1;
        // The tuples are flattened into the arguments, in the order in which the script reads them.
        let arguments = (
            (&connection.health.run_id, &self.eviction_marker, connection.health.has_free_memory),
            new_incarnation,
            (checkpoint.generation, checkpoint.write_count, checkpoint.incarnation),
            (self.sequence, self.acknowledged_sequence),
            MAX_MEMORY_PERCENT,
            batch,
        );
        CALL_COUNT.fetch_add(1, Ordering::Relaxed);
        connection.redis.run_script(&SCRIPT, &keys, &arguments).await
    }
}

/// Returns the reply in `result` once its writes are known to be on disk.
async fn confirm_durability(
    result: RedisResult<ScriptReply>,
    connection: &mut CheckedConnection,
) -> Result<ScriptReply, LedgerError> {
    let reply = result.map_err(LedgerError::from_redis_error)?;
    if connection.health.needs_fsync_check
        && let Some(error) =
            check_fsync(&mut connection.redis).await.map_err(LedgerError::from_redis_error)?
    {
        return Err(error.into());
    }
    Ok(reply)
}

/// Updates the partition's checkpoint and error from `reply`, and then delivers the operations' replies.
fn handle_reply(
    partition: &Arc<LedgerPartition>,
    batch: Batch,
    reply: ScriptReply,
    health: &ServerHealth,
) {
    let version = StockVersion { generation: reply.checkpoint.generation, epoch: reply.epoch };
    if reply.data_loss.is_none() {
        partition.advance_checkpoint(reply.checkpoint);
    }
    partition.set_error(match reply.data_loss {
        Some(cause) => Some(LedgerError::DataLoss(cause)),
        None if !reply.is_available => Some(LedgerError::Recovering),
        None if !health.has_free_memory => Some(LedgerError::OutOfMemory),
        None => None,
    });
    let retries = batch.deliver_replies(&reply.operation_replies, version);
    if !retries.is_empty() {
        requeue_after_delay(partition.clone(), retries);
    }
}

/// Puts `retries` at the front of the queue. After a lost connection they must be executed first, before a
/// duplicate request can find an expired lease.
fn requeue_operations(partition: &LedgerPartition, retries: Vec<QueuedOperation>) {
    partition.state.lock().queue.splice(0..0, retries);
    partition.work_available.notify_one();
}

/// Requeues the `retries` of a rejected call after a delay, in which calls without them can succeed.
fn requeue_after_delay(partition: Arc<LedgerPartition>, retries: Vec<QueuedOperation>) {
    let delay = sleep(REJECTED_RETRY_DELAY);
    tokio::spawn(async move {
        delay.await;
        requeue_operations(&partition, retries);
    });
}
