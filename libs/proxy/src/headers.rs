//! Every change that the proxy makes to the headers of a message.

use std::net::IpAddr;

use http::header::{
    AUTHORIZATION, CONNECTION, CONTENT_LENGTH, HOST, HeaderName, TE, TRANSFER_ENCODING, UPGRADE,
};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, Version};

const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
/// Header names that start with this prefix and a separator can be set only by the proxy.
const RESERVED_PREFIX: &str = "sluice";

/// The reason why a request head must not be forwarded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RequestHeadError {
    /// An upstream that responds 200 to any method would give the client a tunnel past every rule.
    #[error("the method CONNECT is not proxied")]
    ConnectMethod,
    /// RFC 9112, section 3.2.
    #[error("the request has more than one Host header")]
    MultipleHosts,
    /// A proxy in front may have framed the body by the other header.
    #[error("the request has both Content-Length and Transfer-Encoding")]
    AmbiguousFraming,
}

/// Validates `head`, and removes its hop-by-hop and reserved headers. It runs before any rule reads
/// the request, so that rules see what the upstream will see.
pub fn sanitize_request(head: &mut Parts) -> Result<(), RequestHeadError> {
    if head.method == Method::CONNECT {
        return Err(RequestHeadError::ConnectMethod);
    }
    let headers = &mut head.headers;
    if headers.get_all(HOST).iter().nth(1).is_some() {
        return Err(RequestHeadError::MultipleHosts);
    }
    if !headers.keys().any(|name| is_hop_by_hop(name) || is_reserved(name)) {
        return Ok(());
    }
    let accepts_trailers = has_token(headers, &TE, b"trailers");
    let is_upgrade = head.version == Version::HTTP_11
        && has_token(headers, &CONNECTION, b"upgrade")
        && !iter_tokens(headers, &UPGRADE).any(is_http_transport);
    let is_persistent = is_persistent(head.version, headers);
    remove_hop_by_hop_headers(headers, is_upgrade);
    remove_reserved_headers(headers);
    // The upstream connection lasts as long as the client's, so the upstream is told whether that
    // one persists.
    if head.version == Version::HTTP_10 && is_persistent {
        headers.insert(CONNECTION, HeaderValue::from_static("keep-alive"));
    } else if head.version == Version::HTTP_11 && !is_persistent && !is_upgrade {
        headers.insert(CONNECTION, HeaderValue::from_static("close"));
    }
    if accepts_trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
    Ok(())
}

/// Removes the hop-by-hop headers of an HTTP/1 response, and resolves ambiguous framing.
pub(crate) fn sanitize_response(headers: &mut HeaderMap, is_upgrade: bool) {
    remove_hop_by_hop_headers(headers, is_upgrade);
    if headers.contains_key(TRANSFER_ENCODING) {
        // RFC 9112, section 6.3.
        headers.remove(CONTENT_LENGTH);
    }
}

/// Whether an HTTP/1 connection stays open after this message (RFC 9112, section 9.3).
pub(crate) fn is_persistent(version: Version, headers: &HeaderMap) -> bool {
    !has_token(headers, &CONNECTION, b"close")
        && (version != Version::HTTP_10 || has_token(headers, &CONNECTION, b"keep-alive"))
}

/// Whether a request authenticates its connection instead of itself, as NTLM and SPNEGO do.
#[inline]
pub fn has_connection_authentication(headers: &HeaderMap) -> bool {
    let credentials = headers.get(AUTHORIZATION).map_or_default(HeaderValue::as_bytes);
    let scheme = credentials.split(|&byte| byte == b' ').next().unwrap_or_default();
    scheme.eq_ignore_ascii_case(b"NTLM") || scheme.eq_ignore_ascii_case(b"Negotiate")
}

/// Appends `peer_ip` to `X-Forwarded-For`. The result is one line, since many apps read only the first.
pub fn add_forwarded_for(headers: &mut HeaderMap, peer_ip: &HeaderValue) {
    let mut chain = Vec::new();
    for line in headers.get_all(FORWARDED_FOR).iter().filter(|line| !line.is_empty()) {
        chain.extend_from_slice(line.as_bytes());
        chain.extend_from_slice(b", ");
    }
    let value = if chain.is_empty() {
        peer_ip.clone()
    } else {
        chain.extend_from_slice(peer_ip.as_bytes());
        HeaderValue::try_from(chain).expect("joined header values are a valid header value")
    };
    headers.insert(FORWARDED_FOR, value);
}

/// Returns the address that [`add_forwarded_for`] appended.
pub fn get_last_forwarded_for(headers: &HeaderMap) -> Option<IpAddr> {
    str::from_utf8(iter_tokens(headers, &FORWARDED_FOR).last()?).ok()?.parse().ok()
}

