//! Tests locks through real sidecars and real Redis nodes. The `faults` suite tests them under
//! fault injection.

mod api;
mod command;
mod membership;
mod route_guard;
mod wait_queue;

use std::net::SocketAddr;

use serde_json::Value;
use sluice_tests::{
    RawConnection, RedisServer, Sidecar, TestResponse, allocate_address, format_manifest,
    wait_until,
};

/// Three lock nodes, and two sidecars that have the `DistributedLock` named `orders`.
struct LockFixture {
    nodes: [RedisServer; 3],
    sidecars: [Sidecar; 2],
}

fn format_lock(urls: &[String], settings: &str) -> String {
    format_manifest("DistributedLock", "orders", &format!("redis: {{nodes: {urls:?}}}, {settings}"))
}

fn format_lock_series(name: &str) -> String {
    format!(r#"sluice_lock_{name}{{resource="orders"}}"#)
}

impl LockFixture {
    fn start(settings: &str) -> Self {
        Self::start_with_upstream(allocate_address(), settings)
    }

    fn start_with_upstream(upstream: SocketAddr, settings: &str) -> Self {
        let nodes = [(); 3].map(|()| RedisServer::start());
        let manifest = format_lock(&nodes.each_ref().map(RedisServer::get_url), settings);
        let fixture = Self { sidecars: Sidecar::start_replicas::<2>(&manifest, upstream), nodes };
        fixture.wait_until_nodes_are_admitted();
        fixture
    }

    fn wait_until_nodes_are_admitted(&self) {
        for node in &self.nodes {
            let is_node_admitted =
                || node.run_command::<bool>("HEXISTS sluice:v1:default:lock:orders:node admitted");
            wait_until(is_node_admitted, |is_admitted| *is_admitted);
            let node_up_series =
                format!(r#"sluice_lock_node_up{{resource="orders",node="{}"}}"#, node.address);
            for sidecar in &self.sidecars {
                sidecar.wait_for_metric(&node_up_series, "1");
            }
        }
    }

    fn acquire_lock(&self, sidecar_index: usize, body: &str) -> TestResponse {
        self.sidecars[sidecar_index]
            .build_api_request("POST /v1/locks/orders/acquire")
            .body(body.to_owned())
            .send()
    }

    fn acquire_when_free(&self, sidecar_index: usize) -> Value {
        wait_until(|| self.acquire_lock(sidecar_index, ""), |response| response.status == 200)
            .parse_json()
    }

    /// Sends a `/hold` request without waiting for the response.
    fn open_hold_stream(&self, sidecar_index: usize, body: &str) -> RawConnection {
        let mut connection = RawConnection::connect(self.sidecars[sidecar_index].api_address());
        connection.send(&format!(
            "POST /v1/locks/orders/hold HTTP/1.1\nContent-Length: {}\n\n{body}",
            body.len()
        ));
        connection
    }

    /// Sends a `/hold` request, and waits until it is in the wait queue.
    fn enqueue_waiter(&self, sidecar_index: usize, access: &str) -> RawConnection {
        let waiting_count: u32 = self.sidecars[sidecar_index]
            .get_metric(&format_lock_series("waiting"))
            .parse()
            .unwrap();
        let connection = self.open_hold_stream(
            sidecar_index,
            &format!(r#"{{"wait": "10m", "access": "{access}"}}"#),
        );
        self.sidecars[sidecar_index]
            .wait_for_metric(&format_lock_series("waiting"), &(waiting_count + 1).to_string());
        connection
    }

    fn renew_lease(&self, sidecar_index: usize, lease: &Value) -> TestResponse {
        self.sidecars[sidecar_index]
            .build_api_request(&format!("POST /v1/leases/{}/renew", get_lease_id(lease)))
            .send()
    }

    fn release_lease(&self, sidecar_index: usize, lease: &Value) -> u16 {
        self.sidecars[sidecar_index]
            .build_api_request(&format!("DELETE /v1/leases/{}", get_lease_id(lease)))
            .send()
            .status
    }
}

/// Reads the next event from a `/hold` stream.
fn read_event(stream: &mut RawConnection) -> Value {
    let text = stream.read_until("}\n");
    serde_json::from_str(
        &text[text.find('{').unwrap_or_else(|| panic!("the stream has no event: {text}"))..],
    )
    .unwrap()
}

fn get_lease_id(lease: &Value) -> &str {
    lease["lease"].as_str().unwrap_or_else(|| panic!("the response has no lease id: {lease}"))
}

fn get_token(lease: &Value) -> u64 {
    lease["token"]
        .as_u64()
        .filter(|token| *token < 1 << 53)
        .unwrap_or_else(|| panic!("the response has no token below 2^53: {lease}"))
}
