//! Reads an operator's settings from the arguments in its Deployment.

use k8s_openapi::api::apps::v1::Deployment;

/// Returns every value that the chart passed to `operator` as `flag=value`.
pub fn get_flag_values(operator: &Deployment, flag: &str) -> Vec<String> {
    let pod_specs = operator.spec.iter().filter_map(|spec| spec.template.spec.as_ref());
    pod_specs
        .flat_map(|pod_spec| &pod_spec.containers)
        .flat_map(|container| container.args.iter().flatten())
        .filter_map(|argument| argument.strip_prefix(flag)?.strip_prefix('='))
        .map(str::to_owned)
        .collect()
}

pub fn is_watching_namespace(operator: &Deployment, namespace: &str) -> bool {
    let watched_namespaces = get_flag_values(operator, "--watch-namespace");
    watched_namespaces.is_empty() || watched_namespaces.iter().any(|name| name == namespace)
}