/// Removes the headers that only the proxy may set.
pub(crate) fn remove_reserved_headers(headers: &mut HeaderMap) {
    let reserved_names: Vec<_> = headers.keys().filter(|name| is_reserved(name)).cloned().collect();
    for name in reserved_names {
        headers.remove(name);
    }
}

/// Any separator counts, because CGI-style servers map `-`, `_` and `.` to the same character.
fn is_reserved(name: &HeaderName) -> bool {
    let suffix = name.as_str().strip_prefix(RESERVED_PREFIX).map(str::as_bytes);
    matches!(suffix, Some([separator, ..]) if !separator.is_ascii_alphanumeric())
}

/// RFC 9110, section 7.6.1. `Transfer-Encoding` stays: hyper frames the body by it, and codings
/// other than chunked pass through undecoded.
fn is_hop_by_hop(name: &HeaderName) -> bool {
    matches!(name.as_str(), "connection" | "keep-alive" | "proxy-connection" | "te" | "upgrade")
}

fn remove_hop_by_hop_headers(headers: &mut HeaderMap, keep_upgrade: bool) {
    let listed_names = iter_tokens(headers, &CONNECTION)
        .filter(|token| !token.eq_ignore_ascii_case(b"keep-alive"))
        .filter_map(|token| HeaderName::from_bytes(token).ok())
        // Removing one of these would change how the next hop frames or routes the message.
        .filter(|name| ![HOST, CONTENT_LENGTH, TRANSFER_ENCODING].contains(name));
    let standard_names = headers.keys().filter(|name| is_hop_by_hop(name)).cloned();
    let hop_by_hop_names: Vec<_> = standard_names.chain(listed_names).collect();
    for name in hop_by_hop_names {
        if !(keep_upgrade && name == UPGRADE) {
            headers.remove(name);
        }
    }
    if keep_upgrade && headers.contains_key(UPGRADE) {
        headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    }
}

/// Whether an upgrade to `protocol` would let further requests reach the upstream inside a tunnel,
/// where no rule sees them.
fn is_http_transport(protocol: &[u8]) -> bool {
    const HTTP_TRANSPORTS: [&[u8]; 4] = [b"h2c", b"h2", b"http", b"tls"];
    let name = protocol.split(|&byte| byte == b'/').next().unwrap_or_default().trim_ascii();
    HTTP_TRANSPORTS.iter().any(|transport| name.eq_ignore_ascii_case(transport))
}

/// Returns the comma-separated values on every line of the header `name`.
fn iter_tokens<'a>(headers: &'a HeaderMap, name: &HeaderName) -> impl Iterator<Item = &'a [u8]> {
    let lines = headers.get_all(name).into_iter();
    lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b',')).map(<[u8]>::trim_ascii)
}

fn has_token(headers: &HeaderMap, name: &HeaderName, expected: &[u8]) -> bool {
    iter_tokens(headers, name).any(|token| token.eq_ignore_ascii_case(expected))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the sorted header lines of a request after [`sanitize_request`].
    fn sanitize_headers(headers: &[(&str, &str)]) -> Vec<String> {
        let mut builder = http::Request::builder();
        for (name, value) in headers {
            builder = builder.header(*name, *value);
        }
        let (mut head, ()) = builder.body(()).unwrap().into_parts();
        sanitize_request(&mut head).unwrap();
        let mut lines: Vec<_> = head
            .headers
            .iter()
            .map(|(name, value)| format!("{name}: {}", value.to_str().unwrap()))
            .collect();
        lines.sort();
        lines
    }

    #[test]
    fn headers_listed_in_connection_are_removed_except_framing_headers() {
        let headers = [
            ("connection", "a"),
            ("connection", "B, content-length, host"),
            ("a", "1"),
            ("b", "2"),
            ("content-length", "3"),
            ("host", "h"),
            ("te", "gzip, Trailers"),
        ];
        assert_eq!(sanitize_headers(&headers), ["content-length: 3", "host: h", "te: trailers"]);
    }

    #[test]
    fn a_reserved_header_is_removed_with_any_case_and_separator() {
        let names = ["Sluice-Track", "sluice_track", "SLUICE.TRACK", "sluicegate"];
        assert_eq!(sanitize_headers(&names.map(|name| (name, "x"))), ["sluicegate: x"]);
    }

    #[test]
    fn an_upgrade_is_kept_unless_its_protocol_transports_http() {
        let sanitize_upgrade = |protocol| {
            sanitize_headers(&[("connection", "keep-alive, Upgrade"), ("upgrade", protocol)])
        };
        assert_eq!(sanitize_upgrade("websocket"), ["connection: Upgrade", "upgrade: websocket"]);
        for protocol in ["h2c", "websocket, H2C", "TLS/1.2", "HTTP/2.0"] {
            assert_eq!(sanitize_upgrade(protocol), [""; 0], "{protocol}");
        }
    }
}
