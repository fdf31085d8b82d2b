//! The `key` field of request bodies.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A key, given as a list of strings. A single string is equivalent to a list of one.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "must be a string or a list of strings")]
#[schemars(rename = "Key")]
pub enum KeyParam {
    /// A key with one part.
    Single(String),
    /// A key with any number of parts.
    Parts(Vec<String>),
}

impl KeyParam {
    /// Returns the parts of the key, in order.
    #[inline]
    pub fn into_parts(self) -> Vec<String> {
        match self {
            Self::Single(part) => vec![part],
            Self::Parts(parts) => parts,
        }
    }
}
