//! Tests `Global` rules while their Redis fails, fails over or is resharded.

use std::process::Command;

use serde_json::json;
use sluice_tests::{
    Certificate, LoadGenerator, MockUpstream, RedisServer, Sidecar, allocate_address, count_values,
    format_manifest, format_secret, run_command, run_concurrently, wait_until,
};

use crate::{format_rate_limit, send_concurrent_requests};

const STORE_UP_SERIES: &str = r#"sluice_limit_store_up{resource="shop"}"#;

fn format_limit_of_five(redis: &RedisServer, on_store_failure: &str) -> String {
    let rules = "[{name: a, limit: 5, window: 1h, key: [{query: user}]}]";
    format_rate_limit(&format!(
        "redis: {{url: '{}'}}, onStoreFailure: {on_store_failure}, rules: {rules}",
        redis.get_url()
    ))
}

/// Three sidecars, one for each value of `onStoreFailure`, each under a load that is within its
/// limit.
struct StoreFailureFixture([(Sidecar, LoadGenerator); 3]);

impl StoreFailureFixture {
    /// `redis` is the value of `spec.redis`, and `secrets` has the manifests of the Secrets that it
    /// names.
    fn start(redis: &str, secrets: &str, upstream: &MockUpstream) -> Self {
        let rules = "[{name: high, key: [{query: load}], limit: 1000000}, \
                     {name: five, key: [{query: user}], onMissingKey: Skip, limit: 5, window: 1h}]";
        Self(["LocalShare", "Allow", "Deny"].map(|mode| {
            let spec = format!("redis: {redis}, onStoreFailure: {mode}, rules: {rules}");
            let sidecar = Sidecar::start(&(format_rate_limit(&spec) + secrets), upstream.address);
            let load = LoadGenerator::start_at_rate(&[sidecar.address; 4], "/", 300.0);
            load.wait_for_responses(20);
            (sidecar, load)
        }))
    }

    fn wait_for_store_up(&self, expected: &str) {
        self.0.iter().for_each(|(sidecar, _)| sidecar.wait_for_metric(STORE_UP_SERIES, expected));
    }

    /// Sends 20 requests of `user` to each sidecar in sequence, and returns the status counts of
    /// each.
    fn send_user_requests(&self, user: &str) -> [String; 3] {
        let request_line = format!("GET /?user={user}");
        self.0.each_ref().map(|(sidecar, _)| {
            send_concurrent_requests(std::slice::from_ref(sidecar), &request_line, 20)
        })
    }

    #[track_caller]
    fn assert_counter_is_shared(&self, user: &str) {
        self.wait_for_store_up("1");
        assert_eq!(self.send_user_requests(user), ["200=5 429=15", "429=20", "429=20"]);
    }

    /// Asserts that no request of the load failed, and that only `Deny` rejected any.
    #[track_caller]
    fn assert_no_request_failed(self) {
        let [local_share, allow, deny] = self.0.map(|(_sidecar, load)| load.stop());
        assert!(
            local_share.keys().eq(&[200]) && allow.keys().eq(&[200]),
            "{local_share:?} {allow:?}"
        );
        assert!(deny.keys().all(|status| matches!(status, 200 | 429)), "{deny:?}");
    }
}

#[test]
fn each_on_store_failure_mode_applies_when_redis_is_killed_suspended_full_or_read_only() {
    let upstream = MockUpstream::start_echo("app");
    let faults: [[fn(&mut RedisServer); 2]; 4] = [
        [RedisServer::kill, RedisServer::restart],
        [|redis| redis.suspend(), |redis| redis.resume()],
        [
            |redis| redis.run_command("CONFIG SET maxmemory 1"),
            |redis| redis.run_command("CONFIG SET maxmemory 0"),
        ],
        [
            |redis| redis.run_command("REPLICAOF 127.0.0.1 0"),
            |redis| redis.run_command("REPLICAOF NO ONE"),
        ],
    ];
    for [inject_fault, repair_fault] in faults {
        let mut redis = RedisServer::start();
        let fixture =
            StoreFailureFixture::start(&format!("{{url: '{}'}}", redis.get_url()), "", &upstream);
        inject_fault(&mut redis);
        fixture.wait_for_store_up("0");

        let get_call_counts = || {
            fixture
                .0
                .each_ref()
                .map(|(sidecar, _)| sidecar.get_metric("sluice_limit_redis_calls_total"))
        };
        let initial_call_counts = get_call_counts();
        assert_eq!(fixture.send_user_requests("a"), ["200=5 429=15", "200=20", "429=20"]);
        assert_eq!(
            get_call_counts(),
            initial_call_counts,
            "a request called Redis while the circuit breaker was open"
        );

        repair_fault(&mut redis);
        fixture.assert_counter_is_shared("b");
        fixture.assert_no_request_failed();
    }
}

