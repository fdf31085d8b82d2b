//! The bodies of the operation that acquires tokens from a rate-limit rule.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sluice_crds::Duration;

use super::KeyParam;

/// A request for tokens from one rule.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Charge")]
pub struct AcquireTokensRequest {
    /// The key of the counter. Requests without a key share one counter.
    pub key: Option<KeyParam>,
    /// The number of tokens to acquire. The default is the rule's fixed cost, or 1.
    pub cost: Option<u32>,
    /// The maximum time to wait in the queue, up to 10m. The default is the rule's maxWait.
    pub wait: Option<Duration>,
}

/// The state of the counter after the tokens were acquired.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Charged")]
pub struct AcquireTokensResponse {
    /// The number of tokens that remain, or null if the request was not counted.
    pub remaining: Option<u64>,
}
