//! Runs the sidecar program in pod mode, on its own loopback IP address, against a mock operator.
//! Messages are untyped JSON here, so that a change to the stream's format fails a test.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::{SinkExt, StreamExt};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs::default_provider;
use tokio_util::codec::{Framed, LinesCodec};

use crate::{
    MockUpstream, Process, RELEASE_IDENTITY, TestRequest, allocate_address, create_command,
    wait_until,
};

const ADMIN_PORT: u16 = 7581;
const PEER_PORT: u16 = 7582;
const INBOUND_PORT: u16 = 7590;

/// One `sluice-sidecar pod` process and its mock operator.
pub struct PodSidecar {
    /// The process.
    pub process: Process,
    /// The address of the inbound proxy port.
    pub address: SocketAddr,
    operator: MockOperator,
    _directory: TempDir,
}

impl PodSidecar {
    /// Starts a sidecar that proxies to `upstream`. It serves requests after its first snapshot.
    pub fn start(upstream: SocketAddr) -> Self {
        Self::start_with_command(create_command("sluice-sidecar"), upstream)
    }

    /// Starts a sidecar from `command`, which may have further arguments and variables.
    pub fn start_with_command(mut command: Command, upstream: SocketAddr) -> Self {
        let operator = MockOperator::start();
        let directory = TempDir::new().unwrap();
        for volume in ["token", "state"] {
            std::fs::create_dir(directory.path().join(volume)).unwrap();
        }
        std::fs::write(directory.path().join("token/token"), "token").unwrap();
        let operator_address = operator.server.address;
        let pod_config = json!({
            "operator": {
                "host": operator_address.ip(),
                "port": operator_address.port(),
                "authority": operator.ca_bundle,
            },
            "capture": "renumber",
            "ports": [{ "name": "http", "app": upstream.port(), "inbound": INBOUND_PORT }],
            "kubeletSecret": "secret",
            "probes": [],
        });
        let pod_ip = allocate_pod_ip();
        command.args([
            "pod".to_owned(),
            format!("--wiring={pod_config}"),
            format!("--ip={}", upstream.ip()),
            format!("--listen-only-on={pod_ip}"),
        ]);
        let mut process = Process::spawn(command.arg("--run-dir").arg(directory.path()));
        process.wait_until_listening((pod_ip, ADMIN_PORT).into());
        Self { process, address: (pod_ip, INBOUND_PORT).into(), operator, _directory: directory }
    }

    /// Applies `manifests` in every pod, with an active release that sends `weight` percent of the
    /// traffic to the `canary` pods.
    pub fn push_release(manifests: &str, weight: f64, stable: &[&Self], canary: &[&Self]) {
        let get_addresses =
            |pods: &[&Self]| pods.iter().map(|pod| pod.get_peer_address()).collect::<Vec<_>>();
        for pod in stable {
            let split = Self::build_traffic_split(weight, "stable", &[], &get_addresses(canary));
            pod.push_snapshot(manifests, &split);
        }
        for pod in canary {
            let split = Self::build_traffic_split(weight, "canary", &get_addresses(stable), &[]);
            pod.push_snapshot(manifests, &split);
        }
    }

    /// Builds the traffic split of a pod that serves `track` and has no peer in its own zone.
    pub fn build_traffic_split(
        weight: f64,
        track: &str,
        stable: &[SocketAddr],
        canary: &[SocketAddr],
    ) -> Value {
        let encode_peers = |peers| json!({ "near": [], "far": peers, "nearShare": 0 });
        json!({
            "weight": weight,
            "trial": { "id": "one" },
            "serves": track,
            "stable": encode_peers(stable),
            "canary": encode_peers(canary),
            "identity": RELEASE_IDENTITY.to_json(),
        })
    }

    /// Sends a snapshot of `manifests`, with `split` on each `CanaryRelease`. Waits for the
    /// sidecar's acknowledgement of each resource, and returns those.
    pub fn push_snapshot(&self, manifests: &str, split: &Value) -> Value {
        static NEXT_GENERATION: AtomicU32 = AtomicU32::new(1);
        let generation = NEXT_GENERATION.fetch_add(1, Ordering::Relaxed);
        let documents: Vec<Value> = serde_saphyr::from_multiple(manifests).unwrap();
        let (secrets, resources): (Vec<_>, Vec<_>) =
            documents.into_iter().partition(|document| document["kind"] == "Secret");
        let secrets = encode_secrets(&secrets);
        let encode_resource = |resource: &Value| {
            let kind = &resource["kind"];
            let name = &resource["metadata"]["name"];
            json!({
                "kind": kind,
                "namespace": "default",
                "name": name,
                "spec": resource["spec"],
                "secrets": secrets,
                "revision": { "uid": name, "generation": generation, "decision": 0 },
                "split": (kind == "CanaryRelease").then_some(split),
            })
        };
        let resources: Vec<_> = resources.iter().map(encode_resource).collect();
        self.send_message(json!({ "snapshot": { "defaults": {}, "resources": resources } }));
        wait_until(
            || self.get_latest_acks(),
            |acks| acks[0]["revision"]["generation"] == generation,
        )
    }

