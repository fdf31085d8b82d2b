//! `sluice lock`: runs a command under a lock, lists lock holders, and revokes leases.

mod child_process;
mod holders;
mod run;

use std::io;
use std::process::ExitCode;

use clap::Subcommand;
use sluice_protocol::api::{KeyParam, RevokeRequest};

use super::{CommandError, GlobalArgs};
use crate::api_client::SidecarTargetArgs;

#[derive(Subcommand)]
pub(super) enum LockCommand {
    /// Run a command under a lock from inside a pod, and terminate the command if the lock is lost.
    ///
    /// The exit status is that of the command, 75 if the lock is busy, or 76 if the lock was lost.
    Run(run::LockRunArgs),
    /// List the held locks and the pods that hold them.
    List {
        /// The name of a DistributedLock. By default, the locks of all resources are listed.
        resource: Option<String>,
        #[command(flatten)]
        target: SidecarTargetArgs,
    },
    /// Revoke the lease on a lock, and wait until the lock is free.
    ///
    /// The lease is no longer renewed and expires at its deadline, so the next holder never overlaps the current one.
    Release {
        /// The name of a DistributedLock.
        resource: String,
        /// The parts of the lock's key.
        #[arg(required_unless_present = "token")]
        key: Vec<String>,
        /// The fencing token of the lease, as shown by `sluice lock list`.
        #[arg(long)]
        token: Option<u64>,
        #[command(flatten)]
        target: SidecarTargetArgs,
    },
}

/// The reason that a lock command failed.
#[derive(Debug, thiserror::Error)]
pub enum LockCommandError {
    #[error("the list may be incomplete: {}", sidecar_errors.join("; "))]
    IncompleteList { sidecar_errors: Vec<String> },
    #[error("the lock may still be held by a pod that could not be queried: {}", sidecar_errors.join("; "))]
    IncompleteRevocation { sidecar_errors: Vec<String> },
    #[error("no running pod holds the lock; the lease of a terminated pod expires by itself")]
    NotHeld,
    #[error("the sidecar's response stream did not start with a lease")]
    MissingLease,
    #[error("cannot install a signal handler: {0}")]
    InstallSignalHandler(io::Error),
    #[error("cannot wait for the command: {0}")]
    WaitForChild(io::Error),
}

pub(super) async fn run_lock_command(
    globals: &GlobalArgs,
    command: LockCommand,
) -> Result<ExitCode, CommandError> {
    match command {
        LockCommand::Run(arguments) => return run::run_under_lock(&arguments).await,
        LockCommand::List { resource, target } => {
            holders::list_holders(globals, &target, resource.as_deref()).await?;
        }
        LockCommand::Release { resource, key, token, target } => {
            let key = if key.is_empty() { None } else { Some(KeyParam::Parts(key)) };
            let request = RevokeRequest { key, token };
            holders::revoke_leases(globals, &target, &resource, &request).await?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
