//! The command line, which the chart generates.

use std::net::IpAddr;

use clap::{Parser, ValueEnum};
use serde_json::Value;
use sluice_redis::RedisUrl;

/// Turns Sluice resources into sidecar policy, and runs canary releases.
#[derive(Clone, Debug, Parser)]
#[command(version)]
pub struct OperatorArgs {
    /// The name of the operator's Service, Secret and webhook configurations.
    #[arg(long)]
    pub(crate) name: String,
    /// The namespace that the operator runs in.
    #[arg(long)]
    pub(crate) namespace: String,
    /// The name of the operator's pod.
    #[arg(long = "pod", env = "SLUICE_POD")]
    pub(crate) pod_name: String,
    /// The IP address of the operator's pod.
    #[arg(long = "ip", env = "SLUICE_POD_IP")]
    pub(crate) pod_ip: IpAddr,
    /// A namespace to watch. The default is all namespaces.
    #[arg(long = "watch-namespace")]
    pub(crate) watch_namespaces: Vec<String>,
    /// The sidecar container's image, imagePullPolicy and resources, as JSON.
    #[arg(long = "sidecar", value_parser = |text: &str| serde_json::from_str::<Value>(text))]
    pub(crate) sidecar_container: Value,
    /// The capture mode of a pod that has no sluice.dev/capture annotation.
    #[arg(long = "capture", default_value = "auto")]
    pub(crate) capture_mode: CaptureMode,
    /// The URL of the chart's Redis for rate limits.
    #[arg(long)]
    pub(crate) limit_redis: Option<RedisUrl>,
    /// The URL of one of the chart's Redis nodes for locks.
    #[arg(long = "lock-node")]
    pub(crate) lock_nodes: Vec<RedisUrl>,
    /// The URL of the chart's Redis for Stock rules and once routes.
    #[arg(long = "ledger")]
    pub(crate) ledger_redis: Option<RedisUrl>,
    /// A network of proxies whose X-Forwarded-For header is trusted.
    #[arg(long = "trusted-proxy")]
    pub(crate) trusted_proxies: Vec<String>,
    /// The minimum log level: error, warn, info, debug or trace.
    #[arg(long = "log", env = "SLUICE_LOG", default_value = "info")]
    pub log_level: tracing::Level,
}

/// The setting that selects how a pod's traffic reaches its sidecar.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum CaptureMode {
    /// Renumber where Pod Security forbids NET_ADMIN, and redirect elsewhere.
    Auto,
    Redirect,
    Renumber,
}

impl OperatorArgs {
    /// Iterates over all of the chart's Redis servers.
    pub(crate) fn iter_redis_servers(&self) -> impl Iterator<Item = &RedisUrl> {
        self.limit_redis.iter().chain(&self.lock_nodes).chain(&self.ledger_redis)
    }

    /// Returns the DNS name by which the API server and sidecars reach the operator.
    pub(crate) fn get_service_host(&self) -> String {
        format!("{}.{}.svc", self.name, self.namespace)
    }
}
