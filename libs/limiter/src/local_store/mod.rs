//! The rate counters in this process: those of `Pod` rules, and those of `Global` rules while Redis is
//! unavailable.
//!
//! The store is bounded, and removing a key never gives it tokens. A counter in its initial state is
//! equivalent to no counter, so the sweep removes it. When a shard is full it evicts the least used
//! counters, and its unknown keys then start with as many tokens consumed as any of those had.
//!
//! A key always maps to the same shard, and the shards share nothing, so these invariants hold for each
//! shard on its own.

mod chunked_map;
mod shard;
#[cfg(test)]
mod tests;

use parking_lot::{Mutex, MutexGuard};
pub(crate) use shard::LocalRequest;
use shard::{Shard, SweepCursor};

use crate::clock::Micros;
use crate::counter::{CounterId, RuleId};

/// The most counters in one process. With the spare capacity of the hash tables, about 100 MiB.
const MAX_KEYS: usize = 1_500_000;
/// More shards than a sidecar has threads, and few enough that each holds a representative sample of
/// every large rule.
const SHARD_COUNT: usize = 16;
/// The most counters that a sweep examines while it holds a shard's mutex: under a millisecond of work.
const SWEEP_STEP_SIZE: usize = 4096;

/// A sharded, bounded map of rate counters.
pub(crate) struct LocalStore {
    shards: Box<[AlignedShard]>,
    /// A random odd multiplier. Key digests are not salted, so without it a client could choose keys that
    /// all fill one shard.
    shard_multiplier: u64,
}

/// A shard in cache lines of its own, so that threads which use different shards do not contend.
#[repr(align(128))]
struct AlignedShard(Mutex<Shard>);

impl Default for LocalStore {
    fn default() -> Self {
        Self::new(SHARD_COUNT, MAX_KEYS / SHARD_COUNT)
    }
}

impl LocalStore {
    fn new(shard_count: usize, max_keys_per_shard: usize) -> Self {
        let create_shard = |_| AlignedShard(Mutex::new(Shard::new(max_keys_per_shard)));
        Self {
            shards: (0..shard_count).map(create_shard).collect(),
            shard_multiplier: fastrand::u64(..) | 1,
        }
    }

    /// Locks the shard that holds `counter_id`. Read the clock after this call, so that the shard sees
    /// times in increasing order.
    pub fn lock_shard(&self, counter_id: CounterId) -> MutexGuard<'_, Shard> {
        let hash =
            (counter_id.key.to_u64() ^ counter_id.rule_id).wrapping_mul(self.shard_multiplier);
        let shard_index = (u128::from(hash) * self.shards.len() as u128) >> u64::BITS;
        self.shards[usize::try_from(shard_index).expect("the index is below the shard count")]
            .0
            .lock()
    }

    /// Removes every counter of a rule.
    pub fn remove_rule(&self, rule_id: RuleId) {
        for shard in &self.shards {
            shard.0.lock().remove_rule(rule_id);
        }
    }

    /// Returns how many counters are stored.
    pub fn count_keys(&self) -> usize {
        self.shards.iter().map(|shard| shard.0.lock().key_count()).sum()
    }

    /// Returns how many counters were evicted before they had refilled.
    pub fn count_evicted_keys(&self) -> u64 {
        self.shards.iter().map(|shard| shard.0.lock().evicted_key_count()).sum()
    }

    /// Starts one pass that removes the counters which are in their initial state again.
    pub fn start_sweep(&self) -> Sweep<'_> {
        Sweep { remaining_shards: &self.shards, cursor: None }
    }
}

/// An incremental pass over a [`LocalStore`]. It holds no lock between steps.
pub(crate) struct Sweep<'a> {
    remaining_shards: &'a [AlignedShard],
    /// The position in the first of `remaining_shards`, once that shard has been started.
    cursor: Option<SweepCursor>,
}

impl Sweep<'_> {
    pub fn is_finished(&self) -> bool {
        self.remaining_shards.is_empty()
    }

    /// Examines at most [`SWEEP_STEP_SIZE`] counters of one shard.
    pub fn run_step(&mut self, get_time: impl FnOnce() -> Micros) {
        let Some((shard, later_shards)) = self.remaining_shards.split_first() else { return };
        let mut shard = shard.0.lock();
        let cursor = self.cursor.get_or_insert_with(|| shard.create_sweep_cursor());
        shard.remove_idle_counters(cursor, SWEEP_STEP_SIZE, get_time());
        if cursor.is_finished() {
            self.cursor = None;
            self.remaining_shards = later_shards;
        }
    }
}
