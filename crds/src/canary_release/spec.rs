//! The spec of a `CanaryRelease`: its target, steps and routing rules.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{AnalysisSpec, CanaryReleaseStatus};
use crate::common::{
    EmptyObject, IdentitySpec, KeyPart, MAX_MATCHES, PathMatch, PathMatchType, RedisSpec,
    RequestMatch,
};
use crate::duration::Duration;

/// The maximum number of steps in one release.
pub const MAX_STEPS: usize = 100;
/// The maximum number of users in an audience's `values`. A longer list belongs in a Redis set.
pub const MAX_AUDIENCE_VALUES: usize = 10_000;

/// The traffic steps, routing rules and analysis settings for rolling out a new pod template.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "sluice.dev",
    version = "v1alpha1",
    kind = "CanaryRelease",
    doc = "A CanaryRelease pauses the rollout of each new pod template of a Deployment, and shifts traffic to the new version in steps.",
    namespaced,
    category = "sluice",
    status = "CanaryReleaseStatus",
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Weight", type_ = "number", json_path = ".status.weight"),
    printcolumn(name = "Message", type_ = "string", json_path = ".status.message", priority = "1")
)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("required" = ["targetRef", "steps"]))]
pub struct CanaryReleaseSpec {
    /// The Deployment to release, in the same namespace. Its pod template must have the label
    /// sluice.dev/inject: "true". This field is immutable.
    pub target_ref: Option<TargetRef>,
    /// A list of 1 to 100 traffic steps, which run in order. The canary is promoted after the last
    /// step.
    #[schemars(length(min = 1, max = MAX_STEPS))]
    pub steps: Vec<Step>,
    /// How clients are authenticated. This field is required if another field uses jwtClaim,
    /// jwtClaims or session.
    pub identity: Option<IdentitySpec>,
    /// A list of up to 64 audiences whose requests are routed to the canary regardless of the weight.
    #[serde(default)]
    #[schemars(length(max = MAX_MATCHES))]
    pub always_canary: Vec<AudienceSpec>,
    /// A list of up to 64 audiences whose requests are routed to the stable version regardless of the
    /// weight. It takes precedence over alwaysCanary.
    #[serde(default)]
    #[schemars(length(max = MAX_MATCHES))]
    pub always_stable: Vec<AudienceSpec>,
    /// A list of up to 64 conditions. A request that satisfies any of them is exempt from routing, and
    /// is served by the pod that received it. Defaults to the exact path /metrics.
    #[serde(default = "build_default_exemptions")]
    #[schemars(length(max = MAX_MATCHES))]
    pub except: Vec<RequestMatch>,
    /// The session affinity, which keeps each user on one version. Set exactly one of key, cookie and
    /// none. If omitted, Sluice sets a cookie named sluice-canary.
    #[serde(rename = "sticky")]
    pub session_affinity: Option<SessionAffinity>,
    /// How the canary's responses are compared with the stable version's, to pass a step or abort the
    /// release.
    #[serde(default)]
    pub analysis: AnalysisSpec,
    /// What happens to the Deployment when a release is aborted. StayPaused, the default, leaves the
    /// rejected pod template in the paused Deployment. Revert restores the stable template, which a
    /// GitOps tool would undo.
    #[serde(default)]
    pub on_abort: OnAbort,
    /// The CIDRs of up to 64 proxies whose X-Forwarded-For header is trusted. Defaults to the chart's
    /// trustedProxies.
    #[schemars(length(max = MAX_MATCHES))]
    pub trusted_proxies: Option<Vec<String>>,
}

/// A metrics scrape must reach the pod that it addresses.
fn build_default_exemptions() -> Vec<RequestMatch> {
    let path = PathMatch { kind: PathMatchType::Exact, value: "/metrics".to_owned() };
    vec![RequestMatch { path: Some(path), ..RequestMatch::default() }]
}

/// A reference to a workload in the same namespace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TargetRef {
    /// The API version of the workload. It must be apps/v1, and may be omitted.
    #[serde(rename = "apiVersion")]
    #[schemars(regex(pattern = "^apps/v1$"))]
    pub api_version: Option<String>,
    /// The kind of the workload. It must be Deployment, which is the default.
    #[serde(default)]
    pub kind: TargetKind,
    /// The name of the Deployment.
    pub name: String,
}

/// One step of a release. It requires a duration, manual approval, or both.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Step {
    /// The percentage of requests that are routed to the canary, from 0 to 100. Fractions such as 0.5
    /// are allowed.
    #[schemars(range(min = 0, max = 100))]
    pub weight: f64,
    /// The duration of the step, from 0s to 876000h. It starts when every pod has applied the step's
    /// weight. This field is required unless approval is Manual.
    pub duration: Option<Duration>,
    /// Whether the step requires approval. Defaults to Automatic. With Manual, the step also waits for
    /// the command "sluice canary promote".
    #[serde(default)]
    pub approval: Approval,
}

string_enums! {
    /// The kinds of workload that can be released.
    TargetKind { Deployment }
    /// Whether a step requires manual approval.
    Approval { Automatic, Manual }
    /// What happens to the Deployment when a release is aborted.
    OnAbort { StayPaused, Revert }
}

/// A set of requests, selected by matches, by user, or by both.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct AudienceSpec {
    /// A list of 1 to 64 conditions, of which a request must satisfy at least one. If omitted, every
    /// request matches, and key is required.
    #[schemars(length(min = 1, max = MAX_MATCHES))]
    pub matches: Option<Vec<RequestMatch>>,
    /// A list of exactly one key part, which identifies the user of a request. It requires exactly one
    /// of values and inRedisSet.
    #[schemars(length(min = 1, max = 1))]
    pub key: Option<Vec<KeyPart>>,
    /// The key values of the users in the audience, up to 10000.
    #[schemars(length(max = MAX_AUDIENCE_VALUES))]
    pub values: Option<Vec<String>>,
    /// The Redis set that holds the key values of the users in the audience. Sluice only reads the
    /// set, and a change to it takes effect within one second.
    pub in_redis_set: Option<RedisSetSpec>,
}

/// A set in the application's Redis. Sluice only reads it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RedisSetSpec {
    /// The Redis key of the set.
    pub name: String,
    /// The Redis that stores the set.
    pub redis: RedisSpec,
}

/// How each user is kept on one version. Set exactly one field.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SessionAffinity {
    /// The 1 to 64 parts of a request that together identify its user. A request that lacks a part is
    /// assigned at random, by weight.
    #[schemars(length(min = 1, max = MAX_MATCHES))]
    pub key: Option<Vec<KeyPart>>,
    /// The name of the cookie that Sluice sets, instead of sluice-canary.
    pub cookie: Option<String>,
    /// Set this field to {} to disable session affinity. Every request is then assigned at random, by
    /// weight.
    pub none: Option<EmptyObject>,
}
