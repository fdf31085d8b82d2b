//! The body of an error response (RFC 9457).

use std::borrow::Cow;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The reason that a request failed.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Problem")]
pub struct ProblemDetails<'a> {
    /// The reason phrase of the HTTP status.
    pub title: Option<Cow<'a, str>>,
    /// The HTTP status.
    pub status: u16,
    /// The error code, which is also in the Sluice-Error header.
    pub code: Cow<'a, str>,
    /// A human-readable description of the error.
    pub detail: Cow<'a, str>,
    /// The name of the resource that rejected the request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource: Option<Cow<'a, str>>,
    /// The name of the rule or route that rejected the request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<Cow<'a, str>>,
}
