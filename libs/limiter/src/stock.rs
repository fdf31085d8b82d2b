//! The interface through which the limiter reserves stock. Stock must survive restarts, so the caller
//! stores it, and the limiter decides only when it is reserved.

use sluice_policy::request::KeyDigest;

use crate::rule_set::RuleSet;

/// A durable store of the counters of `Stock` rules.
pub trait StockBackend: Sync {
    /// Units that were reserved. Dropping it must refund them.
    type Reservation: Send;

    /// Returns the remaining units, if they are known without I/O to be fewer than the request's cost.
    fn get_cached_shortage(&self, rule_set: &RuleSet, request: &StockRequest<'_>) -> Option<u64>;

    /// Reserves all of `requests`, which belong to `rule_set`, or none. If `rule_set` is not enforced, it
    /// reserves them even when too few remain. Returns `None` if the store is unavailable.
    fn reserve_stock(
        &self,
        rule_set: &RuleSet,
        requests: &[StockRequest<'_>],
    ) -> impl Future<Output = Option<StockResult<Self::Reservation>>> + Send;
}

/// A request for units from one key of one `Stock` rule.
#[derive(Clone, Copy, Debug)]
pub struct StockRequest<'a> {
    /// The index of the rule in its policy.
    pub rule_index: usize,
    /// The name of the rule.
    pub rule_name: &'a str,
    /// The key that selects the counter.
    pub key: KeyDigest,
    /// The units that the key has before any restock.
    pub initial_units: u32,
    /// The number of units requested.
    pub cost: u32,
}

/// The result of [`StockBackend::reserve_stock`].
pub struct StockResult<R> {
    /// The reserved units, unless the store reserved none.
    pub reservation: Option<R>,
    /// One for each request, in order.
    pub levels: Vec<StockLevel>,
}

/// The state of one stock counter after a reservation was tried.
#[derive(Clone, Copy, Debug)]
pub struct StockLevel {
    /// The units that remain.
    pub remaining: u64,
    /// Whether the counter had enough units for the request.
    pub is_sufficient: bool,
}
