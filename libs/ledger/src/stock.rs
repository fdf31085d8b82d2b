//! The operations on stock counters. A counter stores the units sold, so a crash can only leave units unsold.

use tokio::sync::oneshot;

use crate::error::LedgerUnavailable;
use crate::operation::{AdjustStock, Operation, ReserveStock, StockItem, StockVersion};
use crate::partition::LedgerPartition;
use crate::reply::{ReserveStockReply, StockCounts};

impl LedgerPartition {
    /// Enqueues a reservation. `on_reply` runs even if the receiver has been dropped, so its result can
    /// refund the units in `Drop`. The receiver yields an error if the partition is unavailable.
    pub fn reserve_stock<U: Send + 'static>(
        &self,
        request: ReserveStock<'_>,
        on_reply: impl FnOnce(ReserveStockReply) -> U + Send + Sync + 'static,
    ) -> oneshot::Receiver<U> {
        self.enqueue_operation(&Operation::ReserveStock(request), move |group_reply, metadata| {
            on_reply(ReserveStockReply::new(group_reply, metadata))
        })
    }

    /// Enqueues the refund of a reservation immediately. The refund is retried, and takes effect at most
    /// once. The returned future waits a bounded time for it, and dropping the future does not cancel it.
    pub fn refund_stock(
        &self,
        version: StockVersion,
        items: &[StockItem],
    ) -> impl Future<Output = ()> + use<> {
        self.finalize_operation(&Operation::RefundStock { version, items })
    }

    /// Reads or changes one counter, and returns its resulting counts. This also works after data loss.
    pub async fn adjust_stock(
        &self,
        request: AdjustStock<'_>,
    ) -> Result<StockCounts, LedgerUnavailable> {
        self.execute_operation(&Operation::AdjustStock { request, partition_key: self.key() }).await
    }
}
