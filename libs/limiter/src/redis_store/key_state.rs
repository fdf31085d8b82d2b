//! One pod's cached state of one key in Redis, from which it can decide requests without a call.
//!
//! The state is the tokens that were prefetched (leased), and the last rejection. Both expire within a
//! fraction of a second. Redis counts leased tokens before they are consumed, so leasing never exceeds a limit.

use std::sync::Arc;

use sluice_policy::Rate;

use crate::algorithm::get_descriptor;
use crate::clock::Micros;
use crate::counter::{CounterStatus, Decision};
use crate::rule_state::{CounterLimit, CounterRequest, RuleState};

/// The longest TTL of a lease. A longer one would leave more of a burst unused in pods that do not need it.
pub(super) const LEASE_TTL: Micros = 62_500;
/// A lease is at most the remaining tokens divided by this.
const LEASE_DIVISOR: u64 = 16;
/// A key is hot, and gets a lease, from this many requests within [`LEASE_TTL`].
const HOT_KEY_REQUEST_COUNT: u64 = 4;
/// How often a pod under overload queries Redis about an empty bucket. Tokens accumulate in between.
const OVERLOAD_RETRY_INTERVAL: Micros = 50_000;
/// The longest TTL of a cached rejection. It is short because other pods may return tokens.
const MAX_REJECTION_TTL: Micros = 250_000;

/// The token leases and the cached rejection of one key.
pub(super) struct KeyState {
    rule: Arc<RuleState>,
    limit: CounterLimit<Arc<Rate>>,
    /// Oldest first. There are two while one is being renewed.
    leases: Vec<TokenLease>,
    pending_refunds: Vec<TokenReturn>,
    cached_rejection: Option<CachedRejection>,
    demand: DemandEstimator,
    /// The remaining tokens that Redis last reported.
    remaining: u64,
    /// The reset time that Redis last reported.
    reset_at: Micros,
    /// The next lease is requested when fewer leased tokens than this are left.
    prefetch_threshold: u64,
}

struct TokenLease {
    refund_epoch: u64,
    leased_tokens: u64,
    unused_tokens: u64,
    expires_at: Micros,
}

/// The end of a lease, or a refund, which has no `leased_tokens`.
pub(super) struct TokenReturn {
    pub refund_epoch: u64,
    pub leased_tokens: u64,
    pub unused_tokens: u64,
}

/// What a batch reports to Redis for one key.
pub(super) struct KeyUpdate {
    pub token_returns: Vec<TokenReturn>,
    /// The size of the lease that is requested, or 0.
    pub requested_tokens: u64,
    /// The lease is at most the remaining tokens divided by this.
    pub lease_divisor: u64,
}

/// A rejection that also applies to any request with at least its cost and at most its maximum wait.
#[derive(Clone, Copy)]
struct CachedRejection {
    cost: u32,
    max_wait_micros: Micros,
    expires_at: Micros,
    /// When the tokens are expected to be available.
    retry_at: Micros,
}

/// The tokens that were recently requested, in periods of [`LEASE_TTL`]. Only rules that lease are counted.
#[derive(Default)]
struct DemandEstimator {
    last_request_at: Micros,
    last_cost: u64,
    current_period_tokens: u64,
    previous_period_tokens: u64,
}

impl DemandEstimator {
    fn record_request(&mut self, cost: u64, now: Micros) {
        let elapsed_periods = (now / LEASE_TTL).saturating_sub(self.last_request_at / LEASE_TTL);
        if elapsed_periods > 0 {
            self.previous_period_tokens =
                if elapsed_periods == 1 { self.current_period_tokens } else { 0 };
            self.current_period_tokens = 0;
        }
        self.current_period_tokens += cost;
        self.last_request_at = now;
        self.last_cost = cost;
    }

    /// Returns the tokens that would be consumed within [`LEASE_TTL`], or 0 if the key is not hot.
    fn estimate_tokens(&self, now: Micros) -> u64 {
        let recent_tokens = self.current_period_tokens.max(self.previous_period_tokens);
        let is_hot = recent_tokens >= HOT_KEY_REQUEST_COUNT * self.last_cost
            && now < self.last_request_at + LEASE_TTL / 4;
        if is_hot { recent_tokens * 3 / 4 } else { 0 }
    }
}

