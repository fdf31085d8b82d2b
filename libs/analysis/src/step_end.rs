//! Decides what happens when the duration of a step has elapsed.

use crate::analysis_result::AnalysisResult;
use crate::parameters::OnInconclusive;

/// A condition that keeps a step from advancing, regardless of its result and of `onInconclusive`. Each
/// variant holds the reason.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Blocker {
    /// The canary is failing. `sluice canary promote` does not override this.
    Failing(String),
    /// The release has had traffic, and the canary has served none of it.
    Untested(String),
}

/// The decision at the end of a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepEnd<'a> {
    /// Advance to the next step, or promote after the last step.
    Advance,
    /// Stay in this step, for this reason.
    Hold(&'a str),
    /// Abort the release, for this reason.
    Abort(&'a str),
}

/// Decides how a step with this `result` and `blocker` ends.
pub fn decide_step_end<'a>(
    result: &'a AnalysisResult,
    blocker: Option<&'a Blocker>,
    on_inconclusive: OnInconclusive,
) -> StepEnd<'a> {
    use AnalysisResult::{Fail, Inconclusive, Pass, Suspect};
    match (result, blocker, on_inconclusive) {
        (Fail(reason), ..) | (Inconclusive(reason) | Suspect(reason), _, OnInconclusive::Abort) => {
            StepEnd::Abort(reason)
        }
        (_, Some(Blocker::Failing(reason) | Blocker::Untested(reason)), _) => StepEnd::Hold(reason),
        (Pass, ..) | (Inconclusive(_), _, OnInconclusive::Promote) => StepEnd::Advance,
        (Inconclusive(reason) | Suspect(reason), ..) => StepEnd::Hold(reason),
    }
}
