//! Responses that the sidecar generates: JSON documents, and a [`Problem`] as
//! `application/problem+json` (RFC 9457) or as a gRPC status.

use std::borrow::Cow;

use http::header::{CONTENT_TYPE, HeaderName};
use http::{HeaderMap, HeaderValue, StatusCode};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde::Serialize;
use sluice_protocol::api::ProblemDetails;
use sluice_proxy::body::{Body, Response};

use crate::error::{ErrorCode, Problem};

/// The header that carries the error code. It distinguishes the sidecar's responses from the app's.
pub const ERROR_HEADER: HeaderName = HeaderName::from_static("sluice-error");

// The gRPC status codes.
const INVALID_ARGUMENT: u16 = 3;
const DEADLINE_EXCEEDED: u16 = 4;
const NOT_FOUND: u16 = 5;
const RESOURCE_EXHAUSTED: u16 = 8;
const FAILED_PRECONDITION: u16 = 9;
const ABORTED: u16 = 10;
const UNIMPLEMENTED: u16 = 12;
const UNAVAILABLE: u16 = 14;

/// The protocol in which a client can read an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResponseProtocol {
    Http,
    Grpc,
}

impl ResponseProtocol {
    /// Detects the protocol from the `Content-Type` of a message.
    pub fn from_headers(headers: &HeaderMap) -> Self {
        let content_type = headers.get(CONTENT_TYPE).map(HeaderValue::as_bytes);
        match content_type.and_then(|value| value.strip_prefix(b"application/grpc")) {
            Some([] | [b'+' | b';', ..]) => Self::Grpc,
            _ => Self::Http,
        }
    }
}

/// The status of an error code in each protocol.
struct ErrorStatus {
    http: StatusCode,
    grpc: u16,
}

fn get_error_status(code: ErrorCode) -> ErrorStatus {
    let (http, grpc) = match code {
        ErrorCode::BadRequest => (StatusCode::BAD_REQUEST, INVALID_ARGUMENT),
        ErrorCode::NotFound => (StatusCode::NOT_FOUND, NOT_FOUND),
        ErrorCode::MethodNotAllowed => (StatusCode::METHOD_NOT_ALLOWED, UNIMPLEMENTED),
        ErrorCode::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, RESOURCE_EXHAUSTED),
        ErrorCode::UploadStalled => (StatusCode::REQUEST_TIMEOUT, DEADLINE_EXCEEDED),
        // Not UNAVAILABLE, which gRPC clients treat as an outage and retry.
        ErrorCode::RateLimited
        | ErrorCode::StoreUnavailable
        | ErrorCode::OutOfStock
        | ErrorCode::TooManyLeases => (StatusCode::TOO_MANY_REQUESTS, RESOURCE_EXHAUSTED),
        ErrorCode::LedgerUnavailable
        | ErrorCode::IdentityUnavailable
        | ErrorCode::NoQuorum
        | ErrorCode::NotReady => (StatusCode::SERVICE_UNAVAILABLE, UNAVAILABLE),
        ErrorCode::KeyReused => (StatusCode::UNPROCESSABLE_ENTITY, INVALID_ARGUMENT),
        ErrorCode::CallerChanged | ErrorCode::OutcomeUnknown => {
            (StatusCode::CONFLICT, FAILED_PRECONDITION)
        }
        ErrorCode::LockBusy => (StatusCode::CONFLICT, ABORTED),
        ErrorCode::LeaseLost => (StatusCode::GONE, ABORTED),
        ErrorCode::AppUnreachable | ErrorCode::AppFailed => (StatusCode::BAD_GATEWAY, UNAVAILABLE),
    };
    ErrorStatus { http, grpc }
}

impl Problem {
    /// Renders the problem as a response in `protocol`.
    pub fn to_response(&self, protocol: ResponseProtocol) -> Response {
        let status = get_error_status(self.code);
        let mut response = match protocol {
            ResponseProtocol::Http => {
                let body = self.to_json_body(status.http);
                build_response(status.http, "application/problem+json", body)
            }
            ResponseProtocol::Grpc => build_grpc_error(status.grpc, self.detail()),
        };
        response.headers_mut().insert(ERROR_HEADER, HeaderValue::from_static(self.code.as_str()));
        response
    }

    /// Renders the `application/problem+json` body of a response with `status`.
    pub fn to_json_body(&self, status: StatusCode) -> Body {
        Body::from_bytes(encode_json_line(&ProblemDetails {
            title: status.canonical_reason().map(Cow::from),
            status: status.as_u16(),
            code: self.code.as_str().into(),
            detail: self.detail().into(),
            resource: self.origin().map(|origin| Cow::from(&origin.resource)),
            rule: self.origin().map(|origin| Cow::from(&origin.rule)),
        }))
    }
}

/// Builds an `application/json` response.
pub fn build_json_response(status: StatusCode, value: &impl Serialize) -> Response {
    build_response(status, "application/json", Body::from_bytes(encode_json_line(value)))
}

/// Serializes `value` as JSON, followed by a line feed for the sake of terminals.
pub fn encode_json_line(value: &impl Serialize) -> Vec<u8> {
    let mut line = Vec::with_capacity(256);
    serde_json::to_writer(&mut line, value).expect("every map key serializes as a string");
    line.push(b'\n');
    line
}

fn build_response(status: StatusCode, content_type: &'static str, body: Body) -> Response {
    let mut response = Response::new(body);
    response.headers_mut().reserve(8);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

/// Builds a gRPC trailers-only response.
fn build_grpc_error(status: u16, message: &str) -> Response {
    const ESCAPED_BYTES: &AsciiSet = &CONTROLS.add(b'%');
    http::Response::builder()
        .header(CONTENT_TYPE, "application/grpc")
        .header("grpc-status", status)
        .header("grpc-message", utf8_percent_encode(message, ESCAPED_BYTES).to_string())
        .body(Body::default())
        .expect("a percent-encoded message is a valid header value")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use sluice_test_support::fixture::{assert_superset, read_json};

    use super::get_error_status;
    use crate::error::ErrorCode::*;

    #[test]
    fn recorded_error_codes_keep_their_statuses() {
        let codes = [
            BadRequest,
            NotFound,
            MethodNotAllowed,
            TooLarge,
            UploadStalled,
            RateLimited,
            StoreUnavailable,
            OutOfStock,
            LedgerUnavailable,
            IdentityUnavailable,
            KeyReused,
            OutcomeUnknown,
            LockBusy,
            LeaseLost,
            NoQuorum,
            TooManyLeases,
            AppUnreachable,
            AppFailed,
            NotReady,
        ];
        let entries = codes.map(|code| {
            let status = get_error_status(code);
            (code.as_str(), json!({ "http": status.http.as_u16(), "grpc": status.grpc }))
        });
        assert_superset(&Value::from_iter(entries), &read_json("error-codes.json"), "codes");
    }
}
