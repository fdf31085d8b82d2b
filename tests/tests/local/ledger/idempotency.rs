//! Tests idempotent routes, on which a request runs at most once for each key.

use std::time::Duration;

use sluice_tests::{
    BlockingUpstream, MockUpstream, RawConnection, RedisServer, TestRequest, allocate_address,
    count_values, raise_open_file_limit, run_concurrently, wait_until,
};
use tokio::io::AsyncReadExt;

use super::{
    LedgerFixture, MockOrderService, format_idempotent_route, format_outcome, format_stock_limit,
};

fn build_payment(
    fixture: &LedgerFixture,
    sidecar_index: usize,
    user: &str,
    key: &str,
) -> TestRequest {
    fixture.build_order(sidecar_index, user, "qty=1").header("idempotency-key", key)
}

#[test]
fn a_thousand_concurrent_duplicates_run_the_handler_once_and_all_get_its_response() {
    raise_open_file_limit();
    let upstream = BlockingUpstream::start();
    let fixture = LedgerFixture::start(
        &(format_stock_limit(5, 5) + &format_idempotent_route("maxWait: 1m")),
        upstream.address,
        3,
    );
    let send_request = |index: usize| {
        let mut connection = RawConnection::connect(fixture.sidecars[index % 3].address);
        connection.send("POST /buy/lamp?qty=1 HTTP/1.1\nHost: a\nConnection: close\nX-User: a\nIdempotency-Key: k\nContent-Length: 2\n\n{}");
        connection
    };
    let mut connections: Vec<_> = (0..1000).map(send_request).collect();
    upstream.wait_for_request().write_body("receipt");
    let responses = connections.iter_mut().map(RawConnection::read_to_end).inspect(|response| {
        assert!(response.starts_with("HTTP/1.1 200") && response.contains("receipt"), "{response}");
    });
    assert_eq!(
        count_values(responses.map(|response| response.contains("Sluice-Replayed: true"))),
        "false=1 true=999"
    );
    assert!(upstream.is_queue_empty());
    assert_eq!(fixture.get_sold_count(), 1);
}

#[test]
fn no_client_gets_the_response_of_another_client() {
    let order_service = MockOrderService::start();
    let fixture =
        LedgerFixture::start(&format_idempotent_route("maxWait: 1m"), order_service.address, 3);
    // These users and keys would collide if they were concatenated without a separator.
    let get_user_and_key =
        |number: usize| (format!("{}{}", number / 3, &"kk"[..number % 3]), &"kkk"[number % 3..]);
    let responses = run_concurrently(900, |index| {
        let (user, key) = get_user_and_key(index / 10);
        let body = build_payment(&fixture, index, &user, key).header("x-millis", "5").send().body;
        assert!(body.starts_with(format!("{user} ").as_bytes()), "{user}: {body:?}");
        body
    });
    assert_eq!(responses.into_iter().collect::<std::collections::HashSet<_>>().len(), 90);
    assert_eq!(order_service.get_buyers().len(), 90);
}

#[test]
fn a_replay_is_the_first_response_without_set_cookie_even_after_a_stockout_or_a_ledger_restart() {
    let order_service = MockOrderService::start();
    let mut fixture = LedgerFixture::start(
        &(format_stock_limit(1, 9) + &format_idempotent_route("")),
        order_service.address,
        2,
    );
    let original = build_payment(&fixture, 0, "a", "k").header("x-status", "503").send();
    assert_eq!(
        [original.get_header("set-cookie"), original.get_header("sluice-replayed")],
        ["a=b", ""]
    );
    assert_eq!(
        format_outcome(&build_payment(&fixture, 1, "a", "other").send()),
        "429 out-of-stock"
    );
    fixture.ledger.restart();
    let replay = wait_until(
        || build_payment(&fixture, 1, "a", "k").http2().send(),
        |response| response.get_header("sluice-error").is_empty(),
    );
    assert_eq!(
        (replay.status, &replay.body, &replay.headers["x-receipt"]),
        (503, &original.body, &original.headers["x-receipt"])
    );
    assert_eq!(
        [replay.get_header("set-cookie"), replay.get_header("sluice-replayed")],
        ["", "true"]
    );

    // The out-of-stock rejection was not stored as the response for that key.
    wait_until(
        || fixture.call_stock_api("restock", serde_json::json!({ "amount": 1, "id": "a" })).status,
        |status| *status == 200,
    );
    wait_until(|| build_payment(&fixture, 1, "a", "other").send().status, |status| *status == 200);
    assert_eq!(order_service.get_buyers().len(), 2);
}

