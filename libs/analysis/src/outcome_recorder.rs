//! The sidecar's part of the analysis: assigns requests to tracks and counts their outcomes.
//!
//! Whether a request is excluded from the comparison never depends on its track, so exclusions bias
//! neither track.

use std::time::{Duration, Instant};

use crate::circuit_breaker::CircuitBreaker;
use crate::latency_baseline::LatencyBaseline;
use crate::outcome_batch::{ClassOutcomes, MAX_SAMPLED_USERS, OutcomeBatch};
use crate::parameters::AnalysisParameters;
use crate::request_counts::RequestCounts;
use crate::status::StatusClass;
use crate::track::{Track, UserHash};

/// A latency difference below this value is as likely to come from the node as from the version.
const LATENCY_MARGIN: Duration = Duration::from_millis(2);
/// A client that disconnects sooner than this has cancelled its request, and has not timed out.
const MIN_CLIENT_TIMEOUT: Duration = Duration::from_secs(1);
const BATCH_INTERVAL: Duration = Duration::from_secs(1);

/// Records the request outcomes of one release in one sidecar.
#[derive(Debug)]
pub struct OutcomeRecorder {
    batch: OutcomeBatch,
    batch_taken_at: Instant,
    /// When the operator stream last polled for a batch.
    polled_at: Option<Instant>,
    circuit_breaker: CircuitBreaker,
    latency_baseline: LatencyBaseline,
    is_enforced: bool,
    max_latency_multiple: f64,
}

/// The track of one request, and how its outcome is counted.
#[derive(Clone, Copy, Debug)]
pub struct TrackAssignment {
    /// The track to send the request to.
    pub track: Track,
    user_hash: UserHash,
    /// The weight that selected the track, or `None` while traffic is diverted from the canary.
    weight: Option<f64>,
}

/// How a request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestOutcome {
    /// The upstream sent a response that is not an error.
    Served {
        /// The time until the response head.
        latency: Duration,
        /// The status class, or `None` for a success.
        class: Option<StatusClass>,
    },
    /// The response was an error or was truncated, or the request could not be sent.
    Failed,
    /// The client disconnected after waiting this long for a response.
    Abandoned(Duration),
}

impl OutcomeRecorder {
    /// Creates the recorder for the release with the id `release_id`.
    pub fn new(release_id: String, now: Instant) -> Self {
        Self {
            batch: OutcomeBatch { release_id, ..OutcomeBatch::default() },
            batch_taken_at: now,
            polled_at: None,
            circuit_breaker: CircuitBreaker::default(),
            latency_baseline: LatencyBaseline::default(),
            is_enforced: false,
            max_latency_multiple: 1.0,
        }
    }

    /// Applies a new configuration. A change of `weight` discards the pending batch.
    pub fn apply_config(&mut self, weight: f64, parameters: &AnalysisParameters) {
        if !self.is_current_weight(weight) {
            self.replace_batch();
            self.batch.weight = weight;
        }
        self.is_enforced = parameters.is_enforced;
        self.max_latency_multiple = parameters.max_latency_multiple;
    }

    /// Returns whether the circuit breaker diverts requests from the canary.
    #[inline]
    pub fn is_circuit_open(&self) -> bool {
        self.is_enforced && self.circuit_breaker.is_open()
    }

    /// Assigns a track to a request that is routed by weight. `has_canary` is whether a canary pod is
    /// available.
    pub fn assign_track(
        &mut self,
        user_hash: UserHash,
        has_canary: bool,
        now: Instant,
    ) -> TrackAssignment {
        let track = user_hash.select_track(self.batch.weight);
        if has_canary && !self.is_circuit_open() {
            return TrackAssignment { track, user_hash, weight: Some(self.batch.weight) };
        }
        let has_operator = self.polled_at.is_some_and(|polled_at| now < polled_at + BATCH_INTERVAL);
        let is_probe = track == Track::Canary
            && has_canary
            && self.circuit_breaker.try_start_probe(has_operator, now);
        let track = if is_probe { Track::Canary } else { Track::Stable };
        TrackAssignment { track, user_hash, weight: None }
    }

    /// Counts a completed request.
    pub fn record_outcome(
        &mut self,
        assignment: TrackAssignment,
        outcome: RequestOutcome,
        now: Instant,
    ) {
        let (latency, class) = match outcome {
            RequestOutcome::Served { latency, class } => (Some(latency), class),
            RequestOutcome::Abandoned(wait_time) if !self.is_client_timeout(wait_time) => return,
            RequestOutcome::Abandoned(_) | RequestOutcome::Failed => (None, None),
        };
        let has_failed = latency.is_none();
        self.update_circuit_breaker(assignment, has_failed, now);
        if let Some(class) = class {
            self.record_class(assignment, class);
        }
        let counts = RequestCounts {
            request_count: 1,
            error_count: has_failed.into(),
            unexpected_count: class.is_some().into(),
            ..RequestCounts::default()
        };
        let TrackAssignment { track, user_hash, weight } = assignment;
        match weight {
            Some(weight) if self.is_current_weight(weight) => {
                self.batch.weighted_counts[track as usize] += counts;
                match latency {
                    Some(latency) => self.record_latency(assignment, latency),
                    None => add_to_sample(&mut self.batch.failed_users, user_hash),
                }
            }
            // The request was routed at an earlier weight.
            Some(_) => {}
            None => {
                self.batch.circuit_open_counts[track as usize] += counts;
                if track == Track::Canary && has_failed {
                    add_to_sample(&mut self.batch.failed_probe_users, user_hash);
                }
            }
        }
    }

