//! The entry points that compile and validate a resource of any kind.

use std::sync::Arc;

use serde_json::Value;
use sluice_crds::Kind;

use crate::canary::RoutingPolicy;
use crate::defaults::Defaults;
use crate::lock::LockPolicy;
use crate::rate_limit::LimitPolicy;
use crate::target::Target;
use crate::validation::{ValidationError, decode_value};

/// The chart value that installs the default Redis for limits and locks.
const REDIS_CHART_VALUE: &str = "redis.enabled";
/// The chart value that installs the default ledger.
const LEDGER_CHART_VALUE: &str = "redis.ledger.enabled";

/// A compiled resource, in the form that a sidecar applies.
#[derive(Clone, Debug)]
pub enum Policy {
    /// A compiled `RateLimit`.
    Limit(Arc<LimitPolicy>),
    /// A compiled `DistributedLock`.
    Lock(Arc<LockPolicy>),
    /// A compiled `CanaryRelease`.
    Routing(Arc<RoutingPolicy>),
}

impl Policy {
    /// Compiles the `spec` of a resource. Its selector or target is not checked.
    pub fn compile(kind: Kind, spec: &Value) -> Result<Self, ValidationError> {
        Self::decode_and_compile(kind, spec).map_err(|error| error.with_parent_field("spec"))
    }

    fn decode_and_compile(kind: Kind, spec: &Value) -> Result<Self, ValidationError> {
        Ok(match kind {
            Kind::RateLimit => Self::Limit(LimitPolicy::compile(&decode_value(spec)?)?.into()),
            Kind::DistributedLock => Self::Lock(LockPolicy::compile(&decode_value(spec)?)?.into()),
            Kind::CanaryRelease => {
                Self::Routing(RoutingPolicy::compile(&decode_value(spec)?)?.into())
            }
        })
    }

    /// Returns an error if the policy needs a Redis that neither it nor `defaults` provides.
    /// `in_cluster` is false for a standalone sidecar.
    pub fn check_redis_configured(
        &self,
        defaults: &Defaults,
        in_cluster: bool,
    ) -> Result<(), ValidationError> {
        let build_error = |field: &str, chart_value: &str| {
            let reason = if in_cluster {
                format!("is required: the chart has {chart_value}=false")
            } else {
                "is required: there is no default Redis".to_owned()
            };
            ValidationError::new(field, reason)
        };
        match self {
            Self::Limit(policy) if policy.redis.is_none() => {
                if policy.has_stock_rules() && defaults.ledger_redis.is_none() {
                    return Err(build_error("spec.redis", LEDGER_CHART_VALUE));
                }
                // A standalone sidecar counts `Global` rules in its own memory.
                if in_cluster && policy.has_global_rules() && defaults.limit_redis.is_none() {
                    return Err(build_error("spec.redis", REDIS_CHART_VALUE));
                }
            }
            Self::Lock(policy) => {
                if policy.redis.is_none() && defaults.lock_nodes.is_empty() {
                    return Err(build_error("spec.redis.nodes", REDIS_CHART_VALUE));
                }
                for (index, route) in policy.routes.iter().enumerate() {
                    if let Some(idempotency) = &route.idempotency
                        && idempotency.redis.is_none()
                        && defaults.ledger_redis.is_none()
                    {
                        let field = format!("spec.routes[{index}].once.redis");
                        return Err(build_error(&field, LEDGER_CHART_VALUE));
                    }
                }
            }
            Self::Limit(_) | Self::Routing(_) => {}
        }
        Ok(())
    }
}

/// Compiles `spec` and checks its selector or target, as the webhook does for a new resource.
pub fn validate_spec(kind: Kind, spec: &Value) -> Result<Policy, ValidationError> {
    Target::from_spec(kind, spec)?;
    Policy::compile(kind, spec)
}

/// Rejects the changes that would be unsafe while `old_spec` is in use.
pub fn validate_update(
    kind: Kind,
    old_spec: &Value,
    new_spec: &Value,
) -> Result<(), ValidationError> {
    match kind {
        Kind::RateLimit => {}
        Kind::DistributedLock => {
            if let Ok(Policy::Lock(old_policy)) = Policy::compile(kind, old_spec)
                && let Ok(Policy::Lock(new_policy)) = Policy::compile(kind, new_spec)
                && old_policy.lock_type != new_policy.lock_type
            {
                let reason = format!(
                    "cannot be changed from {:?} to {:?}, because locks may be held; create another \
                     DistributedLock",
                    old_policy.lock_type, new_policy.lock_type
                );
                return Err(ValidationError::new("spec.type", reason));
            }
        }
        Kind::CanaryRelease => {
            if let Ok(old_target) = Target::from_spec(kind, old_spec)
                && let Ok(new_target) = Target::from_spec(kind, new_spec)
                && old_target != new_target
            {
                let reason = "cannot be changed; create another CanaryRelease";
                return Err(ValidationError::new("spec.targetRef", reason));
            }
        }
    }
    Ok(())
}
