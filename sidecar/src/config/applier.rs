//! Applies a snapshot, whichever source it came from.
//!
//! State is carried over by name, so an edit drops no connection, refills no bucket and loses no
//! lease. A resource that cannot be applied keeps its last valid `spec`, and is reported.

use std::collections::BTreeMap;
use std::sync::Arc;

use sluice_crds::{Kind, LedgerCheckpoints};
use sluice_policy::request::Networks;
use sluice_policy::{Defaults, Policy, ValidationError};
use sluice_protocol::stream::{
    Acknowledgement, KindConfig, Report, ResourceConfig, Revision, Snapshot,
};

use super::resource_state::{BuildContext, ResourceState};
use crate::canary::{CanaryRouter, PeerEndpoint};
use crate::state::{ActivePolicy, SidecarState};

/// The owner of the applied resources, and the only writer of the active policy.
pub struct Applier {
    state: Arc<SidecarState>,
    /// The address of the canary version, when there is no cluster.
    canary_upstream: Option<Arc<PeerEndpoint>>,
    defaults: Defaults,
    entries: BTreeMap<ResourceKey, ResourceEntry>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ResourceKey {
    kind: Kind,
    name: String,
}

/// The result of applying the latest version of one resource.
struct ResourceEntry {
    /// The latest revision that was received, whether or not it was applied.
    received_revision: Revision,
    rejection: Option<ValidationError>,
    /// `None` if no version of the resource could ever be applied.
    applied: Option<AppliedResource>,
}

struct AppliedResource {
    config: ResourceConfig,
    policy: Policy,
    state: ResourceState,
}

impl Applier {
    pub fn new(state: Arc<SidecarState>, canary_upstream: Option<Arc<PeerEndpoint>>) -> Self {
        Self { state, canary_upstream, defaults: Defaults::default(), entries: BTreeMap::new() }
    }

    /// The defaults of the last snapshot.
    pub(super) fn defaults(&self) -> &Defaults {
        &self.defaults
    }

    /// Whether `snapshot` would revert any resource to an earlier revision.
    pub(super) fn is_stale(&self, snapshot: &Snapshot) -> bool {
        snapshot.resources.iter().any(|resource| {
            let entry = self.entries.get(&ResourceKey::from(resource));
            entry.is_some_and(|entry| resource.revision.is_older_than(&entry.received_revision))
        })
    }

    /// Builds the state of every resource in `snapshot`, and then swaps the active policy.
    pub(super) async fn apply_snapshot(&mut self, snapshot: Snapshot) {
        self.defaults = snapshot.defaults;
        let trusted_proxies = Networks::compile("trustedProxies", &self.defaults.trusted_proxies)
            .inspect_err(
                |error| tracing::error!(%error, "invalid trustedProxies; trusting no proxy"),
            )
            .unwrap_or_default();
        let context = BuildContext {
            limiter: &self.state.limiter,
            defaults: &self.defaults,
            trusted_proxies: &trusted_proxies,
            canary_upstream: self.canary_upstream.as_ref(),
        };

        let mut policy = ActivePolicy::default();
        let mut previous_entries = std::mem::take(&mut self.entries);
        for resource in snapshot.resources {
            let key = ResourceKey::from(&resource);
            let previous = previous_entries.remove(&key).and_then(|entry| entry.applied);
            let entry = apply_resource(context, resource, previous).await;
            if let Some(applied) = &entry.applied {
                applied.state.add_to_policy(&mut policy);
            }
            self.entries.insert(key, entry);
        }
        policy.peer_acceptor = policy
            .canary
            .as_ref()
            .and_then(|router| router.get_peer_acceptor())
            .or_else(|| self.state.policy.load().peer_acceptor.clone());
        self.state.set_policy(policy);
    }

    /// Returns the applied resources, as a snapshot that can be applied again after a restart.
    pub(super) fn get_applied_snapshot(&self) -> Snapshot {
        let resources = self.iter_applied().map(AppliedResource::to_saved_config).collect();
        Snapshot { defaults: self.defaults.clone(), resources }
    }

    /// Returns the canary router, if a release is in progress.
    pub(super) fn get_active_release(&self) -> Option<Arc<CanaryRouter>> {
        self.state.policy.load().canary.clone().filter(|router| router.has_active_release())
    }

    /// Returns each applied resource with its latest ledger checkpoints.
    pub(super) fn get_checkpoints(&self) -> Vec<(&ResourceConfig, LedgerCheckpoints)> {
        self.iter_applied()
            .map(|applied| (&applied.config, applied.state.get_checkpoints()))
            .collect()
    }

