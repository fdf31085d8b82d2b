//! Loads the policy from a file of manifests. A file is applied whole or not at all.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use sluice_crds::{Kind, LedgerCheckpoints};
use sluice_policy::manifest::{MAX_FILE_BYTES, Manifest, ManifestError, parse_manifests};
use sluice_policy::{Defaults, Policy, ValidationError, validate_update};
use sluice_protocol::stream::{KindConfig, RateLimitConfig, ResourceConfig, Revision, Snapshot};
use tokio::io::AsyncReadExt;

use super::Applier;
use super::checkpoint_file::CheckpointFile;
use super::metrics::METRICS;

/// Polling follows the symbolic links that a mounted ConfigMap swaps, which inotify does not.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// A policy file, which is reloaded when it changes.
pub struct FileSource {
    path: PathBuf,
    applier: Applier,
    checkpoint_file: CheckpointFile,
    applied_manifests: Vec<Manifest>,
    /// The version of the file that was last read, whether or not it was valid.
    loaded_version: Option<FileVersion>,
}

/// Metadata that changes whenever the content of a file may have changed.
#[derive(Clone, Copy, PartialEq, Eq)]
struct FileVersion {
    inode: u64,
    size: u64,
    change_seconds: i64,
    change_nanoseconds: i64,
}

/// The manifests of a valid file.
struct ValidatedFile {
    manifests: Vec<Manifest>,
    needs_ledger: bool,
}

impl FileSource {
    /// Applies the file at `path`, or returns the reason why it is invalid.
    pub async fn open(
        path: PathBuf,
        checkpoint_path: Option<PathBuf>,
        applier: Applier,
    ) -> anyhow::Result<Self> {
        let checkpoint_path = checkpoint_path.unwrap_or_else(|| path.with_added_extension("state"));
        let mut source = Self {
            checkpoint_file: CheckpointFile::new(checkpoint_path),
            loaded_version: read_file_version(&path),
            applied_manifests: Vec::new(),
            path,
            applier,
        };
        source.load_file().await?;
        Ok(source)
    }

    /// Applies each change to the file, and saves the ledger checkpoints. It never returns.
    pub async fn watch_file(mut self) {
        let mut previous_version = self.loaded_version;
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            self.checkpoint_file.update_checkpoints(self.applier.get_checkpoints()).await;
            let version = read_file_version(&self.path);
            // A file that is still being written could parse, and lack half of its rules. So it must
            // be the same at two consecutive polls.
            if version == previous_version && version != self.loaded_version {
                self.loaded_version = version;
                if let Err(error) = self.load_file().await {
                    METRICS.rejected_policies.inc();
                    tracing::error!(
                        error = format!("{error:#}"),
                        "rejected the policy file; keeping the previous policy"
                    );
                }
            }
            previous_version = version;
        }
    }

    async fn load_file(&mut self) -> anyhow::Result<()> {
        let file_name = self.path.display().to_string();
        let content = read_file(&self.path).await.with_context(|| file_name.clone())?;
        // `generate > file` leaves an empty file while it runs, or when it fails.
        if content.is_empty() && !self.applied_manifests.is_empty() {
            anyhow::bail!("{file_name}: the file is empty; to remove every resource, write ---");
        }

        let previous_manifests = self.applied_manifests.clone();
        let task =
            tokio::task::spawn_blocking(move || validate_file(&content, &previous_manifests));
        let ValidatedFile { manifests, needs_ledger } =
            task.await?.with_context(|| file_name.clone())?;
        if needs_ledger {
            self.checkpoint_file.load_checkpoints().await?;
        }
        let mut resources: Vec<_> = manifests.iter().cloned().map(to_resource_config).collect();
        for resource in &mut resources {
            resource.checkpoints = self.checkpoint_file.get_checkpoints(resource);
        }
        self.applier.apply_snapshot(Snapshot { resources, ..Snapshot::default() }).await;
        tracing::info!(file = file_name, resources = manifests.len(), "applied the policy file");
        self.applied_manifests = manifests;
        Ok(())
    }
}

fn read_file_version(path: &Path) -> Option<FileVersion> {
    let metadata = std::fs::metadata(path).ok()?;
    Some(FileVersion {
        inode: metadata.ino(),
        size: metadata.size(),
        change_seconds: metadata.ctime(),
        change_nanoseconds: metadata.ctime_nsec(),
    })
}

/// Reads at most one byte more than [`MAX_FILE_BYTES`], so that the parser can reject a larger file.
async fn read_file(path: &Path) -> std::io::Result<Vec<u8>> {
    let file = tokio::fs::File::open(path).await?;
    let mut content = Vec::new();
    file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut content).await?;
    Ok(content)
}

/// Parses `content`, and checks that its resources may replace `previous_manifests`.
fn validate_file(
    content: &[u8],
    previous_manifests: &[Manifest],
) -> Result<ValidatedFile, ManifestError> {
    let manifests = parse_manifests(content)?;
    let mut releases = manifests.iter().filter(|manifest| manifest.kind == Kind::CanaryRelease);
    if let Some(second_release) = releases.nth(1) {
        let error = ValidationError::new("kind", "a sidecar can run only one CanaryRelease");
        return Err(second_release.to_error(error));
    }
    let mut keys = HashSet::new();
    if let Some(duplicate) =
        manifests.iter().find(|manifest| !keys.insert((manifest.kind, &manifest.name)))
    {
        let reason = "is used twice; the API identifies a resource by its name alone";
        return Err(duplicate.to_error(ValidationError::new("metadata.name", reason)));
    }
    let mut needs_ledger = false;
    for manifest in &manifests {
        let policy = validate_manifest(manifest, previous_manifests)
            .map_err(|error| manifest.to_error(error))?;
        needs_ledger |= is_ledger_required(&policy);
    }
    Ok(ValidatedFile { manifests, needs_ledger })
}

fn validate_manifest(
    manifest: &Manifest,
    previous_manifests: &[Manifest],
) -> Result<Policy, ValidationError> {
    let Manifest { kind, name, spec, secrets, .. } = manifest;
    let policy = Policy::compile(*kind, spec)?;
    policy.check_redis_configured(&Defaults::default(), false)?;
    match &policy {
        Policy::Limit(limit_policy) => {
            if limit_policy.has_global_rules() && limit_policy.redis.is_none() {
                tracing::warn!(
                    name,
                    "spec.redis is not set, so Global rules count in this process alone"
                );
            }
        }
        Policy::Lock(_) => {
            let previous = previous_manifests
                .iter()
                .find(|previous| previous.kind == *kind && previous.name == *name);
            if let Some(previous) = previous {
                validate_update(*kind, &previous.spec, spec)?;
            }
        }
        Policy::Routing(_) => {}
    }
    secrets.check_references(spec)?;
    Ok(policy)
}

fn is_ledger_required(policy: &Policy) -> bool {
    match policy {
        Policy::Limit(policy) => policy.has_stock_rules(),
        Policy::Lock(policy) => policy.routes.iter().any(|route| route.idempotency.is_some()),
        Policy::Routing(_) => false,
    }
}

fn to_resource_config(manifest: Manifest) -> ResourceConfig {
    let Manifest { kind, namespace, name, spec, secrets, .. } = manifest;
    let kind_config = match kind {
        Kind::RateLimit => KindConfig::RateLimit(RateLimitConfig { ready_pods: 1 }),
        Kind::DistributedLock | Kind::CanaryRelease => KindConfig::from_kind(kind),
    };
    ResourceConfig {
        namespace,
        name,
        revision: Revision::default(),
        spec,
        secrets,
        checkpoints: LedgerCheckpoints::new(),
        kind_config,
    }
}
