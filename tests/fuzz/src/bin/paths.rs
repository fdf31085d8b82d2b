//! Fuzzes path normalisation and matching. The index never omits a matching rule, and neither letter
//! case nor a trailing slash changes which rules match.

#![no_main]

use std::sync::{Arc, LazyLock};

use serde_json::json;
use sluice_fuzz::{compile_rate_limit, parse_request_head};
use sluice_policy::LimitPolicy;
use sluice_policy::request::{ClientContext, Networks, RequestView};

static POLICY: LazyLock<Arc<LimitPolicy>> = LazyLock::new(|| {
    let build_path_rule = |match_type: &str, value: &str| {
        let path = json!({ "type": match_type, "value": value });
        json!({ "matches": [{ "path": path }] })
    };
    compile_rate_limit([
        build_path_rule("Exact", "/a/b"),
        build_path_rule("PathPrefix", "/a"),
        build_path_rule("Template", "/a/{id}/é"),
        build_path_rule("RegularExpression", "/a/(?<id>[0-9]+).*"),
        json!({ "matches": [{ "host": "*.a.b" }], "except": [{ "path": { "value": "/b" } }] }),
    ])
});

/// Returns the indices of the matching rules, or `None` if `request_bytes` is not a valid request.
fn find_matching_rules(request_bytes: &[u8]) -> Option<Vec<usize>> {
    let head = parse_request_head(request_bytes)?;
    let request = RequestView::new(&head, [192, 0, 2, 1].into());
    let trusted_proxies = Networks::default();
    let client = ClientContext::anonymous(&trusted_proxies);
    let indices: Vec<_> = (0..POLICY.rules.len())
        .filter(|&index| POLICY.rules[index].matcher.match_request(&request, client).is_some())
        .collect();
    let candidates = POLICY.find_candidates(&request);
    assert!(indices.iter().all(|index| candidates.contains(index)), "{indices:?} {candidates:?}");
    Some(indices)
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some(expected) = find_matching_rules(bytes) else { return };
    if !bytes.starts_with(b"/") {
        return;
    }
    assert_eq!(find_matching_rules(&bytes.to_ascii_uppercase()).as_ref(), Some(&expected));
    let is_only_path = !bytes.iter().any(|byte| b"?#\n".contains(byte));
    if is_only_path && let Some(actual) = find_matching_rules(&[bytes, b"/"].concat()) {
        assert_eq!(actual, expected);
    }
});
