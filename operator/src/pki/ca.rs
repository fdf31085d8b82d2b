//! The CA that signs the operator's serving certificate, and its rotation.
//!
//! Each CA is cross-signed by its predecessor, and the operator presents those certificates in its
//! chain. A sidecar that missed a rotation can therefore still connect, and then receives the new bundle.

use std::num::NonZeroU32;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair, KeyUsagePurpose};
use sluice_policy::SecretData;

use super::{PkiError, read_entry, write_entry};
use crate::time::add_saturating;

pub(super) const DAY: Duration = Duration::from_secs(86_400);
const ROTATION_INTERVAL_DAYS: u32 = 365;
const VALIDITY_DAYS: u32 = 3650;
/// The number of rotations that a sidecar may miss.
const MAX_CROSS_CERTIFICATES: usize = 4;
const PEM_END_MARKER: &str = "-----END CERTIFICATE-----\n";

const GENERATION_ENTRY: &str = "ca-generation";
const CREATED_AT_ENTRY: &str = "ca-created";
const CERTIFICATE_ENTRY: &str = "ca.crt";
const PRIVATE_KEY_ENTRY: &str = "ca.key";
const PREVIOUS_CERTIFICATE_ENTRY: &str = "ca-previous.crt";
const CROSS_CERTIFICATES_ENTRY: &str = "ca-links.crt";

/// One generation of the CA. Its certificates and key are PEM.
#[derive(PartialEq)]
pub struct CertificateAuthority {
    /// Starts at 1, and increases with each rotation.
    pub generation: u32,
    created_at: Timestamp,
    pub certificate: String,
    private_key: String,
    previous_certificate: String,
    /// This CA signed by its predecessor, that CA signed by its own, and so on.
    pub(super) cross_certificates: String,
}

impl CertificateAuthority {
    /// Generates the successor of `previous`, or the first CA.
    pub(super) fn generate_next(previous: Option<&Self>, now: Timestamp) -> Result<Self, PkiError> {
        let generation = previous.map_or(1, |previous| previous.generation + 1);
        let key = KeyPair::generate()?;
        let mut params = build_ca_params(generation);
        set_validity(&mut params, now, DAY * VALIDITY_DAYS);
        let mut cross_certificates = String::new();
        let mut previous_certificate = String::new();
        if let Some(previous) = previous {
            cross_certificates = params.signed_by(&key, &previous.to_issuer()?)?.pem();
            let older = previous.cross_certificates.split_inclusive(PEM_END_MARKER);
            cross_certificates.extend(older.take(MAX_CROSS_CERTIFICATES - 1));
            previous_certificate.clone_from(&previous.certificate);
        }
        Ok(Self {
            generation,
            created_at: now,
            certificate: params.self_signed(&key)?.pem(),
            private_key: key.serialize_pem(),
            previous_certificate,
            cross_certificates,
        })
    }

    pub(super) fn from_secret(data: &SecretData) -> Result<Self, PkiError> {
        let generation: NonZeroU32 = read_entry(data, GENERATION_ENTRY)?.parse().map_err(|_| {
            PkiError::InvalidEntry { key: GENERATION_ENTRY, expected: "a positive 32-bit integer" }
        })?;
        let created_at = read_entry(data, CREATED_AT_ENTRY)?.parse().map_err(|_| {
            PkiError::InvalidEntry { key: CREATED_AT_ENTRY, expected: "an RFC 3339 timestamp" }
        })?;
        Ok(Self {
            generation: generation.get(),
            created_at,
            certificate: read_entry(data, CERTIFICATE_ENTRY)?,
            private_key: read_entry(data, PRIVATE_KEY_ENTRY)?,
            previous_certificate: read_entry(data, PREVIOUS_CERTIFICATE_ENTRY)?,
            cross_certificates: read_entry(data, CROSS_CERTIFICATES_ENTRY)?,
        })
    }

    pub(super) fn write_to_secret(self, data: &mut SecretData) {
        write_entry(data, GENERATION_ENTRY, self.generation.to_string());
        write_entry(data, CREATED_AT_ENTRY, self.created_at.to_string());
        write_entry(data, CERTIFICATE_ENTRY, self.certificate);
        write_entry(data, PRIVATE_KEY_ENTRY, self.private_key);
        write_entry(data, PREVIOUS_CERTIFICATE_ENTRY, self.previous_certificate);
        write_entry(data, CROSS_CERTIFICATES_ENTRY, self.cross_certificates);
    }

    pub(super) fn is_rotation_due(&self, now: Timestamp) -> bool {
        now >= add_saturating(self.created_at, DAY * ROTATION_INTERVAL_DAYS)
    }

    /// Returns the certificates that clients should trust. It includes the previous CA, because another
    /// replica may not have seen the rotation yet.
    pub fn to_bundle(&self) -> String {
        format!("{}{}", self.certificate, self.previous_certificate)
    }

    pub(super) fn to_issuer(&self) -> Result<Issuer<'static, KeyPair>, PkiError> {
        Ok(Issuer::new(build_ca_params(self.generation), KeyPair::from_pem(&self.private_key)?))
    }
}

fn build_ca_params(generation: u32) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, format!("Sluice {generation}"));
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}

/// Makes a certificate valid until `now + lifetime`. Validity starts a day early, to allow for clock skew.
pub(super) fn set_validity(params: &mut CertificateParams, now: Timestamp, lifetime: Duration) {
    let now = SystemTime::from(now);
    params.not_before = (now - DAY).into();
    params.not_after = (now + lifetime).into();
}
