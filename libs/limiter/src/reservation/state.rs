//! The data that every kind of reservation has: what it is for, and how it was decided.

use std::sync::Arc;

use sluice_policy::request::KeyDigest;

use crate::clock::Micros;
use crate::counter::{CounterId, CounterStatus, Decision};
use crate::request::{AppliedRule, LimitRequest, RejectionReason};
use crate::rule_state::{LocalState, RuleState};

/// The rule, key and cost of a reservation.
#[derive(Clone, Copy)]
pub(crate) struct ReservationTarget<'a> {
    pub rule: AppliedRule<'a>,
    pub rule_index: usize,
    pub rule_state: &'a Arc<RuleState>,
    pub key: KeyDigest,
    pub cost: u32,
}

impl<'a> ReservationTarget<'a> {
    pub fn new(request: &LimitRequest<'a>) -> Self {
        let LimitRequest { rule_set, rule_index, key, cost, .. } = *request;
        let policy = &rule_set.policy().rules[rule_index];
        let rule = AppliedRule { rule_set, policy, limit: policy.get_limit(key) };
        Self { rule, rule_index, rule_state: rule_set.get_rule_state(rule_index), key, cost }
    }

    pub fn get_counter_id(&self) -> CounterId {
        CounterId { rule_id: self.rule_state.id, key: self.key }
    }

    pub fn is_enforced(&self) -> bool {
        self.rule.rule_set.is_enforced()
    }

    pub fn local_state(&self) -> &'a LocalState {
        &self.rule_state.local_state
    }
}

/// How far a reservation has been decided.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ReservationState {
    Pending,
    /// It is for stock, which is decided after all other reservations.
    Deferred,
    Admitted,
    Rejected(RejectionReason),
}

/// The state of a reservation, and the status of its counter if that was read.
#[derive(Clone, Copy)]
pub(crate) struct ReservationOutcome {
    pub state: ReservationState,
    pub status: Option<CounterStatus>,
}

impl ReservationOutcome {
    const PENDING: Self = Self { state: ReservationState::Pending, status: None };

    /// Returns the first outcome of a rate or concurrency reservation.
    pub fn from_cost(target: &ReservationTarget<'_>) -> Self {
        if target.cost > target.rule.limit.max_cost() {
            let state = ReservationState::Rejected(RejectionReason::CostExceedsCapacity);
            Self { state, status: None }
        } else {
            Self::PENDING
        }
    }

    /// Returns the outcome of a counter's `decision` on a request that could wait `max_wait_micros`.
    pub fn from_decision(decision: Decision, max_wait_micros: Micros) -> Self {
        let state = if decision.is_admitted {
            ReservationState::Admitted
        } else {
            let retry_after_micros = decision.status.wait_micros.saturating_sub(max_wait_micros);
            ReservationState::Rejected(RejectionReason::LimitExceeded { retry_after_micros })
        };
        Self { state, status: Some(decision.status) }
    }

    pub fn is_pending(&self) -> bool {
        matches!(self.state, ReservationState::Pending)
    }

    pub fn is_rejected(&self) -> bool {
        matches!(self.state, ReservationState::Rejected(_))
    }
}
