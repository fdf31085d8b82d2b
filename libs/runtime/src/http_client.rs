//! Fetches small documents, such as a JWKS or a Prometheus query result, over HTTP/1.1 or HTTPS.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::Response;
use http::header::USER_AGENT;
use http_body_util::{BodyExt, Empty, LengthLimitError, Limited};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::{self, Client};
use hyper_util::rt::TokioExecutor;

use crate::error_chain::format_error_chain;
use crate::tls::{TlsConfigError, build_client_config};

const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_BODY_BYTES: usize = 1 << 20;

type HyperClient = Client<HttpsConnector<HttpConnector>, Empty<Bytes>>;

/// An HTTP client for one CA bundle. It does not follow redirects.
#[derive(Clone)]
pub struct HttpClient {
    client: Result<HyperClient, Arc<TlsConfigError>>,
}

/// The reason that [`HttpClient::fetch`] returned no response.
#[derive(Debug, thiserror::Error)]
pub enum FetchError {
    /// The client's CA bundle is invalid.
    #[error("invalid CA bundle: {0}")]
    InvalidCaBundle(Arc<TlsConfigError>),
    /// The URL or a header is invalid.
    #[error("invalid request: {0}")]
    InvalidRequest(http::Error),
    /// The connection failed before the response head arrived.
    #[error("{}", format_error_chain(.0))]
    Request(legacy::Error),
    /// The connection failed during the response body.
    #[error("cannot read the response body: {}", format_error_chain(&**.0))]
    ResponseBody(Box<dyn std::error::Error + Send + Sync>),
    /// The response body exceeds the size limit.
    #[error("the response body exceeds the limit of {MAX_BODY_BYTES} bytes")]
    ResponseTooLarge,
    /// The whole response did not arrive in time.
    #[error("the request timed out after {FETCH_TIMEOUT:?}")]
    TimedOut,
}

impl HttpClient {
    /// Creates a client that trusts `ca_bundle`, or the public CAs if it is `None`. If `ca_bundle` is
    /// invalid, every fetch returns that error, so a poller reports it as it reports any other failure.
    pub fn new(ca_bundle: Option<&[u8]>) -> Self {
        Self { client: build_hyper_client(ca_bundle).map_err(Arc::new) }
    }

    /// Sends `request` with an empty body, and returns the whole response, whatever its status.
    pub async fn fetch(
        &self,
        request: http::request::Builder,
    ) -> Result<Response<Bytes>, FetchError> {
        let client =
            self.client.as_ref().map_err(Arc::clone).map_err(FetchError::InvalidCaBundle)?;
        let request = request
            .header(USER_AGENT, concat!("sluice/", env!("CARGO_PKG_VERSION")))
            .body(Empty::new())
            .map_err(FetchError::InvalidRequest)?;
        let round_trip = async {
            let response = client.request(request).await.map_err(FetchError::Request)?;
            let (head, body) = response.into_parts();
            match Limited::new(body, MAX_BODY_BYTES).collect().await {
                Ok(body) => Ok(Response::from_parts(head, body.to_bytes())),
                Err(error) if error.is::<LengthLimitError>() => Err(FetchError::ResponseTooLarge),
                Err(error) => Err(FetchError::ResponseBody(error)),
            }
        };
        tokio::time::timeout(FETCH_TIMEOUT, round_trip).await.map_err(|_| FetchError::TimedOut)?
    }
}

fn build_hyper_client(ca_bundle: Option<&[u8]>) -> Result<HyperClient, TlsConfigError> {
    let connector = HttpsConnectorBuilder::new()
        .with_tls_config(build_client_config(ca_bundle)?)
        .https_or_http()
        .enable_http1()
        .build();
    // Polls are seconds or minutes apart. With a new connection for each, none fails on a stale one.
    Ok(Client::builder(TokioExecutor::new()).pool_max_idle_per_host(0).build(connector))
}

#[cfg(test)]
mod tests {
    use http::Request;
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
    use tokio::net::TcpListener;

    use super::*;

    /// Starts a server that responds to one request with `body_size` bytes, and returns its URL.
    async fn start_server(body_size: usize) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/", listener.local_addr().unwrap());
        tokio::spawn(async move {
            let (mut stream, _) = listener.accept().await.unwrap();
            let mut lines = BufReader::new(&mut stream).lines();
            while !lines.next_line().await.unwrap().unwrap().is_empty() {}
            let body = "x".repeat(body_size);
            let response = format!("HTTP/1.1 404 \r\ncontent-length: {body_size}\r\n\r\n{body}");
            let _ = stream.write_all(response.as_bytes()).await;
        });
        url
    }

    #[tokio::test]
    async fn a_response_body_may_reach_the_size_limit_but_not_exceed_it() {
        let client = HttpClient::new(None);
        let url = start_server(MAX_BODY_BYTES).await;
        let response = client.fetch(Request::get(url)).await.unwrap();
        assert_eq!(response.status(), 404);
        assert_eq!(response.body().len(), MAX_BODY_BYTES);

        let url = start_server(MAX_BODY_BYTES + 1).await;
        let result = client.fetch(Request::get(url)).await;
        assert!(matches!(result, Err(FetchError::ResponseTooLarge)));
    }

    #[tokio::test]
    async fn an_invalid_ca_bundle_fails_every_fetch() {
        let client = HttpClient::new(Some(b"-----BEGIN CERTIFICATE-----\n"));
        let url = start_server(0).await;
        for _ in 0..2 {
            let result = client.fetch(Request::get(&url)).await;
            assert!(matches!(result, Err(FetchError::InvalidCaBundle(_))));
        }
    }
}
