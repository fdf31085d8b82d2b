//! The operations of `lua/ledger.lua`: their parameters, their encoding and their retry rules.

use std::time::Duration;

use redis::{RedisWrite, ToRedisArgs};

/// Retries are bounded because an operation may itself be the reason why its calls fail.
const MAX_RETRIES: u8 = 30;
/// How long the idempotency key of a stock adjustment is kept.
const ADJUSTMENT_KEY_TTL: Duration = Duration::from_secs(7 * 86_400);

/// One counter of a stock reservation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StockItem {
    /// The counter's field in the partition's hash.
    pub field: String,
    /// The number of units that exist before any restocking.
    pub limit: u32,
    /// The number of units to reserve.
    pub cost: u32,
}

/// A request to reserve every one of its items, or none.
#[derive(Clone, Copy, Debug)]
pub struct ReserveStock<'a> {
    /// The counters to reserve from.
    pub items: &'a [StockItem],
    /// Whether the units are counted as sold even if they are not available.
    pub is_forced: bool,
}

/// The state of a partition when a reservation was made. A refund has no effect once the partition has
/// been reset or the counter has been set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StockVersion {
    pub(crate) generation: i64,
    /// The number of `set` adjustments in the partition before the call.
    pub(crate) epoch: i64,
}

/// An administrative operation on one stock counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StockOperation {
    /// Reads the counts.
    Read,
    /// Decreases the sold count.
    Refund,
    /// Increases the added count.
    Restock,
    /// Overwrites the sold count.
    Set,
}

impl StockOperation {
    /// Returns the name that the HTTP API, the script and stored idempotency keys use.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Refund => "refund",
            Self::Restock => "restock",
            Self::Set => "set",
        }
    }
}

/// A request to read or change one stock counter.
#[derive(Clone, Debug)]
pub struct AdjustStock<'a> {
    /// The operation to apply.
    pub operation: StockOperation,
    /// The counter's field in the partition's hash.
    pub field: &'a str,
    /// The number of units.
    pub amount: u32,
    /// A new value for the added count.
    pub added: Option<u32>,
    /// A digest that identifies the adjustment. For seven days, a repeat with this digest changes nothing.
    pub idempotency_digest: Option<String>,
}

/// The options for creating an idempotency record.
#[derive(Clone, Copy, Debug)]
pub struct BeginOptions<'a> {
    /// A second fingerprint that also matches an existing record. It has 32 characters.
    pub exact_fingerprint: &'a str,
    /// Whether a missing record is created. If it is false, the operation only reads.
    pub may_start: bool,
}

/// A change to a running idempotency record. Every update is safe to retry.
#[derive(Clone, Copy, Debug)]
pub enum RecordUpdate<'a> {
    /// Extends the executor's lease.
    Renew,
    /// Deletes the record, because the request was not executed.
    Delete,
    /// Marks the outcome as unknown: the request may have executed, and no response will be stored.
    Abandon,
    /// Stores this encoded response.
    Complete(&'a [u8]),
}

/// The values that identify one executor's idempotency record in every operation on it.
#[derive(Debug)]
pub(crate) struct RecordParameters {
    pub(crate) key: String,
    /// A key that exists as long as the record, so that no other client can execute the same request.
    pub(crate) claim_key: Option<String>,
    pub(crate) fingerprint: String,
    pub(crate) executor_id: String,
    pub(crate) lease: Duration,
    pub(crate) retention: Duration,
}

/// One operation of the script.
pub(crate) enum Operation<'a> {
    ReserveStock(ReserveStock<'a>),
    RefundStock { version: StockVersion, items: &'a [StockItem] },
    AdjustStock { request: AdjustStock<'a>, partition_key: &'a str },
    BeginRecord { record: &'a RecordParameters, options: BeginOptions<'a> },
    UpdateRecord { record: &'a RecordParameters, update: RecordUpdate<'a> },
    ResetPartition,
}

/// How an operation is handled while its partition has an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OperationClass {
    /// The operation starts something new, and fails immediately.
    Begin,
    /// The operation completes an earlier one, and stays queued until the server is reachable.
    Finalize,
    /// The operation is executed if the server is reachable.
    Admin,
}

/// What is sent in place of an operation whose call received no reply.
pub(crate) enum RetryPolicy {
    /// The operation fails. The undo log rolls back a stock reservation that was executed.
    Never,
    /// The operation is sent again, at most this many times.
    Retry { remaining_count: u8 },
    /// The operation fails, and this one reverses it in case it was executed.
    Compensate(Box<EncodedOperation>),
}

