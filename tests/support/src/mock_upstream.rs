//! Runs an in-process HTTP or TCP server whose behaviour the test defines.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use http::{HeaderName, HeaderValue, Request, Response};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Collected, Full};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use serde_json::{Map, Value, json};
use tokio::io::{AsyncBufRead, AsyncBufReadExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::task::{JoinHandle, JoinSet};

use crate::allocate_address;

/// The runtime of every mock server and test client.
pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// The body of a [`MockUpstream`]'s response.
pub type MockBody = BoxBody<Bytes, hyper::Error>;

/// A mock server. Dropping it closes its listener and its connections.
pub struct MockUpstream {
    /// The listen address.
    pub address: SocketAddr,
    connection_count: Arc<AtomicUsize>,
    accept_task: JoinHandle<()>,
}

impl MockUpstream {
    /// Starts a server that responds with a JSON object: `name` under the key `app`, and the
    /// request's `method`, `uri`, `headers` and `body`.
    pub fn start_echo(name: &'static str) -> Self {
        Self::start_http(move |request| async move {
            let (head, body) = request.into_parts();
            let body = body.collect().await.map_or_default(Collected::to_bytes);
            let encode_header = |(name, value): (&HeaderName, &HeaderValue)| {
                (name.to_string(), Value::from(String::from_utf8_lossy(value.as_bytes())))
            };
            let echo = json!({
                "app": name,
                "method": head.method.as_str(),
                "uri": head.uri.to_string(),
                "headers": head.headers.iter().map(encode_header).collect::<Map<_, _>>(),
                "body": String::from_utf8_lossy(&body),
            });
            Response::new(build_body(echo.to_string()))
        })
    }

    /// Starts an HTTP/1 and HTTP/2 server that passes each request to `handler`.
    pub fn start_http<F>(
        handler: impl Fn(Request<Incoming>) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Response<MockBody>> + Send + 'static,
    {
        Self::start_tcp(move |stream| {
            let handler = handler.clone();
            let service = hyper::service::service_fn(move |request| {
                let response = handler(request);
                async { Ok::<_, Infallible>(response.await) }
            });
            async move {
                let server = auto::Builder::new(TokioExecutor::new());
                let _ = server.serve_connection_with_upgrades(TokioIo::new(stream), service).await;
            }
        })
    }

    /// Starts a TCP server that passes each connection to `handler`, which may violate HTTP.
    pub fn start_tcp<F>(handler: impl Fn(TcpStream) -> F + Send + 'static) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let address = allocate_address();
        let listener = RUNTIME.block_on(TcpListener::bind(address)).unwrap();
        let connection_count = Arc::<AtomicUsize>::default();
        let accept_task = RUNTIME.spawn({
            let connection_count = connection_count.clone();
            async move {
                let mut connection_tasks = JoinSet::new();
                while let Ok((stream, _)) = listener.accept().await {
                    connection_count.fetch_add(1, Ordering::Relaxed);
                    stream.set_nodelay(true).unwrap();
                    connection_tasks.spawn(handler(stream));
                }
            }
        });
        Self { address, connection_count, accept_task }
    }

    /// The number of connections that the server has accepted.
    pub fn connection_count(&self) -> usize {
        self.connection_count.load(Ordering::Relaxed)
    }
}

impl Drop for MockUpstream {
    fn drop(&mut self) {
        self.accept_task.abort();
        let _ = RUNTIME.block_on(&mut self.accept_task);
    }
}

/// Builds a response body that consists of `bytes`.
pub fn build_body(bytes: impl Into<Bytes>) -> MockBody {
    Full::new(bytes.into()).map_err(|never| match never {}).boxed()
}

/// Reads the head of an HTTP/1 message. The result is empty if the connection has closed.
pub async fn read_head(stream: &mut (impl AsyncBufRead + Unpin)) -> String {
    let mut head = String::new();
    while stream.read_line(&mut head).await.is_ok_and(|length| length > 2) {}
    head
}
