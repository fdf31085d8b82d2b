//! The in-flight counts of one `Concurrency` rule in this process.

use std::collections::hash_map::{Entry, HashMap};

use parking_lot::Mutex;
use sluice_policy::request::KeyDigest;

/// The total cost of the requests in flight, by key. A key with no request in flight has no entry.
#[derive(Default)]
pub(crate) struct InFlightCounts(Mutex<HashMap<KeyDigest, u64>>);

/// The result of [`InFlightCounts::try_add_cost`].
pub(crate) struct AddResult {
    pub is_added: bool,
    /// The key's count after the call.
    pub in_flight: u64,
}

impl InFlightCounts {
    pub fn get_count(&self, key: KeyDigest) -> u64 {
        self.0.lock().get(&key).copied().unwrap_or(0)
    }

    /// Adds `cost` if the count stays within `max_in_flight`, or if nothing is in flight.
    pub fn try_add_cost(&self, key: KeyDigest, cost: u64, max_in_flight: u64) -> AddResult {
        let mut counts = self.0.lock();
        let count = counts.entry(key).or_default();
        let is_added = *count == 0 || *count + cost <= max_in_flight;
        if is_added {
            *count += cost;
        }
        AddResult { is_added, in_flight: *count }
    }

    pub fn add_cost(&self, key: KeyDigest, cost: u64) {
        *self.0.lock().entry(key).or_default() += cost;
    }

    pub fn subtract_cost(&self, key: KeyDigest, cost: u64) {
        if let Entry::Occupied(mut count) = self.0.lock().entry(key) {
            *count.get_mut() -= cost;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }
}
