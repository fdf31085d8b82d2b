//! Tests which Redis configurations are accepted as a ledger.

use sluice_tests::{RedisServer, Sidecar, TestResponse, read_code_blocks, wait_until};

use super::{MockOrderService, format_idempotent_route, format_outcome, format_stock_limit};

const ACL_WITHOUT_CONFIG: &str = "user default on nopass ~* &* +@all -config";

fn buy_lamp(sidecar: &Sidecar) -> TestResponse {
    sidecar
        .build_request("POST /buy/lamp?qty=1")
        .header("x-user", "a")
        .header("idempotency-key", "k")
        .send()
}

#[track_caller]
fn assert_ledger_is_rejected(ledger: &RedisServer, reason: &str) {
    let order_service = MockOrderService::start();
    let sidecar = Sidecar::start(
        &format_stock_limit(9, 9).replace("@LEDGER@", &ledger.get_url()),
        order_service.address,
    );
    wait_until(|| sidecar.process.read_log(), |log| log.contains(reason));
    let response = buy_lamp(&sidecar);
    assert_eq!(format_outcome(&response), "503 ledger-unavailable");
    assert!(response.parse_json()["detail"].to_string().contains(reason), "{response:?}");
    assert_eq!(order_service.get_buyers().len(), 0);
}

#[test]
fn a_server_that_can_acknowledge_a_write_before_fsync_is_rejected_with_the_reason() {
    for (settings, reason) in [
        ("always\nno-appendfsync-on-rewrite yes".to_owned(), "set no-appendfsync-on-rewrite no"),
        (format!("everysec\n{ACL_WITHOUT_CONFIG}"), "set appendonly yes and appendfsync always"),
        (format!("no\n{ACL_WITHOUT_CONFIG}"), "set appendonly yes and appendfsync always"),
        (format!("always\n{ACL_WITHOUT_CONFIG} -waitaof"), "rejects both CONFIG GET and WAITAOF"),
    ] {
        assert_ledger_is_rejected(
            &RedisServer::start_with_config(&format!("appendonly yes\nappendfsync {settings}")),
            reason,
        );
    }
    assert_ledger_is_rejected(&RedisServer::start_single_shard(), "is part of a Redis Cluster");
}

#[test]
fn a_server_with_a_replica_is_rejected() {
    for settings in ["always".to_owned(), format!("everysec\n{ACL_WITHOUT_CONFIG}")] {
        let primary = RedisServer::start_with_config(&format!(
            "repl-diskless-sync-delay 0\nappendonly yes\nappendfsync {settings}"
        ));
        let _replica = RedisServer::start_with_config(&format!(
            "replicaof {} {}",
            primary.address.ip(),
            primary.address.port()
        ));
        wait_until(
            || primary.run_command::<String>("INFO replication"),
            |info| info.contains("state=online"),
        );
        assert_ledger_is_rejected(&primary, "has a replica");
    }
}

#[test]
fn a_durable_server_works_with_the_documented_acl_or_without_the_config_command() {
    let documented_acl =
        format!("user default on nopass {}", read_code_blocks("docs/ledger.md", "text")[0]);
    for acl in [&documented_acl, ACL_WITHOUT_CONFIG] {
        let ledger =
            RedisServer::start_with_config(&format!("appendonly yes\nappendfsync always\n{acl}"));
        let order_service = MockOrderService::start();
        let manifests = (format_stock_limit(9, 9) + &format_idempotent_route(""))
            .replace("@LEDGER@", &ledger.get_url());
        let sidecar = Sidecar::start(&manifests, order_service.address);
        assert_eq!([(); 2].map(|()| buy_lamp(&sidecar).status), [200; 2], "{acl}");
        assert_eq!(order_service.get_buyers().len(), 1);
    }
}