    /// Takes the pending batch if it is due. A batch with an error on either track is due immediately.
    pub fn take_batch(&mut self, now: Instant) -> Option<OutcomeBatch> {
        self.polled_at = Some(now);
        let iter_counts =
            || self.batch.weighted_counts.iter().chain(&self.batch.circuit_open_counts);
        let has_requests = iter_counts().any(|counts| counts.request_count > 0);
        let has_errors = iter_counts().any(|counts| counts.error_count > 0);
        let is_due = has_errors || (has_requests && now >= self.batch_taken_at + BATCH_INTERVAL);
        if !is_due {
            return None;
        }
        self.batch_taken_at = now;
        Some(self.replace_batch())
    }

    fn is_current_weight(&self, weight: f64) -> bool {
        weight.to_bits() == self.batch.weight.to_bits()
    }

    /// Returns whether a client that disconnected after `wait_time` counts as a failed request.
    fn is_client_timeout(&self, wait_time: Duration) -> bool {
        let latency_limit = self
            .latency_baseline
            .percentile_latencies()
            .map_or(Duration::ZERO, |[_, tail_latency]| self.get_latency_limit(tail_latency));
        wait_time >= MIN_CLIENT_TIMEOUT.max(latency_limit * 2)
    }

    fn update_circuit_breaker(
        &mut self,
        assignment: TrackAssignment,
        has_failed: bool,
        now: Instant,
    ) {
        let TrackAssignment { track, user_hash, weight } = assignment;
        match track {
            Track::Stable => self.circuit_breaker.record_stable_response(user_hash, has_failed),
            Track::Canary if has_failed => {
                let is_paired = self.circuit_breaker.record_canary_failure(user_hash, now);
                self.batch.paired_failure_count += u32::from(is_paired && weight.is_none());
            }
            Track::Canary => self.circuit_breaker.record_canary_success(),
        }
    }

    fn record_class(&mut self, assignment: TrackAssignment, class: StatusClass) {
        let is_weighted = assignment.weight.is_some_and(|weight| self.is_current_weight(weight));
        let classes = &mut self.batch.classes;
        let outcomes = match classes.iter().position(|outcomes| outcomes.class == class) {
            Some(index) => &mut classes[index],
            None => classes.push_mut(ClassOutcomes { class, counts: [0; 2], users: Vec::new() }),
        };
        outcomes.counts[assignment.track as usize] += 1;
        if is_weighted {
            add_to_sample(&mut outcomes.users, assignment.user_hash);
        }
    }

    fn record_latency(&mut self, assignment: TrackAssignment, latency: Duration) {
        let TrackAssignment { track, user_hash, .. } = assignment;
        if let Some(stable_latencies) = self.latency_baseline.percentile_latencies() {
            let canary_limits = stable_latencies.map(|baseline| self.get_latency_limit(baseline));
            // Under the null hypothesis the canary exceeds its limit no more often than stable exceeds
            // its own percentile.
            let limits = if track == Track::Canary { canary_limits } else { stable_latencies };
            for (limit, slow_users) in limits.into_iter().zip(&mut self.batch.slow_users) {
                if latency > limit {
                    add_to_sample(slow_users, user_hash);
                }
            }
            let [_, tail_limit] = canary_limits;
            self.batch.weighted_counts[track as usize] += RequestCounts {
                timed_count: 1,
                slow_count: (latency > tail_limit).into(),
                total_micros: latency.as_micros().try_into().unwrap_or(u64::MAX),
                ..RequestCounts::default()
            };
        }
        if track == Track::Stable {
            self.latency_baseline.record_latency(latency);
        }
    }

    /// Returns the highest canary latency that is tolerated at a percentile where stable has
    /// `stable_latency`.
    fn get_latency_limit(&self, stable_latency: Duration) -> Duration {
        stable_latency.mul_f64(self.max_latency_multiple) + LATENCY_MARGIN
    }

    /// Starts an empty batch, and returns the previous one.
    fn replace_batch(&mut self) -> OutcomeBatch {
        let empty_batch = OutcomeBatch {
            release_id: self.batch.release_id.clone(),
            weight: self.batch.weight,
            ..OutcomeBatch::default()
        };
        std::mem::replace(&mut self.batch, empty_batch)
    }
}

fn add_to_sample(users: &mut Vec<UserHash>, user_hash: UserHash) {
    if users.len() < MAX_SAMPLED_USERS && !users.contains(&user_hash) {
        users.push(user_hash);
    }
}
