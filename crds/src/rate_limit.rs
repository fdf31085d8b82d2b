//! The spec and status of a `RateLimit`.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::common::{
    CommonStatus, IdentitySpec, KeyPart, LedgerStatus, MAX_MATCHES, Mode, RedisSpec, RequestMatch,
};
use crate::constants::RULE_NAME_PATTERN;
use crate::duration::Duration;

/// The maximum number of rules in one resource.
pub const MAX_RULES: usize = 2000;
/// The maximum number of overrides in one rule, and of values in one override.
pub const MAX_OVERRIDES: usize = 10_000;
/// The maximum `limit`, `burst` or `cost`. In millionths of a token, it fits Lua's 53-bit integers.
pub const MAX_LIMIT: u32 = 1_000_000_000;
/// The default of a rule's `window`.
pub const DEFAULT_WINDOW: Duration = Duration::from_secs(1);

/// The rules that limit requests, and the pods that enforce them.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "sluice.dev",
    version = "v1alpha1",
    kind = "RateLimit",
    doc = "A RateLimit limits the rate, the concurrency or the total number of requests to the selected pods.",
    namespaced,
    category = "sluice",
    status = "RateLimitStatus",
    printcolumn(name = "Mode", type_ = "string", json_path = ".spec.mode"),
    printcolumn(name = "Pods", type_ = "string", json_path = ".status.pods")
)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("required" = ["selector", "rules"]))]
pub struct RateLimitSpec {
    /// The label selector of the pods in this namespace that enforce the rules. The pods must have
    /// the label sluice.dev/inject: "true".
    pub selector: Option<LabelSelector>,
    /// Whether the rules take effect. Enforce, the default, rejects requests that exceed a limit.
    /// DryRun counts those requests in the metrics, but forwards every request without delay.
    /// Disabled turns the rules off.
    #[serde(default)]
    pub mode: Mode,
    /// The Redis that stores the counters of Global rules. If omitted, the chart's Redis for limits
    /// is used, and Stock rules use the chart's ledger.
    pub redis: Option<RedisSpec>,
    /// What Global rules do while Redis is unavailable. With LocalShare, the default, each pod
    /// enforces the limit divided by the number of ready pods. Allow admits every request (fail
    /// open), and Deny rejects every request (fail closed).
    #[serde(default)]
    pub on_store_failure: OnStoreFailure,
    /// The CIDRs of up to 64 proxies, such as the ingress, whose X-Forwarded-For header is trusted.
    /// Do not list the whole pod network. Defaults to the chart's trustedProxies.
    #[schemars(length(max = MAX_MATCHES))]
    pub trusted_proxies: Option<Vec<String>>,
    /// How clients are authenticated. This field is required if a rule uses jwtClaim, jwtClaims or
    /// session.
    pub identity: Option<IdentitySpec>,
    /// The rate-limit headers that are added to responses. XRateLimit, the default, adds
    /// X-RateLimit-Limit, X-RateLimit-Remaining and X-RateLimit-Reset. IETF adds the RateLimit and
    /// RateLimit-Policy headers of IETF draft 12. None adds neither set.
    #[serde(default)]
    pub response_headers: ResponseHeaders,
    /// A list of 1 to 2000 rules. A request counts against every rule that it matches. If any of
    /// those rules rejects the request, it counts against none of them.
    #[schemars(length(min = 1, max = MAX_RULES))]
    pub rules: Vec<RuleSpec>,
}

