//! The controller of a `RateLimit`. Sidecars enforce the rules, so it only maintains the status.

use jiff::Timestamp;
use sluice_crds::RateLimitStatus;

use super::StatusUpdate;
use crate::context::OperatorContext;
use crate::k8s::ApiError;
use crate::status::{
    ResourceView, compute_common_status, compute_ledger_update, write_status_if_changed,
};

pub(super) async fn reconcile_rate_limit(
    context: &OperatorContext,
    view: &ResourceView<'_>,
    stored: &RateLimitStatus,
) -> Result<StatusUpdate, ApiError> {
    let now = Timestamp::now();
    let ledger_update = compute_ledger_update(view, now);
    let status = RateLimitStatus {
        common: compute_common_status(view, now, None),
        ledgers: ledger_update.status,
    };
    let is_written =
        write_status_if_changed(context, view.resource, stored, &status, &status.common).await?;
    Ok(StatusUpdate { is_written, requeue_after: ledger_update.requeue_after })
}
