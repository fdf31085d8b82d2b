//! The installation-wide settings that apply when a resource omits its own.

use serde::{Deserialize, Serialize};
use sluice_redis::RedisUrl;

/// The installation's settings, which the operator sends with every snapshot.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Defaults {
    /// The Redis for `Global` rules.
    pub limit_redis: Option<RedisUrl>,
    /// The Redis nodes for locks.
    pub lock_nodes: Vec<RedisUrl>,
    /// The Redis for `Stock` rules and idempotent routes.
    #[serde(rename = "ledger")]
    pub ledger_redis: Option<RedisUrl>,
    /// The CIDRs of trusted proxies.
    pub trusted_proxies: Vec<String>,
    /// The PEM bundle of the CAs that currently sign the operator's certificate. It replaces the
    /// bundle in the pod configuration.
    #[serde(rename = "authorities")]
    pub ca_bundle: Option<String>,
}
