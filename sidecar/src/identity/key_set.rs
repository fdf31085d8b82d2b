//! A set of JWT verification keys, with a cache of the tokens that it has verified. A new set starts with
//! an empty cache, so revoking a key also invalidates its tokens.

use std::sync::{Arc, Once};
use std::time::SystemTime;

use serde_json::Value;
use sluice_crds::JwtSpec;
use sluice_policy::request::KeyDigest;
use sluice_runtime::TtlCache;

use super::jws::{SignatureAlgorithm, UnverifiedToken, VerificationKey};

/// The tolerated clock skew between the sidecar and the issuer.
const LEEWAY_SECONDS: f64 = 5.0;
/// Verified tokens are cached because checking an RSA signature costs more than proxying a request.
const TOKEN_CACHE_CAPACITY: usize = 20_000;
/// Larger tokens are verified every time, which bounds the memory of the cache.
const MAX_CACHED_TOKEN_BYTES: usize = 2048;
const UNKNOWN_KEY_CACHE_CAPACITY: usize = 256;
const MAX_LOGGED_ALGORITHM_CHARS: usize = 16;

pub(super) struct JwtKeySet {
    keys: Vec<KeyEntry>,
    issuer: Option<String>,
    audience: Option<String>,
    verified_tokens: TtlCache<KeyDigest, VerifiedToken>,
    /// The digests of key ids that a fetch did not provide, such as those of other issuers.
    unknown_key_ids: TtlCache<KeyDigest, ()>,
    /// Any client can cause this warning, so it is logged once.
    unsupported_algorithm_warning: Once,
}

struct KeyEntry {
    id: Option<String>,
    key: VerificationKey,
}

#[derive(Clone)]
struct VerifiedToken {
    claims: Arc<Value>,
    /// The expiry, in seconds since the Unix epoch.
    expires_at: f64,
}

