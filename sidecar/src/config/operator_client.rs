//! Receives the policy from the operator's stream, and sends reports on it.
//!
//! The data path never waits for the operator. The active policy stays through an outage, and a copy
//! in the pod's memory-backed volume restores it after a restart.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use futures_util::{SinkExt, StreamExt};
use rustls::pki_types::ServerName;
use sluice_protocol::codec::{JsonLinesCodec, UndecodableLine};
use sluice_protocol::pod_config::{OperatorEndpoint, STATE_DIRECTORY, TOKEN_DIRECTORY};
use sluice_protocol::stream::{
    HEARTBEAT_INTERVAL, HEARTBEAT_TIMEOUT, MAX_SNAPSHOT_BYTES, OperatorMessage, Report,
    SecretString, SidecarMessage, Snapshot,
};
use sluice_runtime::{Backoff, tls};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_util::codec::Framed;

use super::Applier;
use super::metrics::METRICS;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const MIN_RECONNECT_DELAY: Duration = Duration::from_millis(100);
const MAX_RECONNECT_DELAY: Duration = Duration::from_secs(3);
/// The longest delay before a change in the health of a Redis server is reported.
const HEALTH_POLL_INTERVAL: Duration = Duration::from_millis(250);
/// The longest delay before a failed request is reported, during a release.
const RELEASE_POLL_INTERVAL: Duration = Duration::from_millis(100);
const SAVED_SNAPSHOT_FILE_NAME: &str = "policy.json";

type FramedStream = Framed<TlsStream<TcpStream>, JsonLinesCodec<OperatorMessage>>;

/// The sidecar's end of the policy stream.
pub struct OperatorClient {
    endpoint: OperatorEndpoint,
    applier: Applier,
    run_directory: PathBuf,
    /// The upper bound of the random delay before a reconnect, which the operator sets.
    reconnect_jitter_ms: u32,
    /// Whether a snapshot from the current stream has been applied.
    is_connected: bool,
}

/// The last report that was sent on the current stream.
struct SentReport {
    report: Report,
    sent_at: Instant,
}

impl OperatorClient {
    pub fn new(endpoint: OperatorEndpoint, applier: Applier, run_directory: PathBuf) -> Self {
        Self { endpoint, applier, run_directory, reconnect_jitter_ms: 0, is_connected: false }
    }

    /// Restores the saved policy, and then keeps a stream open. It never returns.
    pub async fn run_reconnect_loop(mut self) {
        self.restore_snapshot().await;
        let mut backoff = Backoff::exponential(MIN_RECONNECT_DELAY, MAX_RECONNECT_DELAY);
        loop {
            let Err(error) = self.run_stream().await;
            tracing::warn!(error = format!("{error:#}"), "the policy stream failed; reconnecting");
            if self.is_connected {
                self.set_connected(false);
                backoff.reset();
                let jitter_ms = fastrand::u32(..=self.reconnect_jitter_ms);
                sleep(Duration::from_millis(jitter_ms.into())).await;
            }
            backoff.wait().await;
        }
    }

    fn set_connected(&mut self, is_connected: bool) {
        self.is_connected = is_connected;
        METRICS.operator_connected.set(is_connected.into());
    }

    /// Connects, and exchanges messages until an error occurs.
    async fn run_stream(&mut self) -> anyhow::Result<Infallible> {
        let mut stream =
            timeout(CONNECT_TIMEOUT, self.open_stream()).await.with_context(|| {
                format!("cannot connect to the operator within {CONNECT_TIMEOUT:?}")
            })??;
        let mut last_received_at = Instant::now();
        let mut last_report: Option<SentReport> = None;
        loop {
            let poll_interval = if self.applier.get_active_release().is_some() {
                RELEASE_POLL_INTERVAL
            } else {
                HEALTH_POLL_INTERVAL
            };
            if let Ok(item) = timeout(poll_interval, stream.next()).await {
                last_received_at = Instant::now();
                let message = item.context("the operator closed the stream")??;
                self.handle_message(message).await?;
            }
            if last_received_at.elapsed() > HEARTBEAT_TIMEOUT {
                bail!("the operator sent no message for {HEARTBEAT_TIMEOUT:?}");
            }
            if let Some(outcomes) =
                self.applier.get_active_release().and_then(|router| router.take_outcomes())
            {
                send_message(&mut stream, &SidecarMessage::Outcomes(outcomes.into())).await?;
            }
            let report = self.applier.build_report();
            let is_report_due = last_report.as_ref().is_none_or(|last_report| {
                last_report.sent_at.elapsed() >= HEARTBEAT_INTERVAL || last_report.report != report
            });
            if is_report_due {
                send_message(&mut stream, &SidecarMessage::Report(report.clone())).await?;
                last_report = Some(SentReport { report, sent_at: Instant::now() });
            }
        }
    }