#[test]
fn a_key_is_bound_to_one_method_uri_and_body() {
    let order_service = MockOrderService::start();
    let fixture = LedgerFixture::start(&format_idempotent_route(""), order_service.address, 1);
    let send_request = |request_line, body: &'static str| {
        format_outcome(
            &fixture.sidecars[0]
                .build_request(request_line)
                .header("x-user", "a")
                .header("idempotency-key", "k")
                .body(body)
                .send(),
        )
    };
    assert_eq!([send_request("POST /buy/a", "1"), send_request("POST /buy/a", "1")], ["200"; 2]);
    for (request_line, body) in
        [("PUT /buy/a", "1"), ("POST /buy/b", "1"), ("POST /buy/a?b", "1"), ("POST /buy/a", "2")]
    {
        assert_eq!(send_request(request_line, body), "422 key-reused", "{request_line} {body}");
    }
    assert_eq!(fixture.build_order(0, "a", "").send().status, 400);
    assert_eq!(
        fixture.sidecars[0]
            .build_request("POST /buy/a")
            .header("idempotency-key", "k")
            .send()
            .status,
        400
    );
    assert_eq!(order_service.get_buyers().len(), 1);
}

#[test]
fn a_request_runs_again_only_if_the_upstream_cannot_have_received_it() {
    let order_service = MockOrderService::start();
    let crashing_upstream =
        MockUpstream::start_tcp(
            |mut stream| async move { drop(stream.read(&mut [0; 4096]).await) },
        );
    let mut fixture = LedgerFixture::start(&format_idempotent_route(""), order_service.address, 1);
    for (upstream, first_outcome, retry_outcome) in [
        (allocate_address(), "502 app-unreachable", "200"),
        (crashing_upstream.address, "502 app-failed", "409 outcome-unknown"),
    ] {
        fixture.upstream = upstream;
        fixture.sidecars.insert(1, fixture.start_sidecar());
        assert_eq!(
            [1, 0].map(|sidecar_index| format_outcome(
                &build_payment(&fixture, sidecar_index, "a", first_outcome).send()
            )),
            [first_outcome, retry_outcome]
        );
    }
    assert_eq!(order_service.get_buyers().len(), 1);
}

#[test]
fn the_response_is_stored_after_a_disconnect_and_the_outcome_is_unknown_after_a_sidecar_crash() {
    let upstream = BlockingUpstream::start();
    let mut fixture =
        LedgerFixture::start(&format_idempotent_route("maxWait: 2s"), upstream.address, 2);
    build_payment(&fixture, 1, "a", "disconnected")
        .timeout(Duration::from_secs(1))
        .try_send()
        .unwrap_err();
    let mut pending_request = upstream.wait_for_request();
    // This duplicate waits for longer than the lease's `ttl`, so the lease must have been renewed.
    assert_eq!(
        format_outcome(&build_payment(&fixture, 0, "a", "disconnected").send()),
        "409 lock-busy"
    );
    pending_request.write_body("receipt");
    drop(pending_request);
    assert_eq!(build_payment(&fixture, 0, "a", "disconnected").send().body, "receipt");

    let request = build_payment(&fixture, 1, "a", "crashed");
    let client_thread = std::thread::spawn(|| request.try_send().is_err());
    let _pending_request = upstream.wait_for_request();
    fixture.sidecars.pop();
    assert_eq!(
        format_outcome(&build_payment(&fixture, 0, "a", "crashed").send()),
        "409 outcome-unknown"
    );
    assert!(client_thread.join().unwrap() && upstream.is_queue_empty());
}

#[test]
fn an_oversized_request_body_is_rejected_and_an_oversized_response_is_forwarded_but_not_stored() {
    let order_service = MockOrderService::start();
    let fixture = LedgerFixture::start(&format_idempotent_route(""), order_service.address, 1);
    let send_upload =
        |size| build_payment(&fixture, 0, "a", "up").body(vec![0; size]).send().status;
    assert_eq!([send_upload((256 << 10) + 1), send_upload(256 << 10)], [413, 200]);
    let send_download =
        |size: &str| build_payment(&fixture, 0, "a", size).header("x-bytes", size).send();
    assert_eq!(send_download("262000").body, send_download("262000").body);
    assert_eq!(send_download("3000000").body.len(), 3_000_003);
    assert_eq!(format_outcome(&send_download("3000000")), "409 outcome-unknown");
    assert_eq!(order_service.get_buyers().len(), 3);
}

