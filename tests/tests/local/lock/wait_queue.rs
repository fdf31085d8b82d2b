//! Tests the wait queue, and locks that have several holders.

use std::collections::BTreeSet;

use rustix::process::Signal;
use sluice_tests::{RedisServer, run_concurrently, wait_until};

use super::{LockFixture, format_lock_series, get_token, read_event};

#[test]
fn waiters_acquire_in_fifo_order_across_sidecars_and_no_new_request_overtakes_them() {
    let fixture = LockFixture::start("ttl: 3s");
    let mut holder_stream = fixture.open_hold_stream(0, "");
    let mut holder_index = 0;
    let mut holder_lease = read_event(&mut holder_stream);
    let mut waiters: Vec<_> = [1, 1, 0, 0, 1, 0, 1, 0]
        .map(|sidecar_index| (sidecar_index, fixture.enqueue_waiter(sidecar_index, "Write")))
        .into();
    // One waiter disconnects from the head of its sidecar's queue, and one from the middle.
    waiters.remove(3);
    waiters.remove(0);
    for (sidecar_index, stream) in &mut waiters {
        assert_eq!(fixture.release_lease(holder_index, &holder_lease), 204);
        assert_eq!(
            [0, 1].map(|sidecar_index| fixture.acquire_lock(sidecar_index, "").status),
            [409, 409]
        );
        let lease = read_event(stream);
        assert!(get_token(&lease) > get_token(&holder_lease));
        holder_index = *sidecar_index;
        holder_lease = lease;
    }
}

