//! Combines queued operations into one script call, and distributes its replies.

use redis::{RedisWrite, ToRedisArgs, Value};

use crate::operation::{EncodedOperation, OperationClass, RetryPolicy, StockVersion};
use crate::reply::ReplyMetadata;

const MAX_BATCH_OPERATIONS: usize = 512;
const MAX_BATCH_BYTES: usize = 4 << 20;

/// Receives the reply to an operation. If it is dropped without being called, the operation may still
/// have been executed.
pub(crate) type ReplyCallback = Box<dyn FnOnce(Value, ReplyMetadata) + Send + Sync>;

pub(crate) struct QueuedOperation {
    pub(crate) operation: EncodedOperation,
    pub(crate) on_reply: ReplyCallback,
}

impl QueuedOperation {
    /// Returns the operation to send after this one received no reply, according to its retry policy.
    fn into_retry(mut self) -> Option<Self> {
        match self.operation.retry_policy {
            RetryPolicy::Never => None,
            RetryPolicy::Retry { remaining_count } => {
                let remaining_count = remaining_count.checked_sub(1)?;
                self.operation.retry_policy = RetryPolicy::Retry { remaining_count };
                Some(self)
            }
            RetryPolicy::Compensate(compensation) => {
                Some(Self { operation: *compensation, on_reply: Box::new(|_, _| ()) })
            }
        }
    }
}

/// The operations of one script call, in order.
pub(crate) struct Batch(Vec<QueuedOperation>);

impl Batch {
    /// Removes as many operations from the front of `queue` as fit in one call.
    pub(crate) fn take_from(queue: &mut Vec<QueuedOperation>) -> Self {
        let mut total_bytes = 0;
        let operation_count = queue
            .iter()
            .take(MAX_BATCH_OPERATIONS)
            .take_while(|queued| {
                total_bytes += queued.operation.arguments.iter().map(Vec::len).sum::<usize>();
                total_bytes <= MAX_BATCH_BYTES
            })
            .count();
        Self(queue.drain(..operation_count).collect())
    }

    pub(crate) fn iter_keys(&self) -> impl Iterator<Item = &String> {
        self.0.iter().flat_map(|queued| &queued.operation.keys)
    }

    /// Calls each operation's callback. Returns the retries of the `Finalize` operations that the server
    /// had no memory for.
    pub(crate) fn deliver_replies(
        self,
        replies: &[Value],
        version: StockVersion,
    ) -> Vec<QueuedOperation> {
        let group_lengths: Vec<_> = self.iter_groups().map(<[_]>::len).collect();
        let mut operations = self.0.into_iter();
        let mut deferred_operations = Vec::new();
        for (group_length, reply) in group_lengths.into_iter().zip(replies) {
            for (queued, group_index) in operations.by_ref().take(group_length).zip(0..) {
                if queued.operation.class == OperationClass::Finalize && *reply == Value::Nil {
                    deferred_operations.push(queued);
                } else {
                    (queued.on_reply)(reply.clone(), ReplyMetadata { version, group_index });
                }
            }
        }
        Self(deferred_operations).into_retries()
    }

    /// Returns the operations to send after this batch received no reply. All other operations fail.
    pub(crate) fn into_retries(self) -> Vec<QueuedOperation> {
        self.0.into_iter().filter_map(QueuedOperation::into_retry).collect()
    }

    /// Returns the groups of operations that are sent as one.
    fn iter_groups(&self) -> impl Iterator<Item = &[QueuedOperation]> {
        self.0.chunk_by(|previous, next| {
            previous.operation.is_coalesced
                && previous.operation.arguments == next.operation.arguments
        })
    }
}

impl ToRedisArgs for Batch {
    fn write_redis_args<W: ?Sized + RedisWrite>(&self, output: &mut W) {
        for group in self.iter_groups() {
            let operation = &group[0].operation;
            for argument in &operation.arguments {
                output.write_arg(argument);
            }
            if operation.is_coalesced {
                group.len().write_redis_args(output);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::operation::{BeginOptions, Operation, RecordParameters, ReserveStock, StockItem};

    const VERSION: StockVersion = StockVersion { generation: 3, epoch: 4 };

    fn build_batch(operations: &[Operation<'_>]) -> Batch {
        let to_queued = |operation: &Operation<'_>| QueuedOperation {
            operation: operation.to_encoded(),
            on_reply: Box::new(|_, _| ()),
        };
        Batch(operations.iter().map(to_queued).collect())
    }

    fn format_arguments(batch: &Batch) -> String {
        String::from_utf8(batch.to_redis_args().join(&b' ')).unwrap()
    }

    fn build_items() -> [StockItem; 1] {
        [StockItem { field: "units:lamp".to_owned(), limit: 10, cost: 2 }]
    }

    #[test]
    fn equal_adjacent_reservations_are_coalesced_and_refunds_are_not() {
        let items = &build_items();
        let reservation = || Operation::ReserveStock(ReserveStock { items, is_forced: false });
        let refund = || Operation::RefundStock { version: VERSION, items };
        assert_eq!(
            format_arguments(&build_batch(&[reservation(), reservation(), refund(), refund()])),
            "reserve_stock 0 1 units:lamp 10 2 2 \
             refund_stock 3 4 1 units:lamp 2 refund_stock 3 4 1 units:lamp 2"
        );
    }

    #[test]
    fn refund_is_retried_thirty_times_and_reservation_is_never_retried() {
        let items = &build_items();
        let mut batch = build_batch(&[
            Operation::ReserveStock(ReserveStock { items, is_forced: false }),
            Operation::RefundStock { version: VERSION, items },
        ]);
        for _ in 0..30 {
            batch = Batch(batch.into_retries());
            assert_eq!(format_arguments(&batch), "refund_stock 3 4 1 units:lamp 2");
        }
        assert!(batch.into_retries().is_empty());
    }

    #[test]
    fn begin_without_a_reply_is_replaced_by_a_deletion() {
        let record = RecordParameters {
            key: "record".to_owned(),
            claim_key: Some("claim".to_owned()),
            fingerprint: "f".to_owned(),
            executor_id: "e".to_owned(),
            lease: Duration::from_secs(1),
            retention: Duration::from_secs(60),
        };
        let options = BeginOptions { exact_fingerprint: "x", may_start: true };
        let batch = build_batch(&[Operation::BeginRecord { record: &record, options }]);
        assert_eq!(format_arguments(&batch), "begin_record 1 f e x 1000 60000 1");
        let retries = Batch(batch.into_retries());
        assert_eq!(format_arguments(&retries), "update_record 1 delete fe 60000 1000 ");
        assert_eq!(retries.iter_keys().collect::<Vec<_>>(), ["record", "claim"]);
    }
}
