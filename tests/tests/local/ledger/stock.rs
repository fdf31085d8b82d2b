//! Tests `Stock` rules with a healthy ledger.

use std::time::Duration;

use serde_json::json;
use sluice_tests::{
    BlockingUpstream, JwtSigner, MockUpstream, PodSidecar, RawConnection, RedisServer,
    allocate_address, count_values, format_manifest, run_concurrently, wait_until,
};
use tokio::io::AsyncReadExt;

use super::{LedgerFixture, MockOrderService, format_outcome, format_stock_limit};

#[test]
fn concurrent_buyers_get_exactly_the_stock_and_later_rejections_cause_few_ledger_calls() {
    let order_service = MockOrderService::start();
    let fixture = LedgerFixture::start(&format_stock_limit(300, 2), order_service.address, 3);
    let outcomes = run_concurrently(1200, |index| {
        format_outcome(&fixture.send_order(index, &(index / 5).to_string(), 1))
    });
    assert_eq!(count_values(outcomes), "200=300 429 out-of-stock=900");
    assert_eq!(
        (
            order_service.get_buyers().len(),
            order_service.get_max_orders_per_buyer(),
            fixture.get_sold_count()
        ),
        (300, 2, json!(300))
    );

    let get_call_count =
        || fixture.sidecars[0].get_metric("sluice_ledger_calls_total").parse::<u32>().unwrap();
    let initial_call_count = get_call_count();
    let started_at = std::time::Instant::now();
    assert_eq!(
        count_values(run_concurrently(600, |index| fixture
            .send_order(0, &format!("late-{index}"), 1)
            .status)),
        "429=600"
    );
    // Each second has five cache refreshes and a heartbeat, and a refresh may take several calls.
    assert!(
        f64::from(get_call_count() - initial_call_count)
            <= 20.0 * (started_at.elapsed().as_secs_f64() + 1.0)
    );
}

#[test]
fn coalesced_purchases_each_get_their_own_remaining_count() {
    let order_service = MockOrderService::start();
    let fixture = LedgerFixture::start(&format_stock_limit(100, 999), order_service.address, 1);
    let request = "POST /buy/lamp?qty=3 HTTP/1.1\nHost: a\nX-User: a\n\n";
    let mut connections = [(); 40].map(|()| RawConnection::connect(fixture.sidecars[0].address));
    assert_eq!(fixture.get_sold_count(), 0);
    // All requests arrive while the ledger call of the first is pending.
    fixture.ledger.suspend();
    for connection in &mut connections {
        connection.send(request);
    }
    fixture.sidecars[0].wait_for_metric("sluice_connections", "41");
    fixture.ledger.resume();
    let read_result = |connection: &mut RawConnection| {
        let head = connection.read_until("\n\n").to_lowercase();
        let remainder = head.split_once("x-ratelimit-remaining: ").unwrap().1;
        (remainder.lines().next().unwrap().parse::<u32>().unwrap(), head.contains(" 200 "))
    };
    let mut results = connections.each_mut().map(read_result).to_vec();
    results.sort_unstable();
    let successes = (1..100).step_by(3).map(|remaining| (remaining, true));
    assert_eq!(results, [(1, false); 7].into_iter().chain(successes).collect::<Vec<_>>());
    assert_eq!(fixture.get_sold_count(), 99);
}

#[test]
fn a_purchase_reserves_stock_and_the_per_user_limit_atomically() {
    let order_service = MockOrderService::start();
    let fixture = LedgerFixture::start(&format_stock_limit(5, 3), order_service.address, 1);
    let over_limit_response = fixture.send_order(0, "alice", 4);
    assert_eq!(
        over_limit_response.parse_json()["detail"],
        "rule cap has a remaining stock of 3, but the request's cost is 4"
    );
    assert_eq!(over_limit_response.get_header("retry-after"), "");
    assert_eq!(fixture.send_order(0, "alice", 3).get_header("x-ratelimit-remaining"), "0");
    assert_eq!(
        fixture.send_order(0, "bob", 3).parse_json()["detail"],
        "rule units has a remaining stock of 2, but the request's cost is 3"
    );
    assert_eq!(fixture.send_order(0, "bob", 2).status, 200);
    let buy_vase = || {
        fixture.sidecars[0]
            .build_request("POST /buy/vase?qty=1")
            .header("x-user", "bob")
            .send()
            .status
    };
    assert_eq!([buy_vase(), buy_vase()], [200, 429]);
}

#[test]
fn an_invalid_quantity_or_a_missing_key_returns_400_and_reserves_nothing() {
    let order_service = MockOrderService::start();
    let fixture = LedgerFixture::start(&format_stock_limit(5, 3), order_service.address, 1);
    for quantity in ["0", "-1", "1.5", "%2B1", "", "one", "1e1", "1&qty=2", "99999999999999999999"]
    {
        assert_eq!(
            fixture.build_order(0, "alice", &format!("qty={quantity}")).send().status,
            400,
            "{quantity}"
        );
    }
    assert_eq!(fixture.sidecars[0].build_request("POST /buy/lamp?qty=1").send().status, 400);
    assert_eq!((fixture.get_sold_count(), order_service.get_buyers().len()), (json!(0), 0));
}

