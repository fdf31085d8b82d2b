//! The errors of identity resolution.

use crate::error::{ErrorCode, Problem};

/// The reason why the client of a request cannot be identified.
#[derive(Debug, thiserror::Error)]
pub enum IdentityError {
    #[error("the request has more than one Authorization header")]
    ConflictingAuthorization,
    /// A value of the key is missing or ambiguous. The string is the message of the `KeyError`.
    #[error("{0}")]
    InvalidKey(String),
    #[error(
        "cannot resolve the client identity: the JWKS endpoint or the session store is unavailable"
    )]
    Unavailable,
}

impl From<IdentityError> for Problem {
    fn from(error: IdentityError) -> Self {
        let code = match error {
            IdentityError::ConflictingAuthorization | IdentityError::InvalidKey(_) => {
                ErrorCode::BadRequest
            }
            IdentityError::Unavailable => ErrorCode::IdentityUnavailable,
        };
        code.with_detail(error.to_string())
    }
}
