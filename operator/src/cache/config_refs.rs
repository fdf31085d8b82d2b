//! The ConfigMaps and Secrets that a pod requires in order to start.

use std::collections::BTreeSet;
use std::fmt;

use serde_json::Value;

/// A reference, by name, to a required object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ConfigRef {
    ConfigMap(String),
    Secret(String),
}

impl fmt::Display for ConfigRef {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ConfigMap(name) => write!(formatter, "ConfigMap {name}"),
            Self::Secret(name) => write!(formatter, "Secret {name}"),
        }
    }
}

/// Returns the references that are not marked `optional` in `spec`, which is a pod spec or a part of one.
pub fn find_config_refs(spec: &Value) -> BTreeSet<ConfigRef> {
    let mut references: BTreeSet<_> =
        spec.as_array().into_iter().flatten().flat_map(find_config_refs).collect();
    for (field, value) in spec.as_object().into_iter().flatten() {
        match (field.as_str(), get_required_name(value)) {
            ("configMap" | "configMapRef" | "configMapKeyRef", Some(name)) => {
                references.insert(ConfigRef::ConfigMap(name.to_owned()));
            }
            ("secret" | "secretRef" | "secretKeyRef", Some(name)) => {
                references.insert(ConfigRef::Secret(name.to_owned()));
            }
            _ => references.extend(find_config_refs(value)),
        }
    }
    references
}

fn get_required_name(reference: &Value) -> Option<&str> {
    if reference["optional"] == true {
        return None;
    }
    reference["name"].as_str().or(reference["secretName"].as_str())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_kind_of_reference_is_found_unless_it_is_optional() {
        let spec = json!({
            "containers": [{
                "env": [{ "valueFrom": { "secretKeyRef": { "name": "a" } } }],
                "envFrom": [{ "configMapRef": { "name": "b" } }, { "secretRef": { "name": "x", "optional": true } }],
            }],
            "volumes": [
                { "name": "v", "secret": { "secretName": "c" } },
                { "name": "w", "projected": { "sources": [{ "configMap": { "name": "d" } }] } },
            ],
        });
        let expected = r#"{ConfigMap("b"), ConfigMap("d"), Secret("a"), Secret("c")}"#;
        assert_eq!(format!("{:?}", find_config_refs(&spec)), expected);
    }
}
