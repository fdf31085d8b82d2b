//! The reservation of a permit from a `Concurrency` rule.

use std::time::Duration;

use sluice_policy::ConcurrencyLimit;
use tokio::time::Instant;

use super::counter_store::CounterStore;
use super::state::{ReservationOutcome, ReservationState, ReservationTarget};
use crate::concurrency::{ConcurrencyPermit, InFlightReporter, PermitRequest};
use crate::counter::{CounterStatus, Decision};
use crate::redis_store::BatchReply;
use crate::request::RejectionReason;
use crate::rule_state::{CounterLimit, CounterRequest};

/// How often the first waiter for a `Global` permit checks whether another pod has released one.
const PERMIT_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// One request's permit from one concurrency counter. Dropping it before it is committed releases the permit.
pub(crate) struct ConcurrencyReservation<'a> {
    target: ReservationTarget<'a>,
    outcome: ReservationOutcome,
    store: CounterStore<'a>,
    max_in_flight: u32,
    /// How long the request may wait for a permit. Unlike tokens, a permit cannot be reserved in advance.
    permit_timeout: Duration,
    permit: Option<ConcurrencyPermit>,
}

impl<'a> ConcurrencyReservation<'a> {
    pub(super) fn new(
        target: ReservationTarget<'a>,
        limit: ConcurrencyLimit,
        max_wait: sluice_crds::Duration,
    ) -> Self {
        let can_queue = target.is_enforced() && !target.local_state().wait_queues.is_full();
        Self {
            target,
            outcome: ReservationOutcome::from_cost(&target),
            store: CounterStore::select(&target),
            max_in_flight: limit.max_in_flight,
            permit_timeout: if can_queue { max_wait.into() } else { Duration::ZERO },
            permit: None,
        }
    }

    pub(super) fn target(&self) -> &ReservationTarget<'a> {
        &self.target
    }

    pub(super) fn outcome(&self) -> &ReservationOutcome {
        &self.outcome
    }

    pub(super) fn is_counted_locally(&self) -> bool {
        self.store.is_local()
    }

    pub fn has_permit(&self) -> bool {
        self.permit.is_some()
    }

    pub fn has_wait_timeout(&self) -> bool {
        !self.permit_timeout.is_zero()
    }

    /// Returns whether the limit is exhausted, and the request may wait until it is not.
    pub fn can_wait_for_permit(&self) -> bool {
        let is_exhausted = matches!(
            self.outcome.state,
            ReservationState::Rejected(RejectionReason::LimitExceeded { .. })
        );
        is_exhausted && self.has_wait_timeout()
    }

    pub(super) fn try_reserve(&mut self) {
        // A request that can wait must not overtake those that are waiting.
        if self.has_wait_timeout() && self.has_waiters() {
            self.mark_exceeded();
        } else {
            self.try_reserve_from_counter();
        }
    }

    fn try_reserve_from_counter(&mut self) {
        match self.store {
            CounterStore::Redis(redis) => {
                // The cache never decides a permit, but must have the current limit before the call.
                let now = self.target.local_state().clock.now();
                redis.try_consume_cached(&self.to_counter_request(), now);
            }
            CounterStore::Local | CounterStore::LocalShare { .. } => self.reserve_locally(),
        }
    }

    pub(super) fn reserve_locally(&mut self) {
        let ReservationTarget { rule_state, key, cost, .. } = self.target;
        let request = PermitRequest {
            rule: rule_state.clone(),
            key,
            max_in_flight: self.max_in_flight,
            cost,
        };
        let redis = self.store.get_redis_handle();
        let (decision, permit) = request.try_acquire_locally(self.store.get_pod_count(), redis);
        self.permit = permit;
        // The permit is reported to Redis after the reconnect.
        if let Some(redis) = redis {
            redis.schedule_report(&self.to_counter_request());
        }
        self.outcome = ReservationOutcome::from_decision(decision, 0);
    }

    pub(super) fn apply_redis_decision(
        &mut self,
        decision: Decision,
        permits: &mut impl Iterator<Item = ConcurrencyPermit>,
    ) {
        // If another counter rejected the request, this one acquired nothing, and stays pending.
        if decision.is_admitted || decision.status.wait_micros > 0 {
            self.permit = permits.next();
            self.outcome = ReservationOutcome::from_decision(decision, 0);
        }
    }

    pub(super) fn apply_store_failure_policy(&mut self) {
        self.outcome.state = self.store.apply_failure_policy(&self.target);
        if self.outcome.is_pending() {
            self.reserve_locally();
        }
    }

    /// Acquires a permit in FIFO order. Returns false if the reservation is rejected, as it is when the
    /// timeout elapses.
    pub async fn wait_for_permit(&mut self) -> bool {
        let deadline = Instant::now() + self.permit_timeout;
        if !self.has_waiters() && self.retry_reserve().await {
            return true;
        }
        let wait_queues = &self.target.local_state().wait_queues;
        let queue_entry = wait_queues.enqueue_for_permit(self.target.get_counter_id());
        let acquire_permit = async {
            let _head_guard = queue_entry.wait_until_first().await;
            while !self.retry_reserve().await {
                let permit_released = queue_entry.wait_for_permit_release();
                let _ = tokio::time::timeout(PERMIT_POLL_INTERVAL, permit_released).await;
            }
        };
        let is_timed_out = tokio::time::timeout_at(deadline, acquire_permit).await.is_err();
        if is_timed_out && !self.outcome.is_rejected() {
            self.mark_exceeded();
        }
        !self.outcome.is_rejected()
    }

    /// Decides this reservation again, on its own. Returns false if it is rejected.
    async fn retry_reserve(&mut self) -> bool {
        self.outcome.state = ReservationState::Pending;
        self.try_reserve_from_counter();
        if let CounterStore::Redis(redis) = self.store {
            match redis.enqueue_request(std::iter::once(self.to_counter_request())).await {
                Ok(BatchReply { decisions, permits }) => {
                    self.apply_redis_decision(decisions[0], &mut permits.into_iter());
                }
                Err(_) => self.apply_store_failure_policy(),
            }
        }
        !self.outcome.is_rejected()
    }

    fn has_waiters(&self) -> bool {
        self.target.local_state().wait_queues.has_permit_waiters(self.target.get_counter_id())
    }

    fn mark_exceeded(&mut self) {
        let reason = RejectionReason::LimitExceeded { retry_after_micros: 0 };
        self.outcome = ReservationOutcome {
            state: ReservationState::Rejected(reason),
            status: Some(CounterStatus::from_remaining(0)),
        };
    }

    /// Transfers the permit to the caller, who holds it until the response has ended.
    pub(super) fn commit(&mut self) -> Option<ConcurrencyPermit> {
        self.permit.take()
    }

    pub fn rollback(&mut self) {
        self.outcome = ReservationOutcome::from_cost(&self.target);
        self.permit = None;
    }

    pub(super) fn to_counter_request(&self) -> CounterRequest<'a> {
        CounterRequest {
            rule: self.target.rule_state,
            key: self.target.key,
            limit: CounterLimit::Concurrency { max_in_flight: self.max_in_flight },
            cost: self.target.cost,
            max_wait_micros: 0,
            allows_cache: false,
        }
    }
}
