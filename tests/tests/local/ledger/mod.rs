//! Tests the features that store their state in the ledger: `Stock` rules and idempotent routes.

mod data_loss;
mod durability;
mod idempotency;
mod retries;
mod rollback;
mod stock;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http::Response;
use parking_lot::Mutex;
use serde_json::{Value, json};
use sluice_tests::{
    CommandOutput, MockUpstream, RedisServer, Sidecar, TestRequest, TestResponse, allocate_address,
    build_body, create_command, format_manifest, run_command,
};
use tempfile::TempDir;

const BUY_MATCHES: &str = "matches: [{path: {type: Template, value: '/buy/{sku}'}}]";

/// Sidecars that share a ledger and a state file.
pub struct LedgerFixture {
    ledger: RedisServer,
    manifests: String,
    upstream: SocketAddr,
    state_directory: TempDir,
    pub sidecars: Vec<Sidecar>,
}

impl LedgerFixture {
    /// Starts a ledger and `sidecar_count` sidecars. `@LEDGER@` in `manifests` is replaced with the
    /// ledger's URL.
    pub fn start(manifests: &str, upstream: SocketAddr, sidecar_count: usize) -> Self {
        let ledger = RedisServer::start_durable();
        let state_directory = TempDir::new().unwrap();
        let manifests = manifests.replace("@LEDGER@", &ledger.get_url());
        let mut fixture =
            Self { ledger, manifests, upstream, state_directory, sidecars: Vec::new() };
        for _ in 0..sidecar_count {
            fixture.sidecars.push(fixture.start_sidecar());
        }
        fixture
    }

    /// Starts a sidecar. Every sidecar except the first has four worker threads.
    fn start_sidecar(&self) -> Sidecar {
        let mut command = create_command("sluice-sidecar");
        if !self.sidecars.is_empty() {
            command.arg("--threads=4");
        }
        command.arg("--state").arg(self.state_directory.path().join("state"));
        Sidecar::start_with_command(command, &self.manifests, self.upstream)
    }

    fn build_order(&self, sidecar_index: usize, user: &str, query: &str) -> TestRequest {
        self.sidecars[sidecar_index % self.sidecars.len()]
            .build_request(&format!("POST /buy/lamp?{query}"))
            .header("x-user", user)
    }

    fn send_order(&self, sidecar_index: usize, user: &str, quantity: u32) -> TestResponse {
        self.build_order(sidecar_index, user, &format!("qty={quantity}")).send()
    }

    fn call_stock_api(&self, operation: &str, mut body: Value) -> TestResponse {
        body["key"] = "lamp".into();
        self.sidecars[0]
            .build_api_request(&format!("POST /v1/limits/shop/units/{operation}"))
            .body(body.to_string())
            .send()
    }

    fn get_sold_count(&self) -> Value {
        self.call_stock_api("read", json!({})).parse_json()["sold"].take()
    }

    fn run_sluice(&self, arguments: &str) -> CommandOutput {
        let mut command = create_command("sluice");
        run_command(
            command.args(arguments.split(' ')).args(["--url", &self.sidecars[0].get_api_url()]),
            "",
        )
    }
}

/// Formats two `Stock` rules: `lamp_count` units of the SKU `lamp` and one of any other SKU, and
/// `per_user_limit` units for each user.
pub fn format_stock_limit(lamp_count: u32, per_user_limit: u32) -> String {
    let rule = format!("algorithm: Stock, cost: {{query: qty}}, {BUY_MATCHES}");
    crate::format_rate_limit(&format!(
        "redis: {{url: '@LEDGER@'}}, rules: [
          {{name: units, {rule}, key: [{{pathParam: sku}}], limit: 1, overrides: [{{values: [lamp], limit: {lamp_count}}}]}},
          {{name: cap, {rule}, key: [{{header: x-user}}], limit: {per_user_limit}}}]"
    ))
}

/// Formats a route on which a purchase runs once for each `x-user` and `idempotency-key`. The lock
/// node is unreachable, because the route does not need it.
fn format_idempotent_route(settings: &str) -> String {
    let idempotency = "once: {caller: [{header: x-user}], redis: {url: '@LEDGER@'}}";
    let route = format!(
        "{{name: pay, {BUY_MATCHES}, key: [{{header: idempotency-key}}], {idempotency}, {settings}}}"
    );
    let nodes = format!("redis: {{nodes: ['redis://{}']}}", allocate_address());
    format_manifest("DistributedLock", "shop", &format!("{nodes}, ttl: 1s, routes: [{route}]"))
}

/// An upstream that records the buyer of each order, and responds with the buyer and the order
/// number. Request headers control the response: `x-status` sets the status, `x-header` adds a
/// header of the form `name: value`, `x-millis` sets a delay, and `x-bytes` pads the body.
pub struct MockOrderService {
    pub address: SocketAddr,
    _server: MockUpstream,
    buyers: Arc<Mutex<Vec<String>>>,
}

impl MockOrderService {
    pub fn start() -> Self {
        let buyers = Arc::<Mutex<Vec<String>>>::default();
        let recorded_buyers = buyers.clone();
        let server = MockUpstream::start_http(move |request| {
            let get_header =
                |name| request.headers().get(name).and_then(|value| value.to_str().ok());
            let parse_header = |name| get_header(name).and_then(|text| text.parse::<u32>().ok());
            let buyer = get_header("x-user").unwrap_or_default();
            let mut buyers = recorded_buyers.lock();
            buyers.push(buyer.to_owned());
            let body = format!(
                "{buyer} {}{}",
                buyers.len(),
                " ".repeat(parse_header("x-bytes").unwrap_or(0) as usize)
            );
            let mut response = Response::builder().status(get_header("x-status").unwrap_or("200"));
            if let Some((name, value)) =
                get_header("x-header").and_then(|header| header.split_once(": "))
            {
                response = response.header(name, value);
            }
            let response = response
                .header("set-cookie", "a=b")
                .header("x-receipt", &b"caf\xe9"[..])
                .body(build_body(body));
            let delay = Duration::from_millis(parse_header("x-millis").unwrap_or(0).into());
            async move {
                tokio::time::sleep(delay).await;
                response.unwrap()
            }
        });
        Self { address: server.address, _server: server, buyers }
    }

    fn get_buyers(&self) -> Vec<String> {
        self.buyers.lock().clone()
    }

    fn get_max_orders_per_buyer(&self) -> usize {
        let mut buyers = self.get_buyers();
        buyers.sort();
        buyers.chunk_by(String::eq).map(<[_]>::len).max().unwrap_or(0)
    }
}

/// Formats the status of `response`, followed by its `sluice-error` code if it has one.
pub fn format_outcome(response: &TestResponse) -> String {
    format!("{} {}", response.status, response.get_header("sluice-error")).trim().to_owned()
}
