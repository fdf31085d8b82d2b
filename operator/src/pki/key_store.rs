//! The current CA, and the credentials that are derived from the installation's seed.
//!
//! Every replica derives the same credentials, so none is stored. The labels passed to the HMAC are
//! part of the stored format: a different label yields a different key.

use std::sync::Arc;

use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, LessSafeKey, Nonce, UnboundKey};
use aws_lc_rs::hmac;
use aws_lc_rs::signature::Ed25519KeyPair;
use jiff::Timestamp;
use rcgen::{CertificateParams, KeyPair};
use sluice_crds::constants::PEER_SERVER_NAME;
use sluice_policy::SecretData;
use sluice_protocol::stream::{PeerIdentity, SecretString};
use sluice_redis::RedisUrl;
use sluice_runtime::TtlCache;
use tokio::sync::watch;

use super::{
    ACL_FILE_ENTRY, CertificateAuthority, NAMESPACE_USER_PREFIX, PkiError, format_default_user,
    read_entry, write_entry,
};

const SEED_ENTRY: &str = "seed";
/// The chart's Redis pods mount this entry and [`ACL_FILE_ENTRY`], and no others.
const REDIS_PASSWORD_ENTRY: &str = "redis-password";
const RELAY_TOKEN_LABEL: &[u8] = b"relay";
/// The nonce is fixed, so that equal plaintexts leave a status unchanged. AES-GCM-SIV is safe with that.
const STATUS_NONCE: [u8; 12] = [0; 12];
const PEER_IDENTITY_CACHE_CAPACITY: usize = 10_000;

/// The key material of the installation.
pub struct KeyStore {
    pub ca: watch::Sender<Arc<CertificateAuthority>>,
    /// The password of Redis's default user, which only the operator and Redis's own probe use.
    pub redis_admin_password: String,
    seed: hmac::Key,
    peer_identities: TtlCache<PeerIdentityKey, PeerIdentity>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct PeerIdentityKey {
    resource_uid: String,
    ca_generation: u32,
}

/// A self-signed certificate and its key, as PEM.
struct PeerCertificate {
    certificate: String,
    private_key: SecretString,
}

impl KeyStore {
    pub fn from_secret(data: &SecretData) -> Result<Self, PkiError> {
        Ok(Self {
            ca: watch::Sender::new(CertificateAuthority::from_secret(data)?.into()),
            redis_admin_password: read_entry(data, REDIS_PASSWORD_ENTRY)?,
            seed: hmac::Key::new(hmac::HMAC_SHA256, read_entry(data, SEED_ENTRY)?.as_bytes()),
            peer_identities: TtlCache::without_expiry(PEER_IDENTITY_CACHE_CAPACITY),
        })
    }

    #[cfg(test)]
    pub fn generate_for_test() -> Self {
        Self::from_secret(&generate_secret_data().unwrap()).unwrap()
    }

    /// Returns the CA certificates that the operator's clients should trust, as PEM.
    pub fn get_ca_bundle(&self) -> String {
        self.ca.borrow().to_bundle()
    }

    /// Derives the password of a namespace's user on the chart's Redis servers.
    pub fn derive_redis_password(&self, namespace: &str) -> String {
        hex::encode(self.derive_key(&format!("redis user of {namespace}")))
    }

    /// Returns `server` with the credentials of the user of `namespace`.
    pub fn build_namespace_redis_url(&self, server: &RedisUrl, namespace: &str) -> RedisUrl {
        server
            .clone()
            .with_username(&format!("{NAMESPACE_USER_PREFIX}{namespace}"))
            .with_password(self.derive_redis_password(namespace))
    }

    /// Derives the token with which one replica authenticates to another.
    pub fn derive_relay_token(&self) -> SecretString {
        SecretString(hex::encode(hmac::sign(&self.seed, RELAY_TOKEN_LABEL)))
    }

    pub fn is_relay_token(&self, SecretString(token): &SecretString) -> bool {
        hex::decode(token)
            .is_ok_and(|tag| hmac::verify(&self.seed, RELAY_TOKEN_LABEL, &tag).is_ok())
    }

