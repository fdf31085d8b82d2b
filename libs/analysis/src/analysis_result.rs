//! The result of a canary check.

use serde::{Deserialize, Serialize};

/// The current result of a statistical test, a Prometheus check or a connectivity probe.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum AnalysisResult {
    /// The check has passed.
    Pass,
    /// The check needs more data. The string says what is missing.
    Inconclusive(String),
    /// The data is too weak to abort the release and too bad to advance it. The string is the reason.
    Suspect(String),
    /// The check has failed. The string is the reason.
    Fail(String),
}

impl AnalysisResult {
    /// Returns the more severe of `self` and `other`, or `self` if they are equally severe.
    pub fn select_worse(self, other: Self) -> Self {
        if other.get_severity() > self.get_severity() { other } else { self }
    }

    /// Returns the reason of any result other than [`Self::Pass`].
    pub fn get_reason(&self) -> Option<&str> {
        match self {
            Self::Pass => None,
            Self::Inconclusive(reason) | Self::Suspect(reason) | Self::Fail(reason) => Some(reason),
        }
    }

    fn get_severity(&self) -> u8 {
        match self {
            Self::Pass => 0,
            Self::Inconclusive(_) => 1,
            Self::Suspect(_) => 2,
            Self::Fail(_) => 3,
        }
    }
}
