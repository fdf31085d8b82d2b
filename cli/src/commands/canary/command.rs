//! `sluice canary promote`, `abort` and `retry`.
//!
//! A command is an annotation that names the release and the step that it was given for, so it can
//! never apply to a later one.

use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::json;
use sluice_crds::{CanaryRelease, CanaryReleaseStatus, Phase, ReleaseCommand, TemplateOutcome};

use super::CanaryError;
use crate::cluster::{ClusterError, get_object};
use crate::commands::CommandError;
use crate::output::print_text;

/// Annotates the `CanaryRelease` called `name` with `command`, and retries on a write conflict.
pub(super) async fn send_command(
    client: &Client,
    name: &str,
    command: ReleaseCommand,
) -> Result<(), CommandError> {
    let api = Api::<CanaryRelease>::default_namespaced(client.clone());
    loop {
        let resource: CanaryRelease = get_object(client, name).await?;
        let status = resource.status.unwrap_or_default();
        validate_command(name, command, &status)?;
        let release =
            status.release.ok_or_else(|| CanaryError::NoActiveRelease { name: name.to_owned() })?;
        let (key, value) = command.to_annotation(&release);
        // The resource version ensures that the operator has not advanced since the status was read.
        let patch = Patch::Merge(json!({ "metadata": {
            "resourceVersion": resource.metadata.resource_version,
            "annotations": { key: value },
        } }));
        match api.patch(name, &PatchParams::default(), &patch).await {
            Ok(_) => {
                let command_name = get_command_name(command);
                let step_number = release.step.saturating_add(1);
                print_text(&format!("{name}: requested {command_name} at step {step_number}\n"))?;
                return Ok(());
            }
            Err(kube::Error::Api(status)) if status.is_conflict() => {}
            Err(error) => return Err(ClusterError::from(error).into()),
        }
    }
}

fn validate_command(
    name: &str,
    command: ReleaseCommand,
    status: &CanaryReleaseStatus,
) -> Result<(), CanaryError> {
    let name = name.to_owned();
    let phase = status.phase;
    if command == ReleaseCommand::Abort && phase == Phase::Promoting && status.ready_stable == 0 {
        return Err(CanaryError::NoStablePods { name });
    }
    if command == ReleaseCommand::Retry
        && phase == Phase::Stable
        && status.outcome == TemplateOutcome::Rejected
    {
        return Err(CanaryError::TemplateReverted { name });
    }
    if !command.is_valid_in(phase) {
        let command_name = get_command_name(command);
        return Err(CanaryError::InvalidPhase { name, command_name, phase });
    }
    Ok(())
}

fn get_command_name(command: ReleaseCommand) -> &'static str {
    match command {
        ReleaseCommand::Promote => "promote",
        ReleaseCommand::Abort => "abort",
        ReleaseCommand::Retry => "retry",
    }
}
