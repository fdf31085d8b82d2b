//! Shares one instance among all users with the same configuration.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::Hash;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

/// A map from a configuration to the live instance that was created for it. The registry holds weak
/// references, so an instance is dropped with its last user.
pub struct Registry<K, V> {
    instances: Mutex<HashMap<K, Weak<V>>>,
}

impl<K, V> Default for Registry<K, V> {
    fn default() -> Self {
        Self { instances: Mutex::default() }
    }
}

impl<K: Eq + Hash, V> Registry<K, V> {
    /// Returns the live instance for `key`, or a new one from `create`. `create` runs while the
    /// registry is locked, so it must not use the registry.
    pub fn get_or_create(&self, key: K, create: impl FnOnce(&K) -> V) -> Arc<V> {
        let mut instances = self.instances.lock();
        instances.retain(|_, instance| instance.strong_count() > 0);
        let entry = instances.entry(key);
        if let Entry::Occupied(occupied) = &entry
            && let Some(instance) = occupied.get().upgrade()
        {
            return instance;
        }
        let instance = Arc::new(create(entry.key()));
        entry.insert_entry(Arc::downgrade(&instance));
        instance
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_instance_is_shared_by_key_until_its_last_user_drops_it() {
        let registry = Registry::default();
        let instance = registry.get_or_create("a", |_| 1);
        assert!(Arc::ptr_eq(&instance, &registry.get_or_create("a", |_| 2)));
        assert_eq!(*registry.get_or_create("b", |_| 3), 3);

        drop(instance);
        assert_eq!(*registry.get_or_create("a", |_| 4), 4);
        assert_eq!(registry.instances.lock().len(), 1);
    }
}
