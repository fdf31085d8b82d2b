//! One pod's cache of the keys in one Redis, and its queue of requests for that Redis. It has no I/O and
//! no clock.
//!
//! The caller executes the batches from [`LeaseCache::take_batches`], and passes each to
//! [`LeaseCache::complete_batch`] before it takes more.

use std::collections::{HashMap, HashSet, VecDeque};

use sluice_policy::request::KeyDigest;

use super::batch::{BatchRequest, BatchResponse, CheckGroup, CoalescedRequests, CounterCheck};
use super::key_state::{KeyState, LEASE_TTL};
use crate::clock::Micros;
use crate::concurrency;
use crate::counter::{CounterId, Decision};
use crate::rule_state::CounterRequest;

/// The most checks, and the most updates, in one round trip. It blocks Redis for only a few milliseconds.
const MAX_BATCH_SIZE: usize = 512;
/// How often idle entries are removed, and so about how long a flood of keys stays in memory.
const SWEEP_INTERVAL: Micros = 250_000;
/// How often leases are checked for expiry.
const LEASE_CHECK_INTERVAL: Micros = LEASE_TTL / 4;

// In-flight counts are reported by the sweep.
const _: () = assert!(SWEEP_INTERVAL <= concurrency::REPORT_INTERVAL);

/// The cached key states and the pending work of one connection. `W` identifies a request to the caller.
pub(super) struct LeaseCache<W> {
    pod_id: u64,
    entries: HashMap<CounterId, CacheEntry>,
    queued_requests: VecDeque<(CheckGroup, W)>,
    /// The counters that have an update for Redis although no request waits for them.
    dirty_counters: HashSet<CounterId>,
    leased_counters: HashSet<CounterId>,
    swept_at: Micros,
    in_flight_reported_at: Micros,
}

struct CacheEntry {
    state: KeyState,
    /// How many queued checks and batches refer to the entry. It is not removed while any does.
    ref_count: usize,
}

/// The batches of one round trip, by hash tag.
struct BatchSet<W> {
    pod_id: u64,
    now: Micros,
    is_split_by_hash_slot: bool,
    batches: HashMap<Option<KeyDigest>, BatchRequest<W>>,
}

impl<W> BatchSet<W> {
    fn get_hash_tag(&self, counter_id: CounterId, entry: &CacheEntry) -> Option<KeyDigest> {
        let get_tag = || entry.state.rule().get_shared_hash_tag().unwrap_or(counter_id.key);
        self.is_split_by_hash_slot.then(get_tag)
    }

    fn get_or_create_batch(&mut self, hash_tag: Option<KeyDigest>) -> &mut BatchRequest<W> {
        self.batches.entry(hash_tag).or_insert_with(|| BatchRequest::new(self.pod_id, self.now))
    }
}

impl CacheEntry {
    fn add_to_batch<W>(
        &mut self,
        batch: &mut BatchRequest<W>,
        counter_id: CounterId,
        hash_tag: Option<KeyDigest>,
    ) {
        if batch.add_counter(counter_id, &mut self.state, hash_tag) {
            self.ref_count += 1;
        }
    }
}

impl<W> LeaseCache<W> {
    pub fn new(pod_id: u64) -> Self {
        Self {
            pod_id,
            entries: HashMap::new(),
            queued_requests: VecDeque::new(),
            dirty_counters: HashSet::new(),
            leased_counters: HashSet::new(),
            swept_at: 0,
            in_flight_reported_at: 0,
        }
    }

    /// Records the current limit of the key, and decides `request` if that needs no call to Redis.
    pub fn try_consume_cached(
        &mut self,
        request: &CounterRequest<'_>,
        now: Micros,
    ) -> Option<Decision> {
        let state = &mut self.get_or_create_entry(request).state;
        state.set_limit(request.limit);
        if !request.allows_cache {
            return None;
        }
        let decision = state.try_consume(request, now);
        if state.should_prefetch(now) {
            self.dirty_counters.insert(request.get_counter_id());
        }
        decision
    }

