//! Writes of a status. A status is written only when it has changed, and by compare-and-swap on the
//! resource version from which it was computed.

use kube::api::{DynamicObject, PostParams};
use kube::{Api, ResourceExt};
use serde::Serialize;
use serde_json::Value;
use sluice_crds::CommonStatus;

use super::conditions::build_transition_event;
use crate::cache::CachedResource;
use crate::context::OperatorContext;
use crate::k8s::ApiError;
use crate::k8s::events::publish_event;

/// Writes `status` if it differs from `stored`, and returns whether it did. `common` is part of `status`.
pub async fn write_status_if_changed<T: Serialize + PartialEq + Sync>(
    context: &OperatorContext,
    resource: &CachedResource,
    stored: &T,
    status: &T,
    common: &CommonStatus,
) -> Result<bool, ApiError> {
    if status == stored {
        return Ok(false);
    }
    replace_status(context, resource, serde_json::to_value(status)?, common).await?;
    Ok(true)
}

/// Updates the common fields of a status that cannot be decoded. It keeps all other fields, because a
/// newer operator may need them.
pub async fn write_common_status(
    context: &OperatorContext,
    resource: &CachedResource,
    common: &CommonStatus,
) -> Result<(), ApiError> {
    let mut json = resource.raw_status().clone();
    json_patch::merge(&mut json, &serde_json::to_value(common)?);
    if json == *resource.raw_status() {
        return Ok(());
    }
    replace_status(context, resource, json, common).await
}

/// Stores `json`, and publishes the Events for the transitions to `common`, which is part of it.
async fn replace_status(
    context: &OperatorContext,
    resource: &CachedResource,
    json: Value,
    common: &CommonStatus,
) -> Result<(), ApiError> {
    let mut object = resource.object.clone();
    object.data["status"] = json;
    let api = Api::<DynamicObject>::namespaced_with(
        context.client.clone(),
        &object.namespace().unwrap_or_default(),
        &resource.kind.to_api_resource(),
    );
    api.replace_status(&object.name_any(), &PostParams::default(), &object).await?;
    context.metrics.status_writes.inc();
    for condition in &common.conditions {
        if let Some(event) = build_transition_event(resource.status.common(), condition) {
            publish_event(&context.client, resource.to_object_reference(), event);
        }
    }
    Ok(())
}
