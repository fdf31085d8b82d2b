//! Detection of a deleted ConfigMap or Secret that the stable pods require. A release blocks the rollout of only
//! the pod template, and Helm deletes a ConfigMap as soon as the new template stops referencing it.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Api, Client};
use sluice_protocol::condition::{ConditionMessage, ConditionReason};

use crate::cache::ConfigRef;
use crate::k8s::call_with_timeout;
use crate::status::ConditionDetail;

/// The objects are polled by name, because a watch would cover every ConfigMap and Secret in the cluster.
pub const POLL_INTERVAL: Duration = Duration::from_secs(5);
const POLL_TIMEOUT: Duration = Duration::from_secs(1);

/// The cached result of the latest check.
#[derive(Default)]
pub struct MissingConfigCheck {
    checked_at: Option<Instant>,
    missing: Option<ConfigRef>,
}

impl MissingConfigCheck {
    /// Repeats the check at most once in [`POLL_INTERVAL`]. An error must not delay an abort, so it only
    /// leaves the previous result unchanged.
    pub async fn refresh_if_due(
        &mut self,
        client: &Client,
        namespace: &str,
        references: &BTreeSet<ConfigRef>,
    ) {
        if self.checked_at.is_some_and(|time| time.elapsed() < POLL_INTERVAL) {
            return;
        }
        self.checked_at = Some(Instant::now());
        match call_with_timeout(POLL_TIMEOUT, find_missing(client, namespace, references)).await {
            Ok(missing) => self.missing = missing,
            Err(error) => {
                tracing::warn!(namespace, %error, "cannot check the stable pods' configuration");
            }
        }
    }

    /// Returns the `Degraded` condition, if an object is missing.
    pub fn to_condition(&self) -> Option<ConditionDetail> {
        let missing = self.missing.as_ref()?;
        let message = ConditionMessage::new(format!(
            "no new stable pod can start, because its {missing} does not exist"
        ))
        .with_remedy("restore it, and keep it until the release has finished");
        Some(ConditionDetail { reason: ConditionReason::StableConfigMissing, message })
    }
}

async fn find_missing(
    client: &Client,
    namespace: &str,
    references: &BTreeSet<ConfigRef>,
) -> kube::Result<Option<ConfigRef>> {
    for reference in references {
        let exists = match reference {
            ConfigRef::ConfigMap(name) => {
                let api = Api::<ConfigMap>::namespaced(client.clone(), namespace);
                api.get_metadata_opt(name).await?.is_some()
            }
            ConfigRef::Secret(name) => {
                let api = Api::<Secret>::namespaced(client.clone(), namespace);
                api.get_metadata_opt(name).await?.is_some()
            }
        };
        if !exists {
            return Ok(Some(reference.clone()));
        }
    }
    Ok(None)
}
