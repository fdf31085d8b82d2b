//! FIFO queues of the requests that wait for tokens or for a concurrency permit.
//!
//! A rate counter gives each queued request a start time. The times belong to the queue and not to the
//! requests: when a request is cancelled, those behind it move up, and the last time goes to the next
//! request that arrives. Refunding the tokens instead would let two pods assign the same start time.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::counter::CounterId;

/// The most waiters in all queues together. Beyond it, a request that would have to wait is rejected.
const MAX_WAITERS: usize = 10_000;
/// Beyond this many queues, the start times of cancelled requests are not kept for reuse.
const MAX_QUEUES: usize = 50_000;

/// Identifies one queue. A start time is valid for one cost only, so each cost has its own queue.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct QueueId {
    counter_id: CounterId,
    cost: u32,
}

impl QueueId {
    pub fn for_tokens(counter_id: CounterId, cost: u32) -> Self {
        Self { counter_id, cost }
    }

    /// Requests of any cost share one queue for permits.
    fn for_permits(counter_id: CounterId) -> Self {
        Self { counter_id, cost: 0 }
    }
}

type QueueMap = HashMap<QueueId, Arc<WaitQueue>>;

/// All the wait queues of one process.
#[derive(Default)]
pub(crate) struct WaitQueues {
    queues: Mutex<QueueMap>,
    waiter_count: AtomicUsize,
}

#[derive(Default)]
struct WaitQueue {
    /// Held by the first waiter. Tokio's mutex is fair, and removes a waiter that is dropped.
    head: tokio::sync::Mutex<()>,
    permit_released: Notify,
    /// In ascending order. A queue for tokens has at least as many start times as entries.
    start_times: Mutex<VecDeque<Instant>>,
}

/// One request's position in a queue. Dropping it leaves the queue.
pub(crate) struct QueueEntry<'a> {
    owner: &'a WaitQueues,
    queue_id: QueueId,
    queue: Arc<WaitQueue>,
}

impl WaitQueues {
    pub fn waiter_count(&self) -> usize {
        self.waiter_count.load(Ordering::Relaxed)
    }

    pub fn is_full(&self) -> bool {
        self.waiter_count() >= MAX_WAITERS
    }

    /// Enqueues a request with a `start_time` that the counter has just assigned.
    pub fn enqueue_with_start_time(
        &self,
        queue_id: QueueId,
        start_time: Instant,
    ) -> QueueEntry<'_> {
        let entry = self.add_entry(&mut self.queues.lock(), queue_id);
        let mut start_times = entry.queue.start_times.lock();
        let index = start_times.partition_point(|time| *time <= start_time);
        start_times.insert(index, start_time);
        drop(start_times);
        entry
    }

    /// Enqueues a request with the start time of a cancelled one, if that is no later than `deadline`.
    pub fn try_reuse_start_time(
        &self,
        queue_id: QueueId,
        deadline: Instant,
    ) -> Option<QueueEntry<'_>> {
        let mut queues = self.queues.lock();
        let queue = queues.get(&queue_id)?;
        queue.remove_expired_times();
        let start_time = *queue.start_times.lock().get(queue.count_entries())?;
        (start_time <= deadline).then(|| self.add_entry(&mut queues, queue_id))
    }

    pub fn enqueue_for_permit(&self, counter_id: CounterId) -> QueueEntry<'_> {
        self.add_entry(&mut self.queues.lock(), QueueId::for_permits(counter_id))
    }

    pub fn has_permit_waiters(&self, counter_id: CounterId) -> bool {
        self.waiter_count() > 0
            && self.queues.lock().contains_key(&QueueId::for_permits(counter_id))
    }

    pub fn notify_permit_released(&self, counter_id: CounterId) {
        if self.waiter_count() > 0
            && let Some(queue) = self.queues.lock().get(&QueueId::for_permits(counter_id))
        {
            queue.permit_released.notify_one();
        }
    }

    /// Removes the queues that have no entry and no start time to reuse.
    pub fn remove_idle_queues(&self) {
        self.queues.lock().retain(|_, queue| {
            queue.remove_expired_times();
            queue.count_entries() > 0 || !queue.start_times.lock().is_empty()
        });
    }

    fn add_entry(&self, queues: &mut QueueMap, queue_id: QueueId) -> QueueEntry<'_> {
        self.waiter_count.fetch_add(1, Ordering::Relaxed);
        QueueEntry { owner: self, queue_id, queue: queues.entry(queue_id).or_default().clone() }
    }
}

impl WaitQueue {
    /// Every strong reference except the map's belongs to a [`QueueEntry`].
    fn count_entries(self: &Arc<Self>) -> usize {
        Arc::strong_count(self) - 1
    }

    /// Removes the start times that passed while the queue had no entry to use them.
    fn remove_expired_times(self: &Arc<Self>) {
        let mut start_times = self.start_times.lock();
        let now = Instant::now();
        while self.count_entries() == 0 && start_times.pop_front_if(|time| *time < now).is_some() {}
    }
}

impl QueueEntry<'_> {
    /// Waits until this entry is first, and then until the queue's earliest start time.
    pub async fn wait_for_start_time(self) {
        let _head_guard = self.queue.head.lock().await;
        let start_time = self.queue.start_times.lock().front().copied();
        // A timer rounds up to a millisecond, so one timer for each request would cap the rate.
        if let Some(start_time) = start_time
            && start_time > Instant::now()
        {
            tokio::time::sleep_until(start_time).await;
        }
        self.queue.start_times.lock().pop_front();
    }

    /// Waits until this entry is first. The next entry waits until the returned guard is dropped.
    pub async fn wait_until_first(&self) -> impl Sized {
        self.queue.head.lock().await
    }

    /// Resolves when this pod has released a permit since this method last resolved.
    pub async fn wait_for_permit_release(&self) {
        self.queue.permit_released.notified().await;
    }
}

impl Drop for QueueEntry<'_> {
    fn drop(&mut self) {
        self.owner.waiter_count.fetch_sub(1, Ordering::Relaxed);
        let mut queues = self.owner.queues.lock();
        let is_last_entry = self.queue.count_entries() == 1;
        if is_last_entry && (self.queue.start_times.lock().is_empty() || queues.len() > MAX_QUEUES)
        {
            queues.remove(&self.queue_id);
        }
    }
}
