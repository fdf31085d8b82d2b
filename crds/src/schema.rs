//! Generates the CustomResourceDefinitions from the Rust types.

use std::sync::LazyLock;

use kube::CustomResourceExt;
use serde_json::{Value, json};

use crate::canary_release::CanaryRelease;
use crate::distributed_lock::DistributedLock;
use crate::kind::Kind;
use crate::rate_limit::RateLimit;

/// The definition of each kind, in the order of [`Kind::ALL`].
static DEFINITIONS: LazyLock<[Value; Kind::ALL.len()]> =
    LazyLock::new(|| Kind::ALL.map(build_definition));

/// Returns the OpenAPI schema of a whole resource of `kind`.
pub fn get_schema(kind: Kind) -> &'static Value {
    &DEFINITIONS[kind as usize]["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
}

/// Removes the fields of `spec` that have their default values, which preserves its meaning.
///
/// The API server fills in every default of the CRD. A sidecar that is older than one of those
/// fields would reject the resource, even though its author never set the field.
pub fn remove_defaults(kind: Kind, spec: &mut Value) {
    remove_nested_defaults(spec, &get_schema(kind)["properties"]["spec"]);
}

/// Renders the chart's CRD template. `make generate` writes it, and a test checks that it is current.
pub fn render_chart_template() -> String {
    let mut template = "# Generated from crds/src by `make generate`. Do not edit.\n".to_owned();
    template += "{{- if .Values.crds.enabled }}\n";
    for mut definition in DEFINITIONS.clone() {
        // Deleting a CRD deletes every resource of its kind, so `helm uninstall` must keep it.
        definition["metadata"]["annotations"] = json!({ "helm.sh/resource-policy": "keep" });
        add_common_columns(&mut definition["spec"]["versions"][0]["additionalPrinterColumns"]);
        template += "---\n";
        template += &serde_saphyr::to_string(&definition).expect("JSON is serialisable as YAML");
    }
    template + "{{- end }}\n"
}

fn build_definition(kind: Kind) -> Value {
    let mut definition = json!(match kind {
        Kind::RateLimit => RateLimit::crd(),
        Kind::DistributedLock => DistributedLock::crd(),
        Kind::CanaryRelease => CanaryRelease::crd(),
    });
    join_description_lines(&mut definition);
    definition
}

fn remove_nested_defaults(value: &mut Value, schema: &Value) {
    match value {
        Value::Array(items) => {
            for item in items {
                remove_nested_defaults(item, &schema["items"]);
            }
        }
        Value::Object(fields) => fields.retain(|name, field| {
            let field_schema = &schema["properties"][name];
            let mut default = field_schema["default"].clone();
            remove_nested_defaults(field, field_schema);
            remove_nested_defaults(&mut default, field_schema);
            // The API server writes 1.0 as 1, and the two differ as JSON values.
            let is_equal_number = field.is_number() && field.as_f64() == default.as_f64();
            *field != default && !is_equal_number
        }),
        _ => {}
    }
}

fn add_common_columns(columns: &mut Value) {
    let columns = columns.as_array_mut().expect("every kind declares printer columns");
    let build_condition_column = |name: &str, condition_type: &str, field: &str| {
        let json_path = format!(".status.conditions[?(@.type==\"{condition_type}\")].{field}");
        json!({ "name": name, "type": "string", "jsonPath": json_path })
    };
    columns.extend([
        build_condition_column("Ready", "Ready", "status"),
        build_condition_column("Reason", "Ready", "reason"),
        build_condition_column("Degraded", "Degraded", "status"),
        json!({ "name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp" }),
    ]);
}

/// Removes the line breaks of doc comments, which `kubectl explain` would keep when it wraps text.
fn join_description_lines(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            if let Some(Value::String(text)) = fields.get_mut("description") {
                *text = text.split_whitespace().collect::<Vec<_>>().join(" ");
            }
            fields.values_mut().for_each(join_description_lines);
        }
        Value::Array(items) => items.iter_mut().for_each(join_description_lines),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn defaults_that_the_api_server_filled_in_are_removed() {
        let authored = json!({
            "steps": [{ "weight": 5, "duration": "1m" }],
            "analysis": { "errorCeiling": 2 },
            "except": [],
        });
        let mut stored = authored.clone();
        stored["steps"][0]["approval"] = "Automatic".into();
        stored["analysis"]["maxErrorMultiple"] = 1.5.into();
        stored["analysis"]["mode"] = "Enforce".into();
        stored["onAbort"] = "StayPaused".into();
        stored["alwaysCanary"] = json!([]);
        remove_defaults(Kind::CanaryRelease, &mut stored);
        assert_eq!(stored, authored);

        let mut all_defaults =
            json!({ "analysis": { "errorCeiling": 1, "onInconclusive": "Hold" } });
        remove_defaults(Kind::CanaryRelease, &mut all_defaults);
        assert_eq!(all_defaults, json!({}));
    }
}
