//! Encodes a response for storage in the ledger: one line of JSON with its status, headers and trailers,
//! followed by its body. A response that is too large to store is encoded as zero bytes.

use bytes::Bytes;
use futures_util::stream;
use http::header::{HeaderName, SET_COOKIE};
use http::{HeaderMap, HeaderValue};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use sluice_proxy::body::{Body, FrameBuffer, Response};

use super::MAX_BODY_BYTES;
use crate::response::encode_json_line;

const REPLAYED_HEADER: HeaderName = HeaderName::from_static("sluice-replayed");

/// Header names and values. Each byte of a value is stored as the character with the same code point.
type StoredHeaders = Vec<(String, String)>;

/// Encodes `response`, and leaves it readable for its own client. Returns `None` if the body is truncated.
pub(super) async fn encode_response(response: &mut Response) -> Option<Bytes> {
    let mut frames = FrameBuffer::default();
    let mut body_bytes = Vec::new();
    let mut trailers = StoredHeaders::new();
    while body_bytes.len() <= MAX_BODY_BYTES
        && let Some(result) = response.body_mut().frame().await
    {
        let frame = match result {
            Ok(frame) => frame,
            Err(error) => {
                let failing_body = StreamBody::new(stream::iter([Err(error)]));
                *response.body_mut() = Body::from_http_body(failing_body);
                return None;
            }
        };
        if let Some(data) = frame.data_ref() {
            body_bytes.extend_from_slice(data);
        } else if let Some(frame_trailers) = frame.trailers_ref() {
            trailers.extend(encode_headers(frame_trailers));
        }
        frames.push_copy(&frame);
    }
    response.body_mut().prepend_frames(frames);
    if body_bytes.len() > MAX_BODY_BYTES {
        return Some(Bytes::new());
    }
    let head = (response.status().as_u16(), encode_headers(response.headers()), trailers);
    Some([encode_json_line(&head), body_bytes].concat().into())
}

/// Decodes a stored response, and marks it as a replay. Returns `None` if no response was stored.
pub(super) fn decode_response(encoded_response: &Bytes) -> Option<Response> {
    let head_length = memchr::memchr(b'\n', encoded_response)?;
    let (status, headers, trailers): (u16, StoredHeaders, StoredHeaders) =
        serde_json::from_slice(&encoded_response[..head_length]).ok()?;
    let body_bytes = encoded_response.slice(head_length + 1..);
    let body = if trailers.is_empty() {
        Body::from_bytes(body_bytes)
    } else {
        let frames = [Frame::data(body_bytes), Frame::trailers(decode_headers(trailers)?)];
        Body::from_http_body(StreamBody::new(stream::iter(frames.map(Ok))))
    };
    let mut response = Response::new(body);
    *response.status_mut() = status.try_into().ok()?;
    *response.headers_mut() = decode_headers(headers)?;
    response.headers_mut().insert(REPLAYED_HEADER, HeaderValue::from_static("true"));
    Some(response)
}

/// Encodes all headers except `Set-Cookie`, which may be a credential for the first client only.
fn encode_headers(headers: &HeaderMap) -> StoredHeaders {
    headers
        .iter()
        .filter(|(name, _)| **name != SET_COOKIE)
        .map(|(name, value)| {
            (name.to_string(), value.as_bytes().iter().copied().map(char::from).collect())
        })
        .collect()
}

fn decode_headers(headers: StoredHeaders) -> Option<HeaderMap> {
    headers
        .into_iter()
        .map(|(name, value)| Some((HeaderName::try_from(name).ok()?, decode_header_value(&value)?)))
        .collect()
}

fn decode_header_value(text: &str) -> Option<HeaderValue> {
    let bytes: Vec<u8> = text.chars().map(u8::try_from).collect::<Result<_, _>>().ok()?;
    HeaderValue::try_from(bytes).ok()
}
