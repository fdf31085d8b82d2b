//! The pod annotations that configure the injection, and errors that name one.

use std::collections::BTreeMap;

use sluice_policy::ValidationError;

pub type Annotations = BTreeMap<String, String>;

pub fn build_annotation_error(annotation: &str, reason: String) -> ValidationError {
    ValidationError::new(&format!("metadata.annotations[{annotation}]"), reason)
}
