//! The admission webhooks. They fail closed, and the chart sends them only objects that have opted in.

mod ca_bundle;
mod error;
mod inject;
mod pause;
#[cfg(test)]
mod tests;
mod validate;

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::extract::State;
use axum::http::Uri;
use axum::routing::{MethodRouter, any};
use axum::{Json, Router};
pub use ca_bundle::start_ca_bundle_sync;
use error::RequestError;
use kube::api::DynamicObject;
use kube::core::admission::{AdmissionResponse, AdmissionReview};
use serde_json::json;

use crate::context::OperatorContext;

/// The port on which the API server calls the webhooks, and the kubelet probes the operator.
pub const PORT: u16 = 8443;
/// Longer than the API server keeps an idle connection, so that the API server closes it first.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

/// The API server accepts 3 MiB for an object, and a review has both the old and the new one.
const MAX_REVIEW_BYTES: usize = 8 << 20;

type AdmissionRequest = kube::core::admission::AdmissionRequest<DynamicObject>;

#[derive(Clone, Copy)]
enum Webhook {
    Validate,
    Inject,
    Pause,
}

impl Webhook {
    /// The webhook's label in metrics.
    fn as_str(self) -> &'static str {
        match self {
            Self::Validate => "validate",
            Self::Inject => "inject",
            Self::Pause => "pause",
        }
    }
}

pub fn build_router(context: Arc<OperatorContext>) -> Router {
    Router::new()
        .route("/healthz", any(async || Json(json!({}))))
        .route("/validate", build_route(Webhook::Validate))
        .route("/inject", build_route(Webhook::Inject))
        .route("/pause", build_route(Webhook::Pause))
        .fallback(async |uri: Uri| RequestError::UnknownPath(uri.path().to_owned()))
        .with_state(context)
}

fn build_route(webhook: Webhook) -> MethodRouter<Arc<OperatorContext>> {
    any(move |State(context), body| handle_review(webhook, context, body))
}

async fn handle_review(
    webhook: Webhook,
    context: Arc<OperatorContext>,
    body: Body,
) -> Result<Json<AdmissionReview<DynamicObject>>, RequestError> {
    let request = read_request(body).await?;
    let object = request.object.as_ref().ok_or(RequestError::MissingObject)?;
    let original = serde_json::to_value(object)?;
    let mut patched = original.clone();
    let result = match webhook {
        Webhook::Validate => validate::review_resource(&context, &request, object).await,
        Webhook::Inject => inject::review_pod(&context, &request, &mut patched).await,
        Webhook::Pause => {
            pause::review_deployment(&context.client, &request, object, &mut patched).await
        }
    };
    context.metrics.count_admission_review(webhook.as_str(), result.is_ok());
    let mut response = AdmissionResponse::from(&request);
    if pause::is_paused(&patched) && !pause::is_paused(&original) {
        response.warnings = Some(vec![pause::PAUSED_WARNING.to_owned()]);
    }
    let response = match result {
        Ok(()) if original == patched => response,
        Ok(()) => response.with_patch(json_patch::diff(&original, &patched))?,
        Err(denial) => response.deny(denial.to_string()),
    };
    Ok(Json(response.into_review()))
}

async fn read_request(body: Body) -> Result<AdmissionRequest, RequestError> {
    let bytes = to_bytes(body, MAX_REVIEW_BYTES)
        .await
        .map_err(|cause| RequestError::Body { max_bytes: MAX_REVIEW_BYTES, cause })?;
    let review: AdmissionReview<DynamicObject> = serde_json::from_slice(&bytes)?;
    Ok(review.try_into()?)
}
