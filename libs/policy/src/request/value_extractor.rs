//! Extracts one value from a request: a part of a key, or a cost.

use std::borrow::Cow;
use std::net::IpAddr;

use http::HeaderName;
use ipnet::Ipv6Net;
use sluice_crds::KeyPart;

use super::client_context::get_field_values;
use super::matcher::parse_header_name;
use super::path::NormalizedPath;
use super::{
    ClientContext, IdentityRequirements, KeyDigest, MatchResult, Matcher, RequestView,
    UnverifiedTokens,
};
use crate::validation::ValidationError;

/// An IPv6 subscriber has a whole /64, and could otherwise use a new key for each request.
const IPV6_CLIENT_PREFIX_LENGTH: u8 = 64;

/// The reason why a request has no key. Each variant holds the name of the part.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum KeyError<'a> {
    /// The part is absent or empty.
    #[error("the request has no {0}")]
    Missing(&'a str),
    /// The part has different values. The application might read any of them, so none can be used.
    #[error("the request has more than one value for {0}")]
    Conflicting(&'a str),
}

/// A compiled [`KeyPart`].
#[derive(Debug)]
pub struct ValueExtractor {
    source: ValueSource,
    /// The name of the part in error messages, such as `header x-user`.
    name: String,
}

#[derive(Debug)]
pub(super) enum ValueSource {
    Header(HeaderName),
    Cookie(String),
    Query(String),
    PathParam(String),
    Claim(String),
    Session(String),
    Path,
    ClientIp,
}

impl ValueExtractor {
    pub(super) fn compile(spec: &KeyPart, matcher: &Matcher) -> Result<Self, ValidationError> {
        let KeyPart { header, cookie, query, path_param, jwt_claim, session, path, client_ip } =
            spec;
        let results_by_field = [
            header.as_deref().map(Self::from_header),
            cookie.as_deref().map(|name| Self::from_name("cookie", name, ValueSource::Cookie)),
            query.as_deref().map(|name| Self::from_name("query", name, ValueSource::Query)),
            path_param.as_deref().map(|name| Self::from_path_param(name, matcher)),
            jwt_claim.as_deref().map(|name| Self::from_name("jwtClaim", name, ValueSource::Claim)),
            session.as_deref().map(|name| Self::from_name("session", name, ValueSource::Session)),
            path.map(|_| Ok(Self { source: ValueSource::Path, name: "path".into() })),
            client_ip.map(|_| Ok(Self { source: ValueSource::ClientIp, name: "client IP".into() })),
        ];
        let mut results = results_by_field.into_iter().flatten();
        if let Some(result) = results.next()
            && results.next().is_none()
        {
            return result;
        }
        let reason = "set exactly one of header, cookie, query, pathParam, jwtClaim, session, path, \
                      clientIP";
        Err(ValidationError::new("", reason))
    }

    fn from_header(name: &str) -> Result<Self, ValidationError> {
        let header_name = parse_header_name("header", name)?;
        let name = format!("header {header_name}");
        Ok(Self { source: ValueSource::Header(header_name), name })
    }

    fn from_path_param(name: &str, matcher: &Matcher) -> Result<Self, ValidationError> {
        if !matcher.has_path_param(name) {
            let reason = format!("no path in matches captures {name:?}");
            return Err(ValidationError::new("pathParam", reason));
        }
        Self::from_name("pathParam", name, ValueSource::PathParam)
    }

    fn from_name(
        field: &str,
        name: &str,
        build_source: fn(String) -> ValueSource,
    ) -> Result<Self, ValidationError> {
        if name.is_empty() {
            return Err(ValidationError::new(field, "must not be empty"));
        }
        Ok(Self { source: build_source(name.to_owned()), name: format!("{field} {name}") })
    }

    #[inline]
    pub(super) fn name(&self) -> &str {
        &self.name
    }

    #[inline]
    pub(super) fn source(&self) -> &ValueSource {
        &self.source
    }

    pub(super) fn get_identity_requirements(&self) -> IdentityRequirements {
        IdentityRequirements {
            claims: matches!(self.source, ValueSource::Claim(_)),
            session: matches!(self.source, ValueSource::Session(_)),
        }
    }

    /// Returns the one of `tokens` that would have provided this value, if there is one.
    pub(super) fn select_token(&self, tokens: UnverifiedTokens) -> Option<KeyDigest> {
        match self.source {
            ValueSource::Claim(_) => tokens.jwt,
            ValueSource::Session(_) => tokens.session,
            ValueSource::Header(_)
            | ValueSource::Cookie(_)
            | ValueSource::Query(_)
            | ValueSource::PathParam(_)
            | ValueSource::Path
            | ValueSource::ClientIp => None,
        }
    }

    /// Converts a `value` from a spec or an API call to the form that is extracted from requests.
    pub(super) fn normalize_value<'v>(
        &self,
        value: &'v str,
    ) -> Result<Cow<'v, str>, ValidationError> {
        match self.source {
            ValueSource::Path => Ok(NormalizedPath::new(value).resolved().to_lowercase().into()),
            ValueSource::ClientIp => match value.parse() {
                Ok(address) => Ok(format_client_network(address).into()),
                Err(_) => Err(ValidationError::new("", format!("{value:?} is not an IP address"))),
            },
            ValueSource::Header(_)
            | ValueSource::Cookie(_)
            | ValueSource::Query(_)
            | ValueSource::PathParam(_)
            | ValueSource::Claim(_)
            | ValueSource::Session(_) => Ok(value.into()),
        }
    }

    /// Like [`Self::extract_value`], but treats an empty value as absent.
    pub(super) fn extract_non_empty_value<'r>(
        &self,
        request: &'r RequestView<'_>,
        match_result: MatchResult<'r>,
        client: ClientContext<'r>,
    ) -> Result<Option<Cow<'r, [u8]>>, KeyError<'_>> {
        let value = self.extract_value(request, match_result, client)?;
        Ok(value.filter(|value| !value.is_empty()))
    }

    /// Returns the value in `request`, or `None` if it is absent.
    pub(super) fn extract_value<'r>(
        &self,
        request: &'r RequestView<'_>,
        match_result: MatchResult<'r>,
        client: ClientContext<'r>,
    ) -> Result<Option<Cow<'r, [u8]>>, KeyError<'_>> {
        Ok(match &self.source {
            ValueSource::Header(name) => {
                self.get_single_value(request.get_header_values(name))?.map(Cow::from)
            }
            ValueSource::Cookie(name) => self.get_single_value(request.get_cookie_values(name))?,
            ValueSource::Query(name) => {
                self.get_single_value(request.get_query_values(name))?.map(Cow::from)
            }
            ValueSource::PathParam(name) => match_result.get_path_param(name).map(Cow::from),
            ValueSource::Claim(name) => {
                self.get_single_value(get_field_values(client.claims, name))?
            }
            ValueSource::Session(name) => {
                self.get_single_value(get_field_values(client.session, name))?
            }
            ValueSource::Path => {
                Some(request.get_path().resolved().to_lowercase().into_bytes().into())
            }
            ValueSource::ClientIp => {
                let client_ip = request.get_client_ip(client.trusted_proxies);
                Some(format_client_network(client_ip).into_bytes().into())
            }
        })
    }

    /// Returns the first of `values`, or an error if any other differs from it.
    fn get_single_value<T: PartialEq>(
        &self,
        mut values: impl Iterator<Item = T>,
    ) -> Result<Option<T>, KeyError<'_>> {
        let first_value = values.next();
        if values.any(|value| Some(value) != first_value) {
            return Err(KeyError::Conflicting(&self.name));
        }
        Ok(first_value)
    }
}

fn format_client_network(address: IpAddr) -> String {
    match address.to_canonical() {
        IpAddr::V4(address) => address.to_string(),
        IpAddr::V6(address) => {
            Ipv6Net::new_assert(address, IPV6_CLIENT_PREFIX_LENGTH).trunc().to_string()
        }
    }
}
