//! The single execution of an idempotent request. Its record has a lease, so if this pod crashes,
//! duplicates get `OutcomeUnknown` when the lease expires.

use std::sync::Arc;

use bytes::Bytes;
use sluice_ledger::{IdempotencyRecord, RecordUpdate};
use sluice_policy::IdempotencyPolicy;
use sluice_proxy::body::Response;
use tokio::sync::OwnedMutexGuard;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::response_codec::encode_response;

const RENEWALS_PER_LEASE: u32 = 3;

/// Owns a running idempotency record, and renews its lease.
///
/// Dropping the guard before [`Self::into_sent`] deletes the record. Dropping it afterwards marks the
/// outcome as unknown.
pub struct ExecutionGuard {
    record: Arc<IdempotencyRecord>,
    policy: Arc<IdempotencyPolicy>,
    state: ExecutionState,
    /// The lock for which the duplicates in this pod wait.
    single_flight: Option<OwnedMutexGuard<Option<Bytes>>>,
    _renewal_task: AbortOnDropHandle<()>,
}

#[derive(Clone, Copy)]
enum ExecutionState {
    NotSent,
    Sent,
    Finalized,
}

impl ExecutionGuard {
    pub(super) fn new(record: Arc<IdempotencyRecord>, policy: Arc<IdempotencyPolicy>) -> Self {
        let renewal_task = AbortOnDropHandle::new(tokio::spawn(renew_periodically(record.clone())));
        Self {
            record,
            policy,
            state: ExecutionState::NotSent,
            single_flight: None,
            _renewal_task: renewal_task,
        }
    }

    pub(super) fn with_single_flight(mut self, guard: OwnedMutexGuard<Option<Bytes>>) -> Self {
        self.single_flight = Some(guard);
        self
    }

    /// Marks the request as sent, which means that the application may execute it.
    pub fn into_sent(mut self) -> Self {
        self.state = ExecutionState::Sent;
        self
    }

    /// Returns whether `response` states that the application did not execute the request.
    pub fn is_retryable(&self, response: &Response) -> bool {
        self.policy.is_retryable(response.status(), response.headers())
    }

    /// Deletes the record of a request that was not executed, so that its key can be used again.
    pub async fn delete_record(mut self) {
        self.state = ExecutionState::Finalized;
        self.record.apply_update(RecordUpdate::Delete).await;
    }

    /// Buffers and stores `response` before the client receives it. If its body is truncated, the outcome
    /// is recorded as unknown.
    pub async fn store_response(mut self, response: &mut Response) {
        let Some(encoded_response) = encode_response(response).await else { return };
        self.state = ExecutionState::Finalized;
        if let Some(single_flight) = &mut self.single_flight {
            **single_flight = Some(encoded_response.clone());
        }
        self.record.apply_update(RecordUpdate::Complete(&encoded_response)).await;
    }
}

impl Drop for ExecutionGuard {
    fn drop(&mut self) {
        match self.state {
            ExecutionState::NotSent => drop(self.record.apply_update(RecordUpdate::Delete)),
            ExecutionState::Sent => drop(self.record.apply_update(RecordUpdate::Abandon)),
            ExecutionState::Finalized => {}
        }
    }
}

async fn renew_periodically(record: Arc<IdempotencyRecord>) {
    loop {
        sleep(record.lease() / RENEWALS_PER_LEASE).await;
        // Awaiting the renewal keeps at most one of them queued while the ledger is unavailable.
        let _ = record.renew_lease().await;
    }
}
