//! The operations that read and change stock counters, and reset a ledger after data loss.

use http::StatusCode;
use sluice_crds::MAX_LIMIT;
use sluice_ledger::{StockCounts, StockOperation};
use sluice_policy::{ValidationError, check_range};
use sluice_protocol::api::{ResetLedgerRequest, ResetLedgerResponse, StockRequest, StockResponse};
use sluice_proxy::body::{Body, Response};

use super::limits::{SelectedRule, digest_key, find_rule};
use super::request_body::read_json_body;
use super::{ApiError, PathParameters};
use crate::error::Problem;
use crate::response::build_json_response;
use crate::state::SidecarState;
use crate::stock::StockAdjustment;

pub(super) async fn adjust_stock(
    state: &SidecarState,
    parameters: &PathParameters<'_>,
    operation: StockOperation,
    body: Body,
) -> Result<Response, Problem> {
    let policy = state.policy.load_full();
    let StockRequest { key, amount, added, idempotency_key } = read_json_body(body).await?;
    if idempotency_key.as_ref().is_some_and(String::is_empty) {
        return Err(ValidationError::new("id", "must not be empty").into());
    }
    if added.is_some() && operation != StockOperation::Set {
        return Err(ValidationError::new("added", "is allowed only for set").into());
    }
    let SelectedRule { resource, rule, .. } = find_rule(&policy, parameters)?;
    let key = digest_key(rule, key)?;
    let store = match resource.stock_store() {
        Some(store) if rule.limit.is_stock() => store,
        _ => return Err(ApiError::NotStockRule { rule_name: rule.name.clone() }.into()),
    };
    let adjustment = StockAdjustment {
        operation,
        rule_name: &rule.name,
        key,
        amount: resolve_amount(operation, amount)?,
        added,
        idempotency_key: idempotency_key.as_deref(),
    };
    let StockCounts { sold, added } = store.adjust_stock(adjustment).await?;
    let limit = rule.get_limit(key).quota();
    let remaining = (u64::from(limit) + added).saturating_sub(sold);
    Ok(build_json_response(StatusCode::OK, &StockResponse { limit, added, sold, remaining }))
}

/// Validates `amount`, or returns the default of `operation` if it was omitted.
fn resolve_amount(operation: StockOperation, amount: Option<u32>) -> Result<u32, ValidationError> {
    let Some(amount) = amount else {
        return match operation {
            StockOperation::Read | StockOperation::Refund => Ok(1),
            StockOperation::Restock | StockOperation::Set => {
                Err(ValidationError::new("amount", "is required"))
            }
        };
    };
    let min_amount = u32::from(operation != StockOperation::Set);
    check_range("amount", amount, &(min_amount..=MAX_LIMIT))
}

pub(super) async fn reset_ledger(
    state: &SidecarState,
    resource_name: &str,
    body: Body,
) -> Result<Response, Problem> {
    let policy = state.policy.load_full();
    let ResetLedgerRequest { route } = read_json_body(body).await?;
    let partition = policy.iter_ledger_partitions().find(|partition| {
        partition.resource() == resource_name && partition.route() == route.as_deref()
    });
    let Some(partition) = partition else {
        let resource_name = resource_name.to_owned();
        let error = match route {
            Some(route_name) => ApiError::UnknownRouteLedger { resource_name, route_name },
            None => ApiError::UnknownStockLedger { resource_name },
        };
        return Err(error.into());
    };
    let had_data_loss = partition.reset().await?;
    Ok(build_json_response(StatusCode::OK, &ResetLedgerResponse { had_data_loss }))
}
