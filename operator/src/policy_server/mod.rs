//! The server of the policy stream. The API server authenticates each client as a pod, which then
//! receives only its own snapshot and can report only for itself.

mod authentication;
mod error;
mod relay;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use authentication::{AuthenticationError, PodIdentity, review_token};
use error::{StreamError, send_with_timeout};
use futures_util::{SinkExt, StreamExt};
use relay::{Relay, receive_relayed_messages};
use sluice_protocol::codec::{JsonLinesCodec, RawLine};
use sluice_protocol::stream::{
    HEARTBEAT_INTERVAL, HEARTBEAT_TIMEOUT, MAX_REPORT_BYTES, OperatorMessage, SidecarMessage,
};
use sluice_runtime::tls::accept_handshake;
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::{Instant, interval_at, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::codec::Framed;

use crate::context::OperatorContext;
use crate::namespace::{NamespaceChannels, NamespaceSupervisor};

const HELLO_TIMEOUT: Duration = Duration::from_secs(10);
/// The limit on concurrent TokenReviews, which protects the API server when many sidecars reconnect.
const MAX_CONCURRENT_REVIEWS: usize = 16;
/// With this jitter, the sidecars of a lost replica reconnect at about 500 per second.
const RECONNECT_JITTER_MS_PER_STREAM: u32 = 2;
const INITIAL_BUFFER_BYTES: usize = 1024;

type FramedStream = Framed<TlsStream<TcpStream>, JsonLinesCodec<SidecarMessage>>;

/// The state that all policy streams of one replica share.
pub struct PolicyServer {
    context: Arc<OperatorContext>,
    namespaces: Arc<NamespaceSupervisor>,
    acceptor: TlsAcceptor,
    relay: Relay,
    review_permits: Semaphore,
    stream_count: AtomicU32,
}

enum AuthenticatedClient {
    Pod { identity: PodIdentity, channels: NamespaceChannels },
    Replica,
}

/// Counts one sidecar's stream as open until it is dropped.
struct OpenStreamGuard<'a>(&'a PolicyServer);

impl<'a> OpenStreamGuard<'a> {
    fn new(server: &'a PolicyServer) -> Self {
        server.stream_count.fetch_add(1, Ordering::Relaxed);
        server.context.metrics.open_streams.inc();
        Self(server)
    }
}

impl Drop for OpenStreamGuard<'_> {
    fn drop(&mut self) {
        self.0.stream_count.fetch_sub(1, Ordering::Relaxed);
        self.0.context.metrics.open_streams.dec();
    }
}

impl PolicyServer {
    /// Creates the server, and starts its relay to the leader.
    pub fn start(
        context: Arc<OperatorContext>,
        namespaces: Arc<NamespaceSupervisor>,
        acceptor: TlsAcceptor,
    ) -> Arc<Self> {
        Arc::new(Self {
            relay: Relay::start(context.clone()),
            context,
            namespaces,
            acceptor,
            review_permits: Semaphore::new(MAX_CONCURRENT_REVIEWS),
            stream_count: AtomicU32::new(0),
        })
    }

    /// Serves one sidecar or one other replica until the connection ends.
    pub async fn serve_connection(self: Arc<Self>, stream: TcpStream) -> Result<(), StreamError> {
        let stream = accept_handshake(&self.acceptor, stream).await?;
        let codec = JsonLinesCodec::new(MAX_REPORT_BYTES);
        let mut stream = Framed::with_capacity(stream, codec, INITIAL_BUFFER_BYTES);
        let result = Box::pin(timeout(HELLO_TIMEOUT, self.authenticate_client(&mut stream))).await;
        match result.map_err(|_| StreamError::AuthenticationTimeout(HELLO_TIMEOUT))? {
            Ok(AuthenticatedClient::Pod { identity, channels }) => {
                let _guard = OpenStreamGuard::new(&self);
                self.serve_sidecar(&mut stream, &identity, channels).await
            }
            Ok(AuthenticatedClient::Replica) => {
                receive_relayed_messages(stream, &self.namespaces).await
            }
            Err(error) => {
                self.context.metrics.rejected_streams.inc();
                send_with_timeout(stream.send(&OperatorMessage::Rejected(error.to_string())))
                    .await?;
                Err(error.into())
            }
        }
    }

    async fn authenticate_client(
        &self,
        stream: &mut FramedStream,
    ) -> Result<AuthenticatedClient, AuthenticationError> {
        let message = stream.next().await.ok_or(AuthenticationError::ClosedBeforeHello)??;
        let Ok(SidecarMessage::Hello { token }) = message else {
            return Err(AuthenticationError::ExpectedHello);
        };
        if self.context.keys.is_relay_token(&token) {
            return Ok(AuthenticatedClient::Replica);
        }
        let _permit = self.review_permits.acquire().await;
        let identity = review_token(self.context.client.clone(), token).await?;
        match self.namespaces.get_channels(&identity.namespace) {
            Some(channels) if channels.has_pod(&identity.uid) => {
                Ok(AuthenticatedClient::Pod { identity, channels })
            }
            _ => Err(AuthenticationError::UnknownPod),
        }
    }

    /// Sends the pod's snapshots and heartbeats, and passes its messages to the namespace and the leader.
    async fn serve_sidecar(
        &self,
        stream: &mut FramedStream,
        pod: &PodIdentity,
        mut channels: NamespaceChannels,
    ) -> Result<(), StreamError> {
        let mut heartbeats = interval_at(Instant::now() + HEARTBEAT_INTERVAL, HEARTBEAT_INTERVAL);
        let mut last_snapshot = None;
        let mut last_received_at = Instant::now();
        let mut relay_connections = self.relay.subscribe_to_connections();
        channels.snapshots.mark_changed();
        loop {
            tokio::select! {
                result = channels.snapshots.changed() => {
                    result.map_err(|_| StreamError::PodDeleted)?;
                    let entry = channels.snapshots.borrow_and_update().get(&pod.uid).cloned();
                    let Some(snapshot) = entry.ok_or(StreamError::PodDeleted)? else { continue };
                    // An equal snapshot also replaces the last one, so that streams keep sharing one copy.
                    let previous = last_snapshot.replace(snapshot.clone());
                    if previous.is_none_or(|previous| previous != snapshot) {
                        send_with_timeout(stream.send(RawLine(&snapshot))).await?;
                    }
                }
                line = stream.next() => {
                    last_received_at = Instant::now();
                    if let Ok(message) = line.ok_or(StreamError::Closed)?? {
                        channels.handle_message(&pod.uid, message.clone());
                        self.relay.send_message(pod, message);
                    } else {
                        tracing::debug!(namespace = pod.namespace, pod = pod.uid, "skipping a line that cannot be decoded");
                    }
                }
                Ok(()) = relay_connections.changed() => {
                    if let Some(report) = channels.reports.get(&pod.uid) {
                        self.relay.send_message(pod, SidecarMessage::Report(Arc::unwrap_or_clone(report)));
                    }
                }
                _ = heartbeats.tick() => {
                    if last_received_at.elapsed() >= HEARTBEAT_TIMEOUT {
                        return Err(StreamError::HeartbeatTimeout);
                    }
                    send_with_timeout(stream.send(&self.build_heartbeat())).await?;
                }
            }
        }
    }

    fn build_heartbeat(&self) -> OperatorMessage {
        let stream_count = self.stream_count.load(Ordering::Relaxed);
        OperatorMessage::Heartbeat {
            reconnect_jitter_ms: stream_count * RECONNECT_JITTER_MS_PER_STREAM,
        }
    }
}
