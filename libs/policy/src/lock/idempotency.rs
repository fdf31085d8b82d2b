//! Compiles the `once` field of a route.

use std::ops::RangeInclusive;

use http::header::RETRY_AFTER;
use http::{HeaderMap, StatusCode};
use sluice_analysis::GrpcStatus;
use sluice_crds::{Duration, IdempotencySpec, MAX_STATUSES, StatusPattern};

use crate::redis::RedisTarget;
use crate::request::{KeyExtractor, Matcher};
use crate::validation::{ValidationError, check_length, check_range, compile_optional};

const RETENTION_RANGE: RangeInclusive<Duration> =
    Duration::from_secs(1)..=Duration::from_secs(366 * 86_400);

/// How a route's requests are executed at most once.
#[derive(Debug)]
pub struct IdempotencyPolicy {
    /// Extracts the key that identifies the client of a request.
    pub client_key: KeyExtractor,
    /// How long an idempotency key and its response are retained.
    pub retention: Duration,
    /// The ledger. `None` selects the installation's default.
    pub redis: Option<RedisTarget>,
    retryable_statuses: Option<Vec<StatusPattern>>,
}

impl IdempotencyPolicy {
    pub(super) fn compile(
        spec: &IdempotencySpec,
        matcher: &Matcher,
    ) -> Result<Self, ValidationError> {
        if spec.client_key.is_empty() {
            let reason =
                "must not be empty, because one client could then receive another's response";
            return Err(ValidationError::new("caller", reason));
        }
        let client_key = KeyExtractor::compile_field("caller", &spec.client_key, matcher)?;
        let redis = compile_optional("redis", spec.redis.as_ref(), RedisTarget::compile)?;
        if let Some(redis) = &redis {
            redis.check_ledger_topology()?;
        }
        let status_count = spec.retryable_statuses.as_ref().map_or_default(Vec::len);
        check_length("retryableStatuses", status_count, 0..=MAX_STATUSES)?;
        Ok(Self {
            client_key,
            retention: check_range("remember", spec.retention, &RETENTION_RANGE)?,
            redis,
            retryable_statuses: spec.retryable_statuses.clone(),
        })
    }

    /// Returns whether a response with `status` and `headers` means that the application did not
    /// execute the request.
    pub fn is_retryable(&self, status: StatusCode, headers: &HeaderMap) -> bool {
        // RESOURCE_EXHAUSTED is not mapped to 429, because gRPC also reports it after a handler ran.
        let status = match GrpcStatus::from_headers(headers).map(GrpcStatus::name) {
            Some("UNAUTHENTICATED") => StatusCode::UNAUTHORIZED,
            Some("PERMISSION_DENIED") => StatusCode::FORBIDDEN,
            _ => status,
        };
        match &self.retryable_statuses {
            Some(patterns) => patterns.iter().any(|pattern| pattern.matches(status)),
            None if status == StatusCode::SERVICE_UNAVAILABLE => headers.contains_key(RETRY_AFTER),
            None => matches!(status.as_u16(), 401 | 403 | 408 | 425 | 429),
        }
    }
}
