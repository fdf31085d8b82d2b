//! Determines the number of tokens that a request consumes.

use serde_json::Value;
use sluice_crds::{KeyPart, MAX_LIMIT};

use super::{
    ClientContext, IdentityRequirements, KeyError, MatchResult, Matcher, RequestView,
    ValueExtractor,
};
use crate::validation::{ValidationError, decode_value};

const DEFAULT_COST: u32 = 1;

/// The compiled `cost` of a rule.
#[derive(Debug)]
pub enum Cost {
    /// Every request has this cost.
    Fixed(u32),
    /// The cost is extracted from each request.
    FromRequest(ValueExtractor),
}

/// The reason why the cost of a request is invalid. The message is sent to the client.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CostError<'a> {
    /// The request has conflicting values for the cost.
    #[error("{0}")]
    Conflicting(KeyError<'a>),
    /// The value of the named part is not an integer in the allowed range.
    #[error("{0} must be a whole number from 1 to {MAX_LIMIT}")]
    OutOfRange(&'a str),
}

impl Cost {
    /// Compiles the `cost` field, for requests that `matcher` has matched.
    pub fn compile(spec: Option<&Value>, matcher: &Matcher) -> Result<Self, ValidationError> {
        let Some(spec) = spec else { return Ok(Self::Fixed(DEFAULT_COST)) };
        if !spec.is_object() {
            return decode_value(spec).map(Self::Fixed).map_err(|_| {
                let reason = format!(
                    "must be a whole number, or a key part such as {{query: qty}}, not {spec}"
                );
                ValidationError::new("", reason)
            });
        }
        let part: KeyPart = decode_value(spec)?;
        if part.path.is_some() || part.client_ip.is_some() {
            return Err(ValidationError::new("", "cannot be read from path or clientIP"));
        }
        ValueExtractor::compile(&part, matcher).map(Self::FromRequest)
    }

    pub(crate) fn get_identity_requirements(&self) -> IdentityRequirements {
        match self {
            Self::Fixed(_) => IdentityRequirements::default(),
            Self::FromRequest(extractor) => extractor.get_identity_requirements(),
        }
    }

    /// Returns the cost of `request`. Zero is an error, because it would bypass the limit.
    #[inline]
    pub fn extract_cost(
        &self,
        request: &RequestView<'_>,
        match_result: MatchResult<'_>,
        client: ClientContext<'_>,
    ) -> Result<u32, CostError<'_>> {
        let extractor = match self {
            Self::Fixed(cost) => return Ok(*cost),
            Self::FromRequest(extractor) => extractor,
        };
        match extractor.extract_value(request, match_result, client) {
            Ok(Some(value)) => parse_cost(&value).ok_or(CostError::OutOfRange(extractor.name())),
            Ok(None) => Ok(DEFAULT_COST),
            Err(error) => Err(CostError::Conflicting(error)),
        }
    }
}

fn parse_cost(value: &[u8]) -> Option<u32> {
    if value.starts_with(b"+") {
        return None;
    }
    let cost = str::from_utf8(value).ok()?.parse().ok()?;
    (1..=MAX_LIMIT).contains(&cost).then_some(cost)
}
