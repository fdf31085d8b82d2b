//! The task that owns the connection to Redis and executes the batches.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use redis::{RedisError, ServerErrorKind};
use sluice_redis::codec::TruncatedReply;
use sluice_redis::{
    BatchOutcome, BatchProcessor, CheckSchedule, ConnectionError, ConnectionHandler,
    ConnectionHealth, FailoverFuture, Recovery, RedisConfig, RedisConnection,
    get_server_error_kind, run_batch_loop, supervise_connection,
};
use sluice_runtime::Backoff;

use super::batch::{BatchRequest, BatchResponse};
use super::handle::{PendingRequest, PendingWork, RedisStoreHandle};
use super::script::RATE_LIMIT_SCRIPT;
use crate::clock::Clock;

/// How often an idle connection is probed, so that a failure is detected before it affects a request.
const PROBE_INTERVAL: Duration = Duration::from_secs(1);
const MIN_RECONNECT_DELAY: Duration = Duration::from_millis(100);
const MAX_RECONNECT_DELAY: Duration = Duration::from_millis(500);

/// The settings of one worker.
pub(crate) struct WorkerConfig {
    pub redis: RedisConfig,
    /// A key that the worker may write, to check that writes succeed.
    pub probe_key: String,
    pub clock: Clock,
    /// Incremented for each call of the script.
    pub call_count: Arc<AtomicU64>,
}

