//! How a resource authenticates clients: by JSON Web Token, by session, or both.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{KeyPart, RedisSpec, SecretRef};

/// How clients are authenticated. Set jwt, session or both.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct IdentitySpec {
    /// How the JSON Web Token in the header "Authorization: Bearer" is verified. A request whose
    /// token fails any check is treated as having no claims. Set exactly one of jwksURL and secretRef.
    pub jwt: Option<JwtSpec>,
    /// How a session token is looked up in the application's session store. Sluice only reads the
    /// store.
    pub session: Option<SessionSpec>,
}

/// A session store in Redis. Sluice only reads it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SessionSpec {
    /// The header, cookie or query parameter that carries the session token. A leading "Bearer " is
    /// removed from the value.
    pub token: KeyPart,
    /// The non-empty prefix of the session keys. A session's Redis key is this prefix followed by the
    /// token, and its value must be a hash, or a string that contains a JSON object.
    pub key_prefix: String,
    /// The Redis that stores the sessions.
    pub redis: RedisSpec,
}

/// How JSON Web Tokens are verified. Set exactly one of jwksURL and secretRef.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct JwtSpec {
    /// The URL of the issuer's JSON Web Key Set, which holds its public keys.
    #[serde(rename = "jwksURL")]
    pub jwks_url: Option<String>,
    /// The Secret entry with the PEM bundle of CA certificates to trust for jwksURL. If omitted, the
    /// public root CAs are trusted.
    pub ca_secret_ref: Option<SecretRef>,
    /// The Secret entry with the shared secret of HS256, HS384 or HS512 tokens.
    pub secret_ref: Option<SecretRef>,
    /// The value that the iss claim must equal. If omitted, the issuer is not checked.
    pub issuer: Option<String>,
    /// The value that the aud claim must contain. If omitted, the audience is not checked.
    pub audience: Option<String>,
}
