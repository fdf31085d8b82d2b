//! Runs the app's probes and hooks on behalf of the kubelet, with the kubelet's success criteria.
//!
//! A redirected port sends the kubelet to the sidecar like any other client. So its probes are
//! rewritten to use the admin port, where no rule applies, and reach the app from inside the pod.

use std::fmt::Display;
use std::net::{IpAddr, SocketAddr};

use bytes::{BufMut, BytesMut};
use http::header::{CONNECTION, CONTENT_TYPE, HOST, LOCATION, TE};
use http::{HeaderMap, HeaderValue, StatusCode, Version};
use http_body_util::{BodyExt, Limited};
use sluice_crds::constants::ADMIN_PORT;
use sluice_protocol::pod_config::Probe;
use sluice_proxy::body::{Body, Request, Response};
use sluice_proxy::client::{Endpoint, ForwardError, Upstream};
use sluice_proxy::server::Connection;
use tokio::net::TcpStream;
use url::{Position, Url};

use super::build_ok_response;
use crate::error::{ErrorCode, Problem};

/// The kubelet's limit on the length of a redirect chain.
const MAX_REDIRECTS: usize = 10;
const MAX_GRPC_RESPONSE_BYTES: usize = 4096;
/// The gRPC frame of a `HealthCheckResponse` whose status is `SERVING`.
const GRPC_SERVING_FRAME: &[u8] = b"\0\0\0\0\x02\x08\x01";

/// The reason that a probe produced no response from the app, or a failing gRPC status.
#[derive(Debug, thiserror::Error)]
pub(super) enum ProbeError {
    /// The request could not be built or sent, or its response could not be read.
    #[error("{0}")]
    Request(String),
    #[error("the app responded with {MAX_REDIRECTS} consecutive redirects")]
    TooManyRedirects,
    #[error("the app switched protocols")]
    UnexpectedUpgrade,
    #[error("the gRPC health status is not SERVING")]
    NotServing,
}

impl ProbeError {
    fn from_cause(cause: impl Display) -> Self {
        Self::Request(cause.to_string())
    }
}

impl From<ProbeError> for Problem {
    fn from(error: ProbeError) -> Self {
        ErrorCode::AppFailed.with_detail(format!("the app's probe failed: {error}"))
    }
}

/// Runs `probe` against the app. It has no timeout of its own: the future is dropped when the
/// kubelet times out and disconnects.
pub(super) async fn run_probe(
    probe: &Probe,
    pod_ip: IpAddr,
    kubelet_headers: &HeaderMap,
    connection: &Connection,
) -> Result<Response, ProbeError> {
    match probe {
        Probe::Http { port, path } => {
            run_http_probe((pod_ip, *port).into(), path, kubelet_headers, connection).await
        }
        Probe::Grpc { port, service } => {
            run_grpc_probe((pod_ip, *port).into(), service, connection).await
        }
        Probe::Tcp { port } => {
            TcpStream::connect((pod_ip, *port)).await.map_err(ProbeError::from_cause)?;
            Ok(build_ok_response())
        }
    }
}

async fn run_http_probe(
    mut address: SocketAddr,
    path: &str,
    kubelet_headers: &HeaderMap,
    connection: &Connection,
) -> Result<Response, ProbeError> {
    let mut url = Url::parse(&format!("http://{address}{path}")).map_err(ProbeError::from_cause)?;
    for _ in 0..MAX_REDIRECTS {
        let request = build_http_request(address, &url, kubelet_headers)?;
        let mut response = send_request(address, request, connection).await?;
        let location = match response.headers().get(LOCATION) {
            Some(location) if response.status().is_redirection() => location,
            _ => return Ok(response),
        };
        let location = location.to_str().map_err(ProbeError::from_cause)?;
        let next_url = url.join(location).map_err(ProbeError::from_cause)?;
        if next_url.host() != url.host() || next_url.scheme() != "http" {
            // The kubelet treats a redirect that it does not follow as a success.
            *response.status_mut() = StatusCode::OK;
            return Ok(response);
        }
        address.set_port(next_url.port().unwrap_or(80));
        url = next_url;
    }
    Err(ProbeError::TooManyRedirects)
}

fn build_http_request(
    address: SocketAddr,
    url: &Url,
    kubelet_headers: &HeaderMap,
) -> Result<Request, ProbeError> {
    let path_and_query = &url[Position::BeforePath..Position::AfterQuery];
    let mut request = Request::default();
    *request.uri_mut() = path_and_query.parse().map_err(ProbeError::from_cause)?;
    // Unless the probe sets its own Host header, the kubelet's names the admin port.
    let admin_port_suffix = format!(":{ADMIN_PORT}");
    let host = match kubelet_headers.get(HOST) {
        Some(host) if !host.as_bytes().ends_with(admin_port_suffix.as_bytes()) => host.clone(),
        _ => address.to_string().try_into().map_err(ProbeError::from_cause)?,
    };
    *request.headers_mut() = kubelet_headers.clone();
    request.headers_mut().insert(HOST, host);
    request.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    Ok(request)
}

