//! Where the frames of a body come from.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body_util::combinators::BoxBody;
use hyper::body::{Body as _, Frame, Incoming, SizeHint};

use crate::headers;

/// The unread part of a body.
#[derive(Default)]
pub(super) enum BodySource {
    #[default]
    Empty,
    Bytes(Bytes),
    /// A body that arrives from a client or an upstream. Reserved names are removed from its trailers.
    Incoming(Incoming),
    Boxed(BoxBody<Bytes, hyper::Error>),
}

impl BodySource {
    #[inline]
    pub(super) fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        Poll::Ready(match self {
            Self::Empty => None,
            Self::Bytes(bytes) => {
                let frame = Frame::data(std::mem::take(bytes));
                *self = Self::Empty;
                Some(Ok(frame))
            }
            Self::Incoming(incoming) => {
                let mut next_frame = ready!(Pin::new(incoming).poll_frame(cx));
                if let Some(Ok(frame)) = &mut next_frame
                    && let Some(trailers) = frame.trailers_mut()
                {
                    headers::remove_reserved_headers(trailers);
                }
                next_frame
            }
            Self::Boxed(body) => ready!(Pin::new(body).poll_frame(cx)),
        })
    }

    #[inline]
    pub(super) fn is_end_stream(&self) -> bool {
        match self {
            Self::Empty => true,
            Self::Bytes(bytes) => bytes.is_empty(),
            Self::Incoming(incoming) => incoming.is_end_stream(),
            Self::Boxed(body) => body.is_end_stream(),
        }
    }

    #[inline]
    pub(super) fn size_hint(&self) -> SizeHint {
        match self {
            Self::Empty => SizeHint::with_exact(0),
            Self::Bytes(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Self::Incoming(incoming) => incoming.size_hint(),
            Self::Boxed(body) => body.size_hint(),
        }
    }
}
