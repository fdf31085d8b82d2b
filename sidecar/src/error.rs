//! The sidecar's error type and its codes. The `response` module renders them for HTTP and gRPC.
//!
//! Each feature returns its own error enum, and implements `From` that enum for [`Problem`].

use std::borrow::Cow;

use sluice_policy::ValidationError;
use sluice_proxy::body::BodyError;
use sluice_proxy::headers::RequestHeadError;

/// The machine-readable reason for a response that the sidecar generates instead of the app.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorCode {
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
    CallerChanged,
    OutcomeUnknown,
    LockBusy,
    LeaseLost,
    NoQuorum,
    TooManyLeases,
    AppUnreachable,
    AppFailed,
    NotReady,
}

impl ErrorCode {
    /// The code as it appears in `Sluice-Error`, in the JSON body and in metric labels.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::BadRequest => "bad-request",
            Self::NotFound => "not-found",
            Self::MethodNotAllowed => "method-not-allowed",
            Self::TooLarge => "too-large",
            Self::UploadStalled => "upload-stalled",
            Self::RateLimited => "rate-limited",
            Self::StoreUnavailable => "store-unavailable",
            Self::OutOfStock => "out-of-stock",
            Self::LedgerUnavailable => "ledger-unavailable",
            Self::IdentityUnavailable => "identity-unavailable",
            Self::KeyReused => "key-reused",
            Self::CallerChanged => "caller-changed",
            Self::OutcomeUnknown => "outcome-unknown",
            Self::LockBusy => "lock-busy",
            Self::LeaseLost => "lease-lost",
            Self::NoQuorum => "no-quorum",
            Self::TooManyLeases => "too-many-leases",
            Self::AppUnreachable => "app-unreachable",
            Self::AppFailed => "app-failed",
            Self::NotReady => "not-ready",
        }
    }

    /// Creates a problem with this code. The client receives `detail`, so it must contain no secret.
    pub fn with_detail(self, detail: impl Into<Cow<'static, str>>) -> Problem {
        Problem { code: self, detail: detail.into(), origin: None }
    }
}

/// An error that is reported to a client, named after the problem details of RFC 9457.
#[derive(Debug, thiserror::Error)]
#[error("{}: {detail}", code.as_str())]
pub struct Problem {
    pub code: ErrorCode,
    detail: Cow<'static, str>,
    origin: Option<RuleName>,
}

/// The name of a rule or route, with that of its resource.
#[derive(Debug)]
pub struct RuleName {
    pub resource: String,
    pub rule: String,
}

impl Problem {
    /// Records the resource and the rule that rejected the request.
    pub fn with_rule(self, resource: &str, rule: &str) -> Self {
        let origin = RuleName { resource: resource.to_owned(), rule: rule.to_owned() };
        Self { origin: Some(origin), ..self }
    }

    /// The explanation for a human reader.
    pub fn detail(&self) -> &str {
        &self.detail
    }

    /// The rule that rejected the request, if any did.
    pub fn origin(&self) -> Option<&RuleName> {
        self.origin.as_ref()
    }
}

impl From<ValidationError> for Problem {
    fn from(error: ValidationError) -> Self {
        ErrorCode::BadRequest.with_detail(error.to_string())
    }
}

impl From<BodyError> for Problem {
    fn from(error: BodyError) -> Self {
        let code = match error {
            BodyError::TooLarge { .. } => ErrorCode::TooLarge,
            BodyError::Incomplete => ErrorCode::BadRequest,
            BodyError::ReadTimeout { .. } | BodyError::IdleTimeout { .. } => {
                ErrorCode::UploadStalled
            }
        };
        code.with_detail(error.to_string())
    }
}

impl From<RequestHeadError> for Problem {
    fn from(error: RequestHeadError) -> Self {
        let code = match error {
            RequestHeadError::ConnectMethod => ErrorCode::MethodNotAllowed,
            RequestHeadError::MultipleHosts | RequestHeadError::AmbiguousFraming => {
                ErrorCode::BadRequest
            }
        };
        code.with_detail(error.to_string())
    }
}
