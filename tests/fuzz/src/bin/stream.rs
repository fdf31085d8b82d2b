//! Fuzzes both directions of the policy stream, including the compilation of a snapshot and the
//! analysis of an outcome batch.

#![no_main]

use std::time::Instant;

use sluice_analysis::{CanaryEvaluator, OutcomeBatch, StepContext};
use sluice_crds::{AnalysisSpec, schema};
use sluice_policy::{Policy, validate_spec};
use sluice_protocol::stream::{OperatorMessage, SidecarMessage, Snapshot};

fn check_snapshot(snapshot: &Snapshot) {
    // A sidecar saves the snapshot, and must be able to read it after a restart.
    let saved = serde_json::to_vec(snapshot).expect("a snapshot is serialisable");
    serde_json::from_slice::<Snapshot>(&saved).expect("a saved snapshot can be decoded");
    for resource in &snapshot.resources {
        let _ = resource.secrets.check_references(&resource.spec);
        // The webhook validates the stored spec, but a sidecar compiles it without its defaults.
        if validate_spec(resource.kind(), &resource.spec).is_ok() {
            let mut spec = resource.spec.clone();
            schema::remove_defaults(resource.kind(), &mut spec);
            Policy::compile(resource.kind(), &spec)
                .expect("a valid spec compiles without its defaults");
        }
    }
}

fn check_outcome_batch(batch: &OutcomeBatch) {
    let step = StepContext {
        parameters: AnalysisSpec::default().to_parameters(),
        weight: 10.0,
        is_warm: true,
        is_last_step: true,
    };
    let mut evaluator = CanaryEvaluator::new(Default::default());
    for _ in 0..2 {
        evaluator.record_batch("pod", batch, step, Instant::now());
        evaluator.evaluate_step(step);
        evaluator.find_blocker(step, None);
    }
    for counts in evaluator.get_step_counts() {
        assert!(i64::try_from(counts.request_count).is_ok());
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(OperatorMessage::Snapshot(snapshot)) = serde_json::from_slice(bytes) {
        check_snapshot(&snapshot);
    }
    if let Ok(SidecarMessage::Outcomes(batch)) = serde_json::from_slice(bytes) {
        check_outcome_batch(&batch);
    }
});
