//! Builds the rustls configurations of the operator and the sidecar, and accepts TLS handshakes.
//!
//! A CA bundle is a list of certificates in PEM format.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ResolvesServerCert, VerifierBuilderError, WebPkiClientVerifier};
use rustls::{ClientConfig, ConfigBuilder, RootCertStore, ServerConfig, WantsVerifier};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

/// The reason that a TLS configuration could not be built.
#[derive(Debug, thiserror::Error)]
pub enum TlsConfigError {
    /// A certificate or a private key is not valid PEM.
    #[error(transparent)]
    Pem(#[from] pem::Error),
    /// rustls rejected a certificate or a private key.
    #[error(transparent)]
    Rustls(#[from] rustls::Error),
    /// The CA bundle cannot verify client certificates.
    #[error(transparent)]
    ClientVerifier(#[from] VerifierBuilderError),
}

/// The reason that [`accept_handshake`] failed.
#[derive(Debug, thiserror::Error)]
pub enum HandshakeError {
    /// The handshake ended with a protocol error or an I/O error.
    #[error("the TLS handshake failed: {0}")]
    Failed(io::Error),
    /// The client did not complete the handshake in time.
    #[error("the TLS handshake timed out after {HANDSHAKE_TIMEOUT:?}")]
    TimedOut,
}

/// The credentials for mutual TLS, in PEM format.
#[derive(Clone, Copy)]
pub struct MutualTlsPem<'a> {
    /// The certificate that is presented both as a client and as a server.
    pub certificate: &'a [u8],
    /// The private key of `certificate`.
    pub private_key: &'a [u8],
    /// The only certificates that are trusted, in both directions.
    pub ca_bundle: &'a [u8],
}

/// The two configurations of an endpoint that uses mutual TLS.
#[derive(Clone)]
pub struct MutualTlsConfig {
    /// The configuration for outbound connections.
    pub client: Arc<ClientConfig>,
    /// The configuration for inbound connections.
    pub server: Arc<ServerConfig>,
}

/// Builds a client configuration that trusts `ca_bundle`, or the public CAs if it is `None`. The public
/// CAs are compiled in, because the container image has no files except the programs.
pub fn build_client_config(ca_bundle: Option<&[u8]>) -> Result<ClientConfig, TlsConfigError> {
    let roots = match ca_bundle {
        Some(ca_bundle) => parse_ca_bundle(ca_bundle)?,
        None => webpki_roots::TLS_SERVER_ROOTS.iter().cloned().collect(),
    };
    Ok(create_client_builder()?.with_root_certificates(roots).with_no_client_auth())
}

/// Builds a client configuration that trusts the valid entries of `ca_bundle` and ignores the others.
pub fn build_lenient_client_config(ca_bundle: &[u8]) -> Result<ClientConfig, TlsConfigError> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(ca_bundle).flatten());
    Ok(create_client_builder()?.with_root_certificates(roots).with_no_client_auth())
}

/// Builds a server configuration that gets its certificate from `resolver` at each handshake, and does
/// not authenticate clients.
pub fn build_server_config(
    resolver: Arc<dyn ResolvesServerCert>,
) -> Result<ServerConfig, TlsConfigError> {
    Ok(create_server_builder()?.with_no_client_auth().with_cert_resolver(resolver))
}

/// Builds the configurations with which both ends of a connection authenticate each other.
pub fn build_mutual_config(pem: MutualTlsPem<'_>) -> Result<MutualTlsConfig, TlsConfigError> {
    let certificate = CertificateDer::from_pem_slice(pem.certificate)?;
    let private_key = PrivateKeyDer::from_pem_slice(pem.private_key)?;
    let roots = Arc::new(parse_ca_bundle(pem.ca_bundle)?);

    let client = create_client_builder()?
        .with_root_certificates(roots.clone())
        .with_client_auth_cert(vec![certificate.clone()], private_key.clone_key())?;
    let verifier = WebPkiClientVerifier::builder_with_provider(roots, create_provider()).build()?;
    let server = create_server_builder()?
        .with_client_cert_verifier(verifier)
        .with_single_cert(vec![certificate], private_key)?;
    Ok(MutualTlsConfig { client: Arc::new(client), server: Arc::new(server) })
}

/// Performs the server side of a TLS handshake on `stream`, with a timeout of 5 seconds.
pub async fn accept_handshake(
    acceptor: &TlsAcceptor,
    stream: TcpStream,
) -> Result<TlsStream<TcpStream>, HandshakeError> {
    match tokio::time::timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await {
        Ok(result) => result.map_err(HandshakeError::Failed),
        Err(_) => Err(HandshakeError::TimedOut),
    }
}

fn parse_ca_bundle(ca_bundle: &[u8]) -> Result<RootCertStore, TlsConfigError> {
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_slice_iter(ca_bundle) {
        roots.add(certificate?)?;
    }
    Ok(roots)
}

fn create_provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}

fn create_client_builder() -> Result<ConfigBuilder<ClientConfig, WantsVerifier>, rustls::Error> {
    ClientConfig::builder_with_provider(create_provider()).with_safe_default_protocol_versions()
}

fn create_server_builder() -> Result<ConfigBuilder<ServerConfig, WantsVerifier>, rustls::Error> {
    ServerConfig::builder_with_provider(create_provider()).with_safe_default_protocol_versions()
}

#[cfg(test)]
mod tests {
    use tokio_rustls::TlsConnector;

    use super::*;

    const INVALID_CERTIFICATE: &str =
        "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";

    /// Returns a configuration that trusts only its own certificate, and that certificate.
    fn generate_mutual_config() -> (MutualTlsConfig, String) {
        let generated = rcgen::generate_simple_self_signed(["peer".to_owned()]).unwrap();
        let certificate = generated.cert.pem();
        let config = build_mutual_config(MutualTlsPem {
            certificate: certificate.as_bytes(),
            private_key: generated.signing_key.serialize_pem().as_bytes(),
            ca_bundle: certificate.as_bytes(),
        });
        (config.unwrap(), certificate)
    }

    async fn is_handshake_accepted(client: Arc<ClientConfig>, server: Arc<ServerConfig>) -> bool {
        let (client_stream, server_stream) = tokio::io::duplex(1 << 16);
        let connect = TlsConnector::from(client).connect("peer".try_into().unwrap(), client_stream);
        let accept = TlsAcceptor::from(server).accept(server_stream);
        let (client_result, server_result) = tokio::join!(connect, accept);
        client_result.is_ok() && server_result.is_ok()
    }

    #[tokio::test]
    async fn mutual_tls_requires_a_trusted_certificate_at_both_ends() {
        let (config, certificate) = generate_mutual_config();
        let (untrusted_config, _) = generate_mutual_config();
        let anonymous_client = build_client_config(Some(certificate.as_bytes())).unwrap();
        assert!(is_handshake_accepted(config.client.clone(), config.server.clone()).await);
        assert!(!is_handshake_accepted(config.client, untrusted_config.server).await);
        assert!(!is_handshake_accepted(anonymous_client.into(), config.server).await);
    }

    #[test]
    fn only_the_lenient_builder_accepts_an_invalid_ca_certificate() {
        assert!(build_client_config(Some(INVALID_CERTIFICATE.as_bytes())).is_err());
        assert!(build_lenient_client_config(INVALID_CERTIFICATE.as_bytes()).is_ok());
    }
}
