//! The webhook that adds the sidecar to a pod. It reads the pod through its `k8s-openapi` type, but edits
//! its JSON, so that fields unknown to this build survive. Injection is idempotent.
//!
//! The sidecar is an init container that keeps running. It therefore has its policy before the app
//! starts, stops after the app, and does not prevent a Job from completing.

mod annotations;
mod capture;
mod probes;
mod sidecar_overrides;
#[cfg(test)]
mod tests;

use capture::{ContainerPort, select_capture, select_ports};
use k8s_openapi::api::core::v1::{Container, Namespace, Pod, PodSpec};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use sluice_crds::constants::{
    ADMIN_PORT, API_PORT, SIDECAR_CONTAINER, STREAM_PORT, TOKEN_AUDIENCE,
};
use sluice_policy::{ValidationError, decode_value};
use sluice_protocol::pod_config::{
    Capture, OperatorEndpoint, POD_CONFIG_VARIABLE, PodConfig, RUN_DIRECTORY, STATE_DIRECTORY,
    TOKEN_DIRECTORY, find_sidecar_container,
};

use super::AdmissionRequest;
use super::error::Denial;
use crate::args::CaptureMode;
use crate::context::OperatorContext;

const POD_SECURITY_LABEL: &str = "pod-security.kubernetes.io/enforce";
const API_URL_VARIABLE: &str = "SLUICE_URL";
/// The user id in the sidecar's image.
const NON_ROOT_UID: u32 = 65532;
/// How long Services have to stop sending traffic to a terminating pod before its app is signalled.
const PRE_STOP_SECONDS: u64 = 5;
/// Kubernetes's default for `terminationGracePeriodSeconds`.
const DEFAULT_GRACE_PERIOD_SECONDS: u64 = 30;

/// Adds the sidecar to `pod_json`.
pub async fn review_pod(
    context: &OperatorContext,
    request: &AdmissionRequest,
    pod_json: &mut Value,
) -> Result<(), Denial> {
    // The namespace is not cached, because it is often labelled just before its first pod is created.
    let namespace_name = request.namespace.as_deref().ok_or(Denial::MissingNamespace)?;
    let namespace =
        Api::<Namespace>::all(context.client.clone()).get_metadata(namespace_name).await?;
    let security_level = namespace.labels().get(POD_SECURITY_LABEL);
    let injector = SidecarInjector {
        container_template: &context.args.sidecar_container,
        operator: OperatorEndpoint {
            host: context.args.get_service_host(),
            port: STREAM_PORT,
            ca_bundle: context.keys.get_ca_bundle(),
        },
        default_capture_mode: context.args.capture_mode,
        is_privileged_namespace: security_level.is_none_or(|level| level == "privileged"),
        // The uid is random, and known only to the API server and to those who can read the pod.
        kubelet_secret: &request.uid,
    };
    Ok(injector.inject_sidecar(pod_json)?)
}

/// The settings for the injection into one pod.
struct SidecarInjector<'a> {
    /// The image, pull policy and resources from the chart.
    container_template: &'a Value,
    operator: OperatorEndpoint,
    default_capture_mode: CaptureMode,
    /// Whether Pod Security allows `NET_ADMIN` in the pod's namespace.
    is_privileged_namespace: bool,
    kubelet_secret: &'a str,
}

