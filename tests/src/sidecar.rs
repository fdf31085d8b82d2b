//! Runs the sidecar program in standalone mode, configured by a file.

use std::net::SocketAddr;
use std::process::Command;

use tempfile::TempDir;

use crate::{Process, TestRequest, allocate_address, create_command, wait_until};

const CONFIG_FILE: &str = "policies.yaml";

/// The log messages with which the sidecar accepts and rejects a changed configuration file.
const RELOAD_MESSAGES: [&str; 2] = ["applied the policy file", "rejected the policy file"];

/// One `sluice-sidecar` process.
pub struct Sidecar {
    /// The process.
    pub process: Process,
    /// The address of the inbound proxy port.
    pub address: SocketAddr,
    api_address: SocketAddr,
    admin_address: SocketAddr,
    directory: TempDir,
}

/// Formats the manifest of one resource. `spec` is YAML in flow style, without the outer braces.
pub fn format_manifest(kind: &str, name: &str, spec: &str) -> String {
    format!(
        "---\napiVersion: sluice.dev/v1alpha1\nkind: {kind}\nmetadata: {{name: {name}}}\nspec: {{{spec}}}\n"
    )
}

impl Sidecar {
    /// Starts a sidecar that proxies to `upstream`, and waits until it listens.
    pub fn start(manifests: &str, upstream: SocketAddr) -> Self {
        Self::start_with_command(create_command("sluice-sidecar"), manifests, upstream)
    }

    /// Starts `N` sidecars. The last has four worker threads, so that a test covers both the
    /// single-threaded and the multi-threaded runtime.
    pub fn start_replicas<const N: usize>(manifests: &str, upstream: SocketAddr) -> [Self; N] {
        std::array::from_fn(|index| {
            let mut command = create_command("sluice-sidecar");
            if index == N - 1 {
                command.arg("--threads=4");
            }
            Self::start_with_command(command, manifests, upstream)
        })
    }

    /// Starts a sidecar from `command`, which may have further arguments and variables.
    pub fn start_with_command(command: Command, manifests: &str, upstream: SocketAddr) -> Self {
        Self::start_at(allocate_address(), command, manifests, upstream)
    }

    /// Starts a sidecar from `command`, with its inbound proxy port at `address`.
    pub fn start_at(
        address: SocketAddr,
        mut command: Command,
        manifests: &str,
        upstream: SocketAddr,
    ) -> Self {
        let directory = TempDir::new().unwrap();
        let config_path = directory.path().join(CONFIG_FILE);
        std::fs::write(&config_path, manifests).unwrap();
        let api_address = allocate_address();
        let admin_address = allocate_address();
        command.arg("--config").arg(config_path).args([
            format!("--listen={address}"),
            format!("--upstream={upstream}"),
            format!("--api={api_address}"),
            format!("--admin={admin_address}"),
        ]);
        let mut process = Process::spawn(&mut command);
        process.wait_until_listening(admin_address);
        Self { process, address, api_address, admin_address, directory }
    }

    /// Builds a request to the inbound proxy port. `request_line` has the form `GET /`.
    pub fn build_request(&self, request_line: &str) -> TestRequest {
        TestRequest::new(self.address, request_line)
    }

    /// Builds a request to the loopback API.
    pub fn build_api_request(&self, request_line: &str) -> TestRequest {
        TestRequest::new(self.api_address, request_line)
    }

    /// Builds a request to the admin port.
    pub fn build_admin_request(&self, request_line: &str) -> TestRequest {
        TestRequest::new(self.admin_address, request_line)
    }

    /// The address of the loopback API.
    pub fn api_address(&self) -> SocketAddr {
        self.api_address
    }

    /// Returns the base URL of the loopback API, in the form of `SLUICE_URL`.
    pub fn get_api_url(&self) -> String {
        format!("http://{}", self.api_address)
    }

    /// Returns the value of `series`, such as `sluice_lock_quorum{resource="a"}`, or an empty
    /// string if the sidecar does not export it.
    pub fn get_metric(&self, series: &str) -> String {
        let page = self.build_admin_request("GET /metrics").send().body;
        let mut lines = str::from_utf8(&page).unwrap().lines();
        lines
            .find_map(|line| line.strip_prefix(series)?.strip_prefix(' '))
            .unwrap_or_default()
            .to_owned()
    }

    /// Waits until `series` has the value `expected`.
    #[track_caller]
    pub fn wait_for_metric(&self, series: &str, expected: &str) {
        wait_until(|| self.get_metric(series), |actual| actual == expected);
    }

    /// Overwrites the configuration file, and returns the log line in which the sidecar accepts or
    /// rejects it.
    pub fn update_config(&self, manifests: &str) -> String {
        let log_offset = self.process.read_log().len();
        std::fs::write(self.directory.path().join(CONFIG_FILE), manifests).unwrap();
        let is_reload_line =
            |line: &&str| RELOAD_MESSAGES.iter().any(|message| line.contains(message));
        let find_reload_line = || {
            self.process.read_log()[log_offset..].lines().find(is_reload_line).map(str::to_owned)
        };
        wait_until(find_reload_line, Option::is_some).unwrap()
    }
}