    /// Sends `message`, which need not be valid, as one line of the policy stream.
    pub fn send_message(&self, message: Value) {
        self.operator.outgoing_message.send_replace(message);
    }

    /// Returns the acknowledgement of each resource in the sidecar's latest report.
    pub fn get_latest_acks(&self) -> Value {
        self.get_received_messages("report").pop().unwrap_or_default()["resources"].take()
    }

    /// Returns every message of type `kind` that the mock operator has received.
    pub fn get_received_messages(&self, kind: &str) -> Vec<Value> {
        let messages = self.operator.received_messages.lock();
        messages.iter().filter_map(|message| message.get(kind)).cloned().collect()
    }

    /// Returns the address of the peer port.
    pub fn get_peer_address(&self) -> SocketAddr {
        (self.address.ip(), PEER_PORT).into()
    }

    /// Builds a request to the inbound proxy port. `request_line` has the form `GET /`.
    pub fn build_request(&self, request_line: &str) -> TestRequest {
        TestRequest::new(self.address, request_line)
    }

    /// Builds a request to the admin port.
    pub fn build_admin_request(&self, request_line: &str) -> TestRequest {
        TestRequest::new((self.address.ip(), ADMIN_PORT).into(), request_line)
    }
}

/// The operator's end of one sidecar's policy stream.
struct MockOperator {
    /// The latest message for the sidecar, which is sent again on each new connection.
    outgoing_message: watch::Sender<Value>,
    received_messages: Arc<Mutex<Vec<Value>>>,
    ca_bundle: String,
    server: MockUpstream,
}

impl MockOperator {
    fn start() -> Self {
        let host = allocate_address().ip().to_string();
        let certified_key = rcgen::generate_simple_self_signed([host]).unwrap();
        let ca_bundle = certified_key.cert.pem();
        let tls_config = ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![certified_key.cert.into()], certified_key.signing_key.into())
            .unwrap();
        let outgoing_message = watch::Sender::new(Value::Null);
        let received_messages = Arc::<Mutex<Vec<Value>>>::default();
        let handler = StreamHandler {
            acceptor: Arc::new(tls_config).into(),
            outgoing_message: outgoing_message.subscribe(),
            received_messages: received_messages.clone(),
        };
        let server = MockUpstream::start_tcp(move |stream| {
            let handler = handler.clone();
            async move { drop(handler.serve_connection(stream).await) }
        });
        Self { outgoing_message, received_messages, ca_bundle, server }
    }
}

/// The state of one connection to a [`MockOperator`].
#[derive(Clone)]
struct StreamHandler {
    acceptor: TlsAcceptor,
    outgoing_message: watch::Receiver<Value>,
    received_messages: Arc<Mutex<Vec<Value>>>,
}

impl StreamHandler {
    async fn serve_connection(mut self, stream: TcpStream) -> anyhow::Result<()> {
        let mut lines = Framed::new(self.acceptor.accept(stream).await?, LinesCodec::new());
        loop {
            tokio::select! {
                Ok(()) = self.outgoing_message.changed() => {
                    let line = self.outgoing_message.borrow().to_string();
                    lines.send(line).await?;
                }
                line = lines.next() => {
                    let Some(line) = line else { return Ok(()) };
                    self.received_messages.lock().push(serde_json::from_str(&line?)?);
                }
            }
        }
    }
}

/// Encodes the entries of Secret manifests in the format of the policy stream.
fn encode_secrets(manifests: &[Value]) -> Value {
    let encode_secret = |manifest: &Value| {
        let entries = manifest["stringData"].as_object().unwrap().iter();
        let entries = entries
            .map(|(key, value)| (key.clone(), BASE64_STANDARD.encode(value.as_str().unwrap())));
        (manifest["metadata"]["name"].as_str().unwrap().to_owned(), entries.collect::<Value>())
    };
    manifests.iter().map(encode_secret).collect()
}

/// Allocates a loopback IP address for one pod, because a pod's port numbers are fixed. The range
/// does not overlap that of [`allocate_address`].
fn allocate_pod_ip() -> IpAddr {
    static NEXT_HOST: AtomicU32 = AtomicU32::new(1);
    let host = NEXT_HOST.fetch_add(1, Ordering::Relaxed);
    Ipv4Addr::from_bits(0x7f40_0000 | (std::process::id() & 0x3fff) << 8 | host).into()
}
