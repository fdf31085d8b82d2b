//! The types that every kind of counter shares: its id, its status, and the result of a check.

use sluice_policy::request::KeyDigest;

use crate::clock::Micros;

/// Identifies the state of one rule in this process.
pub(crate) type RuleId = u64;

/// Identifies the counter of one key of one rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct CounterId {
    pub rule_id: RuleId,
    pub key: KeyDigest,
}

/// The state of a counter after a decision.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CounterStatus {
    /// How long the request must wait, or would have had to wait if it was rejected.
    pub wait_micros: Micros,
    /// The tokens, permits or units that are still available.
    pub remaining: u64,
    /// The time until the whole limit is available again.
    pub reset_micros: Micros,
}

impl CounterStatus {
    /// Returns a status that has no wait and no reset time.
    pub(crate) fn from_remaining(remaining: u64) -> Self {
        Self { remaining, ..Self::default() }
    }
}

/// The result of checking one request against one counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Decision {
    pub is_admitted: bool,
    pub status: CounterStatus,
    /// Identifies the epoch or sub-window in which the tokens were consumed. A refund must pass it.
    pub refund_epoch: u64,
}
