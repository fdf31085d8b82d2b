//! The state of one idempotent route: its ledger partition, and the duplicates that wait in this pod.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::Mutex;
use sluice_ledger::LedgerPartition;
use sluice_policy::request::KeyDigest;

use crate::ledger::{PartitionSpec, get_or_create_partition};

/// Lets one of a request's duplicates in this pod access the ledger at a time. The value is the encoded
/// response, once it is known.
pub(super) type SingleFlight = tokio::sync::Mutex<Option<Bytes>>;

/// Identifies a request and its duplicates.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct RequestId {
    pub(super) key: KeyDigest,
    pub(super) fingerprint: KeyDigest,
}

pub(super) struct IdempotencyStore {
    pub(super) partition: Arc<LedgerPartition>,
    single_flights: Mutex<HashMap<RequestId, Weak<SingleFlight>>>,
}

impl IdempotencyStore {
    /// Returns `previous` if `spec` describes its partition, and otherwise a new store.
    pub(super) fn get_or_create(
        spec: PartitionSpec<'_>,
        previous: Option<&Arc<Self>>,
    ) -> Arc<Self> {
        let partition = get_or_create_partition(spec, previous.map(|previous| &previous.partition));
        match previous {
            Some(previous) if Arc::ptr_eq(&previous.partition, &partition) => previous.clone(),
            _ => Arc::new(Self { partition, single_flights: Mutex::default() }),
        }
    }

    /// Returns the lock that all in-flight duplicates of the request `id` share.
    pub(super) fn get_single_flight(&self, id: RequestId) -> Arc<SingleFlight> {
        let mut single_flights = self.single_flights.lock();
        // Entries with no strong reference are removed before the map would grow, so its size follows the requests in flight.
        if single_flights.len() == single_flights.capacity() {
            single_flights.retain(|_, single_flight| single_flight.strong_count() > 0);
            let live_count = single_flights.len();
            single_flights.reserve(live_count);
        }
        single_flights.get(&id).and_then(Weak::upgrade).unwrap_or_else(|| {
            let single_flight = Arc::default();
            single_flights.insert(id, Arc::downgrade(&single_flight));
            single_flight
        })
    }
}
