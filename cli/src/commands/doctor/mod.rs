//! `sluice doctor`: reads the cluster, and prints each problem with its fix.

mod conditions;
mod diagnose;
mod finding;
mod pods;
mod services;

use std::process::ExitCode;

use diagnose::{ClusterSnapshot, diagnose_cluster};
use finding::{Finding, Severity};

use super::{CommandError, GlobalArgs};
use crate::cluster::NamespaceScopeArgs;

pub(super) async fn run_doctor(
    globals: &GlobalArgs,
    scope_args: &NamespaceScopeArgs,
) -> Result<ExitCode, CommandError> {
    let scope = scope_args.create_scoped_client(&globals.cluster).await?;
    let resources = scope.list_resources().await?;
    let operators = scope.list_operators().await;
    let (pods, services, deployments) =
        tokio::try_join!(scope.list_objects(), scope.list_objects(), scope.list_objects())?;
    let snapshot = ClusterSnapshot { resources, pods, services, deployments, operators };

    let findings = diagnose_cluster(&snapshot);
    globals.output.print_value(&findings, || render_findings(&findings, &snapshot))?;
    let has_problem = findings.iter().any(|finding| finding.severity == Severity::Problem);
    Ok(if has_problem { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn render_findings(findings: &[Finding], snapshot: &ClusterSnapshot) -> String {
    if !findings.is_empty() {
        findings.iter().map(Finding::to_string).collect()
    } else if snapshot.resources.is_empty() && snapshot.pods.is_empty() {
        "there is no pod or resource to check; verify the namespace\n".to_owned()
    } else {
        "no problem was found\n".to_owned()
    }
}