#[test]
fn counters_move_to_the_new_primary_after_a_manual_and_an_automatic_sentinel_failover() {
    let first_node = RedisServer::start_with_config("repl-diskless-sync-delay 0");
    let upstream = MockUpstream::start_echo("app");
    let host = first_node.address.ip();
    let port = first_node.address.port();
    let mut second_node = RedisServer::start_with_config(&format!(
        "repl-diskless-sync-delay 0\nreplicaof {host} {port}"
    ));
    // Sentinel closes every connection of a node whose role it changes.
    let try_command = |redis: &RedisServer, command_line: &str| {
        let arguments: Vec<_> = command_line.split(' ').collect();
        redis::Cmd::new().arg(arguments).query::<String>(&mut redis.connect()).unwrap_or_default()
    };
    let wait_for_replication = |replica: &RedisServer| {
        let get_info = || try_command(replica, "INFO replication");
        wait_until(get_info, |info| info.contains("master_link_status:up"));
    };
    wait_for_replication(&second_node);
    let sentinel = RedisServer::start_sentinel(&first_node, "");
    let unreachable_address = allocate_address();
    let redis = format!(
        "{{sentinel: {{nodes: ['redis://{unreachable_address}', '{}'], master: main}}}}",
        sentinel.get_url()
    );
    let fixture = StoreFailureFixture::start(&redis, "", &upstream);
    fixture.assert_counter_is_shared("a");

    let request_failover =
        || redis::cmd("SENTINEL").arg(&["FAILOVER", "main"]).exec(&mut sentinel.connect());
    wait_until(request_failover, Result::is_ok).unwrap();
    let wait_for_sidecar_connections = |redis: &RedisServer| {
        let list_clients = || try_command(redis, "CLIENT LIST TYPE normal");
        wait_until(list_clients, |clients| clients.matches("cmd=eval").count() == 3);
    };
    wait_for_sidecar_connections(&second_node);
    fixture.assert_counter_is_shared("b");
    assert_eq!(
        fixture.send_user_requests("a"),
        ["429=20"; 3],
        "the counter of user a was not replicated"
    );

    wait_for_replication(&first_node);
    second_node.kill();
    wait_for_sidecar_connections(&first_node);
    fixture.assert_counter_is_shared("c");
    fixture.assert_no_request_failed();
}

#[test]
fn resharding_a_redis_cluster_under_load_loses_no_counter() {
    let nodes = RedisServer::start_cluster();
    let upstream = MockUpstream::start_echo("app");
    let redis = format!("{{cluster: {{nodes: ['{}']}}}}", nodes[0].get_url());
    let fixture = StoreFailureFixture::start(&redis, "", &upstream);
    let rules = "[{name: a, key: [{query: user}], limit: 1, window: 1h}]";
    let spec = format!("redis: {redis}, onStoreFailure: Deny, rules: {rules}");
    let spread_sidecar =
        Sidecar::start(&format_manifest("RateLimit", "spread", &spec), upstream.address);
    let send_request_per_user = || {
        let get_status =
            |user| spread_sidecar.build_request(&format!("GET /?user={user}")).send().status;
        count_values(run_concurrently(60, get_status))
    };
    assert_eq!(send_request_per_user(), "200=60");
    let list_keys = |node: &RedisServer, resource| {
        node.run_command::<Vec<String>>(&format!("KEYS *:{resource}:*"))
    };
    assert!(nodes.iter().all(|node| !list_keys(node, "spread").is_empty()));
    fixture.assert_counter_is_shared("a");

    // Moves every hash slot off the node that has the keys under load.
    let loaded_node = nodes.iter().find(|node| !list_keys(node, "shop").is_empty()).unwrap();
    let weight = format!("{}=0", loaded_node.run_command::<String>("CLUSTER MYID"));
    let arguments =
        ["--cluster", "rebalance", &loaded_node.address.to_string(), "--cluster-weight", &weight];
    run_command(Command::new("redis-cli").args(arguments), "").expect_success();

    fixture.assert_counter_is_shared("b");
    assert_eq!(fixture.send_user_requests("a"), ["429=20"; 3]);
    assert_eq!(send_request_per_user(), "429=60");
    fixture.assert_no_request_failed();
}

