//! Resolves the Redis nodes of a `DistributedLock`, including their credentials.

use std::collections::{BTreeSet, HashSet};

use k8s_openapi::ByteString;
use serde::{Deserialize, Serialize};
use sluice_crds::{LockRedisSpec, MAX_LOCK_NODES};
use sluice_redis::RedisUrl;

use crate::redis::{check_tls, parse_redis_url};
use crate::secrets::Secrets;
use crate::validation::{ValidationError, compile_list};

/// The Redis nodes that form one quorum.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LockNodes {
    /// The URL of each node, with its credentials. `Policy::check_redis_configured` ensures that
    /// there is at least one.
    pub urls: Vec<RedisUrl>,
    /// The PEM bundle of CA certificates to trust.
    #[serde(rename = "authorities")]
    pub ca_bundle: Option<ByteString>,
}

impl LockNodes {
    /// Returns the nodes of `spec.redis`, or the installation's `default_urls` if it is omitted.
    pub fn resolve(
        spec: Option<&LockRedisSpec>,
        default_urls: &[RedisUrl],
        secrets: &Secrets,
    ) -> Result<Self, ValidationError> {
        match spec {
            Some(spec) => {
                Self::compile(spec, secrets).map_err(|error| error.with_parent_field("spec.redis"))
            }
            None => Ok(Self { urls: default_urls.to_vec(), ca_bundle: None }),
        }
    }

    pub(super) fn compile(
        spec: &LockRedisSpec,
        secrets: &Secrets,
    ) -> Result<Self, ValidationError> {
        let password = secrets.get(spec.password_secret_ref.as_ref());
        let mut addresses = HashSet::new();
        let urls = compile_list("nodes", &spec.nodes, 1..=MAX_LOCK_NODES, |text| {
            let url = parse_redis_url(text)?;
            if !addresses.insert(url.to_string()) {
                let reason = format!("{url} is listed twice, and would count twice in the quorum");
                return Err(ValidationError::new("", reason));
            }
            Ok(url.with_credentials(spec.username.as_deref(), password))
        })?;
        check_tls(spec.ca_secret_ref.as_ref(), &urls)?;
        let ca_bundle = secrets.get(spec.ca_secret_ref.as_ref());
        Ok(Self { urls, ca_bundle: ca_bundle.map(|pem| ByteString(pem.to_vec())) })
    }

    /// Returns an identifier of the set of databases, which does not depend on the order of the
    /// nodes or on their credentials.
    pub fn to_node_set_id(&self) -> String {
        let database_ids: BTreeSet<_> = self.urls.iter().map(RedisUrl::get_database_id).collect();
        Vec::from_iter(database_ids).join(" ")
    }
}
