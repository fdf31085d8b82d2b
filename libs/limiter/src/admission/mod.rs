//! The coordinator of one request's reservations. A request is admitted by every rule that applies to
//! it, or reserves from none. This module alone decides the order:
//!
//! 1. Counters in this process and token leases go first, so that a local rejection costs Redis nothing.
//! 2. Redis decides the rest, in one call for each rule set.
//! 3. Reservations that a rollback could not undo exactly go after those that it could.
//! 4. A request that waits for one limit holds no reservation that it could release.
//! 5. Stock goes last, since it costs a write to disk, and a duplicate request must reserve none.

mod ordering;
#[cfg(test)]
mod tests;

use ordering::{decide_reservations, has_blocking_rejection, needs_to_wait, wait_for_capacity};

use crate::concurrency::ConcurrencyPermit;
use crate::request::{LimitRejection, LimitRequest, RuleStatus};
use crate::reservation::{ConcurrencyReservation, Reservation, StockCheck};
use crate::stock::{StockBackend, StockLevel, StockResult};

/// The limit requests of one request, before any is reserved.
#[derive(Default)]
pub struct AdmissionRequest<'a> {
    reservations: Vec<Reservation<'a>>,
}

impl<'a> AdmissionRequest<'a> {
    /// Adds a request. The requests of one rule set must be adjacent, and every caller must add rules in
    /// the same order, so that two requests cannot each hold a permit that the other waits for.
    pub fn add_request(&mut self, request: &LimitRequest<'a>) {
        self.reservations.push(Reservation::new(request));
    }

    /// The number of requests that have been added.
    #[inline]
    pub fn len(&self) -> usize {
        self.reservations.len()
    }

    /// Returns whether no request has been added.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.reservations.is_empty()
    }

    /// Removes the requests that were added after the first `len`.
    pub fn truncate(&mut self, len: usize) {
        self.reservations.truncate(len);
    }

    /// Reserves the tokens and permits of all requests or of none, waiting where a request allows it.
    /// Dropping the future rolls back what was reserved.
    pub async fn reserve_all(mut self) -> Result<ReservationSet<'a>, LimitRejection<'a>> {
        let reservations = &mut self.reservations;
        decide_reservations(reservations).await;
        if needs_to_wait(reservations) {
            // Boxed, so that the future of a request that does not wait stays small.
            Box::pin(wait_for_capacity(reservations)).await;
        }
        check_rejections(reservations)?;
        Ok(ReservationSet { reservations: self.reservations })
    }
}

/// The reservations of a request that every rate and concurrency rule has admitted. Dropping the set
/// before it is committed rolls them back.
#[derive(Default)]
pub struct ReservationSet<'a> {
    reservations: Vec<Reservation<'a>>,
}

/// A `Stock` rule that is known to have too few units for the request. See
/// [`ReservationSet::find_cached_shortage`].
#[derive(Clone, Copy, Debug)]
pub struct StockShortage {
    reservation_index: usize,
    remaining: u64,
}

/// The result of [`ReservationSet::commit`].
pub struct CommittedReservations<'a> {
    /// The status of the enforced rule that has the least remaining, if any counter was read.
    pub strictest_status: Option<RuleStatus<'a>>,
    /// The permits, which the caller must hold until the response has ended.
    pub permits: Vec<ConcurrencyPermit>,
}

impl<'a> ReservationSet<'a> {
    /// Returns whether [`Self::reserve_stock`] must be called before [`Self::commit`].
    pub fn needs_stock(&self) -> bool {
        self.reservations.iter().any(|reservation| reservation.as_stock().is_some())
    }

    /// Returns whether the set holds a permit of a `Concurrency` rule.
    pub fn has_permits(&self) -> bool {
        let reservations = self.reservations.iter();
        reservations.filter_map(Reservation::as_concurrency).any(ConcurrencyReservation::has_permit)
    }

    /// Returns the shortage for which [`Self::reserve_stock`] would reject the request, if `backend` has
    /// one cached. No rejection is counted until [`Self::reject_for_shortage`] is called.
    pub fn find_cached_shortage(&self, backend: &impl StockBackend) -> Option<StockShortage> {
        self.reservations.iter().enumerate().find_map(|(reservation_index, reservation)| {
            let request = reservation.as_stock()?.to_stock_request();
            let rule_set = reservation.rule_set();
            if !rule_set.is_enforced() {
                return None;
            }
            let remaining = backend.get_cached_shortage(rule_set, &request)?;
            Some(StockShortage { reservation_index, remaining })
        })
    }

