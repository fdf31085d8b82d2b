//! `sluice lock run`: runs a command only while a lock is held.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};
use std::time::Duration;

use futures_util::{Stream, StreamExt, TryStreamExt};
use http::StatusCode;
use http_body_util::BodyDataStream;
use hyper::body::Incoming;
use rustix::process::Signal;
use sluice_crds::Access;
use sluice_protocol::api::endpoints::{HOLD_LOCK, RELEASE_LEASE};
use sluice_protocol::api::{AcquireLockRequest, KeyParam, LeaseResponse, NoBody};
use tokio::signal::unix::{self, SignalKind};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::io::StreamReader;

use super::LockCommandError;
use super::child_process::ChildProcess;
use crate::api_client::{ApiClientError, SidecarClient};
use crate::commands::CommandError;

/// `EX_TEMPFAIL` in sysexits.h.
const EXIT_LOCK_BUSY: u8 = 75;
/// `EX_PROTOCOL` in sysexits.h.
const EXIT_LOCK_LOST: u8 = 76;
/// The exit status of a shell for a command that it cannot find.
const EXIT_SPAWN_FAILED: u8 = 127;

/// The time for which a missing quorum is retried. A Job's pod may be the first client of nodes
/// that have restarted, and such nodes do not vote until `maxTTL` has passed.
const QUORUM_TIMEOUT: Duration = Duration::from_secs(60);
const QUORUM_RETRY_DELAY: Duration = Duration::from_millis(500);
const RELEASE_TIMEOUT: Duration = Duration::from_secs(5);

