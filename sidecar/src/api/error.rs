//! The errors that the API detects itself, before it calls a feature.

use http::Method;
use sluice_crds::Kind;
use sluice_protocol::api::OPENAPI_PATH;

use crate::error::{ErrorCode, Problem};

/// The reason that an API request names nothing that can serve it, or cannot be decoded.
#[derive(Debug, thiserror::Error)]
pub(super) enum ApiError {
    #[error("the API has no such path; see {OPENAPI_PATH}")]
    UnknownPath,
    #[error("this path requires the method {expected}, not {actual}")]
    MethodNotAllowed { actual: Method, expected: Method },
    #[error("the body is not a JSON object: {0}")]
    MalformedBody(serde_json::Error),
    #[error("no {kind} named {resource_name} selects this pod")]
    UnknownResource { kind: Kind, resource_name: String },
    #[error("RateLimit {resource_name} has no rule named {rule_name}")]
    UnknownRule { resource_name: String, rule_name: String },
    #[error(
        "no RateLimit named {resource_name} with a Stock rule selects this pod; for a once route, set route"
    )]
    UnknownStockLedger { resource_name: String },
    #[error(
        "no resource named {resource_name} that has a once route named {route_name} selects this pod"
    )]
    UnknownRouteLedger { resource_name: String, route_name: String },
    #[error(
        "rule {rule_name} is a Concurrency rule, which applies only to proxied requests because the API cannot release a permit"
    )]
    ConcurrencyRule { rule_name: String },
    #[error("rule {rule_name} is not a Stock rule")]
    NotStockRule { rule_name: String },
}

impl ApiError {
    pub(super) fn from_unknown_resource(kind: Kind, resource_name: &str) -> Self {
        Self::UnknownResource { kind, resource_name: resource_name.to_owned() }
    }
}

impl From<ApiError> for Problem {
    fn from(error: ApiError) -> Self {
        let code = match error {
            ApiError::UnknownPath
            | ApiError::UnknownResource { .. }
            | ApiError::UnknownRule { .. }
            | ApiError::UnknownStockLedger { .. }
            | ApiError::UnknownRouteLedger { .. } => ErrorCode::NotFound,
            ApiError::MethodNotAllowed { .. } => ErrorCode::MethodNotAllowed,
            ApiError::MalformedBody(_)
            | ApiError::ConcurrencyRule { .. }
            | ApiError::NotStockRule { .. } => ErrorCode::BadRequest,
        };
        code.with_detail(error.to_string())
    }
}
