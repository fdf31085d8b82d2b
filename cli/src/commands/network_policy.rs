//! `sluice networkpolicy`: prints the NetworkPolicies that sidecars need.
//!
//! A policy isolates the pods that it selects, so one that allowed only Sluice's ports would block
//! all other traffic in a namespace without policies. Each generated policy therefore supplements
//! one of the user's: it selects only pods that the user's policy already isolates, in the same
//! directions, and so can only allow more traffic.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::core::{Selector, SelectorExt};
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};
use sluice_crds::constants::{ADMIN_PORT, INJECT_LABEL, PEER_PORT, STREAM_PORT};
use sluice_protocol::pod_config::{Capture, PodConfig};

use super::{CommandError, GlobalArgs};
use crate::cluster::{ClusterError, ScopedClient};
use crate::output::{print_text, serialize_yaml};

const MANAGED_BY_LABEL: &str = "app.kubernetes.io/managed-by";
const MANAGER_NAME: &str = "sluice";
const DEFAULT_OPERATOR_NAMESPACE: &str = "sluice-system";
const REDIS_PORT: u16 = 6379;
const DNS_PORT: u16 = 53;

/// For each inbound port of a sidecar, the app ports that it replaces in any of the selected pods.
type PortMapping = BTreeMap<u16, BTreeSet<u16>>;

pub(super) async fn print_network_policies(globals: &GlobalArgs) -> Result<(), CommandError> {
    let scope = globals.cluster.create_scoped_client().await?;
    let (mut user_policies, pods) =
        tokio::try_join!(scope.list_objects::<NetworkPolicy>(), scope.list_objects::<Pod>())?;
    user_policies.retain(|policy| {
        policy.labels().get(MANAGED_BY_LABEL).is_none_or(|manager| manager != MANAGER_NAME)
    });
    if user_policies.is_empty() {
        eprintln!("this namespace has no NetworkPolicy, so sidecars need none");
        return Ok(());
    }
    let operator_namespace = find_operator_namespace(&scope, &pods).await;
    let operator_namespace = operator_namespace.as_deref().unwrap_or(DEFAULT_OPERATOR_NAMESPACE);

    let mut policies = Vec::new();
    for user_policy in &user_policies {
        let name = user_policy.name_any();
        let port_mapping = build_port_mapping(user_policy, &pods)?;
        warn_of_shared_ports(&name, &port_mapping);
        // The owner reference deletes the policy with the user's. Left alone, it would isolate the pods.
        let metadata = json!({
            "name": format!("sluice-for-{name}"),
            "namespace": scope.namespace,
            "labels": { MANAGED_BY_LABEL: MANAGER_NAME },
            "ownerReferences": [user_policy.owner_ref(&())],
        });
        let user_spec = json!(user_policy.spec);
        policies.push(json!({
            "apiVersion": "networking.k8s.io/v1",
            "kind": "NetworkPolicy",
            "metadata": metadata,
            "spec": build_supplementary_spec(&user_spec, operator_namespace, &port_mapping),
        }));
    }
    eprintln!(
        "also allow egress to every Redis, jwksURL and Prometheus that your resources name, and to the renumbered ports of the pods that these pods call"
    );
    let list = json!({ "apiVersion": "v1", "kind": "List", "items": policies });
    print_text(&globals.output.serialize_value(&list).unwrap_or_else(|| serialize_yaml(&list)))?;
    Ok(())
}

async fn find_operator_namespace(scope: &ScopedClient, pods: &[Pod]) -> Option<String> {
    // A sidecar addresses its operator's Service as NAME.NAMESPACE.svc.
    for pod_config in pods.iter().filter_map(PodConfig::from_pod) {
        if let Some(namespace) = pod_config.operator.host.split('.').nth(1) {
            return Some(namespace.to_owned());
        }
    }
    scope.list_operators().await?.first()?.namespace()
}

/// Collects the renumbered ports of the pods that `policy` selects.
fn build_port_mapping(policy: &NetworkPolicy, pods: &[Pod]) -> Result<PortMapping, ClusterError> {
    let label_selector = policy.spec.as_ref().map_or_default(|spec| spec.pod_selector.clone());
    let selector = Selector::try_from(label_selector.unwrap_or_default())?;
    let renumbered_ports = pods
        .iter()
        .filter(|pod| selector.matches(pod.labels()))
        .filter_map(PodConfig::from_pod)
        .filter(|pod_config| pod_config.capture == Capture::Renumber)
        .flat_map(|pod_config| pod_config.ports);
    let mut port_mapping = PortMapping::new();
    for port in renumbered_ports {
        port_mapping.entry(port.inbound_port).or_default().insert(port.app_port);
    }
    Ok(port_mapping)
}

fn warn_of_shared_ports(policy_name: &str, port_mapping: &PortMapping) {
    for (inbound_port, app_ports) in port_mapping {
        if app_ports.len() > 1 {
            eprintln!(
                "{policy_name}: port {inbound_port} maps to the app ports {app_ports:?} in different pods, and is allowed only by rules that allow all of them; split the policy by workload"
            );
        }
    }
}

