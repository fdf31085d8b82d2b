//! Tests rules that read the claims of a verified JWT.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};
use sluice_tests::{
    JwtSigner, MockUpstream, Sidecar, allocate_address, build_body, format_secret,
    get_repository_path, run_command, run_concurrently, wait_until,
};

use crate::format_rate_limit;

/// Formats a limit that admits only requests with a valid token, because other requests lack its
/// key.
fn format_jwt_limit(jwt_settings: &str) -> String {
    let rule = "name: a, key: [{jwtClaim: sub}], onMissingKey: Deny, limit: 1000000";
    format_rate_limit(&format!("identity: {{jwt: {{{jwt_settings}}}}}, rules: [{{{rule}}}]"))
}

fn is_token_accepted(sidecar: &Sidecar, bearer: &str) -> bool {
    sidecar.build_request("GET /").header("authorization", bearer).send().status == 200
}

/// Starts a JWKS endpoint that serves the current contents of the returned key list.
fn start_issuer(keys: Value) -> (MockUpstream, Arc<Mutex<Value>>) {
    let keys = Arc::new(Mutex::new(keys));
    let published_keys = keys.clone();
    let issuer = MockUpstream::start_http(move |_| {
        let document = json!({ "keys": *published_keys.lock() });
        async move { http::Response::new(build_body(document.to_string())) }
    });
    (issuer, keys)
}

#[test]
fn a_token_that_fails_any_validation_has_no_claims() {
    let upstream = MockUpstream::start_echo("app");
    let signer = JwtSigner::with_secret("right");
    let create_manifests = |value| {
        format_jwt_limit("secretRef: {name: jwt, key: secret}, issuer: us, audience: shop")
            + &format_secret("jwt", &json!({ "secret": value }))
    };
    let sidecar = Sidecar::start(&create_manifests("right"), upstream.address);
    let valid_claims =
        json!({ "sub": "alice", "iss": "us", "aud": ["other", "shop"], "exp": 1_u64 << 40 });
    assert!(is_token_accepted(&sidecar, &signer.sign_bearer_token(&valid_claims)));
    assert!(is_token_accepted(
        &sidecar,
        &signer.sign_bearer_token(&valid_claims).replace("Bearer", "bearer ")
    ));

    for (claim, value) in [
        ("iss", json!("them")),
        ("iss", Value::Null),
        ("aud", json!("other")),
        ("aud", Value::Null),
        ("exp", json!(1)),
        ("exp", json!(1.5)),
        ("nbf", json!(1_u64 << 40)),
    ] {
        let mut claims = valid_claims.clone();
        claims[claim] = value;
        claims.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        assert!(!is_token_accepted(&sidecar, &signer.sign_bearer_token(&claims)), "{claims}");
    }
    let payload = signer.sign_bearer_token(&valid_claims).split('.').nth(1).unwrap().to_owned();
    let unsigned_token = format!("Bearer eyJhbGciOiJub25lIn0.{payload}.");
    for bearer in [
        JwtSigner::with_secret("wrong").sign_bearer_token(&valid_claims),
        unsigned_token,
        "Bearer".to_owned(),
    ] {
        assert!(!is_token_accepted(&sidecar, &bearer), "{bearer}");
    }

    sidecar.update_config(&create_manifests("new"));
    assert!(!is_token_accepted(&sidecar, &signer.sign_bearer_token(&valid_claims)));
    assert!(is_token_accepted(
        &sidecar,
        &JwtSigner::with_secret("new").sign_bearer_token(&valid_claims)
    ));
}

#[test]
fn a_new_jwks_key_is_accepted_on_first_use_and_removing_a_key_invalidates_its_tokens() {
    let [old_signer, new_signer] = ["old", "new"].map(JwtSigner::with_new_key);
    let symmetric_signer = JwtSigner::with_secret("published by mistake");
    let (issuer, keys) = start_issuer(json!([old_signer.to_jwk(), symmetric_signer.to_jwk()]));
    let upstream = MockUpstream::start_echo("app");
    let manifest = format_jwt_limit(&format!("jwksURL: 'http://{}/keys'", issuer.address));
    let sidecar = Sidecar::start(&manifest, upstream.address);
    let is_signer_accepted = |signer: &JwtSigner| {
        is_token_accepted(&sidecar, &signer.sign_bearer_token(&json!({ "sub": "a" })))
    };
    let cached_token = old_signer.sign_bearer_token(&json!({ "sub": "a" }));
    assert!(is_token_accepted(&sidecar, &cached_token) && !is_signer_accepted(&symmetric_signer));

    *keys.lock() = json!([new_signer.to_jwk()]);
    assert!(is_signer_accepted(&new_signer) && !is_token_accepted(&sidecar, &cached_token));

    let replacement_signer = JwtSigner::with_new_key("new");
    *keys.lock() = json!([replacement_signer.to_jwk()]);
    wait_until(|| is_signer_accepted(&replacement_signer), |is_accepted| *is_accepted);

    drop(issuer);
    assert!(
        !is_signer_accepted(&old_signer) && is_signer_accepted(&replacement_signer),
        "the cached keys must stay in use while the issuer is down"
    );
    wait_until(|| sidecar.process.read_log(), |log| log.contains("cannot use jwksURL"));
    sidecar.update_config(&manifest.replace("jwt: {", "jwt: {issuer: us, "));
    assert!(
        is_token_accepted(
            &sidecar,
            &replacement_signer.sign_bearer_token(&json!({ "sub": "a", "iss": "us" }))
        ),
        "the cached keys must survive a policy update"
    );
}

