//! The negative cache of stock counters, which rejects requests for sold-out stock with no call to the ledger.

use std::time::Duration;

use sluice_limiter::StockRequest;
use sluice_policy::request::KeyDigest;
use sluice_runtime::TtlCache;

/// How long a shortage is cached, and so how soon another pod's refund or restock takes effect in this pod.
const SHORTAGE_TTL: Duration = Duration::from_millis(200);
const CACHE_CAPACITY: usize = 10_000;

/// Identifies one stock counter within one version of a policy.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct StockCounterId {
    rule_index: usize,
    key: KeyDigest,
}

impl From<&StockRequest<'_>> for StockCounterId {
    fn from(request: &StockRequest<'_>) -> Self {
        Self { rule_index: request.rule_index, key: request.key }
    }
}

/// The remaining units of the counters that recently had too few for a request.
pub(super) struct ShortageCache(TtlCache<StockCounterId, u64>);

impl ShortageCache {
    pub fn new() -> Self {
        Self(TtlCache::new(CACHE_CAPACITY, SHORTAGE_TTL))
    }

    /// Returns the cached remaining units, if they are fewer than the cost of `request`.
    pub fn get_shortage(&self, request: &StockRequest<'_>) -> Option<u64> {
        self.0.get(&request.into()).filter(|remaining| *remaining < request.cost.into())
    }

    pub fn record_shortage(&self, counter_id: StockCounterId, remaining: u64) {
        self.0.insert(counter_id, remaining);
    }

    pub fn invalidate_counter(&self, counter_id: StockCounterId) {
        self.0.remove(&counter_id);
    }

    /// Removes the entry for `key` of every rule.
    pub fn invalidate_key(&self, key: KeyDigest) {
        self.0.retain(|counter_id| counter_id.key != key);
    }
}
