//! Simulates the sidecars of 5,000 pods in one namespace. Each pod is a real object with a real
//! token, but no kubelet runs it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Context;
use futures_util::{StreamExt, TryStreamExt, stream};
use kube::Client;
use serde::Deserialize;
use serde_json::{Value, json};
use sluice_tests::cluster::PolicyStream;
use tokio::sync::{Mutex, mpsc};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsConnector;

use super::api_server::{send_api_request, set_limit};

pub const PODS: usize = 5000;
/// The index of applications. Each has two resources, and one more resource selects every pod.
pub const APPS: usize = 500;
const NAMESPACE_PATH: &str = "/api/v1/namespaces/many";

/// Records that one sidecar received one generation of a resource.
struct DeliveryRecord {
    resource_name: String,
    generation: u64,
    received_at: Instant,
}

pub struct SimulatedSidecars {
    client: Client,
    deliveries: Mutex<mpsc::Receiver<DeliveryRecord>>,
    shared: Arc<SharedState>,
}

struct SharedState {
    operator: SocketAddr,
    tls: TlsConnector,
    connected_count: AtomicUsize,
    deliveries: mpsc::Sender<DeliveryRecord>,
}

impl SimulatedSidecars {
    pub async fn start(
        client: &Client,
        operator: SocketAddr,
        tls: TlsConnector,
    ) -> anyhow::Result<Self> {
        eprintln!("creating {PODS} pods and {} resources", 2 * APPS + 1);
        let app_selectors = (0..APPS).flat_map(|app| {
            ["app", "more"].map(|prefix| {
                (format!("{prefix}-{app}"), json!({ "matchLabels": { "app": app.to_string() } }))
            })
        });
        let limits = stream::iter(app_selectors.chain([("all".to_owned(), json!({}))])).map(|(name, selector)| async move {
            let rule = json!({ "name": "a", "limit": 10, "matches": [{ "path": { "value": "/api" } }], "key": [{ "header": "x-user" }] });
            let limit = json!({ "apiVersion": "sluice.dev/v1alpha1", "kind": "RateLimit", "metadata": { "name": name }, "spec": { "selector": selector, "rules": [rule] } });
            send_api_request(client, "POST /apis/sluice.dev/v1alpha1/namespaces/many/ratelimits", &limit).await.map(drop)
        });
        limits.buffer_unordered(8).try_collect::<()>().await?;
        let tokens: Vec<_> = stream::iter(0..PODS)
            .map(|index| create_pod(client, index))
            .buffer_unordered(8)
            .try_collect()
            .await?;

        let (sender, deliveries) = mpsc::channel(1 << 20);
        let shared =
            Arc::new(SharedState { operator, tls, connected_count: 0.into(), deliveries: sender });
        for token in tokens {
            tokio::spawn(simulate_sidecar(shared.clone(), token));
            sleep(Duration::from_millis(1)).await;
        }
        Ok(Self { client: client.clone(), deliveries: deliveries.into(), shared })
    }

    /// Edits each resource in `names`, and returns the milliseconds that the edit took to reach each of
    /// its `pod_count` pods.
    pub async fn measure_propagation(
        &self,
        names: impl Iterator<Item = String>,
        pod_count: usize,
    ) -> anyhow::Result<Vec<f64>> {
        let mut deliveries = self.deliveries.lock().await;
        let mut latencies = Vec::new();
        for name in names {
            while deliveries.try_recv().is_ok() {}
            let (generation, accepted_at) = set_limit(
                &self.client,
                &format!("many/ratelimits/{name}"),
                fastrand::usize(11..1 << 29),
            )
            .await?;
            let expected_count = latencies.len() + pod_count;
            while latencies.len() < expected_count {
                let delivery = timeout(Duration::from_secs(60), deliveries.recv())
                    .await?
                    .context("the simulated sidecars have stopped")?;
                if delivery.resource_name == name && delivery.generation == generation {
                    latencies.push(
                        delivery.received_at.saturating_duration_since(accepted_at).as_secs_f64()
                            * 1000.0,
                    );
                }
            }
            sleep(Duration::from_millis(50 + pod_count as u64 / 5)).await;
        }
        Ok(latencies)
    }