    /// Returns the certificate with which the pods of one `CanaryRelease` authenticate each other. It
    /// changes when the CA is rotated.
    pub fn get_peer_identity(&self, resource_uid: &str) -> PeerIdentity {
        let ca_generation = self.ca.borrow().generation;
        let key = PeerIdentityKey { resource_uid: resource_uid.to_owned(), ca_generation };
        self.peer_identities.get_or_insert_with(&key, || {
            let derive_certificate = |generation| {
                self.derive_peer_certificate(resource_uid, generation)
                    .expect("any 32 bytes are a valid Ed25519 seed")
            };
            let PeerCertificate { certificate, private_key } = derive_certificate(ca_generation);
            let previous = derive_certificate(ca_generation - 1).certificate;
            let next = derive_certificate(ca_generation + 1).certificate;
            let trusted_certificates = format!("{certificate}{previous}{next}");
            PeerIdentity { certificate, private_key, trusted_certificates }
        })
    }

    /// Ed25519 signatures are deterministic, so every call returns the same bytes.
    fn derive_peer_certificate(
        &self,
        uid: &str,
        generation: u32,
    ) -> Result<PeerCertificate, PkiError> {
        let seed = self.derive_key(&format!("peers {generation} of {uid}"));
        let key_pair = Ed25519KeyPair::from_seed_unchecked(seed.as_ref())
            .map_err(aws_lc_rs::error::Unspecified::from)?;
        let key = KeyPair::try_from(key_pair.to_pkcs8v1()?.as_ref())?;
        let certificate =
            CertificateParams::new([PEER_SERVER_NAME.to_owned()])?.self_signed(&key)?;
        Ok(PeerCertificate {
            certificate: certificate.pem(),
            private_key: SecretString(key.serialize_pem()),
        })
    }

    /// Encrypts `bytes` deterministically for the status of the resource `uid`, and returns hex.
    pub fn encrypt_status_field(&self, uid: &str, mut bytes: Vec<u8>) -> String {
        self.derive_status_key(uid)
            .seal_in_place_append_tag(Nonce::from(&STATUS_NONCE), Aad::empty(), &mut bytes)
            .expect("a status field is far below the cipher's length limit");
        hex::encode(bytes)
    }

    /// Reverses [`Self::encrypt_status_field`]. Returns `None` if `ciphertext` is not authentic.
    pub fn decrypt_status_field(&self, uid: &str, ciphertext: &str) -> Option<Vec<u8>> {
        let mut bytes = hex::decode(ciphertext).ok()?;
        let key = self.derive_status_key(uid);
        let plaintext = key.open_in_place(Nonce::from(&STATUS_NONCE), Aad::empty(), &mut bytes);
        Some(plaintext.ok()?.to_vec())
    }

    fn derive_status_key(&self, uid: &str) -> LessSafeKey {
        let key = self.derive_key(&format!("status of {uid}"));
        let key = UnboundKey::new(&AES_256_GCM_SIV, key.as_ref());
        LessSafeKey::new(key.expect("an HMAC-SHA256 tag has the 32 bytes of an AES-256 key"))
    }

    fn derive_key(&self, label: &str) -> hmac::Tag {
        hmac::sign(&self.seed, label.as_bytes())
    }
}

/// Generates the contents of the operator's Secret for a new installation.
pub(super) fn generate_secret_data() -> Result<SecretData, PkiError> {
    let redis_admin_password = generate_random_hex()?;
    let mut data = SecretData::new();
    write_entry(&mut data, SEED_ENTRY, generate_random_hex()?);
    write_entry(&mut data, ACL_FILE_ENTRY, format_default_user(&redis_admin_password));
    write_entry(&mut data, REDIS_PASSWORD_ENTRY, redis_admin_password);
    CertificateAuthority::generate_next(None, Timestamp::now())?.write_to_secret(&mut data);
    Ok(data)
}

fn generate_random_hex() -> Result<String, PkiError> {
    let mut bytes = [0; 32];
    aws_lc_rs::rand::fill(&mut bytes)?;
    Ok(hex::encode(bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_identity_differs_by_release_and_is_trusted_across_one_rotation() {
        let keys = KeyStore::generate_for_test();
        assert_ne!(
            keys.get_peer_identity("a").private_key,
            keys.get_peer_identity("b").private_key
        );
        let [first, second, third] = [(); 3].map(|()| {
            let identity = keys.get_peer_identity("a");
            keys.ca.send_modify(|ca| {
                *ca =
                    CertificateAuthority::generate_next(Some(ca), Timestamp::now()).unwrap().into();
            });
            identity
        });
        assert!(first.trusted_certificates.contains(&second.certificate));
        assert!(second.trusted_certificates.contains(&first.certificate));
        assert!(!third.trusted_certificates.contains(&first.certificate));
    }
}
