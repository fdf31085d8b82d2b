//! The second phase of a transaction: forwards the request in a task that outlives the client, and
//! then commits or rolls back.

use std::time::Duration;

use futures_util::future::OptionFuture;
use hyper::body::Body as _;
use sluice_analysis::Track;
use sluice_limiter::ConcurrencyPermit;
use sluice_proxy::body::Request;
use sluice_proxy::body::timeout::wait_for_idle_timeout;
use sluice_proxy::server::Drain;
use tokio::sync::oneshot;

use super::permits::{BodyIdleTimeout, DETACHED_REQUEST_TIMEOUT, attach_permits};
use super::prepare::PreparedTransaction;
use crate::delivery::{DeliveryError, DeliveryStatus};
use crate::idempotency::ExecutionGuard;
use crate::pipeline::context::{OwnedRequestContext, RequestContext};
use crate::pipeline::forwarding::{Completion, forward_request};
use crate::response::ResponseProtocol;
use crate::stock::StockReservation;

/// The longest pause in the body of a request that holds a concurrency permit.
const BODY_IDLE_TIMEOUT: Duration = Duration::from_secs(30);

/// A request that the app may see from now on, with everything that it holds.
pub(super) struct DetachedRequest {
    context: OwnedRequestContext,
    request: Request,
    execution: Option<ExecutionGuard>,
    stock: CommitOnDrop,
    permits: Vec<ConcurrencyPermit>,
    body_idle_timeout: Option<BodyIdleTimeout>,
    /// How long the task keeps running after the client has disconnected.
    disconnect_timeout: Duration,
}

/// The result of the task.
pub(super) struct TransactionReply {
    pub(super) completion: Completion,
    /// The version that served the request.
    pub(super) track: Option<Track>,
}

/// The stock reservations of a request that may have run. Dropping them commits them.
struct CommitOnDrop(Vec<StockReservation>);

impl Drop for CommitOnDrop {
    fn drop(&mut self) {
        self.0.drain(..).for_each(StockReservation::commit);
    }
}

impl DetachedRequest {
    pub(super) fn new(
        context: &RequestContext<'_>,
        mut request: Request,
        prepared: PreparedTransaction,
        permits: Vec<ConcurrencyPermit>,
    ) -> Self {
        let PreparedTransaction { execution, stock } = prepared;
        let is_grpc = context.protocol == ResponseProtocol::Grpc;
        // The pauses of a gRPC stream are intended.
        let body_idle_timeout: Option<BodyIdleTimeout> =
            if permits.is_empty() || is_grpc || request.body().is_end_stream() {
                None
            } else {
                Some(Box::pin(wait_for_idle_timeout(request.body_mut(), BODY_IDLE_TIMEOUT)))
            };
        // A gRPC call with no deadline, such as a watch, may end only when the app sees it cancelled.
        let is_cancellable = is_grpc
            && !request.headers().contains_key("grpc-timeout")
            && execution.is_none()
            && stock.is_empty();
        Self {
            context: context.to_owned_context(),
            request,
            execution: execution.map(ExecutionGuard::into_sent),
            stock: CommitOnDrop(stock),
            permits,
            body_idle_timeout,
            disconnect_timeout: if is_cancellable {
                Duration::ZERO
            } else {
                DETACHED_REQUEST_TIMEOUT
            },
        }
    }

    /// Spawns the task that forwards the request to `track`. Dropping the returned receiver starts the
    /// disconnect timeout.
    pub(super) fn spawn_task(
        self,
        drain: &Drain,
        track: Option<Track>,
    ) -> oneshot::Receiver<TransactionReply> {
        let (mut reply_sender, reply_receiver) = oneshot::channel();
        let disconnect_timeout = self.disconnect_timeout;
        drain.spawn(async move {
            let wait_for_disconnect_timeout = async {
                reply_sender.closed().await;
                tokio::time::sleep(disconnect_timeout).await;
            };
            let reply = tokio::select! {
                biased;
                reply = self.forward_and_finalize(track) => reply,
                () = wait_for_disconnect_timeout => return,
            };
            drop(reply_sender.send(reply));
        });
        reply_receiver
    }

    async fn forward_and_finalize(mut self, mut track: Option<Track>) -> TransactionReply {
        let context = self.context.as_context();
        let has_content_length = self.request.body().size_hint().exact().is_some();
        let result = tokio::select! {
            biased;
            result = forward_request(&context, self.request, &mut track) => result,
            Some(error) = OptionFuture::from(self.body_idle_timeout.as_mut()) => {
                Err(DeliveryError::Rejected { request: Box::default(), problem: error.into() })
            }
        };
        let mut completion = Completion::new(result, context.protocol);
        finalize_transaction(&mut completion, self.stock, self.execution).await;

        // Once the app has responded, a body of unknown length is one half of a duplex stream, whose
        // pauses are intended.
        if !has_content_length || !matches!(completion.status, DeliveryStatus::Responded(_)) {
            self.body_idle_timeout = None;
        }
        completion.response = completion
            .response
            .map(|response| attach_permits(response, self.permits, self.body_idle_timeout));
        TransactionReply { completion, track }
    }
}

/// Refunds the stock of a request that did not run or that the app rejected with 4xx, and updates its
/// idempotency record.
async fn finalize_transaction(
    completion: &mut Completion,
    mut stock: CommitOnDrop,
    execution: Option<ExecutionGuard>,
) {
    let app_response = if matches!(completion.status, DeliveryStatus::Responded(_)) {
        completion.response.as_mut().ok()
    } else {
        None
    };
    let is_retryable = completion.status.is_unprocessed()
        || execution
            .as_ref()
            .zip(app_response.as_deref())
            .is_some_and(|(execution, response)| execution.is_retryable(response));
    let is_client_error =
        app_response.as_ref().is_some_and(|response| response.status().is_client_error());
    if is_retryable || is_client_error {
        for reservation in &mut stock.0 {
            reservation.rollback().await;
        }
    }

    let Some(execution) = execution else { return };
    if is_retryable {
        execution.delete_record().await;
    } else if let Some(response) = app_response {
        execution.store_response(response).await;
    } else {
        // Dropping the guard records that the outcome is unknown.
        drop(execution);
    }
}
