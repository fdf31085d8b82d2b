//! The choice of the store that counts a rate or concurrency reservation, and its fallback.

use std::sync::Arc;

use sluice_crds::{OnStoreFailure, Scope};

use super::state::{ReservationState, ReservationTarget};
use crate::redis_store::RedisStoreHandle;
use crate::request::RejectionReason;

/// The store that decides a reservation.
#[derive(Clone, Copy)]
pub(super) enum CounterStore<'a> {
    /// This process, for a `Pod` rule, or for a `Global` rule with no Redis configured.
    Local,
    Redis(&'a Arc<RedisStoreHandle>),
    /// This process, with one of `pod_count` equal shares of the limit, because Redis is unavailable.
    LocalShare {
        redis: &'a Arc<RedisStoreHandle>,
        pod_count: u32,
    },
}

impl<'a> CounterStore<'a> {
    pub fn select(target: &ReservationTarget<'a>) -> Self {
        match (target.rule.policy.scope, target.rule.rule_set.get_redis_handle()) {
            (Scope::Global, Some(redis)) => Self::Redis(redis),
            (Scope::Global, None) | (Scope::Pod, _) => Self::Local,
        }
    }

    pub fn is_local(self) -> bool {
        match self {
            Self::Local | Self::LocalShare { .. } => true,
            Self::Redis(_) => false,
        }
    }

    /// Returns the number of pods that divide the limit when it is counted in this process.
    pub fn get_pod_count(self) -> u32 {
        match self {
            Self::LocalShare { pod_count, .. } => pod_count,
            Self::Local | Self::Redis(_) => 1,
        }
    }

    /// Returns the rule's Redis, even if that is unavailable.
    pub fn get_redis_handle(self) -> Option<&'a Arc<RedisStoreHandle>> {
        match self {
            Self::Redis(redis) | Self::LocalShare { redis, .. } => Some(redis),
            Self::Local => None,
        }
    }

    /// Applies `onStoreFailure`, and returns the reservation's next state. `Pending` means that the store
    /// is now local, and must decide the reservation.
    pub fn apply_failure_policy(&mut self, target: &ReservationTarget<'a>) -> ReservationState {
        let rule_set = target.rule.rule_set;
        match rule_set.policy().on_store_failure {
            OnStoreFailure::LocalShare => {
                if let Self::Redis(redis) = *self {
                    *self = Self::LocalShare { redis, pod_count: rule_set.pod_count() };
                }
                ReservationState::Pending
            }
            OnStoreFailure::Allow => ReservationState::Admitted,
            OnStoreFailure::Deny => ReservationState::Rejected(RejectionReason::StoreUnavailable),
        }
    }
}
