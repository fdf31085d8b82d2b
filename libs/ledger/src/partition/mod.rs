//! One partition of a ledger: its queue of operations, its checkpoint and its current error.

mod worker;

use std::mem::discriminant;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use redis::{FromRedisValue, Value};
use sluice_redis::RedisConfig;
use tokio::sync::{Notify, oneshot};
pub use worker::get_call_count;

use crate::batch::{QueuedOperation, ReplyCallback};
use crate::checkpoint::Checkpoint;
use crate::error::{LedgerError, LedgerUnavailable};
use crate::operation::{Operation, OperationClass};
use crate::reply::ReplyMetadata;

/// The timeout of one Redis command. It is long because each reply waits for an `fsync`.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_QUEUED_OPERATIONS: usize = 50_000;

/// Identifies a partition.
#[derive(Clone, Copy, Debug)]
pub struct PartitionId<'a> {
    /// The namespace of the resource.
    pub namespace: &'a str,
    /// The name of the resource.
    pub resource: &'a str,
    /// The name of an idempotent route, or `None` for the resource's stock.
    pub route: Option<&'a str>,
}

/// The stock of one resource, or the idempotency records of one route. A worker task executes its
/// operations, and stops when the partition is dropped.
pub struct LedgerPartition {
    resource: String,
    route: Option<String>,
    key: String,
    redis_config: RedisConfig,
    state: Mutex<PartitionState>,
    work_available: Arc<Notify>,
}

#[derive(Default)]
struct PartitionState {
    queue: Vec<QueuedOperation>,
    /// The latest position that the partition is known to have reached.
    checkpoint: Option<Checkpoint>,
    error: Option<LedgerError>,
}

impl PartitionId<'_> {
    fn to_key(self) -> String {
        let Self { namespace, resource, route } = self;
        match route {
            Some(route) => format!("sluice:v1:{namespace}:ledger:{resource}:once:{route}"),
            None => format!("sluice:v1:{namespace}:ledger:{resource}:stock"),
        }
    }
}

impl LedgerPartition {
    /// Returns `previous` if it has this `id` and `redis_config`, and otherwise creates a partition and
    /// spawns its worker.
    pub fn get_or_create(
        id: PartitionId<'_>,
        redis_config: RedisConfig,
        previous: Option<&Arc<Self>>,
    ) -> Arc<Self> {
        let redis_config = RedisConfig { response_timeout: RESPONSE_TIMEOUT, ..redis_config };
        let key = id.to_key();
        let previous = previous.filter(|previous| previous.key == key);
        if let Some(previous) = previous
            && previous.redis_config == redis_config
        {
            return previous.clone();
        }
        // A partition that moves to another server must have reached the same position there.
        let checkpoint = previous.and_then(|previous| previous.get_checkpoint());
        let partition = Arc::new(Self {
            resource: id.resource.to_owned(),
            route: id.route.map(str::to_owned),
            key,
            redis_config,
            state: Mutex::new(PartitionState { checkpoint, ..PartitionState::default() }),
            work_available: Arc::default(),
        });
        worker::spawn_worker(&partition);
        partition
    }

    /// Returns the name of the resource.
    pub fn resource(&self) -> &str {
        &self.resource
    }

    /// Returns the name of the idempotent route, or `None` for stock.
    pub fn route(&self) -> Option<&str> {
        self.route.as_deref()
    }

    /// Returns the name that identifies the partition's checkpoint and metric within its resource.
    pub fn name(&self) -> &str {
        self.route().unwrap_or("stock")
    }

    /// Returns the Redis key of the partition's hash, which is the prefix of all its other keys.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// Returns the latest position that the partition is known to have reached.
    pub fn get_checkpoint(&self) -> Option<Checkpoint> {
        self.state.lock().checkpoint.clone()
    }

    /// Replaces the partition's checkpoint if `checkpoint` is later.
    pub fn advance_checkpoint(&self, checkpoint: Checkpoint) {
        let mut state = self.state.lock();
        if state.checkpoint.as_ref().is_none_or(|current| checkpoint.is_later_than(current)) {
            state.checkpoint = Some(checkpoint);
        }
    }

    /// Returns whether the partition has no error.
    pub fn is_available(&self) -> bool {
        self.state.lock().error.is_none()
    }

    /// Returns whether the counts that the partition holds can be trusted.
    pub fn is_consistent(&self) -> bool {
        matches!(self.state.lock().error, None | Some(LedgerError::OutOfMemory))
    }

