//! A Sluice resource of any kind, as read from a cluster.

use k8s_openapi::api::apps::v1::Deployment;
use kube::ResourceExt;
use kube::api::DynamicObject;
use kube::core::Selector;
use serde_json::Value;
use sluice_crds::{CommonStatus, Kind};
use sluice_policy::{Target, decode_value};

/// A resource as untyped JSON, so that one that this version cannot decode does not hide the others.
pub struct SluiceResource {
    pub kind: Kind,
    pub object: DynamicObject,
}

impl SluiceResource {
    pub fn spec(&self) -> &Value {
        &self.object.data["spec"]
    }

    pub fn status(&self) -> &Value {
        &self.object.data["status"]
    }

    /// Returns the name in the form that kubectl accepts, such as `ratelimit/shop`.
    pub fn format_name(&self) -> String {
        format_resource_name(self.kind, &self.object.name_any())
    }

    /// Returns the selector of the resource's pods. For a `CanaryRelease` it is the selector of its
    /// target among `deployments`.
    pub fn get_pod_selector(&self, deployments: &[Deployment]) -> Option<Selector> {
        match Target::from_spec(self.kind, self.spec()).ok()? {
            Target::Labels(selector) => Some(selector),
            Target::Deployment(_) => {
                let target =
                    deployments.iter().find(|deployment| self.is_release_of(deployment))?;
                target.spec.as_ref()?.selector.clone().try_into().ok()
            }
        }
    }

    /// Returns whether the resource is a `CanaryRelease` that targets `deployment`.
    pub fn is_release_of(&self, deployment: &Deployment) -> bool {
        let expected_target = Target::Deployment(deployment.name_any());
        self.object.namespace() == deployment.namespace()
            && Target::from_spec(self.kind, self.spec()) == Ok(expected_target)
    }

    /// Returns the status, or `None` until the operator has observed the current generation.
    pub fn get_current_status(&self) -> Option<CommonStatus> {
        let status: CommonStatus = decode_value(self.status()).ok()?;
        (Some(status.observed_generation) == self.object.metadata.generation).then_some(status)
    }
}

/// Formats a resource's name in the form that kubectl accepts, such as `ratelimit/shop`.
pub fn format_resource_name(kind: Kind, name: &str) -> String {
    format!("{}/{name}", kind.as_str().to_lowercase())
}
