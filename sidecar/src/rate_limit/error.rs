//! The reasons for which a rule rejects a request, and their error codes.

use std::fmt::Write as _;

use sluice_policy::request::CostError;

use crate::error::{ErrorCode, Problem};

/// Enough bytes for a `LimitExceeded` message with the longest rule name.
const DETAIL_CAPACITY: usize = 96;

/// Why a rule rejected a request. The message is sent to the client.
#[derive(Debug, thiserror::Error)]
pub(super) enum RateLimitError<'a> {
    #[error("{0}")]
    InvalidCost(CostError<'a>),
    /// The message omits the limit, which `responseHeaders: None` hides from clients.
    #[error("the limit of rule {rule} was reached")]
    LimitExceeded { rule: &'a str },
    #[error("the request's cost of {cost} exceeds {max_cost}, the maximum cost of rule {rule}")]
    CostExceedsCapacity { rule: &'a str, cost: u32, max_cost: u32 },
    #[error("rule {rule} cannot be checked, because its counter store is unavailable")]
    StoreUnavailable { rule: &'a str },
    #[error("rule {rule} has a remaining stock of {remaining}, but the request's cost is {cost}")]
    OutOfStock { rule: &'a str, cost: u32, remaining: u64 },
}

impl From<RateLimitError<'_>> for Problem {
    fn from(error: RateLimitError<'_>) -> Self {
        let code = match error {
            RateLimitError::InvalidCost(_) => ErrorCode::BadRequest,
            RateLimitError::LimitExceeded { .. } | RateLimitError::CostExceedsCapacity { .. } => {
                ErrorCode::RateLimited
            }
            RateLimitError::StoreUnavailable { .. } => ErrorCode::StoreUnavailable,
            RateLimitError::OutOfStock { .. } => ErrorCode::OutOfStock,
        };
        // Allocated once, because rejections are on the request path of a flood.
        let mut detail = String::with_capacity(DETAIL_CAPACITY);
        write!(detail, "{error}").expect("writing to a String cannot fail");
        code.with_detail(detail)
    }
}
