//! Allocates ids from a reserved time range. It does no I/O.
//!
//! An id has 41 bits of milliseconds, 10 bits of worker id, and 12 bits of sequence number within
//! the millisecond. A *position* is an id without its worker id.

use std::ops::Range;

/// The start of 2026, in Unix milliseconds. Ids fit in a signed 64-bit integer until 2095.
const EPOCH_MILLIS: u64 = 1_767_225_600_000;
pub(super) const WORKER_ID_BITS: u32 = 10;
const SEQUENCE_BITS: u32 = 12;
const POSITIONS_PER_MILLISECOND: u64 = 1 << SEQUENCE_BITS;

/// The worker id of this pod, and the unused part of the range that is reserved for it.
#[derive(Default)]
pub(super) struct IdAllocator {
    worker_id: Option<u16>,
    /// The unused positions. The start never decreases, so this pod's ids ascend.
    reserved_range: Range<u64>,
}

impl IdAllocator {
    pub(super) fn worker_id(&self) -> Option<u16> {
        self.worker_id
    }

    /// Allocates `count` ids, or returns `None` if the reserved range has too few left. They start
    /// no earlier than `now_micros`, so that ids are roughly ordered by time.
    pub(super) fn allocate_ids(
        &mut self,
        count: u64,
        now_micros: u64,
    ) -> Option<impl Iterator<Item = u64> + use<>> {
        let worker_id = self.worker_id?;
        let start = self.reserved_range.start.max(to_position(now_micros));
        let end = start + count;
        if end > self.reserved_range.end {
            return None;
        }
        self.reserved_range.start = end;
        Some((start..end).map(move |position| encode_id(position, worker_id)))
    }

    /// Switches to the whole milliseconds of `range_micros`, unless all of them precede ids that
    /// were already allocated.
    pub(super) fn set_reserved_range(&mut self, worker_id: u16, range_micros: &Range<u64>) {
        // The worker id is more significant than the sequence number, so the ids of a different
        // worker id must start in a later millisecond.
        let min_start = if self.worker_id == Some(worker_id) {
            self.reserved_range.start
        } else {
            self.reserved_range.start.next_multiple_of(POSITIONS_PER_MILLISECOND)
        };
        let start = to_position(range_micros.start + 999).max(min_start);
        let end = to_position(range_micros.end + 999);
        if start < end {
            *self = Self { worker_id: Some(worker_id), reserved_range: start..end };
        }
    }
}

/// Returns the first position of the millisecond that contains `unix_micros`.
fn to_position(unix_micros: u64) -> u64 {
    (unix_micros / 1000).saturating_sub(EPOCH_MILLIS) << SEQUENCE_BITS
}

fn encode_id(position: u64, worker_id: u16) -> u64 {
    let millis = position >> SEQUENCE_BITS;
    let sequence = position % POSITIONS_PER_MILLISECOND;
    (((millis << WORKER_ID_BITS) | u64::from(worker_id)) << SEQUENCE_BITS) | sequence
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(sluice_test_support::build_proptest_config(300))]

        /// Each range starts at its worker id's last upper bound. The clock readings are arbitrary.
        #[test]
        fn ids_ascend_in_each_pod_and_are_never_repeated(
            events in prop::collection::vec(
                (0..3_usize, 0..2_u16, 0..4000_u64, 0..20_000_u64, 1..6000_u64),
                1..40,
            ),
        ) {
            let mut allocators = <[IdAllocator; 3]>::default();
            let mut last_ids = [0; 3];
            let mut upper_bounds = [EPOCH_MILLIS * 1000 + 1; 2];
            let mut all_ids = HashSet::new();
            for (pod_index, worker_id, range_length, elapsed_micros, count) in events {
                let allocator = &mut allocators[pod_index];
                let upper_bound = &mut upper_bounds[usize::from(worker_id)];
                allocator.set_reserved_range(worker_id, &(*upper_bound..*upper_bound + range_length));
                *upper_bound += range_length;
                let now_micros = EPOCH_MILLIS * 1000 + elapsed_micros;
                for id in allocator.allocate_ids(count, now_micros).into_iter().flatten() {
                    prop_assert!(id > last_ids[pod_index]);
                    prop_assert!(all_ids.insert(id));
                    last_ids[pod_index] = id;
                }
            }
        }
    }
}
