//! The replies of `lua/ledger.lua`.

use redis::{FromRedisValue, ParsingError, Value};

use crate::checkpoint::Checkpoint;
use crate::operation::StockVersion;

/// The reply to one call of the script.
pub(crate) struct ScriptReply {
    pub(crate) checkpoint: Checkpoint,
    /// The stored cause of the partition's data loss, if it has lost data.
    pub(crate) data_loss: Option<String>,
    /// Whether the partition accepts new operations.
    pub(crate) is_available: bool,
    /// The number of `set` adjustments in the partition before the call.
    pub(crate) epoch: i64,
    /// One reply for each group of coalesced operations. `Nil` means that the group was not accepted.
    pub(crate) operation_replies: Vec<Value>,
}

impl FromRedisValue for ScriptReply {
    fn from_redis_value(value: Value) -> Result<Self, ParsingError> {
        let (partition_status, epoch, operation_replies) = FromRedisValue::from_redis_value(value)?;
        let (generation, write_count, incarnation, data_loss, is_available): (_, _, _, String, _) =
            partition_status;
        Ok(Self {
            checkpoint: Checkpoint { generation, write_count, incarnation },
            data_loss: (!data_loss.is_empty()).then_some(data_loss),
            is_available,
            epoch,
            operation_replies,
        })
    }
}

/// The values that accompany the reply to each operation.
#[derive(Clone, Copy)]
pub(crate) struct ReplyMetadata {
    pub(crate) version: StockVersion,
    /// The operation's index in its group of coalesced operations.
    pub(crate) group_index: i64,
}

/// The reply to one stock reservation.
#[derive(Debug)]
pub struct ReserveStockReply {
    /// The version to pass to a refund, or `None` if no units were reserved.
    pub version: Option<StockVersion>,
    /// The number of earlier requests in the same group that were granted.
    earlier_grant_count: i64,
    /// The group's granted count, followed by each item's available units before the group.
    group_reply: Vec<i64>,
}

impl ReserveStockReply {
    /// Derives one request's reply from that of its group, whose requests are granted in order.
    pub(crate) fn new(group_reply: Vec<i64>, metadata: ReplyMetadata) -> Self {
        let granted_count = group_reply.first().copied().unwrap_or(0);
        let is_granted = metadata.group_index < granted_count;
        Self {
            version: is_granted.then_some(metadata.version),
            earlier_grant_count: metadata.group_index.min(granted_count),
            group_reply,
        }
    }

    /// Returns the units that were available before this request, for the item at `index`, whose cost
    /// is `cost`.
    pub fn get_available_units(&self, index: usize, cost: u32) -> Option<u64> {
        let units_before_group = self.group_reply.get(index + 1)?;
        let available_units = units_before_group - self.earlier_grant_count * i64::from(cost);
        Some(u64::try_from(available_units).unwrap_or(0))
    }
}

/// The counts of one stock counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StockCounts {
    /// The number of units sold.
    pub sold: u64,
    /// The number of units added by restocking.
    pub added: u64,
}

impl FromRedisValue for StockCounts {
    fn from_redis_value(value: Value) -> Result<Self, ParsingError> {
        let (sold, added) = FromRedisValue::from_redis_value(value)?;
        Ok(Self { sold, added })
    }
}

/// The reply to an attempt to create an idempotency record.
#[derive(Debug, PartialEq, Eq)]
pub enum BeginReply<T> {
    /// The record was created, and the caller must execute the request.
    Started(T),
    /// No record exists, and `may_start` was false.
    NotStarted,
    /// The request has completed with this encoded response.
    Completed(Vec<u8>),
    /// Another executor holds an unexpired lease on the record.
    Running,
    /// The record has a different fingerprint.
    FingerprintMismatch,
    /// Another client has a record for the same request and idempotency key.
    ClaimedByOtherClient,
    /// The executor abandoned the record, or its lease expired.
    OutcomeUnknown,
}

impl<T> BeginReply<T> {
    /// Decodes the script's `status` and `response`. `on_started` runs only if the record was created.
    pub(crate) fn from_status(
        status: &str,
        response: Vec<u8>,
        on_started: impl FnOnce() -> T,
    ) -> Self {
        match status {
            "started" => Self::Started(on_started()),
            "not_started" => Self::NotStarted,
            "completed" => Self::Completed(response),
            "running" => Self::Running,
            "mismatch" => Self::FingerprintMismatch,
            "claimed" => Self::ClaimedByOtherClient,
            _ => Self::OutcomeUnknown,
        }
    }
}
