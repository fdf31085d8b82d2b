//! The order in which the rate and concurrency reservations of one request are decided and awaited.

use futures_util::future::join_all;

use crate::redis_store::BatchReply;
use crate::reservation::{ConcurrencyReservation, RateReservation, Reservation};
use crate::wait_queue::QueueEntry;

/// Decides the pending reservations, and stops at a blocking rejection.
pub(super) async fn decide_reservations(reservations: &mut [Reservation<'_>]) {
    reserve_without_redis(reservations);
    // Rule sets with an irreversible reservation in Redis go after those with none.
    for is_irreversible_pass in [false, true] {
        let mut start_index = 0;
        while !has_blocking_rejection(reservations)
            && let Some(group) =
                reservations[start_index..].chunk_by_mut(Reservation::is_same_rule_set).next()
        {
            start_index += group.len();
            let has_irreversible = group
                .iter()
                .any(|reservation| reservation.needs_redis() && reservation.is_irreversible());
            if has_irreversible == is_irreversible_pass && !has_rejection(group) {
                reserve_in_redis(group).await;
            }
        }
    }
    if !has_blocking_rejection(reservations) {
        reserve_remaining_locally(reservations);
    }
}

/// Decides what the counters in this process and the lease cache can decide.
fn reserve_without_redis(reservations: &mut [Reservation<'_>]) {
    // Without a precheck, other threads would see the tokens of a rejected request until its rollback.
    if reservations.len() > 1 {
        let rate_reservations = reservations.iter_mut().filter_map(Reservation::as_rate_mut);
        rate_reservations.for_each(RateReservation::precheck_limit);
    }
    let is_blocked = has_blocking_rejection(reservations);
    for reservation in reservations {
        let would_be_rolled_back =
            is_blocked && reservation.is_counted_locally() && !reservation.is_irreversible();
        if reservation.is_pending() && !would_be_rolled_back {
            reservation.try_reserve();
        }
    }
}

/// Has Redis decide, atomically, those of one rule set's reservations that need it.
async fn reserve_in_redis(group: &mut [Reservation<'_>]) {
    if !group.iter().any(Reservation::needs_redis) {
        return;
    }
    let Some(redis) = group[0].rule_set().get_redis_handle() else { return };
    let reply_receiver =
        redis.enqueue_request(group.iter().filter_map(Reservation::get_redis_request));
    let reply = reply_receiver.await;
    let sent_reservations = group.iter_mut().filter(|reservation| reservation.needs_redis());
    match reply {
        Ok(BatchReply { decisions, permits }) => {
            let mut permits = permits.into_iter();
            for (reservation, decision) in sent_reservations.zip(decisions) {
                reservation.apply_redis_decision(decision, &mut permits);
            }
        }
        Err(_) => sent_reservations.for_each(Reservation::apply_store_failure_policy),
    }
}

/// Makes the irreversible reservations in this process, except in a dry run that has a rejection.
fn reserve_remaining_locally(reservations: &mut [Reservation<'_>]) {
    for group in reservations.chunk_by_mut(Reservation::is_same_rule_set) {
        if !has_rejection(group) {
            let pending = group.iter_mut().filter(|reservation| reservation.is_pending());
            pending.for_each(Reservation::reserve_locally);
        }
    }
}

/// Returns whether [`wait_for_capacity`] could have anything to wait for.
pub(super) fn needs_to_wait(reservations: &[Reservation<'_>]) -> bool {
    reservations.iter().any(|reservation| match reservation {
        Reservation::Rate(rate) => rate.is_queued(),
        Reservation::Concurrency(concurrency) => {
            reservation.is_rejected() && concurrency.has_wait_timeout()
        }
        Reservation::Stock(_) => false,
    })
}

/// Waits for permits and for start times, and never holds one kind while it waits for the other.
pub(super) async fn wait_for_capacity(reservations: &mut [Reservation<'_>]) {
    if is_blocked_only_by_permits(reservations) {
        // Tokens are consumed when the request proceeds. Otherwise, the requests that queued behind a
        // slow one would all start at once.
        reservations.iter_mut().for_each(Reservation::rollback);
        wait_for_permits(reservations).await;
    }
    let is_queued =
        reservations.iter().filter_map(Reservation::as_rate).any(RateReservation::is_queued);
    if has_blocking_rejection(reservations) || !is_queued {
        return;
    }
    reservations
        .iter_mut()
        .filter_map(Reservation::as_concurrency_mut)
        .for_each(ConcurrencyReservation::rollback);
    let start_times = join_all(
        reservations
            .iter_mut()
            .filter_map(Reservation::as_rate_mut)
            .filter_map(RateReservation::take_queue_entry)
            .map(QueueEntry::wait_for_start_time),
    );
    start_times.await;
    wait_for_permits(reservations).await;
}

/// Acquires each permit that may be waited for, and then decides the other pending reservations.
async fn wait_for_permits(reservations: &mut [Reservation<'_>]) {
    // Every request acquires its permits in the same order, so no two requests deadlock.
    for reservation in &mut *reservations {
        if let Some(concurrency) = reservation.as_concurrency_mut()
            && concurrency.has_wait_timeout()
            && !concurrency.wait_for_permit().await
        {
            return;
        }
    }
    decide_reservations(reservations).await;
}

pub(super) fn has_blocking_rejection(reservations: &[Reservation<'_>]) -> bool {
    reservations.iter().any(Reservation::is_blocking)
}

fn has_rejection(reservations: &[Reservation<'_>]) -> bool {
    reservations.iter().any(Reservation::is_rejected)
}

fn is_blocked_only_by_permits(reservations: &[Reservation<'_>]) -> bool {
    let mut blocking = reservations.iter().filter(|reservation| reservation.is_blocking());
    has_blocking_rejection(reservations)
        && blocking.all(|reservation| {
            reservation.as_concurrency().is_some_and(ConcurrencyReservation::can_wait_for_permit)
        })
}
