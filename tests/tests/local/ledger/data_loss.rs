//! Tests a ledger that crashes, loses data, runs out of memory or is misconfigured.

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::RwLock;
use sluice_tests::{
    RedisServer, Sidecar, TestRequest, TestResponse, allocate_address, create_command, run_command,
    run_concurrently, wait_until,
};

use super::{
    LedgerFixture, MockOrderService, format_idempotent_route, format_outcome, format_stock_limit,
};

#[test]
fn killing_sidecars_and_the_ledger_under_load_never_oversells() {
    let order_service = MockOrderService::start();
    let mut fixture = LedgerFixture::start(&format_stock_limit(1000, 2), order_service.address, 3);
    let addresses =
        RwLock::new([0, 1, 2].map(|sidecar_index| fixture.sidecars[sidecar_index].address));
    let is_stopped = AtomicBool::new(false);
    let run_buyer = |buyer: usize| {
        for attempt in (0..).take_while(|_| !is_stopped.load(Relaxed)) {
            let request = TestRequest::new(addresses.read()[attempt % 3], "POST /buy/lamp?qty=1");
            let response = request
                .header("x-user", &format!("{buyer}-{}", attempt / 3))
                .header("x-millis", "10")
                .try_send();
            if response.is_ok_and(|response| response.status == 503) {
                std::thread::sleep(std::time::Duration::from_millis(50));
            }
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(|| run_concurrently(16, run_buyer));
        let _stop_guard = SetFlagOnDrop(&is_stopped);
        for (round, sold_count) in [100, 250, 400, 550, 700].into_iter().enumerate() {
            wait_until(|| order_service.get_buyers().len(), |count| *count >= sold_count);
            if round % 2 == 1 {
                fixture.ledger.restart();
            }
            fixture.sidecars[round % 3] = fixture.start_sidecar();
            addresses.write()[round % 3] = fixture.sidecars[round % 3].address;
        }
        wait_until(|| fixture.get_sold_count(), |sold_count| *sold_count == 1000);
    });
    // Each of the seven kills can leak the units of the 16 requests in flight.
    assert!(
        (1000 - 7 * 16..=1000).contains(&order_service.get_buyers().len()),
        "{}",
        order_service.get_buyers().len()
    );
    assert_eq!(order_service.get_max_orders_per_buyer(), 2);
}

/// Sets its flag when it is dropped, so also when the test panics.
struct SetFlagOnDrop<'a>(&'a AtomicBool);

impl Drop for SetFlagOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

/// Waits for an error response whose `detail` contains `reason`. Asserts that every response until
/// then is `503 ledger-unavailable`.
#[track_caller]
fn wait_for_ledger_error(send_order: impl Fn() -> TestResponse, reason: &str) {
    let get_detail = || {
        let response = send_order();
        assert_eq!(format_outcome(&response), "503 ledger-unavailable");
        response.parse_json()["detail"].to_string()
    };
    wait_until(get_detail, |detail| detail.contains(reason));
}

/// Sets the count to `sold_count` and resets the ledger. Asserts that exactly the rest of the 10
/// units can then be sold.
fn assert_recovery(fixture: &LedgerFixture, sold_count: u32) {
    fixture
        .run_sluice(&format!("stock set shop units lamp --amount {sold_count} --added 0"))
        .expect_success();
    assert_eq!(fixture.send_order(0, "a", 1).status, 503);
    assert_eq!(fixture.run_sluice("ledger reset shop").expect_success(), "shop reopened\n");
    wait_until(
        || fixture.send_order(fixture.sidecars.len() - 1, "a", 10 - sold_count).status,
        |status| *status == 200,
    );
    wait_until(|| fixture.send_order(0, "a", 1).status, |status| *status == 429);
    assert_eq!(fixture.get_sold_count(), 10);
}