    /// Returns the reason why the partition does not accept new operations, if there is one.
    pub fn get_error(&self) -> Option<LedgerError> {
        self.state.lock().error.clone()
    }

    /// Formats `error` for an administrator. The text may contain the server's address.
    pub fn describe_error(&self, error: &LedgerError) -> String {
        if error.is_internal() {
            format!("{}: {error}", self.redis_config.get_display_name())
        } else {
            self.build_unavailable_error(Some(error.clone())).to_string()
        }
    }

    /// Returns the error for a client whose operation has failed.
    pub fn to_unavailable_error(&self) -> LedgerUnavailable {
        self.build_unavailable_error(self.get_error())
    }

    /// Makes a partition that has lost data accept operations again, with its current contents. Returns
    /// whether it had lost data.
    pub async fn reset(&self) -> Result<bool, LedgerUnavailable> {
        self.execute_operation(&Operation::ResetPartition).await
    }

    /// Enqueues `operation`. `on_reply` runs even if the receiver has been dropped, so its result can
    /// roll the operation back in `Drop`. The receiver yields an error if the operation is not accepted
    /// or gets no reply.
    pub(crate) fn enqueue_operation<T: FromRedisValue, U: Send + 'static>(
        &self,
        operation: &Operation<'_>,
        on_reply: impl FnOnce(T, ReplyMetadata) -> U + Send + Sync + 'static,
    ) -> oneshot::Receiver<U> {
        let operation = operation.to_encoded();
        let (sender, receiver) = oneshot::channel();
        let on_reply: ReplyCallback = Box::new(move |value, metadata| {
            if value != Value::Nil
                && let Ok(reply) = T::from_redis_value(value)
            {
                drop(sender.send(on_reply(reply, metadata)));
            }
        });
        let mut state = self.state.lock();
        if state.can_enqueue(operation.class) {
            state.queue.push(QueuedOperation { operation, on_reply });
            self.work_available.notify_one();
        }
        receiver
    }

    /// Enqueues `operation`, and waits for its reply.
    pub(crate) async fn execute_operation<T: FromRedisValue + Send + 'static>(
        &self,
        operation: &Operation<'_>,
    ) -> Result<T, LedgerUnavailable> {
        let receiver = self.enqueue_operation(operation, |reply, _| reply);
        receiver.await.map_err(|_| self.to_unavailable_error())
    }

    /// Enqueues a `Finalize` operation immediately. If the server is reachable, the returned future waits
    /// for the reply for at most [`RESPONSE_TIMEOUT`]. Dropping the future does not cancel the operation.
    pub(crate) fn finalize_operation(
        &self,
        operation: &Operation<'_>,
    ) -> impl Future<Output = ()> + use<> {
        let receiver = self.enqueue_operation(operation, |_: Value, _| ());
        let is_disconnected =
            self.state.lock().error.as_ref().is_some_and(LedgerError::is_disconnected);
        async move {
            if !is_disconnected {
                let _ = tokio::time::timeout(RESPONSE_TIMEOUT, receiver).await;
            }
        }
    }

    /// Sets or clears the partition's error, and logs a change of its variant.
    fn set_error(&self, error: Option<LedgerError>) {
        let previous_error = std::mem::replace(&mut self.state.lock().error, error.clone());
        if previous_error.as_ref().map(discriminant) == error.as_ref().map(discriminant) {
            return;
        }
        if let Some(error) = error {
            let error = self.describe_error(&error);
            tracing::warn!(key = self.key, error, "ledger partition is unavailable");
        } else {
            tracing::info!(key = self.key, "ledger partition is available again");
        }
    }

    fn build_unavailable_error(&self, cause: Option<LedgerError>) -> LedgerUnavailable {
        LedgerUnavailable { cause, resource: self.resource.clone(), route: self.route.clone() }
    }
}

impl PartitionState {
    fn can_enqueue(&self, class: OperationClass) -> bool {
        let has_capacity = self.queue.len() < MAX_QUEUED_OPERATIONS;
        match class {
            OperationClass::Begin => {
                has_capacity && matches!(self.error, None | Some(LedgerError::OutOfMemory))
            }
            OperationClass::Admin => {
                has_capacity && !self.error.as_ref().is_some_and(LedgerError::is_disconnected)
            }
            // The number of these operations is bounded by the operations that they finalise.
            OperationClass::Finalize => true,
        }
    }
}
