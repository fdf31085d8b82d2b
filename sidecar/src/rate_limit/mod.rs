//! The HTTP adapter of `sluice_limiter`. A proxied request is limited in [`reserve_limits`], and a call of
//! the API in [`acquire_tokens`].
//!
//! The adapter evaluates the rules of each `RateLimit` against a request, passes the resulting limit
//! requests to the limiter, and renders its decision as rate-limit headers or as a rejection response.

mod admission;
mod error;
mod evaluation;
mod headers;
mod metrics;
mod rejection;
mod resource;
mod stock_backend;
mod untrusted_proxy;

pub use admission::{Admission, CommittedAdmission, TokenRequest, acquire_tokens, reserve_limits};
pub use headers::RateLimitHeaders;
pub use metrics::encode_metrics;
pub use rejection::Rejection;
pub use resource::{RateLimitParameters, RateLimitState};
