//! `sluice before-uninstall`: lists the Deployments that stay paused once the operator is removed.

use k8s_openapi::api::apps::v1::Deployment;
use kube::ResourceExt;

use super::CommandError;
use crate::cluster::{ClusterArgs, ScopedClient};
use crate::output::print_text;

/// Checks each of `namespaces`, or all namespaces if the list is empty.
pub(super) async fn print_paused_deployments(
    cluster: &ClusterArgs,
    namespaces: Vec<String>,
) -> Result<(), CommandError> {
    let client = cluster.create_client().await?;
    if namespaces.is_empty() {
        return check_scope(&ScopedClient { client, namespace: None }).await;
    }
    for namespace in namespaces {
        check_scope(&ScopedClient { client: client.clone(), namespace: Some(namespace) }).await?;
    }
    Ok(())
}

async fn check_scope(scope: &ScopedClient) -> Result<(), CommandError> {
    let resources = match scope.list_resources().await {
        // Deleting a namespace also deletes the Role that grants access to it.
        Err(error) if error.is_forbidden() => {
            eprintln!("not checked: {error}");
            return Ok(());
        }
        result => result?,
    };
    for deployment in scope.list_objects::<Deployment>().await? {
        let is_paused = deployment.spec.as_ref().is_some_and(|spec| spec.paused == Some(true));
        let release = resources.iter().find(|resource| resource.is_release_of(&deployment));
        if is_paused && let Some(release) = release {
            let namespace = deployment.namespace().unwrap_or_default();
            let name = deployment.name_any();
            let release_name = release.format_name();
            print_text(&format!(
                "Deployment {namespace}/{name} is left paused, and its template may not have passed a canary release. \
                 Apply the intended template, then run:\n  \
                 kubectl -n {namespace} delete {release_name}\n  \
                 kubectl -n {namespace} rollout resume deployment/{name}\n"
            ))?;
        }
    }
    Ok(())
}
