//! One rule's reservation for one request.
//!
//! There are three kinds, each of which alone changes its own state. Dropping a reservation that was not
//! committed rolls it back, so a rejection by another rule and a cancelled request are handled alike.
//! `admission` decides the order in which the reservations of a request are made.

mod concurrency;
mod counter_store;
mod rate;
mod state;
mod stock;

pub(crate) use concurrency::ConcurrencyReservation;
pub(crate) use rate::RateReservation;
use sluice_policy::Limit;
use state::{ReservationOutcome, ReservationState, ReservationTarget};
pub(crate) use stock::StockCheck;

use crate::concurrency::ConcurrencyPermit;
use crate::counter::Decision;
use crate::request::{LimitRejection, LimitRequest, RuleStatus};
use crate::rule_set::RuleSet;
use crate::rule_state::CounterRequest;

/// A reservation of any kind.
pub(crate) enum Reservation<'a> {
    Rate(RateReservation<'a>),
    Concurrency(ConcurrencyReservation<'a>),
    Stock(StockCheck<'a>),
}

/// Construction, and the state that all kinds have.
impl<'a> Reservation<'a> {
    pub fn new(request: &LimitRequest<'a>) -> Self {
        let target = ReservationTarget::new(request);
        match target.rule.limit {
            Limit::Rate(rate) => Self::Rate(RateReservation::new(target, rate, request.max_wait)),
            Limit::Concurrency(limit) => {
                Self::Concurrency(ConcurrencyReservation::new(target, *limit, request.max_wait))
            }
            Limit::Stock(limit) => Self::Stock(StockCheck::new(target, *limit)),
        }
    }

    fn target(&self) -> &ReservationTarget<'a> {
        match self {
            Self::Rate(reservation) => reservation.target(),
            Self::Concurrency(reservation) => reservation.target(),
            Self::Stock(check) => check.target(),
        }
    }

    fn outcome(&self) -> &ReservationOutcome {
        match self {
            Self::Rate(reservation) => reservation.outcome(),
            Self::Concurrency(reservation) => reservation.outcome(),
            Self::Stock(check) => check.outcome(),
        }
    }

    pub fn rule_set(&self) -> &'a RuleSet {
        self.target().rule.rule_set
    }

    pub fn is_same_rule_set(&self, other: &Self) -> bool {
        std::ptr::eq(self.rule_set(), other.rule_set())
    }

    pub fn is_pending(&self) -> bool {
        self.outcome().is_pending()
    }

    pub fn is_rejected(&self) -> bool {
        self.outcome().is_rejected()
    }

    /// Returns whether the reservation stops the request: it is rejected, and not by a dry run.
    pub fn is_blocking(&self) -> bool {
        self.is_rejected() && self.rule_set().is_enforced()
    }

    pub fn get_status(&self) -> Option<RuleStatus<'a>> {
        Some(RuleStatus { rule: self.target().rule, counter: self.outcome().status? })
    }

    pub fn get_rejection(&self) -> Option<LimitRejection<'a>> {
        let ReservationTarget { rule, cost, .. } = *self.target();
        let ReservationOutcome { state, status } = *self.outcome();
        match state {
            ReservationState::Rejected(reason) => {
                Some(LimitRejection { rule, cost, reason, status })
            }
            ReservationState::Pending | ReservationState::Deferred | ReservationState::Admitted => {
                None
            }
        }
    }

    /// Adds a rejection to the rule's decision counts.
    pub fn record_rejection(&self) {
        self.target().rule_state.record_rejection(self.rule_set().is_enforced());
    }

    pub fn as_rate(&self) -> Option<&RateReservation<'a>> {
        if let Self::Rate(reservation) = self { Some(reservation) } else { None }
    }

    pub fn as_rate_mut(&mut self) -> Option<&mut RateReservation<'a>> {
        if let Self::Rate(reservation) = self { Some(reservation) } else { None }
    }

    pub fn as_concurrency(&self) -> Option<&ConcurrencyReservation<'a>> {
        if let Self::Concurrency(reservation) = self { Some(reservation) } else { None }
    }

    pub fn as_concurrency_mut(&mut self) -> Option<&mut ConcurrencyReservation<'a>> {
        if let Self::Concurrency(reservation) = self { Some(reservation) } else { None }
    }

    pub fn as_stock(&self) -> Option<&StockCheck<'a>> {
        if let Self::Stock(check) = self { Some(check) } else { None }
    }

    pub fn as_stock_mut(&mut self) -> Option<&mut StockCheck<'a>> {
        if let Self::Stock(check) = self { Some(check) } else { None }
    }
}