#[test]
fn a_request_that_runs_for_longer_than_remember_still_runs_once() {
    let upstream = BlockingUpstream::start();
    let manifest = format_idempotent_route("maxWait: 2s")
        .replace("once: {", "once: {remember: 1s, ")
        .replace("ttl: 1s", "ttl: 1m");
    let fixture = LedgerFixture::start(&manifest, upstream.address, 2);
    std::thread::scope(|scope| {
        scope.spawn(|| build_payment(&fixture, 0, "a", "k").send());
        let _pending_request = upstream.wait_for_request();
        assert_eq!(
            format_outcome(
                &build_payment(&fixture, 1, "a", "k").timeout(Duration::from_secs(10)).send()
            ),
            "409 lock-busy"
        );
    });
}

#[test]
fn a_request_that_never_ran_can_be_retried_when_the_ledger_crashed_while_its_record_was_deleted() {
    let order_service = MockOrderService::start();
    let stock_ledger = RedisServer::start_durable();
    let manifests = format_stock_limit(9, 9).replace("@LEDGER@", &stock_ledger.get_url())
        + &format_idempotent_route("");
    let mut fixture = LedgerFixture::start(&manifests, order_service.address, 1);
    assert_eq!(build_payment(&fixture, 0, "a", "first").send().status, 200);
    stock_ledger.suspend();
    let request = build_payment(&fixture, 0, "a", "k");
    let client_thread = std::thread::spawn(|| format_outcome(&request.send()));
    // The three keys are the partition's hash and the records of two requests.
    wait_until(
        || fixture.ledger.run_command::<u32>("DBSIZE"),
        |key_count| *key_count == 3 || client_thread.is_finished(),
    );
    fixture.ledger.suspend();
    assert_eq!(client_thread.join().unwrap(), "503 ledger-unavailable");
    fixture.ledger.restart();
    stock_ledger.resume();
    assert_eq!(
        wait_until(|| build_payment(&fixture, 0, "a", "k").send().status, |status| *status != 503),
        200
    );
}

#[test]
fn a_response_is_stored_when_the_ledger_crashed_while_it_was_written() {
    let upstream = BlockingUpstream::start();
    let mut fixture = LedgerFixture::start(&format_idempotent_route(""), upstream.address, 2);
    let request = build_payment(&fixture, 0, "a", "k");
    let client_thread = std::thread::spawn(|| request.send().status);
    let pending_request = upstream.wait_for_request();
    fixture.ledger.suspend();
    drop(pending_request);
    assert_eq!(client_thread.join().unwrap(), 200);
    fixture.ledger.restart();
    let retry = wait_until(
        || build_payment(&fixture, 1, "a", "k").send(),
        |response| response.status != 503,
    );
    assert_eq!(retry.get_header("sluice-replayed"), "true");
}

#[test]
fn responses_are_stored_once_a_full_ledger_has_memory_and_replays_continue_meanwhile() {
    let upstream = BlockingUpstream::start();
    let fixture = LedgerFixture::start(&format_idempotent_route(""), upstream.address, 2);
    let send_payment = |sidecar_index, key| build_payment(&fixture, sidecar_index, "a", key).send();
    let is_replayed = |sidecar_index, key| {
        send_payment(sidecar_index, key).get_header("sluice-replayed") == "true"
    };
    let [(old_client, old_request), waiting @ ..] = ["old", "b", "c", "d"].map(|key| {
        let request = build_payment(&fixture, 0, "a", key);
        (std::thread::spawn(|| request.send().status), upstream.wait_for_request())
    });
    drop(old_request);
    assert_eq!(old_client.join().unwrap(), 200);
    fixture.ledger.run_command::<()>("CONFIG SET maxmemory 1");
    wait_until(
        || send_payment(0, "another").parse_json(),
        |problem| problem["detail"] == "the ledger is nearly full; raise its maxmemory",
    );

    for (client_thread, pending_request) in waiting {
        drop(pending_request);
        while !client_thread.is_finished() {
            assert!(is_replayed(0, "old"));
            std::thread::sleep(Duration::from_millis(20));
        }
        assert_eq!(client_thread.join().unwrap(), 200);
    }
    assert!(!is_replayed(1, "b"));
    fixture.ledger.run_command::<()>("CONFIG SET maxmemory 0");
    for key in ["b", "c", "d"] {
        wait_until(|| is_replayed(1, key), |is_replay| *is_replay);
    }
}
