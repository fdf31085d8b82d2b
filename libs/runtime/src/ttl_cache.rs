//! Caches values in bounded memory, with an optional time to live (TTL).

use std::convert::Infallible;
use std::hash::Hash;
use std::time::{Duration, Instant};

use quick_cache::Weighter;
use quick_cache::sync::Cache;

/// A concurrent cache whose entries expire a fixed time after they were loaded.
///
/// An expired entry stays until it is replaced or evicted, so [`Self::get_or_refresh`] can fall back to
/// it. A cache without a TTL never reads the clock.
pub struct TtlCache<K, V> {
    entries: Cache<K, CacheEntry<V>, EntryWeighter<V>>,
    ttl: Option<Duration>,
}

/// The size limits of a cache whose values differ in size.
pub struct WeightLimits<V> {
    /// The approximate number of entries in a full cache.
    pub estimated_entry_count: usize,
    /// The limit on the sum of the weights of all values.
    pub max_total_weight: u64,
    /// Returns the weight of a value, which must be positive.
    pub get_weight: fn(&V) -> u64,
}

// A derive would require `V: Copy`.
impl<V> Copy for WeightLimits<V> {}

impl<V> Clone for WeightLimits<V> {
    fn clone(&self) -> Self {
        *self
    }
}

#[derive(Clone)]
struct CacheEntry<V> {
    value: V,
    expires_at: Option<Instant>,
}

impl<V> CacheEntry<V> {
    fn is_expired(&self) -> bool {
        self.expires_at.is_some_and(|expires_at| Instant::now() >= expires_at)
    }
}

#[derive(Clone)]
struct EntryWeighter<V>(fn(&V) -> u64);

impl<K, V> Weighter<K, CacheEntry<V>> for EntryWeighter<V> {
    fn weight(&self, _: &K, entry: &CacheEntry<V>) -> u64 {
        (self.0)(&entry.value)
    }
}

impl<K: Eq + Hash + Clone, V: Clone> TtlCache<K, V> {
    /// Creates a cache of about `capacity` entries that expire after `ttl`.
    pub fn new(capacity: usize, ttl: Duration) -> Self {
        Self::with_unit_weights(capacity, Some(ttl))
    }

    /// Creates a cache of about `capacity` entries that stay until they are evicted.
    pub fn without_expiry(capacity: usize) -> Self {
        Self::with_unit_weights(capacity, None)
    }

    /// Creates a cache that is bounded by the total weight of its values.
    pub fn with_weights(limits: WeightLimits<V>, ttl: Option<Duration>) -> Self {
        let WeightLimits { estimated_entry_count, max_total_weight, get_weight } = limits;
        let weighter = EntryWeighter(get_weight);
        let entries = Cache::with_weighter(estimated_entry_count, max_total_weight, weighter);
        Self { entries, ttl }
    }

    fn with_unit_weights(capacity: usize, ttl: Option<Duration>) -> Self {
        let limits = WeightLimits {
            estimated_entry_count: capacity,
            max_total_weight: capacity as u64,
            get_weight: |_| 1,
        };
        Self::with_weights(limits, ttl)
    }

    /// Returns the value for `key`, unless it is missing or expired.
    pub fn get(&self, key: &K) -> Option<V> {
        let entry = self.entries.get(key)?;
        if entry.is_expired() { None } else { Some(entry.value) }
    }

    /// Returns whether `key` has an unexpired value. The lookup does not affect the eviction order.
    pub fn contains_key(&self, key: &K) -> bool {
        self.entries.peek(key).is_some_and(|entry| !entry.is_expired())
    }

    /// Stores `value` for `key`. Its TTL starts now.
    pub fn insert(&self, key: K, value: V) {
        self.entries.insert(key, CacheEntry { value, expires_at: self.compute_expiry() });
    }

    /// Removes the entry for `key`, if there is one.
    pub fn remove(&self, key: &K) {
        self.entries.remove(key);
    }

    /// Removes every entry for whose key `predicate` returns false.
    pub fn retain(&self, predicate: impl Fn(&K) -> bool) {
        self.entries.retain(|key, _| predicate(key));
    }

    /// Returns the unexpired value for `key`, or stores and returns the result of `create`.
    pub fn get_or_insert_with(&self, key: &K, create: impl FnOnce() -> V) -> V {
        self.entries.remove_if(key, CacheEntry::is_expired);
        let create_entry = || {
            let expires_at = self.compute_expiry();
            Ok::<_, Infallible>(CacheEntry { value: create(), expires_at })
        };
        let Ok(entry) = self.entries.get_or_insert_with(key, create_entry);
        entry.value
    }

