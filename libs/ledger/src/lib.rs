//! Durable state in Redis: stock counters and idempotency records.
//!
//! A *ledger* is a Redis server that syncs every write to disk before it replies, and evicts nothing.
//! Unlike the rate limiter, this crate prefetches nothing and has no local fallback.
//!
//! Each resource's stock, and each idempotent route, has its own [`LedgerPartition`]. A partition counts
//! its writes, and the count is also stored outside Redis as a [`Checkpoint`]. A partition that is
//! behind its checkpoint has lost data, and rejects new operations until an administrator resets it.

mod batch;
mod checkpoint;
mod error;
mod operation;
mod partition;
mod record;
mod reply;
mod server_health;
mod stock;

pub use checkpoint::Checkpoint;
pub use error::{DurabilityError, LedgerError, LedgerUnavailable};
pub use operation::{
    AdjustStock, BeginOptions, RecordUpdate, ReserveStock, StockItem, StockOperation, StockVersion,
};
pub use partition::{LedgerPartition, PartitionId, get_call_count};
pub use record::{IdempotencyRecord, RecordSpec};
pub use reply::{BeginReply, ReserveStockReply, StockCounts};
