//! Tests the formats of the data in Redis and in the state file.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::process::Command;

use http::Response;
use serde_json::{Value, json};
use sluice_tests::fixture::{assert_has_metrics, read_json, read_text};
use sluice_tests::{
    FakeClock, MockUpstream, RawConnection, RedisServer, Sidecar, TestResponse, allocate_address,
    build_body, create_command, wait_until,
};
use tempfile::NamedTempFile;

/// Lock nodes store a hash of their own addresses, so the recorded node can be restored only here.
const RECORDED_LOCK_NODE: (Ipv4Addr, u16) = (Ipv4Addr::new(127, 3, 0, 1), 21_000);

/// The Redis servers of `policies.yaml`, by their names in `redis.json`.
struct RedisServers(BTreeMap<&'static str, RedisServer>);

impl RedisServers {
    fn start(lock_node: SocketAddr) -> Self {
        Self(BTreeMap::from([
            ("limits", RedisServer::start()),
            ("cluster", RedisServer::start_single_shard()),
            ("ledger", RedisServer::start_durable()),
            ("locks", RedisServer::start_at(lock_node, "")),
        ]))
    }

    fn start_sidecar(&self, upstream: &MockUpstream, state_file: &NamedTempFile) -> Sidecar {
        let mut manifests = read_text("policies.yaml");
        for (name, server) in &self.0 {
            manifests = manifests.replace(&format!("@{}@", name.to_uppercase()), &server.get_url());
        }
        let mut command = create_command("sluice-sidecar");
        command.arg("--access-log").arg("--state").arg(state_file.path());
        let sidecar = Sidecar::start_with_command(command, &manifests, upstream.address);
        for resource in ["mutex", "readers", "permits"] {
            sidecar
                .wait_for_metric(&format!(r#"sluice_lock_quorum{{resource="{resource}"}}"#), "1");
        }
        sidecar
    }
}

fn create_state_file(text: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    file
}

fn start_upstream() -> MockUpstream {
    MockUpstream::start_http(|request| async move {
        if request.uri().path().starts_with("/hang") {
            std::future::pending::<()>().await;
        }
        Response::new(build_body("ran again"))
    })
}

fn get_entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// Restarts `server` under `clock`, and writes the recorded `keys` to it.
fn restore_keys(server: &mut RedisServer, clock: &FakeClock, keys: &Value) {
    let mut command = clock.apply_to_command(Command::new("redis-server"));
    command.env("TZ", "UTC");
    server.restart_with_command(command);
    FakeClock::assert_loaded(server.process());
    let info: redis::InfoDict = server.run_command("INFO");
    if info.get("cluster_enabled") == Some(1) {
        server.wait_until_cluster_is_up();
    }
    let run_id: String = info.get("run_id").unwrap();
    // Each character of a recorded value is one byte.
    let decode_bytes = |value: &Value| -> Vec<u8> {
        let text = value.as_str().unwrap().replace("@RUN_ID@", &run_id);
        text.chars().map(|character| character.try_into().unwrap()).collect()
    };
    let mut pipeline = redis::pipe();
    for (key, entry) in get_entries(keys) {
        for (field, value) in get_entries(&entry["hash"]) {
            pipeline.hset(key, field, decode_bytes(value));
        }
        if let Some(value) = entry.get("string") {
            pipeline.set(key, decode_bytes(value));
        }
        if let Some(time) = entry["expiresAtMs"].as_i64() {
            pipeline.pexpire_at(key, time);
        }
    }
    pipeline.exec(&mut server.connect()).expect("the keys are valid");
}

fn send_recorded_request(sidecar: &Sidecar, request: &Value) -> TestResponse {
    let request_line = request["line"].as_str().unwrap();
    let mut builder = if request_line.contains("/v1/") {
        sidecar.build_api_request(request_line)
    } else {
        sidecar.build_request(request_line)
    };
    for (name, value) in get_entries(&request["headers"]) {
        builder = builder.header(name, value.as_str().unwrap());
    }
    builder.body(request["body"].as_str().unwrap_or_default().to_owned()).http2().send()
}

fn find_request(request_line: &str) -> Value {
    let requests: Vec<Value> = serde_json::from_value(read_json("requests.json")).unwrap();
    requests.into_iter().find(|request| request["line"] == request_line).unwrap()
}

#[test]
fn recorded_counters_stock_responses_and_locks_are_all_read() {
    let recording = read_json("redis.json");
    // An absolute time stops the servers' clocks, so no recorded lease expires during the test.
    let recorded_at = recording["recordedAt"].as_str().unwrap();
    let clock = FakeClock::with_offset(recorded_at);
    // A cluster node accepts commands only after its clock has run for two seconds.
    let running_clock = FakeClock::with_offset(&format!("@{recorded_at}"));
    let mut servers = RedisServers::start(RECORDED_LOCK_NODE.into());
    for (name, server) in &mut servers.0 {
        let clock = if *name == "cluster" { &running_clock } else { &clock };
        restore_keys(server, clock, &recording["servers"][name]);
    }
    let upstream = start_upstream();
    let state_file = create_state_file(&read_text("state.json"));
    let sidecar = servers.start_sidecar(&upstream, &state_file);
    let repeat_request =
        |request_line: &str| send_recorded_request(&sidecar, &find_request(request_line));

    // Two of five requests were admitted before the recording.
    for request_line in ["GET /token", "GET /fixed", "GET /sliding", "GET /sharded"] {
        assert_eq!(
            [(); 4].map(|()| repeat_request(request_line).status),
            [200, 200, 200, 429],
            "{request_line}"
        );
    }
    for request_line in ["GET /leaky", "GET /warm", "GET /hang/slots"] {
        assert_eq!(repeat_request(request_line).status, 429, "{request_line}");
    }
    assert_eq!(
        repeat_request("POST /v1/limits/sale/units/restock").parse_json(),
        json!({ "limit": 10, "added": 5, "sold": 3, "remaining": 12 })
    );

    for request_line in ["POST /pay?order=1", "POST /pay/form"] {
        let replay = repeat_request(request_line);
        assert_eq!((replay.status, &*replay.body), (201, &b"stable"[..]), "{request_line}");
        assert_eq!(replay.headers["x-receipt"].as_bytes(), b"caf\xe9");
    }
    let replay = repeat_request("POST /pay/trailers");
    assert_eq!((&*replay.body, replay.get_header("x-sum")), (&b"paid"[..], "7"));
    for (request_line, code) in [
        ("POST /pay/large", "outcome-unknown"),
        ("POST /pay/crash", "outcome-unknown"),
        ("POST /hang/pay", "lock-busy"),
        ("POST /v1/locks/mutex/acquire", "lock-busy"),
    ] {
        assert_eq!(repeat_request(request_line).get_header("sluice-error"), code, "{request_line}");
    }
    assert_eq!(
        upstream.connection_count(),
        12,
        "only the admitted requests may reach the upstream"
    );

    let write_lock_request =
        sidecar.build_api_request("POST /v1/locks/readers/acquire").body(r#"{"key": ["a", "b"]}"#);
    assert_eq!(write_lock_request.send().status, 409);
    assert_eq!(repeat_request("POST /v1/locks/readers/acquire").status, 200);
    let request_line = "POST /v1/locks/permits/acquire";
    let lease = repeat_request(request_line).parse_json();
    let recorded_lease = &find_request(request_line)["response"];
    assert!(lease["slot"].is_u64() && lease["slot"] != recorded_lease["slot"], "{lease}");
    assert!(lease["token"].as_u64() > recorded_lease["token"].as_u64(), "{lease}");
    assert_eq!(repeat_request(request_line).status, 409);

    let request_line = "POST /v1/ids/mutex";
    let parse_id = |body: &Value| body["ids"][0].as_str().unwrap().parse::<u64>().unwrap();
    assert!(
        parse_id(&repeat_request(request_line).parse_json())
            > parse_id(&find_request(request_line)["response"])
    );
}

#[test]
fn the_recorded_state_file_detects_an_empty_ledger() {
    let servers = RedisServers::start(allocate_address());
    let upstream = start_upstream();
    let state_file = create_state_file(&read_text("state.json"));
    let sidecar = servers.start_sidecar(&upstream, &state_file);
    for request_line in ["GET /buy/lamp", "POST /pay?order=1"] {
        let get_detail = || {
            send_recorded_request(&sidecar, &find_request(request_line)).parse_json()["detail"]
                .to_string()
        };
        wait_until(get_detail, |detail| detail.contains("was wiped or rolled back"));
    }
    assert_eq!(upstream.connection_count(), 0);
}

#[test]
fn the_recorded_requests_write_the_recorded_keys_fields_and_metrics() {
    let mut servers = RedisServers::start(allocate_address());
    let upstream = start_upstream();
    let state_file = create_state_file("{}");
    let sidecar = servers.start_sidecar(&upstream, &state_file);
    let mut pending_connections = Vec::new();
    for request in read_json("requests.json").as_array().unwrap() {
        let request_line = request["line"].as_str().unwrap();
        if request.get("isPending").is_none() {
            assert!(send_recorded_request(&sidecar, request).status < 300, "{request_line}");
        } else if !request_line.contains("/v1/") {
            let mut connection = RawConnection::connect(sidecar.address);
            connection.send(&format!(
                "{request_line} HTTP/1.1\nx-user: alice\nidempotency-key: running\n\n"
            ));
            pending_connections.push(connection);
        }
    }
    assert_eq!(sidecar.build_request("GET /leaky").header("x-user", "alice").send().status, 429);
    assert_has_metrics(
        str::from_utf8(&sidecar.build_admin_request("GET /metrics").send().body).unwrap(),
        "sidecar",
    );

    let recording = read_json("redis.json");
    let wait_for_keys = |server: &RedisServer, keys: &Value| {
        for (key, entry) in get_entries(keys) {
            // A field of three hexadecimal digits holds the highest token of a random worker or a lock.
            let fields = get_entries(&entry["hash"])
                .filter(|(field, _)| field.len() != 3 || u16::from_str_radix(field, 16).is_err());
            let commands = fields.map(|(field, _)| format!("HEXISTS {key} {field}"));
            for command in commands.chain([format!("EXISTS {key}")]) {
                wait_until(
                    || (&command, server.run_command::<bool>(&command)),
                    |(_, exists)| *exists,
                );
            }
        }
    };
    for (name, server) in &servers.0 {
        wait_for_keys(server, &recording["servers"][name]);
    }
    let lock_node = servers.0.get_mut("locks").unwrap();
    lock_node.restart();
    wait_for_keys(lock_node, &recording["servers"]["restartedLockNode"]);
}