/// Builds the spec that allows the sidecars' traffic for the pods that `user_spec` isolates.
fn build_supplementary_spec(
    user_spec: &Value,
    operator_namespace: &str,
    port_mapping: &PortMapping,
) -> Value {
    let policy_types = &user_spec["policyTypes"];
    let has_policy_type = |policy_type: &str| {
        policy_types.as_array().is_some_and(|types| types.contains(&policy_type.into()))
    };
    let mut spec = json!({ "podSelector": user_spec["podSelector"], "policyTypes": policy_types });
    spec["podSelector"]["matchLabels"][INJECT_LABEL] = "true".into();
    if has_policy_type("Ingress") {
        spec["ingress"] = build_ingress_rules(user_spec, port_mapping).into();
    }
    if has_policy_type("Egress") {
        spec["egress"] = build_egress_rules(operator_namespace);
    }
    spec
}

fn build_ingress_rules(user_spec: &Value, port_mapping: &PortMapping) -> Vec<Value> {
    let mut rules = vec![
        json!({ "from": [select_sidecar_pods()], "ports": build_ports(&[PEER_PORT]) }),
        json!({ "from": [select_namespace("monitoring")], "ports": build_ports(&[ADMIN_PORT]) }),
    ];
    // A client that may reach an app port must be able to reach the inbound port that replaces it.
    for user_rule in user_spec["ingress"].as_array().into_iter().flatten() {
        let inbound_ports: Vec<_> = port_mapping
            .iter()
            .filter(|(_, app_ports)| app_ports.iter().all(|&port| is_port_allowed(user_rule, port)))
            .map(|(&inbound_port, _)| inbound_port)
            .collect();
        if !inbound_ports.is_empty() {
            let mut rule = user_rule.clone();
            rule["ports"] = build_ports(&inbound_ports);
            rules.push(rule);
        }
    }
    rules
}

fn build_egress_rules(operator_namespace: &str) -> Value {
    let mut chart_pods = select_namespace(operator_namespace);
    chart_pods["podSelector"] = json!({ "matchLabels": { "app.kubernetes.io/name": "sluice" } });
    let dns_ports = json!([{ "port": DNS_PORT, "protocol": "UDP" }, { "port": DNS_PORT }]);
    json!([
        { "to": [select_sidecar_pods()], "ports": build_ports(&[PEER_PORT]) },
        { "to": [chart_pods], "ports": build_ports(&[STREAM_PORT, REDIS_PORT]) },
        { "to": [select_namespace("kube-system")], "ports": dns_ports },
    ])
}

fn select_sidecar_pods() -> Value {
    json!({ "podSelector": { "matchLabels": { INJECT_LABEL: "true" } } })
}

fn select_namespace(name: &str) -> Value {
    json!({ "namespaceSelector": { "matchLabels": { "kubernetes.io/metadata.name": name } } })
}

fn build_ports(port_numbers: &[u16]) -> Value {
    port_numbers.iter().map(|port| json!({ "port": port })).collect()
}

/// Returns whether `rule` allows the TCP port `port_number` by its number.
fn is_port_allowed(rule: &Value, port_number: u16) -> bool {
    rule["ports"].as_array().into_iter().flatten().any(|port| {
        let Some(first_port) = port["port"].as_u64() else { return false };
        let last_port = port["endPort"].as_u64().unwrap_or(first_port);
        let is_tcp = port["protocol"].as_str().is_none_or(|protocol| protocol == "TCP");
        is_tcp && (first_port..=last_port).contains(&port_number.into())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_supplementary_policy_isolates_no_more_pods_and_allows_a_renumbered_port() {
        let from = json!([{ "ipBlock": { "cidr": "10.0.0.0/8" } }]);
        let user_spec = json!({
            "podSelector": { "matchLabels": { "app": "shop" } },
            "policyTypes": ["Ingress"],
            "ingress": [{ "from": from, "ports": [{ "port": 8080 }] }, { "ports": [{ "port": 22 }] }],
        });
        let port_mapping = [(7590, [8080].into())].into();
        let spec = build_supplementary_spec(&user_spec, "operators", &port_mapping);
        assert_eq!(
            spec["podSelector"],
            json!({ "matchLabels": { "app": "shop", "sluice.dev/inject": "true" } })
        );
        assert_eq!(spec["policyTypes"], user_spec["policyTypes"]);
        assert_eq!(spec["egress"], Value::Null);
        assert_eq!(
            spec["ingress"].as_array().unwrap()[2..],
            [json!({ "from": from, "ports": [{ "port": 7590 }] })]
        );
    }

    #[test]
    fn a_port_that_maps_to_two_app_ports_is_allowed_only_by_rules_that_allow_both() {
        let from = json!([{ "ipBlock": { "cidr": "10.0.0.0/8" } }]);
        let user_spec = json!({
            "podSelector": {},
            "policyTypes": ["Ingress"],
            "ingress": [
                { "ports": [{ "port": 8080 }] },
                { "from": from, "ports": [{ "port": 8000, "endPort": 9100 }] },
            ],
        });
        let port_mapping = [(7590, [8080, 9090].into())].into();
        let spec = build_supplementary_spec(&user_spec, "operators", &port_mapping);
        assert_eq!(
            spec["ingress"].as_array().unwrap()[2..],
            [json!({ "from": from, "ports": [{ "port": 7590 }] })]
        );
    }
}
