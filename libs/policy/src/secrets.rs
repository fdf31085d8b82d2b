//! The Secret entries that one resource references. A sidecar receives these entries and no others.

use std::collections::BTreeMap;
use std::fmt;

use k8s_openapi::ByteString;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sluice_crds::SecretRef;
use sluice_crds::constants::READABLE_LABEL;

use crate::validation::ValidationError;

/// The suffix that `secretRef` and every `*SecretRef` field name have in common.
const REFERENCE_FIELD_SUFFIX: &str = "ecretRef";

/// The `data` of one Secret.
pub type SecretData = BTreeMap<String, ByteString>;

/// Secret values by the Secret's name and the entry's key. `Debug` shows only the names.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Secrets(BTreeMap<String, SecretData>);

impl Secrets {
    /// Returns the references in `spec`, each with the path of its field.
    pub fn find_references(spec: &Value) -> impl Iterator<Item = (String, SecretRef)> {
        find_nested_references(spec)
            .into_iter()
            .map(|(path, reference)| (format!("spec{path}"), reference))
    }

    /// Copies the entries that `spec` references. `find_secret` looks up a readable Secret by name.
    pub fn from_spec<'a>(
        spec: &Value,
        find_secret: impl Fn(&str) -> Option<&'a SecretData>,
    ) -> Self {
        let mut secrets = Self::default();
        for (_, SecretRef { name, key }) in Self::find_references(spec) {
            if let Some(value) = find_secret(&name).and_then(|data| data.get(&key)) {
                secrets.0.entry(name).or_default().insert(key, value.clone());
            }
        }
        secrets
    }

    /// Returns the value of an entry, unless `reference` is `None` or the entry is missing or empty.
    pub fn get(&self, reference: Option<&SecretRef>) -> Option<&[u8]> {
        let SecretRef { name, key } = reference?;
        let ByteString(value) = self.0.get(name)?.get(key)?;
        if value.is_empty() { None } else { Some(value) }
    }

    /// Returns an error for the first field of `spec` whose entry is missing or empty.
    pub fn check_references(&self, spec: &Value) -> Result<(), ValidationError> {
        for (field, reference) in Self::find_references(spec) {
            if self.get(Some(&reference)).is_none() {
                let SecretRef { name, key } = reference;
                let reason = format!(
                    "no Secret {name} with the label {READABLE_LABEL}: \"true\" has a value for {key}"
                );
                return Err(ValidationError::new(&field, reason));
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_set().entries(self.0.keys()).finish()
    }
}

/// Returns the references in `value`, each with its path relative to `value`.
fn find_nested_references(value: &Value) -> Vec<(String, SecretRef)> {
    let mut references = Vec::new();
    match value {
        Value::Object(fields) => {
            for (name, field) in fields {
                for (path, reference) in find_nested_references(field) {
                    references.push((format!(".{name}{path}"), reference));
                }
                if name.ends_with(REFERENCE_FIELD_SUFFIX)
                    && let Ok(reference) = SecretRef::deserialize(field)
                {
                    references.push((format!(".{name}"), reference));
                }
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                for (path, reference) in find_nested_references(item) {
                    references.push((format!("[{index}]{path}"), reference));
                }
            }
        }
        _ => {}
    }
    references
}
