//! Startup and shutdown of one replica.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use kube::{Api, Client};
use sluice_crds::constants::STREAM_PORT;
use sluice_policy::ValidationError;
use sluice_policy::request::Networks;
use sluice_runtime::format_error_chain;
use sluice_runtime::tls::accept_handshake;
use tokio::signal::unix::{SignalKind, signal};

use crate::args::OperatorArgs;
use crate::context::OperatorContext;
use crate::controllers::redis_acl::spawn_acl_tasks;
use crate::k8s::leader_election::LeaderElection;
use crate::metrics::OperatorMetrics;
use crate::namespace::NamespaceSupervisor;
use crate::pki::{PkiError, create_acceptor, load_and_watch_keys};
use crate::policy_server::PolicyServer;
use crate::server::{BindError, run_listener, serve_http};
use crate::{metrics_server, webhook};

/// The reason that the operator could not start.
#[derive(Debug, thiserror::Error)]
pub enum StartupError {
    /// The handler for `SIGTERM` could not be installed.
    #[error("cannot handle SIGTERM: {0}")]
    Signal(io::Error),
    /// A command-line argument is invalid.
    #[error(transparent)]
    InvalidArgument(#[from] ValidationError),
    /// The configuration of the Kubernetes client could not be loaded.
    #[error("cannot create the Kubernetes client: {}", format_error_chain(.0))]
    Client(kube::Error),
    /// The keys could not be loaded or generated.
    #[error("cannot load the keys from the Secret {secret_name}: {source}")]
    Pki {
        /// The name of the operator's Secret.
        secret_name: String,
        /// The cause.
        source: PkiError,
    },
    /// A port could not be opened.
    #[error(transparent)]
    Bind(#[from] BindError),
}

/// Runs the operator until the process receives `SIGTERM`.
pub async fn run_operator(args: OperatorArgs) -> Result<(), StartupError> {
    let mut sigterm = signal(SignalKind::terminate()).map_err(StartupError::Signal)?;
    Networks::compile("trustedProxies", &args.trusted_proxies)?;
    let client = Client::try_default().await.map_err(StartupError::Client)?;
    let leases = Api::namespaced(client.clone(), &args.namespace);
    let election = LeaderElection::new(leases, &args.name, &args.pod_name, args.pod_ip);
    let result = tokio::select! {
        Err(error) = run_servers(client, args, &election) => Err(error),
        _ = sigterm.recv() => Ok(()),
    };
    // There is nothing to drain: sidecars reconnect, and every decision is already stored.
    election.release_lease().await;
    result
}

async fn run_servers(
    client: Client,
    args: OperatorArgs,
    election: &LeaderElection,
) -> Result<Infallible, StartupError> {
    let secrets = Api::namespaced(client.clone(), &args.namespace);
    let to_startup_error = |source| StartupError::Pki { secret_name: args.name.clone(), source };
    let keys = load_and_watch_keys(secrets, args.name.clone()).await.map_err(to_startup_error)?;
    let acceptor =
        create_acceptor(args.get_service_host(), keys.ca.subscribe()).map_err(to_startup_error)?;
    let context = Arc::new(OperatorContext {
        client,
        args,
        keys,
        leader_state: election.subscribe(),
        metrics: OperatorMetrics::default(),
    });
    webhook::start_ca_bundle_sync(&context).await;
    let namespaces = NamespaceSupervisor::start(context.clone()).await;
    let tenant_source = namespaces.clone();
    spawn_acl_tasks(&context, Arc::new(move || tenant_source.list_tenants()));
    let policy_server = PolicyServer::start(context.clone(), namespaces.clone(), acceptor.clone());
    let metrics_router = metrics_server::build_router(context.clone(), namespaces);
    let webhook_router = webhook::build_router(context);
    tracing::info!(version = env!("CARGO_PKG_VERSION"), "ready");

    let metrics_listener = run_listener(metrics_server::PORT, move |stream| {
        serve_http(stream, metrics_router.clone(), metrics_server::IDLE_TIMEOUT)
    });
    let policy_listener =
        run_listener(STREAM_PORT, move |stream| policy_server.clone().serve_connection(stream));
    let webhook_listener = run_listener(webhook::PORT, move |stream| {
        let acceptor = acceptor.clone();
        let router = webhook_router.clone();
        async move {
            let stream = accept_handshake(&acceptor, stream).await?;
            serve_http(stream, router, webhook::IDLE_TIMEOUT).await
        }
    });
    // The replica joins the election and opens its ports only now, so a pod that is the leader, or that
    // passes its probe, is fully ready.
    let Err(error) = tokio::select! {
        never = election.run_election() => never,
        result = metrics_listener => result,
        result = policy_listener => result,
        result = webhook_listener => result,
    };
    Err(error.into())
}
