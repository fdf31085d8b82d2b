//! Computes the digests that distinguish a retry from a different request with the same key.

use http::header::CONTENT_TYPE;
use http::request::Parts;
use memchr::memmem;
use sluice_policy::request::{KeyDigest, KeyExtractor};

/// The digests of one request. They are stored in the ledger, so their inputs must never change.
#[derive(Clone, Copy)]
pub struct Fingerprint {
    /// The digest of the method, the target and the body, without a multipart body's boundary.
    pub(super) normalized: KeyDigest,
    /// The digest including the boundary. Records written by version 0.1.0 hold this value.
    pub(super) exact: KeyDigest,
    /// The normalised digest without the query parameters that identify the client.
    pub(super) without_client: KeyDigest,
}

impl Fingerprint {
    pub(super) fn new(head: &Parts, body: &[u8], client_key: &KeyExtractor) -> Self {
        let method = head.method.as_str().as_bytes();
        let target = head.uri.path_and_query().map_or("", |target| target.as_str());
        let parts = split_multipart(head, body);
        let digest_with_target = |target: &str| {
            let contents = parts.as_deref().unwrap_or(std::slice::from_ref(&body));
            KeyDigest::from_parts([method, target.as_bytes()].iter().chain(contents))
        };
        let normalized = digest_with_target(target);
        let exact = if parts.is_some() {
            KeyDigest::from_parts([method, target.as_bytes(), body])
        } else {
            normalized
        };
        let parse_query =
            || url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
        let mut without_client = normalized;
        if parse_query().any(|(name, _)| client_key.reads_query_parameter(&name)) {
            let mut remaining_query = url::form_urlencoded::Serializer::new(String::new());
            remaining_query.extend_pairs(
                parse_query().filter(|(name, _)| !client_key.reads_query_parameter(name)),
            );
            without_client =
                digest_with_target(&format!("{}?{}", head.uri.path(), remaining_query.finish()));
        }
        Self { normalized, exact, without_client }
    }
}

/// Returns the bytes before, between and after the delimiters of a multipart body (RFC 2046, section 5.1.1).
fn split_multipart<'a>(head: &Parts, body: &'a [u8]) -> Option<Vec<&'a [u8]>> {
    let (media_type, parameters) =
        head.headers.get(CONTENT_TYPE)?.to_str().ok()?.split_once(';')?;
    if !media_type.get(.."multipart/".len())?.eq_ignore_ascii_case("multipart/") {
        return None;
    }
    // Clients leave boundaries such as `----=_Part_1` unquoted, which strict parsers reject and servers accept.
    let mut parameters = parameters.split(';').filter_map(|parameter| parameter.split_once('='));
    let (_, boundary) =
        parameters.find(|(name, _)| name.trim().eq_ignore_ascii_case("boundary"))?;
    let delimiter = format!("--{}", boundary.trim().trim_matches('"'));
    let mut parts = Vec::new();
    let mut part_start = 0;
    for index in memmem::find_iter(body, &delimiter) {
        if index == 0 || body[..index].ends_with(b"\r\n") {
            parts.push(&body[part_start..index]);
            part_start = index + delimiter.len();
        }
    }
    parts.push(&body[part_start..]);
    Some(parts)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use sluice_policy::request::Matcher;

    use super::*;

    fn digest_form(boundary: &str, fields: &[String]) -> KeyDigest {
        let content_type = if boundary.len().is_multiple_of(2) {
            format!("multipart/form-data; boundary=\"{boundary}\"")
        } else {
            format!("Multipart/Form-Data ; charset=utf-8;\tBoundary={boundary}")
        };
        let request = http::Request::post("/").header(CONTENT_TYPE, content_type).body(()).unwrap();
        let parts: Vec<_> =
            fields.iter().map(|field| format!("--{boundary}\r\n\r\n{field}\r\n")).collect();
        let body = format!("{}--{boundary}--\r\n", parts.concat());
        let client_key = KeyExtractor::compile(&[], &Matcher::compile(None, &[]).unwrap()).unwrap();
        Fingerprint::new(&request.into_parts().0, body.as_bytes(), &client_key).normalized
    }

    proptest! {
        #![proptest_config(sluice_test_support::build_proptest_config(500))]

        #[test]
        fn forms_have_equal_fingerprints_exactly_when_their_fields_are_equal(
            boundaries in ["[ab]{1,3}", "-{0,2}[ab=/]{1,3}"],
            forms in [prop::collection::vec("(x[ab-]{0,4})?", 0..3), prop::collection::vec("(x[ab-]{0,4})?", 0..3)],
        ) {
            let digest = digest_form(&boundaries[0], &forms[0]);
            prop_assert_eq!(digest, digest_form(&boundaries[1], &forms[0]));
            prop_assert_eq!(digest == digest_form(&boundaries[1], &forms[1]), forms[0] == forms[1]);
        }
    }
}
