//! Starts one server on its CPU core, from a template in `tests/bench/config`.

use std::net::SocketAddr;
use std::process::Command;

use http::{HeaderMap, HeaderName, Request, Response};
use http_body_util::{BodyExt, Collected};
use hyper::body::Incoming;
use serde_json::json;
use sluice_tests::{
    JwtSigner, MockBody, MockUpstream, Process, RedisServer, allocate_address, build_body,
    get_repository_path, run_command,
};
use tempfile::TempDir;

use super::workload::Quota;

/// The load generator and the origin share one core, and the proxy under test has the other.
pub const LOAD_CORE: &str = "0";
pub const PROXY_CORE: &str = "1";

pub const BODY: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";

/// A large body is [`BODY`] repeated this many times, which is 1 MiB.
pub const LARGE_BODY_REPEATS: usize = 1 << 14;

const LUA_MODULES: &str = "load_module /usr/lib/nginx/modules/ndk_http_module.so; \
    load_module /usr/lib/nginx/modules/ngx_http_lua_module.so;";
const LUA_SETTINGS: &str = "init_by_lua_block { package.loaded.settings = \
    { host = '@HOST@', port = @REDIS_PORT@, limit = @LIMIT@, window = @WINDOW@ } }";

/// Moves every thread of a process to `cores`.
pub fn pin_process(process: u32, cores: &str) {
    run_command(Command::new("taskset").args(["-apc", cores, &process.to_string()]), "")
        .expect_success();
}

/// Runs `task` with this process pinned to the core of the load generator and the origin.
pub fn run_on_load_core<T>(task: impl FnOnce() -> T) -> T {
    pin_process(std::process::id(), LOAD_CORE);
    let result = task();
    pin_process(std::process::id(), &[LOAD_CORE, PROXY_CORE].join(","));
    result
}

/// The upstream servers, and the issuer of the clients' JWTs.
pub struct Origin {
    pub http1: Server,
    http2: Server,
    pub tunnels: MockUpstream,
    pub grpc: MockUpstream,
    signer: JwtSigner,
}

impl Origin {
    pub fn start() -> Self {
        let signer = JwtSigner::with_new_key("bench");
        let locations = format!(
            "location = /keys {{ return 200 '{}'; }} location = /large {{ root @DIRECTORY@; }} return 200 {BODY};",
            json!({ "keys": [signer.to_jwk()] })
        );
        let [http1, http2] = [false, true].map(|is_http2| {
            let origin = allocate_address();
            let quota = Quota { limit: 1, window_seconds: 1 };
            let server = Setup { core: LOAD_CORE, origin, quota, is_http2, redis: origin }
                .start_nginx(&locations);
            std::fs::write(server.directory.path().join("large"), BODY.repeat(LARGE_BODY_REPEATS))
                .expect("the temporary directory is writable");
            server
        });
        Self {
            http1,
            http2,
            tunnels: MockUpstream::start_tcp(super::tunnel::echo_messages),
            grpc: MockUpstream::start_http(echo_grpc_call),
            signer,
        }
    }

    pub fn get_server(&self, is_http2: bool) -> &Server {
        if is_http2 { &self.http2 } else { &self.http1 }
    }

    pub fn sign_bearer_token(&self, user: &str) -> String {
        self.signer.sign_bearer_token(&json!({ "sub": user, "exp": 1_u64 << 32 }))
    }
}

/// Echoes a unary gRPC call. nginx would respond before it had read the request, and reset the stream.
async fn echo_grpc_call(request: Request<Incoming>) -> Response<MockBody> {
    let message = request.collect().await.map_or_default(Collected::to_bytes);
    let trailers = HeaderMap::from_iter([(HeaderName::from_static("grpc-status"), 0.into())]);
    let body = build_body(message).with_trailers(std::future::ready(Some(Ok(trailers))));
    Response::builder()
        .header("content-type", "application/grpc")
        .body(body.boxed())
        .expect("the response is valid")
}

pub struct Server {
    pub address: SocketAddr,
    pub process: Process,
    /// The Redis servers of the proxy. The first one has its counters.
    pub redis_servers: Vec<RedisServer>,
    /// An upstream that does part of the measured work.
    pub app: Option<Box<Self>>,
    pub directory: TempDir,
}

impl Server {
    pub fn list_processes(&self) -> Vec<&Process> {
        let app = self.app.iter().map(|app| &app.process);
        self.redis_servers
            .iter()
            .map(RedisServer::process)
            .chain(app)
            .chain([&self.process])
            .collect()
    }
}

#[derive(Clone, Copy)]
pub struct Setup {
    pub core: &'static str,
    pub origin: SocketAddr,
    pub redis: SocketAddr,
    pub quota: Quota,
    pub is_http2: bool,
}

impl Setup {
    /// Starts the sidecar, with `flags` after the common flags.
    pub fn start_sidecar(self, manifests: &str, flags: &str) -> Server {
        let command = "@REPOSITORY@/target/static/sluice-sidecar --config @CONFIG@ --upstream @ORIGIN@ \
            --canary-upstream @ORIGIN@ --admin @HOST@:0";
        self.start_server("sluice.yaml", &[("MANIFESTS", manifests)], &format!("{command} {flags}"))
    }

    pub fn start_nginx(self, location: &str) -> Server {
        let protocol = if self.is_http2 { "http2" } else { "" };
        let uses_lua = location.contains("_by_lua");
        let modules = if uses_lua { LUA_MODULES } else { "" };
        let lua = if uses_lua { LUA_SETTINGS } else { "" };
        let variables =
            [("MODULES", modules), ("LUA", lua), ("LOCATION", location), ("PROTOCOL", protocol)];
        self.start_server("nginx.conf", &variables, "nginx -e stderr -c @CONFIG@")
    }

    /// Substitutes each `@NAME@` in the template `file` and in `command`, and runs the command.
    pub fn start_server(self, file: &str, variables: &[(&str, &str)], command: &str) -> Server {
        let address = allocate_address();
        let directory = TempDir::new().expect("a temporary directory");
        let config = directory.path().join(file);
        let common_variables = [
            ("HOST", address.ip().to_string()),
            ("PORT", address.port().to_string()),
            ("ORIGIN", self.origin.to_string()),
            ("ORIGIN_PORT", self.origin.port().to_string()),
            ("REDIS_PORT", self.redis.port().to_string()),
            ("LIMIT", self.quota.limit.to_string()),
            ("WINDOW", self.quota.window_seconds.to_string()),
            ("CONFIG", config.display().to_string()),
            ("DIRECTORY", directory.path().display().to_string()),
            ("REPOSITORY", get_repository_path("").display().to_string()),
        ];
        let expand_variables = |text: &str| {
            let values = variables
                .iter()
                .copied()
                .chain(common_variables.iter().map(|(name, value)| (*name, &**value)));
            values.fold(text.to_owned(), |text, (name, value)| {
                text.replace(&format!("@{name}@"), value)
            })
        };
        let template =
            std::fs::read_to_string(get_repository_path("tests/bench/config").join(file))
                .expect("the template is in the repository");
        std::fs::write(&config, expand_variables(&template))
            .expect("the temporary directory is writable");
        let mut pinned = Command::new("taskset");
        let mut process = Process::spawn(
            pinned.args(["--cpu-list", self.core]).args(command.split(' ').map(expand_variables)),
        );
        process.wait_until_listening(address);
        Server { address, process, redis_servers: Vec::new(), app: None, directory }
    }
}