/// Why a connection or a batch failed.
#[derive(Debug, thiserror::Error)]
enum WorkerError {
    #[error(transparent)]
    Connection(#[from] ConnectionError),
    #[error(transparent)]
    Command(#[from] RedisError),
    #[error(transparent)]
    Reply(#[from] TruncatedReply),
}

impl WorkerError {
    fn get_server_error_kind(&self) -> Option<ServerErrorKind> {
        match self {
            Self::Command(error) => get_server_error_kind(error),
            Self::Connection(_) | Self::Reply(_) => None,
        }
    }

    /// Returns whether the keys are in a hash slot that is migrating, which affects one batch only.
    fn is_transient(&self) -> bool {
        matches!(
            self.get_server_error_kind(),
            Some(ServerErrorKind::TryAgain | ServerErrorKind::Ask)
        )
    }
}

struct BatchWorker {
    handle: Arc<RedisStoreHandle>,
    redis: RedisConfig,
    /// After a failed batch, this key is in that batch's hash slot, so that a Redis Cluster with one dead
    /// shard does not pass the probe.
    probe_key: String,
    clock: Clock,
    call_count: Arc<AtomicU64>,
    /// Some proxies shard keys by hash slot although they report a standalone server.
    has_seen_cross_slot_error: bool,
}

struct WorkerConnection {
    redis: RedisConnection,
    failover: FailoverFuture,
    /// The longest that the worker may wait for work.
    idle_timeout: Duration,
}

/// Serves the requests of `handle` until the future is dropped.
pub(super) async fn run_worker(handle: Arc<RedisStoreHandle>, config: WorkerConfig) {
    let WorkerConfig { redis, probe_key, clock, call_count } = config;
    let worker = BatchWorker {
        handle,
        redis,
        probe_key,
        clock,
        call_count,
        has_seen_cross_slot_error: false,
    };
    supervise_connection(worker, Backoff::uniform(MIN_RECONNECT_DELAY, MAX_RECONNECT_DELAY)).await;
}

impl ConnectionHandler for BatchWorker {
    type Connection = WorkerConnection;
    type Error = WorkerError;

    async fn connect(&mut self) -> Result<WorkerConnection, WorkerError> {
        let mut redis = RedisConnection::open_and_detect_cluster(&self.redis).await?;
        redis.probe_write(&self.probe_key).await?;
        let failover = redis.watch_failover(&self.redis);
        Ok(WorkerConnection { redis, failover, idle_timeout: PROBE_INTERVAL })
    }

    fn handle_connected(&mut self, previous_health: ConnectionHealth) {
        self.handle.clear_error();
        if previous_health == ConnectionHealth::Unhealthy {
            let redis = self.redis.get_display_name();
            tracing::info!(redis, "Redis is available again, and Global rules are counted in it");
        }
    }

    async fn run_connection(&mut self, connection: WorkerConnection) -> Result<(), WorkerError> {
        run_batch_loop(self, connection).await
    }

    fn handle_error(&mut self, error: WorkerError, previous_health: ConnectionHealth) -> Recovery {
        let redis = self.redis.get_display_name();
        let error = error.to_string();
        self.handle.fail_pending_requests(format!("{redis}: {error}"), self.clock);
        match previous_health {
            ConnectionHealth::Healthy => {
                tracing::warn!(
                    redis,
                    error,
                    "Redis is unavailable, so Global rules follow onStoreFailure"
                );
                Recovery::ReconnectImmediately
            }
            ConnectionHealth::Unhealthy => Recovery::ReconnectAfterBackoff,
        }
    }
}

impl BatchProcessor for BatchWorker {
    const CHECK_SCHEDULE: CheckSchedule = CheckSchedule::WhenIdle(PROBE_INTERVAL);

    async fn check_server(&mut self, connection: &mut WorkerConnection) -> Result<(), WorkerError> {
        Ok(connection.redis.probe_write(&self.probe_key).await?)
    }

    async fn execute_batch(
        &mut self,
        connection: &mut WorkerConnection,
    ) -> Result<BatchOutcome, WorkerError> {
        let is_split_by_hash_slot = connection.redis.is_cluster() || self.has_seen_cross_slot_error;
        let PendingWork { batches, maintenance_delay } =
            self.handle.take_batches(is_split_by_hash_slot, self.clock);
        connection.idle_timeout = maintenance_delay.map_or(PROBE_INTERVAL, Duration::from_micros);
        if batches.is_empty() {
            return Ok(BatchOutcome::Empty);
        }

        let calls = batches.iter().map(|batch| self.call_script(connection.redis.clone(), batch));
        let results = join_all(calls).await;
        let mut outcome = Ok(BatchOutcome::Executed);
        for (batch, result) in batches.into_iter().zip(results) {
            let response = match result {
                Ok(response) => Some(response),
                Err(error) => {
                    self.has_seen_cross_slot_error |=
                        error.get_server_error_kind() == Some(ServerErrorKind::CrossSlot);
                    if !error.is_transient() {
                        self.probe_key = format!("{}:probe", batch.keys()[0]);
                        outcome = Err(error);
                    }
                    None
                }
            };
            self.handle.complete_batch(batch, response, self.clock);
        }
        outcome
    }

    /// A failover is noticed only here, between batches: a batch that was dropped in flight would never
    /// be completed.
    async fn wait_for_work(
        &mut self,
        connection: &mut WorkerConnection,
    ) -> Result<ControlFlow<()>, WorkerError> {
        let WorkerConnection { failover, idle_timeout, .. } = connection;
        let wait_for_work = async {
            if !self.handle.has_pending_work() {
                let _ = tokio::time::timeout(*idle_timeout, self.handle.wait_for_work()).await;
            }
        };
        tokio::select! {
            biased;
            error = failover => Err(error.into()),
            () = wait_for_work => Ok(ControlFlow::Continue(())),
        }
    }
}

impl BatchWorker {
    async fn call_script(
        &self,
        mut connection: RedisConnection,
        batch: &BatchRequest<PendingRequest>,
    ) -> Result<BatchResponse, WorkerError> {
        self.call_count.fetch_add(1, Ordering::Relaxed);
        let reply: Vec<u8> =
            connection.run_script(&RATE_LIMIT_SCRIPT, batch.keys(), &batch.encode_input()).await?;
        Ok(batch.decode_reply(&reply)?)
    }
}
