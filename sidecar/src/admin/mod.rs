//! The handler of the admin port: metrics, health checks, and the kubelet's probes and hooks.

mod probe;

use std::net::IpAddr;
use std::sync::Arc;

use http::HeaderValue;
use http::header::CONTENT_TYPE;
use sluice_protocol::pod_config::{PodConfig, Probe};
use sluice_proxy::body::{Body, Request, Response};
use sluice_proxy::server::{Connection, Handler};

use crate::error::{ErrorCode, Problem};
use crate::metrics::MetricsRegistry;
use crate::response::ResponseProtocol;
use crate::state::SidecarState;

const METRICS_CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// The handler of the admin port.
pub struct AdminHandler {
    state: Arc<SidecarState>,
    metrics: Arc<MetricsRegistry>,
    /// The sidecar's pod, or `None` for a standalone sidecar.
    pod: Option<PodContext>,
}

/// The address and the injected configuration of the sidecar's pod.
pub struct PodContext {
    pub ip: IpAddr,
    pub config: PodConfig,
}

impl Handler for AdminHandler {
    async fn handle(
        &self,
        request: Request,
        connection: &Arc<Connection>,
    ) -> Result<Response, h2::Error> {
        let result = self.handle_request(request, connection).await;
        Ok(result.unwrap_or_else(|problem| problem.to_response(ResponseProtocol::Http)))
    }
}

impl AdminHandler {
    pub fn new(
        state: Arc<SidecarState>,
        metrics: Arc<MetricsRegistry>,
        pod: Option<PodContext>,
    ) -> Self {
        Self { state, metrics, pod }
    }

    async fn handle_request(
        &self,
        request: Request,
        connection: &Connection,
    ) -> Result<Response, Problem> {
        let path = request.uri().path();
        match (path, &self.pod) {
            ("/metrics", _) => Ok(self.build_metrics_response()),
            ("/healthz", _) => Ok(build_ok_response()),
            ("/readyz", _) => self.check_readiness().map(|()| build_ok_response()),
            (_, Some(pod)) if path == pod.config.get_terminating_path() => {
                tracing::info!("the pod is terminating; asking clients to reconnect");
                self.state.drain.start_drain();
                Ok(build_ok_response())
            }
            (_, Some(pod)) if let Some(probe) = pod.find_probe(path) => {
                Ok(Box::pin(probe::run_probe(probe, pod.ip, request.headers(), connection)).await?)
            }
            _ => Err(ErrorCode::NotFound
                .with_detail("the admin port has no such path; use /metrics, /healthz or /readyz")),
        }
    }

    fn build_metrics_response(&self) -> Response {
        let mut response = Response::new(Body::from_bytes(self.metrics.encode()));
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(METRICS_CONTENT_TYPE));
        response
    }

    fn check_readiness(&self) -> Result<(), Problem> {
        if !self.state.has_policy() {
            return Err(
                ErrorCode::NotReady.with_detail("the sidecar has not received a policy yet")
            );
        }
        if self.state.drain.is_stopping() {
            return Err(ErrorCode::NotReady.with_detail("the sidecar is stopping"));
        }
        if let Some(canary) = &self.state.policy.load().canary
            && let Some(error) = canary.get_connectivity_error()
        {
            return Err(ErrorCode::NotReady.with_detail(error));
        }
        Ok(())
    }
}

impl PodContext {
    /// Returns the app's probe or hook that the webhook redirected to `path`.
    fn find_probe(&self, path: &str) -> Option<&Probe> {
        let mut probes = self.config.probes.iter().enumerate();
        probes.find(|&(index, _)| path == self.config.get_probe_path(index)).map(|(_, probe)| probe)
    }
}

fn build_ok_response() -> Response {
    Response::new(Body::from_bytes("ok\n"))
}
