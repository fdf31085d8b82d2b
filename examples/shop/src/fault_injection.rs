//! Injects errors, latency and crashes, to show that a canary release detects them.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

#[derive(clap::Args)]
pub struct FaultInjector {
    /// The status of a request that fails.
    #[arg(long, env = "FAIL_STATUS", default_value = "500")]
    pub fail_status: http::StatusCode,
    /// Fail this percentage of requests.
    #[arg(long, env = "FAIL_PERCENT", default_value_t = 0)]
    fail_percent: u32,
    /// Delay each response by this many milliseconds.
    #[arg(long, env = "DELAY_MS", default_value_t = 0)]
    delay_ms: u64,
    /// Exit on receiving the request with this number, counted from 1.
    #[arg(long, env = "CRASH_AT")]
    crash_at: Option<u32>,
    #[arg(skip)]
    request_count: AtomicU32,
}

impl FaultInjector {
    /// Applies the crash and the delay to one request, and returns whether the request must fail.
    pub async fn inject_faults(&self) -> bool {
        if Some(self.request_count.fetch_add(1, Ordering::Relaxed) + 1) == self.crash_at {
            std::process::exit(1);
        }
        if self.delay_ms > 0 {
            tokio::time::sleep(Duration::from_millis(self.delay_ms)).await;
        }
        fastrand::u32(..100) < self.fail_percent
    }
}
