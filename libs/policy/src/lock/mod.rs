//! Compiles a `DistributedLock`, and finds the route that applies to a request.

mod idempotency;
mod nodes;
mod route;

use std::borrow::Cow;
use std::collections::HashSet;
use std::ops::RangeInclusive;

pub use idempotency::IdempotencyPolicy;
pub use nodes::LockNodes;
pub use route::{RouteEvaluation, RouteKeys, RoutePolicy};
use sluice_crds::{
    Access, DistributedLockSpec, Duration, LockRedisSpec, LockType, MAX_PERMITS, MAX_ROUTES,
};

use crate::identity::IdentityPolicy;
use crate::request::{
    ClientContext, IdentityRequirements, MatchResult, MatcherIndex, Networks, RequestView,
};
use crate::secrets::Secrets;
use crate::validation::{
    ValidationError, check_range, compile_list, compile_optional, register_name,
};

/// The range of the time that a request or an API call may wait for a lock.
pub const LOCK_WAIT_RANGE: RangeInclusive<Duration> = Duration::ZERO..=Duration::from_secs(3600);
/// A shorter lease has mostly expired by the time that its holder receives it.
const MIN_TTL: Duration = Duration::from_millis(100);
/// A restarted node is excluded from the quorum for up to this long.
const MAX_TTL: Duration = Duration::from_secs(3600);
const MAX_HOLD: Duration = Duration::from_secs(366 * 86_400);

/// A compiled `DistributedLock`.
#[derive(Debug)]
pub struct LockPolicy {
    /// The Redis nodes of the quorum. `None` selects the installation's default.
    pub redis: Option<LockRedisSpec>,
    /// Which holders may share a lock.
    pub lock_type: LockType,
    /// The number of holders with write access, which is 1 unless the lock is a semaphore.
    pub permits: u16,
    /// The TTL of a lease, unless the client requests another.
    pub ttl: Duration,
    /// The longest TTL that a client may request.
    pub max_ttl: Duration,
    /// The time after its acquisition at which a lease ends, even if it is renewed.
    pub max_hold: Duration,
    /// The routes, in the order of the spec.
    pub routes: Vec<RoutePolicy>,
    /// The trusted proxies. `None` selects the installation's default.
    pub trusted_proxies: Option<Networks>,
    /// How clients are authenticated.
    pub identity: IdentityPolicy,
    index: MatcherIndex,
}

impl LockPolicy {
    pub(crate) fn compile(spec: &DistributedLockSpec) -> Result<Self, ValidationError> {
        let ttl = check_range("ttl", spec.ttl, &(MIN_TTL..=MAX_TTL))?;
        let max_ttl = check_range("maxTTL", spec.max_ttl.unwrap_or(ttl), &(ttl..=MAX_TTL))?;
        let max_hold = check_range("maxHold", spec.max_hold, &(max_ttl..=MAX_HOLD))?;
        let permits = compile_permits(spec)?;
        let nodes = compile_optional("redis", spec.redis.as_ref(), |redis| {
            LockNodes::compile(redis, &Secrets::default())
        })?;
        let identity = IdentityPolicy::compile(spec.identity.as_ref())?;
        let mut used_names = HashSet::new();
        let routes = compile_list("routes", &spec.routes, 0..=MAX_ROUTES, |route_spec| {
            register_name(&route_spec.name, &mut used_names)?;
            check_access(spec.lock_type, route_spec.access)?;
            let route = RoutePolicy::compile(route_spec, &identity)?;
            if let Some(nodes) = &nodes {
                check_ledger_is_separate(&route, nodes)?;
            }
            Ok(route)
        })?;
        Ok(Self {
            redis: spec.redis.clone(),
            lock_type: spec.lock_type,
            permits,
            ttl,
            max_ttl,
            max_hold,
            index: MatcherIndex::new(routes.iter().map(|route| &route.matcher).enumerate()),
            routes,
            trusted_proxies: Networks::compile_trusted_proxies(spec.trusted_proxies.as_deref())?,
            identity,
        })
    }

