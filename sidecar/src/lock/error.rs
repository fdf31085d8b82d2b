//! The errors of lock operations, and their error codes.

use sluice_policy::ValidationError;
use sluice_redlock::AcquireError;

use crate::error::{ErrorCode, Problem};

/// The reason that a lock could not be acquired, renewed or released.
#[derive(Debug, thiserror::Error)]
pub enum LockError {
    #[error("{}", AcquireError::Busy)]
    Busy,
    #[error("{}", AcquireError::TooManyWaiters)]
    TooManyWaiters,
    #[error("{}", format_no_quorum(node_errors))]
    NoQuorum { node_errors: Vec<String> },
    #[error("this pod already holds the maximum of {max_leases} leases")]
    TooManyLeases { max_leases: usize },
    /// Upgrades are rejected because two readers that both waited for one would deadlock.
    #[error(
        "cannot acquire the lock for Write while the owner holds it for Read; release it first"
    )]
    UpgradeNotSupported,
    #[error("one of the request's locks was lost while the request waited for another lock")]
    LostWhileWaiting,
    #[error(
        "the lease expired, reached maxHold, or was released or revoked; another client may have held the lock since"
    )]
    LeaseLost,
    #[error("the lease's DistributedLock was deleted, or no longer selects this pod")]
    ResourceRemoved,
    #[error(transparent)]
    InvalidTtl(ValidationError),
}

fn format_no_quorum(node_errors: &[String]) -> String {
    let mut message = AcquireError::NoQuorum.to_string();
    for node_error in node_errors {
        message.push_str("; ");
        message.push_str(node_error);
    }
    message
}

impl From<LockError> for Problem {
    fn from(error: LockError) -> Self {
        let code = match error {
            LockError::Busy | LockError::UpgradeNotSupported => ErrorCode::LockBusy,
            LockError::TooManyWaiters | LockError::TooManyLeases { .. } => ErrorCode::TooManyLeases,
            LockError::NoQuorum { .. } | LockError::LostWhileWaiting => ErrorCode::NoQuorum,
            LockError::LeaseLost | LockError::ResourceRemoved => ErrorCode::LeaseLost,
            LockError::InvalidTtl(_) => ErrorCode::BadRequest,
        };
        code.with_detail(error.to_string())
    }
}
