//! Fuzzes keys and costs. Duplicating every header changes no key, and a value has the same key in a
//! query parameter as in a cookie.

#![no_main]

use std::sync::{Arc, LazyLock};

use http::request::Parts;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use serde_json::json;
use sluice_fuzz::{compile_rate_limit, parse_request_head};
use sluice_policy::LimitPolicy;
use sluice_policy::request::{ClientContext, KeyDigest, Networks, RequestView};

static POLICY: LazyLock<Arc<LimitPolicy>> = LazyLock::new(|| {
    let template_matches = json!([{ "path": { "type": "Template", "value": "/{id}" } }]);
    compile_rate_limit([
        json!({ "key": [{ "query": "a" }] }),
        json!({ "key": [{ "cookie": "a" }], "cost": { "query": "n" } }),
        json!({ "key": [{ "header": "a" }, { "path": {} }], "cost": { "header": "n" } }),
        json!({ "key": [{ "pathParam": "id" }], "matches": template_matches }),
    ])
});

/// The key and the cost that one rule extracts. Each is `None` if its extraction fails.
#[derive(Debug, PartialEq)]
struct Extraction {
    key: Option<KeyDigest>,
    cost: Option<u32>,
}

fn extract_for_matching_rules(head: &Parts) -> Vec<Extraction> {
    let request = RequestView::new(head, [192, 0, 2, 1].into());
    let trusted_proxies = Networks::default();
    let client = ClientContext::anonymous(&trusted_proxies);
    let mut extractions = Vec::new();
    for rule in &POLICY.rules {
        if let Some(match_result) = rule.matcher.match_request(&request, client) {
            extractions.push(Extraction {
                key: rule.key.extract_key(&request, match_result, client).ok(),
                cost: rule.cost.extract_cost(&request, match_result, client).ok(),
            });
        }
    }
    extractions
}

fn check_duplicated_headers(request_bytes: &[u8]) {
    let Some(mut head) = parse_request_head(request_bytes) else { return };
    let expected = extract_for_matching_rules(&head);
    assert!(expected.iter().all(|extraction| extraction.cost != Some(0)));
    for (name, value) in &head.headers.clone() {
        head.headers.append(name, value.clone());
    }
    assert_eq!(extract_for_matching_rules(&head), expected);
}

fn check_encoded_value(value: &[u8]) {
    if value.is_empty() || str::from_utf8(value).is_err() {
        return;
    }
    let encoded = percent_encode(value, NON_ALPHANUMERIC);
    let request_text = format!("/?a={encoded}\ncookie:b=1; a=\"{encoded}\"");
    let Some(head) = parse_request_head(request_text.as_bytes()) else { return };
    for extraction in &extract_for_matching_rules(&head)[..2] {
        assert_eq!(extraction.key, Some(KeyDigest::from_parts([value])));
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    check_duplicated_headers(bytes);
    check_encoded_value(bytes);
});
