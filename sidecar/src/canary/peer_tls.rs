//! Mutual TLS between the pods of one release. Both ends present the release's certificate, and trust no
//! other release's.

use std::net::SocketAddr;

use rustls::pki_types::ServerName;
use sluice_crds::constants::PEER_SERVER_NAME;
use sluice_protocol::stream::PeerIdentity;
use sluice_proxy::client::Endpoint;
use sluice_runtime::tls::{MutualTlsConfig, MutualTlsPem, TlsConfigError, build_mutual_config};
use tokio_rustls::TlsAcceptor;

#[derive(Clone)]
pub(super) struct PeerTls {
    identity: PeerIdentity,
    config: MutualTlsConfig,
}

impl PeerTls {
    pub(super) fn new(identity: &PeerIdentity) -> Result<Self, TlsConfigError> {
        let config = build_mutual_config(MutualTlsPem {
            certificate: identity.certificate.as_bytes(),
            private_key: identity.private_key.0.as_bytes(),
            ca_bundle: identity.trusted_certificates.as_bytes(),
        })?;
        Ok(Self { identity: identity.clone(), config })
    }

    pub(super) fn has_identity(&self, identity: &PeerIdentity) -> bool {
        self.identity == *identity
    }

    /// Returns the endpoint for the peer port at `address`.
    pub(super) fn to_endpoint(&self, address: SocketAddr) -> Endpoint {
        let server_name =
            ServerName::try_from(PEER_SERVER_NAME).expect("the constant is a DNS name");
        Endpoint::Peer { address, server_name, tls_config: self.config.client.clone() }
    }

    pub(super) fn to_acceptor(&self) -> TlsAcceptor {
        self.config.server.clone().into()
    }
}
