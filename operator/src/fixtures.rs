//! Objects for unit tests. The uid of each object is its name.

use std::net::SocketAddr;
use std::sync::Arc;

use clap::Parser;
use kube::api::DynamicObject;
use serde_json::{Value, json};
use sluice_crds::Kind;
use sluice_crds::constants::CANARY_LABEL;
use sluice_protocol::pod_config::{Capture, ProxiedPort};
use sluice_test_support::RUNTIME;
use tokio::sync::watch;

use crate::args::OperatorArgs;
use crate::cache::{
    CachedResource, DeploymentInfo, NamespaceCache, PodInfo, ReplicaSetInfo, SidecarInfo,
};
use crate::context::OperatorContext;
use crate::k8s::leader_election::LeaderState;
use crate::metrics::OperatorMetrics;
use crate::pki::KeyStore;

/// The context of a leader that uses the mock API server at `api_server`.
pub fn build_context(api_server: SocketAddr) -> Arc<OperatorContext> {
    let _runtime = RUNTIME.enter();
    let config = kube::Config::new(format!("http://{api_server}").parse().unwrap());
    let command_line = "operator --name a --namespace a --pod a --ip 127.0.0.1 --sidecar {}";
    Arc::new(OperatorContext {
        client: config.try_into().unwrap(),
        args: OperatorArgs::parse_from(command_line.split(' ')),
        keys: KeyStore::generate_for_test().into(),
        leader_state: watch::channel(LeaderState::Leader).1,
        metrics: OperatorMetrics::default(),
    })
}

pub fn build_resource(kind: Kind, name: &str, spec: &Value, status: &Value) -> Arc<CachedResource> {
    let metadata = json!({ "name": name, "uid": name, "generation": 2 });
    let object = json!({ "metadata": metadata, "spec": spec, "status": status });
    CachedResource::new(kind, serde_json::from_value(object).unwrap()).into()
}

/// Changes the stored object of `resource`, and decodes it again.
pub fn edit_resource(resource: &mut Arc<CachedResource>, edit: impl FnOnce(&mut DynamicObject)) {
    let mut object = resource.object.clone();
    edit(&mut object);
    *resource = CachedResource::from_normalized(resource.kind, object).into();
}

/// A ready pod with a sidecar and the label `app`.
pub fn build_pod(name: &str, app: &str) -> PodInfo {
    let port = ProxiedPort { name: Some("http".into()), app_port: 8080, inbound_port: 7590 };
    PodInfo {
        name: name.into(),
        uid: name.into(),
        labels: [("app".into(), app.into())].into(),
        ip: Some([192, 0, 2, 1].into()),
        is_running: true,
        is_ready: true,
        sidecar: Some(SidecarInfo { capture: Capture::Redirect, ports: vec![port] }),
        ..PodInfo::default()
    }
}

/// The Deployment `shop` with the pod `stable`, and the release `cr` with the pod `canary`.
pub fn build_cache_with_release() -> NamespaceCache {
    let mut cache = NamespaceCache::default();
    let release = json!({ "id": "id", "template": "v2", "step": 0, "stepEnteredAt": "2027-01-01T00:00:00.000000Z" });
    let status = json!({ "phase": "Progressing", "weight": 10, "release": release });
    let spec = json!({ "targetRef": { "name": "shop" } });
    cache.releases.insert("cr".into(), build_resource(Kind::CanaryRelease, "cr", &spec, &status));
    let deployment =
        DeploymentInfo { name: "shop".into(), uid: "shop".into(), ..DeploymentInfo::default() };
    cache.deployments.insert("shop".into(), deployment.into());
    for (name, owner_uid, template_hash, release_id) in
        [("stable", "shop", "v1", None), ("canary", "cr", "v2", Some("id"))]
    {
        let mut pod = PodInfo { owner_uid: Some(name.into()), ..build_pod(name, "shop") };
        if let Some(release_id) = release_id {
            pod.labels.insert(CANARY_LABEL.into(), release_id.into());
        }
        let replica_set = ReplicaSetInfo {
            name: name.into(),
            uid: name.into(),
            owner_uid: owner_uid.into(),
            template_hash: template_hash.into(),
            replicas: 1,
            release_id: release_id.map(str::to_owned),
            ..ReplicaSetInfo::default()
        };
        cache.replica_sets.insert(name.into(), replica_set.into());
        cache.pods.insert(name.into(), pod.into());
    }
    cache
}
