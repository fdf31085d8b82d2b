//! Validates `spec.analysis`.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use sluice_crds::{
    AnalysisSpec, Duration, MAX_CHECKS, MAX_STATUSES, PrometheusCheck, PrometheusSpec,
};

use super::STEP_DURATION_RANGE;
use crate::validation::{
    ValidationError, check_length, check_range, compile_list, is_http_url, register_name,
};

/// A query is sent in a URL, whose length servers limit.
const MAX_QUERY_BYTES: usize = 4096;
const QUERY_INTERVAL_RANGE: RangeInclusive<Duration> =
    Duration::from_secs(1)..=Duration::from_secs(3600);

pub(super) fn check_analysis(spec: &AnalysisSpec) -> Result<(), ValidationError> {
    check_range("maxErrorMultiple", spec.max_error_multiple, &(1.0..=100.0))?;
    check_range("errorCeiling", spec.max_error_percent, &(0.001..=99.0))?;
    check_range("maxLatencyMultiple", spec.max_latency_multiple, &(1.0..=1000.0))?;
    check_range("warmUp", spec.warm_up.unwrap_or_default(), &STEP_DURATION_RANGE)?;
    for (field, length) in [
        ("errorStatuses", spec.error_statuses.as_ref().map_or_default(Vec::len)),
        ("errorGRPCStatuses", spec.error_grpc_statuses.as_ref().map_or_default(Vec::len)),
        ("expectedStatuses", spec.expected_statuses.len()),
        ("expectedGRPCStatuses", spec.expected_grpc_statuses.len()),
    ] {
        check_length(field, length, 0..=MAX_STATUSES)?;
    }
    if let Some(prometheus) = &spec.prometheus {
        check_prometheus(prometheus).map_err(|error| error.with_parent_field("prometheus"))?;
    }
    Ok(())
}

fn check_prometheus(spec: &PrometheusSpec) -> Result<(), ValidationError> {
    if !is_http_url(&spec.url) || spec.url.contains(['?', '#']) {
        // The error does not quote the URL, which may contain a password.
        let reason = "must be an HTTP or HTTPS URL without credentials, query or fragment, such as \
                      http://prometheus.monitoring:9090";
        return Err(ValidationError::new("url", reason));
    }
    check_range("interval", spec.interval, &QUERY_INTERVAL_RANGE)?;
    let mut used_names = HashSet::new();
    compile_list("checks", &spec.checks, 1..=MAX_CHECKS, |check| {
        register_name(&check.name, &mut used_names)?;
        check_query(&check.query)?;
        check_bounds(check)
    })?;
    Ok(())
}

fn check_query(query: &str) -> Result<(), ValidationError> {
    if query.trim().is_empty() {
        return Err(ValidationError::new("query", "must not be empty"));
    }
    if query.len() > MAX_QUERY_BYTES {
        let reason = format!("has {} bytes, but the maximum is {MAX_QUERY_BYTES}", query.len());
        return Err(ValidationError::new("query", reason));
    }
    Ok(())
}

fn check_bounds(check: &PrometheusCheck) -> Result<(), ValidationError> {
    match (check.min, check.max) {
        (None, None) => Err(ValidationError::new("", "set min, max or both")),
        (Some(min), Some(max)) if min > max => {
            Err(ValidationError::new("min", format!("{min} is above max, {max}")))
        }
        _ => Ok(()),
    }
}
