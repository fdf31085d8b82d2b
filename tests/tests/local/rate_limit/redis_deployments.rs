//! Tests the Redis deployments that the documentation describes: ACLs, database numbers, and a
//! cluster configured through `url`.

use sluice_tests::{
    MockUpstream, RedisServer, Sidecar, allocate_address, count_values, format_manifest,
    read_code_blocks, run_concurrently,
};

use crate::format_rate_limit;

const PER_USER_RULE: &str = "{name: user, key: [{query: user}], limit: 5, window: 1h}";
const TOTAL_RULE: &str = "{name: all, limit: 1000, window: 1h}";

/// Sends 20 requests for each of 20 users across two sidecars, and counts their statuses.
fn send_requests(redis: &str, rules: &str) -> String {
    let upstream = MockUpstream::start_echo("app");
    let manifest = format_rate_limit(&format!("redis: {redis}, rules: [{rules}]"));
    let sidecars = Sidecar::start_replicas::<2>(&manifest, upstream.address);
    let get_status = |index: usize| {
        sidecars[index % 2].build_request(&format!("GET /?user={}", index / 2 % 20)).send().status
    };
    let statuses = count_values(run_concurrently(400, get_status));
    for sidecar in &sidecars {
        assert!(
            !sidecar.process.read_log().contains("onStoreFailure"),
            "{}",
            sidecar.process.read_log()
        );
    }
    statuses
}

fn read_limit_acl() -> String {
    format!("limits on nopass {}", read_code_blocks("docs/rate-limits.md", "acl")[0].trim())
}

#[test]
fn a_redis_cluster_configured_by_url_admits_exactly_the_limit() {
    let single_shard = [RedisServer::start_single_shard()];
    for nodes in [&single_shard[..], &RedisServer::start_cluster()] {
        for node in nodes {
            node.run_command::<()>(&format!("ACL SETUSER {}", read_limit_acl()));
        }
        let redis = format!("{{url: 'redis://limits:any@{}'}}", nodes[0].address);
        for rules in [PER_USER_RULE.to_owned(), format!("{PER_USER_RULE}, {TOTAL_RULE}")] {
            assert_eq!(send_requests(&redis, &rules), "200=100 429=300", "{rules}");
        }
    }
}

#[test]
fn the_rate_limit_acl_allows_selecting_a_database_on_the_oldest_and_the_current_redis() {
    let settings = format!("user {}", read_limit_acl());
    for server in
        [RedisServer::start_oldest_version(&settings), RedisServer::start_with_config(&settings)]
    {
        let redis = format!("{{url: 'redis://limits:any@{}/3'}}", server.address);
        assert_eq!(send_requests(&redis, PER_USER_RULE), "200=100 429=300");
    }
}

#[test]
fn the_database_of_a_sentinel_url_is_selected_on_the_primary() {
    let primary = RedisServer::start();
    let sentinel = RedisServer::start_sentinel(&primary, "");
    let redis = format!("{{sentinel: {{nodes: ['{}/3'], master: main}}}}", sentinel.get_url());
    assert_eq!(send_requests(&redis, PER_USER_RULE), "200=100 429=300");
    let keyspace: String = primary.run_command("INFO keyspace");
    assert!(keyspace.contains("db3:") && !keyspace.contains("db0:"), "{keyspace}");
}

#[test]
fn the_lock_and_ledger_acls_work_on_the_oldest_redis() {
    let read_acl =
        |page| format!("user a on nopass {}", read_code_blocks(page, "text")[0].replace('\n', " "));
    let node = RedisServer::start_oldest_version(&read_acl("docs/locks.md"));
    let ledger = RedisServer::start_oldest_version(&format!(
        "appendonly yes\nappendfsync always\n{}",
        read_acl("docs/ledger.md")
    ));
    let lock_spec = format!("ttl: 1s, redis: {{nodes: ['redis://a:any@{}/1']}}", node.address);
    let stock_spec = format!(
        "redis: {{url: 'redis://a:any@{}/1'}}, rules: [{{name: a, algorithm: Stock, limit: 1}}]",
        ledger.address
    );
    let sidecar = Sidecar::start(
        &(format_manifest("DistributedLock", "a", &lock_spec) + &format_rate_limit(&stock_spec)),
        allocate_address(),
    );
    sidecar.wait_for_metric(r#"sluice_lock_quorum{resource="a"}"#, "1");
    for _ in 0..2 {
        assert_eq!(
            sidecar
                .build_api_request("POST /v1/locks/a/acquire")
                .body(r#"{"wait": "20s"}"#)
                .send()
                .status,
            200
        );
    }
    assert_eq!(
        [(); 2].map(|()| sidecar.build_api_request("POST /v1/limits/shop/a/acquire").send().status),
        [200, 429]
    );
}
