//! The state of one rule that outlives a policy update, and the requests that refer to its counters.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use sluice_policy::Rate;
use sluice_policy::request::KeyDigest;

use crate::clock::{Clock, Micros};
use crate::counter::{CounterId, RuleId};
use crate::in_flight::InFlightCounts;
use crate::local_store::LocalStore;
use crate::wait_queue::WaitQueues;

/// The in-process state that all rules share.
pub(crate) struct LocalState {
    pub store: LocalStore,
    pub wait_queues: WaitQueues,
    pub clock: Clock,
    next_rule_id: AtomicU64,
}

impl LocalState {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            store: LocalStore::default(),
            wait_queues: WaitQueues::default(),
            clock: Clock::new(),
            next_rule_id: AtomicU64::new(0),
        })
    }
}

/// The state that belongs to a rule's name, whatever its settings. Dropping it removes the rule's counters
/// from the local store.
pub(crate) struct RuleState {
    pub id: RuleId,
    /// The start of each of the rule's Redis keys.
    pub key_prefix: String,
    pub local_state: Arc<LocalState>,
    pub in_flight: InFlightCounts,
    /// The hash tag of the rule's resource.
    resource_hash_tag: KeyDigest,
    /// Whether, in a Redis Cluster, all keys of the resource are in the hash slot of `resource_hash_tag`.
    uses_resource_hash_tag: AtomicBool,
    admitted_count: AtomicU64,
    rejected_count: AtomicU64,
    dry_run_rejected_count: AtomicU64,
}

/// How many requests one rule has decided.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DecisionCounts {
    /// Requests whose reservation was committed.
    pub admitted: u64,
    /// Requests that the rule rejected.
    pub rejected: u64,
    /// Requests that the rule would have rejected if it were enforced.
    pub dry_run_rejected: u64,
}

impl RuleState {
    pub fn new(
        local_state: &Arc<LocalState>,
        key_prefix: String,
        resource_hash_tag: KeyDigest,
    ) -> Arc<Self> {
        Arc::new(Self {
            id: local_state.next_rule_id.fetch_add(1, Ordering::Relaxed),
            key_prefix,
            local_state: local_state.clone(),
            in_flight: InFlightCounts::default(),
            resource_hash_tag,
            uses_resource_hash_tag: AtomicBool::new(false),
            admitted_count: AtomicU64::new(0),
            rejected_count: AtomicU64::new(0),
            dry_run_rejected_count: AtomicU64::new(0),
        })
    }

    pub fn set_uses_resource_hash_tag(&self, is_used: bool) {
        self.uses_resource_hash_tag.store(is_used, Ordering::Relaxed);
    }

    /// Returns the hash tag that all keys of the resource share in a Redis Cluster, if they share one.
    pub fn get_shared_hash_tag(&self) -> Option<KeyDigest> {
        self.uses_resource_hash_tag.load(Ordering::Relaxed).then_some(self.resource_hash_tag)
    }

    /// Returns the Redis key of `key`. `hash_tag` selects the hash slot in a Redis Cluster.
    pub fn format_redis_key(&self, key: KeyDigest, hash_tag: Option<KeyDigest>) -> String {
        let Self { key_prefix, resource_hash_tag, .. } = self;
        if hash_tag == Some(*resource_hash_tag) {
            format!("{key_prefix}{{{resource_hash_tag}}}{key}")
        } else {
            format!("{key_prefix}{{{key}}}")
        }
    }

    pub fn record_admission(&self) {
        self.admitted_count.fetch_add(1, Ordering::Relaxed);
    }

    pub fn record_rejection(&self, is_enforced: bool) {
        let count = if is_enforced { &self.rejected_count } else { &self.dry_run_rejected_count };
        count.fetch_add(1, Ordering::Relaxed);
    }

    pub fn get_decision_counts(&self) -> DecisionCounts {
        DecisionCounts {
            admitted: self.admitted_count.load(Ordering::Relaxed),
            rejected: self.rejected_count.load(Ordering::Relaxed),
            dry_run_rejected: self.dry_run_rejected_count.load(Ordering::Relaxed),
        }
    }
}

impl Drop for RuleState {
    fn drop(&mut self) {
        self.local_state.store.remove_rule(self.id);
    }
}

/// A limit that this crate counts itself. `R` is an owned or a borrowed `Arc<Rate>`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CounterLimit<R> {
    Rate(R),
    Concurrency { max_in_flight: u32 },
}

impl CounterLimit<&Arc<Rate>> {
    pub fn into_owned(self) -> CounterLimit<Arc<Rate>> {
        match self {
            Self::Rate(rate) => CounterLimit::Rate(rate.clone()),
            Self::Concurrency { max_in_flight } => CounterLimit::Concurrency { max_in_flight },
        }
    }
}

impl CounterLimit<Arc<Rate>> {
    pub fn as_borrowed(&self) -> CounterLimit<&Arc<Rate>> {
        match *self {
            Self::Rate(ref rate) => CounterLimit::Rate(rate),
            Self::Concurrency { max_in_flight } => CounterLimit::Concurrency { max_in_flight },
        }
    }
}

/// One request's demand on one rate or concurrency counter.
#[derive(Clone, Copy)]
pub(crate) struct CounterRequest<'a> {
    pub rule: &'a Arc<RuleState>,
    pub key: KeyDigest,
    pub limit: CounterLimit<&'a Arc<Rate>>,
    pub cost: u32,
    /// The latest start time that the request accepts, relative to now.
    pub max_wait_micros: Micros,
    /// Whether a token lease or a cached rejection may decide the request without a call to Redis.
    pub allows_cache: bool,
}

impl CounterRequest<'_> {
    pub fn get_counter_id(&self) -> CounterId {
        CounterId { rule_id: self.rule.id, key: self.key }
    }
}
