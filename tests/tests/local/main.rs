//! The local suite, which runs the built programs and real Redis servers on loopback.

mod canary;
mod cli;
mod clients;
mod compatibility;
mod config;
mod connections;
mod identity_jwt;
mod identity_session;
mod ids;
mod ledger;
mod lock;
mod observability;
mod openapi;
mod proxy;
mod proxy_limits;
mod rate_limit;
mod version_skew;

use sluice_tests::{
    MockUpstream, RedisServer, Sidecar, count_values, format_manifest, run_concurrently,
};

/// Formats the manifest of a `RateLimit` named `shop`.
fn format_rate_limit(spec: &str) -> String {
    format_manifest("RateLimit", "shop", spec)
}

/// Sends `request_count` concurrent requests to `sidecars` in round-robin order, and counts their
/// statuses.
fn send_concurrent_requests(
    sidecars: &[Sidecar],
    request_line: &str,
    request_count: usize,
) -> String {
    count_values(run_concurrently(request_count, |index| {
        sidecars[index % sidecars.len()].build_request(request_line).send().status
    }))
}

/// Runs `test` twice: with `scope: Pod`, and then with `scope: Global`. The first argument of
/// `test` formats the manifest of a list of rules in that scope.
fn run_in_both_scopes(test: impl Fn(&dyn Fn(&str) -> String, &MockUpstream)) {
    let redis = RedisServer::start();
    let upstream = MockUpstream::start_echo("app");
    for scope in ["Pod", "Global"] {
        let create_manifest = |rules: &str| {
            let rules = rules.replace("{name:", &format!("{{scope: {scope}, name:"));
            format_rate_limit(&format!("redis: {{url: '{}'}}, rules: [{rules}]", redis.get_url()))
        };
        test(&create_manifest, &upstream);
    }
}
