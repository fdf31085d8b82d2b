//! Idempotency keys: executes a request at most once for each client and key, across all pods. The
//! resource configures this with a route's `once` field.
//!
//! The ledger records the start of a request before the request is sent. The record is deleted only when
//! it is certain that the application did not execute the request, so a request with an unknown outcome is
//! never executed again.

mod error;
mod execution;
mod fingerprint;
mod request;
mod response_codec;
mod store;

use std::collections::HashMap;
use std::sync::Arc;

pub use execution::ExecutionGuard;
pub use request::{BeginResult, IdempotentRequest};
use sluice_crds::LedgerCheckpoints;
use sluice_ledger::LedgerPartition;
use sluice_policy::request::RequestView;
use sluice_protocol::stream::{DegradedCondition, ResourceConfig};
use sluice_redis::RedisUrl;
use store::IdempotencyStore;

use crate::ledger::{self, PartitionSpec};
use crate::route_table::{RouteError, RouteKind, RouteMatch, RouteTable};

/// The maximum size of a request body, and of a stored response body.
const MAX_BODY_BYTES: usize = 256 << 10;

/// The runtime state of the idempotent routes of one `DistributedLock`.
pub struct IdempotencyResource {
    route_table: Arc<RouteTable>,
    stores_by_route: HashMap<String, Arc<IdempotencyStore>>,
}

impl IdempotencyResource {
    /// Creates a store for each idempotent route, and reuses those of `previous` whose partition is
    /// unchanged. `default_ledger` is for a route that names no Redis server.
    pub fn new(
        resource: &ResourceConfig,
        route_table: Arc<RouteTable>,
        default_ledger: Option<&RedisUrl>,
        previous: Option<&Self>,
    ) -> Self {
        let mut stores_by_route = HashMap::new();
        for route in &route_table.policy.routes {
            let Some(policy) = &route.idempotency else { continue };
            let spec = PartitionSpec {
                resource,
                route: Some(&route.name),
                redis: policy.redis.as_ref(),
                default_url: default_ledger,
            };
            let previous_store =
                previous.and_then(|previous| previous.stores_by_route.get(&route.name));
            let store = IdempotencyStore::get_or_create(spec, previous_store);
            stores_by_route.insert(route.name.clone(), store);
        }
        Self { route_table, stores_by_route }
    }

    pub fn iter_partitions(&self) -> impl Iterator<Item = &Arc<LedgerPartition>> {
        self.stores_by_route.values().map(|store| &store.partition)
    }

    /// Returns the checkpoint of each route's partition, by route name.
    pub fn get_checkpoints(&self) -> LedgerCheckpoints {
        self.iter_partitions().flat_map(|partition| ledger::get_checkpoints(partition)).collect()
    }

    pub fn get_degraded_condition(&self) -> Option<DegradedCondition> {
        self.iter_partitions().find_map(|partition| ledger::get_degraded_condition(partition))
    }
}

/// Finds the first of `resources` in which the first route that matches `request` is idempotent.
pub async fn match_request<'a>(
    resources: &'a [Arc<IdempotencyResource>],
    request: &RequestView<'_>,
) -> Result<Option<Box<IdempotentRequest<'a>>>, RouteError> {
    for resource in resources.iter().filter(|resource| !resource.stores_by_route.is_empty()) {
        let route_table = &*resource.route_table;
        if let Some(RouteMatch { route, key, unique_key }) =
            Box::pin(route_table.find_route(request, RouteKind::Idempotent)).await?
            && let Some(policy) = &route.idempotency
        {
            let store = &resource.stores_by_route[&route.name];
            let request = IdempotentRequest { route_table, route, policy, store, key, unique_key };
            return Ok(Some(Box::new(request)));
        }
    }
    Ok(None)
}
