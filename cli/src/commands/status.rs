//! `sluice status`: lists the resources and their health.

use kube::ResourceExt;
use serde::Serialize;
use serde_json::Value;
use sluice_crds::{CommonStatus, Kind};
use sluice_protocol::condition::{DEGRADED, READY};

use super::{CommandError, GlobalArgs};
use crate::cluster::{NamespaceScopeArgs, SluiceResource};
use crate::output::render_table;

/// The summary of one resource.
#[derive(Serialize)]
struct StatusRow {
    namespace: String,
    kind: Kind,
    name: String,
    #[serde(rename = "ready")]
    is_ready: bool,
    #[serde(rename = "degraded")]
    is_degraded: bool,
    pods: String,
    /// The main fact for the resource's kind: its mode, its available nodes, or its phase and weight.
    state: String,
    message: String,
}

pub(super) async fn print_status(
    globals: &GlobalArgs,
    scope_args: &NamespaceScopeArgs,
) -> Result<(), CommandError> {
    let scope = scope_args.create_scoped_client(&globals.cluster).await?;
    let mut rows: Vec<_> = scope.list_resources().await?.iter().map(StatusRow::new).collect();
    rows.sort_by(|left, right| left.namespace.cmp(&right.namespace));
    globals.output.print_value(&rows, || {
        if rows.is_empty() {
            let namespace = scope.namespace.as_deref().unwrap_or("any namespace");
            return format!("no Sluice resources in {namespace}\n");
        }
        render_table(
            ["NAMESPACE", "KIND", "NAME", "HEALTH", "PODS", "STATE", "MESSAGE"],
            rows.iter().map(StatusRow::to_cells),
        )
    })?;
    Ok(())
}

impl StatusRow {
    fn new(resource: &SluiceResource) -> Self {
        let status = resource.get_current_status();
        let is_condition_true = |condition_type: &str| {
            let mut conditions = status.iter().flat_map(|status| &status.conditions);
            conditions
                .any(|condition| condition.type_ == condition_type && condition.status == "True")
        };
        Self {
            namespace: resource.object.namespace().unwrap_or_default(),
            kind: resource.kind,
            name: resource.object.name_any(),
            is_ready: is_condition_true(READY),
            is_degraded: is_condition_true(DEGRADED),
            pods: resource.status()["pods"].as_str().unwrap_or_default().to_owned(),
            state: format_state(resource),
            message: format_message(resource, status.as_ref()),
        }
    }

    fn to_cells(&self) -> [String; 7] {
        let health = match (self.is_ready, self.is_degraded) {
            (false, _) => "NotReady",
            (true, true) => "Degraded",
            (true, false) => "Ready",
        };
        let kind = self.kind.as_str();
        [&self.namespace, kind, &self.name, health, &self.pods, &self.state, &self.message]
            .map(str::to_owned)
    }
}

fn format_state(resource: &SluiceResource) -> String {
    let format_field = |value: &Value| value.as_str().unwrap_or("?").to_owned();
    let status = resource.status();
    match resource.kind {
        Kind::RateLimit => format_field(&resource.spec()["mode"]),
        Kind::DistributedLock => format!("{} nodes", format_field(&status["voting"])),
        Kind::CanaryRelease => {
            let weight = status["weight"].as_f64().unwrap_or(0.0);
            format!("{} {weight}%", format_field(&status["phase"]))
        }
    }
}

fn format_message(resource: &SluiceResource, current_status: Option<&CommonStatus>) -> String {
    let mut messages = match current_status {
        Some(status) => format_condition_messages(status),
        None => vec!["the operator has not observed this generation".to_owned()],
    };
    messages.dedup();
    if let Some(message) = resource.status()["message"].as_str()
        && !message.is_empty()
    {
        messages.push(message.to_owned());
    }
    messages.join("; ")
}

/// Returns `reason: message` for each condition that has a message.
pub(super) fn format_condition_messages(status: &CommonStatus) -> Vec<String> {
    let conditions = status.conditions.iter().filter(|condition| !condition.message.is_empty());
    conditions.map(|condition| format!("{}: {}", condition.reason, condition.message)).collect()
}
