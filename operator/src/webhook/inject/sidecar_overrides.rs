//! The pod annotations that override the sidecar's CPU limit and logging.

use serde_json::{Value, json};
use sluice_crds::constants::{
    ACCESS_LOG_ANNOTATION, CPU_LIMIT_ANNOTATION, LOG_LEVEL_ANNOTATION, MAX_THREADS,
};
use sluice_policy::ValidationError;

use super::annotations::{Annotations, build_annotation_error};

/// An annotation whose value is copied into an environment variable of the sidecar.
struct VariableOverride {
    annotation: &'static str,
    variable: &'static str,
    allowed_values: &'static [&'static str],
}

const VARIABLE_OVERRIDES: [VariableOverride; 2] = [
    VariableOverride {
        annotation: ACCESS_LOG_ANNOTATION,
        variable: "SLUICE_ACCESS_LOG",
        allowed_values: &["true", "false"],
    },
    VariableOverride {
        annotation: LOG_LEVEL_ANNOTATION,
        variable: "SLUICE_LOG",
        allowed_values: &["error", "warn", "info", "debug", "trace"],
    },
];

/// Edits the sidecar's `resources` from the chart, and returns its additional environment variables.
pub fn apply_overrides(
    annotations: &Annotations,
    resources: &mut Value,
) -> Result<Vec<Value>, ValidationError> {
    if let Some(cpu_limit) = parse_cpu_limit(annotations)? {
        resources["limits"]["cpu"] = cpu_limit.to_string().into();
        // The API server rejects a request that exceeds its limit.
        if resources.pointer("/requests/cpu").and_then(count_whole_cpus) >= Some(cpu_limit) {
            resources["requests"]["cpu"] = cpu_limit.to_string().into();
        }
    }
    let mut variables = build_override_variables(annotations)?;
    // The thread count is explicit, because a node that does not enforce the limit shows every core.
    if let Some(cpu_count) = resources.pointer("/limits/cpu").and_then(count_whole_cpus)
        && cpu_count > 1
    {
        let thread_count = cpu_count.min(MAX_THREADS);
        variables.push(json!({ "name": "SLUICE_THREADS", "value": thread_count.to_string() }));
    }
    Ok(variables)
}

fn parse_cpu_limit(annotations: &Annotations) -> Result<Option<u32>, ValidationError> {
    let Some(text) = annotations.get(CPU_LIMIT_ANNOTATION) else { return Ok(None) };
    if let Ok(cpu_count @ 1..=MAX_THREADS) = text.parse() {
        return Ok(Some(cpu_count));
    }
    let reason = format!("{text:?} is not a whole number of CPUs, from 1 to {MAX_THREADS}");
    Err(build_annotation_error(CPU_LIMIT_ANNOTATION, reason))
}

/// Rounds down a Kubernetes quantity such as `2`, `"2.5"` or `"2500m"`.
fn count_whole_cpus(quantity: &Value) -> Option<u32> {
    let text = quantity.as_str().map_or_else(|| quantity.to_string(), str::to_owned);
    match text.strip_suffix('m') {
        Some(millicores) => Some(millicores.parse::<u32>().ok()? / 1000),
        None => text.split('.').next()?.parse().ok(),
    }
}

fn build_override_variables(annotations: &Annotations) -> Result<Vec<Value>, ValidationError> {
    let mut variables = Vec::new();
    for VariableOverride { annotation, variable, allowed_values } in VARIABLE_OVERRIDES {
        let Some(value) = annotations.get(annotation) else { continue };
        if !allowed_values.contains(&value.as_str()) {
            let reason = format!("{value:?} is not one of {}", allowed_values.join(", "));
            return Err(build_annotation_error(annotation, reason));
        }
        variables.push(json!({ "name": variable, "value": value }));
    }
    Ok(variables)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_annotations(cpu_limit: &str) -> Annotations {
        [(CPU_LIMIT_ANNOTATION.into(), cpu_limit.into())].into()
    }

    #[test]
    fn a_limit_lowers_only_a_request_that_would_exceed_it() {
        let get_effective_request = |chart_request: Value| {
            let mut resources = json!({ "requests": { "cpu": chart_request } });
            apply_overrides(&build_annotations("2"), &mut resources).unwrap();
            resources["requests"]["cpu"].take()
        };
        assert_eq!(
            [json!("1999m"), json!("2.5"), json!("2001m"), json!(3)].map(get_effective_request),
            ["1999m", "2", "2", "2"]
        );
    }

    #[test]
    fn a_limit_of_zero_is_rejected_with_the_name_of_its_annotation() {
        let error = apply_overrides(&build_annotations("0"), &mut Value::Null).unwrap_err();
        assert_eq!(error.field, "metadata.annotations[sluice.dev/cpu-limit]");
    }
}