#[test]
fn units_are_refunded_only_if_the_upstream_rejected_or_never_received_the_request() {
    let order_service = MockOrderService::start();
    let mut fixture = LedgerFixture::start(&format_stock_limit(10, 10), order_service.address, 1);
    for (status, sold_count) in [("402", 0), ("500", 1), ("302", 2), ("404", 2)] {
        fixture.build_order(0, "alice", "qty=1").header("x-status", status).send();
        assert_eq!(fixture.get_sold_count(), sold_count, "{status}");
    }
    let crashing_upstream =
        MockUpstream::start_tcp(
            |mut stream| async move { drop(stream.read(&mut [0; 4096]).await) },
        );
    for (upstream, expected_outcome, sold_count) in [
        (allocate_address(), "502 app-unreachable", 2),
        (crashing_upstream.address, "502 app-failed", 3),
    ] {
        fixture.upstream = upstream;
        fixture.sidecars = vec![fixture.start_sidecar()];
        assert_eq!(
            (format_outcome(&fixture.send_order(0, "alice", 1)), fixture.get_sold_count()),
            (expected_outcome.to_owned(), json!(sold_count))
        );
    }
}

#[test]
fn units_stay_reserved_after_a_disconnect_only_if_the_upstream_may_have_sold_them() {
    let order_service = MockOrderService::start();
    let fixture = LedgerFixture::start(&format_stock_limit(10, 10), order_service.address, 1);
    for remainder in [
        "Content-Length: 9\n\nhalf",
        "Transfer-Encoding: chunked\n\n",
        "Expect: 100-continue\nContent-Length: 9\n\n",
    ] {
        RawConnection::connect(fixture.sidecars[0].address)
            .send(&format!("POST /buy/lamp?qty=3 HTTP/1.1\nHost: a\nX-User: a\n{remainder}"));
    }
    for (status, query) in [("200", "qty=1"), ("409", "qty=2")] {
        let request = fixture
            .build_order(0, "alice", query)
            .header("x-status", status)
            .header("x-millis", "1500");
        request.timeout(Duration::from_secs(1)).try_send().unwrap_err();
    }
    wait_until(
        || (order_service.get_buyers().len(), fixture.get_sold_count()),
        |actual| *actual == (2, json!(1)),
    );
}

