//! Determines which pods a resource applies to.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::Selector;
use serde_json::Value;
use sluice_crds::{Kind, TargetRef};

use crate::validation::{ValidationError, decode_value};

/// The pods that a resource applies to.
#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    /// The pods that match this label selector.
    Labels(Selector),
    /// The pods of the Deployment with this name, and of its canary.
    Deployment(String),
}

impl Target {
    /// Decodes only the target, so that it is known even if another field of `spec` is invalid.
    pub fn from_spec(kind: Kind, spec: &Value) -> Result<Self, ValidationError> {
        match kind {
            Kind::RateLimit | Kind::DistributedLock => {
                decode_required_field(spec, "selector", decode_selector).map(Self::Labels)
            }
            Kind::CanaryRelease => {
                let target_ref: TargetRef = decode_required_field(spec, "targetRef", decode_value)?;
                Ok(Self::Deployment(target_ref.name))
            }
        }
    }
}

fn decode_required_field<'a, T>(
    spec: &'a Value,
    field: &str,
    decode: impl FnOnce(&'a Value) -> Result<T, ValidationError>,
) -> Result<T, ValidationError> {
    let result = match &spec[field] {
        Value::Null => Err(ValidationError::new("", "is required")),
        value => decode(value),
    };
    result.map_err(|error| error.with_parent_field(format_args!("spec.{field}")))
}

fn decode_selector(selector: &Value) -> Result<Selector, ValidationError> {
    // `LabelSelector` ignores unknown fields, and an empty selector matches every pod.
    for name in selector.as_object().into_iter().flat_map(|fields| fields.keys()) {
        if !matches!(name.as_str(), "matchLabels" | "matchExpressions") {
            return Err(ValidationError::new(name, "unknown field; put labels under matchLabels"));
        }
    }
    Selector::try_from(decode_value::<LabelSelector>(selector)?)
        .map_err(|error| ValidationError::new("matchExpressions", error))
}
