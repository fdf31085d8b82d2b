//! Election, through a Kubernetes Lease, of the one replica that makes decisions and writes them.
//!
//! The Lease is acquired by compare-and-swap, and its expiry is measured on the observer's monotonic
//! clock. Two leaders can still overlap briefly, so every decision is also a compare-and-swap.

use std::net::IpAddr;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::Api;
use kube::api::PostParams;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::call_with_timeout;

const LEASE_DURATION_SECONDS: u8 = 10;
const RENEW_INTERVAL: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const CALL_TIMEOUT: Duration = Duration::from_secs(2);
/// A leader that has not renewed for this long steps down. With one more attempt and its timeout, this
/// is still within [`LEASE_DURATION_SECONDS`].
const RENEW_DEADLINE: Duration = Duration::from_secs(6);

/// This replica's view of the election.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeaderState {
    Unknown,
    Leader,
    Follower { leader_ip: IpAddr },
}

/// One replica's participation in the election.
pub struct LeaderElection {
    api: Api<Lease>,
    lease_name: String,
    /// The pod's name and IP address. A container that restarts continues as the same holder.
    holder_identity: String,
    state: watch::Sender<LeaderState>,
}

/// The Lease's latest resource version, and when this replica first read it.
struct ObservedLease {
    resource_version: Option<String>,
    first_seen_at: Instant,
}

impl LeaderElection {
    pub fn new(api: Api<Lease>, lease_name: &str, pod_name: &str, pod_ip: IpAddr) -> Self {
        Self {
            api,
            lease_name: lease_name.to_owned(),
            holder_identity: format!("{pod_name}_{pod_ip}"),
            state: watch::Sender::new(LeaderState::Unknown),
        }
    }

    pub fn subscribe(&self) -> watch::Receiver<LeaderState> {
        self.state.subscribe()
    }

    /// Acquires, renews or polls the Lease, until the future is dropped.
    pub async fn run_election(&self) -> ! {
        let mut observed = ObservedLease { resource_version: None, first_seen_at: Instant::now() };
        let mut last_success_at = Instant::now();
        loop {
            let attempted_at = Instant::now();
            let result =
                call_with_timeout(CALL_TIMEOUT, self.try_acquire_lease(&mut observed)).await;
            let is_renewed = matches!(result, Ok(LeaderState::Leader));
            let previous = *self.state.borrow();
            let current = match result {
                Ok(state) => {
                    last_success_at = attempted_at;
                    state
                }
                Err(error) => {
                    tracing::debug!(%error, "cannot read or write the Lease");
                    let must_step_down = previous == LeaderState::Leader
                        && last_success_at.elapsed() >= RENEW_DEADLINE;
                    if must_step_down { LeaderState::Unknown } else { previous }
                }
            };
            if current != previous {
                tracing::info!(leader = ?current, "the leader has changed");
                self.state.send_replace(current);
            }
            sleep(if is_renewed { RENEW_INTERVAL } else { POLL_INTERVAL }).await;
        }
    }

    async fn try_acquire_lease(&self, observed: &mut ObservedLease) -> kube::Result<LeaderState> {
        let mut lease = self.api.get_opt(&self.lease_name).await?.unwrap_or_default();
        if lease.metadata.resource_version != observed.resource_version {
            observed.resource_version.clone_from(&lease.metadata.resource_version);
            observed.first_seen_at = Instant::now();
        }
        let is_expired =
            observed.first_seen_at.elapsed().as_secs() >= u64::from(LEASE_DURATION_SECONDS);
        let now = MicroTime(Timestamp::now());
        let spec = lease.spec.get_or_insert_default();
        match spec.holder_identity.as_deref() {
            Some(holder) if holder == self.holder_identity => {}
            Some(holder) if !is_expired => return Ok(parse_holder_identity(holder)),
            _ => {
                spec.holder_identity = Some(self.holder_identity.clone());
                spec.acquire_time = Some(now.clone());
            }
        }
        spec.renew_time = Some(now);
        spec.lease_duration_seconds = Some(LEASE_DURATION_SECONDS.into());
        match lease.metadata.name.replace(self.lease_name.clone()) {
            Some(_) => self.api.replace(&self.lease_name, &PostParams::default(), &lease).await?,
            None => self.api.create(&PostParams::default(), &lease).await?,
        };
        Ok(LeaderState::Leader)
    }

    /// Releases the Lease, so that another replica can acquire it at once. If this fails, it expires.
    pub async fn release_lease(&self) {
        self.state.send_replace(LeaderState::Unknown);
        let _ = call_with_timeout(CALL_TIMEOUT, self.clear_holder()).await;
    }

    async fn clear_holder(&self) -> kube::Result<()> {
        let mut lease = self.api.get(&self.lease_name).await?;
        let holder = &mut lease.spec.get_or_insert_default().holder_identity;
        if holder.as_ref() == Some(&self.holder_identity) {
            *holder = None;
            self.api.replace(&self.lease_name, &PostParams::default(), &lease).await?;
        }
        Ok(())
    }
}

/// Returns this replica's state while another replica, `holder`, has the Lease.
fn parse_holder_identity(holder: &str) -> LeaderState {
    match holder.rsplit('_').next().and_then(|ip| ip.parse().ok()) {
        Some(leader_ip) => LeaderState::Follower { leader_ip },
        None => LeaderState::Unknown,
    }
}

/// Resolves when this replica is the leader.
pub async fn wait_for_leadership(state: &mut watch::Receiver<LeaderState>) {
    if state.wait_for(|state| *state == LeaderState::Leader).await.is_err() {
        std::future::pending::<()>().await;
    }
}
