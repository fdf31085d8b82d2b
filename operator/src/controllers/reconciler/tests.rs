//! Whole passes over stored objects that no webhook has validated, against a mock API server.

use axum::http::Response;
use http_body_util::BodyExt;
use kube::api::DynamicObject;
use parking_lot::Mutex;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value, json};
use sluice_protocol::stream::{Acknowledgement, Report};
use sluice_test_support::fixture::read_json;
use sluice_test_support::{MockUpstream, RUNTIME, build_body, build_proptest_config};

use super::*;
use crate::cache::DeploymentInfo;
use crate::fixtures::{build_cache_with_release, build_context, build_resource, edit_resource};

/// A leader whose API server accepts every write.
struct Harness {
    context: Arc<OperatorContext>,
    /// Every request to the API server, except those that create Events.
    requests: Arc<Mutex<Vec<RecordedRequest>>>,
    _api_server: MockUpstream,
}

struct RecordedRequest {
    path: String,
    body: Value,
}

struct PassResult {
    failed_uids: Vec<String>,
    request_paths: Vec<String>,
}

impl Harness {
    fn start() -> Self {
        let requests = Arc::<Mutex<Vec<RecordedRequest>>>::default();
        let recorded = requests.clone();
        let api_server = MockUpstream::start_http(move |request| {
            let recorded = recorded.clone();
            async move {
                let path = request.uri().path().to_owned();
                let bytes = request.into_body().collect().await.unwrap().to_bytes();
                if !path.contains("/events") {
                    let body = serde_json::from_slice(&bytes).unwrap_or_default();
                    recorded.lock().push(RecordedRequest { path, body });
                }
                Response::new(build_body(r#"{"metadata": {}}"#))
            }
        });
        Self { context: build_context(api_server.address), requests, _api_server: api_server }
    }

    /// Runs one pass in which every pod is up to date, and stores the written statuses in `cache`.
    fn run_pass(&self, cache: &mut NamespaceCache) -> PassResult {
        let build_ack = |resource: &Arc<CachedResource>| Acknowledgement {
            revision: resource.get_revision(),
            ..Acknowledgement::default()
        };
        let report =
            Arc::new(Report { resources: cache.iter_resources().map(build_ack).collect() });
        let reports = cache.pods.keys().map(|uid| (uid.clone(), report.clone())).collect();
        let mut reconciler = Reconciler::new(self.context.clone(), "default".into());
        RUNTIME.block_on(reconciler.run_pass(cache, &reports, &[]));

        let requests = std::mem::take(&mut *self.requests.lock());
        for request in requests.iter().filter(|request| request.path.ends_with("/status")) {
            let name = request.body["metadata"]["name"].as_str().unwrap();
            let stores = [&mut cache.releases, &mut cache.rate_limits, &mut cache.locks];
            let resource = stores.into_iter().find_map(|store| store.get_mut(name)).unwrap();
            edit_resource(resource, |object| {
                object.data["status"] = request.body["status"].clone();
            });
        }
        let states = reconciler.states_by_uid.into_iter();
        PassResult {
            failed_uids: states.filter_map(|(uid, state)| state.retry.map(|_| uid)).collect(),
            request_paths: requests.into_iter().map(|request| request.path).collect(),
        }
    }
}

/// A release of the paused template `v2`: the recorded resource `name`, with the release id `id`.
fn build_cache(name: &str) -> NamespaceCache {
    let mut recorded = read_json("resources.json")[name].take();
    recorded["status"]["release"]["id"] = "id".into();
    recorded["status"]["release"]["template"] = "v2".into();
    let mut cache = build_cache_with_release();
    let release = build_resource(Kind::CanaryRelease, "cr", &recorded["spec"], &recorded["status"]);
    cache.releases.insert("cr".into(), release);
    let deployment = DeploymentInfo {
        name: "shop".into(),
        uid: "shop".into(),
        template_hash: "v2".into(),
        is_paused: true,
        replicas: 1,
        progress_deadline: Duration::from_secs(600),
        ..DeploymentInfo::default()
    };
    cache.deployments.insert("shop".into(), deployment.into());
    cache
}

fn edit_release(cache: &mut NamespaceCache, edit: impl FnOnce(&mut DynamicObject)) {
    edit_resource(cache.releases.get_mut("cr").unwrap(), edit);
}

fn get_release_status(cache: &NamespaceCache) -> &Value {
    cache.releases["cr"].raw_status()
}

/// Adds the recorded resource `recorded_name`, named after its kind.
fn add_recorded_resource(cache: &mut NamespaceCache, kind: Kind, recorded_name: &str) {
    let recorded = &read_json("resources.json")[recorded_name];
    let store = if kind == Kind::RateLimit { &mut cache.rate_limits } else { &mut cache.locks };
    let name = kind.to_string();
    store.insert(name.clone(), build_resource(kind, &name, &recorded["spec"], &recorded["status"]));
}

#[test]
fn a_panic_in_one_resource_stops_only_that_resource() {
    let mut cache = build_cache("waiting");
    // No API server returns this, and writing a status into it panics.
    edit_release(&mut cache, |release| release.data = json!([]));
    add_recorded_resource(&mut cache, Kind::RateLimit, "ratelimit/sale");
    let PassResult { failed_uids, request_paths } = Harness::start().run_pass(&mut cache);
    assert_eq!(failed_uids, ["cr"]);
    assert_eq!(request_paths.len(), 1, "{request_paths:?}");
    assert!(request_paths[0].ends_with("/ratelimits/RateLimit/status"), "{request_paths:?}");
}

#[test]
fn a_spec_or_a_status_that_cannot_be_decoded_resets_no_release() {
    let harness = Harness::start();
    for name in ["waiting", "promoting", "aborted"] {
        for (section, field, expected_reason) in
            [("spec", "newField", "Invalid"), ("status", "outcome", "InvalidStatus")]
        {
            let mut cache = build_cache(name);
            edit_release(&mut cache, |release| {
                release.data[section][field] = "FromANewerVersion".into();
            });
            let before = get_release_status(&cache).clone();
            let request_counts = [(); 3].map(|()| harness.run_pass(&mut cache).request_paths.len());
            assert_eq!(request_counts, [1, 0, 0], "only the conditions are written");
            let after = get_release_status(&cache);
            for field in ["phase", "release", "decision", "outcome", "message", "template"] {
                assert_eq!(after[field], before[field], "{name} {section} {field}");
            }
            assert_eq!(after["weight"].as_f64(), before["weight"].as_f64());
            let ready = &after["conditions"][0];
            assert_eq!(ready["reason"], expected_reason);
            assert!(ready["message"].to_string().contains(&format!("{section}.{field}")));
        }
    }
}

#[test]
fn a_release_whose_spec_cannot_be_decoded_can_still_be_aborted() {
    let mut cache = build_cache("waiting");
    edit_release(&mut cache, |release| {
        release.data["spec"]["newField"] = true.into();
        release.annotations_mut().insert("sluice.dev/abort".into(), "id".into());
    });
    Harness::start().run_pass(&mut cache);
    let status = get_release_status(&cache);
    assert_eq!(json!([status["phase"], status["weight"]]), json!(["Aborted", 0.0]));
}

#[test]
fn a_lock_status_that_cannot_be_decoded_keeps_its_history_and_its_ledger_checkpoints() {
    let mut cache = NamespaceCache::default();
    add_recorded_resource(&mut cache, Kind::DistributedLock, "distributedlock/payments");
    let lock = cache.locks.values_mut().next().unwrap();
    edit_resource(lock, |lock| lock.data["status"]["quorum"] = "FromANewerVersion".into());
    let before = lock.raw_status().clone();
    Harness::start().run_pass(&mut cache);
    let lock = cache.locks.values().next().unwrap();
    for field in ["initialised", "nodeHistory", "ledgers"] {
        assert_eq!(lock.raw_status()[field], before[field], "{field}");
    }
    assert!(lock.get_ledger_status().is_some());
}

/// Replaces some of the numbers, timestamps and durations in `value` with extreme ones.
fn insert_extremes(value: &mut Value, choices: &mut impl Iterator<Item = usize>) {
    let extremes = match value {
        Value::Object(fields) => {
            return fields.values_mut().for_each(|field| insert_extremes(field, choices));
        }
        Value::Array(items) => {
            return items.iter_mut().for_each(|item| insert_extremes(item, choices));
        }
        Value::Number(_) => json!([0, i32::MAX, i32::MAX, i64::MAX, i64::MAX, u64::MAX, -1, 1e308]),
        Value::String(text) if text.parse::<Timestamp>().is_ok() => {
            json!([
                "9999-12-30T22:00:00.000000Z",
                "9999-12-30T21:59:59.000000Z",
                "0001-01-01T00:00:00.000000Z"
            ])
        }
        Value::String(text) if text.parse::<sluice_crds::Duration>().is_ok() => {
            json!(["0s", "999999999h", "999999999h999999999h999999999h999999999h"])
        }
        _ => return,
    };
    if let Some(extreme) = extremes.get(choices.next().unwrap()) {
        value.clone_from(extreme);
    }
}

/// Returns `value`, or an extreme that one of a Deployment's 32-bit fields can hold.
fn choose_count(value: u32, choices: &mut impl Iterator<Item = usize>) -> u32 {
    let mut json = Value::from(value);
    insert_extremes(&mut json, choices);
    serde_json::from_value(json).unwrap_or(value)
}

#[test]
fn no_extreme_value_in_a_stored_object_makes_a_pass_fail() {
    let harness = Harness::start();
    let strategy = (
        select(&["stable", "waiting", "promoting", "aborted"][..]),
        prop::collection::vec(prop_oneof![0..5_usize, 0..64_usize, Just(99)], 97),
        any::<bool>(),
    );
    proptest!(build_proptest_config(1000), |((name, choices, has_timed_step) in strategy)| {
        let mut cache = build_cache(name);
        add_recorded_resource(&mut cache, Kind::RateLimit, "ratelimit/sale");
        add_recorded_resource(&mut cache, Kind::DistributedLock, "distributedlock/payments");
        edit_release(&mut cache, |release| {
            if has_timed_step {
                release.data["spec"]["steps"] = json!([{ "weight": 10, "duration": "1s" }]);
            }
            if name == "stable" {
                release.data["status"]["release"].take();
            }
        });
        let mut choices = choices.into_iter().cycle();
        for store in [&mut cache.releases, &mut cache.rate_limits, &mut cache.locks] {
            for resource in store.values_mut() {
                edit_resource(resource, |object| insert_extremes(&mut object.data, &mut choices));
            }
        }
        let deployment = Arc::make_mut(cache.deployments.get_mut("shop").unwrap());
        deployment.progress_deadline = Duration::from_secs(choose_count(600, &mut choices).into());
        deployment.replicas = choose_count(1, &mut choices);
        for _ in 0..3 {
            prop_assert_eq!(harness.run_pass(&mut cache).failed_uids, [""; 0]);
        }
    });
}