/// Calls `grpc.health.v1.Health/Check`.
async fn run_grpc_probe(
    address: SocketAddr,
    service: &str,
    connection: &Connection,
) -> Result<Response, ProbeError> {
    let request = http::Request::post(format!("http://{address}/grpc.health.v1.Health/Check"))
        .version(Version::HTTP_2)
        .header(CONTENT_TYPE, "application/grpc")
        .header(TE, "trailers")
        .body(Body::from_bytes(encode_health_check_request(service)))
        .map_err(ProbeError::from_cause)?;
    let response = send_request(address, request, connection).await?;
    let body = Limited::new(response.into_body(), MAX_GRPC_RESPONSE_BYTES);
    let body = body.collect().await.map_err(ProbeError::from_cause)?;
    let grpc_status = body.trailers().and_then(|trailers| trailers.get("grpc-status"));
    if grpc_status.is_some_and(|status| status == "0") && body.to_bytes() == GRPC_SERVING_FRAME {
        Ok(build_ok_response())
    } else {
        Err(ProbeError::NotServing)
    }
}

/// Encodes the gRPC frame of a `HealthCheckRequest`, whose only field is the string `service`.
fn encode_health_check_request(service: &str) -> BytesMut {
    const SERVICE_FIELD_TAG: u8 = 0x0a;
    let mut message = vec![SERVICE_FIELD_TAG];
    // The length is a varint: seven bits in each byte, with the high bit set on all but the last.
    let mut length = service.len();
    while length >= 0x80 {
        message.push(length.to_le_bytes()[0] | 0x80);
        length >>= 7;
    }
    message.push(length.to_le_bytes()[0]);
    message.extend_from_slice(service.as_bytes());

    // The five-byte prefix is a zero compression flag and a 32-bit length.
    let mut frame = BytesMut::new();
    frame.put_uint(message.len() as u64, 5);
    frame.put_slice(&message);
    frame
}

/// Sends `request` on a new connection, as the kubelet does. A reused connection could still work
/// after the app has stopped accepting.
async fn send_request(
    address: SocketAddr,
    request: Request,
    connection: &Connection,
) -> Result<Response, ProbeError> {
    let upstream = Upstream::new(Endpoint::App(address.to_string()));
    upstream.forward(request, connection).await.map_err(|error| match error {
        ForwardError::NotSent { source, .. } => ProbeError::from_cause(source),
        ForwardError::Upstream(source) => ProbeError::from_cause(source),
        ForwardError::UnexpectedUpgrade => ProbeError::UnexpectedUpgrade,
    })
}

#[cfg(test)]
mod tests {
    use http_body_util::StreamBody;
    use hyper::body::Frame;
    use sluice_proxy::server::Drain;
    use sluice_test_support::{MockUpstream, RUNTIME, allocate_address, build_body};

    use super::*;
    use crate::response::ResponseProtocol;

    /// Returns the HTTP status that the kubelet receives for `probe`.
    fn get_probe_status(address: SocketAddr, probe: &Probe) -> u16 {
        let connection = Connection::new(address, Drain::default());
        let result =
            RUNTIME.block_on(run_probe(probe, address.ip(), &HeaderMap::new(), &connection));
        let response =
            result.unwrap_or_else(|error| Problem::from(error).to_response(ResponseProtocol::Http));
        response.status().as_u16()
    }

    #[test]
    fn an_http_probe_follows_local_redirects_and_returns_the_final_status() {
        let upstream = MockUpstream::start_http(|request| async move {
            let (status, location) = match request.uri().path() {
                "/moved" => (302, "unhealthy"),
                "/external" => (302, "http://external.invalid/"),
                "/loop" => (302, "/loop"),
                "/unhealthy" => (503, ""),
                _ => (200, ""),
            };
            http::Response::builder()
                .status(status)
                .header(LOCATION, location)
                .body(build_body(""))
                .unwrap()
        });
        let probe_path = |path: &str| {
            let probe = Probe::Http { port: upstream.address.port(), path: path.into() };
            get_probe_status(upstream.address, &probe)
        };
        assert_eq!(
            ["/", "/unhealthy", "/moved", "/external", "/loop"].map(probe_path),
            [200, 503, 503, 200, 502]
        );
    }

    #[test]
    fn a_tcp_probe_fails_when_the_app_does_not_listen() {
        let upstream = MockUpstream::start_echo("app");
        let probe_address =
            |address: SocketAddr| get_probe_status(address, &Probe::Tcp { port: address.port() });
        assert_eq!([upstream.address, allocate_address()].map(probe_address), [200, 502]);
    }

    #[test]
    fn a_grpc_probe_succeeds_only_for_the_status_serving() {
        let upstream = MockUpstream::start_http(|request| async {
            let request_frame = request.collect().await.unwrap().to_bytes();
            let status = if request_frame == b"\0\0\0\0\x06\x0a\x04shop"[..] { 1 } else { 2 };
            let trailers = HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]);
            let frames =
                [Frame::data(vec![0, 0, 0, 0, 2, 8, status].into()), Frame::trailers(trailers)];
            http::Response::new(StreamBody::new(futures_util::stream::iter(frames.map(Ok))).boxed())
        });
        let probe_service = |service: &str| {
            let probe = Probe::Grpc { port: upstream.address.port(), service: service.into() };
            get_probe_status(upstream.address, &probe)
        };
        assert_eq!(["shop", "other"].map(probe_service), [200, 502]);
    }
}
