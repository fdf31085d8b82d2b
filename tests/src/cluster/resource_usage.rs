//! Measures processes in pods through the host's `/proc`.

use std::path::Path;

use super::Namespace;

/// The memory and file descriptors that one process uses.
#[derive(Clone, Copy, Debug)]
pub struct ResourceUsage {
    /// The resident memory in MiB.
    pub resident_mib: f64,
    /// The number of open file descriptors.
    pub descriptor_count: usize,
}

impl Namespace {
    /// Measures the process named `program` in each of `pods`.
    pub fn measure_usage(&self, pods: &str, program: &str) -> Vec<ResourceUsage> {
        let process_directories: Vec<_> = std::fs::read_dir("/proc")
            .unwrap()
            .map(|entry| entry.unwrap().path())
            .filter(|directory| read_process_file(directory, "comm").trim() == program)
            .collect();
        let measure_pod = |pod_uid: &str| {
            let directory = process_directories.iter().find(|directory| {
                read_process_file(directory, "cgroup").replace('_', "-").contains(pod_uid)
            })?;
            let status = read_process_file(directory, "status");
            let resident_kib: f64 =
                status.split_once("VmRSS:")?.1.split_whitespace().next()?.parse().ok()?;
            Some(ResourceUsage {
                resident_mib: resident_kib / 1024.0,
                descriptor_count: std::fs::read_dir(directory.join("fd")).ok()?.count(),
            })
        };
        let pod_uids = self.get_jsonpath(pods, "{.items[*].metadata.uid}");
        pod_uids.split_whitespace().filter_map(measure_pod).collect()
    }
}

/// Reads the file `name` in a process's `directory`. The result is empty if the process has exited.
fn read_process_file(directory: &Path, name: &str) -> String {
    std::fs::read_to_string(directory.join(name)).unwrap_or_default()
}
