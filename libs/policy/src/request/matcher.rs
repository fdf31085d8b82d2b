//! Compiles `matches` and `except`, and matches requests against them.
//!
//! If a path has two normalised forms, or a host, header or query parameter has several values, a
//! rule applies when any of them satisfies `matches`. The request is exempt only when all of them
//! satisfy `except`. An ambiguous request therefore cannot bypass a rule.

use http::{HeaderName, Method};
use sluice_crds::{MAX_MATCHES, RequestMatch, ValueMatch};

use super::client_context::get_field_values;
use super::index::{IndexTerms, IndexedField};
use super::pattern::{PathMatcher, ValueMatcher};
use super::{ClientContext, IdentityRequirements, Networks, RequestView};
use crate::validation::{ValidationError, check_length, compile_list, compile_optional};

/// The name of the first field of a [`RequestMatch`] that a request does not satisfy.
type MismatchedField = &'static str;

/// Decides whether a rule applies to a request.
#[derive(Debug)]
pub struct Matcher {
    matches: Vec<MatchClause>,
    except: Vec<MatchClause>,
}

/// How a request matched, which determines its path parameters.
#[derive(Clone, Copy, Debug, Default)]
pub struct MatchResult<'a> {
    /// The path pattern of the matching clause, and the form of the path that it matched.
    path: Option<(&'a PathMatcher, &'a str)>,
}

impl Matcher {
    /// Compiles the two lists. If `matches` is `None`, every request satisfies it.
    pub fn compile(
        matches: Option<&[RequestMatch]>,
        except: &[RequestMatch],
    ) -> Result<Self, ValidationError> {
        let matches = match matches {
            Some(specs) => compile_list("matches", specs, 1..=MAX_MATCHES, MatchClause::compile)?,
            None => vec![MatchClause::default()],
        };
        let except = compile_list("except", except, 0..=MAX_MATCHES, MatchClause::compile)?;
        Ok(Self { matches, except })
    }

    /// Returns how `request` matches, or `None` if it does not match or is exempt.
    pub fn match_request<'a>(
        &'a self,
        request: &'a RequestView<'_>,
        client: ClientContext<'_>,
    ) -> Option<MatchResult<'a>> {
        let match_result =
            self.matches.iter().find_map(|clause| clause.match_any_value(request, client).ok())?;
        if self.is_exempt(request, client) { None } else { Some(match_result) }
    }

    /// Describes why `request` does not match, or returns `None` if it matches.
    pub fn explain_mismatch(
        &self,
        request: &RequestView<'_>,
        client: ClientContext<'_>,
    ) -> Option<String> {
        let mut mismatches = Vec::new();
        for (index, clause) in self.matches.iter().enumerate() {
            if let Err(field) = clause.match_any_value(request, client) {
                mismatches.push(format!("matches[{index}].{field} differs"));
            }
        }
        if mismatches.len() == self.matches.len() {
            return Some(mismatches.join(", "));
        }
        let index =
            self.except.iter().position(|clause| clause.match_all_values(request, client))?;
        Some(format!("the request matches except[{index}]"))
    }

    /// Returns whether `request` can match for some client. If it cannot, its identity need not be
    /// resolved.
    pub fn may_match(&self, request: &RequestView<'_>) -> bool {
        self.matches.iter().any(|clause| clause.match_without_identity(request).is_ok())
    }

    /// Returns whether `request` satisfies `except`.
    pub fn is_exempt(&self, request: &RequestView<'_>, client: ClientContext<'_>) -> bool {
        self.except.iter().any(|clause| clause.match_all_values(request, client))
    }

    pub(crate) fn get_identity_requirements(&self) -> IdentityRequirements {
        let mut clauses = self.matches.iter().chain(&self.except);
        let has_claims = clauses.any(|clause| !clause.claims.is_empty());
        IdentityRequirements { claims: has_claims, session: false }
    }

    /// Returns the index terms of each clause. A matching request satisfies at least one item.
    pub(super) fn get_index_terms(&self) -> impl Iterator<Item = IndexTerms<'_>> {
        self.matches.iter().map(MatchClause::get_index_terms)
    }

    pub(super) fn has_path_param(&self, name: &str) -> bool {
        let mut path_matchers = self.matches.iter().filter_map(|clause| clause.path.as_ref());
        path_matchers.any(|path_matcher| path_matcher.has_parameter(name))
    }
}