/// The reason why a token has no claims.
pub(super) enum JwtError {
    /// No key has the token's `kid`, and a new fetch might provide one.
    UnknownKey,
    /// None of the candidate keys verifies the signature.
    SignatureMismatch,
    /// The token is malformed or expired, or has the wrong issuer or audience.
    Invalid,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum InvalidJwks {
    #[error(transparent)]
    Syntax(#[from] serde_json::Error),
    #[error("the JWKS has no supported public signing key")]
    NoSigningKey,
}

impl JwtKeySet {
    /// Creates a set with one HMAC key, or an empty set if `secret` is `None`.
    pub(super) fn from_secret(spec: &JwtSpec, secret: Option<&[u8]>) -> Self {
        let key = secret.and_then(VerificationKey::from_secret);
        Self::new(spec, key.map_or_default(|key| vec![KeyEntry { id: None, key }]))
    }

    /// Parses a JWKS. Shared secrets, and keys that cannot verify a signature, are skipped.
    pub(super) fn from_jwks(spec: &JwtSpec, document: &[u8]) -> Result<Self, InvalidJwks> {
        let document: Value = serde_json::from_slice(document)?;
        let jwks = document["keys"].as_array().into_iter().flatten();
        let keys: Vec<_> =
            jwks.filter(|jwk| jwk["use"] != "enc").filter_map(KeyEntry::from_jwk).collect();
        if keys.is_empty() {
            return Err(InvalidJwks::NoSigningKey);
        }
        Ok(Self::new(spec, keys))
    }

    fn new(spec: &JwtSpec, keys: Vec<KeyEntry>) -> Self {
        Self {
            keys,
            issuer: spec.issuer.clone(),
            audience: spec.audience.clone(),
            verified_tokens: TtlCache::without_expiry(TOKEN_CACHE_CAPACITY),
            unknown_key_ids: TtlCache::without_expiry(UNKNOWN_KEY_CACHE_CAPACITY),
            unsupported_algorithm_warning: Once::new(),
        }
    }

    /// Returns the claims of `encoded_token` if its signature and its claims are valid.
    pub(super) fn verify_token(&self, encoded_token: &[u8]) -> Result<Arc<Value>, JwtError> {
        let digest = KeyDigest::from_parts([encoded_token]);
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
        if let Some(VerifiedToken { claims, expires_at }) = self.verified_tokens.get(&digest) {
            return if now <= expires_at { Ok(claims) } else { Err(JwtError::Invalid) };
        }
        let token = UnverifiedToken::parse(encoded_token).ok_or(JwtError::Invalid)?;
        self.check_signature(&token)?;
        let claims = Arc::new(token.decode_claims().ok_or(JwtError::Invalid)?);
        let expires_at = self.check_claims(&claims, now).ok_or(JwtError::Invalid)?;
        if encoded_token.len() <= MAX_CACHED_TOKEN_BYTES {
            self.verified_tokens
                .insert(digest, VerifiedToken { claims: claims.clone(), expires_at });
        }
        Ok(claims)
    }

    /// Records that the issuer has no key with the `kid` of `encoded_token`, so that later requests do
    /// not wait for a fetch.
    pub(super) fn cache_unknown_key_id(&self, encoded_token: &[u8]) {
        if let Some(token) = UnverifiedToken::parse(encoded_token) {
            self.unknown_key_ids.insert(KeyDigest::from_parts(token.header.key_id), ());
        }
    }

    fn check_signature(&self, token: &UnverifiedToken<'_>) -> Result<(), JwtError> {
        let Some(algorithm) = SignatureAlgorithm::parse(&token.header.algorithm) else {
            self.unsupported_algorithm_warning.call_once(|| {
                let name: String =
                    token.header.algorithm.chars().take(MAX_LOGGED_ALGORITHM_CHARS).collect();
                tracing::warn!(
                    alg = name,
                    "a token has no claims, because its algorithm is not supported"
                );
            });
            return Err(JwtError::Invalid);
        };
        let key_id = &token.header.key_id;
        let mut candidates = self
            .keys
            .iter()
            .filter(|entry| entry.id.is_none() || key_id.is_none() || entry.id == *key_id)
            .peekable();
        if candidates.peek().is_none()
            && !self.unknown_key_ids.contains_key(&KeyDigest::from_parts(key_id))
        {
            return Err(JwtError::UnknownKey);
        }
        candidates
            .any(|entry| entry.key.has_signed(token, algorithm))
            .ok_or(JwtError::SignatureMismatch)
    }

    /// Returns the expiry of `claims`, in seconds since the Unix epoch, if they are valid at `now`.
    fn check_claims(&self, claims: &Value, now: f64) -> Option<f64> {
        let get_time = |name, default| claims.get(name).map_or(Some(default), Value::as_f64);
        let expires_at = get_time("exp", f64::INFINITY)? + LEEWAY_SECONDS;
        let valid_from = get_time("nbf", 0.0)? - LEEWAY_SECONDS;
        let has_claim = |name: &str, expected: &String| {
            claims[name] == *expected
                || claims[name]
                    .as_array()
                    .is_some_and(|values| values.iter().any(|value| value == expected))
        };
        let is_valid = (valid_from..=expires_at).contains(&now)
            && self.issuer.as_ref().is_none_or(|issuer| has_claim("iss", issuer))
            && self.audience.as_ref().is_none_or(|audience| has_claim("aud", audience));
        is_valid.then_some(expires_at)
    }
}

impl KeyEntry {
    /// Parses one key of a JWKS, and logs a warning if it is not supported.
    fn from_jwk(jwk: &Value) -> Option<Self> {
        let id = jwk["kid"].as_str();
        let Some(key) = VerificationKey::from_jwk(jwk.clone()) else {
            tracing::warn!(
                kid = id,
                alg = jwk["alg"].as_str(),
                "ignoring a key of jwksURL that is not a supported public signing key"
            );
            return None;
        };
        Some(Self { id: id.map(str::to_owned), key })
    }
}
