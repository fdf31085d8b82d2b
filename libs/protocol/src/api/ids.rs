//! The bodies of the operation that generates unique ids.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A request for unique ids.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Order")]
pub struct GenerateIdsRequest {
    /// The number of ids to generate, from 1 to 10000. The default is 1.
    pub count: Option<u32>,
}

/// The generated ids.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Ids")]
pub struct GenerateIdsResponse {
    /// Integers below 2^63, in ascending order. They are strings because JavaScript would round them.
    pub ids: Vec<String>,
}
