//! Tests the interfaces that other sidecars, API clients and users' cookies depend on.

use std::sync::mpsc;

use serde_json::{Value, json};
use sluice_tests::fixture::{assert_superset, read_json, read_text};
use sluice_tests::{
    MockUpstream, PodSidecar, RELEASE_IDENTITY, Sidecar, allocate_address, create_command,
    format_manifest, read_head, send_peer_request, wait_until,
};
use tokio::io::{AsyncWriteExt, BufReader};

fn format_release() -> String {
    format_manifest("CanaryRelease", "shop", "steps: [{weight: 1, approval: Manual}]")
}

#[test]
fn users_are_assigned_to_their_recorded_tracks() {
    let stable = MockUpstream::start_echo("stable");
    let canary = MockUpstream::start_echo("canary");
    for case in read_json("canary-assignment.json").as_array().unwrap() {
        let spec = case["spec"].to_string();
        let manifest = format_manifest("CanaryRelease", "shop", &spec[1..spec.len() - 1]);
        let mut command = create_command("sluice-sidecar");
        command.arg(format!("--canary-upstream={}", canary.address));
        let sidecar = Sidecar::start_with_command(command, &manifest, stable.address);
        for (user, track) in case["tracks"].as_object().unwrap() {
            let request =
                sidecar.build_request("GET /").header(case["header"].as_str().unwrap(), user);
            assert_eq!(request.send().parse_json()["app"], *track, "{user} under {spec}");
        }
    }
}

#[test]
fn the_peer_port_returns_the_recorded_sluice_receipt_headers() {
    let upstream = MockUpstream::start_tcp(|stream| async {
        let mut stream = BufReader::new(stream);
        match read_head(&mut stream).await.split(' ').nth(1) {
            Some("/") => stream.write_all(b"HTTP/1.1 201 Created\r\n\r\n").await.unwrap(),
            Some("/hang") => std::future::pending().await,
            _ => {}
        }
    });
    let pod = PodSidecar::start(upstream.address);
    pod.push_snapshot(&format_release(), &PodSidecar::build_traffic_split(0.0, "stable", &[], &[]));
    for case in read_json("peer.json")["received"].as_array().unwrap() {
        let mut lines = vec![format!("POST {} HTTP/1.1", case["path"].as_str().unwrap())];
        for (name, value) in case["headers"].as_object().unwrap() {
            lines.push(format!("{name}: {}", value.as_str().unwrap()));
        }
        lines.extend([String::new(), case["body"].as_str().unwrap().to_owned()]);
        let head =
            send_peer_request(pod.get_peer_address(), Some(&RELEASE_IDENTITY), &lines.join("\r\n"));
        let head = head.unwrap();
        assert!(head.starts_with(&format!("http/1.1 {}", case["status"])), "{case}: {head}");
        // A numeric `sluice-receipt` is the upstream's latency in microseconds.
        let normalize_receipt =
            |receipt: &str| receipt.parse::<u64>().map_or(receipt.to_owned(), |_| "0".to_owned());
        let receipt = head.lines().find_map(|line| line.strip_prefix("sluice-receipt: "));
        assert_eq!(receipt.map(normalize_receipt), case["receipt"].as_str().map(normalize_receipt));
    }
}

#[test]
fn a_request_to_a_peer_has_the_recorded_headers() {
    let (sender, heads) = mpsc::channel();
    let peer = MockUpstream::start_tcp(move |stream| {
        let sender = sender.clone();
        async move {
            let tls_stream = RELEASE_IDENTITY.create_acceptor().accept(stream).await.unwrap();
            let mut stream = BufReader::new(tls_stream);
            while let head = read_head(&mut stream).await
                && !head.is_empty()
            {
                sender.send(head.to_lowercase()).unwrap();
                let response = b"HTTP/1.1 204 No Content\r\nsluice-receipt: 9000\r\n\r\n";
                stream.write_all(response).await.unwrap();
            }
        }
    });
    let upstream = allocate_address();
    let pod = PodSidecar::start(upstream);
    pod.push_snapshot(
        &format_release(),
        &PodSidecar::build_traffic_split(100.0, "stable", &[], &[peer.address]),
    );
    wait_until(
        || pod.get_latest_acks()[0]["trial"]["reach"].clone(),
        |connectivity| connectivity == "pass",
    );
    assert_eq!(pod.build_request("GET /").send().status, 204);

    let recording = read_text("peer.json").replace("@PORT@", &upstream.port().to_string());
    let recording: Value = serde_json::from_str(&recording).unwrap();
    let parse_headers = |head: String| -> Value {
        let headers = head.lines().filter_map(|line| line.split_once(": "));
        headers.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
    };
    let mut actual: Vec<_> = heads.try_iter().map(parse_headers).collect();
    actual.dedup();
    // The recorded requests went to the canary at a weight of 50, and these at 100.
    assert_superset(&json!(actual), &recording["sent"], "sent");
}

#[test]
fn the_openapi_document_has_every_recorded_operation_and_field() {
    fn remove_descriptions(value: &mut Value) {
        if let Some(fields) = value.as_object_mut() {
            fields.remove("description");
            fields.values_mut().for_each(remove_descriptions);
        }
        value.as_array_mut().into_iter().flatten().for_each(remove_descriptions);
    }
    let mut recorded = read_json("openapi.json");
    remove_descriptions(&mut recorded);
    let actual = Sidecar::start("", allocate_address())
        .build_api_request("GET /openapi.json")
        .send()
        .parse_json();
    for section in ["paths", "components"] {
        assert_superset(&actual[section], &recorded[section], section);
    }
}
