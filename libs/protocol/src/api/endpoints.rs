//! The route table: one typed endpoint for each operation, and the list of all routes.

use http::Method;

use super::route::{Endpoint, ErrorResponseSpec, NoBody, Operation, Route};
use super::{
    AcquireLockRequest, AcquireTokensRequest, AcquireTokensResponse, GenerateIdsRequest,
    GenerateIdsResponse, LeaseResponse, ListLocksResponse, NDJSON_CONTENT_TYPE, RenewLeaseRequest,
    ResetLedgerRequest, ResetLedgerResponse, RevokeRequest, StockRequest, StockResponse,
};

/// Every route that the sidecar serves and that the OpenAPI document describes.
pub static ROUTES: &[&Route] = &[
    &ACQUIRE_LOCK.route,
    &HOLD_LOCK.route,
    &RENEW_LEASE.route,
    &RELEASE_LEASE.route,
    &LIST_LOCKS.route,
    &REVOKE_LOCK.route,
    &ACQUIRE_TOKENS.route,
    &READ_STOCK.route,
    &REFUND_STOCK.route,
    &RESTOCK.route,
    &SET_SOLD.route,
    &RESET_LEDGER.route,
    &GENERATE_IDS.route,
];

/// The endpoint of [`Operation::AcquireLock`].
pub static ACQUIRE_LOCK: Endpoint<AcquireLockRequest, LeaseResponse> =
    Endpoint::new(Operation::AcquireLock, Method::POST, "/v1/locks/{resource}/acquire")
        .with_operation_id("acquireLock")
        .with_success("The lock was acquired.")
        .with_errors(ACQUIRE_LOCK_ERRORS);

/// The endpoint of [`Operation::HoldLock`].
pub static HOLD_LOCK: Endpoint<AcquireLockRequest, LeaseResponse> =
    Endpoint::new(Operation::HoldLock, Method::POST, "/v1/locks/{resource}/hold")
        .with_operation_id("holdLock")
        .with_response_content_type(NDJSON_CONTENT_TYPE)
        .with_success(
            "Each line is a lease event. The lease is renewed while the connection is open.",
        )
        .with_errors(ACQUIRE_LOCK_ERRORS);

/// The endpoint of [`Operation::RenewLease`].
pub static RENEW_LEASE: Endpoint<RenewLeaseRequest, LeaseResponse> =
    Endpoint::new(Operation::RenewLease, Method::POST, "/v1/leases/{lease}/renew")
        .with_operation_id("renewLease")
        .with_success("The lease was renewed.")
        .with_errors(&[LEASE_LOST, NO_QUORUM]);

/// The endpoint of [`Operation::ReleaseLease`].
pub static RELEASE_LEASE: Endpoint<NoBody, NoBody> =
    Endpoint::new(Operation::ReleaseLease, Method::DELETE, "/v1/leases/{lease}")
        .with_operation_id("releaseLease")
        .with_success("The lease was released.")
        .with_errors(&[LEASE_LOST]);

/// The endpoint of [`Operation::ListLocks`].
pub static LIST_LOCKS: Endpoint<NoBody, ListLocksResponse> =
    Endpoint::new(Operation::ListLocks, Method::GET, "/v1/locks")
        .with_operation_id("listLocks")
        .with_success("The locks that this pod holds.");

/// The endpoint of [`Operation::RevokeLock`].
pub static REVOKE_LOCK: Endpoint<RevokeRequest, ListLocksResponse> =
    Endpoint::new(Operation::RevokeLock, Method::POST, "/v1/locks/{resource}/revoke")
        .with_operation_id("revokeLock")
        .with_success("The listed leases will not be renewed.")
        .with_errors(&[NOT_FOUND]);

/// The endpoint of [`Operation::AcquireTokens`].
pub static ACQUIRE_TOKENS: Endpoint<AcquireTokensRequest, AcquireTokensResponse> =
    Endpoint::new(Operation::AcquireTokens, Method::POST, "/v1/limits/{resource}/{rule}/acquire")
        .with_operation_id("chargeRule")
        .with_success("The tokens were acquired.")
        .with_errors(&[NOT_FOUND, RATE_LIMITED, LEDGER_UNAVAILABLE]);

