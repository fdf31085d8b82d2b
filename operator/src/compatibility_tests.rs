//! Tests against the Secret, statuses and pod templates that were recorded from a released version.

use k8s_openapi::ByteString;
use serde_json::{Value, json};
use sluice_crds::Kind;
use sluice_policy::SecretData;
use sluice_protocol::stream::{ResourceConfig, Snapshot};
use sluice_test_support::fixture::read_json;

use crate::cache::CachedResource;
use crate::cache::template::hash_template;
use crate::controllers::distributed_lock::decrypt_node_history;
use crate::pki::{ACL_FILE_ENTRY, KeyStore, format_default_user};

fn read_secret() -> SecretData {
    serde_json::from_value(read_json("secret.json")["data"].take()).unwrap()
}

/// Returns the snapshot that the released operator derived from the recorded Secret and resources.
fn read_snapshot() -> Snapshot {
    serde_json::from_value(read_json("from-operator.json")[0]["snapshot"].take()).unwrap()
}

fn find_resource(snapshot: &Snapshot, kind: Kind) -> &ResourceConfig {
    snapshot.resources.iter().find(|resource| resource.kind() == kind).unwrap()
}

#[test]
fn the_recorded_secret_yields_the_recorded_credentials() {
    let secret = read_secret();
    let keys = KeyStore::from_secret(&secret).unwrap();
    let snapshot = read_snapshot();
    assert_eq!(json!(keys.derive_relay_token()), read_json("secret.json")["relayToken"]);
    assert_eq!(Some(keys.get_ca_bundle()), snapshot.defaults.ca_bundle);

    let url = snapshot.defaults.limit_redis.as_ref().unwrap();
    assert_eq!(keys.build_namespace_redis_url(url, "default").expose_secret(), url.expose_secret());
    let ByteString(acl_file) = &secret[ACL_FILE_ENTRY];
    assert!(acl_file.starts_with(format_default_user(&keys.redis_admin_password).as_bytes()));

    let release = find_resource(&snapshot, Kind::CanaryRelease);
    let identity = keys.get_peer_identity(&release.revision.uid);
    assert_eq!(json!(identity), json!(release.traffic_split().unwrap().identity));
}

#[test]
fn the_recorded_node_history_is_decrypted() {
    let object = read_json("resources.json")["distributedlock/orders"].take();
    let resource =
        CachedResource::new(Kind::DistributedLock, serde_json::from_value(object).unwrap());
    let history = decrypt_node_history(&resource, &KeyStore::from_secret(&read_secret()).unwrap());
    assert_eq!(history.len(), 1);
    let snapshot = read_snapshot();
    let recorded = find_resource(&snapshot, Kind::DistributedLock).as_lock().unwrap();
    assert_eq!(history, recorded.node_history);
}

#[test]
fn recorded_pod_templates_keep_their_hashes() {
    let cases: Vec<Value> = serde_json::from_value(read_json("templates.json")).unwrap();
    assert_eq!(cases.len(), 2);
    for case in cases {
        assert_eq!(hash_template(&case["template"]), case["hash"]);
    }
}
