//! The client of one resource's stock counters.

use std::sync::Arc;

use sluice_ledger::{
    AdjustStock, LedgerPartition, LedgerUnavailable, ReserveStock, StockCounts, StockItem,
    StockOperation,
};
use sluice_limiter::{StockLevel, StockRequest, StockResult};
use sluice_policy::request::KeyDigest;

use super::reservation::{ReservedUnits, StockReservation};
use super::shortage_cache::{ShortageCache, StockCounterId};

/// The stock counters of one version of one `RateLimit`.
pub struct StockStore {
    partition: Arc<LedgerPartition>,
    shortages: Arc<ShortageCache>,
}

/// An operation that an operator or the app requests on one counter, through the API.
pub struct StockAdjustment<'a> {
    pub operation: StockOperation,
    pub rule_name: &'a str,
    pub key: KeyDigest,
    pub amount: u32,
    /// For `Set`, the total that has been restocked. `None` leaves it unchanged.
    pub added: Option<u32>,
    /// With a key, only the first such operation takes effect.
    pub idempotency_key: Option<&'a str>,
}

impl StockStore {
    /// Starts with no cached shortage, since the new version of the policy may have raised a limit.
    pub fn new(partition: Arc<LedgerPartition>) -> Self {
        Self { partition, shortages: Arc::new(ShortageCache::new()) }
    }

    pub fn partition(&self) -> &Arc<LedgerPartition> {
        &self.partition
    }

    /// Returns the remaining units, if they were recently found to be too few for `request`.
    pub fn get_cached_shortage(&self, request: &StockRequest<'_>) -> Option<u64> {
        self.shortages.get_shortage(request)
    }

    /// Reserves all of `requests` or none. Returns `None` if the ledger is unavailable.
    ///
    /// With `is_forced`, it reserves them even if too few units remain. A dry run needs that, because its
    /// request proceeds, and so uses the units, in either case.
    pub async fn reserve_stock(
        &self,
        requests: &[StockRequest<'_>],
        is_forced: bool,
    ) -> Option<StockResult<StockReservation>> {
        let items: Arc<[StockItem]> = requests.iter().map(to_stock_item).collect();
        let counter_ids = requests.iter().map(StockCounterId::from).collect();
        let units = ReservedUnits { items: items.clone(), counter_ids };
        let partition = self.partition.clone();
        let shortages = self.shortages.clone();
        // The reservation is created by the ledger's task, so that it is refunded even if this future
        // has been dropped.
        let receiver =
            self.partition.reserve_stock(ReserveStock { items: &items, is_forced }, move |reply| {
                let create_reservation =
                    |version| StockReservation::new(partition, shortages, version, units);
                (reply.version.map(create_reservation), reply)
            });
        let (reservation, reply) = receiver.await.ok()?;

        let mut levels = Vec::with_capacity(requests.len());
        for (index, request) in requests.iter().enumerate() {
            let Some(available) = reply.get_available_units(index, request.cost) else { break };
            let cost = u64::from(request.cost);
            let remaining =
                if reservation.is_some() { available.saturating_sub(cost) } else { available };
            let is_sufficient = available >= cost;
            if !is_sufficient {
                self.shortages.record_shortage(request.into(), remaining);
            }
            levels.push(StockLevel { remaining, is_sufficient });
        }
        Some(StockResult { reservation, levels })
    }

    /// Applies `adjustment`, and returns the resulting counts. A read fails unless the partition is
    /// consistent, whereas a change is allowed, since it is how lost data is restored.
    pub async fn adjust_stock(
        &self,
        adjustment: StockAdjustment<'_>,
    ) -> Result<StockCounts, LedgerUnavailable> {
        let StockAdjustment { operation, rule_name, key, amount, added, idempotency_key } =
            adjustment;
        let field = format_counter_field(rule_name, key);
        let idempotency_digest = idempotency_key
            .map(|id| KeyDigest::from_parts([operation.as_str(), &field, id]).to_string());
        let request = AdjustStock { operation, field: &field, amount, added, idempotency_digest };
        let result = self.partition.adjust_stock(request).await;
        match operation {
            StockOperation::Read => {
                if result.is_ok() && !self.partition.is_consistent() {
                    return Err(self.partition.to_unavailable_error());
                }
            }
            // An operation that failed may still have taken effect.
            StockOperation::Refund | StockOperation::Restock | StockOperation::Set => {
                self.shortages.invalidate_key(key);
            }
        }
        result
    }
}

fn to_stock_item(request: &StockRequest<'_>) -> StockItem {
    let field = format_counter_field(request.rule_name, request.key);
    StockItem { field, limit: request.initial_units, cost: request.cost }
}

/// Returns the name of a counter in the partition's hash.
fn format_counter_field(rule_name: &str, key: KeyDigest) -> String {
    format!("{rule_name}:{key}")
}
