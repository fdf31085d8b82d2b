//! Sends requests to one Redis node.
//!
//! A task owns the connection and sends lock operations in the order of their arrival, so a release never
//! overtakes its acquire. Queued operations share one script call. A request to a node that is known to
//! be down fails immediately.

use std::collections::HashMap;
use std::convert::Infallible;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, InfoDict, IntoConnectionInfo, ProtocolVersion, PushInfo, RedisError,
    RedisResult, Value,
};
use sluice_redis::{
    BatchOutcome, BatchProcessor, CheckSchedule, ConnectionHandler, ConnectionHealth, Recovery,
    ServerConfigError, connect_to_server, get_run_id, load_scripts, run_batch_loop,
    run_script_pipeline, supervise_connection,
};
use sluice_runtime::Backoff;
use tokio::sync::{mpsc, watch};

use crate::codec::{self, CommandEncoder, ControlRequest, LockOperation, WakeNotification};
use crate::config::NodeConfig;
use crate::protocol::Reply;
use crate::protocol::quorum::{NodeIndex, NodeMask};

/// The timeout allows for a node in another region, and is short compared with any useful lease.
const RESPONSE_TIMEOUT: Duration = Duration::from_millis(500);
const MIN_RECONNECT_DELAY: Duration = Duration::from_millis(100);
const MAX_RECONNECT_DELAY: Duration = Duration::from_millis(400);
const CONFIG_CHECK_INTERVAL: Duration = Duration::from_secs(5);
const QUEUE_CAPACITY: usize = 1 << 17;
/// A batch of this size blocks Redis for only a few milliseconds.
const MAX_BATCH_SIZE: usize = 512;

/// A handle to the task of one node. The task ends after the handle is dropped.
#[derive(Debug)]
pub(crate) struct Node {
    pub(crate) config: NodeConfig,
    queue: mpsc::Sender<NodeRequest>,
    last_error: watch::Receiver<Option<String>>,
}

/// A queued request, with the sender of its reply.
pub(crate) enum NodeRequest {
    Lock(LockOperation, ReplySender<Reply>),
    Control(ControlRequest, ReplySender<Value>),
}

/// A reply, and the node that it came from.
pub(crate) struct NodeReply<T> {
    pub(crate) node_index: NodeIndex,
    pub(crate) reply: T,
}

/// Sends exactly one reply, when it is dropped. The reply is `T::default()` if none was set.
pub(crate) struct ReplySender<T: Default> {
    node_index: NodeIndex,
    reply: T,
    channel: Option<mpsc::Sender<NodeReply<T>>>,
}

impl<T: Default> ReplySender<T> {
    /// `channel` must have capacity for the reply.
    pub(crate) fn new(node_index: NodeIndex, channel: Option<mpsc::Sender<NodeReply<T>>>) -> Self {
        Self { node_index, reply: T::default(), channel }
    }
}

impl<T: Default> Drop for ReplySender<T> {
    fn drop(&mut self) {
        if let Some(channel) = &self.channel {
            let reply = std::mem::take(&mut self.reply);
            // The channel is closed if the operation already has its result.
            let _ = channel.try_send(NodeReply { node_index: self.node_index, reply });
        }
    }
}

/// The state that all nodes of one client share.
pub(crate) struct NodeContext {
    pub(crate) key_prefix: String,
    pub(crate) client_id: u64,
    pub(crate) on_notification: Box<dyn Fn(NodeIndex, WakeNotification) + Send + Sync>,
    pub(crate) run_ids: Mutex<RunIdRegistry>,
}

impl NodeContext {
    fn create_encoder<'a>(&'a self, run_id: &'a str) -> CommandEncoder<'a> {
        CommandEncoder { key_prefix: &self.key_prefix, client_id: self.client_id, run_id }
    }
}

/// The `run_id` of each connected node. It prevents one Redis process from voting twice in one node set.
#[derive(Default)]
pub(crate) struct RunIdRegistry {
    pub(crate) node_sets: Vec<NodeMask>,
    run_ids: HashMap<NodeIndex, String>,
}

