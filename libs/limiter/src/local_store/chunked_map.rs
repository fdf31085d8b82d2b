//! A map from key digests to values, which stores its entries densely in chunks of a fixed size.
//!
//! A `HashMap` or an `IndexMap` moves its entries to an allocation of twice the size when it grows. The
//! allocator then reuses one shard's freed, resident pages as another shard's spare capacity, which costs
//! up to 30% more memory for each key. Here, only the table of 8-byte slots is ever reallocated.

use std::hash::{BuildHasher, RandomState};

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use sluice_policy::request::KeyDigest;

/// The number of entries in every chunk but the last.
const CHUNK_LEN: usize = 128;

/// A map whose entries also have consecutive indices, from 0.
pub(super) struct ChunkedMap<V> {
    slots: HashTable<Slot>,
    /// No chunk is empty.
    chunks: Vec<Vec<(KeyDigest, V)>>,
    /// Key digests are not salted, so a client could choose colliding ones if they were used as hashes.
    hasher: RandomState,
}

/// The location of one entry.
#[derive(Clone, Copy)]
struct Slot {
    /// The hash of the entry's key, so that resizing the table reads no entry.
    hash: KeyHash,
    index: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct KeyHash(u32);

impl KeyHash {
    /// The table selects a bucket by the lowest bits of a hash, and filters by the highest.
    fn to_table_hash(self) -> u64 {
        (u64::from(self.0) << u32::BITS) | u64::from(self.0)
    }
}

impl<V> Default for ChunkedMap<V> {
    fn default() -> Self {
        Self { slots: HashTable::new(), chunks: Vec::new(), hasher: RandomState::new() }
    }
}

impl<V> ChunkedMap<V> {
    pub fn len(&self) -> usize {
        self.slots.len()
    }

    pub fn get_mut(&mut self, key: KeyDigest) -> Option<&mut V> {
        let hash = self.hash_key(key);
        let is_match =
            |slot: &Slot| slot.hash == hash && get_key(&self.chunks, slot.index as usize) == key;
        let index = self.slots.find(hash.to_table_hash(), is_match)?.index;
        Some(self.get_index_mut(index as usize))
    }

    /// Returns the value of `key`. A new entry gets the highest index.
    pub fn get_or_insert_with(
        &mut self,
        key: KeyDigest,
        create_value: impl FnOnce() -> V,
    ) -> &mut V {
        let hash = self.hash_key(key);
        let next_index = self.len();
        let is_match =
            |slot: &Slot| slot.hash == hash && get_key(&self.chunks, slot.index as usize) == key;
        let index = match self
            .slots
            .entry(hash.to_table_hash(), is_match, |slot| slot.hash.to_table_hash())
        {
            Entry::Occupied(slot) => slot.get().index as usize,
            Entry::Vacant(slot) => {
                slot.insert(Slot { hash, index: to_slot_index(next_index) });
                self.push_entry(key, create_value());
                next_index
            }
        };
        self.get_index_mut(index)
    }

    pub fn get_index_mut(&mut self, index: usize) -> &mut V {
        &mut self.chunks[index / CHUNK_LEN][index % CHUNK_LEN].1
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.chunks.iter_mut().flatten().map(|(_, value)| value)
    }

    /// Removes the entries in `indices` whose value does not satisfy `is_retained`.
    ///
    /// It visits them from the last to the first, and moves the map's last entry into each gap. The
    /// entries below `indices` therefore keep their indices.
    pub fn retain_range(
        &mut self,
        indices: std::ops::Range<usize>,
        mut is_retained: impl FnMut(&mut V) -> bool,
    ) {
        for index in indices.rev() {
            if !is_retained(self.get_index_mut(index)) {
                self.swap_remove(index);
            }
        }
    }

    /// Shrinks the table of slots, to a capacity of at least `min_capacity`. Chunks are freed as they empty.
    pub fn shrink_to(&mut self, min_capacity: usize) {
        self.slots.shrink_to(min_capacity, |slot| slot.hash.to_table_hash());
        self.chunks.shrink_to(min_capacity.div_ceil(CHUNK_LEN));
    }

    fn push_entry(&mut self, key: KeyDigest, value: V) {
        match self.chunks.last_mut() {
            Some(chunk) if chunk.len() < CHUNK_LEN => chunk.push((key, value)),
            Some(_) => {
                let mut chunk = Vec::with_capacity(CHUNK_LEN);
                chunk.push((key, value));
                self.chunks.push(chunk);
            }
            // The first chunk grows on demand, since most rules have few keys.
            None => self.chunks.push(vec![(key, value)]),
        }
    }

    fn swap_remove(&mut self, index: usize) {
        let last_index = self.len() - 1;
        self.find_slot(index).remove();
        if index != last_index {
            self.find_slot(last_index).get_mut().index = to_slot_index(index);
        }
        let last_entry = self.chunks.last_mut().and_then(Vec::pop).expect("no chunk is empty");
        self.chunks.pop_if(|chunk| chunk.is_empty());
        if index != last_index {
            self.chunks[index / CHUNK_LEN][index % CHUNK_LEN] = last_entry;
        }
    }

    fn find_slot(&mut self, index: usize) -> hashbrown::hash_table::OccupiedEntry<'_, Slot> {
        let hash = self.hash_key(get_key(&self.chunks, index));
        let slot = self.slots.find_entry(hash.to_table_hash(), |slot| slot.index as usize == index);
        slot.ok().expect("every entry has a slot")
    }

    #[expect(clippy::cast_possible_truncation, reason = "32 bits of the hash are enough")]
    fn hash_key(&self, key: KeyDigest) -> KeyHash {
        KeyHash(self.hasher.hash_one(key) as u32)
    }
}

fn get_key<V>(chunks: &[Vec<(KeyDigest, V)>], index: usize) -> KeyDigest {
    chunks[index / CHUNK_LEN][index % CHUNK_LEN].0
}

fn to_slot_index(index: usize) -> u32 {
    index.try_into().expect("a shard has fewer than 2^32 keys")
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use proptest::prelude::*;
    use sluice_test_support::build_proptest_config;

    use super::*;

    fn to_key(number: u16) -> KeyDigest {
        KeyDigest(u128::from(number).to_le_bytes())
    }

    proptest! {
        #![proptest_config(build_proptest_config(64))]

        #[test]
        fn a_chunked_map_matches_a_hash_map(
            rounds in prop::collection::vec((prop::collection::vec(0..600u16, 0..400), 1..5u16), 1..6),
        ) {
            let mut map = ChunkedMap::default();
            let mut expected = HashMap::new();
            for (numbers, removed_divisor) in rounds {
                for number in numbers {
                    map.get_or_insert_with(to_key(number), || (number, 0)).1 += 1;
                    expected.entry(number).or_insert((number, 0)).1 += 1;
                }
                let is_retained = |(number, _): &mut (u16, u32)| !number.is_multiple_of(removed_divisor);
                let middle_index = map.len() / 2;
                map.retain_range(middle_index..map.len(), is_retained);
                map.retain_range(0..middle_index, is_retained);
                map.shrink_to(0);
                expected.retain(|_, value| is_retained(value));

                prop_assert_eq!(map.len(), expected.len());
                prop_assert_eq!(map.values_mut().count(), expected.len());
                prop_assert_eq!(map.chunks.len(), expected.len().div_ceil(CHUNK_LEN));
                for number in 0..600 {
                    prop_assert_eq!(map.get_mut(to_key(number)), expected.get_mut(&number));
                }
            }
        }
    }
}
