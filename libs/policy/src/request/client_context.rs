//! The identity of a request's client, as one resource has resolved it.

use std::borrow::Cow;
use std::ops::{BitOr, BitOrAssign};
use std::slice;

use serde_json::Value;

use super::{KeyDigest, Networks};

/// The trusted proxies, claims and session with which a request is evaluated. They differ between
/// resources, so they are not part of the request.
#[derive(Clone, Copy, Debug)]
pub struct ClientContext<'a> {
    /// The proxies whose `X-Forwarded-For` header is trusted.
    pub trusted_proxies: &'a Networks,
    /// The payload of the client's JWT, if it has one that was verified.
    pub claims: Option<&'a Value>,
    /// The client's session, if it has one.
    pub session: Option<&'a Value>,
}

impl<'a> ClientContext<'a> {
    /// Creates the context of a client that has no claims and no session.
    #[inline]
    pub fn anonymous(trusted_proxies: &'a Networks) -> Self {
        Self { trusted_proxies, claims: None, session: None }
    }
}

/// The digests of a client's tokens that cannot be verified at present. In a key, each replaces the
/// values that its token would have provided, so that such clients do not share one counter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct UnverifiedTokens {
    /// The digest of the JWT, while its issuer is unreachable.
    pub jwt: Option<KeyDigest>,
    /// The digest of the session token, while the session store is unreachable.
    pub session: Option<KeyDigest>,
}

/// The identity lookups that must complete before a rule can be evaluated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct IdentityRequirements {
    /// Whether the client's JWT must be verified.
    pub claims: bool,
    /// Whether the client's session must be looked up.
    pub session: bool,
}

impl IdentityRequirements {
    /// Returns whether no lookup is required.
    #[inline]
    pub fn is_empty(self) -> bool {
        !self.claims && !self.session
    }
}

impl BitOr for IdentityRequirements {
    type Output = Self;

    #[inline]
    fn bitor(self, other: Self) -> Self {
        Self { claims: self.claims | other.claims, session: self.session | other.session }
    }
}

impl BitOrAssign for IdentityRequirements {
    fn bitor_assign(&mut self, other: Self) {
        *self = *self | other;
    }
}

impl FromIterator<Self> for IdentityRequirements {
    fn from_iter<I: IntoIterator<Item = Self>>(requirements: I) -> Self {
        requirements.into_iter().fold(Self::default(), BitOr::bitor)
    }
}

/// Returns the claim or session field `name` as text, or each of its items if it is a list.
///
/// The name `a.b` selects the field of exactly that name, since namespaced claims are URLs. If there
/// is no such field, it selects `b` inside `a`.
pub(super) fn get_field_values<'a>(
    document: Option<&'a Value>,
    name: &str,
) -> impl Iterator<Item = Cow<'a, [u8]>> + use<'a> {
    let values = match document.and_then(|document| find_field(document, name)) {
        Some(Value::Array(items)) => items.as_slice(),
        Some(value) => slice::from_ref(value),
        None => &[],
    };
    values.iter().filter_map(|value| match value {
        Value::String(text) => Some(text.as_bytes().into()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string().into_bytes().into()),
        _ => None,
    })
}

fn find_field<'a>(document: &'a Value, name: &str) -> Option<&'a Value> {
    document
        .get(name)
        .or_else(|| name.split('.').try_fold(document, |parent, segment| parent.get(segment)))
}
