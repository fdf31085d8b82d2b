//! The watches that keep the cache synchronized with the API server.

use std::collections::HashMap;
use std::fmt::Debug;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet};
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::api::{ApiResource, DynamicObject};
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use sluice_crds::Kind;
use sluice_crds::constants::{INJECT_LABEL, READABLE_LABEL};
use tokio::sync::SetOnce;

use super::zones::NodeZones;
use super::{
    CachedResource, DeploymentInfo, NamespaceCache, ObjectsByName, PodInfo, ReplicaSetInfo,
    ServiceInfo,
};
use crate::k8s::create_backoff;

/// How long startup waits after a 403. A new Role, or a restarted API server, causes one briefly.
const FORBIDDEN_GRACE_PERIOD: Duration = Duration::from_secs(10);
const LIST_PAGE_SIZE: u32 = 200;

/// Selects the map of one kind of object.
type StoreAccessor<T> = fn(&mut NamespaceCache) -> &mut ObjectsByName<T>;

/// The owner of the namespaces' caches, to which the watches write.
pub trait CacheWriter: Send + Sync + 'static {
    /// Returns the namespaces that have a cache.
    fn list_namespaces(&self) -> Vec<String>;

    /// Applies `update` to the cache of `namespace`. `update` returns whether it changed anything.
    fn update_cache(&self, namespace: &str, update: impl FnOnce(&mut NamespaceCache) -> bool);
}

/// One watched namespace, or all namespaces.
pub struct WatchScope {
    /// `None` stands for all namespaces.
    namespace: Option<String>,
    synced: SetOnce<()>,
    /// Set when the API server has responded to a list with 403.
    forbidden: SetOnce<()>,
}

impl WatchScope {
    /// Returns one scope for each distinct namespace, or one for all if `namespaces` is empty.
    pub fn from_namespaces(namespaces: &[String]) -> Vec<Arc<Self>> {
        let mut namespaces: Vec<_> = namespaces.iter().cloned().map(Some).collect();
        namespaces.sort_unstable();
        namespaces.dedup();
        if namespaces.is_empty() {
            namespaces.push(None);
        }
        let create_scope =
            |namespace| Self { namespace, synced: SetOnce::new(), forbidden: SetOnce::new() };
        namespaces.into_iter().map(create_scope).map(Arc::new).collect()
    }

    pub fn contains_namespace(&self, namespace: &str) -> bool {
        self.namespace.as_ref().is_none_or(|watched| watched == namespace)
    }

    /// Resolves once every kind has been listed. Until then, existing objects may appear to be missing.
    pub async fn wait_until_synced(&self) {
        self.synced.wait().await;
    }

    /// A watched namespace that was deleted has lost its Role, and must not block the others.
    async fn wait_until_synced_or_forbidden(&self) {
        let grace_period = async {
            self.forbidden.wait().await;
            tokio::time::sleep(FORBIDDEN_GRACE_PERIOD).await;
        };
        tokio::select! {
            () = self.wait_until_synced() => {}
            () = grace_period, if self.namespace.is_some() => {
                tracing::error!(namespace = self.namespace, "starting without a namespace that cannot be read");
            }
        }
    }
}

/// Starts every watch, and returns when every scope that can be read is synced.
pub async fn start_watches(
    client: &Client,
    scopes: &[Arc<WatchScope>],
    writer: &Arc<impl CacheWriter>,
) {
    let zones = NodeZones::start_watch(client).await;
    for scope in scopes {
        let watches = ScopeWatches {
            client: client.clone(),
            scope: scope.clone(),
            writer: writer.clone(),
            listed_flags: Vec::new(),
        };
        watches.spawn_all(zones.clone());
    }
    join_all(scopes.iter().map(|scope| scope.wait_until_synced_or_forbidden())).await;
}

/// Starts the watches of one scope.
struct ScopeWatches<W> {
    client: Client,
    scope: Arc<WatchScope>,
    writer: Arc<W>,
    /// One flag for each watch, which is set when its first list is in the cache.
    listed_flags: Vec<Arc<SetOnce<()>>>,
}

impl<W: CacheWriter> ScopeWatches<W> {
    fn spawn_all(mut self, zones: NodeZones) {
        self.watch_resources(Kind::RateLimit, |cache| &mut cache.rate_limits);
        self.watch_resources(Kind::DistributedLock, |cache| &mut cache.locks);
        self.watch_resources(Kind::CanaryRelease, |cache| &mut cache.releases);
        self.spawn_watch(
            self.create_typed_api(),
            Some(INJECT_LABEL),
            |cache| &mut cache.pods,
            move |pod: Pod| Some(PodInfo::new(&pod, zones.get_pod_zone(&pod))),
        );
        self.spawn_watch(
            self.create_typed_api(),
            None,
            |cache| &mut cache.services,
            ServiceInfo::from_service,
        );
        self.spawn_watch(
            self.create_typed_api(),
            Some(READABLE_LABEL),
            |cache| &mut cache.secrets,
            |secret: Secret| secret.data,
        );
        // A label selector cannot match a Deployment's template. A ReplicaSet has its template's labels.
        self.spawn_watch(
            self.create_dynamic_api(&ApiResource::erase::<Deployment>(&())),
            None,
            |cache| &mut cache.deployments,
            DeploymentInfo::from_object,
        );
        self.spawn_watch(
            self.create_dynamic_api(&ApiResource::erase::<ReplicaSet>(&())),
            Some(INJECT_LABEL),
            |cache| &mut cache.replica_sets,
            ReplicaSetInfo::from_object,
        );
        tokio::spawn(async move {
            for listed in &self.listed_flags {
                listed.wait().await;
            }
            let _ = self.scope.synced.set(());
        });
    }

