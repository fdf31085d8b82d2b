//! The file that stores ledger checkpoints when there is no cluster. Several sidecars may share one.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::Context;
use sluice_crds::LedgerCheckpoints;
use sluice_protocol::stream::ResourceConfig;

/// The content of the file. The keys are `kind/namespace/name`.
type CheckpointsByResource = BTreeMap<String, LedgerCheckpoints>;

/// The checkpoints in memory, and the file to which they are saved.
pub(super) struct CheckpointFile {
    path: PathBuf,
    checkpoints: CheckpointsByResource,
    has_unsaved_changes: bool,
    /// Whether the last save failed. Only the first of consecutive failures is logged.
    is_failing: bool,
}

impl CheckpointFile {
    /// Creates the handle, with no I/O.
    pub(super) fn new(path: PathBuf) -> Self {
        Self { path, checkpoints: BTreeMap::new(), has_unsaved_changes: false, is_failing: false }
    }

    /// Reads the file, and verifies that it can be written.
    pub(super) async fn load_checkpoints(&mut self) -> anyhow::Result<()> {
        self.sync_with_file().await.with_context(|| {
            format!(
                "cannot use the state file {}, which Stock rules and once routes need; set its path \
                 with --state",
                self.path.display()
            )
        })
    }

    pub(super) fn get_checkpoints(&self, resource: &ResourceConfig) -> LedgerCheckpoints {
        self.checkpoints.get(&format_resource_key(resource)).cloned().unwrap_or_default()
    }

    /// Merges `latest` into the known checkpoints, and saves them if any has advanced.
    pub(super) async fn update_checkpoints(
        &mut self,
        latest: Vec<(&ResourceConfig, LedgerCheckpoints)>,
    ) {
        for (resource, checkpoints) in latest {
            if checkpoints.is_empty() {
                continue;
            }
            let previous = self.get_checkpoints(resource);
            merge_checkpoints(&mut self.checkpoints, format_resource_key(resource), &checkpoints);
            self.has_unsaved_changes |= previous != self.get_checkpoints(resource);
        }
        if !self.has_unsaved_changes {
            return;
        }
        let result = self.sync_with_file().await;
        if let Err(error) = &result
            && !self.is_failing
        {
            tracing::error!(file = %self.path.display(), %error, "cannot save the ledger checkpoints");
        }
        self.has_unsaved_changes = result.is_err();
        self.is_failing = result.is_err();
    }

    async fn sync_with_file(&mut self) -> anyhow::Result<()> {
        let path = self.path.clone();
        let checkpoints = self.checkpoints.clone();
        self.checkpoints =
            tokio::task::spawn_blocking(move || merge_into_file(&path, checkpoints)).await??;
        Ok(())
    }
}

fn merge_checkpoints(
    target: &mut CheckpointsByResource,
    resource_key: String,
    checkpoints: &LedgerCheckpoints,
) {
    let merged = target.entry(resource_key).or_default();
    for (partition_name, checkpoint) in checkpoints {
        checkpoint.merge_into(partition_name, merged);
    }
}

/// Merges `checkpoints` with the file at `path`, replaces the file atomically, and returns its content.
fn merge_into_file(
    path: &Path,
    mut checkpoints: CheckpointsByResource,
) -> anyhow::Result<CheckpointsByResource> {
    // The file itself is replaced, so sidecars lock its directory instead.
    let absolute_path = std::path::absolute(path)?;
    let directory = File::open(absolute_path.parent().context("the path has no file name")?)?;
    directory.lock()?;
    let stored: CheckpointsByResource = match std::fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => BTreeMap::new(),
        read_result => serde_json::from_slice(&read_result?)?,
    };
    for (resource_key, stored_checkpoints) in stored {
        merge_checkpoints(&mut checkpoints, resource_key, &stored_checkpoints);
    }
    let temporary_path = path.with_added_extension("new");
    std::fs::write(&temporary_path, serde_json::to_vec(&checkpoints)?)?;
    File::open(&temporary_path)?.sync_all()?;
    std::fs::rename(temporary_path, path)?;
    directory.sync_all()?;
    Ok(checkpoints)
}

fn format_resource_key(resource: &ResourceConfig) -> String {
    format!("{}/{}/{}", resource.kind(), resource.namespace, resource.name)
}