/// The lock to acquire, and the command to run under it.
#[derive(clap::Args)]
pub(in crate::commands) struct LockRunArgs {
    /// The name of a DistributedLock that selects this pod.
    resource: String,
    /// The key of the lock.
    key: String,
    /// The maximum time to wait for the lock.
    #[arg(long, default_value = "0s")]
    wait: sluice_crds::Duration,
    /// The duration of the lease, which is renewed while the command runs. The default is the resource's ttl.
    #[arg(long)]
    ttl: Option<sluice_crds::Duration>,
    /// Acquire a ReadWrite lock for reading, shared with other readers.
    #[arg(long)]
    read: bool,
    /// The URL of the sidecar's API. Injected pods have SLUICE_URL set.
    #[arg(long, env = "SLUICE_URL", default_value = "http://127.0.0.1:7580")]
    url: String,
    /// The command to run. It receives the fencing token in SLUICE_FENCING_TOKEN, and a semaphore's slot in SLUICE_LOCK_SLOT.
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

/// The deadlines that follow from the most recent lease event.
struct LeaseDeadlines {
    /// The time at which the command is sent `SIGTERM`. A renewal is due after a third of the
    /// validity. If none arrives, the command has the last quarter in which to stop.
    terminate_at: Instant,
    expires_at: Instant,
}

/// The signals that are forwarded to the command.
struct ForwardedSignals {
    terminate: unix::Signal,
    interrupt: unix::Signal,
    hangup: unix::Signal,
}

/// The event that ended the supervision of the command.
enum SupervisionResult {
    Exited(ExitStatus),
    /// The lease is no longer renewed, and the command is still running.
    RenewalStopped,
}

pub(super) async fn run_under_lock(arguments: &LockRunArgs) -> Result<ExitCode, CommandError> {
    let sidecar = SidecarClient::Direct { base_url: arguments.url.clone() };
    let Some(response_body) = hold_lock(&sidecar, arguments).await? else {
        eprintln!("sluice: the lock is held by another client; the command was not run");
        return Ok(EXIT_LOCK_BUSY.into());
    };
    let mut lease_events = decode_lease_events(response_body);
    let lease = lease_events.next().await.flatten().ok_or(LockCommandError::MissingLease)?;

    // The handlers are installed first, so that no signal can end this process and orphan the command.
    let mut signals = ForwardedSignals::new().map_err(LockCommandError::InstallSignalHandler)?;
    let mut child = match ChildProcess::spawn(&arguments.command, build_environment(&lease)) {
        Ok(child) => child,
        Err(error) => {
            eprintln!("sluice: cannot run {}: {error}", arguments.command[0].display());
            release_lease(&sidecar, &lease).await;
            return Ok(EXIT_SPAWN_FAILED.into());
        }
    };
    let mut deadlines = LeaseDeadlines::new(&lease);
    let result = supervise_child(&mut child, &mut lease_events, &mut signals, &mut deadlines).await;
    match result.map_err(LockCommandError::WaitForChild)? {
        SupervisionResult::Exited(status) => {
            let was_valid = Instant::now() < deadlines.expires_at;
            if release_lease(&sidecar, &lease).await == Some(StatusCode::GONE) || !was_valid {
                eprintln!("sluice: the lock was lost before the command ended");
                return Ok(EXIT_LOCK_LOST.into());
            }
            Ok(to_exit_code(status))
        }
        SupervisionResult::RenewalStopped => {
            eprintln!(
                "sluice: stopping the command: the lease was revoked or reached maxHold, or the sidecar or the quorum is unavailable"
            );
            stop_child(&mut child, deadlines.expires_at)
                .await
                .map_err(LockCommandError::WaitForChild)?;
            release_lease(&sidecar, &lease).await;
            Ok(EXIT_LOCK_LOST.into())
        }
    }
}

/// Acquires the lock and returns the body that streams its events, or `None` if the lock is busy.
async fn hold_lock(
    sidecar: &SidecarClient,
    arguments: &LockRunArgs,
) -> Result<Option<Incoming>, ApiClientError> {
    let request = AcquireLockRequest {
        key: Some(KeyParam::Single(arguments.key.clone())),
        access: if arguments.read { Access::Read } else { Access::Write },
        ttl: arguments.ttl,
        wait: Some(arguments.wait),
        ..AcquireLockRequest::default()
    };
    let started_at = Instant::now();
    loop {
        let response = sidecar.send_request(&HOLD_LOCK, &[&arguments.resource], &request).await?;
        match response.status() {
            StatusCode::OK => return Ok(Some(response.into_body())),
            StatusCode::CONFLICT => return Ok(None),
            StatusCode::SERVICE_UNAVAILABLE if started_at.elapsed() < QUORUM_TIMEOUT => {
                sleep(QUORUM_RETRY_DELAY).await;
            }
            _ => return response.read_bytes().await.map(|_| None),
        }
    }
}

/// Decodes each line of `body`. An item is `None` if its line cannot be read or decoded.
fn decode_lease_events(body: Incoming) -> impl Stream<Item = Option<LeaseResponse>> + Unpin {
    let reader = StreamReader::new(BodyDataStream::new(body).map_err(io::Error::other));
    FramedRead::new(reader, LinesCodec::new()).map(|line| serde_json::from_str(&line.ok()?).ok())
}

fn build_environment(lease: &LeaseResponse) -> Vec<(&'static str, String)> {
    let mut environment = vec![("SLUICE_FENCING_TOKEN", lease.token.to_string())];
    if let Some(slot) = lease.slot {
        environment.push(("SLUICE_LOCK_SLOT", slot.to_string()));
    }
    environment
}

/// Forwards signals and updates `deadlines` until the command exits or the renewals stop.
async fn supervise_child(
    child: &mut ChildProcess,
    lease_events: &mut (impl Stream<Item = Option<LeaseResponse>> + Unpin),
    signals: &mut ForwardedSignals,
    deadlines: &mut LeaseDeadlines,
) -> io::Result<SupervisionResult> {
    loop {
        tokio::select! {
            biased;
            event = lease_events.next() => match event.flatten() {
                Some(lease) => *deadlines = LeaseDeadlines::new(&lease),
                None => return Ok(SupervisionResult::RenewalStopped),
            },
            status = child.wait_for_exit() => return Ok(SupervisionResult::Exited(status?)),
            () = sleep_until(deadlines.terminate_at) => return Ok(SupervisionResult::RenewalStopped),
            signal = signals.receive_signal() => child.send_signal(signal),
        }
    }
}

/// Sends `SIGTERM`, and then `SIGKILL` if the command has not exited by `deadline`.
async fn stop_child(child: &mut ChildProcess, deadline: Instant) -> io::Result<()> {
    child.send_signal(Signal::TERM);
    if timeout_at(deadline, child.wait_for_exit()).await.is_err() {
        child.send_signal(Signal::KILL);
        child.wait_for_exit().await?;
    }
    Ok(())
}

/// Returns the response's status, or `None` if there was no response. The lease then expires.
async fn release_lease(sidecar: &SidecarClient, lease: &LeaseResponse) -> Option<StatusCode> {
    let path_arguments = [lease.lease_id.as_str()];
    let request = sidecar.send_request(&RELEASE_LEASE, &path_arguments, &NoBody);
    let response = timeout(RELEASE_TIMEOUT, request).await.ok()?.ok()?;
    Some(response.status())
}

/// Converts `status` as a shell does: a process that a signal ended has 128 plus its number.
fn to_exit_code(status: ExitStatus) -> ExitCode {
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    code.and_then(|code| u8::try_from(code).ok()).unwrap_or(1).into()
}

impl LeaseDeadlines {
    fn new(lease: &LeaseResponse) -> Self {
        let now = Instant::now();
        let validity = Duration::from_millis(lease.valid_for_ms);
        Self { terminate_at: now + validity * 3 / 4, expires_at: now + validity }
    }
}

impl ForwardedSignals {
    fn new() -> io::Result<Self> {
        Ok(Self {
            terminate: unix::signal(SignalKind::terminate())?,
            interrupt: unix::signal(SignalKind::interrupt())?,
            hangup: unix::signal(SignalKind::hangup())?,
        })
    }

    async fn receive_signal(&mut self) -> Signal {
        tokio::select! {
            biased;
            _ = self.terminate.recv() => Signal::TERM,
            _ = self.interrupt.recv() => Signal::INT,
            _ = self.hangup.recv() => Signal::HUP,
        }
    }
}