    fn watch_resources(&mut self, kind: Kind, accessor: StoreAccessor<CachedResource>) {
        let api = self.create_dynamic_api(&kind.to_api_resource());
        self.spawn_watch(api, None, accessor, move |object| {
            Some(CachedResource::new(kind, object))
        });
    }

    /// Watches the objects whose `required_label` is `"true"`, and caches those that `project` accepts.
    fn spawn_watch<K, T>(
        &mut self,
        api: Api<K>,
        required_label: Option<&str>,
        accessor: StoreAccessor<T>,
        project: impl Fn(K) -> Option<T> + Send + 'static,
    ) where
        K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
        T: PartialEq + Send + Sync + 'static,
    {
        let mut config = watcher::Config::default().page_size(LIST_PAGE_SIZE);
        if let Some(label) = required_label {
            config = config.labels(&format!("{label}=true"));
        }
        let listed = Arc::new(SetOnce::new());
        self.listed_flags.push(listed.clone());
        let watch =
            KindWatch { scope: self.scope.clone(), writer: self.writer.clone(), accessor, listed };
        tokio::spawn(watch.process_events(api, config, project));
    }

    fn create_dynamic_api(&self, kind: &ApiResource) -> Api<DynamicObject> {
        match &self.scope.namespace {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, kind),
            None => Api::all_with(self.client.clone(), kind),
        }
    }

    fn create_typed_api<K>(&self) -> Api<K>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
    {
        match &self.scope.namespace {
            Some(namespace) => Api::namespaced(self.client.clone(), namespace),
            None => Api::all(self.client.clone()),
        }
    }
}

/// The watch of one kind in one scope.
struct KindWatch<W, T> {
    scope: Arc<WatchScope>,
    writer: Arc<W>,
    accessor: StoreAccessor<T>,
    listed: Arc<SetOnce<()>>,
}

struct ObjectKey {
    namespace: String,
    name: String,
}

impl ObjectKey {
    fn from_object(object: &impl Resource) -> Self {
        Self { namespace: object.namespace().unwrap_or_default(), name: object.name_any() }
    }
}

impl<W: CacheWriter, T: PartialEq> KindWatch<W, T> {
    async fn process_events<K>(
        self,
        api: Api<K>,
        config: watcher::Config,
        project: impl Fn(K) -> Option<T>,
    ) where
        K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
    {
        let url = api.resource_url().to_owned();
        let mut events = pin!(watcher::watcher(api, config));
        // A list is applied atomically, so that no object appears deleted between its pages.
        let mut pending_list = HashMap::<String, ObjectsByName<T>>::new();
        let mut backoff = create_backoff();
        while let Some(event) = events.next().await {
            match event {
                Err(error) => {
                    tracing::warn!(url, %error, "a watch failed");
                    if is_list_forbidden(&error) {
                        let _ = self.scope.forbidden.set(());
                    }
                    backoff.wait().await;
                    continue;
                }
                // `Init` precedes every attempt, so it does not reset the backoff.
                Ok(Event::Init) => {
                    pending_list.clear();
                    continue;
                }
                Ok(Event::InitApply(object)) => {
                    let ObjectKey { namespace, name } = ObjectKey::from_object(&object);
                    if let Some(projection) = project(object) {
                        pending_list.entry(namespace).or_default().insert(name, projection.into());
                    }
                }
                Ok(Event::InitDone) => {
                    self.replace_objects(std::mem::take(&mut pending_list));
                    let _ = self.listed.set(());
                }
                Ok(Event::Apply(object)) => {
                    self.set_object(ObjectKey::from_object(&object), project(object));
                }
                Ok(Event::Delete(object)) => self.set_object(ObjectKey::from_object(&object), None),
            }
            backoff.reset();
        }
    }

    /// Replaces all objects of this kind in the scope. A namespace that is not in the list has none.
    fn replace_objects(&self, mut objects_by_namespace: HashMap<String, ObjectsByName<T>>) {
        let namespaces = match &self.scope.namespace {
            Some(namespace) => vec![namespace.clone()],
            None => self.writer.list_namespaces(),
        };
        for namespace in namespaces {
            objects_by_namespace.entry(namespace).or_default();
        }
        for (namespace, objects) in objects_by_namespace {
            self.writer.update_cache(&namespace, |cache| {
                let store = (self.accessor)(cache);
                let previous = std::mem::replace(store, objects);
                previous != *store
            });
        }
    }

    /// Stores `projection`, or removes the object if it is `None`.
    fn set_object(&self, key: ObjectKey, projection: Option<T>) {
        let ObjectKey { namespace, name } = key;
        self.writer.update_cache(&namespace, |cache| {
            let store = (self.accessor)(cache);
            match projection.map(Arc::new) {
                Some(projection) => store.insert(name, projection.clone()) != Some(projection),
                None => store.remove(&name).is_some(),
            }
        });
    }
}

fn is_list_forbidden(error: &watcher::Error) -> bool {
    matches!(error, watcher::Error::InitialListFailed(kube::Error::Api(status)) if status.code == 403)
}
