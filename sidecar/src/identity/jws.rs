//! Parses a JSON Web Token and verifies its signature (RFC 7515).
//!
//! The `jsonwebtoken` crate cannot decode a header whose `alg` is `ES512` or `Ed25519`. So the token is
//! split here, and that crate checks the signatures of every algorithm but `ES512`.

use aws_lc_rs::signature::{ECDSA_P521_SHA512_FIXED, UnparsedPublicKey};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// A token whose signature has not been checked.
pub(super) struct UnverifiedToken<'a> {
    pub(super) header: TokenHeader,
    /// The encoded header and payload, which the signature covers.
    signing_input: &'a str,
    payload: &'a str,
    signature: &'a str,
}

#[derive(Deserialize)]
pub(super) struct TokenHeader {
    #[serde(rename = "alg")]
    pub(super) algorithm: String,
    #[serde(rename = "kid")]
    pub(super) key_id: Option<String>,
    /// The extensions that a verifier must support. This verifier supports none.
    #[serde(rename = "crit")]
    critical_extensions: Option<Value>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SignatureAlgorithm {
    Standard(Algorithm),
    Es512,
}

/// A verification key, with the only algorithm that its issuer allows for it, if the issuer names one.
pub(super) struct VerificationKey {
    material: KeyMaterial,
    algorithm: Option<SignatureAlgorithm>,
}

enum KeyMaterial {
    Standard(DecodingKey),
    /// An uncompressed point of the curve P-521.
    P521(Vec<u8>),
}

impl<'a> UnverifiedToken<'a> {
    pub(super) fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (signing_input, signature) = str::from_utf8(bytes).ok()?.rsplit_once('.')?;
        let (header, payload) = signing_input.split_once('.')?;
        let header = decode_json::<TokenHeader>(header)
            .filter(|header| header.critical_extensions.is_none())?;
        Some(Self { header, signing_input, payload, signature })
    }

    pub(super) fn decode_claims(&self) -> Option<Value> {
        decode_json(self.payload).filter(Value::is_object)
    }
}

fn decode_json<T: DeserializeOwned>(segment: &str) -> Option<T> {
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(segment).ok()?).ok()
}

impl SignatureAlgorithm {
    pub(super) fn parse(name: &str) -> Option<Self> {
        match name {
            "ES512" => Some(Self::Es512),
            // RFC 9864's name for EdDSA with that curve.
            "Ed25519" => Some(Self::Standard(Algorithm::EdDSA)),
            _ => name.parse().ok().map(Self::Standard),
        }
    }
}

impl VerificationKey {
    pub(super) fn from_secret(secret: &[u8]) -> Option<Self> {
        Some(Self {
            material: KeyMaterial::Standard(DecodingKey::from_secret(secret).ok()?),
            algorithm: None,
        })
    }

    /// Returns `None` unless `jwk` is a public key for a supported signature algorithm.
    pub(super) fn from_jwk(mut jwk: Value) -> Option<Self> {
        let algorithm = match jwk.as_object_mut()?.remove("alg") {
            Some(Value::String(name)) => Some(SignatureAlgorithm::parse(&name)?),
            _ => None,
        };
        let material = if jwk["kty"] == "EC" && jwk["crv"] == "P-521" {
            let decode_coordinate = |name: &str| URL_SAFE_NO_PAD.decode(jwk[name].as_str()?).ok();
            KeyMaterial::P521([vec![4], decode_coordinate("x")?, decode_coordinate("y")?].concat())
        } else {
            let key = DecodingKey::from_jwk(&Jwk::deserialize(&jwk).ok()?).ok();
            // Anyone can sign with a shared secret that is published in a JWKS.
            KeyMaterial::Standard(key.filter(|key| key.family() != AlgorithmFamily::Hmac)?)
        };
        Some(Self { material, algorithm })
    }

    /// Returns whether this key signed `token` with `algorithm`, and may be used with that algorithm.
    pub(super) fn has_signed(
        &self,
        token: &UnverifiedToken<'_>,
        algorithm: SignatureAlgorithm,
    ) -> bool {
        if self.algorithm.is_some_and(|allowed_algorithm| allowed_algorithm != algorithm) {
            return false;
        }
        let message = token.signing_input.as_bytes();
        match (&self.material, algorithm) {
            (KeyMaterial::Standard(key), SignatureAlgorithm::Standard(algorithm)) => {
                key.family() == algorithm.family()
                    && jsonwebtoken::crypto::verify(token.signature, message, key, algorithm)
                        .unwrap_or(false)
            }
            (KeyMaterial::P521(point), SignatureAlgorithm::Es512) => {
                let key = UnparsedPublicKey::new(&ECDSA_P521_SHA512_FIXED, point);
                URL_SAFE_NO_PAD
                    .decode(token.signature)
                    .is_ok_and(|signature| key.verify(message, &signature).is_ok())
            }
            (KeyMaterial::Standard(_), SignatureAlgorithm::Es512)
            | (KeyMaterial::P521(_), SignatureAlgorithm::Standard(_)) => false,
        }
    }
}
