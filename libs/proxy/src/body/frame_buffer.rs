//! A bounded in-memory buffer for the start of a body.

use std::collections::VecDeque;

use bytes::Bytes;
use hyper::body::Frame;

/// The maximum number of bytes of a request body that are buffered, not counting the frame that crosses the limit.
pub(super) const MAX_BUFFERED_BYTES: u64 = 64 << 10;
/// Each frame has a memory overhead, so the number of frames is bounded too.
const MAX_BUFFERED_FRAMES: usize = 256;

/// The first frames of a body, in memory.
#[derive(Default)]
pub struct FrameBuffer(VecDeque<Frame<Bytes>>);

impl FrameBuffer {
    /// Whether the buffer has 256 frames, or more than 64 KiB of data.
    pub fn is_full(&self) -> bool {
        self.0.len() >= MAX_BUFFERED_FRAMES || self.count_bytes() > MAX_BUFFERED_BYTES
    }

    /// Appends a copy of `frame`. A data frame shares its bytes with the original.
    pub fn push_copy(&mut self, frame: &Frame<Bytes>) {
        if let Some(data) = frame.data_ref() {
            self.push_back(Frame::data(data.clone()));
        } else if let Some(trailers) = frame.trailers_ref() {
            self.push_back(Frame::trailers(trailers.clone()));
        }
    }

    pub(super) fn push_back(&mut self, frame: Frame<Bytes>) {
        self.0.push_back(frame);
    }

    #[inline]
    pub(super) fn pop_front(&mut self) -> Option<Frame<Bytes>> {
        self.0.pop_front()
    }

    pub(super) fn prepend(&mut self, mut frames: Self) {
        frames.0.append(&mut self.0);
        *self = frames;
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub(super) fn count_bytes(&self) -> u64 {
        self.0.iter().filter_map(Frame::data_ref).map(|data| data.len() as u64).sum()
    }
}
