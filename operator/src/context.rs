//! The state that every part of the operator shares.

use std::sync::Arc;

use kube::Client;
use sluice_policy::Defaults;
use tokio::sync::watch;

use crate::args::OperatorArgs;
use crate::k8s::leader_election::LeaderState;
use crate::metrics::OperatorMetrics;
use crate::pki::KeyStore;

/// The API client, configuration, keys, election state and metrics of one replica.
pub struct OperatorContext {
    pub client: Client,
    pub args: OperatorArgs,
    pub keys: Arc<KeyStore>,
    pub leader_state: watch::Receiver<LeaderState>,
    pub metrics: OperatorMetrics,
}

impl OperatorContext {
    /// Returns the settings for the resources of `namespace` that do not specify their own. The Redis
    /// URLs carry that namespace's credentials.
    pub fn build_defaults(&self, namespace: &str) -> Defaults {
        let add_credentials = |server| self.keys.build_namespace_redis_url(server, namespace);
        Defaults {
            limit_redis: self.args.limit_redis.as_ref().map(add_credentials),
            lock_nodes: self.args.lock_nodes.iter().map(add_credentials).collect(),
            ledger_redis: self.args.ledger_redis.as_ref().map(add_credentials),
            trusted_proxies: self.args.trusted_proxies.clone(),
            ca_bundle: Some(self.keys.get_ca_bundle()),
        }
    }

    pub fn is_leader(&self) -> bool {
        *self.leader_state.borrow() == LeaderState::Leader
    }
}
