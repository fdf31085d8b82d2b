//! References to entries of Secrets.
//!
//! The name of every field of this type must be `secretRef` or end in `SecretRef`, because the
//! entries that a sidecar receives are found by that suffix.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A reference to one entry of a Secret in the same namespace. The Secret must have the label
/// sluice.dev/readable: "true".
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SecretRef {
    /// The name of a Secret in the same namespace. The Secret must have the label
    /// sluice.dev/readable: "true".
    pub name: String,
    /// The key of the entry in the Secret.
    pub key: String,
}
