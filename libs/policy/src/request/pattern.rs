//! Matches one path, or one value of a header, query parameter or claim.

use regex::bytes::{Regex, RegexBuilder};
use sluice_crds::{PathMatch, PathMatchType, ValueMatch, ValueMatchType};

use super::path::{NormalizedPath, split_segments};
use crate::validation::ValidationError;

/// The limit allows Unicode classes such as `\w{1,20}`, but keeps one regular expression from
/// exhausting a sidecar's memory.
const MAX_COMPILED_REGEX_BYTES: usize = 2 << 20;

/// A compiled [`PathMatch`].
#[derive(Debug)]
pub(super) enum PathMatcher {
    Segments { segments: Vec<Segment>, is_prefix: bool },
    Regex(Regex),
}

/// One segment of a path pattern.
#[derive(Debug)]
pub(super) enum Segment {
    /// Matches this text, case-insensitively.
    Literal(String),
    /// Matches any one segment, and captures it under this name.
    Parameter(String),
}

impl Segment {
    /// Parses the segment `text`, which follows `previous_segments`. An error completes a sentence
    /// whose subject is the whole pattern.
    fn parse(
        text: &str,
        match_type: PathMatchType,
        previous_segments: &[Self],
    ) -> Result<Self, &'static str> {
        if let Some(name) = text.strip_prefix('{').and_then(|inner| inner.strip_suffix('}')) {
            if match_type != PathMatchType::Template {
                return Err("has a {parameter}, which needs type: Template");
            }
            if previous_segments.iter().any(|segment| segment.is_parameter(name)) {
                return Err("uses a parameter name twice");
            }
            if is_parameter_name(name) {
                return Ok(Self::Parameter(name.to_owned()));
            }
        }
        if text.contains(['{', '}']) {
            return Err("may have parameters only as whole segments, as in /items/{id}");
        }
        if text.bytes().all(|byte| byte == b'*') {
            return Err("has a *, which is not a wildcard; use PathPrefix or Template");
        }
        Ok(Self::Literal(text.to_owned()))
    }

    fn is_parameter(&self, name: &str) -> bool {
        matches!(self, Self::Parameter(parameter_name) if parameter_name == name)
    }

    fn matches(&self, actual: &str) -> bool {
        match self {
            Self::Literal(expected) => {
                expected.eq_ignore_ascii_case(actual)
                    || (!actual.is_ascii() && expected.to_lowercase() == actual.to_lowercase())
            }
            Self::Parameter(_) => true,
        }
    }
}

fn is_parameter_name(name: &str) -> bool {
    let is_allowed = |character: char| character.is_alphanumeric() || "_-".contains(character);
    !name.is_empty() && name.chars().all(is_allowed)
}

impl PathMatcher {
    pub(super) fn compile(spec: &PathMatch) -> Result<Self, ValidationError> {
        let pattern = &spec.value;
        let is_prefix = match spec.kind {
            PathMatchType::RegularExpression => {
                return compile_anchored_regex(pattern, LetterCase::Insensitive).map(Self::Regex);
            }
            PathMatchType::PathPrefix => true,
            PathMatchType::Exact | PathMatchType::Template => false,
        };
        let build_error = |reason| ValidationError::new("value", format!("{pattern:?} {reason}"));
        if !pattern.starts_with('/') {
            return Err(build_error("must start with /"));
        }
        if pattern.contains(['?', '#']) {
            return Err(build_error("must not contain ? or #; match a query with queryParams"));
        }
        let mut segments = Vec::new();
        for text in split_segments(NormalizedPath::new(pattern).resolved()) {
            segments.push(Segment::parse(text, spec.kind, &segments).map_err(build_error)?);
        }
        Ok(Self::Segments { segments, is_prefix })
    }

    /// Returns the segments that a matching path starts with. A regular expression has none.
    pub(super) fn get_leading_segments(&self) -> &[Segment] {
        match self {
            Self::Segments { segments, .. } => segments,
            Self::Regex(_) => &[],
        }
    }

    pub(super) fn has_parameter(&self, name: &str) -> bool {
        match self {
            Self::Segments { segments, .. } => {
                segments.iter().any(|segment| segment.is_parameter(name))
            }
            Self::Regex(regex) => regex.capture_names().any(|group| group == Some(name)),
        }
    }

    /// Returns the value of the parameter `name` in `path`, which must match this pattern.
    pub(super) fn extract_parameter<'a>(&self, path: &'a str, name: &str) -> Option<&'a [u8]> {
        match self {
            Self::Segments { segments, .. } => {
                let index = segments.iter().position(|segment| segment.is_parameter(name))?;
                split_segments(path).nth(index).map(str::as_bytes)
            }
            Self::Regex(regex) => Some(regex.captures(path.as_bytes())?.name(name)?.as_bytes()),
        }
    }

    pub(super) fn matches(&self, path: &str) -> bool {
        match self {
            Self::Regex(regex) => regex.is_match(path.as_bytes()),
            Self::Segments { segments, is_prefix } => {
                let mut actual_segments = split_segments(path);
                let has_matching_prefix = segments.iter().all(|segment| {
                    actual_segments.next().is_some_and(|actual| segment.matches(actual))
                });
                has_matching_prefix && (*is_prefix || actual_segments.next().is_none())
            }
        }
    }
}

/// A compiled [`ValueMatch`], without its name.
#[derive(Debug)]
pub(super) enum ValueMatcher {
    Exact(String),
    Regex(Regex),
}

impl ValueMatcher {
    pub(super) fn compile(spec: &ValueMatch) -> Result<Self, ValidationError> {
        match spec.kind {
            ValueMatchType::Exact => Ok(Self::Exact(spec.value.clone())),
            ValueMatchType::RegularExpression => {
                compile_anchored_regex(&spec.value, LetterCase::Sensitive).map(Self::Regex)
            }
        }
    }

    pub(super) fn as_exact(&self) -> Option<&str> {
        match self {
            Self::Exact(expected) => Some(expected),
            Self::Regex(_) => None,
        }
    }

    pub(super) fn matches(&self, value: &[u8]) -> bool {
        match self {
            Self::Exact(expected) => expected.as_bytes() == value,
            Self::Regex(regex) => regex.is_match(value),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum LetterCase {
    Sensitive,
    Insensitive,
}

/// Compiles a regular expression that must match the whole input.
fn compile_anchored_regex(pattern: &str, case: LetterCase) -> Result<Regex, ValidationError> {
    let build_regex = |pattern: &str| {
        RegexBuilder::new(pattern)
            .case_insensitive(case == LetterCase::Insensitive)
            // Otherwise `.*` would not match a path that contains an encoded line feed.
            .dot_matches_new_line(true)
            .size_limit(MAX_COMPILED_REGEX_BYTES)
            .build()
            .map_err(|error| ValidationError::new("value", error))
    };
    // The pattern is first compiled without the anchors, so that `a)|(b` cannot escape them and
    // errors quote the user's text.
    build_regex(pattern)?;
    build_regex(&format!("^(?:{pattern})$"))
}