impl KeyState {
    pub fn new(request: &CounterRequest<'_>) -> Self {
        Self {
            rule: request.rule.clone(),
            limit: request.limit.into_owned(),
            leases: Vec::new(),
            pending_refunds: Vec::new(),
            cached_rejection: None,
            demand: DemandEstimator::default(),
            remaining: 0,
            reset_at: 0,
            prefetch_threshold: 0,
        }
    }

    pub fn rule(&self) -> &RuleState {
        &self.rule
    }

    pub fn limit(&self) -> CounterLimit<&Arc<Rate>> {
        self.limit.as_borrowed()
    }

    /// Sets the limit. If it has changed, nothing that was cached under the old one decides a request.
    pub fn set_limit(&mut self, limit: CounterLimit<&Arc<Rate>>) {
        if self.limit() != limit {
            self.limit = limit.into_owned();
            self.cached_rejection = None;
            for lease in &mut self.leases {
                lease.expires_at = 0;
            }
        }
    }

    /// Decides `request` from a lease or the cached rejection, if one applies.
    pub fn try_consume(&mut self, request: &CounterRequest<'_>, now: Micros) -> Option<Decision> {
        let cost = u64::from(request.cost);
        let reset_micros = self.reset_at.saturating_sub(now);
        self.demand.record_request(cost, now);

        let mut leases = self.leases.iter_mut();
        if let Some(lease) =
            leases.find(|lease| lease.unused_tokens >= cost && lease.expires_at > now)
        {
            lease.unused_tokens -= cost;
            let refund_epoch = lease.refund_epoch;
            let remaining = self.remaining + self.count_leased_tokens(now);
            let status = CounterStatus { wait_micros: 0, remaining, reset_micros };
            return Some(Decision { is_admitted: true, status, refund_epoch });
        }

        let rejection = self.cached_rejection?;
        let is_applicable = now < rejection.expires_at
            && request.cost >= rejection.cost
            && request.max_wait_micros <= rejection.max_wait_micros;
        let wait_micros = rejection.retry_at.saturating_sub(now);
        let status = CounterStatus { wait_micros, remaining: self.remaining, reset_micros };
        is_applicable.then_some(Decision { is_admitted: false, status, refund_epoch: 0 })
    }

    /// Returns whether the next lease should be requested now. It returns true once for each lease.
    pub fn should_prefetch(&mut self, now: Micros) -> bool {
        let is_below_threshold = self.count_leased_tokens(now) < self.prefetch_threshold;
        if is_below_threshold {
            self.prefetch_threshold = 0;
        }
        is_below_threshold
    }

    /// Refunds `cost` tokens, into their lease if possible. Returns whether Redis must be updated.
    pub fn refund_tokens(&mut self, cost: u32, refund_epoch: u64) -> bool {
        let unused_tokens = u64::from(cost);
        let source_lease = self.leases.iter_mut().rfind(|lease| {
            lease.refund_epoch == refund_epoch
                && lease.unused_tokens + unused_tokens <= lease.leased_tokens
        });
        if let Some(lease) = source_lease {
            lease.unused_tokens += unused_tokens;
            return false;
        }
        self.cached_rejection = None;
        if let Some(last_refund) = self.pending_refunds.last_mut()
            && last_refund.refund_epoch == refund_epoch
        {
            last_refund.unused_tokens += unused_tokens;
        } else {
            self.pending_refunds.push(TokenReturn {
                refund_epoch,
                leased_tokens: 0,
                unused_tokens,
            });
        }
        true
    }