impl SidecarInjector<'_> {
    fn inject_sidecar(&self, pod_json: &mut Value) -> Result<(), ValidationError> {
        let pod: Pod = decode_value(pod_json)?;
        if find_sidecar_container(&pod).is_some() {
            return Ok(());
        }
        let annotations = pod.metadata.annotations.unwrap_or_default();
        let spec = pod.spec.unwrap_or_default();
        if spec.host_network == Some(true) {
            let reason = "must be false: the sidecar needs the pod's own network namespace";
            return Err(ValidationError::new("spec.hostNetwork", reason));
        }
        let mut config = PodConfig {
            operator: self.operator.clone(),
            capture: select_capture(
                &annotations,
                self.default_capture_mode,
                self.is_privileged_namespace,
            )?,
            ports: select_ports(&annotations, &spec)?,
            kubelet_secret: self.kubelet_secret.to_owned(),
            probes: Vec::new(),
        };
        let spec_json = &mut pod_json["spec"];
        adapt_app_containers(&spec, spec_json, &mut config)?;

        let run_as_user = spec.security_context.and_then(|context| context.run_as_user);
        let mut sidecar = self.build_sidecar_container(&config, run_as_user == Some(0));
        let variables =
            sidecar_overrides::apply_overrides(&annotations, &mut sidecar["resources"])?;
        get_or_create_array(&mut sidecar, "env").extend(variables);
        let init_containers = get_or_create_array(spec_json, "initContainers");
        init_containers.insert(0, sidecar);
        if config.capture == Capture::Redirect && !config.ports.is_empty() {
            init_containers.insert(0, self.build_redirect_container(&config));
        }
        get_or_create_array(spec_json, "volumes").extend(build_volumes());
        Ok(())
    }

    fn build_sidecar_container(&self, config: &PodConfig, pod_runs_as_root: bool) -> Value {
        let build_admin_action = |path: &str| json!({ "port": ADMIN_PORT, "path": path });
        let mut container = self.build_container(SIDECAR_CONTAINER, "pod", config);
        let fields = json!({
            "restartPolicy": "Always",
            "ports": [{ "name": "sluice-admin", "containerPort": ADMIN_PORT }],
            "volumeMounts": [
                { "name": "sluice-token", "mountPath": format!("{RUN_DIRECTORY}/{TOKEN_DIRECTORY}"), "readOnly": true },
                { "name": "sluice-state", "mountPath": format!("{RUN_DIRECTORY}/{STATE_DIRECTORY}") },
            ],
            "startupProbe": { "httpGet": build_admin_action("/readyz"), "periodSeconds": 1, "failureThreshold": 600 },
            "livenessProbe": { "httpGet": build_admin_action("/healthz"), "timeoutSeconds": 5, "failureThreshold": 6 },
            // The kubelet runs this hook when the pod starts terminating, long before the sidecar's signal.
            "lifecycle": { "preStop": { "httpGet": build_admin_action(&config.get_terminating_path()) } },
            // Unless the pod runs as root, its user id applies, as platforms that assign one require.
            "securityContext": { "runAsNonRoot": true, "runAsUser": pod_runs_as_root.then_some(NON_ROOT_UID) },
        });
        json_patch::merge(&mut container, &fields);
        let pod_ip = json!({ "fieldRef": { "fieldPath": "status.podIP" } });
        get_or_create_array(&mut container, "env")
            .push(json!({ "name": "SLUICE_POD_IP", "valueFrom": pod_ip }));
        container
    }

    fn build_redirect_container(&self, config: &PodConfig) -> Value {
        let mut container = self.build_container("sluice-redirect", "redirect", config);
        // Kubernetes grants added capabilities only to root.
        let privileges = json!({ "runAsUser": 0, "runAsNonRoot": false, "capabilities": { "add": ["NET_ADMIN"] } });
        json_patch::merge(&mut container["securityContext"], &privileges);
        container
    }

    fn build_container(&self, name: &str, subcommand: &str, config: &PodConfig) -> Value {
        // The kubelet expands `$(NAME)` in a variable's value, so dollar signs are escaped in the JSON.
        let config_json = json!(config).to_string().replace('$', r"\u0024");
        let mut container = json!({
            "name": name,
            "command": ["sluice-sidecar", subcommand],
            "env": [{ "name": POD_CONFIG_VARIABLE, "value": config_json }],
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": { "drop": ["ALL"] },
                "seccompProfile": { "type": "RuntimeDefault" },
            },
        });
        json_patch::merge(&mut container, self.container_template);
        container
    }
}

fn build_volumes() -> [Value; 2] {
    let token = json!({ "audience": TOKEN_AUDIENCE, "expirationSeconds": 3600, "path": "token" });
    [
        json!({ "name": "sluice-token", "projected": { "sources": [{ "serviceAccountToken": token }] } }),
        // The volume is in memory, because a policy contains Redis passwords and a release's key.
        json!({ "name": "sluice-state", "emptyDir": { "medium": "Memory", "sizeLimit": "64Mi" } }),
    ]
}

/// Edits the user's containers in `spec_json`, which is the JSON of `spec`.
fn adapt_app_containers(
    spec: &PodSpec,
    spec_json: &mut Value,
    config: &mut PodConfig,
) -> Result<(), ValidationError> {
    let init_containers = spec.init_containers.as_deref().unwrap_or_default();
    for (field, containers) in
        [("initContainers", init_containers), ("containers", &spec.containers)]
    {
        let containers_json = get_or_create_array(spec_json, field);
        for (index, (container, json)) in containers.iter().zip(containers_json).enumerate() {
            adapt_container(container, json, config)
                .map_err(|error| error.with_parent_field(format_args!("spec.{field}[{index}]")))?;
        }
    }
    let grace_period_seconds = spec
        .termination_grace_period_seconds
        .and_then(|seconds| u64::try_from(seconds).ok())
        .unwrap_or(DEFAULT_GRACE_PERIOD_SECONDS);
    let pre_stop_seconds = PRE_STOP_SECONDS.min(grace_period_seconds / 2);
    if pre_stop_seconds > 0 && !config.ports.is_empty() {
        for json in get_or_create_array(spec_json, "containers") {
            if json["lifecycle"]["preStop"].is_null() {
                json["lifecycle"]["preStop"] = json!({ "sleep": { "seconds": pre_stop_seconds } });
            }
        }
    }
    Ok(())
}

/// Rewrites the probes, the ports and the environment in `json`, which is the JSON of `container`.
fn adapt_container(
    container: &Container,
    json: &mut Value,
    config: &mut PodConfig,
) -> Result<(), ValidationError> {
    probes::rewrite_probes(container, json, config)?;
    if config.capture == Capture::Renumber {
        for (index, port) in container.ports.iter().flatten().enumerate() {
            if let Some(port) = ContainerPort::from_tcp_port(port)
                && let Some(proxied) =
                    config.ports.iter().find(|proxied| proxied.app_port == port.number)
            {
                json["ports"][index]["containerPort"] = proxied.inbound_port.into();
            }
        }
    }
    if !container.env.iter().flatten().any(|variable| variable.name == API_URL_VARIABLE) {
        let url = format!("http://127.0.0.1:{API_PORT}");
        // It comes first, so that the user's variables can reference it.
        get_or_create_array(json, "env")
            .insert(0, json!({ "name": API_URL_VARIABLE, "value": url }));
    }
    Ok(())
}

fn get_or_create_array<'a>(object: &'a mut Value, field: &str) -> &'a mut Vec<Value> {
    if !object[field].is_array() {
        object[field] = json!([]);
    }
    object[field].as_array_mut().expect("the field is an array")
}
