//! Compiles `spec.identity`.

use std::borrow::Cow;
use std::slice;
use std::sync::Arc;

use sluice_crds::{IdentitySpec, JwtSpec, KeyPart, SessionSpec};

use crate::redis::RedisTarget;
use crate::request::{
    ClientContext, IdentityRequirements, KeyError, KeyExtractor, MatchResult, Matcher, Networks,
    RequestView,
};
use crate::validation::{ValidationError, compile_optional, is_http_url};

const BEARER_PREFIX: &[u8] = b"Bearer ";

/// How a resource authenticates clients.
#[derive(Debug, Default)]
pub struct IdentityPolicy {
    /// How JSON Web Tokens are verified.
    pub jwt: Option<JwtSpec>,
    /// How sessions are looked up.
    pub session: Option<Arc<SessionPolicy>>,
}

/// How sessions are looked up in the application's session store.
#[derive(Debug)]
pub struct SessionPolicy {
    token: KeyExtractor,
    /// The prefix that, followed by a token, forms the Redis key of its session.
    pub key_prefix: String,
    /// The Redis that stores the sessions.
    pub redis: RedisTarget,
}

impl IdentityPolicy {
    pub(crate) fn compile(spec: Option<&IdentitySpec>) -> Result<Self, ValidationError> {
        let Some(IdentitySpec { jwt, session }) = spec else { return Ok(Self::default()) };
        if jwt.is_none() && session.is_none() {
            return Err(ValidationError::new("identity", "set jwt, session or both"));
        }
        if let Some(jwt) = jwt {
            check_jwt(jwt).map_err(|error| error.with_parent_field("identity.jwt"))?;
        }
        let session =
            compile_optional("identity.session", session.as_ref(), SessionPolicy::compile)?;
        Ok(Self { jwt: jwt.clone(), session: session.map(Arc::new) })
    }

    /// Rejects `requirements` that this policy cannot provide. Otherwise no request would have the
    /// required values, and the rule would silently match nothing.
    pub(crate) fn check_requirements(
        &self,
        requirements: IdentityRequirements,
    ) -> Result<(), ValidationError> {
        if requirements.claims && self.jwt.is_none() {
            let reason = "reads a JWT claim, so spec.identity.jwt is required";
            return Err(ValidationError::new("", reason));
        }
        if requirements.session && self.session.is_none() {
            let reason = "reads a session, so spec.identity.session is required";
            return Err(ValidationError::new("", reason));
        }
        Ok(())
    }
}

fn check_jwt(jwt: &JwtSpec) -> Result<(), ValidationError> {
    match (&jwt.jwks_url, &jwt.secret_ref) {
        // The error does not quote the URL, which may contain a password.
        (Some(url), None) if !is_http_url(url) => Err(ValidationError::new(
            "jwksURL",
            "must be an HTTP or HTTPS URL without credentials, such as https://host/path",
        )),
        (Some(_), None) | (None, Some(_)) => Ok(()),
        _ => Err(ValidationError::new("", "set exactly one of jwksURL and secretRef")),
    }
}

impl SessionPolicy {
    fn compile(spec: &SessionSpec) -> Result<Self, ValidationError> {
        if spec.key_prefix.is_empty() {
            let reason =
                "must not be empty, because a client could then use any Redis key as a session";
            return Err(ValidationError::new("keyPrefix", reason));
        }
        let token = compile_token_extractor(&spec.token).ok_or_else(|| {
            ValidationError::new("token", "must name exactly one header, cookie or query parameter")
        })?;
        let redis =
            RedisTarget::compile(&spec.redis).map_err(|error| error.with_parent_field("redis"))?;
        Ok(Self { token, key_prefix: spec.key_prefix.clone(), redis })
    }

    /// Returns the session token of `request`, if it has one, without a leading `Bearer `.
    pub fn extract_token<'r>(
        &self,
        request: &'r RequestView<'_>,
        trusted_proxies: &'r Networks,
    ) -> Result<Option<Cow<'r, [u8]>>, KeyError<'_>> {
        let client = ClientContext::anonymous(trusted_proxies);
        let token = self.token.extract_values(request, MatchResult::default(), client)?.pop();
        Ok(token.map(strip_bearer_prefix))
    }
}

fn compile_token_extractor(part: &KeyPart) -> Option<KeyExtractor> {
    if part.header.is_none() && part.cookie.is_none() && part.query.is_none() {
        return None;
    }
    let matcher = Matcher::compile(None, &[]).ok()?;
    KeyExtractor::compile(slice::from_ref(part), &matcher).ok()
}

fn strip_bearer_prefix(value: Cow<'_, [u8]>) -> Cow<'_, [u8]> {
    match value.split_at_checked(BEARER_PREFIX.len()) {
        Some((prefix, token)) if prefix.eq_ignore_ascii_case(BEARER_PREFIX) => {
            token.to_vec().into()
        }
        _ => value,
    }
}
