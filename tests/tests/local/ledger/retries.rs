//! Tests retries on an idempotent route that differ from the first attempt, or that follow a
//! rejection.

use std::process::Command;

use sluice_tests::{TestRequest, count_values, run_command, run_concurrently};

use super::{
    LedgerFixture, MockOrderService, format_idempotent_route, format_outcome, format_stock_limit,
};

const UUID: &str = "0b9f5c1e-6a57-4d0e-9c53-7d1f3a8e2b64";

fn build_payment(fixture: &LedgerFixture, key: &str) -> TestRequest {
    fixture.build_order(0, "a", "qty=1").header("idempotency-key", key)
}

#[test]
fn a_long_key_retried_with_another_credential_neither_runs_nor_replays() {
    let order_service = MockOrderService::start();
    let manifest = format_idempotent_route("").replace("header: x-user", "header: authorization");
    let fixture = LedgerFixture::start(&manifest, order_service.address, 2);
    let send_request = |sidecar_index, token: &str, key: &str, body: &'static str| {
        let request = fixture
            .build_order(sidecar_index, "a", "")
            .header("authorization", &format!("Bearer {token}"));
        format_outcome(&request.header("idempotency-key", key).body(body).send())
    };
    assert_eq!(send_request(0, "first", UUID, "10"), "200");
    assert_eq!(send_request(1, "refreshed", UUID, "10"), "409 caller-changed");
    assert_eq!(send_request(1, "first", UUID, "10"), "200");
    assert_eq!(order_service.get_buyers().len(), 1);
    assert_eq!(
        send_request(1, "other", UUID, "99"),
        "200",
        "a request with a different body may reuse the key"
    );
    for (length, expected) in [(19, "200"), (20, "409 caller-changed")] {
        assert_eq!(
            ["first", "other"].map(|token| send_request(0, token, &UUID[..length], "")),
            ["200", expected]
        );
    }
    let concurrent_outcomes =
        run_concurrently(16, |index| send_request(index, &index.to_string(), &UUID[1..], ""));
    assert_eq!(count_values(concurrent_outcomes), "200=1 409 caller-changed=15");
}

#[test]
fn a_credential_in_the_query_is_excluded_from_the_request_fingerprint() {
    let order_service = MockOrderService::start();
    let fixture = LedgerFixture::start(
        &format_idempotent_route("").replace("header: x-user", "query: token"),
        order_service.address,
        1,
    );
    let send_request = |query| {
        format_outcome(&fixture.build_order(0, "a", query).header("idempotency-key", UUID).send())
    };
    let outcomes =
        ["qty=1&token=first", "qty=1&token=refreshed", "qty=2&token=other"].map(send_request);
    assert_eq!(outcomes, ["200", "409 caller-changed", "200"]);
}

#[test]
fn a_retryable_response_releases_the_key_and_refunds_the_units() {
    let order_service = MockOrderService::start();
    let fixture = LedgerFixture::start(
        &(format_stock_limit(99, 99) + &format_idempotent_route("")),
        order_service.address,
        1,
    );
    let cases = [
        ("401", ""),
        ("403", ""),
        ("408", ""),
        ("425", ""),
        ("429", ""),
        ("503", "retry-after: 1"),
        ("200", "grpc-status: 16"),
        ("200", "grpc-status: 7"),
    ];
    for (index, (status, header)) in cases.into_iter().enumerate() {
        let key = format!("{UUID}-{index}");
        let rejection = build_payment(&fixture, &key)
            .header("x-status", status)
            .header("x-header", header)
            .send();
        assert_eq!(format_outcome(&rejection), status);
        // The retry has another credential, as it would after a 401.
        let retry = fixture.build_order(0, "b", "qty=1").header("idempotency-key", &key).send();
        assert_eq!(
            (retry.status, retry.get_header("sluice-replayed")),
            (200, ""),
            "{status} {header}"
        );
        assert_eq!(fixture.get_sold_count(), index + 1);
    }
    for status in ["400", "409", "500", "503"] {
        build_payment(&fixture, status).header("x-status", status).send();
        assert_eq!(format_outcome(&build_payment(&fixture, status).send()), status);
    }
}

#[test]
fn retryable_statuses_replaces_the_default_list() {
    let order_service = MockOrderService::start();
    let manifest =
        format_idempotent_route("").replace("once: {", "once: {retryableStatuses: [409, 5xx], ");
    let fixture = LedgerFixture::start(&manifest, order_service.address, 1);
    let get_retry_status = |status| {
        build_payment(&fixture, status).header("x-status", status).send();
        build_payment(&fixture, status).send().status
    };
    assert_eq!(["409", "500", "503", "401"].map(get_retry_status), [200, 200, 200, 401]);
}

#[test]
fn a_multipart_retry_with_a_new_boundary_is_replayed() {
    let order_service = MockOrderService::start();
    let fixture = LedgerFixture::start(&format_idempotent_route(""), order_service.address, 1);
    let upload_file = |content: &str| {
        let mut curl = Command::new("curl");
        curl.args([
            "--silent",
            "--noproxy",
            "*",
            "-Hx-user:a",
            "-Hx-status:201",
            "-Hidempotency-key:k",
        ]);
        curl.args(["--form", "file=@-;filename=note.txt", "--output", "/dev/null"]);
        curl.args([
            "--write-out",
            "%{http_code}",
            &format!("http://{}/buy/a", fixture.sidecars[0].address),
        ]);
        run_command(&mut curl, content).expect_success()
    };
    assert_eq!(["note", "note", "another note"].map(upload_file), ["201", "201", "422"]);
    assert_eq!(order_service.get_buyers().len(), 1);
}

#[test]
fn on_missing_key_skip_forwards_a_request_without_a_key_but_rejects_one_without_a_caller() {
    let order_service = MockOrderService::start();
    let fixture = LedgerFixture::start(
        &format_idempotent_route("onMissingKey: Skip"),
        order_service.address,
        1,
    );
    assert_eq!([(); 2].map(|()| fixture.build_order(0, "a", "").send().body), ["a 1", "a 2"]);
    assert_eq!([(); 2].map(|()| build_payment(&fixture, "k").send().body), ["a 3", "a 3"]);
    assert_eq!(
        fixture.sidecars[0]
            .build_request("POST /buy/a")
            .header("idempotency-key", "k")
            .send()
            .status,
        400
    );
}