#[test]
fn units_are_refunded_when_the_request_cannot_acquire_its_lock() {
    let upstream = BlockingUpstream::start();
    let node = RedisServer::start();
    let lock_spec = format!(
        "redis: {{nodes: ['{}']}}, ttl: 1s, routes: [{{name: all, maxWait: 0s}}]",
        node.get_url()
    );
    let fixture = LedgerFixture::start(
        &(format_stock_limit(10, 10) + &format_manifest("DistributedLock", "orders", &lock_spec)),
        upstream.address,
        1,
    );
    fixture.sidecars[0].wait_for_metric(r#"sluice_lock_quorum{resource="orders"}"#, "1");
    std::thread::scope(|scope| {
        scope.spawn(|| fixture.send_order(0, "alice", 1));
        let _pending_request = upstream.wait_for_request();
        assert_eq!(
            (format_outcome(&fixture.send_order(0, "bob", 2)), fixture.get_sold_count()),
            ("409 lock-busy".to_owned(), json!(1))
        );
    });
}

#[test]
fn a_request_forwarded_to_the_canary_is_reserved_and_refunded_once() {
    let order_service = MockOrderService::start();
    let ledger = RedisServer::start_durable();
    let stable = PodSidecar::start(order_service.address);
    let canary = PodSidecar::start(order_service.address);
    let release =
        format_manifest("CanaryRelease", "shop", "steps: [{weight: 1, approval: Manual}]");
    PodSidecar::push_release(
        &(release + &format_stock_limit(2, 9).replace("@LEDGER@", &ledger.get_url())),
        100.0,
        &[&stable],
        &[&canary],
    );
    let send_order = |status| {
        stable
            .build_request("POST /buy/lamp?qty=1")
            .header("x-user", "a")
            .header("x-status", status)
            .send()
            .status
    };
    assert_eq!(["402", "200", "402", "200", "200"].map(send_order), [402, 200, 402, 200, 429]);
}

#[test]
fn stock_is_read_refunded_and_restocked_through_the_api_the_cli_or_a_policy_update() {
    let order_service = MockOrderService::start();
    let fixture = LedgerFixture::start(&format_stock_limit(2, 99), order_service.address, 2);
    assert_eq!(
        [
            fixture.send_order(0, "a", 2).status,
            fixture.send_order(0, "a", 1).status,
            fixture.send_order(1, "a", 1).status
        ],
        [200, 429, 429]
    );
    for _ in 0..2 {
        let refund = fixture.call_stock_api("refund", json!({ "id": "order-1" })).parse_json();
        assert_eq!(refund, json!({ "limit": 2, "added": 0, "sold": 1, "remaining": 1 }));
    }
    wait_until(|| fixture.send_order(1, "a", 1).status, |status| *status == 200);
    let table = fixture.run_sluice("stock restock shop units lamp --amount 3").expect_success();
    assert_eq!(
        table.split_whitespace().collect::<Vec<_>>().join(" "),
        "LIMIT ADDED SOLD REMAINING 2 3 2 3"
    );
    assert_eq!(
        [fixture.send_order(0, "a", 3).status, fixture.send_order(0, "a", 1).status],
        [200, 429]
    );
    fixture.sidecars[0]
        .update_config(&fixture.manifests.replace("[lamp], limit: 2", "[lamp], limit: 3"));
    assert_eq!(
        [fixture.send_order(0, "a", 1).status, fixture.send_order(0, "a", 1).status],
        [200, 429]
    );

    assert_eq!(
        fixture.call_stock_api("refund", json!({ "amount": 99 })).parse_json()["remaining"],
        6
    );
    assert_eq!(
        fixture.call_stock_api("restock", json!({})).parse_json()["detail"],
        "amount: is required"
    );
    assert_eq!(
        fixture.call_stock_api("refund", json!({ "id": "" })).parse_json()["detail"],
        "id: must not be empty"
    );
    assert!(
        fixture
            .run_sluice("stock show shop units")
            .expect_failure()
            .contains("key: must have a value")
    );
    assert!(
        fixture
            .run_sluice("stock show shop none lamp")
            .expect_failure()
            .contains("no rule named none")
    );
    assert!(
        fixture.sidecars[1]
            .update_config(&fixture.manifests.replace("limit: 99", "limit: 99, window: 1h"))
            .contains("window: has no meaning for Stock")
    );
    let build_acquire_request = || {
        fixture.sidecars[0]
            .build_api_request("POST /v1/limits/shop/units/acquire")
            .body(r#"{"key": "lamp", "cost": 4}"#)
    };
    assert_eq!(
        [build_acquire_request().send().status, build_acquire_request().send().status],
        [200, 429]
    );
}

#[test]
fn rejected_orders_leave_no_counters_in_the_ledger() {
    let order_service = MockOrderService::start();
    let fixture = LedgerFixture::start(&format_stock_limit(99, 1), order_service.address, 1);
    run_concurrently(20, |index| {
        fixture.build_order(0, &index.to_string(), "qty=1").header("x-status", "401").send()
    });
    let fields: Vec<String> =
        fixture.ledger.run_command("HKEYS sluice:v1:default:ledger:shop:stock");
    assert!(!fields.is_empty() && fields.iter().all(|field| field.starts_with('@')), "{fields:?}");
}

#[test]
fn units_sold_in_dry_run_count_after_a_switch_to_enforce() {
    let order_service = MockOrderService::start();
    let fixture = LedgerFixture::start(
        &format_stock_limit(5, 2).replace("spec: {", "spec: {mode: DryRun, "),
        order_service.address,
        1,
    );
    assert_eq!([1; 5].map(|quantity| fixture.send_order(0, "a", quantity).status), [200; 5]);
    assert_eq!(
        fixture.sidecars[0].get_metric(
            r#"sluice_limit_decisions_total{resource="shop",rule="cap",result="would-refuse"}"#
        ),
        "3"
    );
    fixture.sidecars[0].update_config(&fixture.manifests.replace("DryRun", "Enforce"));
    assert_eq!(fixture.send_order(0, "b", 1).status, 429);
}

#[test]
fn the_per_user_limit_is_not_bypassed_while_the_jwks_endpoint_is_down_or_hangs() {
    let order_service = MockOrderService::start();
    let hanging_issuer = MockUpstream::start_tcp(|stream| async move {
        std::future::pending::<()>().await;
        drop(stream);
    });
    let manifest = format_stock_limit(9, 1)
        .replace("key: [{header: x-user}]", "key: [{jwtClaim: sub}], onMissingKey: Skip");
    let token =
        JwtSigner::with_new_key("a").sign_bearer_token(&json!({ "sub": "a", "exp": 1_u64 << 32 }));
    for issuer in [allocate_address(), hanging_issuer.address] {
        let identity = format!("spec: {{identity: {{jwt: {{jwksURL: 'http://{issuer}/keys'}}}}, ");
        let fixture =
            LedgerFixture::start(&manifest.replace("spec: {", &identity), order_service.address, 1);
        let send_order = || {
            format_outcome(
                &fixture.build_order(0, "a", "qty=1").header("authorization", &token).send(),
            )
        };
        assert_eq!([send_order(), send_order()], ["503 identity-unavailable"; 2]);
        assert_eq!(fixture.send_order(0, "a", 1).status, 200);
    }
}

#[test]
fn the_cli_percent_encodes_a_rule_name() {
    let order_service = MockOrderService::start();
    let fixture = LedgerFixture::start(
        &format_stock_limit(9, 2).replace("name: cap", "name: per_buyer.v-1"),
        order_service.address,
        1,
    );
    assert_eq!(fixture.send_order(0, "u1", 1).status, 200);
    let output = fixture.run_sluice("stock show shop per_buyer.v-1 u1 -o json").expect_success();
    assert_eq!(serde_json::from_str::<serde_json::Value>(&output).unwrap()["sold"], 1);
}
