//! The command-line arguments. Their doc comments are the text of `--help`.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::thread::available_parallelism;

use clap::{Args, Parser, Subcommand};
use http::uri::Authority;
use sluice_crds::constants::MAX_THREADS;
use sluice_protocol::pod_config::{POD_CONFIG_VARIABLE, PodConfig, RUN_DIRECTORY};

/// Enforces rate limits, brokers locks and routes canary traffic for one app.
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true, arg_required_else_help = true)]
pub struct Arguments {
    #[command(subcommand)]
    pub(crate) cluster_command: Option<ClusterCommand>,
    #[command(flatten)]
    pub(crate) standalone: Option<StandaloneArgs>,
    /// The minimum log level: error, warn, info, debug or trace.
    #[arg(
        long = "log",
        value_name = "LOG",
        env = "SLUICE_LOG",
        default_value = "info",
        global = true
    )]
    pub(crate) log_level: tracing::Level,
    /// Write a line of JSON to standard output for each proxied request.
    #[arg(long = "access-log", env = "SLUICE_ACCESS_LOG", global = true)]
    pub(crate) has_access_log: bool,
    /// The number of worker threads. With auto, one for each whole CPU that the process may use.
    #[arg(long = "threads", value_name = "THREADS", env = "SLUICE_THREADS", global = true)]
    #[arg(default_value = "1", value_parser = parse_thread_count)]
    pub(crate) thread_count: usize,
}

/// The arguments of a sidecar that runs with no cluster.
#[derive(Args)]
pub(crate) struct StandaloneArgs {
    /// The policy file, which contains manifests. It is reloaded when it changes.
    #[arg(long = "config", value_name = "FILE")]
    pub config_path: PathBuf,
    /// The file for the ledger checkpoints of Stock rules and once routes [default: the config file's path plus .state]
    #[arg(long = "state", value_name = "FILE")]
    pub checkpoint_path: Option<PathBuf>,
    /// The address to which clients connect.
    #[arg(long = "listen", value_name = "IP:PORT")]
    pub listen_address: SocketAddr,
    /// The address of the app.
    #[arg(long = "upstream", value_name = "HOST:PORT", value_parser = parse_host_and_port)]
    pub upstream_address: String,
    /// The address of the canary version of the app.
    #[arg(long = "canary-upstream", value_name = "HOST:PORT", value_parser = parse_host_and_port)]
    pub canary_upstream_address: Option<String>,
    /// The address of the API, which must be a loopback address [default: 127.0.0.1:7580]
    #[arg(long = "api", value_name = "IP:PORT", value_parser = parse_loopback_address)]
    pub api_address: Option<SocketAddr>,
    /// The address of /metrics, /healthz and /readyz [default: 127.0.0.1:7581]
    #[arg(long = "admin", value_name = "IP:PORT")]
    pub admin_address: Option<SocketAddr>,
}

/// The subcommands that the injection webhook puts in a pod.
#[derive(Subcommand)]
pub(crate) enum ClusterCommand {
    #[command(hide = true)]
    Pod(PodArgs),
    #[command(hide = true)]
    Redirect {
        #[arg(long = "wiring", env = POD_CONFIG_VARIABLE, value_parser = parse_pod_config)]
        pod_config: PodConfig,
    },
}

/// The arguments of a sidecar that runs in a pod.
#[derive(Args)]
pub(crate) struct PodArgs {
    #[arg(long = "wiring", env = POD_CONFIG_VARIABLE, value_parser = parse_pod_config)]
    pub pod_config: PodConfig,
    /// The IP address of the pod, on which the app listens.
    #[arg(long = "ip", env = "SLUICE_POD_IP")]
    pub pod_ip: IpAddr,
    /// The only IP address to listen on. With --run-dir, it lets several sidecars share a machine.
    #[arg(long = "listen-only-on")]
    pub listen_ip: Option<IpAddr>,
    /// The directory of the service account token and the saved policy.
    #[arg(long = "run-dir", default_value = RUN_DIRECTORY)]
    pub run_directory: PathBuf,
}

fn parse_thread_count(text: &str) -> Result<usize, String> {
    let max_count = MAX_THREADS as usize;
    let thread_count = if text == "auto" {
        // `available_parallelism` respects the cgroup's CPU quota.
        available_parallelism().ok().map(|cpu_count| cpu_count.get().min(max_count))
    } else {
        text.parse().ok()
    };
    thread_count
        .filter(|count| (1..=max_count).contains(count))
        .ok_or_else(|| format!("expected auto, or a number from 1 to {max_count}"))
}

fn parse_pod_config(text: &str) -> serde_json::Result<PodConfig> {
    serde_json::from_str(text)
}

fn parse_host_and_port(text: &str) -> Result<String, &'static str> {
    match text.parse::<Authority>() {
        Ok(address) if address.port().is_some() && !address.host().is_empty() => {
            Ok(text.to_owned())
        }
        _ => Err("expected a host and a port, such as 127.0.0.1:8080"),
    }
}

fn parse_loopback_address(text: &str) -> Result<SocketAddr, &'static str> {
    match text.parse::<SocketAddr>() {
        Ok(address) if address.ip().is_loopback() => Ok(address),
        _ => Err(
            "expected a loopback address, such as 127.0.0.1:7580: the API has no authentication",
        ),
    }
}
