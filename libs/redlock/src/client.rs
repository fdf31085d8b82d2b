//! Acquires locks: retries split votes, tries other semaphore slots, and waits in the queue.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use crate::config::Config;
use crate::health::Health;
use crate::lease::{Grant, Lease};
use crate::node::NodeContext;
use crate::node_poller::NodePoller;
use crate::node_pool::NodePool;
use crate::protocol::acquire::{AcquireFailure, AcquireOperation, AcquireResult};
use crate::protocol::node_recovery::MAX_TOKEN_LEAD_MICROS;
use crate::protocol::{Access, LockAttemptId, LockCommand, LockKey, Round};
use crate::wait_queue::{MAX_WAITERS, WaitQueues};

/// The maximum delay before each retry after a split vote. Only a request with no `wait_timeout` retries
/// this way. For other requests, the wait queue resolves the split.
const SPLIT_RETRY_DELAYS_MILLIS: [u64; 5] = [2, 4, 8, 16, 32];
/// The maximum number of attempts in one call. Unless the nodes disagree, an attempt at a free slot fails only
/// because another caller acquired that slot.
const MAX_ATTEMPTS: usize = 64;

/// The parameters of [`Client::acquire`].
#[derive(Clone, Copy, Debug)]
pub struct AcquireRequest {
    /// The lock to acquire.
    pub key: LockKey,
    /// The mode in which to hold the lock.
    pub access: Access,
    /// The duration of the lease. It is capped at [`Config::max_ttl`].
    pub ttl: Duration,
    /// The maximum time to wait for the lock or for a quorum.
    pub wait_timeout: Duration,
}

/// The reason that a lock was not acquired.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AcquireError {
    /// Another caller holds the lock or has waited longer.
    #[error("the lock is held")]
    Busy,
    /// Too few nodes can vote. [`Client::get_health`] has the reason for each node.
    #[error("a majority of the nodes cannot vote")]
    NoQuorum,
    /// The caller would have to wait, and the wait queues are full.
    #[error("the limit of {MAX_WAITERS} waiting callers is reached")]
    TooManyWaiters,
}

/// A client for all locks with one key prefix.
pub struct Client {
    config: watch::Sender<Config>,
    node_pool: watch::Receiver<Arc<NodePool>>,
    health: watch::Receiver<Health>,
    wait_queues: Arc<WaitQueues>,
    next_attempt_id: AtomicU64,
    last_enqueued_at: AtomicU64,
    /// The highest token granted to this client. A proposal above it usually avoids the second round.
    last_token: AtomicU64,
    _tasks: [AbortOnDropHandle<()>; 2],
}

/// The parameters of one attempt, in addition to the `AcquireRequest`.
#[derive(Clone, Copy)]
struct AttemptParameters {
    enqueued_at: u64,
    /// The semaphore slot to try. `None` selects a random slot.
    preferred_slot: Option<u16>,
    proposed_token: u64,
}

/// The result of a successful attempt.
struct AcquiredLease {
    lease: Lease,
    /// No earlier conflicting grant has a larger token than this.
    token_floor: u64,
}

impl Client {
    /// Creates a client that connects in the background. Must be called inside a Tokio runtime.
    ///
    /// Every Redis key and channel starts with `key_prefix`. Clients with the same prefix share locks.
    pub fn spawn(key_prefix: String, config: Config) -> Self {
        // Attempt ids count up from the client id, and must stay within Lua's 53 bits.
        let client_id = Uuid::new_v4().as_u64_pair().1 % (1 << 52) + 1;
        let config = watch::Sender::new(config);
        let (node_pool_sender, node_pool) = watch::channel(Arc::default());
        let (health_sender, health) = watch::channel(Health::default());
        let wait_queues = Arc::new(WaitQueues::new(node_pool.clone()));

        let weak_wait_queues = Arc::downgrade(&wait_queues);
        let on_notification = Box::new(move |node_index, notification| {
            if let Some(wait_queues) = weak_wait_queues.upgrade() {
                wait_queues.handle_notification(node_index, notification);
            }
        });
        let context =
            NodeContext { key_prefix, client_id, on_notification, run_ids: Mutex::default() };
        let poller = NodePoller::new(context, config.subscribe(), node_pool_sender, health_sender);
        let tasks =
            [tokio::spawn(poller.run()), tokio::spawn(wait_queues.clone().renew_queue_entries())];
        Self {
            config,
            node_pool,
            health,
            wait_queues,
            next_attempt_id: AtomicU64::new(client_id),
            last_enqueued_at: AtomicU64::new(0),
            last_token: AtomicU64::new(0),
            _tasks: tasks.map(AbortOnDropHandle::new),
        }
    }

