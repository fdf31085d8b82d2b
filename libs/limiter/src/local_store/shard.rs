//! One shard of the local store: its counters by rule, their eviction, and their sweep.

use std::collections::HashMap;
use std::sync::Arc;

use sluice_policy::Rate;

use super::chunked_map::ChunkedMap;
use crate::algorithm::{Counter, get_descriptor};
use crate::clock::Micros;
use crate::counter::{CounterId, Decision, RuleId};

/// A request for tokens from a counter in this process.
#[derive(Clone, Copy)]
pub(crate) struct LocalRequest<'a> {
    pub counter_id: CounterId,
    pub rate: &'a Arc<Rate>,
    pub cost: u32,
    pub max_wait_micros: Micros,
    /// The number of pods that divide the rate equally.
    pub pod_count: u32,
}

impl LocalRequest<'_> {
    /// Multiplying the cost, instead of dividing the limit, keeps fractions of a token, and leaves the
    /// counter valid when `pod_count` changes.
    fn get_scaled_cost(&self) -> u64 {
        u64::from(self.cost) * u64::from(self.pod_count)
    }
}

/// A bounded map of counters.
pub(crate) struct Shard {
    rules: HashMap<RuleId, RuleCounters>,
    key_count: usize,
    max_key_count: usize,
    evicted_key_count: u64,
}

/// The counters of one rule in one shard.
#[derive(Default)]
struct RuleCounters {
    entries: ChunkedMap<CounterEntry>,
    /// Present from an eviction until the evicted counters would all have refilled.
    eviction_floor: Option<EvictionFloor>,
}

struct CounterEntry {
    rate: Arc<Rate>,
    counter: Counter,
}

// With its key, an entry fills 56 bytes. The memory budget for each key depends on that.
const _: () = assert!(size_of::<CounterEntry>() <= 40);

/// A counter that has at least as many tokens consumed as any evicted counter would have.
struct EvictionFloor {
    rate: Rate,
    capacity: u32,
    counter: Counter,
}

/// The position of a sweep in one shard.
pub(crate) struct SweepCursor {
    /// The rules that are not finished. The last one is in progress.
    rule_ids: Vec<RuleId>,
    /// In that rule, the entries below this index have not been examined.
    end_index: usize,
}

impl SweepCursor {
    pub fn is_finished(&self) -> bool {
        self.rule_ids.is_empty()
    }
}

impl Shard {
    pub fn new(max_key_count: usize) -> Self {
        Self { rules: HashMap::new(), key_count: 0, max_key_count, evicted_key_count: 0 }
    }

    pub fn key_count(&self) -> usize {
        self.key_count
    }

    pub fn evicted_key_count(&self) -> u64 {
        self.evicted_key_count
    }

    /// Consumes the tokens of `request` if it could start within its maximum wait.
    pub fn try_consume(&mut self, request: &LocalRequest<'_>, now: Micros) -> Decision {
        self.decide_request(Counter::try_consume, request, now)
    }

    /// Decides as [`Self::try_consume`] does, and consumes nothing.
    pub fn peek_decision(&mut self, request: &LocalRequest<'_>, now: Micros) -> Decision {
        self.decide_request(Counter::peek_decision, request, now)
    }

    fn decide_request(
        &mut self,
        decide: impl Fn(&mut Counter, &Rate, u64, Micros, Micros) -> Decision,
        request: &LocalRequest<'_>,
        now: Micros,
    ) -> Decision {
        if self.key_count >= self.max_key_count {
            self.evict_counters(now);
        }
        let CounterId { rule_id, key } = request.counter_id;
        let RuleCounters { entries, eviction_floor } = self.rules.entry(rule_id).or_default();
        let CounterEntry { rate, counter } = entries.get_or_insert_with(key, || {
            self.key_count += 1;
            let used_tokens =
                eviction_floor.as_mut().map_or(0, |floor| floor.count_used_tokens(now));
            CounterEntry::new(request.rate, used_tokens, now)
        });
        if rate != request.rate {
            counter.apply_rate_change(rate, request.rate, now);
            rate.clone_from(request.rate);
        }
        let mut decision =
            decide(counter, rate, request.get_scaled_cost(), request.max_wait_micros, now);
        decision.status.remaining /= u64::from(request.pod_count);
        decision
    }

    /// Returns the tokens that `request` consumed in `refund_epoch`, unless its counter was removed.
    pub fn refund_tokens(&mut self, request: &LocalRequest<'_>, refund_epoch: u64, now: Micros) {
        let CounterId { rule_id, key } = request.counter_id;
        let entry = self.rules.get_mut(&rule_id).and_then(|rule| rule.entries.get_mut(key));
        if let Some(CounterEntry { rate, counter }) = entry {
            counter.refund_tokens(rate, request.get_scaled_cost(), refund_epoch, now);
        }
    }

    pub fn remove_rule(&mut self, rule_id: RuleId) {
        self.key_count -= self.rules.remove(&rule_id).map_or(0, |rule| rule.entries.len());
    }

