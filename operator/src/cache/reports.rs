//! The latest report of each sidecar in one namespace. A report expires when its sidecar stops sending
//! heartbeats, so a disconnected pod no longer counts as running its policy.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sluice_analysis::OutcomeBatch;
use sluice_protocol::stream::{HEARTBEAT_TIMEOUT, Report};
use tokio::sync::watch;

const EXPIRY_INTERVAL: Duration = Duration::from_secs(5);

/// Reports by pod uid.
pub type ReportsByPod = HashMap<String, Arc<Report>>;

/// A batch of canary request outcomes, and the pod that sent it.
pub struct PodOutcomeBatch {
    pub pod_uid: String,
    pub batch: Box<OutcomeBatch>,
}

/// The unexpired reports of one namespace.
#[derive(Default)]
pub struct ReportStore {
    /// A heartbeat that repeats the last report does not wake subscribers.
    reports: watch::Sender<ReportsByPod>,
    received_at: Mutex<HashMap<String, Instant>>,
}

impl ReportStore {
    pub fn subscribe(&self) -> watch::Receiver<ReportsByPod> {
        self.reports.subscribe()
    }

    pub fn get(&self, pod_uid: &str) -> Option<Arc<Report>> {
        self.reports.borrow().get(pod_uid).cloned()
    }

    pub fn insert(&self, pod_uid: &str, report: Report, now: Instant) {
        self.received_at.lock().insert(pod_uid.to_owned(), now);
        let report = Arc::new(report);
        self.reports.send_if_modified(|reports| {
            let previous = reports.insert(pod_uid.to_owned(), report.clone());
            previous != Some(report)
        });
    }

    /// Removes expired reports, including those of deleted pods, until the future is dropped.
    pub async fn run_expiry(self: Arc<Self>) {
        loop {
            tokio::time::sleep(EXPIRY_INTERVAL).await;
            self.remove_expired(Instant::now());
        }
    }

    fn remove_expired(&self, now: Instant) {
        let mut received_at = self.received_at.lock();
        for (pod_uid, _) in received_at.extract_if(|_, time| now > *time + HEARTBEAT_TIMEOUT) {
            self.reports.send_modify(|reports| {
                reports.remove(&pod_uid);
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_expires_unless_a_heartbeat_repeats_it() {
        let store = ReportStore::default();
        let start = Instant::now();
        for pod_uid in ["connected", "disconnected"] {
            store.insert(pod_uid, Report::default(), start);
        }
        let subscriber = store.subscribe();
        store.insert("connected", Report::default(), start + HEARTBEAT_TIMEOUT);
        store.remove_expired(start + HEARTBEAT_TIMEOUT);
        assert!(!subscriber.has_changed().unwrap());
        store.remove_expired(start + HEARTBEAT_TIMEOUT + EXPIRY_INTERVAL);
        assert!(subscriber.has_changed().unwrap());
        assert_eq!(subscriber.borrow().keys().collect::<Vec<_>>(), ["connected"]);
    }
}
