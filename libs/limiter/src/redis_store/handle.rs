//! The state that request tasks share with the `BatchWorker`: the lease cache with its pending requests,
//! and the last connection error.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::batch::{BatchRequest, BatchResponse};
use super::lease_cache::LeaseCache;
use crate::clock::{Clock, Micros};
use crate::concurrency::{ConcurrencyPermit, InFlightReporter, PermitRequest};
use crate::counter::Decision;
use crate::rule_state::CounterRequest;

/// Pod ids are below this bound, so that a Lua number represents them exactly.
const POD_ID_BOUND: u64 = 1 << 53;

/// The interface of a Redis store to request tasks and to its worker.
pub(crate) struct RedisStoreHandle {
    state: Mutex<SharedState>,
    work_available: Notify,
}

struct SharedState {
    cache: LeaseCache<PendingRequest>,
    /// Why Redis cannot be used. While it is set, the circuit breaker is open.
    last_error: Option<String>,
}

/// A request that waits for a decision from Redis.
pub(super) struct PendingRequest {
    reply_sender: oneshot::Sender<BatchReply>,
    /// Acquired as soon as the request is admitted, so that the next batch reports them as in flight.
    permit_requests: Vec<PermitRequest>,
}

/// The decisions of Redis on one request.
pub(crate) struct BatchReply {
    /// One for each counter, in the order of the request.
    pub decisions: Vec<Decision>,
    /// If the request was admitted, one for each concurrency counter, in the same order.
    pub permits: Vec<ConcurrencyPermit>,
}

/// The result of [`RedisStoreHandle::take_batches`].
pub(super) struct PendingWork {
    pub batches: Vec<BatchRequest<PendingRequest>>,
    /// How soon the cache needs maintenance again, unless it is empty.
    pub maintenance_delay: Option<Micros>,
}

/// The methods for request tasks.
impl RedisStoreHandle {
    /// Decides `request` from a token lease or a cached rejection, if one applies.
    pub fn try_consume_cached(
        &self,
        request: &CounterRequest<'_>,
        now: Micros,
    ) -> Option<Decision> {
        self.update_state(|state| state.cache.try_consume_cached(request, now))
    }

    /// Enqueues one request, which Redis admits for all of `counter_requests` or for none. The receiver
    /// fails if Redis is unavailable.
    pub fn enqueue_request<'a>(
        &self,
        counter_requests: impl Iterator<Item = CounterRequest<'a>> + Clone,
    ) -> oneshot::Receiver<BatchReply> {
        let permit_requests = counter_requests
            .clone()
            .filter_map(|request| PermitRequest::from_counter_request(&request))
            .collect();
        let (reply_sender, reply_receiver) = oneshot::channel();
        self.update_state(|state| {
            if state.last_error.is_none() {
                let pending_request = PendingRequest { reply_sender, permit_requests };
                state.cache.enqueue_request(counter_requests, pending_request);
            }
        });
        reply_receiver
    }

    /// Returns the tokens that `request` consumed in `refund_epoch`.
    pub fn refund_tokens(&self, request: &CounterRequest<'_>, refund_epoch: u64) {
        self.update_state(|state| state.cache.refund_tokens(request, refund_epoch));
    }

    /// Returns why Redis cannot be used, if it cannot.
    pub fn get_last_error(&self) -> Option<String> {
        self.state.lock().last_error.clone()
    }

    /// Applies `update`, and wakes the worker if that created the first pending work.
    fn update_state<T>(&self, update: impl FnOnce(&mut SharedState) -> T) -> T {
        let mut state = self.state.lock();
        let had_pending_work = state.cache.has_pending_work();
        let result = update(&mut state);
        if !had_pending_work && state.cache.has_pending_work() {
            self.work_available.notify_one();
        }
        result
    }
}

impl InFlightReporter for RedisStoreHandle {
    fn schedule_report(&self, request: &CounterRequest<'_>) {
        self.update_state(|state| state.cache.schedule_update(request));
    }
}

/// The methods for the worker. Those that take a clock read it while they hold the mutex.
impl RedisStoreHandle {
    pub(super) fn new() -> Self {
        let cache = LeaseCache::new(fastrand::u64(..POD_ID_BOUND));
        let state = SharedState { cache, last_error: None };
        Self { state: Mutex::new(state), work_available: Notify::new() }
    }

    pub(super) fn has_pending_work(&self) -> bool {
        self.state.lock().cache.has_pending_work()
    }

    pub(super) async fn wait_for_work(&self) {
        self.work_available.notified().await;
    }

    /// Runs the cache's maintenance, and takes the next batches.
    pub(super) fn take_batches(&self, is_split_by_hash_slot: bool, clock: Clock) -> PendingWork {
        let cache = &mut self.state.lock().cache;
        let now = clock.now();
        let maintenance_delay = cache.run_maintenance(now);
        PendingWork { batches: cache.take_batches(is_split_by_hash_slot, now), maintenance_delay }
    }

    /// Applies `response` to the cache, and replies to the requests of `batch`. With no response, their
    /// receivers fail.
    pub(super) fn complete_batch(
        self: &Arc<Self>,
        batch: BatchRequest<PendingRequest>,
        response: Option<BatchResponse>,
        clock: Clock,
    ) {
        // The mutex is released before any permit exists, since dropping a permit locks it.
        let decided_requests = self.state.lock().cache.complete_batch(batch, response, clock.now());
        for (PendingRequest { reply_sender, permit_requests }, decisions) in decided_requests {
            let permits = if decisions[0].is_admitted {
                permit_requests
                    .into_iter()
                    .map(|request| request.into_permit(self.clone()))
                    .collect()
            } else {
                Vec::new()
            };
            // If the request was cancelled, the reply is dropped here, which releases its permits.
            let _ = reply_sender.send(BatchReply { decisions, permits });
        }
    }

    /// Closes the circuit breaker.
    pub(super) fn clear_error(&self) {
        self.state.lock().last_error = None;
    }

    /// Opens the circuit breaker, and fails every pending request.
    pub(super) fn fail_pending_requests(&self, error: String, clock: Clock) {
        let SharedState { cache, last_error } = &mut *self.state.lock();
        *last_error = Some(error);
        let now = clock.now();
        cache.run_maintenance(now);
        while cache.has_pending_work() {
            for batch in cache.take_batches(false, now) {
                cache.complete_batch(batch, None, now);
            }
        }
    }
}