    pub fn create_sweep_cursor(&self) -> SweepCursor {
        SweepCursor { rule_ids: self.rules.keys().copied().collect(), end_index: usize::MAX }
    }

    /// Examines at most `budget` entries from `cursor` on, and removes those in their initial state.
    ///
    /// Entries are examined from the last to the first. A removal moves the last entry into the gap, and
    /// a new key is appended, so neither makes the cursor skip an entry or prolongs the sweep.
    pub fn remove_idle_counters(
        &mut self,
        cursor: &mut SweepCursor,
        mut budget: usize,
        now: Micros,
    ) {
        while let Some(rule_id) = cursor.rule_ids.last() {
            if let Some(RuleCounters { entries, eviction_floor }) = self.rules.get_mut(rule_id) {
                eviction_floor.take_if(|floor| floor.count_used_tokens(now) == 0);
                // While there is a floor, a removed key would come back with fewer tokens than it has.
                if eviction_floor.is_none() {
                    let end_index = cursor.end_index.min(entries.len());
                    let start_index = end_index.saturating_sub(budget);
                    let previous_len = entries.len();
                    entries
                        .retain_range(start_index..end_index, |CounterEntry { rate, counter }| {
                            !counter.is_initial_state(rate, now)
                        });
                    self.key_count -= previous_len - entries.len();
                    if start_index > 0 {
                        cursor.end_index = start_index;
                        return;
                    }
                    budget -= end_index;
                    entries.shrink_to(entries.len() * 2);
                }
            }
            cursor.rule_ids.pop();
            cursor.end_index = usize::MAX;
        }
    }

    /// Evicts the less used half of the rule that has the most keys, so that a flood of keys affects only
    /// its own rule.
    fn evict_counters(&mut self, now: Micros) {
        let largest_rule = self.rules.values_mut().max_by_key(|rule| rule.entries.len());
        let Some(RuleCounters { entries, eviction_floor }) = largest_rule else { return };
        let mut usages: Vec<_> =
            entries.values_mut().map(|entry| entry.count_used_tokens(now)).collect();
        let (_, &mut median_usage, _) = usages.select_nth_unstable(entries.len() / 2);

        // The new floor refills at the slowest evicted rate, and starts at the highest evicted usage.
        let mut slowest = eviction_floor.as_ref().map(|floor| (floor.rate, floor.capacity));
        entries.retain_range(0..usages.len(), |entry| {
            let is_retained = entry.count_used_tokens(now) > median_usage;
            if !is_retained && slowest.is_none_or(|(rate, _)| is_slower(&entry.rate, &rate)) {
                slowest = Some((*entry.rate, entry.rate.burst()));
            }
            is_retained
        });
        entries.shrink_to(0);
        let previous_usage =
            eviction_floor.as_mut().map_or(0, |floor| floor.count_used_tokens(now));
        let floor_usage = previous_usage.max(median_usage);
        *eviction_floor =
            slowest.map(|(rate, capacity)| EvictionFloor::new(&rate, capacity, floor_usage, now));

        self.key_count -= usages.len() - entries.len();
        let evicted_usages = usages.iter().filter(|usage| (1..=median_usage).contains(usage));
        self.evicted_key_count += evicted_usages.count() as u64;
    }
}

impl CounterEntry {
    fn new(rate: &Arc<Rate>, used_tokens: u64, now: Micros) -> Self {
        let counter = create_used_counter(rate, used_tokens.min(rate.burst().into()), now);
        Self { rate: rate.clone(), counter }
    }

    fn count_used_tokens(&mut self, now: Micros) -> u64 {
        let remaining = self.counter.get_status(&self.rate, now).remaining;
        u64::from(self.rate.burst()).saturating_sub(remaining)
    }
}

impl EvictionFloor {
    fn new(rate: &Rate, min_capacity: u32, used_tokens: u64, now: Micros) -> Self {
        let capacity = min_capacity.max(used_tokens.try_into().unwrap_or(u32::MAX));
        let rate = (get_descriptor(rate).to_eviction_rate)(rate, capacity);
        let counter = create_used_counter(&rate, used_tokens.min(capacity.into()), now);
        Self { rate, capacity, counter }
    }

    fn count_used_tokens(&mut self, now: Micros) -> u64 {
        // A window never has more than its limit remaining, and `capacity` can be above that limit.
        if self.counter.is_initial_state(&self.rate, now) {
            return 0;
        }
        u64::from(self.capacity).saturating_sub(self.counter.get_status(&self.rate, now).remaining)
    }
}

fn create_used_counter(rate: &Rate, used_tokens: u64, now: Micros) -> Counter {
    let mut counter = Counter::new(rate, now);
    if used_tokens > 0 {
        counter.try_consume(rate, used_tokens, Micros::MAX, now);
    }
    counter
}

fn is_slower(rate: &Rate, other_rate: &Rate) -> bool {
    let get_token_interval =
        |rate: &Rate| u128::from(rate.window_ms) * 1_000_000_000 / u128::from(rate.limit);
    get_token_interval(rate) > get_token_interval(other_rate)
}
