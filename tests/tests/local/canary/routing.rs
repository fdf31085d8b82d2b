//! Tests which track a request is routed to.

use std::collections::BTreeSet;

use serde_json::json;
use sluice_tests::{
    JwtSigner, MockUpstream, RedisServer, Sidecar, count_values, format_secret, run_concurrently,
    wait_until,
};

use super::{format_release, get_serving_track, start_sidecar};

#[test]
fn the_canary_receives_its_weight_of_the_requests() {
    let stable = MockUpstream::start_echo("stable");
    let canary = MockUpstream::start_echo("canary");
    let sidecar = start_sidecar(
        &format_release("steps: [{weight: 25, duration: 1ms}, {weight: 90, duration: 1h}]"),
        &stable,
        &canary,
    );
    let tracks = run_concurrently(1200, |_| get_serving_track(sidecar.build_request("GET /")));
    // The bounds are five standard deviations on either side of 300.
    let canary_count = tracks.iter().filter(|track| *track == "canary").count();
    assert!((225..=375).contains(&canary_count), "{canary_count}");
    assert_eq!(
        sidecar.get_metric(r#"sluice_canary_requests_total{track="canary"}"#),
        canary_count.to_string()
    );
}

#[test]
fn audience_rules_select_the_track_and_always_stable_takes_precedence() {
    let stable = MockUpstream::start_echo("stable");
    let canary = MockUpstream::start_echo("canary");
    let spec = "steps: [{weight: 0, approval: Manual}], \
                alwaysCanary: [{matches: [{headers: [{name: x-canary, value: always}]}]}], \
                alwaysStable: [{matches: [{path: {value: /pay}}]}]";
    let sidecar = start_sidecar(&format_release(spec), &stable, &canary);
    let build_canary_request =
        |request_line| sidecar.build_request(request_line).header("x-canary", "always");
    assert_eq!(get_serving_track(build_canary_request("GET /")), "canary");
    assert_eq!(get_serving_track(build_canary_request("GET /").http2()), "canary");
    assert_eq!(get_serving_track(build_canary_request("GET /pay")), "stable");
    assert_eq!(get_serving_track(build_canary_request("GET /metrics")), "stable");
    assert_eq!(
        get_serving_track(sidecar.build_request("GET /").header("sluice-track", "canary")),
        "stable"
    );
}

#[test]
fn requests_fall_back_to_stable_when_the_canary_is_unreachable() {
    let stable = MockUpstream::start_echo("stable");
    let canary = MockUpstream::start_echo("canary");
    let sidecar = start_sidecar(
        &format_release("steps: [{weight: 100, approval: Manual}]"),
        &stable,
        &canary,
    );
    drop(canary);
    let responses =
        run_concurrently(20, |_| sidecar.build_request("POST /").body("order").send().parse_json());
    let format_track_and_body =
        |echo: &serde_json::Value| format!("{}{}", echo["headers"]["sluice-track"], echo["body"]);
    assert_eq!(count_values(responses.iter().map(format_track_and_body)), r#""stable""order"=20"#);
}

#[test]
fn a_sticky_user_has_the_same_track_in_every_sidecar_and_never_returns_to_stable() {
    let stable = MockUpstream::start_echo("stable");
    let canary = MockUpstream::start_echo("canary");
    let format_with_weight = |weight| {
        format_release(&format!(
            "steps: [{{weight: {weight}, approval: Manual}}], sticky: {{key: [{{header: x-user}}]}}"
        ))
    };
    let sidecars = [(); 2].map(|()| start_sidecar(&format_with_weight(0.0), &stable, &canary));
    let mut previous_users = BTreeSet::new();
    for (weight, expected) in
        [(0.5, 0..=10), (10.0, 18..=66), (50.0, 160..=240), (100.0, 400..=400)]
    {
        let [users, other_sidecar_users] = sidecars.each_ref().map(|sidecar| {
            sidecar.update_config(&format_with_weight(weight));
            let is_on_canary = |user: usize| {
                get_serving_track(
                    sidecar.build_request("GET /").header("x-user", &user.to_string()),
                ) == "canary"
            };
            let canary_users = run_concurrently(400, |user| is_on_canary(user).then_some(user));
            canary_users.into_iter().flatten().collect::<BTreeSet<_>>()
        });
        assert!(
            users == other_sidecar_users
                && users.is_superset(&previous_users)
                && expected.contains(&users.len()),
            "{weight}: {users:?}"
        );
        previous_users = users;
    }
    let duplicate_header_response =
        sidecars[0].build_request("GET /").header("x-user", "a").header("x-user", "b").send();
    assert_eq!(duplicate_header_response.parse_json()["app"], "stable");
}

#[test]
fn the_affinity_cookie_keeps_a_page_and_its_scripts_on_the_same_track() {
    let stable = MockUpstream::start_echo("stable");
    let canary = MockUpstream::start_echo("canary");
    let steps = "steps: [{weight: 50, approval: Manual}]";
    let sidecar = start_sidecar(&format_release(steps), &stable, &canary);
    let tracks = run_concurrently(60, |_| {
        let page = sidecar.build_request("GET /").header("cookie", "sluice-canary=junk").send();
        let cookie = page.get_header("set-cookie").split(';').next().unwrap();
        for _ in 0..5 {
            let script = sidecar
                .build_request("GET /app.js")
                .header("cookie", &format!("a=b; {cookie}"))
                .send();
            assert_eq!(
                (&script.parse_json()["app"], script.get_header("set-cookie")),
                (&page.parse_json()["app"], "")
            );
        }
        page.parse_json()["app"].to_string()
    });
    assert_eq!(BTreeSet::from_iter(tracks).len(), 2);
    assert_eq!(sidecar.build_request("GET /metrics").send().get_header("set-cookie"), "");
    sidecar.update_config(&format_release(&format!("{steps}, sticky: {{none: {{}}}}")));
    assert_eq!(sidecar.build_request("GET /").send().get_header("set-cookie"), "");
}

#[test]
fn an_audience_matches_users_by_header_cookie_or_verified_claim() {
    let stable = MockUpstream::start_echo("stable");
    let canary = MockUpstream::start_echo("canary");
    let key = "0123456789abcdef0123456789abcdef";
    let spec = "steps: [{weight: 0, approval: Manual}], identity: {jwt: {secretRef: {name: jwt, key: k}}}, \
        alwaysCanary: [{key: [{header: x-user}], values: [alice, bob]}, {key: [{jwtClaim: groups}], values: [beta]}, \
          {matches: [{path: {value: /new}}], key: [{cookie: id}], values: ['7']}], \
        alwaysStable: [{key: [{header: x-user}], values: [bob]}]";
    let sidecar = start_sidecar(
        &(format_release(spec) + &format_secret("jwt", &json!({ "k": key }))),
        &stable,
        &canary,
    );
    let sign_token = |key| {
        JwtSigner::with_secret(key)
            .sign_bearer_token(&json!({ "groups": ["staff", "beta"], "exp": 1_u64 << 32 }))
    };
    for (request_line, name, value, expected) in [
        ("GET /", "x-user", "alice", "canary"),
        ("GET /", "x-user", "bob", "stable"),
        ("GET /", "x-user", "carol", "stable"),
        ("GET /new", "cookie", "id=7", "canary"),
        ("GET /old", "cookie", "id=7", "stable"),
        ("GET /", "authorization", &sign_token(key), "canary"),
        ("GET /", "authorization", &sign_token(&key.replace('0', "1")), "stable"),
    ] {
        assert_eq!(
            get_serving_track(sidecar.build_request(request_line).header(name, value)),
            expected,
            "{request_line} {value}"
        );
    }
}

#[test]
fn changes_to_a_redis_set_apply_and_cached_membership_is_used_while_redis_is_down() {
    let stable = MockUpstream::start_echo("stable");
    let canary = MockUpstream::start_echo("canary");
    let mut redis = RedisServer::start();
    let format_audience = |set_name| {
        format!(
            "[{{key: [{{header: x-user}}], inRedisSet: {{name: {set_name}, redis: {{url: '{}'}}}}}}]",
            redis.get_url()
        )
    };
    let opt_in_manifest = format_release(&format!(
        "steps: [{{weight: 0, approval: Manual}}], alwaysCanary: {}",
        format_audience("beta")
    ));
    let opt_out_manifest = format_release(&format!(
        "steps: [{{weight: 100, approval: Manual}}], alwaysStable: {}",
        format_audience("banks")
    ));
    let [opt_in, opt_out] = [opt_in_manifest, opt_out_manifest]
        .map(|manifest| start_sidecar(&manifest, &stable, &canary));
    let get_track = |sidecar: &Sidecar, user: &str| {
        get_serving_track(sidecar.build_request("GET /").header("x-user", user))
    };

    redis.run_command::<()>("SADD beta alice");
    assert_eq!(
        [get_track(&opt_in, "alice"), get_track(&opt_in, "bob"), get_track(&opt_out, "bob")],
        ["canary", "stable", "canary"]
    );
    redis.run_command::<()>("SADD beta bob");
    redis.run_command::<()>("SREM beta alice");
    wait_until(
        || [get_track(&opt_in, "alice"), get_track(&opt_in, "bob")],
        |actual| *actual == ["stable", "canary"],
    );
    redis.run_command::<()>("SADD beta carol");
    redis.run_command::<()>("CLIENT KILL TYPE normal");
    assert_eq!(
        get_track(&opt_in, "carol"),
        "canary",
        "the lookup must be retried after Redis closes the connection"
    );

    redis.suspend();
    assert_eq!([get_track(&opt_in, "new"), get_track(&opt_out, "new")], ["stable", "stable"]);
    wait_until(|| opt_in.process.read_log(), |log| log.contains("cannot read from Redis"));
    assert_eq!(get_track(&opt_in, "bob"), "canary");
    redis.restart();
    wait_until(|| get_track(&opt_in, "bob"), |actual| actual == "stable");
}