    /// Builds the report for the operator, with one acknowledgement for each resource.
    pub(super) fn build_report(&self) -> Report {
        Report { resources: self.entries.values().map(ResourceEntry::to_acknowledgement).collect() }
    }

    fn iter_applied(&self) -> impl Iterator<Item = &AppliedResource> {
        self.entries.values().filter_map(|entry| entry.applied.as_ref())
    }
}

/// Applies `config`, or falls back on the `spec` of `previous`.
async fn apply_resource(
    context: BuildContext<'_>,
    config: ResourceConfig,
    previous: Option<AppliedResource>,
) -> ResourceEntry {
    let received_revision = config.revision.clone();
    let mut compile_result = compile_policy(&config, previous.as_ref()).await;
    // With no previous version, running without a Secret is safer than not running: Redis then counts
    // as unavailable, and tokens as having no claims.
    let secret_error = config.secrets.check_references(&config.spec).err();
    if let Some(error) = &secret_error
        && previous.is_some()
    {
        compile_result = Err(error.clone());
    }
    let result = compile_result.and_then(|policy| {
        AppliedResource::new(context, config.clone(), policy, previous.as_ref())
    });
    match result {
        Ok(applied) => {
            ResourceEntry { received_revision, rejection: secret_error, applied: Some(applied) }
        }
        Err(error) => {
            let kind = config.kind();
            tracing::error!(%kind, name = config.name, %error, "cannot apply this version");
            let applied = previous.map(|previous| apply_previous_spec(context, config, previous));
            ResourceEntry { received_revision, rejection: Some(error), applied }
        }
    }
}

/// Compiles the `spec` of `config`, unless `previous` has the same one.
async fn compile_policy(
    config: &ResourceConfig,
    previous: Option<&AppliedResource>,
) -> Result<Policy, ValidationError> {
    if let Some(previous) = previous
        && previous.config.spec == config.spec
    {
        return Ok(previous.policy.clone());
    }
    let kind = config.kind();
    tracing::info!(%kind, name = config.name, generation = config.revision.generation, "applying");
    // Compiling thousands of regular expressions on a worker thread would delay requests.
    let spec = config.spec.clone();
    let task = tokio::task::spawn_blocking(move || Policy::compile(kind, &spec));
    task.await.expect("compiling a policy does not panic")
}

/// Applies `config` with the `spec` and Secrets of `previous`, because the operator's decisions, such
/// as an abort, still apply to the old `spec`. Returns `previous` if that fails too.
fn apply_previous_spec(
    context: BuildContext<'_>,
    config: ResourceConfig,
    previous: AppliedResource,
) -> AppliedResource {
    let config = ResourceConfig {
        spec: previous.config.spec.clone(),
        secrets: previous.config.secrets.clone(),
        ..config
    };
    AppliedResource::new(context, config, previous.policy.clone(), Some(&previous))
        .unwrap_or(previous)
}

impl From<&ResourceConfig> for ResourceKey {
    fn from(config: &ResourceConfig) -> Self {
        Self { kind: config.kind(), name: config.name.clone() }
    }
}

impl AppliedResource {
    fn new(
        context: BuildContext<'_>,
        config: ResourceConfig,
        policy: Policy,
        previous: Option<&Self>,
    ) -> Result<Self, ValidationError> {
        let previous_state = previous.map(|previous| &previous.state);
        let state = ResourceState::new(context, &config, policy.clone(), previous_state)?;
        Ok(Self { config, policy, state })
    }

    fn to_saved_config(&self) -> ResourceConfig {
        let mut config = self.config.clone();
        config.checkpoints = self.state.get_checkpoints();
        if let KindConfig::DistributedLock(lock_config) = &mut config.kind_config {
            // Leases may have been granted by the time that the saved snapshot is read.
            lock_config.is_unused = false;
        }
        config
    }
}

impl ResourceEntry {
    fn to_acknowledgement(&self) -> Acknowledgement {
        let state = self.applied.as_ref().map(|applied| &applied.state);
        let checkpoints = state.map_or_default(ResourceState::get_checkpoints);
        let report = state.map_or_default(ResourceState::build_report);
        Acknowledgement {
            revision: self.received_revision.clone(),
            rejection_reason: self.rejection.as_ref().map(ValidationError::to_string),
            degraded: report.degraded,
            kind_report: report.kind_report,
            checkpoints,
        }
    }
}
