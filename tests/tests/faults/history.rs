//! Checks a history of leases for violations of mutual exclusion and token order.

use std::collections::BTreeMap;
use std::time::Instant;

/// One lock, or one slot of a semaphore.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LockId {
    pub resource: &'static str,
    pub key: u32,
    pub slot: u64,
}

/// One lease, as its client observed it.
#[derive(Clone, Debug)]
pub struct LeaseRecord {
    pub lock: LockId,
    pub is_shared: bool,
    pub token: u64,
    pub requested_at: Instant,
    pub acquired_at: Instant,
    /// The sidecar guaranteed the lease from `acquired_at` to this time. This time is the earlier
    /// of the two if the response arrived after the lease had expired.
    pub held_until: Instant,
}

/// A lease that contradicts an earlier lease.
#[derive(Debug)]
#[expect(dead_code, reason = "a failing test prints the leases through `Debug`")]
pub struct Violation {
    reason: &'static str,
    earlier: LeaseRecord,
    later: LeaseRecord,
}

/// Finds every lease in `history` that contradicts an earlier one.
pub fn find_violations(mut history: Vec<LeaseRecord>) -> Vec<Violation> {
    history.sort_by_key(|lease| lease.acquired_at);
    let mut locks = BTreeMap::<_, Vec<LeaseRecord>>::new();
    for lease in history {
        locks.entry(lease.lock).or_default().push(lease);
    }
    let mut violations = Vec::new();
    for leases in locks.values() {
        // Both arrays are indexed by conflict group: 0 is all leases, which conflict with a writer,
        // and 1 is the write leases, which conflict with a reader. Entry `n` of this vector has the
        // leases with the highest token among the first `n + 1`.
        let mut max_token_by_prefix = Vec::<[Option<&LeaseRecord>; 2]>::new();
        let mut latest_expiry: [Option<&LeaseRecord>; 2] = [None; 2];
        for (index, lease) in leases.iter().enumerate() {
            let conflict_group = usize::from(lease.is_shared);
            let is_valid_on_arrival = lease.held_until > lease.acquired_at;
            if is_valid_on_arrival
                && let Some(other) = latest_expiry[conflict_group]
                && other.held_until > lease.acquired_at
            {
                violations.push(Violation {
                    reason: "two holders",
                    earlier: other.clone(),
                    later: lease.clone(),
                });
            }
            // A lease that expired before its response arrived is ordered only after the leases
            // that were acquired before it was requested.
            let predecessor_count = if is_valid_on_arrival {
                index
            } else {
                leases.partition_point(|other| other.acquired_at < lease.requested_at)
            };
            let max_token_lease = predecessor_count
                .checked_sub(1)
                .and_then(|last_index| max_token_by_prefix[last_index][conflict_group]);
            if let Some(other) = max_token_lease.filter(|other| other.token >= lease.token) {
                violations.push(Violation {
                    reason: "token did not increase",
                    earlier: other.clone(),
                    later: lease.clone(),
                });
            }
            let mut max_tokens = max_token_by_prefix.last().copied().unwrap_or_default();
            for group in 0..2 - conflict_group {
                max_tokens[group] = max_tokens[group]
                    .into_iter()
                    .chain([lease])
                    .max_by_key(|candidate| candidate.token);
                latest_expiry[group] = latest_expiry[group]
                    .into_iter()
                    .chain([lease])
                    .max_by_key(|candidate| candidate.held_until);
            }
            max_token_by_prefix.push(max_tokens);
        }
    }
    violations
}

#[test]
fn the_checker_reports_violations_but_not_concurrent_readers_or_late_responses() {
    let start = Instant::now();
    let get_reasons = |leases: [(bool, u64, [u64; 3]); 2]| {
        let build_lease = |(is_shared, token, times): (_, _, [u64; 3])| {
            let [requested_at, acquired_at, held_until] =
                times.map(|seconds| start + std::time::Duration::from_secs(seconds));
            LeaseRecord {
                lock: LockId { resource: "a", key: 0, slot: 0 },
                is_shared,
                token,
                requested_at,
                acquired_at,
                held_until,
            }
        };
        find_violations(leases.map(build_lease).into())
            .iter()
            .map(|violation| violation.reason)
            .collect::<Vec<_>>()
    };
    assert_eq!(get_reasons([(true, 1, [0, 1, 5]), (false, 2, [0, 4, 6])]), ["two holders"]);
    assert_eq!(
        get_reasons([(false, 2, [0, 1, 3]), (true, 2, [0, 4, 6])]),
        ["token did not increase"]
    );
    assert_eq!(get_reasons([(true, 2, [0, 1, 5]), (true, 1, [2, 4, 6])]), [""; 0]);
    assert_eq!(get_reasons([(false, 2, [2, 3, 5]), (false, 1, [0, 4, 1])]), [""; 0]);
}
