//! Normalises a path: percent-decoded, with single slashes, no trailing slash and no `;parameters`.
//!
//! Frameworks differ on `%2F`, backslashes and dot segments. Some resolve them before routing, and
//! others treat them as part of a segment. Such a path has two normalised forms, and rules are
//! matched against both.

use std::borrow::Cow;
use std::iter;

use percent_encoding::percent_decode_str;

/// The one or two normalised forms of a path.
#[derive(Debug)]
pub(super) struct NormalizedPath<'a> {
    /// The form in which `%2F` and backslashes separate segments, and dot segments are resolved.
    resolved: Cow<'a, str>,
    /// The form in which they are literal text, if it differs from `resolved`.
    literal: Option<String>,
}

impl<'a> NormalizedPath<'a> {
    pub(super) fn new(raw_path: &'a str) -> Self {
        if is_normalized(raw_path) {
            return Self { resolved: Cow::Borrowed(raw_path), literal: None };
        }
        let segments: Vec<_> = raw_path.split('/').map(decode_segment).collect();
        let resolved = resolve_segments(&segments);
        let literal = join_segments(segments.iter().map(|segment| segment.replace('/', "%2F")));
        let literal = if literal == resolved { None } else { Some(literal) };
        Self { resolved: Cow::Owned(resolved), literal }
    }

    pub(super) fn resolved(&self) -> &str {
        &self.resolved
    }

    /// Iterates over the distinct forms, starting with the resolved one.
    pub(super) fn iter(&self) -> impl Iterator<Item = &str> {
        iter::once(self.resolved()).chain(self.literal.as_deref())
    }
}

/// Returns the non-empty segments of `path`.
pub(super) fn split_segments(path: &str) -> impl Iterator<Item = &str> + Clone {
    path.split('/').filter(|segment| !segment.is_empty())
}

/// Returns true only if normalising `path` would not change it, which avoids an allocation.
fn is_normalized(path: &str) -> bool {
    path.starts_with('/')
        && (path.len() == 1 || !path.ends_with('/'))
        && !path.bytes().any(|byte| matches!(byte, b'%' | b';' | b'\\'))
        && !path.as_bytes().windows(2).any(|pair| matches!(pair, [b'/', b'/' | b'.']))
}

fn decode_segment(segment: &str) -> Cow<'_, str> {
    let without_parameters = segment.split_once(';').map_or(segment, |(name, _)| name);
    percent_decode_str(without_parameters).decode_utf8_lossy()
}

fn resolve_segments(segments: &[Cow<'_, str>]) -> String {
    let mut resolved_segments = Vec::new();
    for segment in segments.iter().flat_map(|segment| segment.split(['/', '\\'])) {
        match segment {
            "" | "." => {}
            ".." => {
                resolved_segments.pop();
            }
            _ => resolved_segments.push(segment),
        }
    }
    join_segments(resolved_segments.into_iter())
}

fn join_segments(segments: impl Iterator<Item = impl AsRef<str>>) -> String {
    let mut path = String::new();
    for segment in segments.filter(|segment| !segment.as_ref().is_empty()) {
        path.extend(["/", segment.as_ref()]);
    }
    if path.is_empty() { "/".to_owned() } else { path }
}
