//! The limiter's input and output types: a request for one rule, its status, and a typed rejection.

use sluice_policy::request::KeyDigest;
use sluice_policy::{Limit, RulePolicy};

use crate::clock::Micros;
use crate::counter::CounterStatus;
use crate::rule_set::RuleSet;

/// A request for tokens, permits or stock from one rule.
#[derive(Clone, Copy)]
pub struct LimitRequest<'a> {
    /// The set that has the rule.
    pub rule_set: &'a RuleSet,
    /// The index of the rule in the set's policy.
    pub rule_index: usize,
    /// The key that selects the rule's counter.
    pub key: KeyDigest,
    /// The number of tokens, permits or units.
    pub cost: u32,
    /// How long the request may wait in a queue.
    pub max_wait: sluice_crds::Duration,
}

/// A rule, with the limit that it has for one request's key.
#[derive(Clone, Copy)]
pub struct AppliedRule<'a> {
    /// The set that has the rule.
    pub rule_set: &'a RuleSet,
    /// The compiled rule.
    pub policy: &'a RulePolicy,
    /// The rule's limit, or its override for the key.
    pub limit: &'a Limit,
}

/// The state of one rule's counter after it decided a request.
#[derive(Clone, Copy)]
pub struct RuleStatus<'a> {
    /// The rule.
    pub rule: AppliedRule<'a>,
    /// The state of its counter for the request's key.
    pub counter: CounterStatus,
}

/// The rejection of a request by an enforced rule.
#[derive(Clone, Copy)]
pub struct LimitRejection<'a> {
    /// The rule that rejected the request.
    pub rule: AppliedRule<'a>,
    /// The cost that the request had under that rule.
    pub cost: u32,
    /// Why the rule rejected the request.
    pub reason: RejectionReason,
    /// The state of the rule's counter, if it was read.
    pub status: Option<CounterStatus>,
}

/// Why a rule rejected a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RejectionReason {
    /// The rate or concurrency limit is exhausted.
    LimitExceeded {
        /// The delay after which the same request could be admitted or queued.
        retry_after_micros: Micros,
    },
    /// The cost is above the largest that the limit can ever admit.
    CostExceedsCapacity,
    /// Redis is unavailable, and `onStoreFailure` is `Deny`.
    StoreUnavailable,
    /// Fewer units of stock remain than the cost.
    OutOfStock,
    /// The [`StockBackend`](crate::StockBackend) is unavailable.
    StockUnavailable,
}
