//! The clients of the three lock implementations, and the servers that each one needs.

use std::net::SocketAddr;
use std::process::Command;
use std::time::Duration;

use anyhow::Context;
use rslock::LockManager;
use serde_json::{Value, json};
use sluice_tests::{
    Process, RedisServer, Sidecar, TestRequest, allocate_address, format_manifest, wait_until,
};
use tempfile::TempDir;

use crate::json_client::JsonClient;
use crate::programs::start_sidecar;

/// The lease duration. It is short because new nodes wait this long before they vote.
const TTL: Duration = Duration::from_secs(3);
/// The retry delay of `rslock`. It performs better with this value than with its default of 200 ms.
const RETRY_DELAY: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LockBackend {
    Sluice,
    Rslock,
    Etcd,
}

pub struct LockServers {
    backend: LockBackend,
    pub nodes: Vec<RedisServer>,
    /// The addresses that clients connect to, in round-robin order.
    pub addresses: Vec<SocketAddr>,
    _sidecars: Vec<Sidecar>,
    _members: Vec<(Process, TempDir)>,
}

pub enum LockClient {
    Sluice(JsonClient),
    Rslock(LockManager),
    /// The connection, and the etcd lease that represents its session.
    Etcd(JsonClient, Value),
}

pub enum HeldLock {
    Named(Value),
    Rslock(rslock::Lock),
}

impl LockServers {
    pub fn start(backend: LockBackend) -> Self {
        let node_count = if backend == LockBackend::Etcd { 0 } else { 5 };
        let nodes: Vec<_> = (0..node_count).map(|_| RedisServer::start()).collect();
        let urls: Vec<_> = nodes.iter().map(RedisServer::get_url).collect();
        let manifest = format_manifest(
            "DistributedLock",
            "bench",
            &format!("ttl: {TTL:?}, redis: {{nodes: {urls:?}}}"),
        );
        let sidecar_count = if backend == LockBackend::Sluice { 2 } else { 0 };
        let sidecars: Vec<_> =
            (0..sidecar_count).map(|_| start_sidecar(&manifest, allocate_address())).collect();
        for sidecar in &sidecars {
            sidecar.wait_for_metric(r#"sluice_lock_quorum{resource="bench"}"#, "1");
        }
        let (members, addresses) = match backend {
            LockBackend::Etcd => start_etcd(),
            LockBackend::Sluice | LockBackend::Rslock => {
                (Vec::new(), sidecars.iter().map(Sidecar::api_address).collect())
            }
        };
        Self { backend, nodes, addresses, _sidecars: sidecars, _members: members }
    }

    pub async fn connect_clients(&self, count: usize) -> anyhow::Result<Vec<LockClient>> {
        // Clones share their connections, as the tasks of one program would.
        let mut manager = LockManager::new(self.nodes.iter().map(RedisServer::get_url).collect());
        manager.set_retry(u32::MAX, RETRY_DELAY);
        let mut clients = Vec::new();
        for index in 0..count {
            let connect = || JsonClient::connect(self.addresses[index % self.addresses.len()]);
            clients.push(match self.backend {
                LockBackend::Sluice => LockClient::Sluice(connect().await?),
                LockBackend::Rslock => LockClient::Rslock(manager.clone()),
                LockBackend::Etcd => {
                    let mut connection = connect().await?;
                    let lease = connection
                        .send_request("POST", "/v3/lease/grant", &json!({ "TTL": 60 }))
                        .await?["ID"]
                        .take();
                    LockClient::Etcd(connection, lease)
                }
            });
        }
        Ok(clients)
    }
}

impl LockClient {
    pub async fn acquire_lock(&mut self, key: &str) -> anyhow::Result<HeldLock> {
        Ok(match self {
            Self::Sluice(connection) => {
                let body = json!({ "key": key, "wait": "1m" });
                HeldLock::Named(
                    connection.send_request("POST", "/v1/locks/bench/acquire", &body).await?["lease"].take(),
                )
            }
            Self::Rslock(manager) => HeldLock::Rslock(manager.lock(key.as_bytes(), TTL).await?),
            Self::Etcd(connection, lease) => {
                let body = json!({ "name": key, "lease": lease });
                HeldLock::Named(
                    connection.send_request("POST", "/v3/lock/lock", &body).await?["key"].take(),
                )
            }
        })
    }

    pub async fn release_lock(&mut self, held: HeldLock) -> anyhow::Result<()> {
        match (self, held) {
            (Self::Sluice(connection), HeldLock::Named(lease)) => {
                let path = format!(
                    "/v1/leases/{}",
                    lease.as_str().context("the acquire response has no `lease`")?
                );
                connection.send_request("DELETE", &path, &Value::Null).await?;
            }
            (Self::Etcd(connection, _), HeldLock::Named(key)) => {
                connection.send_request("POST", "/v3/lock/unlock", &json!({ "key": key })).await?;
            }
            (Self::Rslock(manager), HeldLock::Rslock(lock)) => manager.unlock(&lock).await,
            _ => unreachable!("a lock is released by the client that acquired it"),
        }
        Ok(())
    }
}

/// Starts three etcd members that write to disk, and returns them with their client addresses.
fn start_etcd() -> (Vec<(Process, TempDir)>, Vec<SocketAddr>) {
    let addresses = [(); 3].map(|()| [allocate_address(), allocate_address()]);
    let peers = addresses.map(|[_, peer]| format!("m{}=http://{peer}", peer.port())).join(",");
    let start_member = |[client, peer]: [SocketAddr; 2]| {
        let flags = format!(
            "--name m{} --initial-cluster {peers} --listen-client-urls http://{client} --advertise-client-urls http://{client} \
             --listen-peer-urls http://{peer} --initial-advertise-peer-urls http://{peer}",
            peer.port()
        );
        let directory = TempDir::new().expect("a temporary directory");
        (
            Process::spawn(Command::new("etcd").args(flags.split(' ')).current_dir(&directory)),
            directory,
        )
    };
    let members = addresses.map(start_member).into();
    for [client, _] in addresses {
        wait_until(
            || {
                TestRequest::new(client, "GET /health")
                    .try_send()
                    .ok()
                    .map(|response| response.status)
            },
            |status| *status == Some(200),
        );
    }
    (members, addresses.map(|[client, _]| client).into())
}