impl RunIdRegistry {
    fn register_node(&mut self, node_index: NodeIndex, run_id: &str) -> Result<(), NodeError> {
        self.unregister_node(node_index);
        let is_duplicate = self
            .node_sets
            .iter()
            .filter(|nodes| nodes.contains(node_index))
            .flat_map(|nodes| nodes.iter())
            .any(|other_index| self.run_ids.get(&other_index).is_some_and(|id| id == run_id));
        if is_duplicate {
            return Err(NodeError::DuplicateServer);
        }
        self.run_ids.insert(node_index, run_id.to_owned());
        Ok(())
    }

    fn unregister_node(&mut self, node_index: NodeIndex) {
        self.run_ids.remove(&node_index);
    }
}

#[derive(Debug, thiserror::Error)]
enum NodeError {
    #[error(transparent)]
    Redis(#[from] RedisError),
    #[error(transparent)]
    Misconfigured(#[from] ServerConfigError),
    #[error("the node is the same server as another node in the list")]
    DuplicateServer,
}

impl Node {
    pub(crate) fn spawn(
        node_index: NodeIndex,
        config: NodeConfig,
        context: Arc<NodeContext>,
    ) -> Self {
        let (queue_sender, queue_receiver) = mpsc::channel(QUEUE_CAPACITY);
        let (error_sender, error_receiver) = watch::channel(None);
        let worker = NodeWorker {
            node_index,
            config: config.clone(),
            context,
            queue: queue_receiver,
            batch: Vec::new(),
            last_error: error_sender,
        };
        let backoff = Backoff::uniform(MIN_RECONNECT_DELAY, MAX_RECONNECT_DELAY);
        tokio::spawn(supervise_connection(worker, backoff));
        Self { config, queue: queue_sender, last_error: error_receiver }
    }

    /// Enqueues `request`. If the node is down or its queue is full, the request gets the default reply.
    pub(crate) fn send_request(&self, request: NodeRequest) {
        if self.last_error.borrow().is_none() {
            let _ = self.queue.try_send(request);
        }
    }

    /// Returns the reason that the node is down, or `None` if it is not.
    pub(crate) fn get_last_error(&self) -> Option<String> {
        self.last_error.borrow().clone()
    }
}

/// The task that owns the connection to one node.
struct NodeWorker {
    node_index: NodeIndex,
    config: NodeConfig,
    context: Arc<NodeContext>,
    queue: mpsc::Receiver<NodeRequest>,
    /// The requests that have been received from `queue` and not yet sent.
    batch: Vec<NodeRequest>,
    last_error: watch::Sender<Option<String>>,
}

struct NodeConnection {
    redis: MultiplexedConnection,
    run_id: String,
}

impl NodeWorker {
    /// Connects with RESP3, in which notifications and commands can share one connection.
    async fn open_connection(&self) -> RedisResult<MultiplexedConnection> {
        let connection_info = self.config.url.expose_secret().into_connection_info()?;
        let settings =
            connection_info.redis_settings().clone().set_protocol(ProtocolVersion::RESP3);
        let connection_info = connection_info.set_redis_settings(settings);
        let node_index = self.node_index;
        let context = self.context.clone();
        let handle_push = move |push: PushInfo| {
            if let [_, Value::BulkString(message)] = &push.data[..]
                && let Some(notification) = codec::decode_notification(message)
            {
                (context.on_notification)(node_index, notification);
            }
            Ok::<_, Infallible>(())
        };
        let connection_config = AsyncConnectionConfig::new()
            .set_response_timeout(Some(RESPONSE_TIMEOUT))
            .set_push_sender(handle_push);
        connect_to_server(connection_info, self.config.ca_bundle.as_deref(), connection_config)
            .await
    }

    /// Checks that the server is safe for locks and is not a duplicate, and returns its `run_id`.
    async fn check_server_config(
        &self,
        redis: &mut MultiplexedConnection,
    ) -> Result<String, NodeError> {
        let info: InfoDict = redis::cmd("INFO").query_async(redis).await?;
        let run_id = get_run_id(&info)?;
        self.context.run_ids.lock().register_node(self.node_index, &run_id)?;
        Ok(run_id)
    }
}

impl ConnectionHandler for NodeWorker {
    type Connection = NodeConnection;
    type Error = NodeError;

    async fn connect(&mut self) -> Result<NodeConnection, NodeError> {
        let mut redis = self.open_connection().await?;
        let run_id = self.check_server_config(&mut redis).await?;
        load_scripts(&mut redis, &codec::get_scripts()).await?;
        redis.subscribe(self.context.create_encoder(&run_id).format_notification_channel()).await?;
        Ok(NodeConnection { redis, run_id })
    }

    fn handle_connected(&mut self, _: ConnectionHealth) {
        self.last_error.send_replace(None);
    }

    async fn run_connection(&mut self, connection: NodeConnection) -> Result<(), NodeError> {
        run_batch_loop(self, connection).await
    }

    fn handle_error(&mut self, error: NodeError, _: ConnectionHealth) -> Recovery {
        self.last_error.send_replace(Some(error.to_string()));
        // Dropping a request sends its default reply.
        while self.queue.try_recv().is_ok() {}
        if self.queue.is_closed() {
            return Recovery::Stop;
        }
        self.context.run_ids.lock().unregister_node(self.node_index);
        Recovery::ReconnectAfterBackoff
    }
}

impl BatchProcessor for NodeWorker {
    const CHECK_SCHEDULE: CheckSchedule = CheckSchedule::AfterBatch(CONFIG_CHECK_INTERVAL);

    async fn check_server(&mut self, connection: &mut NodeConnection) -> Result<(), NodeError> {
        self.check_server_config(&mut connection.redis).await?;
        Ok(())
    }

    /// Sends the batch in one round trip. Control requests move ahead of lock operations. That is safe,
    /// because the protocol only ever requires a control request to precede a lock operation.
    async fn execute_batch(
        &mut self,
        connection: &mut NodeConnection,
    ) -> Result<BatchOutcome, NodeError> {
        if self.batch.is_empty() {
            return Ok(BatchOutcome::Empty);
        }
        let encoder = self.context.create_encoder(&connection.run_id);
        let mut pipeline = redis::pipe();
        let mut control_senders = Vec::new();
        let mut lock_requests = Vec::with_capacity(self.batch.len());
        for request in self.batch.drain(..) {
            match request {
                NodeRequest::Lock(operation, sender) => lock_requests.push((operation, sender)),
                NodeRequest::Control(control_request, sender) => {
                    pipeline.add_command(encoder.encode_control_request(control_request));
                    control_senders.push(sender);
                }
            }
        }
        if !lock_requests.is_empty() {
            let operations = lock_requests.iter().map(|(operation, _)| operation);
            pipeline.add_command(encoder.encode_lock_operations(operations));
        }

        let values =
            run_script_pipeline(&mut connection.redis, &pipeline, &codec::get_scripts()).await?;
        let mut results = values.into_iter().map(Value::extract_error);
        for (sender, result) in control_senders.iter_mut().zip(&mut results) {
            sender.reply = result?;
        }
        if let Some(value) = results.next().transpose()? {
            for ((_, sender), reply) in lock_requests.iter_mut().zip(codec::decode_replies(&value))
            {
                sender.reply = reply;
            }
        }
        Ok(BatchOutcome::Executed)
    }

    async fn wait_for_work(
        &mut self,
        _: &mut NodeConnection,
    ) -> Result<ControlFlow<()>, NodeError> {
        let request_count = self.queue.recv_many(&mut self.batch, MAX_BATCH_SIZE).await;
        Ok(if request_count > 0 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
    }
}