    async fn open_stream(&self) -> anyhow::Result<FramedStream> {
        let OperatorEndpoint { host, port, ca_bundle } = &self.endpoint;
        let ca_bundle = self.applier.defaults().ca_bundle.as_ref().unwrap_or(ca_bundle);
        let tls_config = tls::build_client_config(Some(ca_bundle.as_bytes()))?;
        let tcp_stream =
            TcpStream::connect((host.as_str(), *port)).await.with_context(|| host.clone())?;
        tcp_stream.set_nodelay(true)?;
        let server_name = ServerName::try_from(host.clone())?;
        let tls_stream =
            TlsConnector::from(Arc::new(tls_config)).connect(server_name, tcp_stream).await?;
        let mut stream = Framed::new(tls_stream, JsonLinesCodec::new(MAX_SNAPSHOT_BYTES));
        // The token is read for each connection, because the kubelet rotates it.
        let token_path = self.run_directory.join(TOKEN_DIRECTORY).join("token");
        let token = SecretString(tokio::fs::read_to_string(token_path).await?);
        send_message(&mut stream, &SidecarMessage::Hello { token }).await?;
        Ok(stream)
    }

    async fn handle_message(
        &mut self,
        message: Result<OperatorMessage, UndecodableLine>,
    ) -> anyhow::Result<()> {
        match message {
            Ok(OperatorMessage::Snapshot(snapshot)) => self.handle_snapshot(*snapshot).await?,
            Ok(OperatorMessage::Heartbeat { reconnect_jitter_ms }) => {
                self.reconnect_jitter_ms = reconnect_jitter_ms;
            }
            Ok(OperatorMessage::Rejected(reason)) => {
                bail!("the operator rejected the connection: {reason}");
            }
            // The active policy stays, and the report keeps naming its revision.
            Err(UndecodableLine) => {
                METRICS.rejected_policies.inc();
                tracing::warn!(
                    "skipping a line that this version cannot decode; restart the pod to upgrade it"
                );
            }
        }
        Ok(())
    }

    async fn handle_snapshot(&mut self, snapshot: Snapshot) -> anyhow::Result<()> {
        if self.applier.is_stale(&snapshot) {
            METRICS.rejected_policies.inc();
            bail!("the operator sent a snapshot that is older than the active policy");
        }
        self.applier.apply_snapshot(snapshot).await;
        self.set_connected(true);
        if let Err(error) = self.save_snapshot().await {
            tracing::warn!(%error, "cannot save the policy for a restart");
        }
        Ok(())
    }

    async fn save_snapshot(&self) -> std::io::Result<()> {
        let path = self.get_saved_snapshot_path();
        let temporary_path = path.with_file_name("draft.json");
        let content = serde_json::to_vec(&self.applier.get_applied_snapshot())?;
        tokio::fs::write(&temporary_path, content).await?;
        tokio::fs::rename(temporary_path, path).await
    }

    async fn restore_snapshot(&mut self) {
        let Ok(content) = tokio::fs::read(self.get_saved_snapshot_path()).await else { return };
        match serde_json::from_slice(&content) {
            Ok(snapshot) => self.applier.apply_snapshot(snapshot).await,
            Err(error) => tracing::warn!(%error, "cannot read the saved policy"),
        }
    }

    fn get_saved_snapshot_path(&self) -> PathBuf {
        self.run_directory.join(STATE_DIRECTORY).join(SAVED_SNAPSHOT_FILE_NAME)
    }
}

async fn send_message(stream: &mut FramedStream, message: &SidecarMessage) -> anyhow::Result<()> {
    timeout(HEARTBEAT_TIMEOUT, stream.send(message))
        .await
        .with_context(|| format!("cannot write to the operator within {HEARTBEAT_TIMEOUT:?}"))??;
    Ok(())
}
