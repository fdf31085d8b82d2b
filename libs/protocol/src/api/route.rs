//! The types of the route table's entries.

use std::fmt::{Display, Write};
use std::marker::PhantomData;

use http::Method;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Serialize;

use super::JSON_CONTENT_TYPE;

/// A function that registers a type's schema with a generator, and returns a reference to it.
pub type SchemaFn = fn(&mut SchemaGenerator) -> Schema;

/// An operation of the API. The sidecar dispatches on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Acquires a lock, whose lease the client renews.
    AcquireLock,
    /// Acquires a lock, whose lease the sidecar renews while the connection is open.
    HoldLock,
    /// Extends a lease.
    RenewLease,
    /// Releases a lease.
    ReleaseLease,
    /// Lists the locks that the pod holds.
    ListLocks,
    /// Stops the renewal of leases.
    RevokeLock,
    /// Acquires tokens from a rate-limit rule.
    AcquireTokens,
    /// Reads a stock counter.
    ReadStock,
    /// Returns sold units to a stock counter.
    RefundStock,
    /// Adds units to a stock counter.
    Restock,
    /// Overwrites the number of sold units of a stock counter.
    SetSold,
    /// Puts a ledger back in service after data loss.
    ResetLedger,
    /// Generates unique ids.
    GenerateIds,
}

/// A documented error response of an operation.
#[derive(Debug)]
pub(super) struct ErrorResponseSpec {
    pub(super) status: u16,
    pub(super) description: &'static str,
}

/// One entry of the route table.
#[derive(Debug)]
pub struct Route {
    /// The operation that the route performs.
    pub operation: Operation,
    /// The only method that the path accepts.
    pub method: Method,
    /// The path template, with each parameter in braces.
    pub path: &'static str,
    /// The `operationId` in the OpenAPI document.
    pub(super) operation_id: &'static str,
    pub(super) request_schema: Option<SchemaFn>,
    pub(super) response_schema: Option<SchemaFn>,
    pub(super) response_content_type: &'static str,
    pub(super) success_description: &'static str,
    /// The error responses, except those common to every operation that has a request body.
    pub(super) errors: &'static [ErrorResponseSpec],
}

impl Route {
    /// Returns whether the operation takes a request body.
    pub fn has_request_body(&self) -> bool {
        self.request_schema.is_some()
    }

    /// Returns the names of the path's parameters, in order.
    pub fn list_parameter_names(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.path.split('/').filter_map(parse_parameter_name)
    }

    /// Returns the path with its parameters replaced, in order, by the percent-encoded `arguments`.
    ///
    /// Panics if there are fewer `arguments` than parameters.
    pub fn build_path(&self, arguments: &[&str]) -> String {
        let mut arguments = arguments.iter();
        let mut path = String::new();
        for segment in self.path.split('/').skip(1) {
            let result = if parse_parameter_name(segment).is_some() {
                let argument = arguments.next().expect("each path parameter has an argument");
                write!(path, "/{}", encode_path_segment(argument))
            } else {
                write!(path, "/{segment}")
            };
            result.expect("writing to a String cannot fail");
        }
        path
    }
}

fn parse_parameter_name(segment: &str) -> Option<&str> {
    segment.strip_prefix('{')?.strip_suffix('}')
}

/// Percent-encodes every byte of `segment` except ASCII letters, digits, `-` and `.`.
pub fn encode_path_segment(segment: &str) -> impl Display {
    const ESCAPED_BYTES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');
    utf8_percent_encode(segment, ESCAPED_BYTES)
}

/// The request or response type of an operation that has no such body.
#[derive(Debug, Serialize)]
pub struct NoBody;

/// A type that an [`Endpoint`] can name as its request or response body.
pub trait Payload {
    /// The function that generates the body's schema, or `None` if there is no body.
    const SCHEMA: Option<SchemaFn>;
}

impl<T: JsonSchema> Payload for T {
    const SCHEMA: Option<SchemaFn> = Some(SchemaGenerator::subschema_for::<T>);
}

impl Payload for NoBody {
    const SCHEMA: Option<SchemaFn> = None;
}

/// A route with the types of its bodies, so that a client cannot send or expect the wrong type.
#[derive(Debug)]
pub struct Endpoint<Request, Response> {
    /// The route, which is also in [`ROUTES`](super::ROUTES).
    pub route: Route,
    body_types: PhantomData<fn(Request) -> Response>,
}

impl<Request: Payload, Response: Payload> Endpoint<Request, Response> {
    pub(super) const fn new(operation: Operation, method: Method, path: &'static str) -> Self {
        let route = Route {
            operation,
            method,
            path,
            operation_id: "",
            request_schema: Request::SCHEMA,
            response_schema: Response::SCHEMA,
            response_content_type: JSON_CONTENT_TYPE,
            success_description: "",
            errors: &[],
        };
        Self { route, body_types: PhantomData }
    }

    pub(super) const fn with_operation_id(mut self, operation_id: &'static str) -> Self {
        self.route.operation_id = operation_id;
        self
    }

    pub(super) const fn with_success(mut self, description: &'static str) -> Self {
        self.route.success_description = description;
        self
    }

    pub(super) const fn with_response_content_type(mut self, content_type: &'static str) -> Self {
        self.route.response_content_type = content_type;
        self
    }

    pub(super) const fn with_errors(mut self, errors: &'static [ErrorResponseSpec]) -> Self {
        self.route.errors = errors;
        self
    }
}

#[cfg(test)]
mod tests {
    use crate::api::endpoints::{LIST_LOCKS, READ_STOCK};

    #[test]
    fn path_arguments_are_substituted_in_order_and_percent_encoded() {
        assert_eq!(
            READ_STOCK.route.build_path(&["a/b", "per_user.v-1"]),
            "/v1/limits/a%2Fb/per%5Fuser.v-1/read"
        );
        assert_eq!(LIST_LOCKS.route.build_path(&[]), "/v1/locks");
    }
}
