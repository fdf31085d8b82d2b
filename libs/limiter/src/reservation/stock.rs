//! The check of a `Stock` rule.

use sluice_policy::StockLimit;

use super::state::{ReservationOutcome, ReservationState, ReservationTarget};
use crate::counter::CounterStatus;
use crate::request::RejectionReason;
use crate::stock::{StockLevel, StockRequest};

/// The outcome of one `Stock` rule for one request.
///
/// The units themselves belong to the backend's reservation, which the caller commits or rolls back once
/// it knows the upstream's response.
pub(crate) struct StockCheck<'a> {
    target: ReservationTarget<'a>,
    outcome: ReservationOutcome,
    initial_units: u32,
}

impl<'a> StockCheck<'a> {
    pub(super) fn new(target: ReservationTarget<'a>, limit: StockLimit) -> Self {
        let outcome = ReservationOutcome { state: ReservationState::Deferred, status: None };
        Self { target, outcome, initial_units: limit.initial_units }
    }

    pub(super) fn target(&self) -> &ReservationTarget<'a> {
        &self.target
    }

    pub(super) fn outcome(&self) -> &ReservationOutcome {
        &self.outcome
    }

    pub fn to_stock_request(&self) -> StockRequest<'a> {
        let ReservationTarget { rule, rule_index, key, cost, .. } = self.target;
        let rule_name = &rule.policy.name;
        StockRequest { rule_index, rule_name, key, initial_units: self.initial_units, cost }
    }

    /// Admits or rejects, from the state that the backend reported for the counter.
    pub fn apply_level(&mut self, level: StockLevel) {
        let state = if level.is_sufficient {
            ReservationState::Admitted
        } else {
            ReservationState::Rejected(RejectionReason::OutOfStock)
        };
        let status = Some(CounterStatus::from_remaining(level.remaining));
        self.outcome = ReservationOutcome { state, status };
    }

    pub fn mark_backend_unavailable(&mut self) {
        self.outcome.state = ReservationState::Rejected(RejectionReason::StockUnavailable);
    }
}
