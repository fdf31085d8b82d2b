//! `sluice canary`: watches and controls a canary release.

mod command;
mod error;
mod wait;
mod watch;

use std::time::Duration;

use clap::Subcommand;
use command::send_command;
pub use error::CanaryError;
use k8s_openapi::api::apps::v1::Deployment;
use kube::{Client, ResourceExt};
use sluice_crds::{CanaryRelease, ReleaseCommand};

use super::{CommandError, GlobalArgs};
use crate::cluster::get_object;

/// The interval between reads of a release. Unlike a watch, polling survives a restart of the API
/// server and needs only the `get` permission.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Subcommand)]
pub(super) enum CanaryCommand {
    /// Show a release's steps, pods and analysis, and update them as they change.
    Watch {
        /// The name of a CanaryRelease.
        name: String,
        /// Print the current state and exit.
        #[arg(long)]
        once: bool,
    },
    /// Wait until the Deployment's template is fully rolled out. The command fails if the template is rejected or replaced.
    Wait {
        /// The name of a CanaryRelease.
        name: String,
        /// The maximum time to wait, such as 30m. By default there is no timeout.
        #[arg(long)]
        timeout: Option<sluice_crds::Duration>,
    },
    /// End the current step. After the last step, the new version is rolled out.
    Promote {
        /// The name of a CanaryRelease.
        name: String,
    },
    /// Route all traffic back to the stable version, and remove the canary.
    Abort {
        /// The name of a CanaryRelease.
        name: String,
    },
    /// Restart an aborted release from its first step.
    Retry {
        /// The name of a CanaryRelease.
        name: String,
    },
}

pub(super) async fn run_canary_command(
    globals: &GlobalArgs,
    command: CanaryCommand,
) -> Result<(), CommandError> {
    let client = &globals.cluster.create_client().await?;
    match command {
        CanaryCommand::Watch { name, once } => {
            watch::watch_release(client, &name, globals.output, once).await
        }
        CanaryCommand::Wait { name, timeout } => {
            wait::wait_for_release(client, &name, timeout).await
        }
        CanaryCommand::Promote { name } => {
            send_command(client, &name, ReleaseCommand::Promote).await
        }
        CanaryCommand::Abort { name } => send_command(client, &name, ReleaseCommand::Abort).await,
        CanaryCommand::Retry { name } => send_command(client, &name, ReleaseCommand::Retry).await,
    }
}

async fn get_target_deployment(
    client: &Client,
    release: &CanaryRelease,
) -> Result<Deployment, CommandError> {
    let Some(target) = &release.spec.target_ref else {
        return Err(CanaryError::MissingTargetRef { name: release.name_any() }.into());
    };
    Ok(get_object(client, &target.name).await?)
}
