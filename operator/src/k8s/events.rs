//! Kubernetes Events, which `kubectl describe` shows. Each one is also logged.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::api::events::v1::Event;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};

use super::API_TIMEOUT;

/// The API server's limit on an Event's note.
const MAX_NOTE_BYTES: usize = 1024;

/// An Event to create.
pub struct EventSpec {
    pub reason: String,
    pub note: String,
    pub is_warning: bool,
}

/// Creates an Event about the object `regarding`, in the background: Events are best effort. kube's
/// recorder is not used, because it would merge two notes with the same reason into the first.
pub fn publish_event(client: &Client, regarding: ObjectReference, spec: EventSpec) {
    let EventSpec { reason, mut note, is_warning } = spec;
    let namespace = regarding.namespace.clone().unwrap_or_default();
    let name = regarding.name.clone().unwrap_or_default();
    tracing::info!(namespace, kind = regarding.kind, name, reason, note, "publishing an Event");
    note.truncate(note.floor_char_boundary(MAX_NOTE_BYTES));
    let event = Event {
        metadata: ObjectMeta { generate_name: Some(format!("{name}-")), ..ObjectMeta::default() },
        regarding: Some(regarding),
        type_: Some(if is_warning { "Warning" } else { "Normal" }.to_owned()),
        action: Some("Reconcile".to_owned()),
        reason: Some(reason),
        note: Some(note),
        event_time: Some(MicroTime(Timestamp::now())),
        reporting_controller: Some("sluice.dev/operator".to_owned()),
        reporting_instance: Some("sluice-operator".to_owned()),
        ..Event::default()
    };
    let api = Api::namespaced(client.clone(), &namespace);
    tokio::spawn(tokio::time::timeout(API_TIMEOUT, async move {
        if let Err(error) = api.create(&PostParams::default(), &event).await {
            tracing::debug!(%error, "cannot create an Event");
        }
    }));
}
