//! gRPC status codes, and the classes of HTTP and gRPC statuses that are compared between tracks.

use std::borrow::Cow;
use std::fmt;

use http::HeaderMap;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The names of the gRPC status codes, indexed by code.
const GRPC_STATUS_NAMES: [&str; GrpcStatus::COUNT] = [
    "OK",
    "CANCELLED",
    "UNKNOWN",
    "INVALID_ARGUMENT",
    "DEADLINE_EXCEEDED",
    "NOT_FOUND",
    "ALREADY_EXISTS",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "FAILED_PRECONDITION",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNIMPLEMENTED",
    "INTERNAL",
    "UNAVAILABLE",
    "DATA_LOSS",
    "UNAUTHENTICATED",
];

/// A group of statuses whose frequency is compared between the tracks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum StatusClass {
    /// 3xx, except 304.
    Redirect,
    /// 4xx.
    ClientError,
    /// 5xx.
    ServerError,
    /// One gRPC status.
    Grpc(GrpcStatus),
}

impl fmt::Display for StatusClass {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Redirect => "3xx",
            Self::ClientError => "4xx",
            Self::ServerError => "5xx",
            Self::Grpc(status) => status.name(),
        })
    }
}

/// A gRPC status code. It deserialises from a number or from a name such as `NOT_FOUND`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
pub struct GrpcStatus(u8);

impl GrpcStatus {
    /// The number of defined codes. They are numbered from 0.
    pub const COUNT: usize = 17;
    const UNKNOWN: Self = Self(2);

    /// Reads `grpc-status` from the headers or trailers of a response. An undefined code is `UNKNOWN`,
    /// as it is to a gRPC client.
    #[inline]
    pub fn from_headers(headers: &HeaderMap) -> Option<Self> {
        let code = headers.get("grpc-status")?.to_str().ok().and_then(|text| text.parse().ok());
        Some(code.filter(|code| usize::from(*code) < Self::COUNT).map_or(Self::UNKNOWN, Self))
    }

    /// Returns the numeric code.
    #[inline]
    pub fn code(self) -> u8 {
        self.0
    }

    /// Returns the name, such as `NOT_FOUND`.
    pub fn name(self) -> &'static str {
        GRPC_STATUS_NAMES[usize::from(self.0)]
    }

    /// Returns whether the code is `UNKNOWN`, `DEADLINE_EXCEEDED`, `UNIMPLEMENTED`, `INTERNAL`,
    /// `UNAVAILABLE` or `DATA_LOSS`, which are the codes that gRPC maps to HTTP 5xx.
    #[inline]
    pub fn is_server_error(self) -> bool {
        matches!(self.0, 2 | 4 | 12..=15)
    }
}

impl TryFrom<Value> for GrpcStatus {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let mut error_codes = (0_u8..).zip(GRPC_STATUS_NAMES).skip(1);
        error_codes
            .find(|(code, name)| text == *name || text.parse() == Ok(*code))
            .map(|(code, _)| Self(code))
            .ok_or_else(|| {
                format!("{value} is not a gRPC status from 1 to 16, or its name, such as NOT_FOUND")
            })
    }
}

impl From<GrpcStatus> for Value {
    fn from(status: GrpcStatus) -> Self {
        status.name().into()
    }
}

impl JsonSchema for GrpcStatus {
    fn schema_name() -> Cow<'static, str> {
        "GrpcStatus".into()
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

    use super::*;

    #[test]
    fn grpc_status_deserialises_from_an_error_code_or_its_name() {
        let statuses: Vec<GrpcStatus> = serde_json::from_value(json!([5, "INTERNAL"])).unwrap();
        assert_eq!(json!(statuses), json!(["NOT_FOUND", "INTERNAL"]));
        for value in
            [json!(200), json!("2xx"), json!(600), json!(-1), json!("OK"), json!(0), json!([])]
        {
            assert!(GrpcStatus::try_from(value.clone()).is_err(), "{value}");
        }
    }
}