    /// Returns the unexpired value for `key`, or stores and returns the result of `load`.
    ///
    /// Concurrent calls for one key share one load. The TTL starts before the load, so it bounds the
    /// staleness of the value.
    pub async fn get_or_load<F: Future<Output = V>>(&self, key: &K, load: impl FnOnce() -> F) -> V {
        self.entries.remove_if(key, CacheEntry::is_expired);
        match self.entries.get_value_or_guard_async(key).await {
            Ok(entry) => entry.value,
            Err(cache_guard) => {
                let expires_at = self.compute_expiry();
                let value = load().await;
                drop(cache_guard.insert(CacheEntry { value: value.clone(), expires_at }));
                value
            }
        }
    }

    /// Returns the unexpired value for `key`, or stores and returns the result of `load`. If `load`
    /// returns `None`, the result is the expired value, whatever its age.
    ///
    /// Concurrent calls do not share a load. The TTL starts before the load.
    pub async fn get_or_refresh<F: Future<Output = Option<V>>>(
        &self,
        key: K,
        load: impl FnOnce() -> F,
    ) -> Option<V> {
        let expired_value = match self.entries.get(&key) {
            Some(entry) if !entry.is_expired() => return Some(entry.value),
            entry => entry.map(|entry| entry.value),
        };
        let expires_at = self.compute_expiry();
        let Some(value) = load().await else { return expired_value };
        self.entries.insert(key, CacheEntry { value: value.clone(), expires_at });
        Some(value)
    }

    fn compute_expiry(&self) -> Option<Instant> {
        self.ttl.map(|ttl| Instant::now() + ttl)
    }
}

#[cfg(test)]
mod tests {
    use std::future::ready;

    use super::*;

    const LONG_TTL: Duration = Duration::from_secs(3600);

    #[test]
    fn an_entry_is_visible_only_until_it_expires() {
        for (cache, expected) in [
            (TtlCache::new(10, LONG_TTL), Some(1)),
            (TtlCache::without_expiry(10), Some(1)),
            (TtlCache::new(10, Duration::ZERO), None),
        ] {
            cache.insert("key", 1);
            assert_eq!(cache.get(&"key"), expected);
            assert_eq!(cache.contains_key(&"key"), expected.is_some());
            assert_eq!(cache.get_or_insert_with(&"key", || 2), expected.unwrap_or(2));
        }
    }

    #[test]
    fn remove_and_retain_delete_only_the_selected_keys() {
        let cache = TtlCache::without_expiry(100);
        for key in 0..3 {
            cache.insert(key, ());
        }
        cache.remove(&0);
        cache.retain(|key| *key != 2);
        assert_eq!([0, 1, 2].map(|key| cache.contains_key(&key)), [false, true, false]);
    }

    #[test]
    fn the_total_weight_stays_within_its_limit() {
        let limits = WeightLimits {
            estimated_entry_count: 10,
            max_total_weight: 1000,
            get_weight: |weight: &u64| *weight,
        };
        let cache = TtlCache::with_weights(limits, None);
        for key in 0..100 {
            cache.insert(key, 100);
        }
        let total_weight: u64 = (0..100).filter_map(|key| cache.get(&key)).sum();
        assert!((100..=1000).contains(&total_weight), "{total_weight}");
    }

    #[tokio::test]
    async fn concurrent_calls_share_one_load() {
        let cache = TtlCache::new(10, LONG_TTL);
        let load_after_yield = || async {
            tokio::task::yield_now().await;
            1
        };
        let first_call = cache.get_or_load(&"key", load_after_yield);
        let second_call = cache.get_or_load(&"key", || ready(2));
        assert_eq!(tokio::join!(first_call, second_call), (1, 1));
    }

    #[tokio::test]
    async fn the_ttl_starts_before_the_load() {
        let ttl = Duration::from_millis(20);
        let cache = TtlCache::new(10, ttl);
        let load_slowly = || async {
            tokio::time::sleep(ttl).await;
            1
        };
        assert_eq!(cache.get_or_load(&"key", load_slowly).await, 1);
        assert_eq!(cache.get_or_load(&"key", || ready(2)).await, 2);
    }

    #[tokio::test]
    async fn a_failed_refresh_returns_the_expired_value() {
        let cache = TtlCache::new(10, Duration::ZERO);
        assert_eq!(cache.get_or_refresh("key", || ready(None)).await, None);
        assert_eq!(cache.get_or_refresh("key", || ready(Some(1))).await, Some(1));
        assert_eq!(cache.get_or_refresh("key", || ready(None)).await, Some(1));
        assert_eq!(cache.get_or_refresh("key", || ready(Some(2))).await, Some(2));
    }

    #[tokio::test]
    async fn an_unexpired_value_is_not_refreshed() {
        let cache = TtlCache::new(10, LONG_TTL);
        cache.insert("key", 1);
        assert_eq!(cache.get_or_refresh("key", || ready(Some(2))).await, Some(1));
    }
}
