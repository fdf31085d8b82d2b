//! The write position of a partition, which is stored outside Redis to detect data loss.

/// A write position that a partition is known to have reached.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Checkpoint {
    /// A number that increases when an administrator resets the partition.
    pub generation: i64,
    /// The number of calls that have written to the partition.
    pub write_count: i64,
    /// The id of the run of the Redis process in which the position was reached.
    pub incarnation: String,
}

impl Checkpoint {
    /// Returns whether this position comes after `other`.
    pub(crate) fn is_later_than(&self, other: &Self) -> bool {
        (self.generation, self.write_count) > (other.generation, other.write_count)
    }
}
