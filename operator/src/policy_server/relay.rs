//! Forwarding of sidecars' messages from a follower to the leader, which makes the decisions.

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use sluice_crds::constants::STREAM_PORT;
use sluice_protocol::codec::{CodecError, JsonLinesCodec, RawLine};
use sluice_protocol::stream::{HEARTBEAT_INTERVAL, HEARTBEAT_TIMEOUT, SidecarMessage};
use sluice_runtime::Backoff;
use tokio::io::AsyncWrite;
use tokio::net::TcpStream;
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;
use tokio_rustls::client::TlsStream;
use tokio_util::codec::Framed;

use super::FramedStream;
use super::authentication::PodIdentity;
use super::error::{StreamError, send_with_timeout};
use crate::context::OperatorContext;
use crate::k8s::leader_election::LeaderState;
use crate::namespace::NamespaceSupervisor;
use crate::pki::create_connector;

/// One message for each stream, which is what a new connection starts with. A dropped report is repeated
/// by its sidecar's next heartbeat.
const QUEUE_CAPACITY: usize = 20_000;
const MAX_MESSAGES_PER_FLUSH: usize = 64;
/// The leader sends nothing on this connection except a rejection.
const MAX_REJECTION_BYTES: usize = 4096;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const RECONNECT_DELAY: Duration = Duration::from_secs(1);

/// A sidecar's message, and the pod that the follower authenticated.
#[derive(Serialize, Deserialize)]
pub struct RelayMessage {
    namespace: String,
    #[serde(rename = "pod")]
    pod_uid: String,
    message: SidecarMessage,
}

/// The queue of the latest connection to the leader. It is closed once that connection has ended.
type RelayQueue = Option<mpsc::Sender<RelayMessage>>;

/// The handle of the task that maintains the connection to the leader.
pub struct Relay {
    queue: watch::Receiver<RelayQueue>,
}

impl Relay {
    pub fn start(context: Arc<OperatorContext>) -> Self {
        let (queue_publisher, queue) = watch::channel(None);
        tokio::spawn(RelayWorker { context, queue_publisher }.follow_leader_changes());
        Self { queue }
    }

    /// Returns a receiver that changes with each new connection. Every stream must then resend its last
    /// report.
    pub fn subscribe_to_connections(&self) -> watch::Receiver<RelayQueue> {
        let mut receiver = self.queue.clone();
        receiver.mark_unchanged();
        receiver
    }

    /// Enqueues `message`. It is dropped if there is no connection, or if the queue is full.
    pub fn send_message(&self, pod: &PodIdentity, message: SidecarMessage) {
        if let Some(queue) = &*self.queue.borrow()
            && let Ok(permit) = queue.try_reserve()
        {
            let namespace = pod.namespace.clone();
            permit.send(RelayMessage { namespace, pod_uid: pod.uid.clone(), message });
        }
    }
}

/// The task that forwards queued messages while another replica is the leader.
struct RelayWorker {
    context: Arc<OperatorContext>,
    queue_publisher: watch::Sender<RelayQueue>,
}

impl RelayWorker {
    async fn follow_leader_changes(self) {
        let mut leader_state = self.context.leader_state.clone();
        loop {
            let state = *leader_state.borrow_and_update();
            tokio::select! {
                () = self.forward_with_retries(state) => {}
                result = leader_state.changed() => if result.is_err() { return },
            }
        }
    }

    /// Runs until the future is dropped.
    async fn forward_with_retries(&self, state: LeaderState) {
        let LeaderState::Follower { leader_ip } = state else {
            return std::future::pending().await;
        };
        let mut backoff = Backoff::constant(RECONNECT_DELAY);
        loop {
            let Err(error) = self.forward_messages(leader_ip).await;
            tracing::warn!(ip = %leader_ip, %error, "cannot forward reports to the leader");
            backoff.wait().await;
        }
    }