#[test]
fn unknown_key_ids_cause_at_most_one_jwks_fetch_per_second() {
    let (issuer, _) = start_issuer(json!([JwtSigner::with_new_key("a").to_jwk()]));
    let upstream = MockUpstream::start_echo("app");
    let started_at = std::time::Instant::now();
    let manifest = format_jwt_limit(&format!("jwksURL: 'http://{}/'", issuer.address));
    let sidecar = Sidecar::start(&manifest, upstream.address);
    run_concurrently(48, |index| {
        let bearer =
            JwtSigner::with_new_key(&index.to_string()).sign_bearer_token(&json!({ "sub": "a" }));
        assert!(!is_token_accepted(&sidecar, &bearer));
    });
    assert!(issuer.connection_count() as u64 <= started_at.elapsed().as_secs() + 1);
}

#[test]
fn a_stalled_issuer_delays_neither_unmatched_paths_nor_a_dry_run() {
    let issuer = MockUpstream::start_tcp(|stream| async {
        std::future::pending::<()>().await;
        drop(stream);
    });
    let upstream = MockUpstream::start_echo("app");
    let manifest = format_jwt_limit(&format!("jwksURL: 'http://{}/'", issuer.address));
    let bearer = JwtSigner::with_new_key("a").sign_bearer_token(&json!({ "sub": "a" }));
    for (pattern, replacement) in [
        ("name: a,", "name: a, matches: [{path: {value: /api}}],"),
        ("rules:", "mode: DryRun, rules:"),
    ] {
        let sidecar = Sidecar::start(&manifest.replace(pattern, replacement), upstream.address);
        // A request that waited for the JWKS fetch would take 3 s.
        let request = sidecar.build_request("GET /").header("authorization", &bearer);
        assert_eq!(request.timeout(std::time::Duration::from_millis(2900)).send().status, 200);
    }
}

#[test]
fn tokens_of_every_algorithm_are_verified_and_a_key_is_valid_only_for_its_algorithm() {
    let mut python = std::process::Command::new("sluice-python");
    let output = run_command(python.arg(get_repository_path("tests/clients/sign_tokens.py")), "")
        .expect_success();
    let mut document: Value = serde_json::from_str(&output).unwrap();
    let unsupported_key =
        json!({ "kty": "OKP", "crv": "Ed448", "alg": "Ed448", "kid": "other", "x": "" });
    document["keys"].as_array_mut().unwrap().push(unsupported_key);
    let (issuer, _) = start_issuer(document["keys"].take());
    let upstream = MockUpstream::start_echo("app");
    let sidecar = Sidecar::start(
        &format_jwt_limit(&format!("jwksURL: 'http://{}/'", issuer.address)),
        upstream.address,
    );
    let is_accepted = |token: &str| is_token_accepted(&sidecar, &format!("Bearer {token}"));
    let tokens = document["valid"].as_object().unwrap();
    assert_eq!(tokens.len(), 11);
    for (algorithm, token) in tokens {
        let token = token.as_str().unwrap();
        assert!(is_accepted(token), "{algorithm}");
        // The payloads {"sub":"a"} and {"sub":"b"}.
        assert!(
            !is_accepted(&token.replace(".eyJzdWIiOiJhIn0.", ".eyJzdWIiOiJiIn0.")),
            "{algorithm}"
        );
    }
    assert!(!is_accepted(document["wrongAlgorithm"].as_str().unwrap()));
    // The header {"alg":"ES256K"}.
    assert!(!is_accepted("eyJhbGciOiJFUzI1NksifQ.e30.AA"));
    let log = sidecar.process.read_log();
    assert!(log.contains(r#""alg":"Ed448""#) && log.contains(r#""alg":"ES256K""#), "{log}");
}

#[test]
fn each_token_has_a_separate_bucket_while_the_issuer_is_down() {
    let upstream = MockUpstream::start_echo("app");
    let manifest = format_jwt_limit(&format!("jwksURL: 'http://{}/'", allocate_address()))
        .replace("onMissingKey: Deny, limit: 1000000", "limit: 1, window: 1h");
    let sidecar = Sidecar::start(&manifest, upstream.address);
    let signer = JwtSigner::with_new_key("a");
    let [ann_token, bob_token] =
        ["ann", "bob"].map(|user| signer.sign_bearer_token(&json!({ "sub": user })));
    assert_eq!(
        [&ann_token, &bob_token, &ann_token].map(|bearer| is_token_accepted(&sidecar, bearer)),
        [true, true, false]
    );
}
