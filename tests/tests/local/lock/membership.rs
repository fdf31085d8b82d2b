//! Tests changes to the set of lock nodes, and connections to them.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use rustix::process::Signal;
use serde_json::json;
use sluice_tests::{
    Certificate, RedisServer, Sidecar, TestResponse, allocate_address, format_manifest,
    format_secret, read_code_blocks, wait_until,
};

use super::{LockFixture, format_lock, format_lock_series, get_token, read_event};

const TTL: &str = "ttl: 2s";

fn get_urls<'a>(nodes: impl IntoIterator<Item = &'a RedisServer>) -> Vec<String> {
    nodes.into_iter().map(RedisServer::get_url).collect()
}

fn acquire_lock(sidecar: &Sidecar) -> TestResponse {
    sidecar.build_api_request("POST /v1/locks/orders/acquire").send()
}

/// Runs `scenario` while one lock is held throughout and two sidecars contend for another. Asserts
/// that no lock operation fails.
fn assert_no_outage_during(fixture: &LockFixture, scenario: impl FnOnce()) {
    let mut stream = fixture.open_hold_stream(0, "");
    let held_lease = read_event(&mut stream);
    let is_stopped = AtomicBool::new(false);
    let is_held = AtomicBool::new(false);
    let last_token = AtomicU64::new(0);
    let run_contender = |sidecar_index| {
        while !is_stopped.load(SeqCst) {
            let lease = fixture
                .acquire_lock(sidecar_index, r#"{"key": "busy", "wait": "1m"}"#)
                .parse_json();
            assert!(
                !is_held.swap(true, SeqCst)
                    && last_token.swap(get_token(&lease), SeqCst) < get_token(&lease)
            );
            assert_eq!(fixture.acquire_lock(1, "").status, 409);
            is_held.store(false, SeqCst);
            assert_eq!(fixture.release_lease(sidecar_index, &lease), 204);
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
    };
    std::thread::scope(|scope| {
        let _contenders =
            [0, 1].map(|sidecar_index| scope.spawn(move || run_contender(sidecar_index)));
        let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(scenario));
        is_stopped.store(true, SeqCst);
        result.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    });
    assert_eq!(fixture.release_lease(0, &held_lease), 204);
}

fn change_nodes(fixture: &LockFixture, urls: &[String]) {
    for sidecar in &fixture.sidecars {
        sidecar.update_config(&format_lock(urls, TTL));
    }
    for sidecar in &fixture.sidecars {
        sidecar.wait_for_metric(&format_lock_series("nodes_settled"), "1");
    }
}

#[test]
fn nodes_are_replaced_added_and_re_added_while_locks_are_held() {
    let fixture = LockFixture::start(TTL);
    let other_nodes = [(); 3].map(|()| RedisServer::start());
    assert_no_outage_during(&fixture, || {
        change_nodes(&fixture, &get_urls(&other_nodes));
        fixture.nodes.iter().for_each(RedisServer::suspend);
        assert_eq!(fixture.acquire_lock(1, "").status, 409);
        fixture.nodes.iter().for_each(RedisServer::resume);
        change_nodes(&fixture, &get_urls(fixture.nodes.iter().chain(&other_nodes[1..])));
    });
}

#[test]
fn a_dead_node_is_replaced_and_a_list_of_unreachable_nodes_causes_no_outage() {
    let mut fixture = LockFixture::start(TTL);
    let spare_node = RedisServer::start();
    fixture.nodes[0].kill();
    assert_no_outage_during(&fixture, || {
        let unreachable_urls = [(); 3].map(|()| format!("redis://{}", allocate_address()));
        for sidecar in &fixture.sidecars {
            sidecar.update_config(&format_lock(&unreachable_urls, TTL));
            let node_up_series = format!(
                r#"sluice_lock_node_up{{resource="orders",node="{}"}}"#,
                &unreachable_urls[0][8..]
            );
            sidecar.wait_for_metric(&node_up_series, "0");
        }
        change_nodes(&fixture, &get_urls(fixture.nodes[1..].iter().chain([&spare_node])));
    });
}

#[test]
fn a_sidecar_with_an_outdated_node_list_is_rejected_until_it_is_updated() {
    let fixture = LockFixture::start(TTL);
    let other_nodes = [(); 2].map(|()| RedisServer::start());
    let new_manifest = format_lock(&get_urls(other_nodes.iter().chain(&fixture.nodes[..1])), TTL);
    fixture.sidecars[1].process.send_signal(Signal::STOP);
    fixture.sidecars[0].update_config(&new_manifest);
    fixture.sidecars[0].wait_for_metric(&format_lock_series("nodes_settled"), "1");
    let mut stream = fixture.open_hold_stream(0, "");
    read_event(&mut stream);

    fixture.sidecars[1].process.send_signal(Signal::CONT);
    let restarted_sidecar =
        Sidecar::start(&format_lock(&get_urls(&fixture.nodes), TTL), allocate_address());
    for stale_sidecar in [&fixture.sidecars[1], &restarted_sidecar] {
        let get_rejection = || {
            let response = acquire_lock(stale_sidecar);
            assert_eq!(response.status, 503);
            response.parse_json().to_string()
        };
        wait_until(get_rejection, |rejection| rejection.contains("another list of nodes"));
    }
    fixture.sidecars[1].update_config(&new_manifest);
    assert_eq!(wait_until(|| fixture.acquire_lock(1, "").status, |status| *status != 503), 409);
}

#[test]
fn removed_nodes_grant_nothing_under_an_outdated_list_but_can_be_re_added() {
    let fixture = LockFixture::start(TTL);
    let other_nodes = [(); 4].map(|()| RedisServer::start());
    let final_manifest = format_lock(&get_urls(&other_nodes[1..]), TTL);
    fixture.sidecars[1].process.send_signal(Signal::STOP);
    for manifest in [
        &format_lock(&get_urls(fixture.nodes[..2].iter().chain(&other_nodes[..1])), TTL),
        &final_manifest,
    ] {
        fixture.sidecars[0].update_config(manifest);
        fixture.sidecars[0].wait_for_metric(&format_lock_series("nodes_settled"), "1");
    }
    let mut stream = fixture.open_hold_stream(0, "");
    read_event(&mut stream);
    fixture.sidecars[1].process.send_signal(Signal::CONT);
    let restarted_sidecar =
        Sidecar::start(&format_lock(&get_urls(&fixture.nodes), TTL), allocate_address());
    std::thread::scope(|scope| {
        for stale_sidecar in [&fixture.sidecars[1], &restarted_sidecar] {
            let request = stale_sidecar
                .build_api_request("POST /v1/locks/orders/acquire")
                .body(r#"{"wait": "9s"}"#);
            scope.spawn(|| assert_eq!(request.send().status, 503));
        }
    });

    // The sidecar joins the current nodes although it has missed two changes and its previous nodes
    // are suspended.
    fixture.nodes.iter().for_each(RedisServer::suspend);
    fixture.sidecars[1].update_config(&final_manifest);
    assert_eq!(wait_until(|| fixture.acquire_lock(1, "").status, |status| *status != 503), 409);
    fixture.nodes.iter().for_each(RedisServer::resume);

    drop(restarted_sidecar);
    let unrelated_fixture = LockFixture::start(TTL);
    assert_no_outage_during(&unrelated_fixture, || {
        change_nodes(&unrelated_fixture, &get_urls(&fixture.nodes));
    });
}

#[test]
fn reverting_a_node_change_just_before_it_completes_loses_no_lease() {
    let fixture = LockFixture::start(TTL);
    let other_nodes = [(); 3].map(|()| RedisServer::start());
    assert_no_outage_during(&fixture, || {
        for sidecar in &fixture.sidecars {
            sidecar.update_config(&format_lock(&get_urls(&other_nodes), TTL));
        }
        wait_until(
            || fixture.sidecars[0].process.read_log(),
            |log| log.contains("every client uses the new nodes"),
        );
        for (sidecar, delay_millis) in fixture.sidecars.iter().zip([3500, 2000]) {
            std::thread::sleep(std::time::Duration::from_millis(delay_millis));
            sidecar.update_config(&format_lock(&get_urls(&fixture.nodes), TTL));
        }
        change_nodes(&fixture, &get_urls(&fixture.nodes));
    });
}

#[test]
fn a_sidecar_that_starts_with_a_different_node_list_waits_until_the_old_list_is_unused() {
    let LockFixture { nodes, sidecars } = LockFixture::start(TTL);
    let mut spare_node = RedisServer::start();
    spare_node.kill();
    let old_lease = acquire_lock(&sidecars[0]).parse_json();
    let new_sidecar = Sidecar::start(
        &format_lock(&get_urls(nodes[1..].iter().chain([&spare_node])), TTL),
        allocate_address(),
    );
    assert!(
        acquire_lock(&new_sidecar).parse_json()["detail"]
            .to_string()
            .contains("another list of nodes")
    );
    drop(sidecars);
    assert!(
        get_token(
            &wait_until(|| acquire_lock(&new_sidecar), |response| response.status == 200)
                .parse_json()
        ) > get_token(&old_lease)
    );
}

#[test]
fn sidecars_that_address_the_same_nodes_by_different_names_share_their_locks() {
    let nodes = [(); 3].map(|()| RedisServer::start_with_config("bind @HOST@ 127.0.0.1"));
    let aliases = nodes.each_ref().map(|node| format!("redis://127.0.0.1:{}", node.address.port()));
    let sidecars = [&get_urls(&nodes)[..], &aliases]
        .map(|urls| Sidecar::start(&format_lock(urls, TTL), allocate_address()));
    let fixture = LockFixture { nodes, sidecars };
    for sidecar in &fixture.sidecars {
        sidecar.wait_for_metric(&format_lock_series("quorum"), "1");
    }
    assert_no_outage_during(&fixture, || assert_eq!(fixture.acquire_lock(1, "").status, 409));
}

#[test]
fn nodes_work_over_tls_with_the_documented_acl() {
    let certificate = Certificate::generate();
    let pem_path = certificate.get_path().display().to_string();
    let acl = &read_code_blocks("docs/locks.md", "text")[0];
    let node = RedisServer::start_with_config(&format!(
        "port 0\ntls-port @PORT@\ntls-cert-file {pem_path}\ntls-key-file {pem_path}\ntls-auth-clients no\n\
         user default off\nuser locks on >secret {}",
        acl.replace('\n', " ")
    ));
    let spec = format!(
        "ttl: 1s, redis: {{nodes: ['rediss://{}'], username: locks, \
         passwordSecretRef: {{name: redis, key: password}}, caSecretRef: {{name: redis, key: ca}}}}",
        node.address
    );
    let manifests = format_manifest("DistributedLock", "orders", &spec)
        + &format_secret("redis", &json!({ "password": "secret", "ca": certificate.pem }));
    let sidecar = Sidecar::start(&manifests, allocate_address());
    for _ in 0..2 {
        assert_eq!(
            sidecar
                .build_api_request("POST /v1/locks/orders/acquire")
                .body(r#"{"wait": "20s"}"#)
                .send()
                .status,
            200
        );
    }
}
