//! Connects the limiter's stock checks to the ledger of each resource.

use std::sync::Arc;

use sluice_limiter::{RuleSet, StockBackend, StockRequest, StockResult};

use super::resource::RateLimitState;
use crate::stock::{StockReservation, StockStore};

/// The stock stores of the resources that one request is checked against.
#[derive(Clone, Copy)]
pub(super) struct LedgerStockBackend<'a> {
    resources: &'a [Arc<RateLimitState>],
}

impl<'a> LedgerStockBackend<'a> {
    pub fn new(resources: &'a [Arc<RateLimitState>]) -> Self {
        Self { resources }
    }

    /// Returns the store of `rule_set`, which must belong to one of the resources and have a `Stock` rule.
    pub fn get_store(self, rule_set: &RuleSet) -> &'a StockStore {
        self.resources
            .iter()
            .find(|resource| std::ptr::eq(&raw const resource.rule_set, rule_set))
            .and_then(|resource| resource.stock_store())
            .expect("a resource with a Stock rule has a stock store")
    }
}

impl StockBackend for LedgerStockBackend<'_> {
    type Reservation = StockReservation;

    fn get_cached_shortage(&self, rule_set: &RuleSet, request: &StockRequest<'_>) -> Option<u64> {
        self.get_store(rule_set).get_cached_shortage(request)
    }

    async fn reserve_stock(
        &self,
        rule_set: &RuleSet,
        requests: &[StockRequest<'_>],
    ) -> Option<StockResult<StockReservation>> {
        self.get_store(rule_set).reserve_stock(requests, !rule_set.is_enforced()).await
    }
}
