//! The response to a request that is rejected before it is forwarded.

use bytes::Bytes;
use http::HeaderValue;
use http::header::{CONTENT_TYPE, HeaderName, RETRY_AFTER};
use sluice_limiter::{LimitRejection, Micros, RejectionReason, RuleStatus};
use sluice_policy::RejectionResponse;
use sluice_proxy::body::{Body, Response};

use super::error::RateLimitError;
use super::headers::{RateLimitHeaders, round_up_to_seconds};
use super::stock_backend::LedgerStockBackend;
use crate::error::Problem;
use crate::response::ResponseProtocol;

/// An Envoy in front of the pod does not retry a response that has this header.
const ENVOY_RATE_LIMITED: HeaderName = HeaderName::from_static("x-envoy-ratelimited");

/// A problem, with what the rule that caused it adds to its response.
pub struct Rejection<'a> {
    pub problem: Problem,
    headers: Option<RateLimitHeaders<'a>>,
    retry_after_micros: Option<Micros>,
    custom_response: Option<&'a RejectionResponse>,
}

impl From<Problem> for Rejection<'_> {
    fn from(problem: Problem) -> Self {
        Self { problem, headers: None, retry_after_micros: None, custom_response: None }
    }
}

impl From<Problem> for Box<Rejection<'_>> {
    fn from(problem: Problem) -> Self {
        Self::new(problem.into())
    }
}

impl<'a> Rejection<'a> {
    pub(super) fn from_limit(
        rejection: &LimitRejection<'a>,
        stock_backend: LedgerStockBackend<'_>,
    ) -> Box<Self> {
        let LimitRejection { rule, cost, reason, status } = *rejection;
        let rule_name = rule.policy.name.as_str();
        let mut custom_response = Some(&rule.policy.rejection_response);
        let mut retry_after_micros = None;
        let problem: Problem = match reason {
            RejectionReason::LimitExceeded { retry_after_micros: delay } => {
                retry_after_micros = Some(delay);
                RateLimitError::LimitExceeded { rule: rule_name }.into()
            }
            RejectionReason::CostExceedsCapacity => {
                let max_cost = rule.limit.max_cost();
                RateLimitError::CostExceedsCapacity { rule: rule_name, cost, max_cost }.into()
            }
            RejectionReason::StoreUnavailable => {
                retry_after_micros = Some(0);
                RateLimitError::StoreUnavailable { rule: rule_name }.into()
            }
            RejectionReason::OutOfStock => {
                let remaining = status.map_or(0, |status| status.remaining);
                RateLimitError::OutOfStock { rule: rule_name, cost, remaining }.into()
            }
            RejectionReason::StockUnavailable => {
                // The rule's custom response would tell the client that the stock is sold out.
                custom_response = None;
                retry_after_micros = Some(0);
                stock_backend.get_store(rule.rule_set).partition().to_unavailable_error().into()
            }
        };
        Box::new(Self {
            problem: problem.with_rule(rule.rule_set.name(), rule_name),
            headers: status.map(|counter| RateLimitHeaders::new(RuleStatus { rule, counter })),
            retry_after_micros,
            custom_response,
        })
    }

    /// Returns the response to a proxied request, which the rule's `response` customises.
    pub fn to_response(&self, protocol: ResponseProtocol) -> Response {
        let mut response = self.to_default_response(protocol);
        let Some(RejectionResponse { status, body, headers }) = self.custom_response else {
            return response;
        };
        let mut custom_headers = headers.clone();
        match protocol {
            ResponseProtocol::Grpc => {
                custom_headers.remove(CONTENT_TYPE);
                response.headers_mut().extend(custom_headers);
                response.headers_mut().insert(ENVOY_RATE_LIMITED, HeaderValue::from_static("true"));
            }
            ResponseProtocol::Http => {
                if let Some(body) = body {
                    *response.body_mut() = Body::from_bytes(Bytes::from_owner(body.clone()));
                    let content_type = HeaderValue::from_static("text/plain; charset=utf-8");
                    response.headers_mut().insert(CONTENT_TYPE, content_type);
                } else if let Some(status) = status {
                    *response.body_mut() = self.problem.to_json_body(*status);
                }
                if let Some(status) = status {
                    *response.status_mut() = *status;
                }
                response.headers_mut().extend(custom_headers);
            }
        }
        response
    }

    /// Returns the response without the rule's customisations.
    pub fn to_default_response(&self, protocol: ResponseProtocol) -> Response {
        let mut response = self.problem.to_response(protocol);
        if let Some(headers) = self.headers {
            headers.write_to(response.headers_mut());
        }
        if let Some(delay) = self.retry_after_micros {
            response.headers_mut().insert(RETRY_AFTER, round_up_to_seconds(delay).max(1).into());
        }
        response
    }
}