    /// Rejects the request for a `shortage` that [`Self::find_cached_shortage`] returned for this set.
    pub fn reject_for_shortage(&mut self, shortage: StockShortage) -> LimitRejection<'a> {
        let StockShortage { reservation_index, remaining } = shortage;
        let reservation = &mut self.reservations[reservation_index];
        let check = reservation.as_stock_mut().expect("a shortage refers to a stock check");
        check.apply_level(StockLevel { remaining, is_sufficient: false });
        reservation.record_rejection();
        reservation.get_rejection().expect("an insufficient level rejects the check")
    }

    /// Reserves the stock of each rule set in turn, and returns the backend's reservations. After a
    /// rejection, those of earlier rule sets are dropped.
    pub async fn reserve_stock<B: StockBackend>(
        &mut self,
        backend: &B,
    ) -> Result<Vec<B::Reservation>, LimitRejection<'a>> {
        if let Some(shortage) = self.find_cached_shortage(backend) {
            return Err(self.reject_for_shortage(shortage));
        }
        let mut stock_reservations = Vec::new();
        for group in self.reservations.chunk_by_mut(Reservation::is_same_rule_set) {
            if let Some(stock_reservation) = reserve_group_stock(group, backend).await {
                stock_reservations.push(stock_reservation);
            }
            if has_blocking_rejection(group) {
                break;
            }
        }
        check_rejections(&mut self.reservations)?;
        Ok(stock_reservations)
    }

    /// Makes the reservations permanent, because the request proceeds.
    pub fn commit(mut self) -> CommittedReservations<'a> {
        let permits = self.reservations.iter_mut().filter_map(Reservation::commit).collect();
        let strictest_status = self
            .reservations
            .iter()
            .filter(|reservation| reservation.rule_set().is_enforced())
            .filter_map(Reservation::get_status)
            .min_by_key(|status| status.counter.remaining);
        CommittedReservations { strictest_status, permits }
    }
}

/// Reserves the stock of one rule set's reservations, all or none.
async fn reserve_group_stock<B: StockBackend>(
    group: &mut [Reservation<'_>],
    backend: &B,
) -> Option<B::Reservation> {
    let requests: Vec<_> =
        group.iter().filter_map(Reservation::as_stock).map(StockCheck::to_stock_request).collect();
    if requests.is_empty() {
        return None;
    }
    let result = backend.reserve_stock(group[0].rule_set(), &requests).await;
    let mut checks = group.iter_mut().filter_map(Reservation::as_stock_mut);
    let Some(StockResult { reservation, levels }) = result else {
        checks.next()?.mark_backend_unavailable();
        return None;
    };
    for (check, level) in checks.zip(levels) {
        check.apply_level(level);
    }
    reservation
}

/// Counts every rejection, and returns the enforced one with the longest wait, since an earlier retry would
/// fail too. If only dry runs reject, it rolls back and removes the reservations of their rule sets instead.
fn check_rejections<'a>(reservations: &mut Vec<Reservation<'a>>) -> Result<(), LimitRejection<'a>> {
    if !reservations.iter().any(Reservation::is_rejected) {
        return Ok(());
    }
    let rejected = reservations.iter().filter(|reservation| reservation.is_rejected());
    rejected.clone().for_each(Reservation::record_rejection);
    let longest_rejection = reservations
        .iter()
        .filter(|reservation| reservation.is_blocking())
        .filter_map(Reservation::get_rejection)
        .max_by_key(|rejection| rejection.status.map_or(u64::MAX, |status| status.wait_micros));
    if let Some(rejection) = longest_rejection {
        return Err(rejection);
    }
    let dry_run_sets: Vec<_> = rejected.map(Reservation::rule_set).collect();
    reservations.retain(|reservation| {
        !dry_run_sets.iter().any(|rule_set| std::ptr::eq(*rule_set, reservation.rule_set()))
    });
    Ok(())
}
