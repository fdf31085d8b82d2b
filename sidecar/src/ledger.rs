//! Adapts `sluice_ledger` to the sidecar: resource configuration, checkpoints, conditions, metrics
//! and errors.

use std::fmt;
use std::sync::Arc;

use prometheus_client::metrics::counter::ConstCounter;
use sluice_crds::{LedgerCheckpoint, LedgerCheckpoints};
use sluice_ledger::{Checkpoint, LedgerError, LedgerPartition, LedgerUnavailable, PartitionId};
use sluice_policy::RedisTarget;
use sluice_protocol::condition::ConditionReason;
use sluice_protocol::stream::{DegradedCondition, ResourceConfig};
use sluice_redis::RedisUrl;

use crate::error::{ErrorCode, Problem};
use crate::metrics::{MetricsEncoder, to_gauge};

/// The configuration of one ledger partition.
#[derive(Clone, Copy)]
pub struct PartitionSpec<'a> {
    pub resource: &'a ResourceConfig,
    /// The name of an idempotent route, or `None` for the resource's stock.
    pub route: Option<&'a str>,
    /// The server that the resource names.
    pub redis: Option<&'a RedisTarget>,
    /// The installation's ledger, which is used if the resource names no server.
    pub default_url: Option<&'a RedisUrl>,
}

/// Returns the partition for `spec`, which is `previous` if its key and server are unchanged. The
/// resource's stored checkpoint is applied to it.
pub fn get_or_create_partition(
    spec: PartitionSpec<'_>,
    previous: Option<&Arc<LedgerPartition>>,
) -> Arc<LedgerPartition> {
    let PartitionSpec { resource, route, redis, default_url } = spec;
    let target = redis
        .cloned()
        .or_else(|| default_url.cloned().map(RedisTarget::from))
        .expect("`check_redis_configured` rejects a resource that has no ledger");
    let id = PartitionId { namespace: &resource.namespace, resource: &resource.name, route };
    let partition = LedgerPartition::get_or_create(id, target.resolve(&resource.secrets), previous);
    if let Some(stored) = resource.checkpoints.get(partition.name()) {
        partition.advance_checkpoint(Checkpoint {
            generation: stored.generation,
            write_count: stored.write_count,
            incarnation: stored.incarnation.clone(),
        });
    }
    partition
}

/// Returns the checkpoint of `partition` under the partition's name, or an empty map if it has none.
pub fn get_checkpoints(partition: &LedgerPartition) -> LedgerCheckpoints {
    let mut checkpoints = LedgerCheckpoints::new();
    if let Some(Checkpoint { generation, write_count, incarnation }) = partition.get_checkpoint() {
        let checkpoint = LedgerCheckpoint { generation, write_count, incarnation };
        checkpoints.insert(partition.name().to_owned(), checkpoint);
    }
    checkpoints
}

/// Returns the `Degraded` condition of `partition`, if it has an error.
pub fn get_degraded_condition(partition: &LedgerPartition) -> Option<DegradedCondition> {
    let error = partition.get_error()?;
    let reason = if matches!(error, LedgerError::DataLoss(_)) {
        ConditionReason::LedgerLost
    } else {
        ConditionReason::LedgerUnavailable
    };
    Some(DegradedCondition::new(reason, partition.describe_error(&error)))
}

/// Encodes the `ledger_*` metrics.
pub fn encode_metrics<'a>(
    encoder: &mut MetricsEncoder<'_>,
    partitions: impl Iterator<Item = &'a Arc<LedgerPartition>>,
) -> fmt::Result {
    let call_count = ConstCounter::new(sluice_ledger::get_call_count());
    encoder.encode_metric("ledger_calls", "Scripts run in a ledger", &call_count)?;
    let series = partitions.map(|partition| {
        let labels = [("resource", partition.resource()), ("book", partition.name())];
        (labels, to_gauge(partition.is_available()))
    });
    encoder.encode_family("ledger_open", "Whether the ledger partition is available", series)
}

impl From<LedgerUnavailable> for Problem {
    fn from(error: LedgerUnavailable) -> Self {
        ErrorCode::LedgerUnavailable.with_detail(error.to_string())
    }
}
