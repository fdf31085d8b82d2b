//! Patterns that select HTTP status codes.

use std::borrow::Cow;

use http::StatusCode;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The maximum length of a list of HTTP or gRPC statuses.
pub const MAX_STATUSES: usize = 64;

/// One HTTP status such as `404`, or a class such as `5xx`, from 300 to 599.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
pub enum StatusPattern {
    /// Matches exactly this status.
    Code(u16),
    /// Matches every status with this first digit.
    Class(u16),
}

/// The error of parsing a [`StatusPattern`]. It holds the input.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0} is not an HTTP status from 300 to 599, or one of 3xx, 4xx and 5xx")]
pub struct ParseStatusPatternError(Value);

impl StatusPattern {
    /// Returns whether `status` equals this code, or belongs to this class.
    #[inline]
    pub fn matches(self, status: StatusCode) -> bool {
        match self {
            Self::Code(code) => status.as_u16() == code,
            Self::Class(class) => status.as_u16() / 100 == class,
        }
    }
}

impl TryFrom<Value> for StatusPattern {
    type Error = ParseStatusPatternError;

    fn try_from(value: Value) -> Result<Self, ParseStatusPatternError> {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_ascii_lowercase);
        if let Some(Ok(class @ 3..=5)) = text.strip_suffix("xx").map(str::parse) {
            return Ok(Self::Class(class));
        }
        match text.parse() {
            Ok(code @ 300..=599) => Ok(Self::Code(code)),
            _ => Err(ParseStatusPatternError(value)),
        }
    }
}

impl From<StatusPattern> for Value {
    fn from(pattern: StatusPattern) -> Self {
        match pattern {
            StatusPattern::Code(code) => code.into(),
            StatusPattern::Class(class) => format!("{class}xx").into(),
        }
    }
}

impl JsonSchema for StatusPattern {
    fn schema_name() -> Cow<'static, str> {
        "StatusPattern".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "x-kubernetes-int-or-string": true })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use sluice_analysis::GrpcStatus;

    use super::*;

    #[test]
    fn a_status_is_a_number_or_a_class_and_a_grpc_status_is_a_number_or_a_name() {
        let patterns: Vec<StatusPattern> =
            serde_json::from_value(json!([404, "429", "5XX"])).unwrap();
        assert_eq!(json!(patterns), json!([404, 429, "5xx"]));
        let statuses: Vec<GrpcStatus> = serde_json::from_value(json!([5, "INTERNAL"])).unwrap();
        assert_eq!(json!(statuses), json!(["NOT_FOUND", "INTERNAL"]));
        for value in
            [json!(200), json!("2xx"), json!(600), json!(-1), json!("OK"), json!(0), json!([])]
        {
            assert!(StatusPattern::try_from(value.clone()).is_err(), "{value}");
            assert!(GrpcStatus::try_from(value.clone()).is_err(), "{value}");
        }
    }
}
