//! The stages that run before a request is forwarded, and the one that completes its response.

use http::header::SET_COOKIE;
use http::request::Parts;
use http::{HeaderValue, Version};
use sluice_policy::request::RequestView;
use sluice_proxy::body::Response;
use sluice_proxy::headers::has_connection_authentication;

use super::context::RequestContext;
use crate::canary::RoutingDecision;
use crate::error::Problem;
use crate::idempotency::{self, IdempotentRequest};
use crate::rate_limit::{self, Admission, RateLimitHeaders, Rejection};

/// The result of admitting a request. Dropping it rolls back the request's reservations.
pub(super) struct AdmittedRequest<'a> {
    pub(super) reservations: Admission<'a>,
    /// `Some` if the request matches an idempotent route.
    pub(super) idempotent_request: Option<Box<IdempotentRequest<'a>>>,
}

impl AdmittedRequest<'_> {
    /// Whether the request holds state that must be finalized even if its client disconnects.
    pub(super) fn needs_transaction(&self) -> bool {
        self.idempotent_request.is_some()
            || self.reservations.needs_stock()
            || self.reservations.has_permits()
    }
}

/// Applies the rate and concurrency limits, which may queue the request, and then matches it against
/// the idempotent routes.
pub(super) async fn admit_request<'a>(
    context: &RequestContext<'a>,
    request: &RequestView<'_>,
) -> Result<AdmittedRequest<'a>, Box<Rejection<'a>>> {
    let policy = context.policy;
    let reservations = rate_limit::reserve_limits(&policy.rate_limits, request).await?;
    let idempotent_request =
        idempotency::match_request(&policy.idempotency, request).await.map_err(Problem::from)?;
    Ok(AdmittedRequest { reservations, idempotent_request })
}

/// Stores in `routing` which version should serve the request, if there is a `CanaryRelease`.
pub(super) async fn select_track(
    context: &RequestContext<'_>,
    request: &RequestView<'_>,
    routing: &mut RoutingDecision,
) {
    if let Some(router) = &context.policy.canary {
        *routing = router.select_track(request, context.protocol, context.get_affinity()).await;
    }
}

/// If the request authenticates its connection, keeps the connection's later requests on its track.
pub(super) fn record_authentication(
    context: &RequestContext<'_>,
    head: &Parts,
    routing: &RoutingDecision,
) {
    if head.version != Version::HTTP_2 && has_connection_authentication(&head.headers) {
        context.get_affinity().record_authentication(routing);
    }
}

/// Adds the rate-limit headers and the canary affinity cookie to `response`.
pub(super) fn add_policy_headers(
    response: &mut Response,
    rate_limit_headers: Option<RateLimitHeaders<'_>>,
    cookie: Option<HeaderValue>,
) {
    if let Some(rate_limit_headers) = rate_limit_headers {
        rate_limit_headers.write_to(response.headers_mut());
    }
    if let Some(cookie) = cookie {
        response.headers_mut().append(SET_COOKIE, cookie);
    }
}
