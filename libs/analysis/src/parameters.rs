//! The settings of `spec.analysis` that this crate reads.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The thresholds of a canary analysis.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AnalysisParameters {
    /// Whether an open circuit breaker diverts requests from the canary. It is false in a dry run.
    pub is_enforced: bool,
    /// The highest tolerated ratio of the canary's error rate to stable's.
    pub max_error_multiple: f64,
    /// The error rate that the canary must be shown to be under for a step to pass.
    pub error_ceiling_percent: f64,
    /// The highest tolerated ratio of a canary latency percentile to stable's.
    pub max_latency_multiple: f64,
}

impl Default for AnalysisParameters {
    fn default() -> Self {
        Self {
            is_enforced: true,
            max_error_multiple: 1.5,
            error_ceiling_percent: 1.0,
            max_latency_multiple: 1.5,
        }
    }
}

/// The action to take when a step ends with an inconclusive result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs, reason = "a doc comment on a variant turns the CRD schema into a oneOf")]
pub enum OnInconclusive {
    #[default]
    Hold,
    Promote,
    Abort,
}
