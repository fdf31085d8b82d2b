//! Tests that a request which provably never ran retains no unit, idempotency key or lock, and that
//! the response of a request which ran is stored.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use rustix::process::Signal;
use sluice_tests::{
    BlockingUpstream, LoadGenerator, MockUpstream, RedisServer, count_values, format_manifest,
    run_concurrently, wait_until,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{
    LedgerFixture, MockOrderService, format_idempotent_route, format_outcome, format_stock_limit,
};

#[test]
fn suspending_the_ledger_or_the_sidecars_loses_no_unit() {
    let order_service = MockOrderService::start();
    let rule = "{name: units, algorithm: Stock, key: [{query: sku}], limit: 1000000}";
    let manifest =
        crate::format_rate_limit(&format!("redis: {{url: '@LEDGER@'}}, rules: [{rule}]"));
    let fixture = LedgerFixture::start(&manifest, order_service.address, 2);
    let load = LoadGenerator::start_unpaced(
        &[0, 1].map(|sidecar_index| fixture.sidecars[sidecar_index].address).repeat(16),
        "/?sku=lamp",
    );
    let ledger_processes = [fixture.ledger.process()];
    let sidecar_processes = [0, 1].map(|sidecar_index| &fixture.sidecars[sidecar_index].process);
    for processes in [&ledger_processes[..], &sidecar_processes] {
        let order_count = order_service.get_buyers().len();
        wait_until(|| order_service.get_buyers().len(), |count| *count > order_count + 200);
        let send_signal = |signal| {
            for process in processes {
                process.send_signal(signal);
            }
        };
        send_signal(Signal::STOP);
        // The sidecar's timeout for the ledger is 2 s.
        std::thread::sleep(std::time::Duration::from_millis(2500));
        send_signal(Signal::CONT);
    }
    let statuses = load.stop();
    assert!(statuses[&503] > 0, "{statuses:?}");
    wait_until(
        || (fixture.get_sold_count(), order_service.get_buyers().len()),
        |(sold_count, order_count)| sold_count == order_count,
    );
}

// The faults that `start_fault_proxy` can apply.
const FORWARD: u8 = 0;
const DROP_REPLY: u8 = 1;
const DELAY_COMMAND: u8 = 2;

/// Starts a TCP proxy to `ledger` that applies the fault in `mode` to the next command that
/// contains `operation`. A delayed command is delivered once `delay_gate` has a permit.
fn start_fault_proxy(
    ledger: &RedisServer,
    operation: &'static str,
    mode: Arc<AtomicU8>,
    delay_gate: Arc<tokio::sync::Semaphore>,
) -> MockUpstream {
    let address = ledger.address;
    MockUpstream::start_tcp(move |mut client| {
        let mode = mode.clone();
        let delay_gate = delay_gate.clone();
        async move {
            let mut server = TcpStream::connect(address).await.unwrap();
            let mut command = vec![0; 1 << 16];
            let mut reply = vec![0; 1 << 16];
            loop {
                tokio::select! {
                    Ok(length @ 1..) = server.read(&mut reply) => drop(client.write_all(&reply[..length]).await),
                    read_result = client.read(&mut command) => {
                        let Ok(length @ 1..) = read_result else { return };
                        let is_target = String::from_utf8_lossy(&command[..length]).contains(&format!("\n{operation}\r"));
                        let fault = if is_target { mode.swap(FORWARD, Ordering::SeqCst) } else { FORWARD };
                        if fault == DELAY_COMMAND {
                            client.shutdown().await.unwrap();
                            delay_gate.acquire().await.unwrap().forget();
                        }
                        server.write_all(&command[..length]).await.unwrap();
                        if fault != FORWARD {
                            assert!(server.read(&mut reply).await.unwrap() > 0);
                            return;
                        }
                    }
                }
            }
        }
    })
}

#[test]
fn a_reservation_or_refund_whose_reply_is_lost_or_that_arrives_late_is_applied_exactly_once() {
    for (operation, upstream_status, expected) in
        [("reserve_stock", "200", 503), ("refund_stock", "400", 400)]
    {
        for fault in [DROP_REPLY, DELAY_COMMAND] {
            let order_service = MockOrderService::start();
            let mut fixture =
                LedgerFixture::start(&format_stock_limit(10, 99), order_service.address, 0);
            let mode = Arc::new(AtomicU8::new(FORWARD));
            let delay_gate = Arc::new(tokio::sync::Semaphore::new(0));
            let proxy =
                start_fault_proxy(&fixture.ledger, operation, mode.clone(), delay_gate.clone());
            fixture.manifests = format_stock_limit(10, 99)
                .replace("@LEDGER@", &format!("redis://{}", proxy.address));
            fixture.sidecars.push(fixture.start_sidecar());
            assert_eq!(fixture.send_order(0, "a", 5).status, 200);

            mode.store(fault, Ordering::SeqCst);
            let response =
                fixture.build_order(0, "a", "qty=2").header("x-status", upstream_status).send();
            assert_eq!(response.status, expected);
            assert_eq!(
                wait_until(|| fixture.get_sold_count(), serde_json::Value::is_u64),
                5,
                "{operation} {fault}"
            );
            if fault == DELAY_COMMAND {
                delay_gate.add_permits(1);
                wait_until(
                    || fixture.ledger.run_command::<String>("INFO errorstats"),
                    |info| info.contains("STALE"),
                );
                assert_eq!(fixture.get_sold_count(), 5, "{operation}");
            }
        }
    }
}

#[test]
fn a_count_that_was_set_is_not_lowered_by_the_rollback_or_refund_of_an_earlier_reservation() {
    let order_service = MockOrderService::start();
    let mut fixture = LedgerFixture::start(&format_stock_limit(10, 99), order_service.address, 1);
    let set_sold_count = |fixture: &LedgerFixture| {
        fixture.call_stock_api("set", serde_json::json!({ "amount": 5 })).status
    };
    let mode = Arc::new(AtomicU8::new(DROP_REPLY));
    let proxy = start_fault_proxy(
        &fixture.ledger,
        "reserve_stock",
        mode,
        Arc::new(tokio::sync::Semaphore::new(0)),
    );
    fixture.manifests =
        format_stock_limit(10, 99).replace("@LEDGER@", &format!("redis://{}", proxy.address));
    fixture.sidecars.push(fixture.start_sidecar());
    let ledger_open_series = r#"sluice_ledger_open{resource="shop",book="stock"}"#;

    // The sidecar that lost the reply is stopped before it reconnects, 250 ms later.
    assert_eq!(fixture.send_order(1, "a", 2).status, 503);
    fixture.sidecars[1].process.send_signal(Signal::STOP);
    assert_eq!(set_sold_count(&fixture), 200);
    fixture.sidecars[1].process.send_signal(Signal::CONT);
    fixture.sidecars[1].wait_for_metric(ledger_open_series, "1");
    assert_eq!(fixture.get_sold_count(), 5);

    std::thread::scope(|scope| {
        let slow_rejection = fixture
            .build_order(1, "a", "qty=2")
            .header("x-status", "400")
            .header("x-millis", "3000");
        scope.spawn(|| slow_rejection.send());
        wait_until(|| order_service.get_buyers().len(), |count| *count == 1);
        assert_eq!(set_sold_count(&fixture), 200);
    });
    assert_eq!(fixture.get_sold_count(), 5);
}

/// Starts an HTTP/2 server that replies to each HEADERS frame with `create_frame(stream_id)`.
fn start_rejecting_upstream(create_frame: fn([u8; 4]) -> Vec<u8>) -> MockUpstream {
    MockUpstream::start_tcp(move |mut stream| async move {
        stream.read_exact(&mut [0; 24]).await.unwrap();
        stream.write_all(&[0, 0, 0, 4, 0, 0, 0, 0, 0]).await.unwrap();
        let mut header = [0; 9];
        while stream.read_exact(&mut header).await.is_ok() {
            let [_, high, low, frame_type, _, stream_id @ ..] = header;
            stream.read_exact(&mut vec![0; u16::from_be_bytes([high, low]).into()]).await.unwrap();
            if frame_type == 1 {
                stream.write_all(&create_frame(stream_id)).await.unwrap();
            }
        }
    })
}

#[test]
fn a_refused_http2_stream_releases_its_unit_its_idempotency_key_and_its_lock() {
    let frames: [fn([u8; 4]) -> Vec<u8>; 3] = [
        // RST_STREAM with REFUSED_STREAM.
        |stream_id| [&[0, 0, 4, 3, 0], &stream_id[..], &[0, 0, 0, 7]].concat(),
        // GOAWAY with a last stream id of 0, and NO_ERROR or ENHANCE_YOUR_CALM.
        |_| vec![0, 0, 8, 7, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0],
        |_| vec![0, 0, 8, 7, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 11],
    ];
    let node = RedisServer::start();
    let lock_spec = format!(
        "redis: {{nodes: ['{}']}}, ttl: 2s, routes: [{{name: a, maxWait: 1s}}]",
        node.get_url()
    );
    let manifests = format_stock_limit(3, 9)
        + &format_idempotent_route("")
        + &format_manifest("DistributedLock", "orders", &lock_spec);
    let order_service = MockOrderService::start();
    let mut fixture = LedgerFixture::start(&manifests, order_service.address, 1);
    for (index, create_frame) in frames.into_iter().enumerate() {
        let upstream = start_rejecting_upstream(create_frame);
        fixture.upstream = upstream.address;
        fixture.sidecars.insert(1, fixture.start_sidecar());
        for sidecar in &fixture.sidecars {
            sidecar.wait_for_metric(r#"sluice_lock_quorum{resource="orders"}"#, "1");
        }
        let build_payment = |sidecar_index| {
            fixture
                .build_order(sidecar_index, "a", "qty=1")
                .header("idempotency-key", &index.to_string())
        };
        let error = build_payment(1).http2().try_send().unwrap_err();
        assert!(format!("{error:#}").contains("refused stream"), "{error:?}");
        assert_eq!(format_outcome(&build_payment(0).send()), "200");
        assert_eq!(
            fixture.sidecars[1]
                .get_metric(r#"sluice_lock_events_total{resource="orders",event="lost"}"#),
            "0"
        );
    }
    assert_eq!(fixture.get_sold_count(), 3);
}

fn get_used_memory(ledger: &RedisServer) -> u64 {
    ledger.run_command::<redis::InfoDict>("INFO memory").get("used_memory").unwrap()
}

#[test]
fn a_ledger_that_fills_with_large_responses_replays_every_request_that_ran() {
    let order_service = MockOrderService::start();
    let fixture = LedgerFixture::start(
        &(format_stock_limit(1, 9) + &format_idempotent_route("")),
        order_service.address,
        2,
    );
    let max_bytes = get_used_memory(&fixture.ledger) + (24 << 20);
    fixture.ledger.run_command::<()>(&format!("CONFIG SET maxmemory {max_bytes}"));
    let send_payment = |index: usize| {
        let request =
            fixture.sidecars[index % 2].build_request(&format!("POST /buy/item{index}?qty=1"));
        let request = request.header("x-user", &index.to_string()).header("idempotency-key", "k");
        request.header("x-bytes", "200000").send()
    };
    let statuses = run_concurrently(300, |index| (index, send_payment(index).status));
    let executed: Vec<_> = statuses.iter().filter(|(_, status)| *status == 200).collect();
    assert!((50..200).contains(&executed.len()), "{}", executed.len());
    let replays = executed
        .iter()
        .map(|(index, _)| send_payment(*index).get_header("sluice-replayed").to_owned());
    assert_eq!(count_values(replays), format!("true={}", executed.len()));
    assert_eq!(fixture.call_stock_api("refund", serde_json::json!({ "id": "a" })).status, 200);
}

#[test]
fn a_response_is_stored_when_the_ledger_exceeded_maxmemory_while_its_request_ran() {
    let upstream = BlockingUpstream::start();
    let fixture = LedgerFixture::start(&format_idempotent_route(""), upstream.address, 2);
    let send_payment = |sidecar_index| {
        fixture.build_order(sidecar_index, "a", "").header("idempotency-key", "k").send()
    };
    std::thread::scope(|scope| {
        scope.spawn(|| send_payment(0));
        let mut pending_request = upstream.wait_for_request();
        fixture.ledger.run_command::<()>("SETRANGE filler 20000000 x");
        fixture.ledger.run_command::<()>(&format!(
            "CONFIG SET maxmemory {}",
            get_used_memory(&fixture.ledger) * 4 / 5
        ));
        pending_request.write_body("receipt");
    });
    assert_eq!(send_payment(1).body, "receipt");
}
