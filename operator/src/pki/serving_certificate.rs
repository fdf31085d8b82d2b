//! The operator's serving certificate. Its key never leaves the process. It is reissued at the first
//! handshake of each day, and at the first after a CA rotation.

use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use rcgen::{CertificateParams, KeyPair};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use sluice_runtime::tls::{TlsConfigError, build_lenient_client_config, build_server_config};
use tokio::sync::watch;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::ca::{DAY, set_validity};
use super::{CertificateAuthority, PkiError};

const VALIDITY_DAYS: u32 = 7;

/// Issues and caches the serving certificate.
struct ServingCertResolver {
    host: String,
    ca: watch::Receiver<Arc<CertificateAuthority>>,
    cached: Mutex<Option<IssuedCertificate>>,
}

struct IssuedCertificate {
    ca_generation: u32,
    issued_at: Timestamp,
    certified_key: Arc<CertifiedKey>,
}

/// Creates the TLS acceptor of the webhooks and the policy stream. Fails if `ca` cannot sign.
pub fn create_acceptor(
    host: String,
    ca: watch::Receiver<Arc<CertificateAuthority>>,
) -> Result<TlsAcceptor, PkiError> {
    let resolver = ServingCertResolver { host, ca, cached: Mutex::default() };
    resolver.get_or_issue_certificate(Timestamp::now())?;
    Ok(Arc::new(build_server_config(Arc::new(resolver))?).into())
}

/// Creates a TLS connector to another replica. `ca_bundle` is PEM.
pub fn create_connector(ca_bundle: &str) -> Result<TlsConnector, TlsConfigError> {
    Ok(Arc::new(build_lenient_client_config(ca_bundle.as_bytes())?).into())
}

impl ServingCertResolver {
    fn get_or_issue_certificate(&self, now: Timestamp) -> Result<Arc<CertifiedKey>, PkiError> {
        let ca = self.ca.borrow();
        let mut cached = self.cached.lock();
        if let Some(issued) = &*cached
            && issued.ca_generation == ca.generation
            && now < issued.issued_at + DAY
        {
            return Ok(issued.certified_key.clone());
        }
        let key = KeyPair::generate()?;
        let mut params = CertificateParams::new([self.host.clone()])?;
        set_validity(&mut params, now, DAY * VALIDITY_DAYS);
        let mut chain: Vec<CertificateDer<'_>> =
            vec![params.signed_by(&key, &ca.to_issuer()?)?.into()];
        chain.extend(CertificateDer::pem_slice_iter(ca.cross_certificates.as_bytes()).flatten());
        let certified_key =
            Arc::new(CertifiedKey::from_der(chain, key.into(), &default_provider())?);
        *cached = Some(IssuedCertificate {
            ca_generation: ca.generation,
            issued_at: now,
            certified_key: certified_key.clone(),
        });
        Ok(certified_key)
    }
}

impl ResolvesServerCert for ServingCertResolver {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.get_or_issue_certificate(Timestamp::now())
            .inspect_err(|error| tracing::error!(%error, "cannot renew the serving certificate"))
            .ok()
    }
}

impl fmt::Debug for ServingCertResolver {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.host)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn is_server_trusted(server: &TlsAcceptor, ca_bundle: &str) -> bool {
        let (client_stream, server_stream) = tokio::io::duplex(1 << 16);
        let connector = create_connector(ca_bundle).unwrap();
        let connect = connector.connect("operator".try_into().unwrap(), client_stream);
        tokio::join!(connect, server.accept(server_stream)).0.is_ok()
    }

    #[tokio::test]
    async fn a_client_may_miss_four_rotations_and_distrusts_the_old_key_after_seeing_two() {
        let first_ca =
            Arc::new(CertificateAuthority::generate_next(None, Timestamp::now()).unwrap());
        let ca = watch::Sender::new(first_ca.clone());
        let server = create_acceptor("operator".into(), ca.subscribe()).unwrap();
        let old_key_server =
            create_acceptor("operator".into(), watch::channel(first_ca.clone()).1).unwrap();
        for rotation_count in 1..=5 {
            ca.send_modify(|ca| {
                *ca =
                    CertificateAuthority::generate_next(Some(ca), Timestamp::now()).unwrap().into();
            });
            let bundle = ca.borrow().to_bundle();
            assert!(is_server_trusted(&server, &bundle).await);
            assert_eq!(
                is_server_trusted(&server, &first_ca.certificate).await,
                rotation_count <= 4
            );
            assert_eq!(is_server_trusted(&old_key_server, &bundle).await, rotation_count < 2);
        }
    }

    #[test]
    fn the_certificate_is_renewed_daily_and_the_ca_yearly() {
        let now = Timestamp::now();
        let ca = Arc::new(CertificateAuthority::generate_next(None, now).unwrap());
        assert_eq!([364, 365].map(|days| ca.is_rotation_due(now + DAY * days)), [false, true]);
        let resolver = ServingCertResolver {
            host: "a".into(),
            ca: watch::channel(ca).1,
            cached: Mutex::default(),
        };
        let [first, same_day, next_day] = [now, now + DAY / 2, now + DAY]
            .map(|time| resolver.get_or_issue_certificate(time).unwrap().cert.clone());
        assert!(first == same_day && first != next_day);
    }
}