    async fn forward_messages(&self, leader_ip: IpAddr) -> Result<Infallible, StreamError> {
        let stream = timeout(CONNECT_TIMEOUT, self.connect_to_leader(leader_ip))
            .await
            .map_err(|_| StreamError::ConnectTimeout(CONNECT_TIMEOUT))??;
        let mut stream = Framed::new(stream, JsonLinesCodec::new(MAX_REJECTION_BYTES));
        let hello = SidecarMessage::Hello { token: self.context.keys.derive_relay_token() };
        send_with_timeout(stream.send(&hello)).await?;
        let (sender, mut receiver) = mpsc::channel(QUEUE_CAPACITY);
        self.queue_publisher.send_replace(Some(sender));
        let mut batch = Vec::new();
        loop {
            tokio::select! {
                _ = stream.next() => return Err(StreamError::Closed),
                _ = timeout(HEARTBEAT_INTERVAL, receiver.recv_many(&mut batch, MAX_MESSAGES_PER_FLUSH)) => {}
            }
            send_with_timeout(write_batch(&mut stream, &batch)).await?;
            batch.clear();
        }
    }

    async fn connect_to_leader(
        &self,
        leader_ip: IpAddr,
    ) -> Result<TlsStream<TcpStream>, StreamError> {
        let connector = create_connector(&self.context.keys.get_ca_bundle())?;
        let stream = TcpStream::connect((leader_ip, STREAM_PORT)).await?;
        stream.set_nodelay(true)?;
        Ok(connector.connect(self.context.args.get_service_host().try_into()?, stream).await?)
    }
}

/// Writes `batch` with one flush. An empty batch is sent as an empty line, which is the heartbeat.
async fn write_batch(
    stream: &mut Framed<impl AsyncWrite + Unpin, JsonLinesCodec<IgnoredAny>>,
    batch: &[RelayMessage],
) -> Result<(), CodecError> {
    let Some((last, preceding)) = batch.split_last() else { return stream.send(RawLine("")).await };
    for message in preceding {
        stream.feed(message).await?;
    }
    stream.send(last).await
}

/// On the leader, passes a follower's messages to their namespaces until the connection ends.
pub async fn receive_relayed_messages(
    stream: FramedStream,
    namespaces: &NamespaceSupervisor,
) -> Result<(), StreamError> {
    // The limit covers the longest line that a sidecar may send, and the fields around it.
    let mut stream =
        stream.map_codec(|codec| JsonLinesCodec::<RelayMessage>::new(2 * codec.max_line_bytes()));
    loop {
        let line = timeout(HEARTBEAT_TIMEOUT, stream.next())
            .await
            .map_err(|_| StreamError::HeartbeatTimeout)?;
        if let Ok(RelayMessage { namespace, pod_uid, message }) =
            line.ok_or(StreamError::Closed)??
            && let Some(channels) = namespaces.get_channels(&namespace)
        {
            channels.handle_message(&pod_uid, message);
        }
    }
}

#[cfg(test)]
mod tests {
    use sluice_protocol::stream::Report;

    use super::*;

    #[tokio::test]
    async fn a_batch_is_one_line_for_each_message_and_a_heartbeat_is_an_empty_line() {
        let build_message = |pod_uid: &str| RelayMessage {
            namespace: "shop".into(),
            pod_uid: pod_uid.into(),
            message: SidecarMessage::Report(Report::default()),
        };
        let mut stream = Framed::new(Vec::new(), JsonLinesCodec::new(MAX_REJECTION_BYTES));
        write_batch(&mut stream, &["a", "b"].map(build_message)).await.unwrap();
        write_batch(&mut stream, &[]).await.unwrap();
        let line = r#"{"namespace":"shop","pod":"a","message":{"report":{"resources":[]}}}"#;
        let expected = format!("{line}\n{}\n\n", line.replace(r#""a""#, r#""b""#));
        assert_eq!(String::from_utf8(stream.into_inner()).unwrap(), expected);
    }
}
