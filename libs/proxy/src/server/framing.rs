//! Detects a request that has both `Content-Length` and `Transfer-Encoding`.
//!
//! hyper removes the length before a handler can see it, and closes the connection afterwards. That
//! is safe, but a proxy in front may have used the length, so the request should not run at all.
//! Only a head that begins while no request is in flight is scanned.

const FRAMING_HEADERS: [&[u8]; 2] = [b"content-length:", b"transfer-encoding:"];
const MAX_PREFIX_LENGTH: usize = FRAMING_HEADERS[1].len();

/// An incremental scanner of one HTTP/1 request head.
#[derive(Default)]
pub(super) struct FramingScanner {
    /// The start of the current line, which may arrive in several reads.
    line_prefix: [u8; MAX_PREFIX_LENGTH],
    prefix_length: usize,
    /// Whether each of [`FRAMING_HEADERS`] has occurred.
    has_header: [bool; 2],
    has_request_line: bool,
    is_complete: bool,
}

impl FramingScanner {
    /// Scans the next `bytes` of the connection, and returns whether the head so far has both headers.
    pub(super) fn scan_bytes(&mut self, mut bytes: &[u8]) -> bool {
        while !self.is_complete && !bytes.is_empty() {
            let line_end = memchr::memchr(b'\n', bytes);
            let free_length = MAX_PREFIX_LENGTH - self.prefix_length;
            let chunk = &bytes[..line_end.unwrap_or(bytes.len()).min(free_length)];
            self.line_prefix[self.prefix_length..][..chunk.len()].copy_from_slice(chunk);
            self.prefix_length += chunk.len();
            let Some(line_end) = line_end else { break };
            self.finish_line();
            bytes = &bytes[line_end + 1..];
        }
        self.has_header == [true; 2]
    }

    fn finish_line(&mut self) {
        let line = &self.line_prefix[..std::mem::take(&mut self.prefix_length)];
        for (has_header, name) in self.has_header.iter_mut().zip(FRAMING_HEADERS) {
            *has_header |=
                line.get(..name.len()).is_some_and(|prefix| prefix.eq_ignore_ascii_case(name));
        }
        if matches!(line, b"" | b"\r") {
            // Empty lines may also precede the request line.
            self.is_complete = self.has_request_line;
        } else {
            self.has_request_line = true;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_headers_are_detected_at_any_chunk_size_and_never_in_the_body() {
        for (request, expected) in [
            (
                "\r\nPOST / HTTP/1.1\r\nCONTENT-length: 4\r\nTransfer-Encoding: chunked\r\n\r\n",
                true,
            ),
            ("POST / HTTP/1.1\r\nX-Content-Length: 4\r\nTransfer-Encoding: chunked\r\n\r\n", false),
            (
                "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n13\r\nContent-Length: 4\r\n",
                false,
            ),
        ] {
            for chunk_size in 1..=request.len() {
                let mut scanner = FramingScanner::default();
                let mut is_ambiguous = false;
                for chunk in request.as_bytes().chunks(chunk_size) {
                    is_ambiguous = scanner.scan_bytes(chunk);
                }
                assert_eq!(is_ambiguous, expected, "{request:?} in chunks of {chunk_size} bytes");
            }
        }
    }
}