    /// Removes the pending refunds and the ended leases, and returns them with the next lease request.
    pub fn take_update(&mut self, now: Micros) -> KeyUpdate {
        let mut token_returns = std::mem::take(&mut self.pending_refunds);
        let ended_leases =
            self.leases.extract_if(.., |lease| lease.unused_tokens == 0 || lease.expires_at <= now);
        token_returns.extend(ended_leases.map(|lease| TokenReturn {
            refund_epoch: lease.refund_epoch,
            leased_tokens: lease.leased_tokens,
            unused_tokens: lease.unused_tokens,
        }));
        let expected_tokens = self.demand.estimate_tokens(now);
        let needs_lease = self.count_leased_tokens(now) * 2 < expected_tokens;
        KeyUpdate {
            token_returns,
            requested_tokens: if needs_lease { expected_tokens } else { 0 },
            // Under overload any pod consumes every token that it gets, so a lease may take them all.
            lease_divisor: if self.was_recently_rejected(now) { 1 } else { LEASE_DIVISOR },
        }
    }

    pub fn record_status(&mut self, status: CounterStatus, now: Micros) {
        self.remaining = status.remaining;
        self.reset_at = now + status.reset_micros;
    }

    /// Caches the rejection of a request whose `max_wait_micros` was below `status.wait_micros`.
    pub fn record_rejection(
        &mut self,
        cost: u32,
        max_wait_micros: Micros,
        status: CounterStatus,
        now: Micros,
    ) {
        let retry_interval = self.get_retry_interval(status.reset_micros, now);
        let ttl = (status.wait_micros - max_wait_micros).max(retry_interval).min(MAX_REJECTION_TTL);
        self.cached_rejection = Some(CachedRejection {
            cost,
            max_wait_micros,
            expires_at: now + ttl,
            retry_at: now + status.wait_micros,
        });
    }

    /// Adds a lease. `expires_at` must count from when the batch was sent, so that it is never later than
    /// the expiry in Redis.
    pub fn add_lease(
        &mut self,
        refund_epoch: u64,
        token_count: u64,
        expires_at: Micros,
        now: Micros,
    ) {
        self.remaining = self.remaining.saturating_sub(token_count);
        self.prefetch_threshold = token_count / 4;
        self.leases.push(TokenLease {
            refund_epoch,
            leased_tokens: token_count,
            unused_tokens: token_count,
            expires_at,
        });

        // If overload has emptied the bucket again, an immediate call would return very few tokens.
        let CounterLimit::Rate(rate) = &self.limit else { return };
        let refill_micros =
            (rate.window_ms * 1000).saturating_mul(rate.burst().into()) / u64::from(rate.limit);
        let retry_interval = self.get_retry_interval(refill_micros, now);
        let is_exhausted = self.remaining == 0 && token_count < self.demand.estimate_tokens(now);
        if is_exhausted
            && retry_interval > 0
            && let Some(rejection) = &mut self.cached_rejection
            && rejection.max_wait_micros == 0
        {
            rejection.expires_at = now + retry_interval;
            rejection.retry_at = now + retry_interval;
            self.prefetch_threshold = 0;
        }
    }

    pub fn has_leases(&self) -> bool {
        !self.leases.is_empty()
    }

    pub fn has_expired_lease(&self, now: Micros) -> bool {
        self.leases.iter().any(|lease| lease.expires_at <= now)
    }

    /// Returns whether removing this state would lose nothing.
    pub fn is_idle(&self, now: Micros) -> bool {
        !self.has_leases()
            && now > self.demand.last_request_at + LEASE_TTL
            && !self.was_recently_rejected(now)
    }

    /// Returns how long a pod under overload can go without querying Redis, for a bucket that starts to
    /// overflow after `refill_micros`.
    fn get_retry_interval(&self, refill_micros: Micros, now: Micros) -> Micros {
        let has_continuous_refill = match &self.limit {
            CounterLimit::Rate(rate) => get_descriptor(rate).has_continuous_refill,
            CounterLimit::Concurrency { .. } => false,
        };
        if has_continuous_refill && self.was_recently_rejected(now) {
            OVERLOAD_RETRY_INTERVAL.min(refill_micros / 2)
        } else {
            0
        }
    }

    fn was_recently_rejected(&self, now: Micros) -> bool {
        self.cached_rejection.is_some_and(|rejection| now < rejection.expires_at + LEASE_TTL)
    }

    fn count_leased_tokens(&self, now: Micros) -> u64 {
        let valid_leases = self.leases.iter().filter(|lease| lease.expires_at > now);
        valid_leases.map(|lease| lease.unused_tokens).sum()
    }
}
