//! Processes, Redis servers, mock upstreams and property test settings for unit tests.
//!
//! This crate depends on no product crate and no Kubernetes client, so that `cargo test -p CRATE`
//! builds little besides `CRATE`. The feature `redis` adds `RedisServer`, and the feature `http`
//! adds `MockUpstream` and `RUNTIME`.

pub mod fixture;
#[cfg(feature = "http")]
mod mock_upstream;
mod network;
mod process;
#[cfg(feature = "redis")]
mod redis_server;
mod repository;

use std::collections::BTreeMap;
use std::fmt::{Debug, Display};
use std::time::{Duration, Instant};

#[cfg(feature = "http")]
pub use mock_upstream::{MockBody, MockUpstream, RUNTIME, build_body, read_head};
pub use network::{allocate_address, raise_open_file_limit};
pub use process::{CommandOutput, Process, run_command};
use proptest::test_runner::{Config, RngSeed};
#[cfg(feature = "redis")]
pub use redis_server::RedisServer;
pub use repository::{get_repository_path, read_code_blocks};

const WAIT_TIMEOUT: Duration = Duration::from_secs(120);
const INITIAL_POLL_INTERVAL: Duration = Duration::from_millis(5);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(250);
const MAX_THREAD_COUNT: usize = 16;

/// Builds the settings of a property test that runs the same `case_count` cases on every run.
pub fn build_proptest_config(case_count: u32) -> Config {
    Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::with_cases(case_count)
    }
}

/// Calls `poll` until its result satisfies `predicate`, and returns that result. Panics with the
/// last result after 120 s.
#[track_caller]
pub fn wait_until<T: Debug>(mut poll: impl FnMut() -> T, predicate: impl Fn(&T) -> bool) -> T {
    let started_at = Instant::now();
    let mut interval = INITIAL_POLL_INTERVAL;
    loop {
        let value = poll();
        if predicate(&value) {
            return value;
        }
        assert!(
            started_at.elapsed() < WAIT_TIMEOUT,
            "the condition was not met within {WAIT_TIMEOUT:?}; the last value was {value:?}"
        );
        std::thread::sleep(interval);
        interval = (interval * 2).min(MAX_POLL_INTERVAL);
    }
}

/// Calls `task` with each index below `task_count`, on up to 16 threads. The results are unordered.
pub fn run_concurrently<T: Send>(task_count: usize, task: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let task = &task;
    std::thread::scope(|scope| {
        let spawn_thread = |first_index| {
            let indexes = (first_index..task_count).step_by(MAX_THREAD_COUNT);
            scope.spawn(move || indexes.map(task).collect::<Vec<_>>())
        };
        let threads: Vec<_> = (0..task_count.min(MAX_THREAD_COUNT)).map(spawn_thread).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    })
}

/// Counts the occurrences of each value, and formats them in ascending order: `200=20 429=40`.
pub fn count_values<T: Ord + Display>(values: impl IntoIterator<Item = T>) -> String {
    let mut counts = BTreeMap::<T, usize>::new();
    for value in values {
        *counts.entry(value).or_default() += 1;
    }
    counts.iter().map(|(value, count)| format!("{value}={count}")).collect::<Vec<_>>().join(" ")
}
