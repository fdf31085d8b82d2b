//! Connects to a cluster with the same flags as kubectl, and reads objects from it.

mod error;
mod operator;
mod resource;

use std::fmt::Debug;
use std::path::PathBuf;
use std::time::Duration;

pub use error::ClusterError;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::apps::v1::Deployment;
use kube::api::{DynamicObject, ListParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config};
pub use operator::{get_flag_values, is_watching_namespace};
pub use resource::{SluiceResource, format_resource_name};
use serde::de::DeserializeOwned;
use sluice_crds::Kind;

const READ_TIMEOUT: Duration = Duration::from_secs(30);
const OPERATOR_LABELS: &str = "app.kubernetes.io/name=sluice,app.kubernetes.io/component=operator";

/// The global flags that select a cluster and a namespace.
#[derive(clap::Args)]
pub struct ClusterArgs {
    /// The namespace to use. The default is the namespace of the kubeconfig context.
    #[arg(short, long, global = true)]
    namespace: Option<String>,
    /// The kubeconfig context to use. The default is the current context.
    #[arg(long, global = true)]
    context: Option<String>,
    /// The path of the kubeconfig file. The default is the file that kubectl uses.
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

impl ClusterArgs {
    /// Creates a client whose default namespace is the selected one.
    pub async fn create_client(&self) -> Result<Client, ClusterError> {
        let options = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
        let mut config = match (&self.kubeconfig, &self.context) {
            (Some(path), _) => {
                Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?
            }
            (None, Some(_)) => Config::from_kubeconfig(&options).await?,
            (None, None) => Config::infer().await?,
        };
        if let Some(namespace) = &self.namespace {
            config.default_namespace.clone_from(namespace);
        }
        config.read_timeout = Some(READ_TIMEOUT);
        Ok(config.try_into()?)
    }

    /// Creates a client that lists objects in the selected namespace.
    pub async fn create_scoped_client(&self) -> Result<ScopedClient, ClusterError> {
        let client = self.create_client().await?;
        let namespace = Some(client.default_namespace().to_owned());
        Ok(ScopedClient { client, namespace })
    }
}

/// The flag that widens a command from one namespace to all of them.
#[derive(clap::Args)]
pub struct NamespaceScopeArgs {
    /// Include all namespaces.
    #[arg(short = 'A', long)]
    all_namespaces: bool,
}

impl NamespaceScopeArgs {
    pub async fn create_scoped_client(
        &self,
        cluster: &ClusterArgs,
    ) -> Result<ScopedClient, ClusterError> {
        let mut scope = cluster.create_scoped_client().await?;
        if self.all_namespaces {
            scope.namespace = None;
        }
        Ok(scope)
    }
}

/// A client that lists objects in one namespace, or in all of them.
pub struct ScopedClient {
    pub client: Client,
    /// The namespace, or `None` for all namespaces.
    pub namespace: Option<String>,
}

impl ScopedClient {
    pub async fn list_objects<K>(&self) -> Result<Vec<K>, ClusterError>
    where
        K: kube::Resource<DynamicType = (), Scope = NamespaceResourceScope>
            + Clone
            + DeserializeOwned
            + Debug,
    {
        let client = self.client.clone();
        let api = match &self.namespace {
            Some(namespace) => Api::namespaced(client, namespace),
            None => Api::all(client),
        };
        Ok(api.list(&ListParams::default()).await?.items)
    }

    /// Lists the resources of every Sluice kind.
    pub async fn list_resources(&self) -> Result<Vec<SluiceResource>, ClusterError> {
        let mut resources = Vec::new();
        for kind in Kind::ALL {
            let client = self.client.clone();
            let api: Api<DynamicObject> = match &self.namespace {
                Some(namespace) => Api::namespaced_with(client, namespace, &kind.to_api_resource()),
                None => Api::all_with(client, &kind.to_api_resource()),
            };
            let objects = match api.list(&ListParams::default()).await {
                Err(kube::Error::Api(status)) if status.code == 404 => {
                    return Err(ClusterError::KindNotInstalled(kind));
                }
                result => result?,
            };
            resources.extend(objects.into_iter().map(|object| SluiceResource { kind, object }));
        }
        Ok(resources)
    }

    /// Lists the Deployments of the operators that watch this scope. It returns `None` if the
    /// request fails, as it does for a user who may not list Deployments in all namespaces.
    pub async fn list_operators(&self) -> Option<Vec<Deployment>> {
        let parameters = ListParams::default().labels(OPERATOR_LABELS);
        let mut operators = Api::all(self.client.clone()).list(&parameters).await.ok()?.items;
        if let Some(namespace) = &self.namespace {
            operators.retain(|operator| is_watching_namespace(operator, namespace));
        }
        Some(operators)
    }
}

/// Returns the object named `name` in the default namespace of `client`.
pub async fn get_object<K>(client: &Client, name: &str) -> Result<K, ClusterError>
where
    K: kube::Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + DeserializeOwned
        + Debug,
{
    let object = Api::default_namespaced(client.clone()).get_opt(name).await?;
    object.ok_or_else(|| ClusterError::NotFound {
        kind: K::kind(&()).into_owned(),
        name: name.to_owned(),
        namespace: client.default_namespace().to_owned(),
    })
}
