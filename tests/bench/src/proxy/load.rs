//! Sends a workload with `wrk` or `h2load`, and checks the responses.

use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, ensure};
use serde::Deserialize;
use sluice_tests::{get_repository_path, run_command};
use tempfile::NamedTempFile;

use super::server::{LOAD_CORE, Origin};
use super::workload::{MESSAGE, Workload};
use crate::statistics::to_f64;

/// The number of requests that a limit of 100 a second admits in one run under overload.
const EXPECTED_ADMITTED: RangeInclusive<f64> = 50.0..=500.0;

pub struct LoadGenerator {
    workload: Workload,
    server: SocketAddr,
    client_headers_file: NamedTempFile,
    /// The mean size of the responses that `wrk` checked, including their headers.
    checked_size: Option<f64>,
}

/// The summary that `tests/bench/config/wrk_requests.lua` prints.
#[derive(Debug, Deserialize)]
struct WrkSummary {
    requests: f64,
    bytes: f64,
    /// Responses with a status of 400 or more.
    rejected: f64,
    /// Connection errors and timeouts.
    failed: f64,
    /// Responses that were checked, and were neither the origin's response nor the expected rejection.
    unexpected: f64,
}

impl LoadGenerator {
    pub fn new(workload: Workload, server: SocketAddr, origin: &Origin) -> anyhow::Result<Self> {
        let client_headers_file = NamedTempFile::new()?;
        std::fs::write(&client_headers_file, workload.format_client_headers(origin))?;
        Ok(Self { workload, server, client_headers_file, checked_size: None })
    }

    /// Checks every response body. That makes `wrk` slower than the proxy, so this run is not timed.
    pub fn warm_up(&mut self) -> anyhow::Result<()> {
        self.send_requests(self.workload.get_run_seconds() / 2, true).map(drop)
    }

    /// Returns the number of responses. It checks the rejection count, and that the mean response size
    /// matches the warm-up's.
    pub fn run(&mut self) -> anyhow::Result<f64> {
        self.send_requests(self.workload.get_run_seconds(), false)
    }

    fn send_requests(&mut self, seconds: u32, is_warm_up: bool) -> anyhow::Result<f64> {
        match self.workload {
            Workload::Tunnels => {
                super::tunnel::exchange_messages(self.server, Duration::from_secs(seconds.into()))
                    .map(to_f64)
            }
            Workload::Http2 => self.run_h2load(seconds, "-m8", ""),
            Workload::Grpc => self.run_h2load(
                seconds,
                "-m8 -Hcontent-type:application/grpc -Hte:trailers -d/dev/stdin",
                MESSAGE,
            ),
            Workload::ApiCalls => {
                self.run_h2load(seconds, "--h1 -d/dev/stdin", r#"{"key": "alice"}"#)
            }
            _ => self.run_wrk(seconds, is_warm_up),
        }
    }

    fn build_command(&self, program: &str) -> Command {
        let mut command = Command::new("taskset");
        command.args(["--cpu-list", LOAD_CORE, program]);
        command.arg(format!("-c{}", self.workload.get_connection_count()));
        command.arg(format!("http://{}{}", self.server, self.workload.get_path()));
        command
    }

    fn run_wrk(&mut self, seconds: u32, is_warm_up: bool) -> anyhow::Result<f64> {
        let mut command = self.build_command("wrk");
        let expected = self.workload.get_expected_response();
        command.args(["-t1", "--timeout=10s", &format!("-d{seconds}s"), "--script"]);
        command
            .arg(get_repository_path("tests/bench/config/wrk_requests.lua"))
            .arg(self.client_headers_file.path());
        if is_warm_up {
            // The warm-up uses the last tenth of the file, so that the timed run's keys are cold.
            let body_text = expected.body_text.unwrap_or(super::server::BODY);
            command.args([
                "0.9",
                body_text,
                &expected.body_repeats.to_string(),
                &expected.status.to_string(),
            ]);
        }
        let report = run_command(&mut command, "").expect_success();
        let summary: WrkSummary = serde_json::from_str(report.lines().last().unwrap_or_default())?;
        let admitted = summary.requests - summary.rejected;
        let is_count_expected = match self.workload {
            Workload::Flood => EXPECTED_ADMITTED.contains(&admitted),
            Workload::SoldOut => admitted <= *EXPECTED_ADMITTED.end(),
            _ => summary.rejected == 0.0,
        };
        let size = summary.bytes / summary.requests;
        let is_size_expected =
            (0.9..1.1).contains(&(size / *self.checked_size.get_or_insert(size)));
        ensure!(
            is_count_expected && is_size_expected && summary.failed + summary.unexpected == 0.0,
            "unexpected responses: {summary:?}"
        );
        Ok(summary.requests)
    }

    /// A failed gRPC call also has status 200, but no message, so the byte count is checked too.
    fn run_h2load(&self, seconds: u32, flags: &str, body: &str) -> anyhow::Result<f64> {
        let mut command = self.build_command("h2load");
        command.args(["-Hx-user:alice", &format!("-D{seconds}")]).args(flags.split(' '));
        let report = run_command(&mut command, body).expect_success();
        let data = report.rsplit_once('(').context("the h2load report has no traffic line")?.1;
        let response_count = parse_number_after("done, ", &report)?;
        let bytes = parse_number_after("", data)?;
        ensure!(
            report.contains(" 0 failed, 0 errored")
                && report.contains(" 0 3xx, 0 4xx, 0 5xx")
                && bytes >= response_count * self.get_body_length()
                && response_count > 0.0,
            "unexpected responses:\n{report}"
        );
        Ok(response_count)
    }

    fn get_body_length(&self) -> f64 {
        let expected = self.workload.get_expected_response();
        to_f64((expected.body_text.map_or(0, str::len) * expected.body_repeats) as u64)
    }
}

pub fn parse_number_after(label: &str, text: &str) -> anyhow::Result<f64> {
    let remainder = text.split_once(label).with_context(|| format!("no {label:?} in {text}"))?.1;
    Ok(remainder
        .trim_start()
        .split(|c: char| !c.is_ascii_digit())
        .next()
        .unwrap_or_default()
        .parse()?)
}