/// The endpoint of [`Operation::ReadStock`].
pub static READ_STOCK: Endpoint<StockRequest, StockResponse> =
    Endpoint::new(Operation::ReadStock, Method::POST, "/v1/limits/{resource}/{rule}/read")
        .with_operation_id("readStock")
        .with_success("The state of the stock counter.")
        .with_errors(LEDGER_ERRORS);

/// The endpoint of [`Operation::RefundStock`].
pub static REFUND_STOCK: Endpoint<StockRequest, StockResponse> =
    Endpoint::new(Operation::RefundStock, Method::POST, "/v1/limits/{resource}/{rule}/refund")
        .with_operation_id("refundStock")
        .with_success("The state of the stock counter after the refund.")
        .with_errors(LEDGER_ERRORS);

/// The endpoint of [`Operation::Restock`].
pub static RESTOCK: Endpoint<StockRequest, StockResponse> =
    Endpoint::new(Operation::Restock, Method::POST, "/v1/limits/{resource}/{rule}/restock")
        .with_operation_id("restock")
        .with_success("The state of the stock counter after the units were added.")
        .with_errors(LEDGER_ERRORS);

/// The endpoint of [`Operation::SetSold`].
pub static SET_SOLD: Endpoint<StockRequest, StockResponse> =
    Endpoint::new(Operation::SetSold, Method::POST, "/v1/limits/{resource}/{rule}/set")
        .with_operation_id("setSold")
        .with_success("The state of the stock counter after it was overwritten.")
        .with_errors(LEDGER_ERRORS);

/// The endpoint of [`Operation::ResetLedger`].
pub static RESET_LEDGER: Endpoint<ResetLedgerRequest, ResetLedgerResponse> =
    Endpoint::new(Operation::ResetLedger, Method::POST, "/v1/ledgers/{resource}/reset")
        .with_operation_id("resetLedger")
        .with_success("The ledger is in service.")
        .with_errors(LEDGER_ERRORS);

/// The endpoint of [`Operation::GenerateIds`].
pub static GENERATE_IDS: Endpoint<GenerateIdsRequest, GenerateIdsResponse> =
    Endpoint::new(Operation::GenerateIds, Method::POST, "/v1/ids/{resource}")
        .with_operation_id("makeIds")
        .with_success("The ids were generated.")
        .with_errors(&[NOT_FOUND, NO_QUORUM]);

const ACQUIRE_LOCK_ERRORS: &[ErrorResponseSpec] =
    &[NOT_FOUND, LOCK_BUSY, TOO_MANY_LEASES, NO_QUORUM];
const LEDGER_ERRORS: &[ErrorResponseSpec] = &[NOT_FOUND, LEDGER_UNAVAILABLE];

const NOT_FOUND: ErrorResponseSpec = ErrorResponseSpec {
    status: 404,
    description: "No resource or rule with this name selects this pod.",
};
const LOCK_BUSY: ErrorResponseSpec =
    ErrorResponseSpec { status: 409, description: "The lock is held by another client." };
const LEASE_LOST: ErrorResponseSpec =
    ErrorResponseSpec { status: 410, description: "The lease was already lost." };
const RATE_LIMITED: ErrorResponseSpec =
    ErrorResponseSpec { status: 429, description: "The rule's limit was reached." };
const TOO_MANY_LEASES: ErrorResponseSpec =
    ErrorResponseSpec { status: 429, description: "This pod holds or waits for too many locks." };
const NO_QUORUM: ErrorResponseSpec = ErrorResponseSpec {
    status: 503,
    description: "A majority of the lock nodes is unavailable. An existing lease keeps its deadline.",
};
const LEDGER_UNAVAILABLE: ErrorResponseSpec =
    ErrorResponseSpec { status: 503, description: "The ledger is unavailable." };
