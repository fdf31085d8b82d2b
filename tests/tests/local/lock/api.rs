//! Tests the lock operations of the loopback API.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use sluice_tests::{
    RawConnection, RedisServer, Sidecar, TestRequest, allocate_address, run_concurrently,
    wait_until,
};

use super::{LockFixture, format_lock, get_token, read_event};

#[test]
fn a_mutex_has_one_holder_and_only_that_holder_can_renew_and_release_it() {
    let fixture = LockFixture::start("ttl: 3s");
    let lease = fixture.acquire_lock(0, r#"{"key": "a"}"#).parse_json();
    assert!((1..3000).contains(&lease["validForMs"].as_u64().unwrap()), "{lease}");
    assert_eq!(fixture.acquire_lock(1, r#"{"key": ["a"]}"#).status, 409);
    assert_eq!(fixture.acquire_lock(0, r#"{"key": "a"}"#).status, 409);
    assert_eq!(fixture.acquire_lock(1, r#"{"key": "b"}"#).status, 200);
    assert_eq!(
        (fixture.renew_lease(1, &lease).status, fixture.release_lease(1, &lease)),
        (410, 410)
    );

    assert_eq!(get_token(&fixture.renew_lease(0, &lease).parse_json()), get_token(&lease));
    assert_eq!([fixture.release_lease(0, &lease), fixture.release_lease(0, &lease)], [204, 410]);
    assert!(
        get_token(&fixture.acquire_lock(1, r#"{"key": "a"}"#).parse_json()) > get_token(&lease)
    );
}

#[test]
fn an_expired_lease_cannot_be_renewed_or_release_the_next_lease() {
    let fixture = LockFixture::start("ttl: 2s");
    let expired_lease = fixture.acquire_lock(0, r#"{"ttl": "300ms"}"#).parse_json();
    let current_lease = fixture.acquire_when_free(1);
    assert!(get_token(&current_lease) > get_token(&expired_lease));
    assert_eq!(
        (fixture.release_lease(0, &expired_lease), fixture.renew_lease(0, &expired_lease).status),
        (410, 410)
    );
    assert_eq!(fixture.acquire_lock(0, "").status, 409);
}

#[test]
fn renewal_ends_at_max_hold() {
    let fixture = LockFixture::start("ttl: 1s, maxHold: 1500ms");
    let lease = fixture.acquire_lock(0, "").parse_json();
    wait_until(|| fixture.renew_lease(0, &lease).status, |status| *status == 410);
    fixture.acquire_when_free(1);
}

#[test]
fn concurrent_holders_never_overlap_and_tokens_increase() {
    let fixture = LockFixture::start("ttl: 3s");
    let is_held = AtomicBool::new(false);
    let last_token = AtomicU64::new(0);
    run_concurrently(100, |index| {
        let lease = fixture.acquire_when_free(index % 2);
        assert!(!is_held.swap(true, SeqCst), "two clients hold the mutex");
        assert!(last_token.swap(get_token(&lease), SeqCst) < get_token(&lease));
        assert_eq!(fixture.renew_lease(index % 2, &lease).status, 200);
        is_held.store(false, SeqCst);
        assert_eq!(fixture.release_lease(index % 2, &lease), 204);
    });
}

#[test]
fn an_acquire_succeeds_with_a_majority_of_the_nodes_and_fails_with_a_minority() {
    let mut fixture = LockFixture::start("ttl: 2s");
    fixture.nodes[0].suspend();
    let lease = fixture.acquire_lock(0, "").parse_json();
    assert_eq!(fixture.release_lease(0, &lease), 204);

    fixture.nodes[1].kill();
    let rejected = wait_until(
        || fixture.acquire_lock(0, ""),
        |response| {
            assert_eq!(response.status, 503);
            response.parse_json()["detail"]
                .to_string()
                .contains(&fixture.nodes[1].address.to_string())
        },
    );
    assert_eq!(rejected.parse_json()["code"], "no-quorum");
    fixture.nodes[0].resume();
    assert!(get_token(&fixture.acquire_when_free(1)) > get_token(&lease));
}

#[test]
fn nodes_that_lost_their_data_grant_no_lease_while_an_earlier_lease_is_valid() {
    let data_loss_faults: [fn(&mut RedisServer); 2] =
        [RedisServer::restart, |node| node.run_command("FLUSHALL")];
    for inject_fault in data_loss_faults {
        let mut fixture = LockFixture::start("ttl: 2s");
        let requested_at = std::time::Instant::now();
        let old_lease = fixture.acquire_lock(0, "").parse_json();
        // A shorter ttl does not shorten the wait for leases that were granted before it.
        for sidecar in &fixture.sidecars {
            sidecar.update_config(&format_lock(
                &fixture.nodes.each_ref().map(RedisServer::get_url),
                "ttl: 100ms",
            ));
        }
        fixture.nodes.iter_mut().for_each(inject_fault);
        let new_lease = fixture.acquire_when_free(1);
        assert!(
            requested_at.elapsed().as_millis() > old_lease["validForMs"].as_u64().unwrap().into()
        );
        assert!(get_token(&new_lease) > get_token(&old_lease));
    }
}

#[test]
fn a_misconfigured_node_is_reported_with_the_reason() {
    let [duplicate, replica, reconfigured] =
        ["bind 127.0.0.1 @HOST@", "replicaof 127.0.0.1 0", ""].map(RedisServer::start_with_config);
    let [evicting, cluster] =
        ["maxmemory 100mb\nmaxmemory-policy volatile-lru", "cluster-enabled yes"]
            .map(RedisServer::start_with_config);
    let mut urls = [&duplicate, &replica, &evicting, &cluster, &reconfigured]
        .map(RedisServer::get_url)
        .to_vec();
    urls.push(format!("redis://127.0.0.1:{}", duplicate.address.port()));
    let sidecar = Sidecar::start(&format_lock(&urls, ""), allocate_address());
    let get_detail = || {
        sidecar.build_api_request("POST /v1/locks/orders/acquire").send().parse_json()["detail"]
            .to_string()
    };
    for reason in ["may evict keys", "is a replica", "part of a Redis Cluster", "the same server"] {
        wait_until(get_detail, |detail| detail.contains(reason));
    }
    reconfigured.run_command::<()>("CONFIG SET maxmemory 100mb maxmemory-policy allkeys-lru");
    wait_until(get_detail, |detail| detail.matches("may evict keys").count() == 2);
}

#[test]
fn a_reentrant_lock_is_released_with_the_last_lease_of_its_owner() {
    let fixture = LockFixture::start("ttl: 3s, type: ReadWrite");
    let reentrant_body = r#"{"owner": "a", "reentrant": true}"#;
    let outer_lease = fixture.acquire_lock(0, reentrant_body).parse_json();
    let inner_lease = fixture.acquire_lock(0, reentrant_body).parse_json();
    assert!(
        get_token(&outer_lease) == get_token(&inner_lease)
            && outer_lease["lease"] != inner_lease["lease"]
    );
    for (sidecar_index, body) in
        [(0, r#"{"owner": "a"}"#), (0, r#"{"owner": "b", "reentrant": true}"#), (1, reentrant_body)]
    {
        assert_eq!(fixture.acquire_lock(sidecar_index, body).status, 409, "{body}");
    }
    assert_eq!(
        [fixture.release_lease(0, &outer_lease), fixture.release_lease(0, &outer_lease)],
        [204, 410]
    );
    assert_eq!(
        (fixture.acquire_lock(1, "").status, fixture.renew_lease(0, &inner_lease).status),
        (409, 200)
    );
    assert_eq!(fixture.release_lease(0, &inner_lease), 204);

    let read_lease = fixture.acquire_lock(0, r#"{"owner": "a", "access": "Read"}"#).parse_json();
    assert!(get_token(&read_lease) > get_token(&outer_lease));
    let upgrade_response =
        fixture.acquire_lock(0, r#"{"owner": "a", "reentrant": true, "wait": "1h"}"#);
    assert!(upgrade_response.parse_json()["detail"].to_string().contains("holds it for Read"));
}

#[test]
fn a_lease_whose_keys_were_deleted_is_not_renewed() {
    let fixture = LockFixture::start("ttl: 3s");
    let lease = fixture.acquire_lock(0, "").parse_json();
    for node in &fixture.nodes {
        let keys =
            wait_until(|| node.run_command::<Vec<String>>("KEYS *:held:*"), |keys| keys.len() == 1);
        node.run_command::<()>(&format!("DEL {}", keys[0]));
    }
    assert_eq!(
        [fixture.renew_lease(0, &lease).status, fixture.renew_lease(0, &lease).status],
        [410, 410]
    );
    assert_eq!(
        fixture.sidecars[0]
            .get_metric(r#"sluice_lock_events_total{resource="orders",event="lost"}"#),
        "1"
    );
}

#[test]
fn a_held_lock_survives_a_rolling_restart_of_the_nodes() {
    let mut fixture = LockFixture::start("ttl: 2s");
    let mut stream = fixture.open_hold_stream(0, "");
    let lease = read_event(&mut stream);
    for node_index in 0..3 {
        fixture.nodes[node_index].restart();
        fixture.wait_until_nodes_are_admitted();
        assert_eq!(fixture.acquire_lock(1, "").status, 409);
    }
    assert_eq!(fixture.release_lease(0, &lease), 204);
    let remaining_events = stream.read_until("\n0\n\n");
    assert!(
        remaining_events.contains("renewed") && !remaining_events.contains("lost"),
        "{remaining_events}"
    );
    assert_eq!(
        fixture.sidecars[0].get_metric(r#"sluice_lock_hold_seconds_count{resource="orders"}"#),
        "1"
    );
}

#[test]
fn a_hold_stream_reports_a_lost_lease_and_a_disconnect_lets_the_lease_expire() {
    let mut fixture = LockFixture::start("ttl: 1s, maxHold: 2s");
    let count_lost_events =
        |stream: &mut RawConnection| stream.read_until("\n0\n\n").matches("\"lost\"").count();
    assert_eq!(
        count_lost_events(&mut fixture.open_hold_stream(0, r#"{"key": "until maxHold"}"#)),
        1
    );

    let requested_at = std::time::Instant::now();
    let abandoned_lease = read_event(&mut fixture.open_hold_stream(0, ""));
    assert!(
        get_token(&fixture.acquire_lock(1, r#"{"wait": "1m"}"#).parse_json())
            > get_token(&abandoned_lease)
    );
    assert!(
        requested_at.elapsed().as_millis()
            >= abandoned_lease["validForMs"].as_u64().unwrap().into()
    );

    let mut stream = fixture.open_hold_stream(0, r#"{"key": "until the nodes are killed"}"#);
    let lease = read_event(&mut stream);
    fixture.nodes[..2].iter_mut().for_each(RedisServer::kill);
    assert_eq!((count_lost_events(&mut stream), fixture.release_lease(0, &lease)), (1, 410));
}

#[test]
fn released_locks_leave_only_one_hash_of_bounded_size() {
    let fixture = LockFixture::start("ttl: 3s");
    fixture.nodes[0].run_command::<()>("SCRIPT FLUSH");
    run_concurrently(6000, |key| {
        let lease =
            fixture.acquire_lock(key % 2, &format!(r#"{{"key": "{{a}}\r\n{key}"}}"#)).parse_json();
        assert_eq!(fixture.release_lease(key % 2, &lease), 204);
    });
    let node_hash_key = "sluice:v1:default:lock:orders:node";
    wait_until(
        || fixture.nodes[0].run_command::<Vec<String>>("KEYS *"),
        |keys| keys == &[node_hash_key],
    );
    assert!(
        (3000..4120)
            .contains(&fixture.nodes[0].run_command::<u32>(&format!("HLEN {node_hash_key}")))
    );
}

#[test]
fn readers_with_the_same_token_are_each_listed_and_revoked() {
    let fixture = LockFixture::start("ttl: 2s, type: ReadWrite");
    // Readers whose attempts are in the same batch to the nodes get the same token.
    let acquire_readers = || {
        let mut connections =
            [(); 16].map(|()| RawConnection::connect(fixture.sidecars[0].api_address()));
        for connection in &mut connections {
            connection.send(
                "POST /v1/locks/orders/hold HTTP/1.1\nContent-Length: 18\n\n{\"access\": \"Read\"}",
            );
        }
        let tokens: std::collections::HashSet<_> =
            connections.iter_mut().map(|connection| get_token(&read_event(connection))).collect();
        (tokens.len() < 16).then_some(connections.map(|connection| connection.stream))
    };
    let _readers = wait_until(acquire_readers, Option::is_some);
    let count_holders =
        |request: TestRequest| request.send().parse_json()["held"].as_array().unwrap().len();
    wait_until(
        || count_holders(fixture.sidecars[0].build_api_request("GET /v1/locks")),
        |count| *count == 16,
    );
    assert_eq!(
        count_holders(
            fixture.sidecars[0]
                .build_api_request("POST /v1/locks/orders/revoke")
                .body(r#"{"key": []}"#)
        ),
        16
    );
}

#[test]
fn an_invalid_request_is_rejected_with_the_field_name() {
    let fixture = LockFixture::start("ttl: 200ms");
    for (body, expected_error) in [
        (r#"{"ttl": "1h"}"#, "ttl: 1h is above maxTTL, 200ms"),
        (r#"{"ttl": "soon"}"#, "ttl: \"soon\" is not a duration"),
        (r#"{"key": 7}"#, "key: must be a string or a list of strings"),
        (r#"{"kye": "a"}"#, "kye: unknown field"),
        (r#"{"wait": "2h"}"#, "wait: must be from 0s to 1h"),
        (r#"{"access": "Read"}"#, "access: Read needs type: ReadWrite"),
        (r#"{"reentrant": true}"#, "owner: is required"),
        ("[]", "the body is not a JSON object"),
    ] {
        let response = fixture.acquire_lock(0, body);
        assert_eq!(response.status, 400);
        assert!(
            response.parse_json()["detail"].as_str().unwrap().starts_with(expected_error),
            "{response:?}"
        );
    }
    assert_eq!(fixture.acquire_lock(0, &" ".repeat(70_000)).status, 413);
    let get_status =
        |request_line| fixture.sidecars[0].build_api_request(request_line).send().status;
    assert_eq!(
        ["POST /v1/locks/other/acquire", "GET /v1/locks/orders/acquire"].map(get_status),
        [404, 405]
    );
}
