//! The state that all the limits of one process share.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use sluice_redis::RedisConfig;
use sluice_runtime::Registry;

use crate::redis_store::{RedisStore, WorkerConfig};
use crate::rule_state::LocalState;

/// The local counters, the wait queues and the Redis connections of one process.
pub struct Limiter {
    local_state: Arc<LocalState>,
    /// A connection is closed when the last rule set that uses it is dropped.
    redis_stores: Registry<RedisStoreKey, RedisStore>,
    redis_call_count: Arc<AtomicU64>,
}

#[derive(PartialEq, Eq, Hash)]
struct RedisStoreKey {
    namespace: String,
    redis: RedisConfig,
}

/// A snapshot of a [`Limiter`]'s size and activity.
#[derive(Clone, Copy, Debug)]
pub struct LimiterStatistics {
    /// The rate counters in this process.
    pub key_count: usize,
    /// The counters that were evicted before they had refilled.
    pub evicted_key_count: u64,
    /// The requests that wait for tokens or for a permit.
    pub waiter_count: usize,
    /// The calls of the rate limiter's script in any Redis.
    pub redis_call_count: u64,
}

impl Limiter {
    /// Creates a limiter with no counters and no connections.
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            local_state: LocalState::new(),
            redis_stores: Registry::default(),
            redis_call_count: Arc::default(),
        })
    }

    /// Frees the counters that have refilled and the wait queues that are unused. Call it every few seconds.
    ///
    /// It yields between bounded steps, so it delays no request by more than one step.
    pub async fn remove_idle_state(&self) {
        let LocalState { store, wait_queues, clock, .. } = &*self.local_state;
        let mut sweep = store.start_sweep();
        while !sweep.is_finished() {
            sweep.run_step(|| clock.now());
            tokio::task::yield_now().await;
        }
        wait_queues.remove_idle_queues();
    }

    /// Returns the current statistics.
    pub fn get_statistics(&self) -> LimiterStatistics {
        LimiterStatistics {
            key_count: self.local_state.store.count_keys(),
            evicted_key_count: self.local_state.store.count_evicted_keys(),
            waiter_count: self.local_state.wait_queues.waiter_count(),
            redis_call_count: self.redis_call_count.load(Ordering::Relaxed),
        }
    }

    pub(crate) fn local_state(&self) -> &Arc<LocalState> {
        &self.local_state
    }

    pub(crate) fn get_or_spawn_redis_store(
        &self,
        namespace: &str,
        redis: RedisConfig,
    ) -> Arc<RedisStore> {
        let store_key = RedisStoreKey { namespace: namespace.to_owned(), redis };
        self.redis_stores.get_or_create(store_key, |store_key| {
            RedisStore::spawn(WorkerConfig {
                redis: store_key.redis.clone(),
                probe_key: format!("sluice:v1:{namespace}:probe"),
                clock: self.local_state.clock,
                call_count: self.redis_call_count.clone(),
            })
        })
    }
}
