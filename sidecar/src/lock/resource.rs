//! The runtime state of one version of a `DistributedLock`.

use std::sync::Arc;

use sluice_crds::{Access, Duration, NodeStatus};
use sluice_policy::request::KeyDigest;
use sluice_policy::{Defaults, LockNodes, LockPolicy, ValidationError};
use sluice_protocol::condition::ConditionReason;
use sluice_protocol::stream::{DegradedCondition, LockReport, ResourceConfig};
use sluice_redlock::{
    AcquireError, AcquireRequest, Config, Health, LockKey, NodeConfig, NodeHealth,
};
use tokio::time::Instant;

use super::{HeldLock, LockError, LockManager};
use crate::route_table::{RouteKind, RouteTable};

/// One applied `DistributedLock`.
pub struct LockResource {
    pub name: String,
    pub policy: Arc<LockPolicy>,
    pub manager: Arc<LockManager>,
    pub route_table: Arc<RouteTable>,
    nodes: LockNodes,
    has_guarded_routes: bool,
}

/// The parameters of one attempt to acquire a lock.
#[derive(Clone, Copy)]
pub struct LockRequest {
    pub key: KeyDigest,
    pub access: Access,
    pub ttl: Duration,
    pub wait_timeout: Duration,
}

impl LockResource {
    /// Creates the resource, and reuses the manager of `previous` so that no lease is lost.
    pub fn new(
        resource: &ResourceConfig,
        route_table: Arc<RouteTable>,
        defaults: &Defaults,
        previous: Option<&Self>,
    ) -> Result<Self, ValidationError> {
        let policy = route_table.policy.clone();
        let nodes =
            LockNodes::resolve(policy.redis.as_ref(), &defaults.lock_nodes, &resource.secrets)?;
        let config = build_client_config(resource, &policy, &nodes);
        let key_prefix = format!("sluice:v1:{}:lock:{}", resource.namespace, resource.name);
        let manager = if let Some(previous) = previous
            && previous.manager.key_prefix == key_prefix
        {
            previous.manager.reconfigure(config, policy.clone());
            previous.manager.clone()
        } else {
            Arc::new(LockManager::spawn(key_prefix, config, policy.clone()))
        };
        let has_guarded_routes =
            policy.routes.iter().any(|route| RouteKind::from_route(route) == RouteKind::Lock);
        let name = resource.name.clone();
        Ok(Self { name, policy, manager, route_table, nodes, has_guarded_routes })
    }

    /// Returns whether any route acquires a lock. An idempotent route does not.
    pub fn has_guarded_routes(&self) -> bool {
        self.has_guarded_routes
    }

    pub(super) async fn acquire_lock(
        &self,
        request: LockRequest,
    ) -> Result<Arc<HeldLock>, LockError> {
        let started_at = Instant::now();
        let access = match request.access {
            Access::Write => sluice_redlock::Access::Exclusive { permits: self.policy.permits },
            Access::Read => sluice_redlock::Access::Shared,
        };
        let acquire_request = AcquireRequest {
            key: LockKey(request.key.0),
            access,
            ttl: request.ttl.into(),
            wait_timeout: request.wait_timeout.into(),
        };
        let result = self.manager.client.acquire(acquire_request).await;
        let metrics = &self.manager.metrics;
        metrics.wait_seconds.observe(started_at.elapsed().as_secs_f64());
        match result {
            Ok(lease) => {
                metrics.acquired_count.inc();
                Ok(HeldLock::new(&self.manager, lease, request))
            }
            Err(AcquireError::NoQuorum) => Err(self.manager.record_no_quorum()),
            Err(AcquireError::Busy) => {
                metrics.busy_count.inc();
                Err(LockError::Busy)
            }
            Err(AcquireError::TooManyWaiters) => {
                metrics.busy_count.inc();
                Err(LockError::TooManyWaiters)
            }
        }
    }

    /// Returns the state of the lock nodes for the operator: the condition if any node has failed,
    /// and the report once the nodes have been polled.
    pub fn get_report(&self) -> (Option<DegradedCondition>, Option<LockReport>) {
        let health = self.manager.client.get_health();
        let condition = get_degraded_condition(&health);
        if !health.is_polled {
            return (condition, None);
        }
        let report = LockReport {
            is_initialized: health.is_initialized,
            has_quorum: health.has_quorum,
            nodes: health.nodes.into_iter().map(build_node_status).collect(),
            active_node_set: health.is_settled.then(|| self.nodes.to_node_set_id()),
            reconfiguration_status: health.reconfiguration_status.map(str::to_owned),
        };
        (condition, Some(report))
    }
}

fn build_client_config(
    resource: &ResourceConfig,
    policy: &LockPolicy,
    nodes: &LockNodes,
) -> Config {
    let lock_config = resource.as_lock();
    let node_history = lock_config.iter().flat_map(|config| &config.node_history);
    Config {
        nodes: build_node_configs(nodes),
        previous_node_lists: node_history.map(build_node_configs).collect(),
        max_ttl: policy.max_ttl.into(),
        is_unused: lock_config.is_some_and(|config| config.is_unused),
    }
}

fn build_node_configs(nodes: &LockNodes) -> Vec<NodeConfig> {
    let ca_bundle = nodes.ca_bundle.as_ref().map(|pem| &pem.0);
    let urls = nodes.urls.iter();
    urls.map(|url| NodeConfig { url: url.clone(), ca_bundle: ca_bundle.cloned() }).collect()
}

fn get_degraded_condition(health: &Health) -> Option<DegradedCondition> {
    let node_errors: Vec<_> = health.format_node_errors().collect();
    if node_errors.is_empty() {
        return None;
    }
    let reason = if health.has_quorum {
        ConditionReason::RedisUnavailable
    } else {
        ConditionReason::NoQuorum
    };
    Some(DegradedCondition::new(reason, node_errors.join("; ")))
}

fn build_node_status(node: NodeHealth) -> NodeStatus {
    NodeStatus {
        address: node.address,
        is_healthy: node.error.is_none(),
        message: node.error.unwrap_or_default(),
    }
}
