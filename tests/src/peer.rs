//! Provides both ends of a TLS connection between peers, for tests that act as another sidecar.

use std::io::{self, BufRead, BufReader, Write};
use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};

use rcgen::CertifiedKey;
use serde_json::{Value, json};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::crypto::aws_lc_rs::default_provider;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{
    ClientConfig, ClientConnection, RootCertStore, ServerConfig, StreamOwned,
};

use crate::RawConnection;

const PEER_NAME: &str = "peer.sluice.invalid";

/// The identity that [`crate::PodSidecar::build_traffic_split`] gives to every pod.
pub static RELEASE_IDENTITY: LazyLock<PeerIdentity> = LazyLock::new(PeerIdentity::generate);

/// The certificate and key that the pods of one release share.
pub struct PeerIdentity(CertifiedKey<rcgen::KeyPair>);

impl PeerIdentity {
    /// Generates the identity of a new release.
    pub fn generate() -> Self {
        Self(rcgen::generate_simple_self_signed([PEER_NAME.to_owned()]).unwrap())
    }

    /// Encodes the identity in the format of the policy stream.
    pub fn to_json(&self) -> Value {
        let CertifiedKey { cert, signing_key } = &self.0;
        json!({ "certificate": cert.pem(), "trusted": cert.pem(), "key": signing_key.serialize_pem() })
    }

    /// Creates an acceptor that presents this identity.
    pub fn create_acceptor(&self) -> TlsAcceptor {
        let builder = ServerConfig::builder_with_provider(default_provider().into());
        let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        Arc::new(builder.with_single_cert(self.get_chain(), self.get_key()).unwrap()).into()
    }

    fn get_chain(&self) -> Vec<CertificateDer<'static>> {
        vec![self.0.cert.der().clone()]
    }

    fn get_key(&self) -> PrivateKeyDer<'static> {
        self.0.signing_key.serialize_der().try_into().unwrap()
    }
}

/// Sends the bytes of `request` to a peer port, with `identity` as the client certificate, and
/// returns the head of the response in lower case.
pub fn send_peer_request(
    peer_address: SocketAddr,
    identity: Option<&PeerIdentity>,
    request: &str,
) -> io::Result<String> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(RELEASE_IDENTITY.get_chain());
    let builder = ClientConfig::builder_with_provider(default_provider().into());
    let builder =
        builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
    let config = match identity {
        Some(identity) => {
            builder.with_client_auth_cert(identity.get_chain(), identity.get_key()).unwrap()
        }
        None => builder.with_no_client_auth(),
    };
    let session = ClientConnection::new(config.into(), PEER_NAME.try_into().unwrap()).unwrap();
    let mut stream = StreamOwned::new(session, RawConnection::connect(peer_address).stream);
    stream.write_all(request.as_bytes())?;
    let mut reader = BufReader::new(stream);
    let mut head = String::new();
    while reader.read_line(&mut head)? > 2 {}
    Ok(head.to_lowercase())
}
