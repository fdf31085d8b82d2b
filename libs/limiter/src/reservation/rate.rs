//! The reservation of tokens from a rate rule.

use std::sync::Arc;
use std::time::Duration;

use sluice_crds::Consistency;
use sluice_policy::Rate;
use tokio::time::Instant;

use super::counter_store::CounterStore;
use super::state::{ReservationOutcome, ReservationState, ReservationTarget};
use crate::algorithm::get_descriptor;
use crate::clock::Micros;
use crate::counter::{CounterStatus, Decision};
use crate::local_store::LocalRequest;
use crate::rule_state::{CounterLimit, CounterRequest, LocalState};
use crate::wait_queue::{QueueEntry, QueueId};

/// One request's tokens from one rate counter. Dropping it before it is committed refunds them.
pub(crate) struct RateReservation<'a> {
    target: ReservationTarget<'a>,
    outcome: ReservationOutcome,
    store: CounterStore<'a>,
    rate: &'a Arc<Rate>,
    max_wait_micros: Micros,
    is_irreversible: bool,
    /// Present while tokens are consumed that a rollback must refund.
    pending_refund: Option<Refund>,
    /// Present while the request must wait for its start time. Its tokens are never refunded: the queue
    /// gives the start time to another request instead.
    queue_entry: Option<QueueEntry<'a>>,
}

/// Where tokens were consumed, and in which refund epoch.
#[derive(Clone, Copy)]
enum Refund {
    Local(u64),
    Redis(u64),
}

impl<'a> RateReservation<'a> {
    pub(super) fn new(
        target: ReservationTarget<'a>,
        rate: &'a Arc<Rate>,
        max_wait: sluice_crds::Duration,
    ) -> Self {
        let can_queue = !target.local_state().wait_queues.is_full();
        let max_wait_micros = if can_queue { max_wait.as_millis() * 1000 } else { 0 };
        Self {
            target,
            outcome: ReservationOutcome::from_cost(&target),
            store: CounterStore::select(&target),
            rate,
            max_wait_micros,
            // Other requests may be given start times after this one's.
            is_irreversible: max_wait_micros > 0 || !(get_descriptor(rate).is_refundable)(rate),
            pending_refund: None,
            queue_entry: None,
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

    pub(super) fn is_irreversible(&self) -> bool {
        self.is_irreversible
    }

    pub fn is_queued(&self) -> bool {
        self.queue_entry.is_some()
    }

    pub fn take_queue_entry(&mut self) -> Option<QueueEntry<'a>> {
        self.queue_entry.take()
    }

    /// Rejects a pending, reversible reservation if its counter in this process has too few tokens. It
    /// consumes nothing.
    pub fn precheck_limit(&mut self) {
        if self.outcome.is_pending() && self.store.is_local() && !self.is_irreversible {
            self.reject_if_exceeded();
        }
    }

    pub(super) fn try_reserve(&mut self) {
        if self.max_wait_micros > 0 && self.target.is_enforced() {
            let deadline = Instant::now() + Duration::from_micros(self.max_wait_micros);
            let wait_queues = &self.target.local_state().wait_queues;
            self.queue_entry = wait_queues.try_reuse_start_time(self.get_queue_id(), deadline);
            if self.queue_entry.is_some() {
                let status = Some(CounterStatus::default());
                self.outcome = ReservationOutcome { state: ReservationState::Admitted, status };
                return;
            }
        }
        self.try_reserve_from_counter();
    }

    fn try_reserve_from_counter(&mut self) {
        match self.store {
            CounterStore::Redis(redis) => {
                let now = self.target.local_state().clock.now();
                if let Some(decision) = redis.try_consume_cached(&self.to_counter_request(), now) {
                    self.apply_decision(decision, Refund::Redis(decision.refund_epoch));
                }
            }
            CounterStore::Local | CounterStore::LocalShare { .. } => {
                if self.is_irreversible {
                    self.reject_if_exceeded();
                } else {
                    self.reserve_locally();
                }
            }
        }
    }

    fn reject_if_exceeded(&mut self) {
        let LocalState { store, clock, .. } = self.target.local_state();
        let request = self.to_local_request();
        let decision = store.lock_shard(request.counter_id).peek_decision(&request, clock.now());
        if !decision.is_admitted {
            self.outcome = ReservationOutcome::from_decision(decision, self.max_wait_micros);
        }
    }

    pub(super) fn reserve_locally(&mut self) {
        let LocalState { store, clock, .. } = self.target.local_state();
        let request = self.to_local_request();
        let decision = store.lock_shard(request.counter_id).try_consume(&request, clock.now());
        self.apply_decision(decision, Refund::Local(decision.refund_epoch));
    }

    pub(super) fn apply_redis_decision(&mut self, decision: Decision) {
        // If another counter rejected the request, this one consumed nothing, and stays pending.
        if decision.is_admitted || decision.status.wait_micros > self.max_wait_micros {
            self.apply_decision(decision, Refund::Redis(decision.refund_epoch));
        }
    }

    pub(super) fn apply_store_failure_policy(&mut self) {
        self.outcome.state = self.store.apply_failure_policy(&self.target);
        if self.outcome.is_pending() {
            self.try_reserve_from_counter();
        }
    }

    fn apply_decision(&mut self, decision: Decision, refund: Refund) {
        self.outcome = ReservationOutcome::from_decision(decision, self.max_wait_micros);
        if !decision.is_admitted {
            return;
        }
        if decision.status.wait_micros == 0 {
            self.pending_refund = Some(refund);
        } else if self.target.is_enforced() {
            let start_time = Instant::now() + Duration::from_micros(decision.status.wait_micros);
            let wait_queues = &self.target.local_state().wait_queues;
            self.queue_entry =
                Some(wait_queues.enqueue_with_start_time(self.get_queue_id(), start_time));
        }
    }

    pub(super) fn commit(&mut self) {
        self.pending_refund = None;
    }

    pub(super) fn rollback(&mut self) {
        self.refund_tokens();
        self.outcome = ReservationOutcome::from_cost(&self.target);
        self.queue_entry = None;
    }

    fn refund_tokens(&mut self) {
        match self.pending_refund.take() {
            Some(Refund::Local(refund_epoch)) => {
                let LocalState { store, clock, .. } = self.target.local_state();
                let request = self.to_local_request();
                store.lock_shard(request.counter_id).refund_tokens(
                    &request,
                    refund_epoch,
                    clock.now(),
                );
            }
            Some(Refund::Redis(refund_epoch)) => {
                if let Some(redis) = self.store.get_redis_handle() {
                    redis.refund_tokens(&self.to_counter_request(), refund_epoch);
                }
            }
            None => {}
        }
    }

    pub(super) fn to_counter_request(&self) -> CounterRequest<'a> {
        CounterRequest {
            rule: self.target.rule_state,
            key: self.target.key,
            limit: CounterLimit::Rate(self.rate),
            cost: self.target.cost,
            max_wait_micros: self.max_wait_micros,
            allows_cache: self.target.rule.policy.consistency == Consistency::Leased,
        }
    }

    fn to_local_request(&self) -> LocalRequest<'a> {
        LocalRequest {
            counter_id: self.target.get_counter_id(),
            rate: self.rate,
            cost: self.target.cost,
            max_wait_micros: self.max_wait_micros,
            pod_count: self.store.get_pod_count(),
        }
    }

    fn get_queue_id(&self) -> QueueId {
        QueueId::for_tokens(self.target.get_counter_id(), self.target.cost)
    }
}

impl Drop for RateReservation<'_> {
    fn drop(&mut self) {
        self.refund_tokens();
    }
}
