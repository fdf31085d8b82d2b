//! Labels, annotations, ports and names that users or several components depend on.

/// The API group of the custom resources.
pub const GROUP: &str = "sluice.dev";
/// The `apiVersion` of the custom resources.
pub const API_VERSION: &str = "sluice.dev/v1alpha1";

/// The pod label that enables sidecar injection when it is `"true"`.
pub const INJECT_LABEL: &str = "sluice.dev/inject";
/// The Secret label that lets resources in the same namespace reference it when it is `"true"`.
pub const READABLE_LABEL: &str = "sluice.dev/readable";
/// The label on a canary's ReplicaSet and pods. Its value is the release id.
pub const CANARY_LABEL: &str = "sluice.dev/canary";

/// The pod annotation that lists the ports to proxy.
pub const PORTS_ANNOTATION: &str = "sluice.dev/ports";
/// The pod annotation that selects how traffic reaches the sidecar.
pub const CAPTURE_ANNOTATION: &str = "sluice.dev/capture";
/// The pod annotation that enables the sidecar's access log when it is `"true"`.
pub const ACCESS_LOG_ANNOTATION: &str = "sluice.dev/access-log";
/// The pod annotation that sets the sidecar's log level.
pub const LOG_LEVEL_ANNOTATION: &str = "sluice.dev/log-level";
/// The pod annotation that sets the sidecar's CPU limit, which determines its thread count.
pub const CPU_LIMIT_ANNOTATION: &str = "sluice.dev/cpu-limit";
/// The Deployment annotation that rolls out a pod template without a canary when it is `"true"`.
pub const SKIP_CANARY_ANNOTATION: &str = "sluice.dev/skip-canary";

/// The port of the sidecar's loopback API.
pub const API_PORT: u16 = 7580;
/// The port of the sidecar's metrics, health checks and relayed kubelet probes.
pub const ADMIN_PORT: u16 = 7581;
/// The port for requests that a sidecar of the other track forwards.
pub const PEER_PORT: u16 = 7582;
/// The port of the policy stream, on the operator and on its Service.
pub const STREAM_PORT: u16 = 8444;
/// The sidecar's listening port for the first proxied port. Further ports are consecutive.
pub const FIRST_INBOUND_PORT: u16 = 7590;

/// The audience of the token that a sidecar presents to the operator. No other service accepts it.
pub const TOKEN_AUDIENCE: &str = "sluice.dev/policy";
/// The DNS name in the certificate that the pods of one release share.
pub const PEER_SERVER_NAME: &str = "peer.sluice.invalid";
/// The name of the sidecar's container.
pub const SIDECAR_CONTAINER: &str = "sluice";
/// The maximum number of threads that serve requests in one sidecar.
pub const MAX_THREADS: u32 = 64;

/// The pattern of a rule, route or check name. Names appear unescaped in Redis keys, metric labels
/// and URLs.
pub const RULE_NAME_PATTERN: &str = "^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$";
