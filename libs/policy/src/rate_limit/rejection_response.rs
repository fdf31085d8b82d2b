//! Compiles the custom `response` of a rule.

use std::sync::Arc;

use http::header::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use sluice_crds::{MAX_MATCHES, RejectionResponseSpec};

use crate::validation::{ValidationError, check_range};

const MAX_BODY_BYTES: usize = 64 << 10;

/// The parts of a rejection response that a rule replaces.
#[derive(Debug, Default)]
pub struct RejectionResponse {
    /// The status that replaces 429.
    pub status: Option<StatusCode>,
    /// The body that replaces the `application/problem+json` body.
    pub body: Option<Arc<[u8]>>,
    /// The headers that are set last, and replace any others with the same names.
    pub headers: HeaderMap,
}

impl RejectionResponse {
    pub(super) fn compile(spec: &RejectionResponseSpec) -> Result<Self, ValidationError> {
        if let Some(status) = spec.status {
            check_range("status", status, &(200..=599))?;
        }
        let body_length = spec.body.as_ref().map_or_default(String::len);
        if body_length > MAX_BODY_BYTES {
            let reason = format!("has {body_length} bytes, but the maximum is {MAX_BODY_BYTES}");
            return Err(ValidationError::new("body", reason));
        }
        check_range("headers", spec.headers.len(), &(0..=MAX_MATCHES))?;
        let headers = spec.headers.iter().map(|(name, value)| compile_header(name, value));
        Ok(Self {
            status: spec.status.and_then(|status| StatusCode::from_u16(status).ok()),
            body: spec.body.as_ref().map(|body| body.as_bytes().into()),
            headers: headers.collect::<Result<_, _>>()?,
        })
    }
}

fn compile_header(name: &str, value: &str) -> Result<(HeaderName, HeaderValue), ValidationError> {
    let build_error = |reason| ValidationError::new(&format!("headers[{name}]"), reason);
    let header_name =
        HeaderName::try_from(name).map_err(|_| build_error("is not a valid header name"))?;
    if [CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING].contains(&header_name) {
        return Err(build_error("is set by the sidecar"));
    }
    let header_value =
        HeaderValue::try_from(value).map_err(|_| build_error("has a control character"))?;
    Ok((header_name, header_value))
}
