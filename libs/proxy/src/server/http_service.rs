//! Serves HTTP/1 or HTTP/2 on one client connection, until it closes, times out or is drained.

use std::pin::pin;
use std::sync::{Arc, LazyLock};

use http::header::{CONNECTION, TRANSFER_ENCODING};
use http::{HeaderValue, Version};
use hyper::body::{Body as _, Incoming};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use tokio::io::{AsyncRead, AsyncWrite};

use super::monitored_stream::MonitoredStream;
use super::timeouts::{ConnectionTimeout, wait_for_timeout};
use super::{Connection, Handler, RejectionBuilder};
use crate::activity::ConnectionActivity;
use crate::body::Body;
use crate::headers::RequestHeadError;
use crate::limits::{HTTP2_CONNECTION_WINDOW_BYTES, HTTP2_STREAM_WINDOW_BYTES, MAX_HEAD_BYTES};
use crate::tunnel::Tunnel;

const HTTP2_MAX_CONCURRENT_STREAMS: u32 = 1024;

static CONNECTION_BUILDER: LazyLock<auto::Builder<TokioExecutor>> = LazyLock::new(|| {
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder
        .http1()
        .preserve_header_case(true)
        .title_case_headers(true)
        .max_buf_size(MAX_HEAD_BYTES as usize)
        // `wait_for_timeout` enforces this timeout, without a timer for each request.
        .header_read_timeout(None);
    builder
        .http2()
        .timer(TokioTimer::new())
        .initial_stream_window_size(HTTP2_STREAM_WINDOW_BYTES)
        .initial_connection_window_size(HTTP2_CONNECTION_WINDOW_BYTES)
        .max_concurrent_streams(HTTP2_MAX_CONCURRENT_STREAMS)
        .max_header_list_size(MAX_HEAD_BYTES);
    builder
});

pub(super) async fn serve_connection(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    handler: Arc<impl Handler>,
    connection: Connection,
    build_rejection: RejectionBuilder,
) {
    let activity = Arc::new(ConnectionActivity::default());
    let connection = Arc::new(connection);
    let stream = TokioIo::new(MonitoredStream::new(stream, activity.clone()));
    let service = hyper::service::service_fn(|request: http::Request<Incoming>| {
        let handler = handler.clone();
        let connection = connection.clone();
        let is_http1 = request.version() != Version::HTTP_2;
        let has_ambiguous_framing =
            activity.take_ambiguous_framing() && request.headers().contains_key(TRANSFER_ENCODING);
        let in_flight_guard = activity.start_request(is_http1);
        let mut request = request.map(Body::from);
        if !request.body().is_end_stream() {
            request.body_mut().set_in_flight_guard(activity.start_request(is_http1));
        }
        async move {
            if has_ambiguous_framing {
                return Ok(build_rejection(RequestHeadError::AmbiguousFraming));
            }
            let mut response = handler.handle(request, &connection).await?;
            response.body_mut().set_in_flight_guard(in_flight_guard);
            if let Some(tunnel) = Tunnel::take_from_response(&mut response) {
                connection.drain.spawn(tunnel.relay_connections());
            } else if is_http1 && connection.drain.is_draining() {
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            Ok::<_, h2::Error>(response)
        }
    });

    let mut http_connection =
        pin!(CONNECTION_BUILDER.serve_connection_with_upgrades(stream, service));
    let mut grace_period = pin!(connection.drain.wait_for_grace_period());
    let mut is_shutting_down = false;
    loop {
        tokio::select! {
            biased;
            result = http_connection.as_mut() => {
                if let Err(error) = result {
                    tracing::debug!(%error, "a client connection ended with an error");
                }
                return;
            }
            () = &mut grace_period, if !is_shutting_down => {}
            timeout = wait_for_timeout(&activity) => {
                if timeout == ConnectionTimeout::Stalled || is_shutting_down {
                    return;
                }
            }
        }
        http_connection.as_mut().graceful_shutdown();
        is_shutting_down = true;
    }
}
