//! Queues this client's callers that wait for locks, in the order of their enqueue timestamps.
//!
//! The nodes store only the head of each queue: its first waiter and its first writer. They notify the
//! client when that waiter can acquire the lock. The entry on the nodes has a short TTL, so a client that
//! crashes delays the others only briefly. Safety does not depend on the order.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};

use crate::codec::WakeNotification;
use crate::node_pool::NodePool;
use crate::protocol::quorum::{NodeIndex, NodeMask, QuorumConfig};
use crate::protocol::{Access, LockAttemptId, LockCommand, LockKey, QueueHead, Round};

/// The limit on waiters in all queues of one client.
pub(crate) const MAX_WAITERS: usize = 10_000;
/// Each renewal of a queue entry also makes the nodes detect a holder whose lease has expired.
const ENTRY_RENEWAL_INTERVAL: Duration = Duration::from_millis(250);
const ENTRY_TTL: Duration = Duration::from_secs(1);

/// The wait queues of one client, one for each lock that has waiters.
pub(crate) struct WaitQueues {
    node_pool: watch::Receiver<Arc<NodePool>>,
    state: Mutex<QueueState>,
}

#[derive(Default)]
struct QueueState {
    queues: HashMap<LockKey, WaitQueue>,
    waiter_count: usize,
}

#[derive(Default)]
struct WaitQueue {
    /// The waiters, by enqueue timestamp.
    waiters: BTreeMap<u64, Waiter>,
    /// The enqueue timestamps of the waiters for exclusive access.
    writers: BTreeSet<u64>,
    /// The nodes that have sent a notification. An attempt before a quorum has would split the vote.
    notifying_nodes: NodeMask,
}

impl WaitQueue {
    fn get_head(&self) -> QueueHead {
        QueueHead {
            first_enqueued_at: self.waiters.keys().next().copied(),
            writer_enqueued_at: self.writers.first().copied(),
        }
    }

    fn get_first_access(&self) -> Option<Access> {
        self.waiters.values().next().map(|waiter| waiter.access)
    }
}

struct Waiter {
    access: Access,
    /// Wakes the waiter, with a free slot if one is known.
    wake_sender: mpsc::Sender<Option<u16>>,
}

/// One caller's entry in a wait queue. Dropping the entry removes it from the queue.
pub(crate) struct QueueEntry<'a> {
    wait_queues: &'a WaitQueues,
    key: LockKey,
    enqueued_at: u64,
    wake_receiver: mpsc::Receiver<Option<u16>>,
}

impl WaitQueues {
    pub(crate) fn new(node_pool: watch::Receiver<Arc<NodePool>>) -> Self {
        Self { node_pool, state: Mutex::default() }
    }

    pub(crate) fn has_waiters(&self, key: LockKey) -> bool {
        self.state.lock().queues.contains_key(&key)
    }

    pub(crate) fn count_waiters(&self) -> usize {
        self.state.lock().waiter_count
    }

    /// Adds a waiter, or returns `None` if there are [`MAX_WAITERS`]. `enqueued_at` must be unique.
    pub(crate) fn enqueue_waiter(
        &self,
        key: LockKey,
        access: Access,
        enqueued_at: u64,
    ) -> Option<QueueEntry<'_>> {
        let mut state = self.state.lock();
        if state.waiter_count >= MAX_WAITERS {
            return None;
        }
        state.waiter_count += 1;
        let (wake_sender, wake_receiver) = mpsc::channel(1);
        let queue = state.queues.entry(key).or_default();
        let previous_head = queue.get_head();
        queue.waiters.insert(enqueued_at, Waiter { access, wake_sender });
        if access != Access::Shared {
            queue.writers.insert(enqueued_at);
        }
        if queue.get_head() != previous_head {
            self.publish_queue_head(key, queue, access);
        }
        Some(QueueEntry { wait_queues: self, key, enqueued_at, wake_receiver })
    }

    /// Records a node's notification. Once a quorum has notified, wakes one waiter for each free slot, as
    /// long as the waiters have the same access mode as the first.
    pub(crate) fn handle_notification(
        &self,
        node_index: NodeIndex,
        notification: WakeNotification,
    ) {
        let mut state = self.state.lock();
        let Some(queue) = state.queues.get_mut(&notification.key) else { return };
        queue.notifying_nodes.insert(node_index);
        let quorum = self.node_pool.borrow().quorum;
        if !quorum.is_some_and(|quorum| quorum.is_quorum(queue.notifying_nodes)) {
            return;
        }
        queue.notifying_nodes = NodeMask::default();
        let first_access = queue.get_first_access();
        let mut free_slot = Some(notification.free_slot);
        for waiter in queue.waiters.values().take(notification.free_slot_count) {
            if Some(waiter.access) != first_access {
                break;
            }
            let _ = waiter.wake_sender.try_send(free_slot.take());
        }
    }

    /// Renews this client's entries on the nodes, until the task is aborted.
    pub(crate) async fn renew_queue_entries(self: Arc<Self>) {
        loop {
            tokio::time::sleep(ENTRY_RENEWAL_INTERVAL).await;
            for (key, queue) in &self.state.lock().queues {
                self.publish_queue_head(*key, queue, Access::Shared);
            }
        }
    }

    /// Sends the head of `queue` to the nodes. The nodes need the lock's permit count even if `queue` is
    /// empty, and then get it from `fallback_access`.
    fn publish_queue_head(&self, key: LockKey, queue: &WaitQueue, fallback_access: Access) {
        let node_pool = self.node_pool.borrow();
        let access = queue.get_first_access().unwrap_or(fallback_access);
        let round = Round {
            command: LockCommand::Wait { ttl: ENTRY_TTL, head: queue.get_head() },
            nodes: node_pool.quorum.map_or_default(QuorumConfig::get_all_nodes),
        };
        node_pool.send_without_reply(LockAttemptId { key, id: 0, access, slot: 0 }, round);
    }
}

impl QueueEntry<'_> {
    /// Waits until an attempt is likely to succeed. Returns a free slot, if the nodes reported one for
    /// this waiter.
    pub(crate) async fn wait_for_notification(&mut self) -> Option<u16> {
        self.wake_receiver.recv().await.flatten()
    }
}

impl Drop for QueueEntry<'_> {
    fn drop(&mut self) {
        let mut state = self.wait_queues.state.lock();
        state.waiter_count -= 1;
        let queue = state.queues.get_mut(&self.key).expect("a queue outlives its entries");
        let previous_head = queue.get_head();
        let waiter = queue.waiters.remove(&self.enqueued_at).expect("the entry is in its queue");
        queue.writers.remove(&self.enqueued_at);
        if queue.get_head() != previous_head {
            queue.notifying_nodes = NodeMask::default();
            self.wait_queues.publish_queue_head(self.key, queue, waiter.access);
        }
        if queue.waiters.is_empty() {
            state.queues.remove(&self.key);
        }
    }
}
