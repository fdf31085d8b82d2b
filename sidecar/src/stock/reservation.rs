//! Units of stock that are reserved for one request.

use std::sync::Arc;

use sluice_ledger::{LedgerPartition, StockItem, StockVersion};

use super::shortage_cache::{ShortageCache, StockCounterId};

/// The units that one request has reserved from the `Stock` rules of one resource. Dropping it before it is
/// committed refunds them.
pub struct StockReservation {
    partition: Arc<LedgerPartition>,
    shortages: Arc<ShortageCache>,
    version: StockVersion,
    /// `None` after a commit or a rollback.
    units: Option<ReservedUnits>,
}

/// The counters and amounts of one reservation.
pub(super) struct ReservedUnits {
    pub items: Arc<[StockItem]>,
    /// One for each of `items`.
    pub counter_ids: Vec<StockCounterId>,
}

impl StockReservation {
    pub(super) fn new(
        partition: Arc<LedgerPartition>,
        shortages: Arc<ShortageCache>,
        version: StockVersion,
        units: ReservedUnits,
    ) -> Self {
        Self { partition, shortages, version, units: Some(units) }
    }

    /// Makes the reservation permanent, because the app may have sold the units.
    pub fn commit(mut self) {
        self.units = None;
    }

    /// Refunds the units. The returned future resolves when they can be sold again.
    ///
    /// The refund is sent immediately, and takes effect once: if its reply is lost, the ledger rolls that
    /// call back before it runs the retry.
    pub fn rollback(&mut self) -> impl Future<Output = ()> + use<> {
        let shortages = self.shortages.clone();
        let pending_refund = self.units.take().map(|ReservedUnits { items, counter_ids }| {
            (self.partition.refund_stock(self.version, &items), counter_ids)
        });
        async move {
            let Some((refund, counter_ids)) = pending_refund else { return };
            refund.await;
            for counter_id in counter_ids {
                shortages.invalidate_counter(counter_id);
            }
        }
    }
}

impl Drop for StockReservation {
    fn drop(&mut self) {
        if self.units.is_some() {
            drop(self.rollback());
        }
    }
}
