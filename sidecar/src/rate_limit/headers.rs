//! The response headers that tell a client the state of the rule that decided its request.

use http::HeaderMap;
use http::header::HeaderName;
use sluice_crds::ResponseHeaders;
use sluice_limiter::{Micros, RuleStatus};
use sluice_policy::Limit;

const X_LIMIT: HeaderName = HeaderName::from_static("x-ratelimit-limit");
const X_REMAINING: HeaderName = HeaderName::from_static("x-ratelimit-remaining");
const X_RESET: HeaderName = HeaderName::from_static("x-ratelimit-reset");
const IETF_POLICY: HeaderName = HeaderName::from_static("ratelimit-policy");
const IETF_STATE: HeaderName = HeaderName::from_static("ratelimit");

/// The values of the rate-limit headers for one rule.
#[derive(Clone, Copy)]
pub struct RateLimitHeaders<'a>(RuleStatus<'a>);

impl<'a> RateLimitHeaders<'a> {
    pub(super) fn new(status: RuleStatus<'a>) -> Self {
        Self(status)
    }

    pub fn remaining(&self) -> u64 {
        self.0.counter.remaining
    }

    /// Adds the headers in the style that the resource's `responseHeaders` selects.
    pub fn write_to(&self, headers: &mut HeaderMap) {
        match self.0.rule.rule_set.policy().response_headers {
            ResponseHeaders::XRateLimit => self.write_x_rate_limit_headers(headers),
            ResponseHeaders::Ietf => self.write_ietf_headers(headers),
            ResponseHeaders::None => {}
        }
    }

    /// The upstream's own headers are kept, unless this rule has less remaining.
    fn write_x_rate_limit_headers(&self, headers: &mut HeaderMap) {
        let RuleStatus { rule, counter } = self.0;
        let upstream_remaining: Option<u64> =
            headers.get(X_REMAINING).and_then(|value| value.to_str().ok()?.parse().ok());
        if upstream_remaining.is_some_and(|remaining| remaining <= counter.remaining) {
            return;
        }
        headers.insert(X_LIMIT, rule.limit.quota().into());
        headers.insert(X_REMAINING, counter.remaining.into());
        if !rule.limit.is_stock() {
            headers.insert(X_RESET, round_up_to_seconds(counter.reset_micros).into());
        }
    }

    fn write_ietf_headers(&self, headers: &mut HeaderMap) {
        let RuleStatus { rule, counter } = self.0;
        let name = &rule.policy.name;
        let policy = match rule.limit {
            Limit::Rate(rate) => {
                // The header's window is in whole seconds, so the quota is scaled up to the next one.
                let window_seconds = rate.window_ms.div_ceil(1000);
                let quota = u128::from(rate.limit) * u128::from(window_seconds * 1000)
                    / u128::from(rate.window_ms);
                format!("\"{name}\";q={quota};w={window_seconds}")
            }
            Limit::Concurrency(limit) => {
                format!("\"{name}\";q={};qu=\"concurrent-requests\"", limit.max_in_flight)
            }
            Limit::Stock(limit) => format!("\"{name}\";q={}", limit.initial_units),
        };
        let reset_seconds = round_up_to_seconds(counter.reset_micros);
        let state = format!("\"{name}\";a={};w={reset_seconds}", counter.remaining);
        for (header_name, value) in [(IETF_POLICY, policy), (IETF_STATE, state)] {
            headers.append(
                header_name,
                value.try_into().expect("a rule name is a valid header value"),
            );
        }
    }
}

pub(super) fn round_up_to_seconds(micros: Micros) -> u64 {
    micros.div_ceil(1_000_000)
}
