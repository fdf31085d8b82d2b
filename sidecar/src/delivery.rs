//! The ways in which the delivery of an admitted request can end, and what each implies about whether
//! the app processed it.

use std::time::Duration;

use sluice_proxy::body::Request;
use sluice_proxy::client::ForwardError;

use crate::error::{ErrorCode, Problem};

/// The reason why an admitted request has no response from an upstream.
pub enum DeliveryError {
    /// The proxy could not forward the request, or received no valid response.
    Forward(ForwardError),
    /// The sidecar rejected the request, because it could not acquire its locks or its body stalled.
    Rejected { request: Box<Request>, problem: Problem },
    /// The client disconnected before the request was sent.
    ClientDisconnected,
}

/// The result of a delivery, in whichever pod it ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeliveryStatus {
    /// The app sent its response head after this time.
    Responded(Duration),
    /// The app was unreachable, or refused the HTTP/2 stream.
    NotSent,
    /// A sidecar rejected the request before sending it.
    Rejected,
    /// The request was sent, and its client did not finish the body.
    ClientAborted,
    /// The request was sent, and the app returned no valid response.
    UpstreamFailed,
}

impl DeliveryStatus {
    /// Whether it is certain that the app did not process the request.
    pub fn is_unprocessed(self) -> bool {
        matches!(self, Self::NotSent | Self::Rejected)
    }

    /// Whether the request failed for a reason that says nothing about the app's health.
    pub fn is_not_upstream_error(self) -> bool {
        matches!(self, Self::Rejected | Self::ClientAborted)
    }
}

impl DeliveryError {
    /// Classifies the error.
    pub fn get_status(&self) -> DeliveryStatus {
        match self {
            Self::Forward(error) => classify_forward_error(error),
            Self::Rejected { problem, .. } if problem.code == ErrorCode::UploadStalled => {
                DeliveryStatus::ClientAborted
            }
            Self::Rejected { .. } | Self::ClientDisconnected => DeliveryStatus::Rejected,
        }
    }
}

impl From<ForwardError> for DeliveryError {
    fn from(error: ForwardError) -> Self {
        Self::Forward(error)
    }
}

fn classify_forward_error(error: &ForwardError) -> DeliveryStatus {
    // RFC 9113, section 8.7: the app has not processed a stream that it refused.
    if error.get_reset_reason() == Some(h2::Reason::REFUSED_STREAM) {
        return DeliveryStatus::NotSent;
    }
    match error {
        ForwardError::NotSent { .. } => DeliveryStatus::NotSent,
        ForwardError::Upstream(source) if source.is_user() => DeliveryStatus::ClientAborted,
        ForwardError::Upstream(_) | ForwardError::UnexpectedUpgrade => {
            DeliveryStatus::UpstreamFailed
        }
    }
}
