//! Builds the policies and requests that several test files use.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use http::request::Parts;
use serde_json::{Value, json};
use sluice_crds::Kind;
use sluice_policy::{LimitPolicy, Policy};

/// The address of the TCP peer of every request.
pub const PROXY_IP: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 0, 0, 1));

pub fn compile_rate_limit(spec: &Value) -> Arc<LimitPolicy> {
    let Policy::Limit(policy) = Policy::compile(Kind::RateLimit, spec).unwrap() else {
        unreachable!("a RateLimit compiles to Policy::Limit")
    };
    policy
}

/// Compiles a `RateLimit` that has a JWT identity, and one rule with the YAML `rule_fields`.
pub fn compile_rule(rule_fields: &str) -> Arc<LimitPolicy> {
    let rule: Value = serde_saphyr::from_str(&format!("{{name: a, {rule_fields}}}")).unwrap();
    let identity = json!({ "jwt": { "jwksURL": "https://issuer" } });
    compile_rate_limit(&json!({ "rules": [rule], "identity": identity }))
}

/// Parses a line with a method and a target, followed by one line for each header.
pub fn parse_request(text: &str) -> Parts {
    let mut lines = text.lines();
    let (method, target) = lines.next().unwrap().split_once(' ').unwrap();
    let mut builder = http::Request::builder().method(method).uri(target);
    for line in lines {
        let (name, value) = line.split_once(": ").unwrap();
        builder = builder.header(name, value);
    }
    builder.body(()).unwrap().into_parts().0
}
