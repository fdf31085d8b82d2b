//! The operations on idempotency records.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use uuid::Uuid;

use crate::error::LedgerUnavailable;
use crate::operation::{BeginOptions, Operation, RecordParameters, RecordUpdate};
use crate::partition::LedgerPartition;
use crate::reply::BeginReply;

/// Identifies an idempotency record. Each digest is stored as its `Display` text.
#[derive(Clone, Copy, Debug)]
pub struct RecordSpec<D> {
    /// The digest of the client and the idempotency key.
    pub key_digest: D,
    /// A digest of the request that does not depend on the client. If it is set, no other client can
    /// execute the same request while the record exists.
    pub claim_digest: Option<D>,
    /// The digest of the request. Its text must have 32 characters.
    pub fingerprint: D,
    /// How long the executor may go without a renewal before the outcome counts as unknown.
    pub lease: Duration,
    /// How long the record is kept after the request has ended.
    pub retention: Duration,
}

/// One executor's handle to an idempotency record.
pub struct IdempotencyRecord {
    partition: Arc<LedgerPartition>,
    parameters: RecordParameters,
}

impl IdempotencyRecord {
    /// Creates a handle with a new executor id. Nothing is written until [`Self::begin_execution`].
    pub fn new(partition: Arc<LedgerPartition>, spec: &RecordSpec<impl Display>) -> Arc<Self> {
        let prefix = partition.key();
        let parameters = RecordParameters {
            key: format!("{prefix}:{}", spec.key_digest),
            claim_key: spec.claim_digest.as_ref().map(|digest| format!("{prefix}:claim:{digest}")),
            fingerprint: spec.fingerprint.to_string(),
            executor_id: Uuid::new_v4().simple().to_string(),
            lease: spec.lease,
            retention: spec.retention,
        };
        Arc::new(Self { partition, parameters })
    }

    /// Returns the duration of the executor's lease.
    pub fn lease(&self) -> Duration {
        self.parameters.lease
    }

    /// Creates the record unless one exists.
    ///
    /// `on_started` runs when the record has been created, even if this future has been dropped, so its
    /// result can delete the record in `Drop`. If the reply is lost, the record is deleted.
    pub async fn begin_execution<T: Send + 'static>(
        self: Arc<Self>,
        options: BeginOptions<'_>,
        on_started: impl FnOnce(Arc<Self>) -> T + Send + Sync + 'static,
    ) -> Result<BeginReply<T>, LedgerUnavailable> {
        let record = self.clone();
        let receiver = self.partition.enqueue_operation(
            &Operation::BeginRecord { record: &self.parameters, options },
            |(status, response): (String, Vec<u8>), _| {
                BeginReply::from_status(&status, response, || on_started(record))
            },
        );
        receiver.await.map_err(|_| self.partition.to_unavailable_error())
    }

    /// Enqueues `update` immediately. The returned future waits a bounded time for it, and dropping the
    /// future does not cancel it.
    pub fn apply_update(&self, update: RecordUpdate<'_>) -> impl Future<Output = ()> + use<> {
        self.partition
            .finalize_operation(&Operation::UpdateRecord { record: &self.parameters, update })
    }

    /// Renews the executor's lease, and waits without a timeout until the renewal has been executed or has
    /// used up its retries.
    pub async fn renew_lease(&self) -> Result<(), LedgerUnavailable> {
        let renewal =
            Operation::UpdateRecord { record: &self.parameters, update: RecordUpdate::Renew };
        self.partition.execute_operation::<u8>(&renewal).await.map(drop)
    }
}
