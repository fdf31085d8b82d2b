//! The bodies of the operations on stock counters and on ledgers.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::KeyParam;

/// A request to read or change one stock counter.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Adjust")]
pub struct StockRequest {
    /// The key of the counter. Omit it for a rule that has no key.
    pub key: Option<KeyParam>,
    /// The number of units. It is required for restock and set. For refund, the default is 1.
    pub amount: Option<u32>,
    /// For set only: the total number of units added by restocking. If omitted, the total is unchanged.
    pub added: Option<u32>,
    /// An idempotency key. For one week, another request with the same id changes nothing.
    #[serde(rename = "id")]
    pub idempotency_key: Option<String>,
}

/// The state of one stock counter.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Standing")]
pub struct StockResponse {
    /// The limit that the resource sets.
    pub limit: u32,
    /// The number of units added by restocking.
    pub added: u64,
    /// The number of units sold.
    pub sold: u64,
    /// The number of units that can still be sold.
    pub remaining: u64,
}

/// A request to put a ledger back in service after data loss.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Reset")]
pub struct ResetLedgerRequest {
    /// The name of a once route of a DistributedLock. If omitted, the stock ledger of a RateLimit is reset.
    pub route: Option<String>,
}

/// The result of a ledger reset.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Reopened")]
pub struct ResetLedgerResponse {
    /// Whether the ledger had lost data.
    #[serde(rename = "reopened")]
    pub had_data_loss: bool,
}
