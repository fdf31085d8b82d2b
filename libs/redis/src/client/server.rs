//! Opens a low-latency connection to one Redis server.

use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{AsyncConnectionConfig, Client, IntoConnectionInfo, RedisResult, TlsCertificates};

use crate::config::RedisConfig;
use crate::redis_url::RedisUrl;

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

/// Connects to `server` with Nagle's algorithm disabled. For TLS, `ca_bundle` is the PEM of the CA
/// certificates to trust instead of the public ones.
///
/// The connection never reconnects by itself, so it reaches the same server process, with the same
/// `run_id`, for as long as it works.
pub async fn connect_to_server(
    server: impl IntoConnectionInfo,
    ca_bundle: Option<&[u8]>,
    connection_config: AsyncConnectionConfig,
) -> RedisResult<MultiplexedConnection> {
    let server = server.into_connection_info()?.set_tcp_settings(build_tcp_settings());
    let client = match ca_bundle {
        Some(ca_bundle) => Client::build_with_tls(server, build_tls_certificates(ca_bundle))?,
        None => Client::open(server)?,
    };
    let connection_config = connection_config.set_connection_timeout(Some(CONNECT_TIMEOUT));
    client.get_multiplexed_async_connection_with_config(&connection_config).await
}

/// Connects to `url` with the CA bundle and the response timeout of `config`.
pub(super) async fn connect_to_url(
    url: &RedisUrl,
    config: &RedisConfig,
) -> RedisResult<MultiplexedConnection> {
    let connection_config =
        AsyncConnectionConfig::new().set_response_timeout(Some(config.response_timeout));
    connect_to_server(url.expose_secret(), config.ca_bundle.as_deref(), connection_config).await
}

pub(super) fn build_tcp_settings() -> TcpSettings {
    TcpSettings::default().set_nodelay(true)
}

pub(super) fn build_tls_certificates(ca_bundle: &[u8]) -> TlsCertificates {
    TlsCertificates { client_tls: None, root_cert: Some(ca_bundle.to_vec()) }
}
