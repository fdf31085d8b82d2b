//! Records the outcome of one request for the canary analysis. The outcome is recorded on drop, so a
//! request whose client disconnects is counted too.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::HeaderMap;
use hyper::body::Frame;
use sluice_analysis::{GrpcStatus, RequestOutcome, Track, TrackAssignment};
use sluice_crds::Classification;
use sluice_policy::RoutingPolicy;
use sluice_proxy::body::{BodyHook, Response};

use super::active_release::ActiveRelease;
use crate::delivery::DeliveryStatus;

/// Tracks one request that was routed by weight, until its response body ends.
pub struct OutcomeGuard {
    release: Arc<ActiveRelease>,
    policy: Arc<RoutingPolicy>,
    assignment: TrackAssignment,
    started_at: Instant,
    /// The outcome so far, or `None` while the request waits for its response.
    outcome: Option<RequestOutcome>,
}

impl OutcomeGuard {
    pub(super) fn new(
        release: Arc<ActiveRelease>,
        policy: Arc<RoutingPolicy>,
        assignment: TrackAssignment,
        started_at: Instant,
    ) -> Self {
        Self { release, policy, assignment, started_at, outcome: None }
    }

    /// Excludes the request from the analysis.
    pub fn discard(mut self) {
        // The recorder ignores a request that was abandoned immediately.
        self.outcome = Some(RequestOutcome::Abandoned(Duration::ZERO));
    }

    /// Ends a request that has no response from the application. It counts as a failure unless `status`
    /// shows that the application did not cause it.
    pub fn record_delivery_failure(self, status: DeliveryStatus) {
        if status.is_not_upstream_error() {
            self.discard();
        } else {
            self.record_upstream_failure();
        }
    }

    /// Classifies the head of `response`, which came from the track `served_by`. Unless the request has
    /// already failed, the guard then moves into the response body.
    pub fn attach_to_response(
        mut self: Box<Self>,
        response: &mut Response,
        served_by: Track,
        status: DeliveryStatus,
    ) {
        match (self.assignment.track, served_by) {
            // The request fell back to stable because the canary was unreachable.
            (Track::Canary, Track::Stable) => return self.record_upstream_failure(),
            // A canary pod is the fallback for stable on a port that only the new version has.
            (Track::Stable, Track::Canary) => return self.discard(),
            (Track::Stable, Track::Stable) | (Track::Canary, Track::Canary) => {}
        }
        let DeliveryStatus::Responded(latency) = status else {
            return self.record_delivery_failure(status);
        };
        self.outcome = Some(RequestOutcome::Served { latency, class: None });
        self.apply_classification(self.policy.analysis.classify_http(response.status()));
        self.apply_grpc_status(response.headers());
        if self.outcome != Some(RequestOutcome::Failed) {
            response.body_mut().add_hook(self);
        }
    }

    fn record_upstream_failure(mut self) {
        self.outcome = Some(RequestOutcome::Failed);
    }

    fn apply_grpc_status(&mut self, headers: &HeaderMap) {
        if let Some(status) = GrpcStatus::from_headers(headers) {
            self.apply_classification(self.policy.analysis.classify_grpc(status));
        }
    }

    fn apply_classification(&mut self, classification: Classification) {
        match classification {
            Classification::Success => {}
            Classification::Error => self.outcome = Some(RequestOutcome::Failed),
            Classification::Other(status_class) => {
                if let Some(RequestOutcome::Served { class, .. }) = &mut self.outcome {
                    *class = Some(status_class);
                }
            }
        }
    }
}

impl BodyHook for OutcomeGuard {
    /// Detects a truncated body, and a gRPC status in the trailers.
    fn on_frame(&mut self, frame: &hyper::Result<Frame<Bytes>>) {
        match frame.as_ref().map(Frame::trailers_ref) {
            Ok(Some(trailers)) => self.apply_grpc_status(trailers),
            Ok(None) => {}
            Err(_) => self.outcome = Some(RequestOutcome::Failed),
        }
    }
}

impl Drop for OutcomeGuard {
    fn drop(&mut self) {
        let now = Instant::now();
        let outcome =
            self.outcome.unwrap_or_else(|| RequestOutcome::Abandoned(now - self.started_at));
        self.release.recorder.lock().record_outcome(self.assignment, outcome, now);
    }
}