    /// Applies new settings. [`Config::is_unused`] never changes back to true.
    ///
    /// New `nodes` take over after every running client has been configured with them, and each lease
    /// moves to them when it is renewed. The old nodes are required until [`Health::is_settled`].
    pub fn reconfigure(&self, config: Config) {
        self.config.send_if_modified(|current_config| {
            let is_modified = *current_config != config;
            *current_config = config;
            is_modified
        });
    }

    /// Returns the health of the nodes.
    pub fn get_health(&self) -> Health {
        let mut health = self.health.borrow().clone();
        let config = self.config.borrow();
        // The last poll may precede the last change of `nodes`.
        let is_polled = |address: String| health.nodes.iter().any(|node| node.address == address);
        health.is_settled &= health.nodes.len() == config.nodes.len()
            && config.nodes.iter().all(|node| is_polled(node.get_address()));
        health
    }

    /// Returns the number of callers that are waiting for any lock.
    pub fn count_waiters(&self) -> usize {
        self.wait_queues.count_waiters()
    }

    /// Acquires a lock. Waiting callers are served in the order of their calls, by the wall clocks of
    /// their machines. Dropping the future releases whatever it had acquired.
    pub async fn acquire(&self, request: AcquireRequest) -> Result<Lease, AcquireError> {
        let deadline = Instant::now() + request.wait_timeout;
        let enqueued_at = self.create_queue_timestamp();
        self.wait_for_first_poll().await;
        if !self.wait_queues.has_waiters(request.key) {
            let result = self.try_acquire(request, enqueued_at, None).await;
            if result.is_ok() || request.wait_timeout.is_zero() {
                return result;
            }
        }
        if !request.wait_timeout.is_zero() {
            let mut queue_entry = self
                .wait_queues
                .enqueue_waiter(request.key, request.access, enqueued_at)
                .ok_or(AcquireError::TooManyWaiters)?;
            while Instant::now() < deadline
                && let Ok(free_slot) =
                    timeout_at(deadline, queue_entry.wait_for_notification()).await
            {
                if let Ok(lease) = self.try_acquire(request, enqueued_at, free_slot).await {
                    return Ok(lease);
                }
            }
        }
        let has_quorum = self.health.borrow().has_quorum;
        Err(if has_quorum { AcquireError::Busy } else { AcquireError::NoQuorum })
    }

    /// Returns the time by the nodes' clocks, in microseconds since the Unix epoch, or `None` if no node
    /// has replied to a poll yet.
    pub fn get_node_time_micros(&self) -> Option<u64> {
        let sample = self.node_pool.borrow().clock_sample?;
        Some(
            sample.node_time_micros
                + u64::try_from(sample.sampled_at.elapsed().as_micros()).ok()?,
        )
    }

    /// Reserves a range of [`Self::get_node_time_micros`] that overlaps no other range for `key`. The
    /// range ends about half a second from now. It may be short or empty if another call came first.
    ///
    /// The range is the gap between two consecutive tokens of a lock, so it stays exclusive without a lease.
    pub async fn reserve_time_range(&self, key: LockKey) -> Result<Range<u64>, AcquireError> {
        self.wait_for_first_poll().await;
        let node_time_micros = self.get_node_time_micros().ok_or(AcquireError::NoQuorum)?;
        let request = AcquireRequest {
            key,
            access: Access::Exclusive { permits: 1 },
            ttl: Duration::from_secs(1),
            wait_timeout: Duration::ZERO,
        };
        let parameters = AttemptParameters {
            enqueued_at: self.create_queue_timestamp(),
            preferred_slot: None,
            proposed_token: node_time_micros + MAX_TOKEN_LEAD_MICROS / 2,
        };
        match self.run_attempt(request, parameters).await {
            Ok(AcquiredLease { mut lease, token_floor }) => {
                let _ = lease.release().await;
                Ok(token_floor + 1..lease.token() + 1)
            }
            Err(AcquireFailure::NoQuorum) => Err(AcquireError::NoQuorum),
            Err(AcquireFailure::Busy { .. } | AcquireFailure::SplitVote) => Err(AcquireError::Busy),
        }
    }

