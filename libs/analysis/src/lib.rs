//! Canary analysis: evaluates a canary from the outcomes of its requests. This crate does no I/O and
//! reads no clock.
//!
//! Each sidecar has an [`OutcomeRecorder`], which counts the outcomes of the requests that enter
//! through that sidecar, and opens a circuit breaker when the canary is clearly failing. The operator
//! has a [`CanaryEvaluator`], which combines the [`OutcomeBatch`]es of all sidecars into an
//! [`AnalysisResult`]. `docs/canary-analysis.md` explains the statistics.

mod analysis_result;
mod backoff;
mod circuit_breaker;
mod consecutive_failures;
mod evaluator;
mod latency_baseline;
mod outcome_batch;
mod outcome_recorder;
mod parameters;
mod request_counts;
mod sequential_test;
#[cfg(test)]
mod simulation;
mod status;
mod status_class_detector;
mod step_end;
mod sustained_errors;
mod track;

pub use analysis_result::AnalysisResult;
pub use backoff::BackoffState;
pub use evaluator::{CanaryEvaluator, StepContext};
pub use outcome_batch::{ClassOutcomes, OutcomeBatch};
pub use outcome_recorder::{OutcomeRecorder, RequestOutcome, TrackAssignment};
pub use parameters::{AnalysisParameters, OnInconclusive};
pub use request_counts::RequestCounts;
pub use status::{GrpcStatus, StatusClass};
pub use step_end::{Blocker, StepEnd, decide_step_end};
pub use track::{Track, UserHash};
