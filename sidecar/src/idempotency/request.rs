//! Decides whether a request on an idempotent route is executed, replayed or rejected.

use std::sync::Arc;
use std::time::Duration;

use http::header::UPGRADE;
use http::request::Parts;
use sluice_ledger::{BeginOptions, BeginReply, IdempotencyRecord, RecordSpec};
use sluice_policy::request::KeyDigest;
use sluice_policy::{IdempotencyPolicy, RoutePolicy};
use sluice_proxy::body::{Body, Response};
use tokio::time::{Instant, sleep, timeout_at};

use super::MAX_BODY_BYTES;
use super::error::{IdempotencyError, IdempotencyErrorKind};
use super::execution::ExecutionGuard;
use super::fingerprint::Fingerprint;
use super::response_codec::decode_response;
use super::store::{IdempotencyStore, RequestId};
use crate::route_table::RouteTable;

/// The interval at which one duplicate in each pod polls the record of a request that runs in another pod.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// A request that matches an idempotent route.
pub struct IdempotentRequest<'a> {
    pub(super) route_table: &'a RouteTable,
    pub(super) route: &'a RoutePolicy,
    pub(super) policy: &'a Arc<IdempotencyPolicy>,
    pub(super) store: &'a IdempotencyStore,
    /// The digest of the client and the idempotency key.
    pub(super) key: KeyDigest,
    /// The digest of the idempotency key alone, if it is too long for another client to choose by chance.
    pub(super) unique_key: Option<KeyDigest>,
}

/// The result of [`IdempotentRequest::begin`].
pub enum BeginResult {
    /// The request is new, and must be sent to the application.
    Execute(ExecutionGuard),
    /// The request has already been executed, and this is its response.
    Replay(Box<Response>),
    /// The request is new, and `may_start` was false.
    NotStarted,
}

impl IdempotentRequest<'_> {
    /// Buffers the whole body, and returns the fingerprint that distinguishes this request from a
    /// different one with the same key.
    pub async fn read_fingerprint(
        &self,
        head: &Parts,
        body: &mut Body,
    ) -> Result<Fingerprint, IdempotencyError> {
        if head.headers.contains_key(UPGRADE) {
            return Err(self.to_error(IdempotencyErrorKind::UpgradeRequested));
        }
        let bytes = body
            .read_to_end(MAX_BODY_BYTES)
            .await
            .map_err(|error| self.to_error(IdempotencyErrorKind::Body(error)))?;
        let fingerprint = Fingerprint::new(head, &bytes, &self.policy.client_key);
        *body = Body::from_bytes(bytes);
        Ok(fingerprint)
    }

    /// Looks up the request's record, and creates it if there is none and `may_start` is true. If a
    /// duplicate is running, this waits for it for at most the route's `maxWait`.
    pub async fn begin(
        &self,
        fingerprint: Fingerprint,
        may_start: bool,
    ) -> Result<BeginResult, IdempotencyError> {
        self.begin_or_wait(fingerprint, may_start).await.map_err(|kind| self.to_error(kind))
    }

    async fn begin_or_wait(
        &self,
        fingerprint: Fingerprint,
        may_start: bool,
    ) -> Result<BeginResult, IdempotencyErrorKind> {
        let max_wait = self.route.max_wait;
        let deadline = Instant::now() + max_wait.into();
        let id = RequestId { key: self.key, fingerprint: fingerprint.normalized };
        let mut single_flight = timeout_at(deadline, self.store.get_single_flight(id).lock_owned())
            .await
            .map_err(|_| IdempotencyErrorKind::StillRunning { max_wait })?;
        while single_flight.is_none() {
            match self.begin_record(fingerprint, may_start).await? {
                BeginReply::Started(guard) => {
                    return Ok(BeginResult::Execute(guard.with_single_flight(single_flight)));
                }
                BeginReply::NotStarted => return Ok(BeginResult::NotStarted),
                BeginReply::Completed(response) => *single_flight = Some(response.into()),
                BeginReply::Running if Instant::now() < deadline => sleep(POLL_INTERVAL).await,
                BeginReply::Running => return Err(IdempotencyErrorKind::StillRunning { max_wait }),
                BeginReply::FingerprintMismatch => return Err(IdempotencyErrorKind::KeyReused),
                BeginReply::ClaimedByOtherClient => {
                    return Err(IdempotencyErrorKind::ClientChanged);
                }
                BeginReply::OutcomeUnknown => return Err(IdempotencyErrorKind::OutcomeUnknown),
            }
        }
        let response = single_flight.as_ref().and_then(decode_response);
        let response = response.ok_or(IdempotencyErrorKind::ResponseNotStored)?;
        Ok(BeginResult::Replay(Box::new(response)))
    }

    /// Makes one attempt to create the request's record, with a new executor id.
    async fn begin_record(
        &self,
        fingerprint: Fingerprint,
        may_start: bool,
    ) -> Result<BeginReply<ExecutionGuard>, IdempotencyErrorKind> {
        let spec = RecordSpec {
            key_digest: self.key,
            claim_digest: self
                .unique_key
                .map(|key| KeyDigest::from_parts([key.0, fingerprint.without_client.0])),
            fingerprint: fingerprint.normalized,
            lease: self.route_table.policy.ttl.into(),
            retention: self.policy.retention.into(),
        };
        let options = BeginOptions { exact_fingerprint: &fingerprint.exact.to_string(), may_start };
        let policy = self.policy.clone();
        IdempotencyRecord::new(self.store.partition.clone(), &spec)
            .begin_execution(options, |record| ExecutionGuard::new(record, policy))
            .await
            .map_err(|error| IdempotencyErrorKind::Ledger(Box::new(error)))
    }

    fn to_error(&self, kind: IdempotencyErrorKind) -> IdempotencyError {
        IdempotencyError {
            resource_name: self.route_table.resource_name.clone(),
            route_name: self.route.name.clone(),
            kind,
        }
    }
}
