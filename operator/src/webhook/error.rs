//! The two ways in which a review fails: the request is malformed, or the object is denied.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use kube::core::ParseExpressionError;
use kube::core::admission::{ConvertAdmissionReviewError, SerializePatchError};
use sluice_policy::ValidationError;
use sluice_runtime::format_error_chain;
use tokio::task::JoinError;

/// The reason that a request is not a usable admission review. The response has status 400.
#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error("there is no webhook at {0}")]
    UnknownPath(String),
    #[error("cannot read the body, whose limit is {max_bytes} bytes: {cause}")]
    Body { max_bytes: usize, cause: axum::Error },
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error(transparent)]
    MissingRequest(#[from] ConvertAdmissionReviewError),
    #[error("the review has no object")]
    MissingObject,
    #[error(transparent)]
    Patch(#[from] SerializePatchError),
}

impl IntoResponse for RequestError {
    fn into_response(self) -> Response {
        (StatusCode::BAD_REQUEST, Json(self.to_string())).into_response()
    }
}

/// The reason that an object is denied. Its text is shown to the user who submitted the object.
#[derive(Debug, thiserror::Error)]
pub enum Denial {
    #[error(transparent)]
    Invalid(#[from] ValidationError),
    #[error("{0} is not one of Sluice's kinds")]
    UnknownKind(String),
    #[error("the review has no namespace")]
    MissingNamespace,
    #[error("the review has no old object")]
    MissingOldObject,
    #[error("the Deployment's spec.selector is invalid: {0}")]
    Selector(#[from] ParseExpressionError),
    #[error("{}", format_error_chain(.0))]
    Api(#[from] kube::Error),
    #[error("the validation did not complete: {0}")]
    Task(#[from] JoinError),
}
