//! The sidecar's loopback HTTP API: its request and response bodies, and its route table.
//!
//! [`ROUTES`] is the only list of operations. The sidecar's router, the OpenAPI document and the
//! CLI's client are all built from it. The doc comments of the body types are the descriptions in
//! the OpenAPI document, and `#[schemars(rename)]` pins their published schema names.

pub mod endpoints;
mod ids;
mod key;
mod limits;
mod locks;
mod openapi;
mod problem;
mod route;
mod stock;

pub use endpoints::ROUTES;
pub use ids::{GenerateIdsRequest, GenerateIdsResponse};
pub use key::KeyParam;
pub use limits::{AcquireTokensRequest, AcquireTokensResponse};
pub use locks::{
    AcquireLockRequest, LeaseEvent, LeaseResponse, ListLocksResponse, LockHolder,
    RenewLeaseRequest, RevokeRequest,
};
pub use openapi::build_openapi_document;
pub use problem::ProblemDetails;
pub use route::{Endpoint, NoBody, Operation, Payload, Route, encode_path_segment};
pub use stock::{ResetLedgerRequest, ResetLedgerResponse, StockRequest, StockResponse};

/// The path at which the sidecar serves its OpenAPI document.
pub const OPENAPI_PATH: &str = "/openapi.json";
/// The maximum size of a request body, in bytes.
pub const MAX_REQUEST_BODY_BYTES: usize = 64 << 10;

/// The media type of request bodies and of most response bodies.
pub const JSON_CONTENT_TYPE: &str = "application/json";
/// The media type of a response that streams one JSON value on each line.
pub const NDJSON_CONTENT_TYPE: &str = "application/x-ndjson";
/// The media type of an error response.
pub const PROBLEM_CONTENT_TYPE: &str = "application/problem+json";