    /// Enqueues one request that [`Self::try_consume_cached`] could not decide.
    pub fn enqueue_request<'a>(
        &mut self,
        counter_requests: impl Iterator<Item = CounterRequest<'a>>,
        waiter: W,
    ) {
        let create_check = |request: CounterRequest<'_>| {
            self.get_or_create_entry(&request).ref_count += 1;
            CounterCheck {
                counter_id: request.get_counter_id(),
                cost: request.cost,
                max_wait_micros: request.max_wait_micros,
                allows_cache: request.allows_cache,
            }
        };
        let checks = counter_requests.map(create_check).collect();
        self.queued_requests.push_back((checks, waiter));
    }

    pub fn refund_tokens(&mut self, request: &CounterRequest<'_>, refund_epoch: u64) {
        if self.get_or_create_entry(request).state.refund_tokens(request.cost, refund_epoch) {
            self.dirty_counters.insert(request.get_counter_id());
        }
    }

    /// Includes the counter of `request` in the next batch.
    pub fn schedule_update(&mut self, request: &CounterRequest<'_>) {
        self.get_or_create_entry(request);
        self.dirty_counters.insert(request.get_counter_id());
    }

    pub fn has_pending_work(&self) -> bool {
        !self.queued_requests.is_empty() || !self.dirty_counters.is_empty()
    }

    /// Schedules the return of expired leases and the reports of in-flight counts, and removes idle
    /// entries. Returns the delay until the next run, or `None` if the cache is empty.
    pub fn run_maintenance(&mut self, now: Micros) -> Option<Micros> {
        self.leased_counters.retain(|counter_id| {
            let Some(entry) = self.entries.get(counter_id) else { return false };
            if entry.state.has_expired_lease(now) {
                self.dirty_counters.insert(*counter_id);
            }
            entry.state.has_leases()
        });
        if now >= self.swept_at + SWEEP_INTERVAL {
            self.sweep_entries(now);
        }
        if self.entries.is_empty() {
            None
        } else if self.leased_counters.is_empty() {
            Some(SWEEP_INTERVAL)
        } else {
            Some(LEASE_CHECK_INTERVAL)
        }
    }

    fn sweep_entries(&mut self, now: Micros) {
        let is_report_due = now >= self.in_flight_reported_at + concurrency::REPORT_INTERVAL;
        self.entries.retain(|counter_id, CacheEntry { state, ref_count }| {
            let has_in_flight = state.rule().in_flight.get_count(counter_id.key) > 0;
            if has_in_flight && is_report_due {
                self.dirty_counters.insert(*counter_id);
            }
            *ref_count > 0
                || has_in_flight
                || !state.is_idle(now)
                || self.dirty_counters.contains(counter_id)
        });
        self.entries.shrink_to(self.entries.len() * 8);
        self.swept_at = now;
        if is_report_due {
            self.in_flight_reported_at = now;
        }
    }

    /// Removes and returns the batches of the next round trip. If `is_split_by_hash_slot`, the keys of
    /// each batch are in one hash slot of a Redis Cluster.
    pub fn take_batches(
        &mut self,
        is_split_by_hash_slot: bool,
        now: Micros,
    ) -> Vec<BatchRequest<W>> {
        let mut batch_set =
            BatchSet { pod_id: self.pod_id, now, is_split_by_hash_slot, batches: HashMap::new() };
        let mut check_count = 0;
        while check_count < MAX_BATCH_SIZE
            && let Some((checks, waiter)) = self.queued_requests.pop_front()
        {
            let first_id = checks[0].counter_id;
            let hash_tag = batch_set.get_hash_tag(first_id, &self.entries[&first_id]);
            let batch = batch_set.get_or_create_batch(hash_tag);
            for &CounterCheck { counter_id, .. } in &checks {
                let entry = self.get_referenced_entry(counter_id);
                entry.add_to_batch(batch, counter_id, hash_tag);
                entry.ref_count -= 1;
                self.dirty_counters.remove(&counter_id);
            }
            check_count += checks.len();
            batch.add_request(checks, waiter);
        }
        for counter_id in self.dirty_counters.extract_if(|_| true).take(MAX_BATCH_SIZE) {
            let entry = self.entries.get_mut(&counter_id).expect("a dirty entry is not removed");
            let hash_tag = batch_set.get_hash_tag(counter_id, entry);
            entry.add_to_batch(batch_set.get_or_create_batch(hash_tag), counter_id, hash_tag);
        }
        batch_set.batches.into_values().collect()
    }

    /// Applies the `response` to `batch`, and returns the decisions for each of its requests. With no
    /// response, the tokens that the batch returned count as lost, which can only admit fewer requests.
    pub fn complete_batch(
        &mut self,
        mut batch: BatchRequest<W>,
        response: Option<BatchResponse>,
        now: Micros,
    ) -> Vec<(W, Vec<Decision>)> {
        let decided_requests =
            response.map_or_default(|response| self.apply_response(&mut batch, &response, now));
        for &counter_id in batch.counter_ids() {
            self.get_referenced_entry(counter_id).ref_count -= 1;
        }
        decided_requests
    }

    fn apply_response(
        &mut self,
        batch: &mut BatchRequest<W>,
        response: &BatchResponse,
        now: Micros,
    ) -> Vec<(W, Vec<Decision>)> {
        let BatchResponse { group_results, lease_grants } = response;
        let mut decided_requests = Vec::new();
        for (group, result) in batch.take_groups().into_iter().zip(group_results) {
            let CoalescedRequests { checks, waiters } = group;
            let has_rejections = result.admitted_count < waiters.len();
            for (check, &status) in checks.iter().zip(&result.statuses) {
                let state = &mut self.get_referenced_entry(check.counter_id).state;
                state.record_status(status, now);
                if check.allows_cache
                    && has_rejections
                    && status.wait_micros > check.max_wait_micros
                {
                    state.record_rejection(check.cost, check.max_wait_micros, status, now);
                }
            }
            decided_requests.extend(waiters.into_iter().enumerate().map(
                |(waiter_index, waiter)| {
                    (waiter, batch.build_decisions(&checks, result, lease_grants, waiter_index))
                },
            ));
        }
        for (&counter_id, grant) in batch.counter_ids().iter().zip(lease_grants) {
            if grant.token_count > 0 {
                let expires_at = batch.sent_at() + grant.ttl;
                let state = &mut self.get_referenced_entry(counter_id).state;
                state.add_lease(grant.refund_epoch, grant.token_count, expires_at, now);
                self.leased_counters.insert(counter_id);
            }
        }
        decided_requests
    }

    fn get_or_create_entry(&mut self, request: &CounterRequest<'_>) -> &mut CacheEntry {
        self.entries
            .entry(request.get_counter_id())
            .or_insert_with(|| CacheEntry { state: KeyState::new(request), ref_count: 0 })
    }

    fn get_referenced_entry(&mut self, counter_id: CounterId) -> &mut CacheEntry {
        self.entries.get_mut(&counter_id).expect("an entry with a ref_count above 0 is not removed")
    }
}
