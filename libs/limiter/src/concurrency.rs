//! Permits of `Concurrency` rules.
//!
//! This pod's requests in flight are always counted in this process, and a `Global` rule reports the count
//! to Redis. Neither an outage nor a policy update therefore loses track of them.

use std::sync::Arc;

use sluice_policy::request::KeyDigest;
use sluice_redis::codec::pack_u64s;

use crate::clock::Micros;
use crate::counter::{CounterStatus, Decision};
use crate::in_flight::AddResult;
use crate::rule_state::{CounterLimit, CounterRequest, RuleState};

/// The segment of the Redis key that names the layout of the value. It must never change.
pub(crate) const KEY_SEGMENT: &str = "slots";
/// The module that counts permits in Redis.
pub(crate) const LUA_SOURCE: &str = include_str!("../lua/concurrency.lua");
/// How often a pod reports a non-zero in-flight count to Redis.
pub(crate) const REPORT_INTERVAL: Micros = 1_000_000;
/// How long Redis counts a pod's last report. It tolerates four missed reports.
const REPORT_TTL: Micros = 5 * REPORT_INTERVAL;
/// The wait that a rejected request is given, since the release of a permit cannot be predicted.
const RETRY_DELAY: Micros = 1_000_000;

/// One pod's in-flight count for one key, as `lua/concurrency.lua` receives it.
pub(crate) struct InFlightReport {
    pub max_in_flight: u32,
    pub pod_id: u64,
    pub in_flight: u64,
}

impl InFlightReport {
    /// Appends the parameters that the Lua module's `load_counter` reads.
    pub fn encode_lua_parameters(&self, buffer: &mut Vec<u8>) {
        let Self { max_in_flight, pod_id, in_flight } = *self;
        pack_u64s(buffer, [max_in_flight.into(), pod_id, in_flight, REPORT_TTL, RETRY_DELAY]);
    }
}

/// The receiver of changes to the in-flight count of a `Global` rule.
pub(crate) trait InFlightReporter: Send + Sync {
    /// Schedules a report of the current count of the counter that `request` names.
    fn schedule_report(&self, request: &CounterRequest<'_>);
}

/// A request for a permit. It owns its data, so `BatchWorker` can acquire the permit.
pub(crate) struct PermitRequest {
    pub rule: Arc<RuleState>,
    pub key: KeyDigest,
    pub max_in_flight: u32,
    pub cost: u32,
}

impl PermitRequest {
    /// Returns `None` if `request` is not for a concurrency counter.
    pub fn from_counter_request(request: &CounterRequest<'_>) -> Option<Self> {
        let CounterRequest { rule, key, cost, .. } = *request;
        match request.limit {
            CounterLimit::Concurrency { max_in_flight } => {
                Some(Self { rule: rule.clone(), key, max_in_flight, cost })
            }
            CounterLimit::Rate(_) => None,
        }
    }

    /// Acquires the permit if it fits in one of `pod_count` equal shares of the limit. Each pod may always
    /// run one request.
    pub fn try_acquire_locally<R: InFlightReporter + 'static>(
        self,
        pod_count: u32,
        reporter: Option<&Arc<R>>,
    ) -> (Decision, Option<ConcurrencyPermit>) {
        let local_limit = u64::from(self.max_in_flight / pod_count);
        let AddResult { is_added, in_flight } =
            self.rule.in_flight.try_add_cost(self.key, self.cost.into(), local_limit);
        let status = CounterStatus {
            wait_micros: if is_added { 0 } else { RETRY_DELAY },
            remaining: local_limit.saturating_sub(in_flight),
            reset_micros: 0,
        };
        let permit = is_added.then(|| ConcurrencyPermit {
            request: self,
            reporter: reporter.map(|reporter| reporter.clone() as Arc<dyn InFlightReporter>),
        });
        (Decision { is_admitted: is_added, status, refund_epoch: 0 }, permit)
    }

    /// Acquires the permit without a check, because Redis has admitted the request.
    pub fn into_permit(self, reporter: Arc<dyn InFlightReporter>) -> ConcurrencyPermit {
        self.rule.in_flight.add_cost(self.key, self.cost.into());
        ConcurrencyPermit { request: self, reporter: Some(reporter) }
    }
}

/// One request's share of a `Concurrency` limit. Dropping it releases the share.
pub struct ConcurrencyPermit {
    request: PermitRequest,
    reporter: Option<Arc<dyn InFlightReporter>>,
}

impl Drop for ConcurrencyPermit {
    fn drop(&mut self) {
        let PermitRequest { ref rule, key, max_in_flight, cost } = self.request;
        rule.in_flight.subtract_cost(key, cost.into());
        let request = CounterRequest {
            rule,
            key,
            limit: CounterLimit::Concurrency { max_in_flight },
            cost: 0,
            max_wait_micros: 0,
            allows_cache: false,
        };
        if let Some(reporter) = &self.reporter {
            reporter.schedule_report(&request);
        }
        rule.local_state.wait_queues.notify_permit_released(request.get_counter_id());
    }
}
