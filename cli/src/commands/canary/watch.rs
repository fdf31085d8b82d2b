//! `sluice canary watch`. On a terminal it redraws the screen, and otherwise it prints each new state.

use std::cmp::Ordering;
use std::io::IsTerminal;

use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use sluice_analysis::RequestCounts;
use sluice_crds::constants::CANARY_LABEL;
use sluice_crds::{AnalysisStatus, Approval, CanaryRelease, CanaryReleaseStatus, Phase, Step};

use super::{POLL_INTERVAL, get_target_deployment};
use crate::cluster::{ClusterError, get_object};
use crate::commands::CommandError;
use crate::commands::status::format_condition_messages;
use crate::output::{OutputFormat, print_raw, print_text, render_table};

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

pub(super) async fn watch_release(
    client: &Client,
    name: &str,
    format: OutputFormat,
    is_one_shot: bool,
) -> Result<(), CommandError> {
    let is_interactive = std::io::stdout().is_terminal() && !is_one_shot;
    let mut last_output = None;
    loop {
        let output = match render_current_state(client, name, format).await {
            Err(error) if last_output.is_some() && error.is_transient() => {
                format!("retrying: {error}\n")
            }
            result => result?,
        };
        if last_output.as_ref() != Some(&output) {
            let separator = match format {
                OutputFormat::Text if is_interactive => CLEAR_SCREEN,
                _ if last_output.is_none() => "",
                OutputFormat::Yaml => "---\n",
                OutputFormat::Text | OutputFormat::Json => "\n",
            };
            print_raw(separator)?;
            print_text(&output)?;
            last_output = Some(output);
        }
        if is_one_shot {
            return Ok(());
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

async fn render_current_state(
    client: &Client,
    name: &str,
    format: OutputFormat,
) -> Result<String, CommandError> {
    let release: CanaryRelease = get_object(client, name).await?;
    if let Some(serialized_status) = format.serialize_value(&release.status) {
        return Ok(serialized_status);
    }
    let deployment = get_target_deployment(client, &release).await?;
    let selector =
        deployment.spec.unwrap_or_default().selector.try_into().map_err(ClusterError::from)?;
    let pods = Api::<Pod>::default_namespaced(client.clone())
        .list(&ListParams::default().labels_from(&selector))
        .await
        .map_err(ClusterError::from)?;
    Ok(render_release(&release, &pods.items))
}

fn render_release(release: &CanaryRelease, pods: &[Pod]) -> String {
    let status = release.status.clone().unwrap_or_default();
    let steps = release.spec.steps.iter().enumerate();
    let step_rows = steps.map(|(index, step)| build_step_row(index, step, &status));
    let mut sections = vec![
        render_summary(&release.name_any(), &status),
        render_table(["STEP", "WEIGHT", "ENDS AFTER", ""], step_rows),
        render_table(["POD", "OF", "STATE", "RESTARTS", "IMAGE"], pods.iter().map(build_pod_row)),
    ];
    if let Some(analysis) = &status.analysis {
        sections.push(render_analysis(analysis));
    }
    sections.join("\n")
}

fn render_summary(name: &str, status: &CanaryReleaseStatus) -> String {
    let mut lines = vec![format!("{name}: {:?}, {}% to the canary", status.phase, status.weight)];
    if !status.message.is_empty() {
        lines.push(status.message.clone());
    }
    lines.extend(format_condition_messages(&status.common));
    lines.join("\n") + "\n"
}

fn build_step_row(index: usize, step: &Step, status: &CanaryReleaseStatus) -> [String; 4] {
    let mut end_conditions = Vec::new();
    if let Some(duration) = step.duration {
        end_conditions.push(duration.to_string());
    }
    if step.approval == Approval::Manual {
        end_conditions.push("approval".to_owned());
    }
    let current_index = status
        .release
        .as_ref()
        .map(|release| release.step.saturating_add(release.is_promoted.into()));
    let state = match current_index.map(|current_index| index.cmp(&current_index)) {
        Some(Ordering::Less) => "done",
        Some(Ordering::Equal) if status.phase == Phase::Aborted => "aborted",
        Some(Ordering::Equal) => "now",
        Some(Ordering::Greater) | None => "",
    };
    let step_number = index + 1;
    [step_number.to_string(), format!("{}%", step.weight), end_conditions.join(", "), state.into()]
}

fn build_pod_row(pod: &Pod) -> [String; 5] {
    let status = pod.status.clone().unwrap_or_default();
    let containers = status.container_statuses.unwrap_or_default();
    let mut conditions = status.conditions.iter().flatten();
    let state = if pod.metadata.deletion_timestamp.is_some() {
        "Terminating".to_owned()
    } else if conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True") {
        "Ready".to_owned()
    } else {
        let waiting_reason =
            containers.iter().find_map(|container| container.state.clone()?.waiting?.reason);
        waiting_reason.unwrap_or_else(|| "NotReady".to_owned())
    };
    let owner = if pod.labels().contains_key(CANARY_LABEL) { "canary" } else { "Deployment" };
    let restart_count: i32 = containers.iter().map(|container| container.restart_count).sum();
    let image = pod.spec.as_ref().and_then(|spec| spec.containers.first()?.image.clone());
    [pod.name_any(), owner.to_owned(), state, restart_count.to_string(), image.unwrap_or_default()]
}

fn render_analysis(analysis: &AnalysisStatus) -> String {
    let rows =
        [build_counts_row("stable", analysis.stable), build_counts_row("canary", analysis.canary)];
    let table = render_table(["VERSION", "REQUESTS", "ERRORS", "SLOW", "MEAN"], rows);
    let step_number = analysis.step.saturating_add(1);
    let conclusion = format!("step {step_number}: {:?} {}", analysis.conclusion, analysis.reason);
    format!("{table}{}\n", conclusion.trim_end())
}

fn build_counts_row(version: &str, counts: RequestCounts) -> [String; 5] {
    [
        version.to_owned(),
        counts.request_count.to_string(),
        counts.error_count.to_string(),
        format!("{} of {}", counts.slow_count, counts.timed_count),
        counts.get_mean_latency().map_or_default(|latency| format!("{latency:.1?}")),
    ]
}