impl<'a> MatchResult<'a> {
    pub(super) fn get_path_param(self, name: &str) -> Option<&'a [u8]> {
        let (path_matcher, path) = self.path?;
        path_matcher.extract_parameter(path, name)
    }
}

/// One compiled [`RequestMatch`]. The default matches every request.
#[derive(Debug, Default)]
struct MatchClause {
    method: Option<Method>,
    /// The host in lower case, optionally with a leading `*.`.
    host: Option<String>,
    path: Option<PathMatcher>,
    headers: Vec<(HeaderName, ValueMatcher)>,
    query_params: Vec<(String, ValueMatcher)>,
    claims: Vec<(String, ValueMatcher)>,
    source_networks: Option<Networks>,
}

impl MatchClause {
    fn compile(spec: &RequestMatch) -> Result<Self, ValidationError> {
        let headers = &spec.headers;
        Ok(Self {
            method: spec.method.as_deref().map(compile_method).transpose()?,
            host: spec.host.as_deref().map(compile_host).transpose()?,
            path: compile_optional("path", spec.path.as_ref(), PathMatcher::compile)?,
            headers: compile_list("headers", headers, 0..=MAX_MATCHES, compile_header_match)?,
            query_params: compile_value_matches("queryParams", &spec.query_params)?,
            claims: compile_value_matches("jwtClaims", &spec.jwt_claims)?,
            source_networks: spec.source_cidrs.as_deref().map(compile_source_cidrs).transpose()?,
        })
    }

    fn get_index_terms(&self) -> IndexTerms<'_> {
        let mut values = Vec::new();
        for (name, matcher) in &self.headers {
            if let Some(value) = matcher.as_exact() {
                values.push((IndexedField::Header(name.clone()), value));
            }
        }
        for (name, matcher) in &self.query_params {
            if let Some(value) = matcher.as_exact() {
                values.push((IndexedField::Query(name.clone()), value));
            }
        }
        if let Some(host) = &self.host
            && !host.starts_with('*')
        {
            values.push((IndexedField::Host, host));
        }
        let segments = self.path.as_ref().map_or_default(PathMatcher::get_leading_segments);
        IndexTerms { segments, values }
    }

    /// Matches if, for each field, any of the request's values satisfies it.
    fn match_any_value<'a>(
        &'a self,
        request: &'a RequestView<'_>,
        client: ClientContext<'_>,
    ) -> Result<MatchResult<'a>, MismatchedField> {
        let match_result = self.match_without_identity(request)?;
        if let Some(networks) = &self.source_networks
            && !networks.contains(request.get_client_ip(client.trusted_proxies))
        {
            return Err("sourceCIDRs");
        }
        // The issuer wrote the claims, so a list of values is not an ambiguity that a client added.
        for (name, matcher) in &self.claims {
            if !get_field_values(client.claims, name).any(|value| matcher.matches(&value)) {
                return Err("jwtClaims");
            }
        }
        Ok(match_result)
    }

    /// Like [`Self::match_any_value`], for only the fields that need no [`ClientContext`].
    fn match_without_identity<'a>(
        &'a self,
        request: &'a RequestView<'_>,
    ) -> Result<MatchResult<'a>, MismatchedField> {
        let mut match_result = MatchResult::default();
        if let Some(matcher) = &self.path {
            let path =
                request.get_path().iter().find(|path| matcher.matches(path)).ok_or("path")?;
            match_result.path = Some((matcher, path));
        }
        if let Some(expected) = &self.method
            && !is_matching_method(expected, request.method())
        {
            return Err("method");
        }
        if let Some(pattern) = &self.host
            && !request.get_hosts().any(|host| is_matching_host(pattern, host))
        {
            return Err("host");
        }
        for (name, matcher) in &self.headers {
            if !request.get_header_values(name).any(|value| matcher.matches(value)) {
                return Err("headers");
            }
        }
        for (name, matcher) in &self.query_params {
            if !request.get_query_values(name).any(|value| matcher.matches(value)) {
                return Err("queryParams");
            }
        }
        Ok(match_result)
    }

    /// Matches if, in addition, every path form, host, header value and query value satisfies its
    /// field.
    fn match_all_values(&self, request: &RequestView<'_>, client: ClientContext<'_>) -> bool {
        if self.match_any_value(request, client).is_err() {
            return false;
        }
        if let Some(matcher) = &self.path
            && !request.get_path().iter().all(|path| matcher.matches(path))
        {
            return false;
        }
        if let Some(pattern) = &self.host
            && !request.get_hosts().all(|host| is_matching_host(pattern, host))
        {
            return false;
        }
        for (name, matcher) in &self.headers {
            if !request.get_header_values(name).all(|value| matcher.matches(value)) {
                return false;
            }
        }
        for (name, matcher) in &self.query_params {
            if !request.get_query_values(name).all(|value| matcher.matches(value)) {
                return false;
            }
        }
        true
    }
}

