//! The types, reasons and messages of status conditions. Sidecars report some of the reasons, the
//! operator writes them to the status, and the CLI reads them.

use std::fmt;

/// The type of the condition that is true when every selected pod has applied the resource.
pub const READY: &str = "Ready";
/// The type of the condition that is true while an applied resource cannot work as specified.
pub const DEGRADED: &str = "Degraded";

/// Separates the problem from the remedy in a condition's message.
const REMEDY_SEPARATOR: &str = "; ";

/// Declares [`ConditionReason`] and both of its string conversions from one list.
macro_rules! condition_reasons {
    ($($(#[$attribute:meta])* $variant:ident = $name:literal,)*) => {
        /// The `reason` of a `Ready` or `Degraded` condition.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum ConditionReason {
            $($(#[$attribute])* $variant,)*
        }

        impl ConditionReason {
            /// Parses the `reason` field of a condition.
            pub fn from_name(name: &str) -> Option<Self> {
                match name {
                    $($name => Some(Self::$variant),)*
                    _ => None,
                }
            }

            /// Returns the value of a condition's `reason` field.
            pub const fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

condition_reasons! {
    /// `Ready` is true: every selected pod has applied the current generation.
    Applied = "InForce",
    /// `Degraded` is false.
    Healthy = "Healthy",

    /// A pod has not yet acknowledged the current generation.
    Pending = "Pending",
    /// A sidecar cannot apply the current generation.
    Rejected = "Rejected",
    /// The resource selects no running pod that has the injection label.
    NoPods = "NoPods",
    /// A sidecar has not connected to the operator.
    Disconnected = "Disconnected",
    /// The Redis nodes of a lock are being changed.
    ChangingNodes = "ChangingNodes",
    /// The stored status cannot be decoded.
    InvalidStatus = "InvalidStatus",
    /// The spec is invalid.
    Invalid = "Invalid",
    /// Another `CanaryRelease` targets the same Deployment.
    Conflict = "Conflict",
    /// The target Deployment does not exist, or its pod template lacks the injection label.
    NoTarget = "NoTarget",
    /// A selected pod has no sidecar.
    NoSidecar = "NoSidecar",
    /// No port of a selected pod is proxied.
    NoPorts = "NoPorts",
    /// A Service reaches the application without passing through the sidecar.
    Bypassed = "Bypassed",
    /// A ConfigMap or Secret that the stable pods require no longer exists.
    StableConfigMissing = "StableConfigMissing",

    /// A ledger has lost data.
    LedgerLost = "LedgerLost",
    /// A ledger is unreachable, misconfigured, full or recovering.
    LedgerUnavailable = "LedgerUnavailable",
    /// A Redis that the resource uses is unavailable.
    RedisUnavailable = "RedisUnavailable",
    /// A majority of the Redis nodes of a lock is unavailable.
    NoQuorum = "NoQuorum",
    /// The JWT verification keys cannot be fetched.
    KeysUnavailable = "KeysUnavailable",
    /// Requests arrive through a proxy that is not trusted, so all its clients share one key.
    UntrustedProxy = "UntrustedProxy",
    /// A sidecar reported a reason that this version does not accept from sidecars.
    Unrecognized = "Trouble",
}

impl ConditionReason {
    /// The reasons that a sidecar may report.
    const SIDECAR_REASONS: [Self; 6] = [
        Self::LedgerLost,
        Self::LedgerUnavailable,
        Self::RedisUnavailable,
        Self::NoQuorum,
        Self::KeysUnavailable,
        Self::UntrustedProxy,
    ];

    /// Parses a reason that a sidecar reported. Sidecars are not trusted to send a reason that is
    /// valid in a status, so any other name becomes [`Self::Unrecognized`].
    pub fn from_sidecar_name(name: &str) -> Self {
        let reason = Self::SIDECAR_REASONS.into_iter().find(|reason| reason.as_str() == name);
        reason.unwrap_or(Self::Unrecognized)
    }

    /// Returns whether the reason reports the absence of a problem.
    pub const fn is_healthy(self) -> bool {
        matches!(self, Self::Applied | Self::Healthy)
    }
}

impl fmt::Display for ConditionReason {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.as_str())
    }
}

/// The `message` of a condition, which is formatted as `problem` or `problem; remedy`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ConditionMessage {
    /// What is wrong.
    pub problem: String,
    /// What an administrator can do about it.
    pub remedy: Option<String>,
}

impl ConditionMessage {
    /// Creates a message that has no remedy.
    pub fn new(problem: impl Into<String>) -> Self {
        Self { problem: problem.into(), remedy: None }
    }

    /// Adds a remedy. It must not contain `"; "`, or [`Self::parse`] would split it.
    pub fn with_remedy(self, remedy: impl Into<String>) -> Self {
        Self { remedy: Some(remedy.into()), ..self }
    }

    /// Splits the `message` field of a condition at its last `"; "`.
    pub fn parse(message: &str) -> Self {
        match message.rsplit_once(REMEDY_SEPARATOR) {
            Some((problem, remedy)) => Self::new(problem).with_remedy(remedy),
            None => Self::new(message),
        }
    }
}

impl fmt::Display for ConditionMessage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.remedy {
            Some(remedy) => write!(formatter, "{}{REMEDY_SEPARATOR}{remedy}", self.problem),
            None => formatter.write_str(&self.problem),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn renamed_reasons_keep_their_external_names() {
        assert_eq!(ConditionReason::from_name("InForce"), Some(ConditionReason::Applied));
        assert_eq!(ConditionReason::from_name("Applied"), None);
        assert_eq!(ConditionReason::Unrecognized.to_string(), "Trouble");
    }

    #[test]
    fn a_sidecar_cannot_report_an_unknown_reason_or_one_of_the_operator() {
        assert_eq!(ConditionReason::from_sidecar_name("NoQuorum"), ConditionReason::NoQuorum);
        for name in ["InForce", "Pending", "not a reason", ""] {
            assert_eq!(ConditionReason::from_sidecar_name(name), ConditionReason::Unrecognized);
        }
    }

    #[test]
    fn a_formatted_message_is_parsed_into_its_problem_and_remedy() {
        for message in
            [ConditionMessage::new("a"), ConditionMessage::new("a; b").with_remedy("restart it")]
        {
            assert_eq!(ConditionMessage::parse(&message.to_string()), message);
        }
    }
}
