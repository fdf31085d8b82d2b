//! The installation's certificate authority (CA) and keys. They are generated on first start and stored
//! in one Secret, so the chart renders nothing secret and its output is deterministic.

mod ca;
mod key_store;
mod redis_users;
mod secret_store;
mod serving_certificate;

pub use ca::CertificateAuthority;
use k8s_openapi::ByteString;
pub use key_store::KeyStore;
pub use redis_users::{ACL_FILE_ENTRY, NAMESPACE_USER_PREFIX, format_default_user, hash_password};
pub use secret_store::load_and_watch_keys;
pub use serving_certificate::{create_acceptor, create_connector};
use sluice_policy::SecretData;
use sluice_runtime::format_error_chain;
use sluice_runtime::tls::TlsConfigError;

/// The reason that keys or certificates could not be read, generated or stored.
#[derive(Debug, thiserror::Error)]
pub enum PkiError {
    #[error("the operator's Secret has no entry {0}")]
    MissingEntry(&'static str),
    #[error("the entry {key} of the operator's Secret is not {expected}")]
    InvalidEntry { key: &'static str, expected: &'static str },
    #[error("cannot generate a key: {0}")]
    KeyGeneration(#[from] aws_lc_rs::error::Unspecified),
    #[error("cannot issue a certificate: {0}")]
    Certificate(#[from] rcgen::Error),
    #[error("cannot load the serving certificate: {0}")]
    ServingCertificate(#[from] rustls::Error),
    #[error(transparent)]
    TlsConfig(#[from] TlsConfigError),
    #[error("cannot read or write the operator's Secret: {}", format_error_chain(.0))]
    Api(#[from] kube::Error),
    #[error("cannot watch the operator's Secret: {}", format_error_chain(.0))]
    Watch(#[from] kube::runtime::watcher::Error),
}

fn read_entry(data: &SecretData, key: &'static str) -> Result<String, PkiError> {
    let ByteString(bytes) = data.get(key).ok_or(PkiError::MissingEntry(key))?;
    String::from_utf8(bytes.clone()).map_err(|_| PkiError::InvalidEntry { key, expected: "UTF-8" })
}

fn write_entry(data: &mut SecretData, key: &str, text: String) {
    data.insert(key.to_owned(), ByteString(text.into()));
}
