//! The first phase of a transaction: records the idempotency key, and reserves stock.

use http::header::EXPECT;
use http::request::Parts;
use hyper::body::Body as _;
use sluice_proxy::body::{Body, Response, timeout};

use crate::error::Problem;
use crate::idempotency::{BeginResult, ExecutionGuard, IdempotentRequest};
use crate::rate_limit::{Admission, Rejection};
use crate::response::ResponseProtocol;
use crate::stock::StockReservation;

pub(super) enum PrepareResult {
    /// The request is to be forwarded.
    Proceed(PreparedTransaction),
    /// The request is a duplicate, and gets this stored response.
    Replay(Box<Response>),
}

/// What a request has recorded in the ledger. Dropping it rolls that back.
pub(super) struct PreparedTransaction {
    /// `Some` if the request has an idempotency key.
    pub(super) execution: Option<ExecutionGuard>,
    pub(super) stock: Vec<StockReservation>,
}

/// Prepares a request. A duplicate is detected before any stock is reserved, so it gets its stored
/// response even when no stock is left.
pub(super) async fn prepare_transaction<'a>(
    head: &mut Parts,
    body: &mut Body,
    reservations: &mut Admission<'a>,
    idempotent_request: Option<Box<IdempotentRequest<'_>>>,
) -> Result<PrepareResult, Box<Rejection<'a>>> {
    let Some(idempotent_request) = idempotent_request else {
        // A body that failed on its way to the app would cost a unit, so it is buffered first. A gRPC
        // stream is not, because it may wait for its response.
        if reservations.needs_stock()
            && reservations.find_cached_shortage().is_none()
            && ResponseProtocol::from_headers(&head.headers) == ResponseProtocol::Http
            && !body.is_end_stream()
        {
            timeout::read_ahead(body).await.map_err(Problem::from)?;
            head.headers.remove(EXPECT);
        }
        let stock = reservations.reserve_stock().await?;
        return Ok(PrepareResult::Proceed(PreparedTransaction { execution: None, stock }));
    };

    let read_fingerprint =
        async { idempotent_request.read_fingerprint(head, body).await.map_err(Problem::from) };
    let fingerprint = timeout::limit_read_time(read_fingerprint).await?;
    head.headers.remove(EXPECT);
    // A request that is about to be rejected must not cost a ledger write.
    let shortage = reservations.find_cached_shortage();
    match idempotent_request.begin(fingerprint, shortage.is_none()).await.map_err(Problem::from)? {
        BeginResult::Replay(response) => Ok(PrepareResult::Replay(response)),
        BeginResult::Execute(execution) => {
            let stock = reservations.reserve_stock().await?;
            Ok(PrepareResult::Proceed(PreparedTransaction { execution: Some(execution), stock }))
        }
        BeginResult::NotStarted => {
            let shortage = shortage.expect("only a stock shortage prevents the start");
            Err(reservations.reject_for_shortage(shortage))
        }
    }
}