/// One limit, and the requests that it applies to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RuleSpec {
    /// The name of the rule in rejections and metrics. It must be unique in this resource, and have
    /// 1 to 63 letters, digits, dots, dashes or underscores. Counters are stored under this name, so
    /// they are kept when other fields change.
    #[schemars(regex(pattern = RULE_NAME_PATTERN))]
    pub name: String,
    /// What counts against the rule. Request, the default, counts the proxied requests that match.
    /// API counts only calls to the sidecar's /v1/limits/{resource}/{rule}/acquire endpoint.
    #[serde(default)]
    pub trigger: Trigger,
    /// A list of 1 to 64 conditions. The rule applies to a request that satisfies any of them. If
    /// omitted, the rule applies to every request.
    #[schemars(length(min = 1, max = MAX_MATCHES))]
    pub matches: Option<Vec<RequestMatch>>,
    /// A list of up to 64 conditions. A request that satisfies any of them is exempt from the rule,
    /// even if it satisfies matches.
    #[serde(default)]
    #[schemars(length(max = MAX_MATCHES))]
    pub except: Vec<RequestMatch>,
    /// The parts of a request, up to 64, that together form its key. Each key has its own counter.
    /// If omitted, all requests share one counter.
    #[serde(default)]
    #[schemars(length(max = MAX_MATCHES))]
    pub key: Vec<KeyPart>,
    /// What happens to a request that lacks a part of the key. With Shared, the default, all such
    /// requests share one counter. Skip exempts the request from the rule. Deny rejects it with
    /// status 400. A Stock rule treats Shared as Deny.
    #[serde(default)]
    pub on_missing_key: OnMissingKey,
    /// How requests are counted. TokenBucket, the default, refills at a constant rate and admits up
    /// to burst requests at once. FixedWindow counts in windows that are aligned to the Unix epoch.
    /// SlidingWindow never admits more than limit in any interval of length window. LeakyBucket
    /// admits requests at even intervals and queues the excess. WarmUp starts at a reduced rate after
    /// an idle period. Concurrency limits the requests in flight. Stock admits limit requests in
    /// total, never refills, and requires a ledger.
    #[serde(default)]
    pub algorithm: Algorithm,
    /// The number of requests that are admitted per window, from 1 to 1000000000. For Concurrency it
    /// is the number in flight. For Stock it is the total, and may be 0.
    #[schemars(range(min = 0, max = MAX_LIMIT))]
    pub limit: u32,
    /// The period that limit refers to, from 1ms to 8784h. Defaults to 1s.
    #[serde(default = "get_default_window")]
    pub window: Duration,
    /// The number of requests that are admitted at once after an idle period, from 1 to 1000000000.
    /// Only TokenBucket and WarmUp accept it. For TokenBucket it defaults to limit. For WarmUp it
    /// defaults to a tenth of limit but at least 2, or to 1 if maxWait is above 0s.
    #[schemars(range(min = 1, max = MAX_LIMIT))]
    pub burst: Option<u32>,
    /// The time that an idle rule takes to reach its full rate, from 1ms to 24h. WarmUp requires this
    /// field, and no other algorithm accepts it.
    pub warm_up: Option<Duration>,
    /// The factor by which a WarmUp rule's rate is reduced after an idle period, from 1 to 100.
    /// Defaults to 3. No other algorithm accepts this field.
    #[schemars(range(min = 1, max = 100))]
    pub cold_factor: Option<u8>,
    /// Which pods share a counter. With Global, the default, all selected pods share a counter in
    /// Redis. With Pod, each pod counts separately in memory.
    #[serde(default)]
    pub scope: Scope,
    /// How a Global rule uses Redis. With Leased, the default, a pod prefetches the tokens of a busy
    /// key shortly before it needs them. Strict calls Redis for every request. Neither setting exceeds
    /// the limit.
    #[serde(default)]
    pub consistency: Consistency,
    /// The number of tokens that one request consumes. It is a positive integer, or a key part that
    /// holds one, such as {query: qty}. The cost is 1 if this field is omitted or the request lacks
    /// the value.
    #[serde(default)]
    #[schemars(schema_with = "build_cost_schema")]
    pub cost: Option<serde_json::Value>,
    /// The maximum time that a request waits in the queue before it is rejected, from 0s to 10m.
    /// Defaults to one window (at most 10m) for LeakyBucket, and to 0s for the other algorithms. Stock
    /// does not accept this field.
    pub max_wait: Option<Duration>,
    /// A list of up to 10000 different limits for specific keys.
    #[serde(default)]
    #[schemars(length(max = MAX_OVERRIDES))]
    pub overrides: Vec<OverrideSpec>,
    /// The response to a rejected request. Defaults to status 429 with an application/problem+json
    /// body.
    pub response: Option<RejectionResponseSpec>,
}

const fn get_default_window() -> Duration {
    DEFAULT_WINDOW
}

/// A structural schema cannot express "integer or object", so the webhook validates `cost`.
fn build_cost_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({ "x-kubernetes-preserve-unknown-fields": true })
}

/// A different limit for specific keys.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct OverrideSpec {
    /// The 1 to 10000 key values that get this limit. If the rule's key has several parts, the list
    /// is a single key, with one value for each part.
    #[schemars(length(min = 1, max = MAX_OVERRIDES))]
    pub values: Vec<String>,
    /// The limit of each of these keys, from 1 to 1000000000. For Stock it may be 0.
    #[schemars(range(min = 0, max = MAX_LIMIT))]
    pub limit: u32,
    /// The window of these keys, from 1ms to 8784h. Defaults to the rule's window.
    pub window: Option<Duration>,
    /// The burst of these keys, from 1 to 1000000000. If omitted, the rule's ratio of burst to limit
    /// is kept.
    #[schemars(range(min = 1, max = MAX_LIMIT))]
    pub burst: Option<u32>,
}

/// A custom response to a rejected request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RejectionResponseSpec {
    /// The HTTP status, from 200 to 599. Defaults to 429. A gRPC client always receives gRPC status 8
    /// (RESOURCE_EXHAUSTED).
    #[schemars(range(min = 200, max = 599))]
    pub status: Option<u16>,
    /// The response body, of at most 64 KiB. It is sent as text/plain unless headers sets
    /// Content-Type. Defaults to an application/problem+json body.
    pub body: Option<String>,
    /// The response headers to set, up to 64. Connection, Content-Length and Transfer-Encoding are
    /// not allowed.
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
}

string_enums! {
    /// What Global rules do while Redis is unavailable.
    OnStoreFailure { LocalShare, Allow, Deny }
    /// The rate-limit headers that are added to responses.
    ResponseHeaders { XRateLimit, #[serde(rename = "IETF")] Ietf, None }
    /// What counts against a rule.
    Trigger { Request, #[serde(rename = "API")] Api }
    /// What happens to a request that lacks a part of the key.
    OnMissingKey { Shared, Skip, Deny }
    /// How requests are counted.
    Algorithm { TokenBucket, FixedWindow, SlidingWindow, LeakyBucket, WarmUp, Concurrency, Stock }
    /// Which pods share a counter.
    Scope { Global, Pod }
    /// How a Global rule uses Redis.
    Consistency { Leased, Strict }
}

/// Whether the selected pods enforce the rules.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RateLimitStatus {
    /// Whether the selected pods have applied this resource.
    #[serde(flatten)]
    pub common: CommonStatus,
    /// The last known write position of the Stock rules' ledger, which sidecars use to detect data
    /// loss.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ledgers: Option<LedgerStatus>,
}
