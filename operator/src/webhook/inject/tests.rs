//! Injection into whole pods.

use sluice_protocol::pod_config::Probe;

use super::*;

fn inject_into(mut pod: Value, is_privileged_namespace: bool) -> Result<Value, ValidationError> {
    let injector = SidecarInjector {
        container_template: &json!({ "image": "sluice" }),
        operator: OperatorEndpoint { host: "sluice".into(), port: 1, ca_bundle: String::new() },
        default_capture_mode: CaptureMode::Auto,
        is_privileged_namespace,
        kubelet_secret: "s",
    };
    injector.inject_sidecar(&mut pod)?;
    Ok(pod)
}

fn build_pod() -> Value {
    let headers = json!([{ "name": "Host", "value": "shop" }]);
    json!({ "spec": { "futureField": 1, "containers": [{
        "ports": [{ "name": "http", "containerPort": 80 }, { "name": "admin", "containerPort": 81 }],
        "readinessProbe": { "httpGet": { "port": "http", "path": "up?$(A)", "httpHeaders": headers } },
        "livenessProbe": { "tcpSocket": { "port": 80 }, "periodSeconds": 3 },
        "startupProbe": { "httpGet": { "port": "admin" } },
    }] } })
}

#[test]
fn a_redirect_relays_only_the_probes_of_proxied_ports() {
    let spec = &inject_into(build_pod(), true).unwrap()["spec"];
    let app = &spec["containers"][0];
    let original = &build_pod()["spec"]["containers"][0];
    assert_eq!(app["ports"], original["ports"]);
    assert_eq!(app["startupProbe"], original["startupProbe"]);
    let relayed =
        json!({ "httpGet": { "port": 7581, "path": "/kubelet/s/probe/1" }, "periodSeconds": 3 });
    assert_eq!(app["livenessProbe"], relayed);
    assert_eq!(app["readinessProbe"]["httpGet"]["httpHeaders"][0]["value"], "shop");

    let config_json = spec["initContainers"][1]["env"][0]["value"].as_str().unwrap();
    assert!(!config_json.contains('$'), "{config_json}");
    let expected = [Probe::Http { port: 80, path: "/up?$(A)".into() }, Probe::Tcp { port: 80 }];
    assert_eq!(serde_json::from_str::<PodConfig>(config_json).unwrap().probes, expected);
}

#[test]
fn renumbering_moves_the_named_port_and_keeps_probes_on_the_app() {
    let spec = &inject_into(build_pod(), false).unwrap()["spec"];
    let app = &spec["containers"][0];
    assert_eq!(app["ports"][0], json!({ "name": "http", "containerPort": 7590 }));
    assert_eq!(app["readinessProbe"]["httpGet"]["port"], 80);
    assert_eq!(spec["initContainers"].as_array().unwrap().len(), 1);
}

#[test]
fn injection_is_idempotent_and_keeps_unknown_fields() {
    for is_privileged_namespace in [true, false] {
        let injected = inject_into(build_pod(), is_privileged_namespace).unwrap();
        assert_eq!(inject_into(injected.clone(), is_privileged_namespace).unwrap(), injected);
        assert_eq!(injected["spec"]["futureField"], 1);
    }
}

#[test]
fn a_sidecar_gets_more_threads_only_with_a_cpu_limit() {
    let build_sidecar = |annotations| {
        let mut pod = build_pod();
        pod["metadata"]["annotations"] = annotations;
        inject_into(pod, false).unwrap()["spec"]["initContainers"][0].take()
    };
    assert!(!build_sidecar(json!({})).to_string().contains("SLUICE_THREADS"));
    let sidecar = build_sidecar(json!({ "sluice.dev/cpu-limit": "4" }));
    assert_eq!([&sidecar["resources"]["limits"]["cpu"], &sidecar["env"][2]["value"]], ["4", "4"]);
}

#[test]
fn an_unsupported_pod_is_rejected_with_the_name_of_the_field() {
    let mut host_network_pod = build_pod();
    host_network_pod["spec"]["hostNetwork"] = true.into();
    let mut tls_pod = build_pod();
    tls_pod["spec"]["containers"][0]["readinessProbe"]["httpGet"]["scheme"] = "HTTPS".into();
    let fields = [host_network_pod, tls_pod].map(|pod| inject_into(pod, true).unwrap_err().field);
    assert_eq!(fields, ["spec.hostNetwork", "spec.containers[0].readinessProbe"]);
}
