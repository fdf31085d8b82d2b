//! Hashes the parts of a key.
//!
//! A key is stored only as a digest. It therefore has a fixed size, and no text from a client reaches
//! Redis, a log or a metric.

use std::fmt;

use sha2::{Digest, Sha256};

/// The first 128 bits of the SHA-256 of a key's parts. It is stored in Redis, so its computation
/// must never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct KeyDigest(pub [u8; 16]);

impl KeyDigest {
    /// The key that all requests share which lack a part of their key.
    pub const MISSING: Self = Self([0; 16]);

    /// Computes the digest of `parts`, in their order.
    pub fn from_parts(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        let mut hasher = KeyHasher::default();
        for part in parts {
            hasher.add_part(part.as_ref());
        }
        hasher.finish()
    }

    /// Returns the first 64 bits, as a big-endian integer.
    #[inline]
    pub fn to_u64(self) -> u64 {
        u64::from_be_bytes(*self.0.first_chunk().expect("a digest has 16 bytes"))
    }
}

impl fmt::Display for KeyDigest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:032x}", u128::from_be_bytes(self.0))
    }
}

/// Computes a [`KeyDigest`] incrementally.
#[derive(Default)]
pub(super) struct KeyHasher(Sha256);

impl KeyHasher {
    /// Prefixes `part` with its length, so that `["ab", "c"]` and `["a", "bc"]` differ.
    pub(super) fn add_part(&mut self, part: &[u8]) {
        self.0.update((part.len() as u64).to_be_bytes());
        self.0.update(part);
    }

    pub(super) fn finish(self) -> KeyDigest {
        KeyDigest(*self.0.finalize().first_chunk().expect("SHA-256 has 32 bytes"))
    }
}
