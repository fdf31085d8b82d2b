//! The Secret that stores the keys. Any replica may rotate the CA, because the write is a
//! compare-and-swap and every replica uses what is stored.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ObjectMeta, PostParams};
use kube::runtime::watcher::watch_object;
use kube::{Api, ResourceExt};
use sluice_policy::SecretData;
use tokio::time::timeout;

use super::key_store::generate_secret_data;
use super::{CertificateAuthority, KeyStore, PkiError};
use crate::k8s::create_backoff;

/// The annotation that requests an immediate CA rotation. The operator removes it.
const ROTATE_ANNOTATION: &str = "sluice.dev/rotate";
/// The watch restarts at this interval, which checks whether a rotation is due.
const ROTATION_CHECK_INTERVAL: Duration = Duration::from_secs(3600);

/// Loads the keys from the Secret `name`, creating it if necessary, and keeps the CA current.
pub async fn load_and_watch_keys(
    api: Api<Secret>,
    name: String,
) -> Result<Arc<KeyStore>, PkiError> {
    let data = create_or_get_secret(&api, &name, generate_secret_data()?).await?;
    let keys = Arc::new(KeyStore::from_secret(&data)?);
    let watcher = SecretWatcher { api, name, keys: keys.clone(), last_data: data };
    tokio::spawn(watcher.run_with_retries());
    Ok(keys)
}

async fn create_or_get_secret(
    api: &Api<Secret>,
    name: &str,
    data: SecretData,
) -> kube::Result<SecretData> {
    let metadata = ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() };
    let secret = Secret { metadata, data: Some(data), ..Secret::default() };
    let stored = match api.create(&PostParams::default(), &secret).await {
        Err(kube::Error::Api(status)) if status.is_already_exists() => api.get(name).await?,
        result => result?,
    };
    Ok(stored.data.unwrap_or_default())
}

/// The task that rotates the CA, loads rotations by other replicas, and restores a deleted Secret.
struct SecretWatcher {
    api: Api<Secret>,
    name: String,
    keys: Arc<KeyStore>,
    /// The last valid contents of the Secret.
    last_data: SecretData,
}

impl SecretWatcher {
    async fn run_with_retries(mut self) {
        let mut backoff = create_backoff();
        loop {
            if let Ok(Err(error)) = timeout(ROTATION_CHECK_INTERVAL, self.watch_secret()).await {
                tracing::warn!(name = self.name, %error, "the watch of the Secret failed");
                backoff.wait().await;
            } else {
                backoff.reset();
            }
        }
    }

    async fn watch_secret(&mut self) -> Result<(), PkiError> {
        let name = self.name.clone();
        let mut versions = pin!(watch_object(self.api.clone(), &name));
        while let Some(version) = versions.next().await {
            if let Some(secret) = version? {
                self.handle_secret(secret).await?;
            } else {
                tracing::warn!(name, "restoring the deleted Secret, whose keys every sidecar uses");
                create_or_get_secret(&self.api, &name, self.last_data.clone()).await?;
            }
        }
        Ok(())
    }

    async fn handle_secret(&mut self, mut secret: Secret) -> Result<(), PkiError> {
        let is_rotation_requested = secret.annotations_mut().remove(ROTATE_ANNOTATION).is_some();
        let now = Timestamp::now();
        let data = secret.data.get_or_insert_default();
        let stored_ca = CertificateAuthority::from_secret(data)?;
        self.last_data.clone_from(data);
        if is_rotation_requested || stored_ca.is_rotation_due(now) {
            CertificateAuthority::generate_next(Some(&stored_ca), now)?.write_to_secret(data);
            match self.api.replace(&self.name, &PostParams::default(), &secret).await {
                Ok(_) => {}
                Err(kube::Error::Api(status)) if status.is_conflict() => {}
                Err(error) => return Err(error.into()),
            }
        }
        if **self.keys.ca.borrow() != stored_ca {
            let generation = stored_ca.generation;
            tracing::info!(generation, "the certificate authority has changed");
            self.keys.ca.send_replace(stored_ca.into());
        }
        Ok(())
    }
}