#[test]
fn a_wait_that_times_out_returns_409_and_leaves_no_state() {
    let fixture = LockFixture::start("ttl: 3s");
    let mut stream = fixture.open_hold_stream(0, "");
    let lease = read_event(&mut stream);
    let started_at = std::time::Instant::now();
    assert_eq!(fixture.acquire_lock(1, r#"{"wait": "300ms"}"#).status, 409);
    assert!(started_at.elapsed().as_millis() >= 300);
    assert_eq!(fixture.sidecars[1].get_metric(&format_lock_series("waiting")), "0");
    assert_eq!(fixture.sidecars[1].get_metric(&format_lock_series("wait_seconds_count")), "1");
    assert_eq!(fixture.release_lease(0, &lease), 204);
    wait_until(|| fixture.nodes[0].run_command::<Vec<String>>("KEYS *:held:*"), Vec::is_empty);
}

#[test]
fn a_waiter_whose_sidecar_is_killed_or_suspended_loses_its_queue_position() {
    for signal in [Signal::KILL, Signal::STOP] {
        let fixture = LockFixture::start("ttl: 3s");
        let mut stream = fixture.open_hold_stream(0, "");
        let lease = read_event(&mut stream);
        let _failed_waiter = fixture.enqueue_waiter(1, "Write");
        let mut live_waiter = fixture.enqueue_waiter(0, "Write");
        fixture.sidecars[1].process.send_signal(signal);
        assert_eq!(fixture.release_lease(0, &lease), 204);
        assert_eq!(read_event(&mut live_waiter)["event"], "acquired");
    }
}

#[test]
fn readers_share_a_lock_and_do_not_starve_a_writer() {
    let fixture = LockFixture::start("ttl: 3s, type: ReadWrite");
    let read_body = r#"{"access": "Read"}"#;
    let mut readers =
        [0, 1].map(|sidecar_index| fixture.open_hold_stream(sidecar_index, read_body));
    let early_leases = readers.each_mut().map(read_event);
    let mut writer = fixture.enqueue_waiter(0, "Write");
    wait_until(
        || fixture.acquire_lock(1, r#"{"access": "Read", "ttl": "100ms"}"#).status,
        |status| *status == 409,
    );
    let mut late_readers =
        [1, 1, 0].map(|sidecar_index| fixture.enqueue_waiter(sidecar_index, "Read"));

    assert_eq!(
        [fixture.release_lease(0, &early_leases[0]), fixture.release_lease(1, &early_leases[1])],
        [204, 204]
    );
    let write_lease = read_event(&mut writer);
    assert!(early_leases.iter().all(|reader| get_token(reader) < get_token(&write_lease)));
    assert_eq!(fixture.sidecars[1].get_metric(&format_lock_series("waiting")), "2");
    assert_eq!(fixture.release_lease(0, &write_lease), 204);
    assert!(
        late_readers
            .iter_mut()
            .map(read_event)
            .all(|reader| get_token(&reader) > get_token(&write_lease))
    );
}

#[test]
fn a_reader_does_not_overtake_a_writer_that_waits_behind_another_reader() {
    let fixture = LockFixture::start("ttl: 3s, type: ReadWrite");
    let mut holder = fixture.open_hold_stream(0, "");
    let mut holder_lease = read_event(&mut holder);
    let [mut early_reader, mut writer, mut late_reader] = [(0, "Read"), (0, "Write"), (1, "Read")]
        .map(|(sidecar_index, access)| fixture.enqueue_waiter(sidecar_index, access));
    for waiter in [&mut early_reader, &mut writer, &mut late_reader] {
        assert_eq!(fixture.release_lease(0, &holder_lease), 204);
        let lease = read_event(waiter);
        assert!(get_token(&lease) > get_token(&holder_lease));
        holder_lease = lease;
    }
}

#[test]
fn a_lease_from_before_permits_was_raised_is_restored_on_a_node_alongside_new_leases() {
    let fixture = LockFixture::start("ttl: 10s, type: Semaphore, permits: 1");
    let old_lease = fixture.acquire_lock(0, "").parse_json();
    let urls = fixture.nodes.each_ref().map(RedisServer::get_url);
    fixture.sidecars[0]
        .update_config(&super::format_lock(&urls, "ttl: 10s, type: Semaphore, permits: 3"));
    let key = wait_until(
        || fixture.nodes[0].run_command::<Vec<String>>("KEYS *:held:*"),
        |keys| keys.len() == 1,
    )
    .remove(0);
    fixture.nodes[0].run_command::<()>(&format!("DEL {key}"));
    let get_value_length = || fixture.nodes[0].run_command::<usize>(&format!("STRLEN {key}"));
    // The emptied node may first offer the slot of the old lease, which the other nodes reject.
    assert_eq!(
        [fixture.acquire_lock(0, "").status, fixture.acquire_lock(0, "").status],
        [200, 200]
    );
    assert_eq!(fixture.renew_lease(0, &old_lease).status, 200);
    wait_until(get_value_length, |length| *length == 3 * 40);
}

#[test]
fn a_semaphore_grants_each_slot_once_and_applies_a_change_of_permits() {
    let format_settings = |permits| format!("ttl: 10s, type: Semaphore, permits: {permits}");
    let fixture = LockFixture::start(&format_settings(12));
    let leases =
        run_concurrently(12, |index| (index % 2, fixture.acquire_lock(index % 2, "").parse_json()));
    let slots: BTreeSet<_> =
        leases.iter().filter_map(|(_, lease)| lease["slot"].as_u64()).collect();
    assert!(slots.into_iter().eq(0..12), "{leases:?}");
    assert_eq!(fixture.acquire_lock(0, "").status, 409);

    let mut waiter = fixture.enqueue_waiter(0, "Write");
    let (sidecar_index, released_lease) = &leases[5];
    assert_eq!(fixture.release_lease(*sidecar_index, released_lease), 204);
    let next_lease = read_event(&mut waiter);
    assert!(
        next_lease["slot"] == released_lease["slot"]
            && get_token(&next_lease) > get_token(released_lease)
    );

    let urls = fixture.nodes.each_ref().map(RedisServer::get_url);
    fixture.sidecars[1].update_config(&super::format_lock(&urls, &format_settings(13)));
    assert_eq!(fixture.acquire_lock(1, "").parse_json()["slot"], 12);
    assert!(
        fixture.sidecars[1]
            .update_config(&super::format_lock(&urls, ""))
            .contains("spec.type: cannot be changed")
    );
}