    /// Returns the TTL of a lease: `requested_ttl` if it is valid, or the default if it is `None`.
    pub fn resolve_lease_ttl(
        &self,
        requested_ttl: Option<Duration>,
    ) -> Result<Duration, ValidationError> {
        let ttl = requested_ttl.unwrap_or(self.ttl);
        if ttl > self.max_ttl {
            let reason = format!("{ttl} is above maxTTL, {}", self.max_ttl);
            return Err(ValidationError::new("ttl", reason));
        }
        check_range("ttl", ttl, &(MIN_TTL..=self.max_ttl))
    }

    /// Rejects an `access` that the lock type does not support.
    pub fn check_access(&self, access: Access) -> Result<(), ValidationError> {
        check_access(self.lock_type, access)
    }

    /// Returns, in ascending order, the indices of the routes that may apply to `request`.
    #[inline]
    pub fn find_candidates(&self, request: &RequestView<'_>) -> Cow<'_, [usize]> {
        self.index.find_candidates(request)
    }

    /// Returns the identity lookups that evaluating the routes at `candidates` requires.
    #[inline]
    pub fn get_identity_requirements(
        &self,
        candidates: &[usize],
        request: &RequestView<'_>,
    ) -> IdentityRequirements {
        let routes = candidates.iter().map(|&index| &self.routes[index]);
        routes
            .filter(|route| route.requires_identity(request))
            .map(|route| route.identity_requirements)
            .collect()
    }

    /// Returns the first of the routes at `candidates` that applies to `request`.
    #[inline]
    pub fn find_route<'p: 'r, 'r>(
        &'p self,
        candidates: &[usize],
        request: &'r RequestView<'_>,
        client: ClientContext<'_>,
    ) -> Option<(&'p RoutePolicy, MatchResult<'r>)> {
        let mut routes = candidates.iter().map(|&index| &self.routes[index]);
        routes.find_map(|route| match route.evaluate(request, client) {
            RouteEvaluation::Applies(match_result) => Some((route, match_result)),
            RouteEvaluation::NotMatched | RouteEvaluation::Skipped => None,
        })
    }
}

fn compile_permits(spec: &DistributedLockSpec) -> Result<u16, ValidationError> {
    match (spec.lock_type, spec.permits) {
        (LockType::Semaphore, Some(permits)) => check_range("permits", permits, &(1..=MAX_PERMITS)),
        (LockType::Semaphore, None) => {
            Err(ValidationError::new("permits", "is required for a Semaphore"))
        }
        (lock_type @ (LockType::Mutex | LockType::ReadWrite), Some(_)) => {
            let reason = format!("needs type: Semaphore, but the type is {lock_type:?}");
            Err(ValidationError::new("permits", reason))
        }
        (LockType::Mutex | LockType::ReadWrite, None) => Ok(1),
    }
}

fn check_access(lock_type: LockType, access: Access) -> Result<(), ValidationError> {
    if access == Access::Read && lock_type != LockType::ReadWrite {
        let reason = format!("Read needs type: ReadWrite, but the type is {lock_type:?}");
        return Err(ValidationError::new("access", reason));
    }
    Ok(())
}

/// Rejects a route whose ledger is one of the lock `nodes`.
fn check_ledger_is_separate(route: &RoutePolicy, nodes: &LockNodes) -> Result<(), ValidationError> {
    let Some(idempotency) = &route.idempotency else { return Ok(()) };
    let Some(ledger) = &idempotency.redis else { return Ok(()) };
    let ledger_address = ledger.nodes[0].to_string();
    if nodes.urls.iter().any(|node| node.to_string() == ledger_address) {
        let reason = format!(
            "{ledger_address} is also a lock node, so every lock operation would wait for the \
             ledger's disk writes"
        );
        return Err(ValidationError::new("once.redis", reason));
    }
    Ok(())
}
