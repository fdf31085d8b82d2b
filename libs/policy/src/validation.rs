//! The validation error, which always names its field, and the checks that all kinds share.

use std::collections::HashSet;
use std::fmt::{self, Display};
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;
use serde_json::Value;
use sluice_crds::constants::RULE_NAME_PATTERN;

/// An invalid field, and the reason why it is invalid.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct ValidationError {
    /// The path to the field, such as `spec.rules[0].limit`.
    pub field: String,
    /// The problem with the field, and if possible what would be valid.
    pub reason: String,
}

impl ValidationError {
    /// Creates an error for `field`. An empty `field` refers to the value that is being validated.
    pub fn new(field: &str, reason: impl Display) -> Self {
        Self { field: field.to_owned(), reason: reason.to_string() }
    }

    /// Prefixes the field path with `parent`, when the error propagates out of a nested value.
    pub fn with_parent_field(mut self, parent: impl Display) -> Self {
        let separator = if self.field.is_empty() || self.field.starts_with('[') { "" } else { "." };
        self.field = format!("{parent}{separator}{}", self.field);
        self
    }
}

impl Display for ValidationError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.field.as_str() {
            "" => formatter.write_str(&self.reason),
            field => write!(formatter, "{field}: {}", self.reason),
        }
    }
}

/// Deserialises `value`. An error names the field that cannot be decoded.
pub fn decode_value<'a, T: Deserialize<'a>>(value: &'a Value) -> Result<T, ValidationError> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        let is_at_root = error.path().iter().next().is_none();
        let field = if is_at_root { String::new() } else { error.path().to_string() };
        ValidationError::new(&field, error.inner())
    })
}

/// Returns `value` if it is in `range`, and otherwise an error for `field`.
pub fn check_range<T: PartialOrd + Display>(
    field: &str,
    value: T,
    range: &RangeInclusive<T>,
) -> Result<T, ValidationError> {
    if range.contains(&value) {
        return Ok(value);
    }
    let reason = format!("must be from {} to {}, not {value}", range.start(), range.end());
    Err(ValidationError::new(field, reason))
}

/// Checks the `length` of the list at `field`. `length_range` starts at 0 or 1.
pub(crate) fn check_length(
    field: &str,
    length: usize,
    length_range: RangeInclusive<usize>,
) -> Result<(), ValidationError> {
    let (min_length, max_length) = length_range.into_inner();
    if length < min_length {
        return Err(ValidationError::new(field, "must not be empty"));
    }
    if length > max_length {
        let reason = format!("has {length} entries, but the maximum is {max_length}");
        return Err(ValidationError::new(field, reason));
    }
    Ok(())
}

/// Checks the length of the list at `field`, and compiles each of its items.
pub(crate) fn compile_list<Spec, Compiled>(
    field: &str,
    items: &[Spec],
    length_range: RangeInclusive<usize>,
    mut compile_item: impl FnMut(&Spec) -> Result<Compiled, ValidationError>,
) -> Result<Vec<Compiled>, ValidationError> {
    check_length(field, items.len(), length_range)?;
    let results = items.iter().enumerate().map(|(index, item)| {
        compile_item(item)
            .map_err(|error| error.with_parent_field(format_args!("{field}[{index}]")))
    });
    results.collect()
}

/// Compiles the value of the optional `field`, if it is set.
pub(crate) fn compile_optional<Spec, Compiled>(
    field: &str,
    spec: Option<&Spec>,
    compile: impl FnOnce(&Spec) -> Result<Compiled, ValidationError>,
) -> Result<Option<Compiled>, ValidationError> {
    spec.map(compile).transpose().map_err(|error| error.with_parent_field(field))
}

/// Checks the `name` of a rule, route or check, and adds it to the `used_names` of its resource.
pub(crate) fn register_name(
    name: &str,
    used_names: &mut HashSet<String>,
) -> Result<(), ValidationError> {
    static REGEX: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(RULE_NAME_PATTERN).expect("RULE_NAME_PATTERN is a valid regex")
    });
    if !used_names.insert(name.to_owned()) {
        return Err(ValidationError::new("name", format!("{name:?} is used twice")));
    }
    if !REGEX.is_match(name) {
        let reason = format!(
            "must be 1 to 63 letters, digits, dots, dashes or underscores, starting with a letter \
             or digit, not {name:?}"
        );
        return Err(ValidationError::new("name", reason));
    }
    Ok(())
}

/// Returns whether a sidecar can fetch `url`. Credentials are rejected, since it would ignore them.
pub(crate) fn is_http_url(url: &str) -> bool {
    let Ok(parsed) = url::Url::parse(url) else { return false };
    matches!(parsed.scheme(), "https" | "http")
        && parsed.username().is_empty()
        && url.parse::<http::Uri>().is_ok()
}