    /// Returns the time from the first disconnect until all streams are connected again.
    pub async fn measure_reconnect_time(&self) -> Duration {
        let wait_for_state = async |is_fully_connected| {
            while (self.shared.connected_count.load(Relaxed) == PODS) != is_fully_connected {
                sleep(Duration::from_millis(10)).await;
            }
            Instant::now()
        };
        let disconnected_at = wait_for_state(false).await;
        wait_for_state(true).await - disconnected_at
    }
}

/// Creates a pod object, and returns its service account token.
async fn create_pod(client: &Client, index: usize) -> anyhow::Result<String> {
    let name = format!("pod-{index}");
    let security = json!({ "runAsNonRoot": true, "allowPrivilegeEscalation": false, "capabilities": { "drop": ["ALL"] }, "seccompProfile": { "type": "RuntimeDefault" } });
    let container = json!({ "name": "app", "image": "none", "ports": [{ "name": "http", "containerPort": 80 }], "securityContext": security });
    let metadata = json!({ "name": name, "labels": { "sluice.dev/inject": "true", "app": (index % APPS).to_string() } });
    send_api_request(client, &format!("POST {NAMESPACE_PATH}/pods"), &json!({ "metadata": metadata, "spec": { "schedulerName": "none", "containers": [container] } })).await?;
    let running = json!([
        { "op": "add", "path": "/status/phase", "value": "Running" },
        { "op": "add", "path": "/status/conditions", "value": [{ "type": "Ready", "status": "True" }] },
    ]);
    send_api_request(client, &format!("PATCH {NAMESPACE_PATH}/pods/{name}/status"), &running)
        .await?;
    let request = json!({ "spec": { "audiences": ["sluice.dev/policy"], "boundObjectRef": { "kind": "Pod", "name": name } } });
    let response = send_api_request(
        client,
        &format!("POST {NAMESPACE_PATH}/serviceaccounts/default/token"),
        &request,
    )
    .await?;
    Ok(response["status"]["token"].as_str().context("the TokenRequest has no token")?.to_owned())
}

async fn simulate_sidecar(shared: Arc<SharedState>, token: String) {
    loop {
        let mut jitter_millis = 0;
        let mut report = None;
        let _ = run_stream(&shared, &token, &mut jitter_millis, &mut report).await;
        shared.connected_count.fetch_sub(report.is_some().into(), Relaxed);
        sleep(Duration::from_millis(fastrand::u64(100..200 + jitter_millis))).await;
    }
}

/// The few fields of an operator message that are needed. Decoding more would take CPU from the operator.
#[derive(Deserialize)]
struct OperatorMessage {
    heartbeat: Option<Heartbeat>,
    snapshot: Option<Snapshot>,
}

#[derive(Deserialize)]
struct Heartbeat {
    #[serde(rename = "spread")]
    jitter_millis: u64,
}

#[derive(Deserialize)]
struct Snapshot {
    resources: Vec<ResourceConfig>,
}

#[derive(Deserialize)]
struct ResourceConfig {
    name: String,
    revision: Value,
}

async fn run_stream(
    shared: &SharedState,
    token: &str,
    jitter_millis: &mut u64,
    report: &mut Option<Value>,
) -> anyhow::Result<()> {
    let mut stream = PolicyStream::connect(shared.operator, &shared.tls, token).await?;
    loop {
        let message: OperatorMessage = stream.receive().await?;
        *jitter_millis =
            message.heartbeat.map_or(*jitter_millis, |heartbeat| heartbeat.jitter_millis);
        if let Some(Snapshot { resources }) = message.snapshot {
            let mut acknowledgements = Vec::new();
            for ResourceConfig { name, revision } in resources {
                let generation = revision["generation"].as_u64().unwrap_or(0);
                shared.deliveries.try_send(DeliveryRecord {
                    resource_name: name,
                    generation,
                    received_at: Instant::now(),
                })?;
                acknowledgements.push(json!({ "revision": revision }));
            }
            shared.connected_count.fetch_add(
                report
                    .replace(json!({ "report": { "resources": acknowledgements } }))
                    .is_none()
                    .into(),
                Relaxed,
            );
        }
        stream.send(report.as_ref().context("the operator sent no snapshot")?).await?;
    }
}
