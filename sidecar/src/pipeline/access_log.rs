//! The access log: a line of JSON on standard output for each proxied request.
//!
//! A line has no query string and none of the headers that carry credentials. A dedicated thread
//! writes the lines. If the reader is slow, lines are dropped and counted, so no request is delayed.

use std::io::Write;
use std::net::IpAddr;
use std::sync::OnceLock;
use std::time::Duration;

use http::header::HOST;
use serde::Serialize;
use sluice_analysis::Track;
use sluice_proxy::body::{Request, Response};
use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder, WorkerGuard};

use crate::response::{ERROR_HEADER, encode_json_line};

/// The writer, which is set only if the log is enabled.
static WRITER: OnceLock<NonBlocking> = OnceLock::new();

const MAX_QUEUED_LINES: usize = 4096;
const MAX_FIELD_BYTES: usize = 512;

/// One line of the log. It is written on drop, so a request whose client disconnected is logged too,
/// with no status.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct AccessLogRecord {
    timestamp: String,
    #[serde(rename = "peer")]
    peer_ip: IpAddr,
    method: String,
    host: Option<String>,
    path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    forwarded_for: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    traceparent: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    request_id: Option<String>,
    status: Option<u16>,
    #[serde(rename = "millis")]
    latency_ms: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    track: Option<Track>,
    #[serde(rename = "error", skip_serializing_if = "Option::is_none")]
    error_code: Option<String>,
}

/// Enables the log. Dropping the returned guard flushes the queued lines.
pub fn start_writer() -> WorkerGuard {
    let (writer, flush_guard) = NonBlockingBuilder::default()
        .buffered_lines_limit(MAX_QUEUED_LINES)
        .finish(std::io::stdout());
    WRITER.get_or_init(|| writer);
    flush_guard
}

/// Returns the number of dropped lines, or `None` if the log is disabled.
pub(super) fn count_dropped_lines() -> Option<usize> {
    Some(WRITER.get()?.error_counter().dropped_lines())
}

impl AccessLogRecord {
    /// Starts the record of `request`. Returns `None` if the log is disabled.
    pub(super) fn from_request(request: &Request, peer_ip: IpAddr) -> Option<Box<Self>> {
        WRITER.get()?;
        let get_header = |name: &str| request.headers().get(name).map(to_field_text);
        Some(Box::new(Self {
            timestamp: jiff::Timestamp::now().to_string(),
            peer_ip,
            method: to_field_text(request.method().as_str()),
            host: get_header(HOST.as_str()).or_else(|| request.uri().host().map(to_field_text)),
            path: to_field_text(request.uri().path()),
            forwarded_for: get_header("x-forwarded-for"),
            traceparent: get_header("traceparent"),
            request_id: get_header("x-request-id"),
            status: None,
            latency_ms: None,
            track: None,
            error_code: None,
        }))
    }

    /// Completes the record. `latency` is the time until the response head was ready.
    pub(super) fn set_response(
        &mut self,
        response: &Response,
        track: Option<Track>,
        latency: Duration,
    ) {
        self.status = Some(response.status().as_u16());
        self.track = track;
        self.latency_ms = Some((latency.as_secs_f64() * 1e6).round() / 1e3);
        self.error_code = response.headers().get(ERROR_HEADER).map(to_field_text);
    }
}

impl Drop for AccessLogRecord {
    fn drop(&mut self) {
        if let Some(writer) = WRITER.get() {
            let _ = writer.clone().write(&encode_json_line(self));
        }
    }
}

/// Converts the first [`MAX_FIELD_BYTES`] of `value` to a string.
fn to_field_text(value: impl AsRef<[u8]>) -> String {
    let bytes = value.as_ref();
    String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_FIELD_BYTES)]).into_owned()
}
