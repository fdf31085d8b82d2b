//! Completion of a rollout that was paused halfway.
//!
//! A paused Deployment does not roll out, but keeps the sum of its ReplicaSets at `replicas + maxSurge`
//! by resizing the largest. It ignores a move that keeps that sum, whichever half it observes first.

use crate::cache::ReplicaSetInfo;

/// The ReplicaSets of a paused Deployment that runs more than one template.
pub struct PausedRollout<'a> {
    pub latest: &'a ReplicaSetInfo,
    pub old: &'a ReplicaSetInfo,
    /// The sum of the replicas of all of the Deployment's ReplicaSets.
    pub total_replicas: u32,
    /// The Deployment's `spec.replicas`.
    pub desired_replicas: u32,
}

impl PausedRollout<'_> {
    /// Returns the number of replicas to move from `old` to `latest` next.
    pub fn count_replicas_to_move(&self) -> u32 {
        let Self { latest, old, total_replicas, desired_replicas } = *self;
        if latest.available_replicas < latest.replicas.min(desired_replicas) {
            0
        } else if latest.replicas >= desired_replicas {
            old.replicas
        } else {
            // With no surge, a Deployment allows at least one pod to be unavailable.
            total_replicas.saturating_sub(desired_replicas).clamp(1, old.replicas)
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn build_replica_set(replicas: u32, available_replicas: u32) -> ReplicaSetInfo {
        ReplicaSetInfo { replicas, available_replicas, ..ReplicaSetInfo::default() }
    }

    proptest! {
        #![proptest_config(sluice_test_support::build_proptest_config(300))]

        #[test]
        fn the_rollout_terminates_and_never_exceeds_max_unavailable(
            desired_replicas in 1..40_u32,
            surge in 0..10_u32,
            updated_replicas in 0..40_u32,
        ) {
            let total_replicas = desired_replicas + surge;
            let mut latest_replicas = updated_replicas.min(desired_replicas);
            while latest_replicas < total_replicas {
                let old_replicas = total_replicas - latest_replicas;
                let old = &build_replica_set(old_replicas, old_replicas);
                let count_moves = |available_replicas| {
                    let latest = &build_replica_set(latest_replicas, available_replicas);
                    PausedRollout { latest, old, total_replicas, desired_replicas }.count_replicas_to_move()
                };
                prop_assert!(latest_replicas == 0 || count_moves(0) == 0);
                let move_count = count_moves(latest_replicas);
                prop_assert!(move_count > 0);
                prop_assert!(total_replicas - move_count >= desired_replicas - u32::from(surge == 0));
                latest_replicas += move_count;
            }
        }
    }
}
