//! One problem that `sluice doctor` reports.

use std::fmt;

use kube::ResourceExt;
use serde::Serialize;

/// A problem with one object, and its fix. Findings sort by severity first.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) struct Finding {
    pub(super) severity: Severity,
    pub(super) namespace: String,
    #[serde(rename = "object")]
    pub(super) object_name: String,
    pub(super) problem: String,
    #[serde(rename = "fix")]
    pub(super) remedy: String,
}

/// The severity of a finding. The names of the variants are printed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) enum Severity {
    /// A misconfiguration, which makes the command fail.
    Problem,
    /// A configuration that may be intentional.
    Note,
}

impl Finding {
    /// Creates a finding of severity `Problem` in the namespace of `object`.
    pub(super) fn new(
        object: &impl ResourceExt,
        object_name: String,
        problem: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Self {
        Self {
            severity: Severity::Problem,
            namespace: object.namespace().unwrap_or_default(),
            object_name,
            problem: problem.into(),
            remedy: remedy.into(),
        }
    }

    pub(super) fn with_severity(self, severity: Severity) -> Self {
        Self { severity, ..self }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { severity, namespace, object_name, problem, remedy } = self;
        writeln!(formatter, "{severity:?}: {object_name} in {namespace}: {problem}")?;
        writeln!(formatter, "  Fix: {remedy}")
    }
}