#[test]
fn tls_and_password_come_from_secrets_and_wrong_values_are_reported_without_the_password() {
    let certificate = Certificate::generate();
    let upstream = MockUpstream::start_echo("app");
    let pem_path = certificate.get_path().display().to_string();
    let redis = RedisServer::start_with_config(&format!(
        "port 0\ntls-port @PORT@\ntls-cert-file {pem_path}\ntls-key-file {pem_path}\ntls-auth-clients no\n\
         user default off\nuser limits on >p%40ss:/@word ~sluice:* +@all"
    ));
    let create_manifests = |password: &str, ca_bundle: &str| {
        let spec = format!(
            "redis: {{url: 'rediss://{}', username: limits, \
             passwordSecretRef: {{name: redis, key: password}}, caSecretRef: {{name: redis, key: ca}}}}, \
             onStoreFailure: Deny, rules: [{{name: a, limit: 5, window: 1h}}]",
            redis.address
        );
        format_rate_limit(&spec)
            + &format_secret("redis", &json!({ "password": password, "ca": ca_bundle }))
    };
    for (password, ca_bundle, expected_error) in [
        ("wrong-password", &certificate.pem, "wrongpass"),
        ("p%40ss:/@word", &Certificate::generate().pem, "certificate"),
    ] {
        let sidecar = Sidecar::start(&create_manifests(password, ca_bundle), upstream.address);
        assert_eq!(sidecar.build_request("GET /").send().parse_json()["code"], "store-unavailable");
        let log =
            wait_until(|| sidecar.process.read_log(), |log| log.contains("follow onStoreFailure"));
        assert!(log.to_lowercase().contains(expected_error) && !log.contains(password), "{log}");
    }
    let sidecars =
        [Sidecar::start(&create_manifests("wrong-password", &certificate.pem), upstream.address)];
    sidecars[0].update_config(&create_manifests("p%40ss:/@word", &certificate.pem));
    assert_eq!(send_concurrent_requests(&sidecars, "GET /", 8), "200=5 429=3");
}

#[test]
fn the_count_in_redis_converges_to_the_number_of_admitted_requests() {
    let redis = RedisServer::start();
    let upstream = MockUpstream::start_echo("app");
    for algorithm in ["TokenBucket", "FixedWindow"] {
        let rules = format!("[{{name: a, algorithm: {algorithm}, limit: 1000000, window: 8760h}}]");
        let manifest =
            format_rate_limit(&format!("redis: {{url: '{}'}}, rules: {rules}", redis.get_url()));
        let sidecars = Sidecar::start_replicas::<2>(&manifest, upstream.address);
        let load = LoadGenerator::start_unpaced(
            &sidecars.each_ref().map(|sidecar| sidecar.address).repeat(4),
            "/",
        );
        load.wait_for_responses(2000);
        let admitted_count = load.stop()[&200];

        // A request whose cost exceeds the remaining tokens reports the count, once the token
        // leases have been returned.
        let strict_sidecar = Sidecar::start(
            &manifest.replace("limit:", "consistency: Strict, limit:"),
            upstream.address,
        );
        let acquire_all_tokens = || {
            strict_sidecar
                .build_api_request("POST /v1/limits/shop/a/acquire")
                .body(r#"{"cost": 1000000}"#)
                .send()
        };
        let remaining = (1_000_000 - admitted_count).to_string();
        wait_until(acquire_all_tokens, |response| {
            response.get_header("x-ratelimit-remaining") == remaining
        });
    }
}

#[test]
fn a_sidecar_starts_while_redis_is_down_and_connects_later() {
    let mut redis = RedisServer::start();
    let upstream = MockUpstream::start_echo("app");
    redis.kill();
    let sidecars =
        Sidecar::start_replicas::<2>(&format_limit_of_five(&redis, "LocalShare"), upstream.address);
    assert_eq!(send_concurrent_requests(&sidecars, "GET /?user=a", 20), "200=10 429=10");
    redis.restart();
    for sidecar in &sidecars {
        sidecar.wait_for_metric(STORE_UP_SERIES, "1");
    }
    redis.run_command::<()>("SCRIPT FLUSH");
    assert_eq!(send_concurrent_requests(&sidecars, "GET /?user=b", 20), "200=5 429=15");
}

#[test]
fn a_redis_key_contains_no_request_data_and_expires_when_its_bucket_is_full() {
    let redis = RedisServer::start();
    let upstream = MockUpstream::start_echo("app");
    let sidecar = Sidecar::start(&format_limit_of_five(&redis, "Deny"), upstream.address);
    assert_eq!(sidecar.build_request("GET /?user=%7Ba%7D%0D%0A*").send().status, 200);
    let keys: Vec<String> = redis.run_command("KEYS *:limit:*");
    assert_eq!(keys, ["sluice:v1:default:limit:shop:a:bucket:{583ea62be606a231bfc78019bfae490e}"]);
    let ttl_millis: u32 = redis.run_command(&format!("PTTL {}", keys[0]));
    assert!((600_000..=720_002).contains(&ttl_millis), "{ttl_millis}");
}
