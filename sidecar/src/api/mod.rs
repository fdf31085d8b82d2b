//! The handler of the loopback API, through which the app uses locks, rate limits, stock and ids.
//!
//! The routes and the body types are defined in [`sluice_protocol::api`].

mod error;
mod holders;
mod ids;
mod limits;
mod locks;
mod request_body;
mod router;
mod stock;

use std::sync::Arc;

use error::ApiError;
use http::header::ALLOW;
use http::{HeaderValue, Method, StatusCode};
use router::{PathParameters, RouteTarget, Router};
use sluice_ledger::StockOperation;
use sluice_protocol::api::{Operation, build_openapi_document};
use sluice_proxy::body::{Body, Request, Response};
use sluice_proxy::server::{Connection, Handler};

use crate::error::Problem;
use crate::response::{ResponseProtocol, build_json_response};
use crate::state::SidecarState;

/// The handler of the API port.
pub struct ApiHandler {
    state: Arc<SidecarState>,
    router: Router,
}

impl Handler for ApiHandler {
    async fn handle(&self, request: Request, _: &Arc<Connection>) -> Result<Response, h2::Error> {
        let (head, body) = request.into_parts();
        let Some((target, parameters)) = self.router.match_path(head.uri.path()) else {
            return Ok(build_error_response(ApiError::UnknownPath));
        };
        if head.method != target.method() {
            return Ok(build_method_not_allowed_response(head.method, target.method()));
        }
        let result = match target {
            RouteTarget::Api(route) => {
                self.dispatch_operation(route.operation, &parameters, body).await
            }
            RouteTarget::OpenApiDocument => {
                Ok(build_json_response(StatusCode::OK, &build_openapi_document()))
            }
        };
        Ok(result.unwrap_or_else(build_error_response))
    }
}

impl ApiHandler {
    pub fn new(state: Arc<SidecarState>) -> Self {
        Self { state, router: Router::new() }
    }

    async fn dispatch_operation(
        &self,
        operation: Operation,
        parameters: &PathParameters<'_>,
        body: Body,
    ) -> Result<Response, Problem> {
        let state = &*self.state;
        let PathParameters { resource_name, lease_id, .. } = parameters;
        match operation {
            Operation::AcquireLock => locks::acquire_lock(state, resource_name, body).await,
            Operation::HoldLock => locks::hold_lock(state, resource_name, body).await,
            Operation::RenewLease => locks::renew_lease(state, lease_id, body).await,
            Operation::ReleaseLease => locks::release_lease(state, lease_id).await,
            Operation::ListLocks => Ok(holders::list_locks(state)),
            Operation::RevokeLock => holders::revoke_lock(state, resource_name, body).await,
            Operation::AcquireTokens => limits::acquire_tokens(state, parameters, body).await,
            Operation::ReadStock => {
                stock::adjust_stock(state, parameters, StockOperation::Read, body).await
            }
            Operation::RefundStock => {
                stock::adjust_stock(state, parameters, StockOperation::Refund, body).await
            }
            Operation::Restock => {
                stock::adjust_stock(state, parameters, StockOperation::Restock, body).await
            }
            Operation::SetSold => {
                stock::adjust_stock(state, parameters, StockOperation::Set, body).await
            }
            Operation::ResetLedger => stock::reset_ledger(state, resource_name, body).await,
            Operation::GenerateIds => ids::generate_ids(state, resource_name, body).await,
        }
    }
}

fn build_error_response(error: impl Into<Problem>) -> Response {
    error.into().to_response(ResponseProtocol::Http)
}

fn build_method_not_allowed_response(actual: Method, expected: &Method) -> Response {
    let error = ApiError::MethodNotAllowed { actual, expected: expected.clone() };
    let mut response = build_error_response(error);
    let allowed_method =
        HeaderValue::from_str(expected.as_str()).expect("a method is a valid header value");
    response.headers_mut().insert(ALLOW, allowed_method);
    response
}
