//! Runs the sidecars and the lock nodes, and injects faults into them.

use std::net::SocketAddr;
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::RwLock;
use rustix::process::Signal;
use sluice_tests::{
    FakeClock, RedisServer, Sidecar, allocate_address, create_debug_command, format_manifest,
    wait_until,
};

use crate::network::{FaultProxy, PartitionMatrix};

pub const RESOURCES: [(&str, &str); 3] = [
    ("mutex", "type: Mutex"),
    ("shared", "type: ReadWrite"),
    ("pool", "type: Semaphore, permits: 3"),
];
/// The wall clock offset of each sidecar. The skew forces the second round of an acquire, which
/// raises the token.
const CLOCK_OFFSETS: [&str; 3] = ["+0", "+0.7", "-3"];

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    KillNodes,
    /// Each node restarts immediately, empty or from its last snapshot.
    RestartNodes,
    RestoreSnapshots,
    SuspendNodes,
    FlushNodes,
    BlockLinks,
    SplitNetwork,
    PauseSidecar,
    KillSidecar,
}

impl Fault {
    pub const ALL: [Self; 9] = [
        Self::KillNodes,
        Self::RestartNodes,
        Self::RestoreSnapshots,
        Self::SuspendNodes,
        Self::FlushNodes,
        Self::BlockLinks,
        Self::SplitNetwork,
        Self::PauseSidecar,
        Self::KillSidecar,
    ];
}

/// Three sidecars and six Redis nodes, with a fault proxy in front of each node.
pub struct Testbed {
    /// The last node is a spare, which is not in the sidecars' node list.
    nodes: Vec<Node>,
    sidecars: Vec<Sidecar>,
    clocks: [FakeClock; 3],
    api_addresses: Arc<RwLock<Vec<SocketAddr>>>,
}

struct Node {
    redis: RedisServer,
    proxy: FaultProxy,
    is_dead: bool,
}

impl Testbed {
    pub fn start() -> Self {
        let users =
            [0, 1, 2].map(|index| format!("user pod{index} on nopass ~* &* +@all\n")).concat();
        let start_node = |_| {
            let redis = RedisServer::start_with_config(&users);
            Node { proxy: FaultProxy::start(redis.address), redis, is_dead: false }
        };
        let mut testbed = Self {
            nodes: (0..6).map(start_node).collect(),
            sidecars: Vec::new(),
            clocks: CLOCK_OFFSETS.map(FakeClock::with_offset),
            api_addresses: Arc::default(),
        };
        testbed.sidecars = (0..3).map(|index| testbed.start_sidecar(index)).collect();
        *testbed.api_addresses.write() =
            testbed.sidecars.iter().map(Sidecar::api_address).collect();
        testbed.wait_until_available();
        testbed
    }

    /// The current API address of each sidecar.
    pub fn api_addresses(&self) -> Arc<RwLock<Vec<SocketAddr>>> {
        self.api_addresses.clone()
    }

    /// Injects `fault`. A node fault affects from one to all five nodes.
    pub fn inject_fault(&mut self, fault: Fault, rng: &mut Rng) {
        let target_count = [1, 2, 2, 3, 3, 5][rng.usize(..6)];
        let target_sidecar = rng.usize(..3);
        let mut targets = rng.choose_multiple(self.nodes[..5].iter_mut(), target_count);
        targets.retain(|node| !node.is_dead);
        match fault {
            Fault::KillNodes => {
                for node in targets {
                    node.redis.kill();
                    node.is_dead = true;
                }
            }
            Fault::RestartNodes => targets.iter_mut().for_each(|node| node.redis.restart()),
            Fault::RestoreSnapshots => {
                for node in &targets {
                    node.resume_redis().run_command::<()>("SAVE");
                }
                std::thread::sleep(std::time::Duration::from_millis(rng.u64(..500)));
                for node in targets {
                    node.redis.restart();
                }
            }
            Fault::SuspendNodes => targets.iter().for_each(|node| node.redis.suspend()),
            Fault::FlushNodes => {
                for node in targets {
                    node.resume_redis().run_command::<()>("FLUSHALL");
                }
            }
            Fault::BlockLinks => {
                for node in &self.nodes {
                    node.proxy
                        .partitions
                        .send_replace([(); 3].map(|()| [rng.u8(..4) == 0, rng.u8(..4) == 0]));
                }
            }
            // Both sides of the partition reach one node, and each side reaches two more.
            Fault::SplitNetwork => {
                for (node_index, node) in self.nodes.iter().enumerate() {
                    let is_blocked = |index| {
                        if index == target_sidecar { node_index > 2 } else { node_index < 2 }
                    };
                    node.proxy
                        .partitions
                        .send_replace([0, 1, 2].map(|index| [is_blocked(index); 2]));
                }
            }
            Fault::PauseSidecar => self.sidecars[target_sidecar].process.send_signal(Signal::STOP),
            Fault::KillSidecar => {
                self.sidecars[target_sidecar].process.send_signal(Signal::KILL);
                self.sidecars[target_sidecar] = self.start_sidecar(target_sidecar);
                self.api_addresses.write()[target_sidecar] =
                    self.sidecars[target_sidecar].api_address();
            }
        }
    }

    pub fn repair_faults(&mut self) {
        for node in &mut self.nodes {
            if std::mem::take(&mut node.is_dead) {
                node.redis.restart();
            }
            node.redis.resume();
            node.proxy.partitions.send_replace(PartitionMatrix::default());
        }
        for sidecar in &self.sidecars {
            sidecar.process.send_signal(Signal::CONT);
        }
    }

    /// Waits until every sidecar grants every type of lock, without intervention.
    pub fn wait_until_available(&self) {
        for (sidecar, (name, _)) in
            self.sidecars.iter().flat_map(|sidecar| RESOURCES.map(|resource| (sidecar, resource)))
        {
            let build_acquire_request = || {
                sidecar
                    .build_api_request(&format!("POST /v1/locks/{name}/acquire"))
                    .body(r#"{"ttl": "100ms"}"#)
            };
            wait_until(|| build_acquire_request().send(), |response| response.status == 200);
        }
    }

    pub fn replace_node(&mut self) {
        self.nodes.rotate_left(1);
        for (index, sidecar) in self.sidecars.iter().enumerate() {
            sidecar.update_config(&self.format_manifests(index));
        }
        for (sidecar, (name, _)) in
            self.sidecars.iter().flat_map(|sidecar| RESOURCES.map(|resource| (sidecar, resource)))
        {
            sidecar.wait_for_metric(
                &format!(r#"sluice_lock_nodes_settled{{resource="{name}"}}"#),
                "1",
            );
        }
    }

    fn start_sidecar(&self, index: usize) -> Sidecar {
        let command = self.clocks[index].apply_to_command(create_debug_command("sluice-sidecar"));
        let sidecar =
            Sidecar::start_with_command(command, &self.format_manifests(index), allocate_address());
        FakeClock::assert_loaded(&sidecar.process);
        sidecar
    }

    fn format_manifests(&self, sidecar_index: usize) -> String {
        let urls: Vec<_> =
            self.nodes[..5].iter().map(|node| node.proxy.get_url(sidecar_index)).collect();
        let format_lock = |(name, type_settings)| {
            format_manifest(
                "DistributedLock",
                name,
                &format!("{type_settings}, ttl: 500ms, redis: {{nodes: {urls:?}}}"),
            )
        };
        RESOURCES.map(format_lock).concat()
    }
}

impl Node {
    fn resume_redis(&self) -> &RedisServer {
        self.redis.resume();
        &self.redis
    }
}