/// An operation in the form of script arguments.
pub(crate) struct EncodedOperation {
    pub(crate) arguments: Vec<Vec<u8>>,
    pub(crate) keys: Vec<String>,
    pub(crate) class: OperationClass,
    pub(crate) retry_policy: RetryPolicy,
    /// Whether equal adjacent operations are sent as one, with their count as the last argument.
    pub(crate) is_coalesced: bool,
}

impl Operation<'_> {
    pub(crate) fn to_encoded(&self) -> EncodedOperation {
        let mut arguments = Vec::new();
        self.write_arguments(&mut arguments);
        EncodedOperation {
            arguments,
            keys: self.get_keys(),
            class: self.get_class(),
            retry_policy: self.get_retry_policy(),
            is_coalesced: matches!(self, Self::ReserveStock(_)),
        }
    }

    fn get_class(&self) -> OperationClass {
        match self {
            Self::ReserveStock(_) | Self::BeginRecord { .. } => OperationClass::Begin,
            Self::RefundStock { .. } | Self::UpdateRecord { .. } => OperationClass::Finalize,
            Self::AdjustStock { .. } | Self::ResetPartition => OperationClass::Admin,
        }
    }

    fn get_retry_policy(&self) -> RetryPolicy {
        match self {
            Self::ReserveStock(_) | Self::AdjustStock { .. } | Self::ResetPartition => {
                RetryPolicy::Never
            }
            // A retried refund takes effect once, because the undo log first rolls back the call whose
            // reply was lost. A lost update would block a request that never executed, or leave the
            // outcome of a completed request unknown.
            Self::RefundStock { .. } | Self::UpdateRecord { .. } => {
                RetryPolicy::Retry { remaining_count: MAX_RETRIES }
            }
            Self::BeginRecord { record, .. } => {
                let deletion = Operation::UpdateRecord { record, update: RecordUpdate::Delete };
                RetryPolicy::Compensate(Box::new(deletion.to_encoded()))
            }
        }
    }

    fn get_keys(&self) -> Vec<String> {
        match self {
            Self::ReserveStock(_) | Self::RefundStock { .. } | Self::ResetPartition => Vec::new(),
            Self::AdjustStock { request, partition_key } => request
                .idempotency_digest
                .as_ref()
                .map_or_default(|digest| vec![format!("{partition_key}:{digest}")]),
            Self::BeginRecord { record, .. } | Self::UpdateRecord { record, .. } => {
                std::iter::once(&record.key).chain(&record.claim_key).cloned().collect()
            }
        }
    }

    /// Writes the operation's name and arguments, in the order in which the script reads them.
    fn write_arguments(&self, output: &mut impl RedisWrite) {
        match self {
            Self::ReserveStock(ReserveStock { items, is_forced }) => {
                ("reserve_stock", is_forced, items.len()).write_redis_args(output);
                for item in *items {
                    (&item.field, item.limit, item.cost).write_redis_args(output);
                }
            }
            Self::RefundStock { version, items } => {
                ("refund_stock", version.generation, version.epoch, items.len())
                    .write_redis_args(output);
                for item in *items {
                    (&item.field, item.cost).write_redis_args(output);
                }
            }
            Self::AdjustStock { request, .. } => {
                let action = request.operation.as_str();
                let added = request.added.map_or_default(|added| added.to_string());
                let key_ttl_ms = if request.idempotency_digest.is_some() {
                    ADJUSTMENT_KEY_TTL.as_millis()
                } else {
                    0
                };
                ("adjust_stock", action, request.field, request.amount, added, key_ttl_ms)
                    .write_redis_args(output);
            }
            Self::BeginRecord { record, options } => {
                ("begin_record", record.claim_key.is_some()).write_redis_args(output);
                (&record.fingerprint, &record.executor_id, options.exact_fingerprint)
                    .write_redis_args(output);
                (record.lease.as_millis(), record.retention.as_millis(), options.may_start)
                    .write_redis_args(output);
            }
            Self::UpdateRecord { record, update } => {
                let (action, response): (&str, &[u8]) = match update {
                    RecordUpdate::Renew => ("renew", b""),
                    RecordUpdate::Delete => ("delete", b""),
                    RecordUpdate::Abandon => ("abandon", b""),
                    RecordUpdate::Complete(response) => ("complete", response),
                };
                let record_prefix = [&*record.fingerprint, &*record.executor_id].concat();
                ("update_record", record.claim_key.is_some(), action, record_prefix)
                    .write_redis_args(output);
                (record.retention.as_millis(), record.lease.as_millis()).write_redis_args(output);
                output.write_arg(response);
            }
            Self::ResetPartition => "reset_partition".write_redis_args(output),
        }
    }
}
