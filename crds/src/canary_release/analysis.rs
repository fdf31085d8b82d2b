//! The settings of a canary analysis, and the classification of responses that they define.

use http::StatusCode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sluice_analysis::{AnalysisParameters, GrpcStatus, OnInconclusive, StatusClass};

use crate::common::{MAX_STATUSES, Mode, SecretRef, StatusPattern};
use crate::duration::Duration;

/// The maximum number of Prometheus checks in one release.
pub const MAX_CHECKS: usize = 16;

/// How the canary's responses are compared with the stable version's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct AnalysisSpec {
    /// Whether the analysis takes effect. Enforce, the default, acts on the results. DryRun reports
    /// them in status.evidence, but never acts on them. Disabled turns the analysis off.
    pub mode: Mode,
    /// The maximum ratio of the canary's error rate to the stable version's, from 1 to 100. Defaults
    /// to 1.5. The release is aborted when a statistical test shows that the ratio is higher.
    #[schemars(range(min = 1, max = 100))]
    pub max_error_multiple: f64,
    /// An error rate in percent, from 0.001 to 99. Defaults to 1. A step passes when a statistical
    /// test shows that the canary's error rate is below this value.
    #[serde(rename = "errorCeiling")]
    #[schemars(range(min = 0.001, max = 99))]
    pub max_error_percent: f64,
    /// Up to 64 HTTP statuses, or classes such as 5xx, that count as errors. Defaults to 5xx.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = MAX_STATUSES))]
    pub error_statuses: Option<Vec<StatusPattern>>,
    /// Up to 64 gRPC statuses, by name or number, that count as errors. Defaults to UNKNOWN,
    /// DEADLINE_EXCEEDED, UNIMPLEMENTED, INTERNAL, UNAVAILABLE and DATA_LOSS.
    #[serde(rename = "errorGRPCStatuses", skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = MAX_STATUSES))]
    pub error_grpc_statuses: Option<Vec<GrpcStatus>>,
    /// Up to 64 HTTP statuses, or classes, that the new version is expected to return more often. The
    /// release is aborted if a statistical test shows that any other class from 3xx upwards is much
    /// more frequent on the canary than on the stable version.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_STATUSES))]
    pub expected_statuses: Vec<StatusPattern>,
    /// Up to 64 gRPC statuses, by name or number, that the new version is expected to return more
    /// often. They are treated like expectedStatuses.
    #[serde(rename = "expectedGRPCStatuses", skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_STATUSES))]
    pub expected_grpc_statuses: Vec<GrpcStatus>,
    /// The maximum ratio of the canary's latency to the stable version's, from 1 to 1000. Defaults to
    /// 1.5. The release is aborted when a statistical test shows that the canary's median or 95th
    /// percentile exceeds the stable version's times this ratio, plus 2 ms.
    #[schemars(range(min = 1, max = 1000))]
    pub max_latency_multiple: f64,
    /// The time at the start of each step during which latency is not evaluated, because new pods are
    /// slow, from 0s to 876000h. Defaults to half of the step's duration, but at most 20s.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warm_up: Option<Duration>,
    /// What happens when a step's duration has elapsed and the step has neither passed nor failed.
    /// Hold, the default, waits for more traffic or for "sluice canary promote". Promote continues
    /// with the next step, unless the canary is failing, or the release has received traffic and the
    /// canary has served none of it. Abort aborts the release.
    pub on_inconclusive: OnInconclusive,
    /// Custom Prometheus queries that must also pass. One sidecar of the release runs them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prometheus: Option<PrometheusSpec>,
}

impl Default for AnalysisSpec {
    fn default() -> Self {
        Self {
            mode: Mode::Enforce,
            max_error_multiple: 1.5,
            max_error_percent: 1.0,
            error_statuses: None,
            error_grpc_statuses: None,
            expected_statuses: Vec::new(),
            expected_grpc_statuses: Vec::new(),
            max_latency_multiple: 1.5,
            warm_up: None,
            on_inconclusive: OnInconclusive::Hold,
            prometheus: None,
        }
    }
}

/// How the analysis counts one response.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Classification {
    /// The response is a success, or has a status that the release expects.
    Success,
    /// The response counts as an error.
    Error,
    /// The response is neither, and the frequency of its class is compared between the tracks.
    Other(StatusClass),
}

impl AnalysisSpec {
    /// Returns the parameters of the statistical tests.
    #[inline]
    pub fn to_parameters(&self) -> AnalysisParameters {
        AnalysisParameters {
            is_enforced: self.mode == Mode::Enforce,
            max_error_multiple: self.max_error_multiple,
            error_ceiling_percent: self.max_error_percent,
            max_latency_multiple: self.max_latency_multiple,
        }
    }

    /// Classifies the HTTP status of a response.
    pub fn classify_http(&self, status: StatusCode) -> Classification {
        let is_listed =
            |patterns: &[StatusPattern]| patterns.iter().any(|pattern| pattern.matches(status));
        if self.error_statuses.as_deref().map_or(status.is_server_error(), is_listed) {
            return Classification::Error;
        }
        match status.as_u16() {
            ..300 | 304 => Classification::Success,
            _ if is_listed(&self.expected_statuses) => Classification::Success,
            300..400 => Classification::Other(StatusClass::Redirect),
            400..500 => Classification::Other(StatusClass::ClientError),
            _ => Classification::Other(StatusClass::ServerError),
        }
    }

    /// Classifies the gRPC status of a response.
    pub fn classify_grpc(&self, status: GrpcStatus) -> Classification {
        let is_error = match &self.error_grpc_statuses {
            Some(error_statuses) => error_statuses.contains(&status),
            None => status.is_server_error(),
        };
        if is_error {
            Classification::Error
        } else if status.code() == 0 || self.expected_grpc_statuses.contains(&status) {
            Classification::Success
        } else {
            Classification::Other(StatusClass::Grpc(status))
        }
    }
}

/// A server with the Prometheus query API, and the queries that one sidecar of the release runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PrometheusSpec {
    /// The base URL of a server with the Prometheus query API, without /api/v1/query.
    pub url: String,
    /// The Secret entry with a token to send in the header "Authorization: Bearer".
    pub token_secret_ref: Option<SecretRef>,
    /// The Secret entry with the PEM bundle of CA certificates to trust. If omitted, the public root
    /// CAs are trusted.
    pub ca_secret_ref: Option<SecretRef>,
    /// The interval between queries, from 1s to 1h. Defaults to 10s.
    #[serde(default = "get_default_interval")]
    pub interval: Duration,
    /// A list of 1 to 16 checks. A value outside a check's bounds aborts the release. If a query
    /// returns no value, the step is inconclusive.
    #[schemars(length(min = 1, max = MAX_CHECKS))]
    pub checks: Vec<PrometheusCheck>,
}

const fn get_default_interval() -> Duration {
    Duration::from_secs(10)
}

/// A query, and the bounds of every value that it returns. Set min, max or both.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PrometheusCheck {
    /// The name of the check in the status. It must be unique in this resource, and have 1 to 63
    /// letters, digits, dots, dashes or underscores.
    pub name: String,
    /// The PromQL query, of at most 4096 bytes. $release is replaced by the release id, which appears
    /// in the names of the canary pods and in their label sluice.dev/canary.
    pub query: String,
    /// The lowest value that is allowed. Set min, max or both.
    pub min: Option<f64>,
    /// The highest value that is allowed. Set min, max or both.
    pub max: Option<f64>,
}
