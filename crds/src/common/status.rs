//! The status fields that several kinds have. Request counters are metrics, never status fields.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, MicroTime};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Whether the selected pods have applied this resource.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct CommonStatus {
    /// The metadata.generation that this status describes.
    pub observed_generation: i64,
    /// The number of pods that have applied this generation, out of the selected pods that are
    /// running, such as "3/3".
    pub pods: String,
    /// The Ready and Degraded conditions. Ready is true when every selected pod has applied this
    /// generation. Degraded is true while a pod cannot use the resource's Redis or JWT keys, or while
    /// an untrusted proxy makes all clients appear to have one IP address.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

/// The checkpoints of a resource's ledgers, stored outside Redis so that data loss can be detected.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LedgerStatus {
    /// The latest checkpoint of each ledger. The key is the name of a route that has once, or "stock".
    #[serde(rename = "marks")]
    pub checkpoints: LedgerCheckpoints,
    /// The time at which the checkpoints were written to this status.
    pub updated_at: MicroTime,
}

/// Checkpoints by the name of an idempotent route, or by `stock`.
pub type LedgerCheckpoints = BTreeMap<String, LedgerCheckpoint>;

/// A write position that a ledger is known to have reached.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LedgerCheckpoint {
    /// The generation of the ledger, which increases each time an administrator resets it.
    pub generation: i64,
    /// The number of writes to the ledger.
    #[serde(rename = "writes")]
    pub write_count: i64,
    /// The identifier of one run of the ledger's Redis process, between two restarts.
    #[serde(rename = "life")]
    pub incarnation: String,
}

impl LedgerCheckpoint {
    /// Stores this checkpoint under `name`, unless `checkpoints` has an equal or later one there.
    pub fn merge_into(&self, name: &str, checkpoints: &mut LedgerCheckpoints) {
        if checkpoints.get(name).is_none_or(|stored| self.is_later_than(stored)) {
            checkpoints.insert(name.to_owned(), self.clone());
        }
    }

    fn is_later_than(&self, other: &Self) -> bool {
        (self.generation, self.write_count) > (other.generation, other.write_count)
    }
}
