//! Compiles resources into policy, and evaluates requests against it. This crate does no I/O.
//!
//! A resource is valid exactly when it compiles. The validating webhook, `sluice check` and every
//! sidecar call [`Policy::compile`], so they cannot disagree about validity. In the same way, the
//! sidecar and `sluice explain` both call [`RulePolicy::evaluate`], [`RoutePolicy::evaluate`] and
//! [`AudiencePolicy::evaluate`].

mod canary;
mod defaults;
mod identity;
mod lock;
pub mod manifest;
mod policy;
mod rate_limit;
mod redis;
pub mod request;
mod secrets;
mod target;
mod validation;

pub use canary::{AudienceMatch, AudiencePolicy, RedisSetPolicy, RoutingPolicy};
pub use defaults::Defaults;
pub use identity::{IdentityPolicy, SessionPolicy};
pub use lock::{
    IdempotencyPolicy, LOCK_WAIT_RANGE, LockNodes, LockPolicy, RouteEvaluation, RouteKeys,
    RoutePolicy,
};
pub use policy::{Policy, validate_spec, validate_update};
pub use rate_limit::{
    ConcurrencyLimit, LIMIT_WAIT_RANGE, Limit, LimitPolicy, Rate, RateAlgorithm, RejectionResponse,
    RuleEvaluation, RuleMatch, RulePolicy, StockLimit,
};
pub use redis::{RedisTarget, Topology};
pub use secrets::{SecretData, Secrets};
pub use target::Target;
pub use validation::{ValidationError, check_range, decode_value};
