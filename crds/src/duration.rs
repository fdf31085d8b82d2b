//! Durations in Kubernetes syntax, restricted to non-negative whole milliseconds.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use regex::Regex;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

const PATTERN: &str = r"^([0-9]{1,9}(\.[0-9]{1,6})?(ms|s|m|h)){1,4}$";
/// The length in milliseconds and the suffix of each unit, from the largest to the smallest.
const UNITS: [(u64, &str); 4] = [(3_600_000, "h"), (60_000, "m"), (1000, "s"), (1, "ms")];

/// A length of time such as `250ms`, `90s` or `1h30m`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Duration {
    millis: u64,
}

/// The error of parsing a [`Duration`]. Each variant holds the input.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParseDurationError {
    /// The input is not a sequence of unsigned numbers with units.
    #[error("{0:?} is not a duration; expected a value such as 250ms, 90s, 5m or 24h")]
    InvalidSyntax(String),
    /// The input has a fraction of a millisecond.
    #[error("{0:?} is not a whole number of milliseconds")]
    FractionalMillisecond(String),
}

impl Duration {
    /// The duration of no time.
    pub const ZERO: Self = Self::from_millis(0);

    /// Creates a duration from a number of milliseconds.
    pub const fn from_millis(millis: u64) -> Self {
        Self { millis }
    }

    /// Creates a duration from a number of seconds.
    pub const fn from_secs(secs: u64) -> Self {
        Self { millis: secs * 1000 }
    }

    /// Returns the length in milliseconds.
    #[inline]
    pub const fn as_millis(self) -> u64 {
        self.millis
    }
}

impl From<Duration> for std::time::Duration {
    #[inline]
    fn from(duration: Duration) -> Self {
        Self::from_millis(duration.millis)
    }
}

impl FromStr for Duration {
    type Err = ParseDurationError;

    #[expect(clippy::disallowed_types, reason = "PATTERN rejects a sign")]
    fn from_str(text: &str) -> Result<Self, ParseDurationError> {
        static REGEX: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(PATTERN).expect("PATTERN is a valid regex"));
        let build_syntax_error = || ParseDurationError::InvalidSyntax(text.to_owned());
        if !REGEX.is_match(text) {
            return Err(build_syntax_error());
        }
        let parsed = text.parse::<kube::core::Duration>().map_err(|_| build_syntax_error())?;
        // The parser uses floating point, so its result is rounded to microseconds.
        let micros = (std::time::Duration::from(parsed).as_nanos() + 500) / 1000;
        match u64::try_from(micros / 1000) {
            Ok(millis) if micros.is_multiple_of(1000) => Ok(Self { millis }),
            _ => Err(ParseDurationError::FractionalMillisecond(text.to_owned())),
        }
    }
}

impl fmt::Display for Duration {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (unit_millis, suffix) in UNITS {
            if self.millis >= unit_millis && self.millis.is_multiple_of(unit_millis) {
                return write!(formatter, "{}{suffix}", self.millis / unit_millis);
            }
        }
        formatter.write_str("0s")
    }
}

impl TryFrom<String> for Duration {
    type Error = ParseDurationError;

    fn try_from(text: String) -> Result<Self, ParseDurationError> {
        text.parse()
    }
}

impl From<Duration> for String {
    fn from(duration: Duration) -> Self {
        duration.to_string()
    }
}

impl JsonSchema for Duration {
    fn schema_name() -> Cow<'static, str> {
        "Duration".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "pattern": PATTERN })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_and_fractions_are_parsed_exactly() {
        for (text, millis) in [("250ms", 250), ("0.3s", 300), ("1h30m", 5_400_000), ("0s", 0)] {
            assert_eq!(text.parse(), Ok(Duration::from_millis(millis)), "{text}");
        }
    }

    #[test]
    fn signs_days_missing_units_and_fractions_of_a_millisecond_are_rejected() {
        for text in ["-1s", "1d", "10", "", "0.5ms", "1e3s", "1s "] {
            assert!(text.parse::<Duration>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_duration_is_formatted_in_its_largest_whole_unit() {
        let formatted =
            [0, 1500, 90_000, 7_200_000].map(|millis| Duration::from_millis(millis).to_string());
        assert_eq!(formatted, ["0s", "1500ms", "90s", "2h"]);
    }
}