/// The steps of reserving. A stock check is never pending, so it takes part in none of them.
impl<'a> Reservation<'a> {
    /// Returns whether the rule's counter is in this process.
    pub fn is_counted_locally(&self) -> bool {
        match self {
            Self::Rate(reservation) => reservation.is_counted_locally(),
            Self::Concurrency(reservation) => reservation.is_counted_locally(),
            Self::Stock(_) => false,
        }
    }

    /// Returns whether a rollback could not restore the counter exactly.
    pub fn is_irreversible(&self) -> bool {
        match self {
            Self::Rate(reservation) => reservation.is_irreversible(),
            Self::Concurrency(_) | Self::Stock(_) => false,
        }
    }

    /// Reserves or rejects, if that needs no call to Redis. An irreversible reservation in this process
    /// stays pending, unless it is rejected.
    pub fn try_reserve(&mut self) {
        match self {
            Self::Rate(reservation) => reservation.try_reserve(),
            Self::Concurrency(reservation) => reservation.try_reserve(),
            Self::Stock(_) => {}
        }
    }

    /// Reserves or rejects in this process.
    pub fn reserve_locally(&mut self) {
        match self {
            Self::Rate(reservation) => reservation.reserve_locally(),
            Self::Concurrency(reservation) => reservation.reserve_locally(),
            Self::Stock(_) => {}
        }
    }

    /// Returns whether only Redis can decide the reservation.
    pub fn needs_redis(&self) -> bool {
        self.is_pending() && !self.is_counted_locally()
    }

    /// Returns what to send to Redis, if the reservation needs Redis.
    pub fn get_redis_request(&self) -> Option<CounterRequest<'a>> {
        if !self.needs_redis() {
            return None;
        }
        match self {
            Self::Rate(reservation) => Some(reservation.to_counter_request()),
            Self::Concurrency(reservation) => Some(reservation.to_counter_request()),
            Self::Stock(_) => None,
        }
    }

    /// Applies the `decision` of Redis. A concurrency reservation takes the next of `permits`.
    pub fn apply_redis_decision(
        &mut self,
        decision: Decision,
        permits: &mut impl Iterator<Item = ConcurrencyPermit>,
    ) {
        match self {
            Self::Rate(reservation) => reservation.apply_redis_decision(decision),
            Self::Concurrency(reservation) => reservation.apply_redis_decision(decision, permits),
            Self::Stock(_) => {}
        }
    }

    /// Decides as `onStoreFailure` says, because Redis is unavailable.
    pub fn apply_store_failure_policy(&mut self) {
        match self {
            Self::Rate(reservation) => reservation.apply_store_failure_policy(),
            Self::Concurrency(reservation) => reservation.apply_store_failure_policy(),
            Self::Stock(_) => {}
        }
    }

    /// Makes the reservation permanent, and counts it as admitted. Returns its permit, if it has one.
    pub fn commit(&mut self) -> Option<ConcurrencyPermit> {
        self.target().rule_state.record_admission();
        match self {
            Self::Rate(reservation) => {
                reservation.commit();
                None
            }
            Self::Concurrency(reservation) => reservation.commit(),
            Self::Stock(_) => None,
        }
    }

    /// Releases what was reserved, so that the reservation can be decided again.
    pub fn rollback(&mut self) {
        match self {
            Self::Rate(reservation) => reservation.rollback(),
            Self::Concurrency(reservation) => reservation.rollback(),
            // Stock is reserved after every step that rolls back.
            Self::Stock(_) => {}
        }
    }
}
