//! Keeps the operator's CA in the `caBundle` of its webhook configurations. The chart omits that field,
//! and some deployment tools remove it again when they sync.

use std::pin::pin;
use std::sync::Arc;

use futures_util::StreamExt;
use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};
use kube::Api;
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams};
use kube::runtime::watcher::{self, watch_object};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::{SetOnce, watch};

use crate::context::OperatorContext;
use crate::k8s::create_backoff;
use crate::pki::CertificateAuthority;

#[derive(Debug, thiserror::Error)]
enum SyncError {
    #[error(transparent)]
    Watch(#[from] watcher::Error),
    #[error(transparent)]
    Patch(#[from] kube::Error),
}

/// Starts a task for each webhook configuration, and returns once both trust the current CA.
pub async fn start_ca_bundle_sync(context: &OperatorContext) {
    let kinds = [
        ApiResource::erase::<MutatingWebhookConfiguration>(&()),
        ApiResource::erase::<ValidatingWebhookConfiguration>(&()),
    ];
    for kind in kinds {
        let synced = Arc::new(SetOnce::new());
        let worker = CaBundleWorker {
            api: Api::all_with(context.client.clone(), &kind),
            kind: kind.kind,
            name: context.args.name.clone(),
            synced: synced.clone(),
        };
        tokio::spawn(worker.run_with_retries(context.keys.ca.subscribe()));
        synced.wait().await;
    }
}

/// The task that maintains one webhook configuration.
struct CaBundleWorker {
    api: Api<DynamicObject>,
    kind: String,
    name: String,
    /// Set when every webhook in the configuration first trusts the CA.
    synced: Arc<SetOnce<()>>,
}

impl CaBundleWorker {
    async fn run_with_retries(self, mut ca_receiver: watch::Receiver<Arc<CertificateAuthority>>) {
        let mut backoff = create_backoff();
        loop {
            let ca = ca_receiver.borrow_and_update().clone();
            tokio::select! {
                Ok(()) = ca_receiver.changed() => {}
                result = self.watch_configuration(&ca) => {
                    if let Err(error) = result {
                        tracing::warn!(kind = self.kind, %error, "cannot set the webhooks' caBundle");
                    }
                    backoff.wait().await;
                }
            }
        }
    }

    async fn watch_configuration(&self, ca: &CertificateAuthority) -> Result<(), SyncError> {
        let bundle = ByteString(ca.to_bundle().into());
        let mut versions = pin!(watch_object(self.api.clone(), &self.name));
        while let Some(version) = versions.next().await {
            let Some(configuration) = version? else { continue };
            let webhooks = configuration.data["webhooks"].as_array().into_iter().flatten();
            let updates: Vec<_> = webhooks
                .filter(|webhook| !is_ca_trusted(webhook, ca))
                .map(|webhook| json!({ "name": webhook["name"], "clientConfig": { "caBundle": bundle } }))
                .collect();
            if updates.is_empty() {
                let _ = self.synced.set(());
            } else {
                let patch = Patch::Strategic(json!({ "webhooks": updates }));
                self.api.patch(&self.name, &PatchParams::default(), &patch).await?;
            }
        }
        Ok(())
    }
}

/// Whether the webhook's bundle contains `ca`. It need not be equal to this replica's bundle: a replica
/// that is one rotation behind must not overwrite the newer one.
fn is_ca_trusted(webhook: &Value, ca: &CertificateAuthority) -> bool {
    let ByteString(bundle) =
        ByteString::deserialize(&webhook["clientConfig"]["caBundle"]).unwrap_or_default();
    String::from_utf8_lossy(&bundle).contains(&ca.certificate)
}
