//! Tests the id generator of the loopback API.

use std::ops::Range;
use std::process::Command;

use sluice_tests::{
    FakeClock, RedisServer, Sidecar, allocate_address, create_debug_command, format_manifest,
    wait_until,
};

fn format_lock(nodes: &[RedisServer]) -> String {
    let urls: Vec<_> = nodes.iter().map(RedisServer::get_url).collect();
    format_manifest("DistributedLock", "orders", &format!("ttl: 1s, redis: {{nodes: {urls:?}}}"))
}

fn get_unix_millis() -> u128 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_millis()
}

/// Extracts the timestamp of `id`, in milliseconds since the Unix epoch.
fn get_id_timestamp(id: u64) -> u128 {
    u128::from(id >> 22) + 1_767_225_600_000
}

/// Generates 10,000 ids, and returns them as ranges of consecutive ids, which are faster to sort.
fn generate_id_ranges(sidecar: &Sidecar) -> Vec<Range<u64>> {
    let request_ids =
        || sidecar.build_api_request("POST /v1/ids/orders").body(r#"{"count": 10000}"#).send();
    let body = wait_until(request_ids, |response| response.status == 200).body;
    let mut ranges = Vec::<Range<u64>>::new();
    for id in str::from_utf8(&body).unwrap().split('"').skip(3).step_by(2) {
        let id: u64 = id.parse().unwrap();
        match ranges.last_mut() {
            Some(range) if range.end == id => range.end += 1,
            _ => ranges.push(id..id + 1),
        }
    }
    ranges
}

#[test]
fn ten_million_ids_are_unique_across_restarts_and_clock_steps() {
    let node_clock = FakeClock::with_offset("+0");
    let clocks = ["+0", "-3600", "+60"].map(FakeClock::with_offset);
    let mut nodes = [(); 3].map(|()| RedisServer::start());
    let restart_node = |node: &mut RedisServer| {
        node.restart_with_command(node_clock.apply_to_command(Command::new("redis-server")));
        FakeClock::assert_loaded(node.process());
    };
    nodes.iter_mut().for_each(restart_node);
    let manifest = format_lock(&nodes);
    let run_sidecar = |sidecar_index: usize| {
        let sidecar = Sidecar::start_with_command(
            clocks[sidecar_index].apply_to_command(create_debug_command("sluice-sidecar")),
            &manifest,
            allocate_address(),
        );
        FakeClock::assert_loaded(&sidecar.process);
        let mut ranges = generate_id_ranges(&sidecar);
        clocks[sidecar_index].set_offset(&format!(
            "{:+}",
            fastrand::Rng::with_seed(ranges.len() as u64 + sidecar_index as u64).i32(-9999..9999)
        ));
        ranges.extend((1..67).flat_map(|_| generate_id_ranges(&sidecar)));
        assert!(
            ranges.is_sorted_by(|left, right| left.end <= right.start),
            "the ids of one sidecar must increase"
        );
        ranges
    };

    let mut ranges = Vec::new();
    for round in 0..5 {
        std::thread::scope(|scope| {
            let threads =
                [0, 1, 2].map(|sidecar_index| scope.spawn(move || run_sidecar(sidecar_index)));
            match round {
                1 => node_clock.set_offset("-3"),
                2 => restart_node(&mut nodes[0]),
                3 => node_clock.set_offset("+100"),
                4 => nodes.iter_mut().for_each(restart_node),
                _ => {}
            }
            ranges.extend(threads.into_iter().flat_map(|thread| thread.join().unwrap()));
        });
    }
    ranges.sort_by_key(|range| range.start);
    assert!(
        ranges.is_sorted_by(|left, right| left.end <= right.start),
        "an id was generated twice"
    );
    assert_eq!(ranges.iter().map(|range| range.end - range.start).sum::<u64>(), 10_050_000);
    assert!(
        get_id_timestamp(ranges[ranges.len() - 1].start) > get_unix_millis() + 90_000,
        "the nodes' clocks were not stepped"
    );
}

#[test]
fn an_id_contains_its_timestamp_and_generation_needs_a_majority_of_the_nodes() {
    let mut nodes = [(); 3].map(|()| RedisServer::start());
    let sidecar = Sidecar::start(&format_lock(&nodes), allocate_address());
    let start_millis = get_unix_millis();
    let timestamp = get_id_timestamp(generate_id_ranges(&sidecar)[0].start);
    assert!((start_millis - 1000..get_unix_millis() + 1000).contains(&timestamp));

    let request_ids =
        |body: &'static str| sidecar.build_api_request("POST /v1/ids/orders").body(body).send();
    assert_eq!(request_ids("").parse_json()["ids"].as_array().unwrap().len(), 1);
    assert_eq!(
        [r#"{"count": 0}"#, r#"{"count": 10001}"#, r#"{"cout": 1}"#]
            .map(|body| request_ids(body).status),
        [400; 3]
    );
    assert_eq!(sidecar.build_api_request("POST /v1/ids/other").send().status, 404);
    nodes[..2].iter_mut().for_each(RedisServer::kill);
    wait_until(
        || request_ids("").get_header("sluice-error").to_owned(),
        |error| error == "no-quorum",
    );
}
