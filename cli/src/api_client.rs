//! The typed client of a sidecar's loopback API. It connects directly, or through the Kubernetes
//! API server's port forwarding.

use std::error::Error;
use std::marker::PhantomData;
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::core::{Selector, SelectorExt};
use kube::{Api, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sluice_crds::Kind;
use sluice_crds::constants::{API_PORT, INJECT_LABEL};
use sluice_protocol::api::{Endpoint, ProblemDetails};
use sluice_runtime::format_error_chain;

use crate::cluster::{ClusterArgs, ClusterError, ScopedClient};

const RESPONSE_TIMEOUT: Duration = Duration::from_secs(10);

type HttpRequest = http::Request<Full<Bytes>>;

/// The flag that selects the sidecars that a command calls.
#[derive(clap::Args)]
pub struct SidecarTargetArgs {
    /// The URL of one sidecar's API, to use instead of the namespace's pods. Injected pods have SLUICE_URL set.
    #[arg(long, env = "SLUICE_URL")]
    url: Option<String>,
}

/// The kind and the name of a resource in the selected namespace.
#[derive(Clone, Copy)]
pub struct ResourceRef<'a> {
    pub kind: Kind,
    pub name: &'a str,
}

/// A client of one sidecar.
pub enum SidecarClient {
    Direct { base_url: String },
    PortForward { pods: Box<Api<Pod>>, pod_name: String },
}

/// A response whose body, on success, is a `T`.
pub struct ApiResponse<T> {
    response: http::Response<Incoming>,
    body_type: PhantomData<fn() -> T>,
}

/// The reason that a request to a sidecar failed.
#[derive(Debug, thiserror::Error)]
pub enum ApiClientError {
    #[error("--url is not a valid URL: {0}")]
    InvalidUrl(http::Error),
    #[error("cannot reach the sidecar at {target}: {reason}")]
    Unreachable { target: String, reason: String },
    #[error("cannot read the sidecar's response: {}", format_error_chain(.0))]
    ReadBody(hyper::Error),
    #[error("cannot decode the sidecar's response: {0}")]
    DecodeBody(serde_json::Error),
    #[error("no response within {RESPONSE_TIMEOUT:?}; the request may still have been executed")]
    Timeout,
    /// The sidecar responded with an error status.
    #[error("{detail}")]
    Rejected { detail: String },
}

/// Runs `call`, which sends one request and reads its response, for at most [`RESPONSE_TIMEOUT`].
pub async fn call_with_timeout<T, E: From<ApiClientError>>(
    call: impl Future<Output = Result<T, E>>,
) -> Result<T, E> {
    tokio::time::timeout(RESPONSE_TIMEOUT, call).await.map_err(|_| ApiClientError::Timeout)?
}

impl SidecarTargetArgs {
    /// Returns a client for `--url`, or else one for each running pod that has a sidecar and that
    /// `resource`, if given, selects. Terminating pods come last.
    pub async fn find_sidecars(
        &self,
        cluster: &ClusterArgs,
        resource: Option<ResourceRef<'_>>,
    ) -> Result<Vec<SidecarClient>, ClusterError> {
        if let Some(url) = &self.url {
            return Ok(vec![SidecarClient::Direct { base_url: url.clone() }]);
        }
        let scope = cluster.create_scoped_client().await?;
        let selector = match resource {
            Some(resource) => get_pod_selector(&scope, resource).await?,
            None => Selector::default(),
        };
        let api = Api::<Pod>::default_namespaced(scope.client);
        let parameters = ListParams::default()
            .labels(&format!("{INJECT_LABEL}=true"))
            .fields("status.phase=Running");
        let mut pods = api.list(&parameters).await?.items;
        pods.retain(|pod| selector.matches(pod.labels()));
        pods.sort_by_key(|pod| pod.metadata.deletion_timestamp.is_some());
        let create_client = |pod: &Pod| SidecarClient::PortForward {
            pods: Box::new(api.clone()),
            pod_name: pod.name_any(),
        };
        Ok(pods.iter().map(create_client).collect())
    }
}

