//! Protocol limits that the server and the client share.

/// The maximum size of a start line and its headers. The server also buffers at most this much in
/// one read.
pub(crate) const MAX_HEAD_BYTES: u32 = 64 << 10;
/// The HTTP/2 flow-control window of one stream.
pub(crate) const HTTP2_STREAM_WINDOW_BYTES: u32 = 256 << 10;
/// The HTTP/2 flow-control window of one connection. It holds many stream windows, so that a few
/// stalled streams do not block the others.
pub(crate) const HTTP2_CONNECTION_WINDOW_BYTES: u32 = 8 << 20;
