//! The errors of forwarding a request.

use std::error::Error as _;
use std::{fmt, io};

use crate::body::Request;

/// The reason why an upstream returned no response.
#[derive(thiserror::Error)]
pub enum ForwardError {
    /// No byte was sent, so the request can still be sent to another upstream.
    #[error("the request was not sent: {source}")]
    NotSent {
        /// The request, with its body unread.
        request: Box<Request>,
        /// The connection error.
        source: io::Error,
    },
    /// The request was sent, and may have run.
    #[error("the upstream returned no valid response: {0}")]
    Upstream(#[source] hyper::Error),
    /// The upstream responded with 101, but the request had no permitted `Upgrade` header.
    #[error("the upstream responded with 101 Switching Protocols, but no upgrade was requested")]
    UnexpectedUpgrade,
}

impl ForwardError {
    pub(super) fn from_unsent_request(request: Request, source: io::Error) -> Self {
        Self::NotSent { request: Box::new(request), source }
    }

    /// Returns the reason with which an HTTP/2 upstream reset the stream. The client should receive
    /// the same reason.
    pub fn get_reset_reason(&self) -> Option<h2::Reason> {
        let Self::Upstream(error) = self else { return None };
        let h2_error = error.source()?.downcast_ref::<h2::Error>()?;
        let reason = h2_error.reason()?;
        if !h2_error.is_remote() {
            None
        } else if h2_error.is_reset() {
            Some(reason)
        } else if h2_error.is_go_away() {
            // h2 reports a GOAWAY, whatever its code, only to the streams above its last stream id.
            Some(h2::Reason::REFUSED_STREAM)
        } else {
            None
        }
    }
}

/// The output omits the request, whose headers may contain credentials.
impl fmt::Debug for ForwardError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}
