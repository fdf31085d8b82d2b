//! Runs a real Prometheus server.

use std::net::SocketAddr;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Process, TestRequest, allocate_address, wait_until};

/// One `prometheus` process.
pub struct Prometheus {
    /// The address of the HTTP API.
    pub address: SocketAddr,
    _process: Process,
    _directory: TempDir,
}

impl Prometheus {
    /// Starts a server that scrapes `static_configs` every second, and waits until it is ready.
    pub fn start(static_configs: &[Value]) -> Self {
        let address = allocate_address();
        let directory = TempDir::new().unwrap();
        let job =
            json!({ "job_name": "all", "scrape_interval": "1s", "static_configs": static_configs });
        let config = json!({ "scrape_configs": [job] });
        std::fs::write(directory.path().join("prometheus.yml"), config.to_string()).unwrap();
        let mut command = Command::new("prometheus");
        // The defaults of Debian's build are outside the working directory.
        command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
        command.arg(format!("--web.listen-address={address}")).current_dir(&directory);
        let mut process = Process::spawn(&mut command);
        process.wait_until_listening(address);
        wait_until(
            || TestRequest::new(address, "GET /-/ready").send().status,
            |status| *status == 200,
        );
        Self { address, _process: process, _directory: directory }
    }

    /// Runs the instant query `query`, and returns the value of each series that is not NaN.
    pub fn run_query(&self, query: &str) -> Vec<f64> {
        let form =
            form_urlencoded::Serializer::new(String::new()).append_pair("query", query).finish();
        let response = TestRequest::new(self.address, "POST /api/v1/query")
            .header("content-type", "application/x-www-form-urlencoded")
            .body(form)
            .send()
            .parse_json();
        let samples =
            response["data"]["result"].as_array().unwrap_or_else(|| panic!("{query}: {response}"));
        samples
            .iter()
            .map(|sample| sample["value"][1].as_str().unwrap().parse().unwrap())
            .filter(|value: &f64| !value.is_nan())
            .collect()
    }
}
