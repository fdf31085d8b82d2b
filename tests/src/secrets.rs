//! Generates keys, certificates and the Secret manifests that contain them.

use std::path::PathBuf;

use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::allocate_address;

/// Formats the manifest of a Secret that has the label `sluice.dev/readable`.
pub fn format_secret(name: &str, entries: &Value) -> String {
    let secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": { "name": name, "labels": { "sluice.dev/readable": "true" } },
        "stringData": entries,
    });
    format!("---\n{}", serde_saphyr::to_string(&secret).unwrap())
}

/// A self-signed certificate for the loopback IP address of this process.
pub struct Certificate {
    /// The certificate in PEM format.
    pub pem: String,
    directory: TempDir,
}

impl Certificate {
    /// Generates a certificate and its key.
    pub fn generate() -> Self {
        let host = allocate_address().ip().to_string();
        let certified_key = rcgen::generate_simple_self_signed([host]).unwrap();
        let certificate =
            Self { pem: certified_key.cert.pem(), directory: TempDir::new().unwrap() };
        let contents = certified_key.cert.pem() + &certified_key.signing_key.serialize_pem();
        std::fs::write(certificate.get_path(), contents).unwrap();
        certificate
    }

    /// Returns the path of a PEM file that contains the certificate and its key.
    pub fn get_path(&self) -> PathBuf {
        self.directory.path().join("server.pem")
    }
}

/// A signer of JSON Web Tokens.
pub struct JwtSigner {
    header: Header,
    key: EncodingKey,
}

impl JwtSigner {
    /// Creates a signer that uses HS256 with `secret`.
    pub fn with_secret(secret: &str) -> Self {
        Self {
            header: Header::default(),
            key: EncodingKey::from_secret(secret.as_bytes()).unwrap(),
        }
    }

    /// Creates a signer that uses ES256 with a new key, whose `kid` is `key_id`.
    pub fn with_new_key(key_id: &str) -> Self {
        let key_pair = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        Self {
            header: Header { kid: Some(key_id.to_owned()), ..Header::new(Algorithm::ES256) },
            key: EncodingKey::from_ec_der(&key_pair.serialize_der()),
        }
    }

    /// Returns the verification key as a JWK.
    pub fn to_jwk(&self) -> Value {
        let mut jwk = Jwk::from_encoding_key(&self.key, self.header.alg).unwrap();
        jwk.common.key_id.clone_from(&self.header.kid);
        json!(jwk)
    }

    /// Signs `claims`, and returns the token as the value of an `Authorization` header.
    pub fn sign_bearer_token(&self, claims: &Value) -> String {
        format!("Bearer {}", jsonwebtoken::encode(&self.header, claims, &self.key).unwrap())
    }
}