    /// Waits until the nodes have been polled once. A new client may have to initialize them first.
    async fn wait_for_first_poll(&self) {
        if !self.health.borrow().is_polled {
            let _ = self.health.clone().wait_for(|health| health.is_polled).await;
        }
    }

    /// Acquires the lock if it is free, without joining the wait queue.
    async fn try_acquire(
        &self,
        request: AcquireRequest,
        enqueued_at: u64,
        mut preferred_slot: Option<u16>,
    ) -> Result<Lease, AcquireError> {
        let retry_delays: &[u64] =
            if request.wait_timeout.is_zero() { &SPLIT_RETRY_DELAYS_MILLIS } else { &[] };
        let mut retry_delays = retry_delays.iter();
        for _ in 0..MAX_ATTEMPTS {
            let proposed_token = get_wall_clock_micros().max(self.last_token.load(Relaxed) + 1);
            let parameters = AttemptParameters { enqueued_at, preferred_slot, proposed_token };
            preferred_slot = match self.run_attempt(request, parameters).await {
                Ok(AcquiredLease { lease, .. }) => {
                    self.last_token.fetch_max(lease.token(), Relaxed);
                    return Ok(lease);
                }
                Err(AcquireFailure::Busy { free_slot: Some(free_slot) }) => Some(free_slot),
                Err(AcquireFailure::SplitVote) if let Some(&max_delay) = retry_delays.next() => {
                    sleep(Duration::from_millis(fastrand::u64(0..=max_delay))).await;
                    None
                }
                Err(AcquireFailure::Busy { free_slot: None } | AcquireFailure::SplitVote) => break,
                Err(AcquireFailure::NoQuorum) => return Err(AcquireError::NoQuorum),
            };
        }
        Err(AcquireError::Busy)
    }

    /// Runs one quorum vote for one slot.
    async fn run_attempt(
        &self,
        request: AcquireRequest,
        parameters: AttemptParameters,
    ) -> Result<AcquiredLease, AcquireFailure> {
        let node_pool = self.node_pool.borrow().clone();
        let quorum = node_pool.quorum.ok_or(AcquireFailure::NoQuorum)?;
        let slot_count = request.access.get_slot_count();
        let valid_slot = parameters.preferred_slot.filter(|slot| *slot < slot_count);
        let attempt = LockAttemptId {
            key: request.key,
            id: self.next_attempt_id.fetch_add(1, Relaxed),
            access: request.access,
            slot: valid_slot.unwrap_or_else(|| fastrand::u16(..slot_count)),
        };
        let requested_at = Instant::now();
        let ttl = request.ttl.min(node_pool.max_ttl);

        let mut release_guard = ReleaseOnDrop { node_pool: &node_pool, attempt: Some(attempt) };
        let operation =
            AcquireOperation::new(quorum, ttl, parameters.enqueued_at, parameters.proposed_token);
        let (token, token_floor) = match node_pool.run_operation(attempt, operation).await {
            AcquireResult::Acquired { token, token_floor } => (token, token_floor),
            AcquireResult::Failed(failure) => return Err(failure),
        };
        let grant = Grant { attempt, token, quorum, requested_at, ttl };
        let lease = Lease::new(self.node_pool.clone(), grant);
        if lease.get_remaining_validity().is_none() {
            return Err(AcquireFailure::NoQuorum);
        }
        release_guard.attempt = None;
        Ok(AcquiredLease { lease, token_floor })
    }

    /// Returns the wall clock in microseconds, increased if necessary to be unique in this client.
    fn create_queue_timestamp(&self) -> u64 {
        let now = get_wall_clock_micros();
        let get_next_timestamp = |last_timestamp: u64| now.max(last_timestamp + 1);
        get_next_timestamp(self.last_enqueued_at.update(Relaxed, Relaxed, get_next_timestamp))
    }
}

/// Releases an attempt on every node when it is dropped, unless the caller received a lease for it.
struct ReleaseOnDrop<'a> {
    node_pool: &'a NodePool,
    attempt: Option<LockAttemptId>,
}

impl Drop for ReleaseOnDrop<'_> {
    fn drop(&mut self) {
        if let Some(attempt) = self.attempt {
            let nodes = self.node_pool.get_all_nodes();
            self.node_pool
                .send_without_reply(attempt, Round { command: LockCommand::Release, nodes });
        }
    }
}

fn get_wall_clock_micros() -> u64 {
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    u64::try_from(since_epoch.as_micros()).unwrap_or(0)
}
