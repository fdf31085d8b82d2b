//! How every kind selects requests, and extracts the key of a counter, lock or user from them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The maximum length of a list of matches or key parts.
pub const MAX_MATCHES: usize = 64;

/// A set of conditions on a request. A request matches when it satisfies every field that is set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RequestMatch {
    /// The HTTP method, in upper case. GET also matches HEAD.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    /// The host, without a port. The comparison is case-insensitive, and a leading "*." matches any
    /// subdomain.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// The condition on the path. The request's path is percent-decoded and normalised first, and the
    /// comparison is case-insensitive.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<PathMatch>,
    /// The headers that the request must have, each with a matching value. At most 64 are allowed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_MATCHES))]
    pub headers: Vec<ValueMatch>,
    /// The query parameters that the request must have, each with a matching value. At most 64 are
    /// allowed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_MATCHES))]
    pub query_params: Vec<ValueMatch>,
    /// The claims that the client's verified JWT must have, each with a matching value. At most 64
    /// are allowed. This field requires spec.identity.jwt.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_MATCHES))]
    pub jwt_claims: Vec<ValueMatch>,
    /// A list of 1 to 64 CIDRs or IP addresses. The client's IP address must be in one of them.
    #[serde(rename = "sourceCIDRs", skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = MAX_MATCHES))]
    pub source_cidrs: Option<Vec<String>>,
}

/// A condition on the request's path.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PathMatch {
    /// How value is compared with the path. PathPrefix, the default, matches whole leading segments.
    /// Exact matches the whole path. Template matches the whole path, and a segment such as {id}
    /// captures any one segment. RegularExpression must match the whole path, and its named groups
    /// are captured.
    #[serde(default, rename = "type")]
    pub kind: PathMatchType,
    /// The path, template or regular expression.
    pub value: String,
}

/// A condition on a header, query parameter or claim. If the request has several values for it, any
/// one of them may match.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ValueMatch {
    /// How value is compared. Exact, the default, requires equality. RegularExpression must match the
    /// whole value.
    #[serde(default, rename = "type")]
    pub kind: ValueMatchType,
    /// The name of the header, query parameter or claim.
    pub name: String,
    /// The expected value, or the regular expression.
    pub value: String,
}

string_enums! {
    /// How a path is compared.
    PathMatchType { PathPrefix, Exact, Template, RegularExpression }
    /// How a value is compared.
    ValueMatchType { Exact, RegularExpression }
}

/// The source of one part of a key. Set exactly one field.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct KeyPart {
    /// The name of the header whose value is used.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub header: Option<String>,
    /// The name of the cookie whose value is used.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cookie: Option<String>,
    /// The name of the query parameter whose value is used.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub query: Option<String>,
    /// The name of the path parameter whose value is used. A Template or RegularExpression path in
    /// matches must capture it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path_param: Option<String>,
    /// The name of the claim whose value is used, from the client's verified JWT. This field requires
    /// spec.identity.jwt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jwt_claim: Option<String>,
    /// The name of the session field whose value is used. This field requires spec.identity.session.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<String>,
    /// Set this field to {} to use the whole normalised path.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<EmptyObject>,
    /// Set this field to {} to use the client's IP address, or its /64 prefix for IPv6.
    #[serde(rename = "clientIP", skip_serializing_if = "Option::is_none")]
    pub client_ip: Option<EmptyObject>,
}

/// An option that has no settings, written as {}.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EmptyObject {}
