//! The runtime state of one resource. This is the only module that maps each kind to its features.

use std::sync::Arc;

use sluice_crds::LedgerCheckpoints;
use sluice_limiter::Limiter;
use sluice_policy::request::Networks;
use sluice_policy::{Defaults, LockPolicy, Policy, ValidationError};
use sluice_protocol::stream::{DegradedCondition, KindReport, ResourceConfig};

use crate::canary::{CanaryRouter, PeerEndpoint, RouterDefaults};
use crate::id_generator::IdGenerator;
use crate::idempotency::IdempotencyResource;
use crate::ledger;
use crate::lock::LockResource;
use crate::rate_limit::{RateLimitParameters, RateLimitState};
use crate::route_table::RouteTable;
use crate::state::ActivePolicy;

/// The inputs that all the resources of one snapshot share.
#[derive(Clone, Copy)]
pub(super) struct BuildContext<'a> {
    pub(super) limiter: &'a Arc<Limiter>,
    pub(super) defaults: &'a Defaults,
    /// The compiled `defaults.trusted_proxies`.
    pub(super) trusted_proxies: &'a Networks,
    pub(super) canary_upstream: Option<&'a Arc<PeerEndpoint>>,
}

/// The runtime state of one resource.
pub(super) enum ResourceState {
    RateLimit(Arc<RateLimitState>),
    DistributedLock(DistributedLockState),
    CanaryRelease(Arc<CanaryRouter>),
}

/// The three features that one `DistributedLock` configures. The first two share a [`RouteTable`].
pub(super) struct DistributedLockState {
    lock: Arc<LockResource>,
    idempotency: Arc<IdempotencyResource>,
    id_generator: Arc<IdGenerator>,
}

/// What the operator is told about the health of one resource.
#[derive(Default)]
pub(super) struct ResourceReport {
    pub(super) degraded: Option<DegradedCondition>,
    pub(super) kind_report: Option<KindReport>,
}

impl ResourceState {
    /// Builds the state of `resource`, and reuses the parts of `previous` that are unchanged.
    pub(super) fn new(
        context: BuildContext<'_>,
        resource: &ResourceConfig,
        policy: Policy,
        previous: Option<&Self>,
    ) -> Result<Self, ValidationError> {
        // The webhook's check is stricter. A rate limit whose Redis has been removed since then should
        // count locally instead of being rejected.
        policy.check_redis_configured(context.defaults, false)?;
        Ok(match policy {
            Policy::Limit(policy) => {
                let parameters = RateLimitParameters {
                    limiter: context.limiter,
                    resource,
                    policy,
                    defaults: context.defaults,
                    default_trusted_proxies: context.trusted_proxies,
                };
                let previous = previous.and_then(Self::as_rate_limit);
                Self::RateLimit(Arc::new(RateLimitState::new(parameters, previous)))
            }
            Policy::Lock(policy) => {
                let previous = previous.and_then(Self::as_distributed_lock);
                let state = DistributedLockState::new(context, resource, policy, previous)?;
                Self::DistributedLock(state)
            }
            Policy::Routing(policy) => {
                let defaults = RouterDefaults {
                    canary_upstream: context.canary_upstream,
                    trusted_proxies: context.trusted_proxies,
                };
                let previous = previous.and_then(Self::as_canary_release);
                let router = CanaryRouter::new(resource, policy, defaults, previous)?;
                Self::CanaryRelease(Arc::new(router))
            }
        })
    }

    pub(super) fn add_to_policy(&self, policy: &mut ActivePolicy) {
        match self {
            Self::RateLimit(state) => policy.rate_limits.push(state.clone()),
            Self::DistributedLock(state) => {
                policy.locks.push(state.lock.clone());
                policy.idempotency.push(state.idempotency.clone());
                policy.id_generators.push(state.id_generator.clone());
            }
            Self::CanaryRelease(router) => policy.canary = Some(router.clone()),
        }
    }

    /// Returns the latest write position that was observed in each of the resource's ledger partitions.
    pub(super) fn get_checkpoints(&self) -> LedgerCheckpoints {
        match self {
            Self::RateLimit(state) => state
                .ledger_partition()
                .map_or_default(|partition| ledger::get_checkpoints(partition)),
            Self::DistributedLock(state) => state.idempotency.get_checkpoints(),
            Self::CanaryRelease(_) => LedgerCheckpoints::new(),
        }
    }

    pub(super) fn build_report(&self) -> ResourceReport {
        match self {
            Self::RateLimit(state) => {
                ResourceReport { degraded: state.get_degraded_condition(), kind_report: None }
            }
            Self::DistributedLock(state) => state.build_report(),
            Self::CanaryRelease(router) => ResourceReport {
                degraded: router.get_degraded_condition(),
                kind_report: router.build_report().map(KindReport::Release),
            },
        }
    }

    fn as_rate_limit(&self) -> Option<&RateLimitState> {
        if let Self::RateLimit(state) = self { Some(state) } else { None }
    }

    fn as_distributed_lock(&self) -> Option<&DistributedLockState> {
        if let Self::DistributedLock(state) = self { Some(state) } else { None }
    }

    fn as_canary_release(&self) -> Option<&CanaryRouter> {
        if let Self::CanaryRelease(router) = self { Some(router) } else { None }
    }
}

impl DistributedLockState {
    fn new(
        context: BuildContext<'_>,
        resource: &ResourceConfig,
        policy: Arc<LockPolicy>,
        previous: Option<&Self>,
    ) -> Result<Self, ValidationError> {
        let previous_lock = previous.map(|state| &*state.lock);
        let previous_routes = previous_lock.map(|lock| &*lock.route_table);
        let route_table =
            Arc::new(RouteTable::new(resource, policy, context.trusted_proxies, previous_routes));
        // This step can fail, so it precedes those that connect to the ledger.
        let lock =
            LockResource::new(resource, route_table.clone(), context.defaults, previous_lock)?;
        let idempotency = IdempotencyResource::new(
            resource,
            route_table,
            context.defaults.ledger_redis.as_ref(),
            previous.map(|state| &*state.idempotency),
        );
        let id_generator =
            IdGenerator::get_or_create(&lock, previous.map(|state| &state.id_generator));
        Ok(Self { lock: Arc::new(lock), idempotency: Arc::new(idempotency), id_generator })
    }

    fn build_report(&self) -> ResourceReport {
        let (node_condition, lock_report) = self.lock.get_report();
        let degraded = node_condition
            .or_else(|| self.idempotency.get_degraded_condition())
            .or_else(|| self.lock.route_table.get_degraded_condition());
        ResourceReport { degraded, kind_report: lock_report.map(KindReport::Lock) }
    }
}