pub(super) fn parse_header_name(field: &str, name: &str) -> Result<HeaderName, ValidationError> {
    name.parse()
        .map_err(|_| ValidationError::new(field, format!("{name:?} is not a valid header name")))
}

fn compile_header_match(spec: &ValueMatch) -> Result<(HeaderName, ValueMatcher), ValidationError> {
    Ok((parse_header_name("name", &spec.name)?, ValueMatcher::compile(spec)?))
}

fn compile_value_matches(
    field: &str,
    specs: &[ValueMatch],
) -> Result<Vec<(String, ValueMatcher)>, ValidationError> {
    compile_list(field, specs, 0..=MAX_MATCHES, |spec| {
        Ok((spec.name.clone(), ValueMatcher::compile(spec)?))
    })
}

fn compile_source_cidrs(cidrs: &[String]) -> Result<Networks, ValidationError> {
    check_length("sourceCIDRs", cidrs.len(), 1..=MAX_MATCHES)?;
    Networks::compile("sourceCIDRs", cidrs)
}

fn compile_method(text: &str) -> Result<Method, ValidationError> {
    let is_upper_case = text.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'-');
    if is_upper_case && let Ok(method) = text.parse() {
        return Ok(method);
    }
    let reason = format!("{text:?} is not an upper-case HTTP method such as POST");
    Err(ValidationError::new("method", reason))
}

fn compile_host(pattern: &str) -> Result<String, ValidationError> {
    let name = pattern.strip_prefix("*.").unwrap_or(pattern);
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
    if name.is_empty() || !name.bytes().all(is_allowed) {
        let reason = format!("{pattern:?} is not a host such as api.example.com or *.example.com");
        return Err(ValidationError::new("host", reason));
    }
    Ok(pattern.trim_end_matches('.').to_ascii_lowercase())
}

/// Compares case-insensitively, because several frameworks convert the method to upper case before
/// routing. `GET` also matches `HEAD`.
fn is_matching_method(expected: &Method, actual: &Method) -> bool {
    let actual = actual.as_str();
    actual.eq_ignore_ascii_case(expected.as_str())
        || (expected == Method::GET && actual.eq_ignore_ascii_case("HEAD"))
}

fn is_matching_host(pattern: &str, host: &str) -> bool {
    let Some(expected_suffix) = pattern.strip_prefix('*') else {
        return host.eq_ignore_ascii_case(pattern);
    };
    host.len()
        .checked_sub(expected_suffix.len())
        .and_then(|suffix_start| host.get(suffix_start..))
        .is_some_and(|suffix| suffix.eq_ignore_ascii_case(expected_suffix))
}