async fn get_pod_selector(
    scope: &ScopedClient,
    ResourceRef { kind, name }: ResourceRef<'_>,
) -> Result<Selector, ClusterError> {
    let resources = scope.list_resources().await?;
    resources
        .iter()
        .find(|resource| resource.kind == kind && resource.object.name_any() == name)
        .and_then(|resource| resource.get_pod_selector(&[]))
        .ok_or_else(|| ClusterError::NotFound {
            kind: kind.to_string(),
            name: name.to_owned(),
            namespace: scope.client.default_namespace().to_owned(),
        })
}

impl SidecarClient {
    /// Returns the sidecar's URL or the name of its pod.
    pub fn name(&self) -> &str {
        match self {
            Self::Direct { base_url } => base_url,
            Self::PortForward { pod_name, .. } => pod_name,
        }
    }

    /// Calls `endpoint`. `path_arguments` are the values of its path parameters, in order.
    pub async fn send_request<Request: Serialize, Response>(
        &self,
        endpoint: &Endpoint<Request, Response>,
        path_arguments: &[&str],
        body: &Request,
    ) -> Result<ApiResponse<Response>, ApiClientError> {
        let route = &endpoint.route;
        let base_url = match self {
            Self::Direct { base_url } => base_url.trim_end_matches('/'),
            Self::PortForward { .. } => "",
        };
        let body = if route.has_request_body() {
            serde_json::to_vec(body).expect("every request is representable as JSON")
        } else {
            Vec::new()
        };
        let request = http::Request::builder()
            .method(&route.method)
            .uri(format!("{base_url}{}", route.build_path(path_arguments)))
            .body(Full::from(body))
            .map_err(ApiClientError::InvalidUrl)?;
        let response = match self {
            Self::Direct { .. } => self.send_directly(request).await?,
            Self::PortForward { pods, pod_name } => {
                self.send_through_port_forward(pods, pod_name, request).await?
            }
        };
        Ok(ApiResponse { response, body_type: PhantomData })
    }

    async fn send_directly(
        &self,
        request: HttpRequest,
    ) -> Result<http::Response<Incoming>, ApiClientError> {
        let client = hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build_http();
        client.request(request).await.map_err(|error| self.to_transport_error(&error))
    }

    async fn send_through_port_forward(
        &self,
        pods: &Api<Pod>,
        pod_name: &str,
        request: HttpRequest,
    ) -> Result<http::Response<Incoming>, ApiClientError> {
        let stream = pods
            .portforward(pod_name, &[API_PORT])
            .await
            .map_err(|error| self.to_unreachable_error(ClusterError::from(error).to_string()))?
            .take_stream(API_PORT)
            .ok_or_else(|| {
                self.to_unreachable_error(format!("port {API_PORT} was not forwarded"))
            })?;
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream))
            .await
            .map_err(|error| self.to_transport_error(&error))?;
        tokio::spawn(connection);
        sender.send_request(request).await.map_err(|error| self.to_transport_error(&error))
    }

    fn to_transport_error(&self, error: &dyn Error) -> ApiClientError {
        self.to_unreachable_error(format_error_chain(error))
    }

    fn to_unreachable_error(&self, reason: String) -> ApiClientError {
        ApiClientError::Unreachable { target: self.name().to_owned(), reason }
    }
}

impl<T> ApiResponse<T> {
    pub fn status(&self) -> StatusCode {
        self.response.status()
    }

    /// Returns the unread body, for an endpoint that streams.
    pub fn into_body(self) -> Incoming {
        self.response.into_body()
    }

    /// Reads the body of a successful response. An error status becomes an error with its detail.
    pub async fn read_bytes(self) -> Result<Bytes, ApiClientError> {
        let status = self.status();
        let body = self.response.collect().await.map_err(ApiClientError::ReadBody)?.to_bytes();
        if status.is_success() {
            return Ok(body);
        }
        let detail = match serde_json::from_slice::<ProblemDetails<'_>>(&body) {
            Ok(problem) => problem.detail.into_owned(),
            Err(_) => format!("the sidecar responded with status {status}"),
        };
        Err(ApiClientError::Rejected { detail })
    }

    /// Reads and decodes the body of a successful response.
    pub async fn read_json(self) -> Result<T, ApiClientError>
    where
        T: DeserializeOwned,
    {
        serde_json::from_slice(&self.read_bytes().await?).map_err(ApiClientError::DecodeBody)
    }
}
