//! The proxy configurations that the benchmark compares.

use std::net::SocketAddr;

use sluice_tests::{RedisServer, TestRequest, format_manifest, wait_until};

use super::server::{LOAD_CORE, Origin, PROXY_CORE, Server, Setup, pin_process};
use super::workload::{Quota, Workload};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ProxyKind {
    Leased,
    Strict,
    Pod,
    ThousandRules,
    ThousandHosts,
    Tokens,
    TwoThreads,
    Api,
    Guarded,
    Stock,
    Once,
    UnderLock,
    Nginx,
    Haproxy,
    Envoy,
    NginxRedis,
    NginxStock,
}

const PORT_FLAGS: &str = "--listen @HOST@:@PORT@ --api @HOST@:0";
const REDIS_FIELD: &str = "redis: {url: 'redis://@HOST@:@REDIS_PORT@'}";

impl ProxyKind {
    pub fn get_name(self) -> &'static str {
        match self {
            Self::Leased => "`Leased`",
            Self::Strict => "`Strict`",
            Self::Pod => "`Pod`",
            Self::ThousandRules => "1,000 rules by path",
            Self::ThousandHosts => "1,000 rules by host",
            Self::Tokens => "JWT keys",
            Self::TwoThreads => "two threads",
            Self::Api => "through the API",
            Self::Guarded => "a guarded route",
            Self::Stock => "`Stock`",
            Self::Once => "`once`",
            Self::UnderLock => "the sale under a lock",
            Self::Nginx => "nginx",
            Self::Haproxy => "HAProxy",
            Self::Envoy => "Envoy",
            Self::NginxRedis | Self::NginxStock => "nginx + Lua + Redis",
        }
    }

    fn is_baseline(self) -> bool {
        matches!(
            self,
            Self::Nginx | Self::Haproxy | Self::Envoy | Self::NginxRedis | Self::NginxStock
        )
    }

    pub fn start(self, origin: &Origin, workload: Workload, limit: u32) -> Server {
        self.start_with_redis_route(origin, workload, limit, |redis| redis)
    }

    /// Starts the proxy. `route_to_redis` maps the address of its Redis to the address that it uses.
    pub fn start_with_redis_route(
        self,
        origin: &Origin,
        workload: Workload,
        limit: u32,
        route_to_redis: impl FnOnce(SocketAddr) -> SocketAddr,
    ) -> Server {
        let mut redis_servers = match self {
            Self::Pod | Self::Nginx | Self::Haproxy | Self::Envoy | Self::Guarded => Vec::new(),
            Self::Stock | Self::Once | Self::UnderLock | Self::NginxStock => {
                vec![RedisServer::start_durable()]
            }
            _ => vec![RedisServer::start()],
        };
        let has_lock = matches!(self, Self::Guarded | Self::UnderLock);
        let node_count = if has_lock { 3 } else { 0 };
        let nodes: Vec<_> = (0..node_count).map(|_| RedisServer::start()).collect();
        let urls: Vec<_> = nodes.iter().map(RedisServer::get_url).collect();
        redis_servers.extend(nodes);
        for redis in &redis_servers {
            pin_process(redis.process().id(), PROXY_CORE);
        }

        // Sluice uses the client's protocol to the upstream. The baselines use HTTP/1.1 except for gRPC.
        let upstream = match workload {
            Workload::Tunnels => origin.tunnels.address,
            Workload::Grpc => origin.grpc.address,
            _ => origin.get_server(workload.is_http2() && !self.is_baseline()).address,
        };
        let setup = Setup {
            core: PROXY_CORE,
            origin: upstream,
            redis: redis_servers.first().map_or(upstream, |redis| route_to_redis(redis.address)),
            quota: Quota { limit, ..workload.get_quota() },
            is_http2: workload.is_http2(),
        };
        let server = Server { redis_servers, ..self.start_server(setup, workload, &urls) };
        // New lock nodes wait before they vote, and Envoy listens before it can reach its origin.
        if has_lock || self == Self::Envoy {
            wait_until(
                || {
                    TestRequest::new(server.address, "GET /")
                        .header("x-user", "first")
                        .send()
                        .status
                },
                |status| *status != 503,
            );
        }
        server
    }

    fn start_server(self, setup: Setup, workload: Workload, lock_nodes: &[String]) -> Server {
        let format_rule = |name, extra_fields: &str| {
            format!("{{name: r{name}, limit: @LIMIT@, key: [{{header: x-user}}], {extra_fields}}}")
        };
        let format_rate_rule =
            |extra_fields: &str| format_rule(0, &format!("window: @WINDOW@s, {extra_fields}"));
        let format_thousand_rules = |entry: &str| {
            let format_rule = |index: u32| {
                format_rule(
                    index,
                    &format!("matches: [{{{}}}]", entry.replace("NUMBER", &index.to_string())),
                )
            };
            (0..1000).map(format_rule).collect::<Vec<_>>().join(", ")
        };
        // With Deny, a run that cannot reach Redis fails instead of appearing fast.
        let format_limit = |rules: &str, extra_fields: &str| {
            format_manifest(
                "RateLimit",
                "bench",
                &format!("{REDIS_FIELD}, onStoreFailure: Deny, rules: [{rules}], {extra_fields}"),
            )
        };
        let format_lock = |nodes: &[String], extra_fields: &str| {
            let routes = format!("[{{name: a, key: [{{header: x-user}}], {extra_fields}}}]");
            format_manifest(
                "DistributedLock",
                "bench",
                &format!("ttl: 1s, redis: {{nodes: {nodes:?}}}, routes: {routes}"),
            )
        };
        let format_location = |directive: &str| match workload {
            Workload::Grpc => format!("{directive}; grpc_pass origin;"),
            Workload::Tunnels => format!(
                "{directive}; proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection upgrade; proxy_pass http://origin;"
            ),
            _ => format!("{directive}; proxy_pass http://origin;"),
        };
        let format_lua_directive =
            |name| format!("access_by_lua_file @REPOSITORY@/tests/bench/config/{name}.lua");
        let start_sidecar = |manifests: String| setup.start_sidecar(&manifests, PORT_FLAGS);
        match self {
            Self::Leased => start_sidecar(format_limit(&format_rate_rule(""), "")),
            Self::Strict => {
                start_sidecar(format_limit(&format_rate_rule("consistency: Strict"), ""))
            }
            Self::Pod => start_sidecar(format_limit(&format_rate_rule("scope: Pod"), "")),
            Self::ThousandRules => start_sidecar(format_limit(
                &format_thousand_rules("path: {value: /api/NUMBER}"),
                "",
            )),
            Self::ThousandHosts => {
                start_sidecar(format_limit(&format_thousand_rules("host: shop-NUMBER"), ""))
            }
            Self::Tokens => start_sidecar(format_limit(
                &format_rate_rule("onMissingKey: Deny").replace("header: x-user", "jwtClaim: sub"),
                "identity: {jwt: {jwksURL: 'http://@ORIGIN@/keys'}}",
            )),
            Self::TwoThreads => setup.start_sidecar(
                &format_limit(&format_rate_rule(""), ""),
                &format!("{PORT_FLAGS} --threads 2"),
            ),
            Self::Api => setup.start_sidecar(
                &format_limit(&format_rate_rule(""), ""),
                "--listen @HOST@:0 --api @HOST@:@PORT@",
            ),
            Self::Guarded => start_sidecar(format_lock(lock_nodes, "")),
            Self::Stock => start_sidecar(format_limit(&format_rule(0, "algorithm: Stock"), "")),
            Self::Once => {
                let unused = ["redis://@HOST@:1".to_owned()];
                start_sidecar(format_lock(
                    &unused,
                    &format!("once: {{caller: [{{header: host}}], {REDIS_FIELD}}}"),
                ))
            }
            Self::UnderLock => {
                let app = Setup { core: LOAD_CORE, ..setup }
                    .start_nginx(&format_location(&format_lua_directive("stock")));
                let sidecar = Setup { origin: app.address, ..setup }
                    .start_sidecar(&format_lock(lock_nodes, ""), PORT_FLAGS);
                Server { app: Some(app.into()), ..sidecar }
            }
            Self::Nginx => {
                setup.start_nginx(&format_location("limit_req zone=users burst=@LIMIT@ nodelay"))
            }
            Self::Haproxy => setup.start_server("haproxy.cfg", &[], "haproxy -db -f @CONFIG@"),
            Self::Envoy => setup.start_server(
                "envoy.yaml",
                &[],
                "envoy --concurrency 1 --disable-hot-restart --log-level error -c @CONFIG@",
            ),
            Self::NginxRedis => setup.start_nginx(&format_location(&format_lua_directive("limit"))),
            Self::NginxStock => setup.start_nginx(&format_location(&format_lua_directive("stock"))),
        }
    }
}
