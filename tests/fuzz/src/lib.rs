//! Builds the requests and policies that the fuzz targets use.

use std::sync::Arc;

use http::request::Parts;
use serde_json::{Value, json};
use sluice_crds::Kind;
use sluice_policy::{LimitPolicy, Policy};

/// Parses a request whose first line is its target, and whose other lines are headers. Returns `None`
/// if hyper would have rejected the request.
pub fn parse_request_head(bytes: &[u8]) -> Option<Parts> {
    let mut lines = bytes.split(|&byte| byte == b'\n');
    let mut builder = http::Request::get(lines.next()?);
    for line in lines {
        let separator_index = line.iter().position(|&byte| byte == b':')?;
        builder = builder.header(&line[..separator_index], &line[separator_index + 1..]);
    }
    Some(builder.body(()).ok()?.into_parts().0)
}

/// Compiles a `RateLimit` from `partial_rules`, which lack only a name and a limit.
pub fn compile_rate_limit(partial_rules: impl IntoIterator<Item = Value>) -> Arc<LimitPolicy> {
    let mut rules = Vec::from_iter(partial_rules);
    for (index, rule) in rules.iter_mut().enumerate() {
        rule["name"] = format!("r{index}").into();
        rule["limit"] = 1000.into();
    }
    match Policy::compile(Kind::RateLimit, &json!({ "rules": rules })) {
        Ok(Policy::Limit(policy)) => policy,
        result => panic!("expected a LimitPolicy, got {result:?}"),
    }
}
