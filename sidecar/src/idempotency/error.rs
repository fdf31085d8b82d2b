//! The errors of idempotent routes.

use sluice_ledger::LedgerUnavailable;
use sluice_proxy::body::BodyError;

use super::MAX_BODY_BYTES;
use crate::error::{ErrorCode, Problem};

/// The rejection of a request on an idempotent route.
#[derive(Debug, thiserror::Error)]
#[error("{kind}")]
pub struct IdempotencyError {
    pub(super) resource_name: String,
    pub(super) route_name: String,
    pub(super) kind: IdempotencyErrorKind,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum IdempotencyErrorKind {
    #[error("the request has an Upgrade header, and an upgraded connection cannot be replayed")]
    UpgradeRequested,
    #[error(transparent)]
    Body(BodyError),
    #[error(transparent)]
    Ledger(Box<LedgerUnavailable>),
    #[error(
        "a request with this idempotency key is still running after the route's maxWait of {max_wait}"
    )]
    StillRunning { max_wait: sluice_crds::Duration },
    #[error("this idempotency key was used with a different method, path, query or body")]
    KeyReused,
    #[error(
        "this request was already sent with this idempotency key by a client with other credentials"
    )]
    ClientChanged,
    #[error("a request with this idempotency key was sent, and its outcome is unknown")]
    OutcomeUnknown,
    #[error(
        "a request with this idempotency key was executed, and its response was not stored because \
         the body was over {MAX_BODY_BYTES} bytes"
    )]
    ResponseNotStored,
}

impl From<IdempotencyError> for Problem {
    fn from(error: IdempotencyError) -> Self {
        let detail = error.to_string();
        let problem = match error.kind {
            IdempotencyErrorKind::Body(error) => error.into(),
            IdempotencyErrorKind::Ledger(error) => (*error).into(),
            IdempotencyErrorKind::UpgradeRequested => ErrorCode::BadRequest.with_detail(detail),
            IdempotencyErrorKind::StillRunning { .. } => ErrorCode::LockBusy.with_detail(detail),
            IdempotencyErrorKind::KeyReused => ErrorCode::KeyReused.with_detail(detail),
            IdempotencyErrorKind::ClientChanged => ErrorCode::CallerChanged.with_detail(detail),
            IdempotencyErrorKind::OutcomeUnknown | IdempotencyErrorKind::ResponseNotStored => {
                ErrorCode::OutcomeUnknown.with_detail(detail)
            }
        };
        problem.with_rule(&error.resource_name, &error.route_name)
    }
}