#[test]
fn a_flushed_ledger_is_unavailable_until_it_is_reset() {
    let order_service = MockOrderService::start();
    let fixture = LedgerFixture::start(&format_stock_limit(10, 99), order_service.address, 2);
    assert_eq!(
        [fixture.send_order(0, "a", 4).status, fixture.send_order(1, "a", 2).status],
        [200; 2]
    );
    assert_eq!(fixture.run_sluice("ledger reset shop").expect_success(), "shop had lost no data\n");
    fixture.ledger.run_command::<()>("FLUSHALL");
    wait_for_ledger_error(
        || fixture.send_order(1, "a", 1),
        "`sluice stock set`, then run `sluice ledger reset shop`",
    );
    wait_for_ledger_error(|| fixture.send_order(0, "a", 1), "was wiped or rolled back");
    assert_eq!(
        fixture.sidecars[0].get_metric(r#"sluice_ledger_open{resource="shop",book="stock"}"#),
        "0"
    );
    assert_recovery(&fixture, 6);
}

#[test]
fn a_flush_while_no_sidecar_ran_is_detected_through_the_state_file() {
    let order_service = MockOrderService::start();
    let mut fixture = LedgerFixture::start(&format_stock_limit(10, 99), order_service.address, 1);
    assert_eq!(fixture.send_order(0, "a", 6).status, 200);
    let read_state =
        || std::fs::read_to_string(fixture.state_directory.path().join("state")).unwrap();
    wait_until(read_state, |state| state.contains(r#""writes":1"#));
    fixture.sidecars.clear();
    fixture.ledger.run_command::<()>("FLUSHALL");
    fixture.sidecars.push(fixture.start_sidecar());
    wait_for_ledger_error(|| fixture.send_order(0, "a", 1), "was wiped or rolled back");
    assert_recovery(&fixture, 6);
}

#[test]
fn a_ledger_restored_from_a_backup_is_unavailable_even_to_sidecars_that_lost_no_write() {
    let order_service = MockOrderService::start();
    let mut fixture = LedgerFixture::start(&format_stock_limit(10, 99), order_service.address, 2);
    let directory = fixture.ledger.directory().to_owned();
    let run_script =
        |script| run_command(Command::new("sh").current_dir(&directory), script).expect_success();
    assert_eq!(fixture.send_order(0, "a", 1).status, 200);
    fixture.run_sluice("stock restock shop units lamp --amount 7").expect_success();
    run_script("cp -r appendonlydir backup");
    assert_eq!(fixture.send_order(1, "a", 8).status, 200);
    fixture.ledger.kill();
    run_script("rm -r appendonlydir && mv backup appendonlydir");
    fixture.ledger.restart();
    wait_for_ledger_error(|| fixture.send_order(0, "a", 1), "was wiped or rolled back");
    assert_recovery(&fixture, 9);
}

#[test]
fn a_ledger_with_an_eviction_policy_is_unavailable_and_needs_a_reset_after_an_eviction() {
    let order_service = MockOrderService::start();
    let mut fixture = LedgerFixture::start(
        &(format_stock_limit(10, 99) + &format_idempotent_route("")),
        order_service.address,
        1,
    );
    let send_order = |fixture: &LedgerFixture, key| {
        fixture.build_order(0, "a", "qty=1").header("idempotency-key", key).send()
    };
    assert_eq!(send_order(&fixture, "1").status, 200);
    fixture.ledger.run_command::<()>("CONFIG SET maxmemory-policy volatile-lru maxmemory 1");
    wait_until(
        || fixture.ledger.run_command::<String>("INFO stats"),
        |stats| !stats.contains("evicted_keys:0"),
    );
    for partition in ["stock", "pay"] {
        fixture.sidecars[0].wait_for_metric(
            &format!(r#"sluice_ledger_open{{resource="shop",book="{partition}"}}"#),
            "0",
        );
    }
    wait_for_ledger_error(
        || send_order(&fixture, "1"),
        "may evict keys; set maxmemory-policy to noeviction",
    );
    // A restart restores the server's original settings and resets its eviction count.
    fixture.ledger.restart();
    wait_for_ledger_error(
        || send_order(&fixture, "1"),
        "has evicted keys, so it may have lost idempotency records",
    );
    fixture.run_sluice("ledger reset shop --route pay").expect_success();
    wait_for_ledger_error(
        || send_order(&fixture, "2"),
        "has evicted keys, so it may have lost stock counts",
    );
    fixture.run_sluice("ledger reset shop").expect_success();
    wait_until(|| send_order(&fixture, "2").status, |status| *status == 200);
    assert_eq!(order_service.get_buyers().len(), 2);
}

#[test]
fn a_nearly_full_ledger_rejects_new_requests_and_still_replays_and_refunds() {
    let order_service = MockOrderService::start();
    let fixture = LedgerFixture::start(
        &(format_stock_limit(10, 99) + &format_idempotent_route("")),
        order_service.address,
        1,
    );
    let send_order =
        |key| fixture.build_order(0, "a", "qty=1").header("idempotency-key", key).send();
    assert_eq!(send_order("1").status, 200);
    fixture.ledger.run_command::<()>("SETRANGE filler 40000000 x");
    let memory_info: redis::InfoDict = fixture.ledger.run_command("INFO memory");
    fixture.ledger.run_command::<()>(&format!(
        "CONFIG SET maxmemory {}",
        memory_info.get::<u64>("used_memory").unwrap() * 103 / 100
    ));
    fixture.sidecars[0].wait_for_metric(r#"sluice_ledger_open{resource="shop",book="pay"}"#, "0");
    wait_for_ledger_error(|| send_order("2"), "nearly full; raise its maxmemory");
    assert_eq!(send_order("1").get_header("sluice-replayed"), "true");
    assert_eq!(fixture.call_stock_api("refund", serde_json::json!({})).parse_json()["sold"], 0);
    fixture.ledger.run_command::<()>("CONFIG SET maxmemory 0");
    wait_until(|| send_order("2").status, |status| *status == 200);
}

#[test]
fn an_idempotency_key_can_be_reused_after_its_request_timed_out_on_the_ledger() {
    let order_service = MockOrderService::start();
    let fixture = LedgerFixture::start(&format_idempotent_route(""), order_service.address, 1);
    let send_payment = |key| fixture.build_order(0, "a", "").header("idempotency-key", key).send();
    assert_eq!(send_payment("1").status, 200);
    fixture.ledger.suspend();
    assert_eq!(format_outcome(&send_payment("2")), "503 ledger-unavailable");
    fixture.ledger.resume();
    assert_eq!(wait_until(|| send_payment("2").status, |status| *status != 503), 200);
}

#[test]
fn a_ledger_that_is_not_durable_or_is_down_rejects_every_order() {
    let order_service = MockOrderService::start();
    let mut redis = RedisServer::start_with_config("appendonly yes\nappendfsync everysec");
    let sidecar = Sidecar::start(
        &format_stock_limit(9, 9).replace("@LEDGER@", &redis.get_url()),
        order_service.address,
    );
    let send_order = || sidecar.build_request("POST /buy/lamp?qty=1").header("x-user", "a").send();
    wait_for_ledger_error(send_order, "set appendonly yes and appendfsync always");
    redis.kill();
    wait_for_ledger_error(send_order, "the ledger is temporarily unavailable");
}

#[test]
fn a_stock_rule_without_spec_redis_fails_startup() {
    let manifest = crate::format_rate_limit("rules: [{name: a, algorithm: Stock, limit: 1}]");
    let mut command = create_command("sluice-sidecar");
    command.args([
        "--config",
        "/dev/stdin",
        "--upstream",
        "127.0.0.1:1",
        "--listen",
        &allocate_address().to_string(),
    ]);
    assert!(
        run_command(&mut command, manifest).expect_failure().contains("spec.redis: is required")
    );
}
