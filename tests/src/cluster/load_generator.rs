//! Sends requests from inside the cluster with `shop visit`, and counts the responses.

use std::collections::{BTreeMap, BTreeSet};
use std::process::{Child, Command, Stdio};

use super::Namespace;
use crate::wait_until;

/// The output of `shop visit`: for each field (`status`, `version` or `pod`), the number of
/// responses with each value.
#[derive(Debug, Default)]
pub struct ResponseCounts(BTreeMap<String, BTreeMap<String, u32>>);

/// Constant load from the pod `visitor`, half on new connections and half on keep-alive ones.
pub struct ClusterLoadGenerator(Vec<Child>);

impl Namespace {
    /// Runs `shop visit` with `arguments` in the pod `visitor`.
    pub fn send_requests(&self, arguments: &str) -> ResponseCounts {
        let output = self.run_kubectl(&format!("exec visitor -- shop visit {arguments}"));
        eprint!("{}", output.stderr);
        ResponseCounts::parse(&output.expect_success())
    }

    /// Waits until responses to `url` come from exactly `pod_count` different pods.
    #[track_caller]
    pub fn wait_until_served(&self, url: &str, pod_count: usize) {
        self.wait_for_jsonpath("pod/visitor", "{.status.phase}", "Running");
        wait_until(
            || self.send_requests(&format!("{url} -n 40")),
            |counts| counts.count_distinct("pod") == pod_count,
        );
    }

    /// Starts sending 200 `POST` requests a second to `url`.
    pub fn start_load(&self, url: &str) -> ClusterLoadGenerator {
        let spawn_client = |keep_alive_flag: &str| {
            let arguments = format!(
                "exec -n {} --stdin visitor -- shop visit {url} -X POST -c 16 --steady 100{keep_alive_flag}",
                self.name
            );
            Command::new("kubectl")
                .args(arguments.split(' '))
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()
                .unwrap()
        };
        ClusterLoadGenerator(["", " --keep-alive"].map(spawn_client).into())
    }

    /// Runs `scenario` under the same load as [`Self::start_load`]. The load comes from a separate
    /// pod and not through `kubectl exec`, so it continues while the API server is down.
    pub fn run_with_detached_load(&self, url: &str, scenario: impl FnOnce()) -> ResponseCounts {
        let clients = [("new-connections", ""), ("keep-alive", ", --keep-alive")];
        let containers = clients.map(|(name, flag)| {
            format!("{{name: {name}, image: 'sluice-shop:0.1.0', stdin: true, stdinOnce: true, command: [shop, visit, '{url}', -X, POST, -c, '16', --steady, '100'{flag}]}}")
        });
        let spec = format!("restartPolicy: Never, containers: [{}]", containers.join(", "));
        let manifest = format!(
            "---\n{{apiVersion: v1, kind: Pod, metadata: {{name: load}}, spec: {{{spec}}}}}"
        );
        self.apply_manifests(&manifest).expect_success();
        self.wait_for_jsonpath("pod/load", "{.status.containerStatuses[*].ready}", "true true");
        scenario();
        // `shop visit` stops when its standard input closes, which the end of an attach causes.
        for (name, _) in clients {
            wait_until(
                || self.run_kubectl(&format!("attach load --stdin --container {name}")),
                |output| output.is_success,
            );
        }
        self.wait_for_jsonpath("pod/load", "{.status.phase}", "Succeeded");
        let log = self.run_kubectl("logs load --all-containers").expect_success();
        eprint!("{log}");
        ResponseCounts::parse(&log)
    }
}

impl ClusterLoadGenerator {
    /// Stops the load, and returns the counts of all responses.
    pub fn stop(self) -> ResponseCounts {
        let mut stdout = Vec::new();
        for child in self.0 {
            let output = child.wait_with_output().unwrap();
            assert!(output.status.success(), "the load generator ended with {}", output.status);
            stdout.extend(output.stdout);
        }
        ResponseCounts::parse(str::from_utf8(&stdout).unwrap())
    }

    /// Stops the load, and asserts that every request received status 200.
    #[track_caller]
    pub fn stop_and_assert_no_errors(self) -> ResponseCounts {
        let counts = self.stop();
        assert!(
            counts.get_count("status", "200") > 0 && counts.count_distinct("status") == 1,
            "{counts:?}"
        );
        counts
    }
}

impl ResponseCounts {
    /// Sums lines of the form `status 200=20 429=40`.
    fn parse(output: &str) -> Self {
        let mut counts = Self::default();
        for (field, pairs) in output.lines().filter_map(|line| line.split_once(' ')) {
            for (value, count) in pairs.split(' ').filter_map(|pair| pair.split_once('=')) {
                let field_counts = counts.0.entry(field.to_owned()).or_default();
                *field_counts.entry(value.to_owned()).or_default() +=
                    count.parse::<u32>().unwrap_or(0);
            }
        }
        counts
    }

    /// Returns the distinct values of `field`.
    pub fn get_values(&self, field: &str) -> BTreeSet<String> {
        self.0.get(field).into_iter().flat_map(BTreeMap::keys).cloned().collect()
    }

    /// Formats the counts of `field`, as in `200=20 429=40`.
    pub fn format_counts(&self, field: &str) -> String {
        let counts = self.0.get(field).into_iter().flatten();
        counts.map(|(value, count)| format!("{value}={count}")).collect::<Vec<_>>().join(" ")
    }

    /// Returns the number of responses in which `field` had `value`.
    pub fn get_count(&self, field: &str, value: &str) -> u32 {
        self.0.get(field).and_then(|counts| counts.get(value)).copied().unwrap_or(0)
    }

    /// Counts the distinct values of `field`.
    pub fn count_distinct(&self, field: &str) -> usize {
        self.0.get(field).map_or(0, BTreeMap::len)
    }
}
