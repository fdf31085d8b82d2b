//! The shop's HTTP server. `POST /items/{sku}/buy` runs under a lock, `POST /sale/{sku}` creates an
//! order, and every other request returns the version.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use http::{Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use crate::client::{HttpClient, create_client_builder};
use crate::fault_injection::FaultInjector;

/// How long a purchase holds its lock. It is long enough for concurrent purchases to conflict.
const PURCHASE_DURATION: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct ShopServer {
    #[arg(long, default_value = "0.0.0.0:8080")]
    listen: SocketAddr,
    #[arg(long, env = "VERSION", default_value = "v1")]
    version: String,
    #[arg(long, env = "HOSTNAME", default_value = "local")]
    pod: String,
    /// The URL of the sidecar API. In a pod, the operator sets the variable.
    #[arg(long, env = "SLUICE_URL", default_value = "http://127.0.0.1:7580")]
    sluice: String,
    #[command(flatten)]
    faults: FaultInjector,
    #[arg(skip = create_client_builder().build_http())]
    client: HttpClient,
}

impl ShopServer {
    pub async fn run(self) -> anyhow::Result<()> {
        let listener = TcpListener::bind(self.listen).await?;
        let shop = Arc::new(self);
        let mut terminate = signal(SignalKind::terminate())?;
        loop {
            let (stream, _) = tokio::select! {
                accepted = listener.accept() => accepted?,
                _ = terminate.recv() => return Ok(()),
            };
            stream.set_nodelay(true)?;
            let shop = shop.clone();
            tokio::spawn(async move {
                let service = hyper::service::service_fn(|request| {
                    let shop = shop.clone();
                    async move { shop.handle_request(request).await }
                });
                auto::Builder::new(TokioExecutor::new())
                    .serve_connection(TokioIo::new(stream), service)
                    .await
            });
        }
    }

    async fn handle_request(
        &self,
        request: Request<Incoming>,
    ) -> http::Result<Response<Full<Bytes>>> {
        let path = if request.method() == Method::POST { request.uri().path() } else { "" };
        let result = match path.split('/').collect::<Vec<_>>()[..] {
            ["", "items", sku, "buy"] => Some(self.buy_item(sku).await),
            ["", "sale", sku] => Some(self.create_order(sku).await),
            _ => None,
        };
        let (status, body) = match result {
            Some(result) => result.unwrap_or_else(|error| {
                (StatusCode::INTERNAL_SERVER_ERROR, json!({ "error": format!("{error:#}") }))
            }),
            None if request.uri().path() != "/healthz" && self.faults.inject_faults().await => {
                (self.faults.fail_status, json!({ "error": "this version is faulty" }))
            }
            None => (StatusCode::OK, json!({ "hello": self.version })),
        };
        Response::builder()
            .status(status)
            .header("content-type", "application/json")
            .header("shop-version", &self.version)
            .header("shop-pod", &self.pod)
            .body(format!("{body}\n").into())
    }

    /// Creates an order. The sidecar has already reserved the unit and rejected duplicates.
    async fn create_order(&self, sku: &str) -> anyhow::Result<(StatusCode, Value)> {
        let (status, generated) = self.call_sidecar("ids/orders", &json!({})).await?;
        anyhow::ensure!(
            status == StatusCode::OK,
            "cannot generate an id: status {status}, body {generated}"
        );
        Ok((StatusCode::OK, json!({ "bought": sku, "order": generated["ids"][0] })))
    }

    async fn call_sidecar(&self, path: &str, body: &Value) -> anyhow::Result<(StatusCode, Value)> {
        let request = Request::post(format!("{}/v1/{path}", self.sluice));
        let response = self.client.request(request.body(body.to_string().into())?).await?;
        Ok((response.status(), serde_json::from_slice(&response.collect().await?.to_bytes())?))
    }

    async fn buy_item(&self, sku: &str) -> anyhow::Result<(StatusCode, Value)> {
        let (status, acquired) =
            self.call_sidecar("locks/orders/acquire", &json!({ "key": sku })).await?;
        if status != StatusCode::OK {
            return Ok((status, acquired));
        }

        // A real shop would write to its database here, with the token in the same statement.
        tokio::time::sleep(PURCHASE_DURATION).await;

        let lease =
            acquired["lease"].as_str().context("the acquire response has no `lease` field")?;
        let release = Request::delete(format!("{}/v1/leases/{lease}", self.sluice));
        self.client.request(release.body(Full::default())?).await?;
        Ok((StatusCode::OK, json!({ "bought": sku, "token": acquired["token"] })))
    }
}
