//! Extracts the key of a counter, lock or user from a request.

use std::borrow::Cow;

use sluice_crds::{KeyPart, MAX_MATCHES};

use super::client_context::get_field_values;
use super::digest::KeyHasher;
use super::value_extractor::ValueSource;
use super::{
    ClientContext, IdentityRequirements, KeyDigest, KeyError, MatchResult, Matcher, RequestView,
    UnverifiedTokens, ValueExtractor,
};
use crate::validation::{ValidationError, compile_list};

/// A compiled list of key parts.
#[derive(Debug)]
pub struct KeyExtractor {
    parts: Vec<ValueExtractor>,
}

impl KeyExtractor {
    /// Compiles a `key` field, for requests that `matcher` has matched.
    pub fn compile(parts: &[KeyPart], matcher: &Matcher) -> Result<Self, ValidationError> {
        Self::compile_field("key", parts, matcher)
    }

    /// Compiles the list of key parts at `field`, for requests that `matcher` has matched.
    pub(crate) fn compile_field(
        field: &str,
        parts: &[KeyPart],
        matcher: &Matcher,
    ) -> Result<Self, ValidationError> {
        let compile_part = |part: &KeyPart| ValueExtractor::compile(part, matcher);
        Ok(Self { parts: compile_list(field, parts, 0..=MAX_MATCHES, compile_part)? })
    }

    /// Returns the key of `request`. A conflicting part takes precedence over a missing one.
    #[inline]
    pub fn extract_key(
        &self,
        request: &RequestView<'_>,
        match_result: MatchResult<'_>,
        client: ClientContext<'_>,
    ) -> Result<KeyDigest, KeyError<'_>> {
        self.extract_key_with_tokens(request, match_result, client, UnverifiedTokens::default())
    }

    /// Like [`Self::extract_key`], but `tokens` replace the missing claims and session fields.
    pub fn extract_key_with_tokens(
        &self,
        request: &RequestView<'_>,
        match_result: MatchResult<'_>,
        client: ClientContext<'_>,
        tokens: UnverifiedTokens,
    ) -> Result<KeyDigest, KeyError<'_>> {
        let mut hasher = KeyHasher::default();
        let mut first_missing_part = None;
        for part in &self.parts {
            if let Some(value) = part.extract_non_empty_value(request, match_result, client)? {
                hasher.add_part(&value);
            } else if let Some(token) = part.select_token(tokens) {
                hasher.add_part(&token.0);
            } else if first_missing_part.is_none() {
                first_missing_part = Some(part.name());
            }
        }
        match first_missing_part {
            Some(name) => Err(KeyError::Missing(name)),
            None => Ok(hasher.finish()),
        }
    }

    /// Returns the value of each part that `request` has. A claim or session field that is a list
    /// contributes all of its items.
    pub fn extract_values<'r>(
        &self,
        request: &'r RequestView<'_>,
        match_result: MatchResult<'r>,
        client: ClientContext<'r>,
    ) -> Result<Vec<Cow<'r, [u8]>>, KeyError<'_>> {
        let mut values = Vec::new();
        for part in &self.parts {
            if let ValueSource::Claim(name) = part.source() {
                values.extend(get_field_values(client.claims, name));
            } else if let ValueSource::Session(name) = part.source() {
                values.extend(get_field_values(client.session, name));
            } else if let Some(value) =
                part.extract_non_empty_value(request, match_result, client)?
            {
                values.push(value);
            }
        }
        Ok(values)
    }

    /// Returns the key of a request whose parts have these `values`.
    pub fn digest_values(&self, values: &[String]) -> Result<KeyDigest, ValidationError> {
        let mut hasher = KeyHasher::default();
        for (index, value) in values.iter().enumerate() {
            match self.parts.get(index) {
                Some(part) => hasher.add_part(part.normalize_value(value)?.as_bytes()),
                None => hasher.add_part(value.as_bytes()),
            }
        }
        Ok(hasher.finish())
    }

    /// Rejects `values` unless there is one for each part. A key without parts accepts any number of
    /// values, and an empty list is always accepted, as a key of its own.
    pub fn check_value_count(&self, values: &[String]) -> Result<(), ValidationError> {
        let expected_count = self.parts.len();
        let actual_count = values.len();
        if expected_count == 0 || actual_count == 0 || expected_count == actual_count {
            return Ok(());
        }
        let reason = format!("has {actual_count} parts, but the rule's key has {expected_count}");
        Err(ValidationError::new("", reason))
    }

    /// Returns whether the key has no parts, so that all requests have the same key.
    pub fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    /// Returns the length in bytes of the longest value of `request` for a part other than the path.
    pub fn get_max_part_length(
        &self,
        request: &RequestView<'_>,
        match_result: MatchResult<'_>,
        client: ClientContext<'_>,
    ) -> usize {
        self.parts
            .iter()
            .filter(|part| !matches!(part.source(), ValueSource::Path))
            .filter_map(|part| part.extract_value(request, match_result, client).ok().flatten())
            .map(|value| value.len())
            .max()
            .unwrap_or(0)
    }

    /// Returns whether one of the parts is the query parameter `name`.
    pub fn reads_query_parameter(&self, name: &str) -> bool {
        let mut sources = self.parts.iter().map(ValueExtractor::source);
        sources.any(|source| matches!(source, ValueSource::Query(parameter) if parameter == name))
    }

    /// Returns whether one of the parts is the client's IP address. All clients behind an untrusted
    /// proxy then share a key.
    #[inline]
    pub fn reads_client_ip(&self) -> bool {
        self.parts.iter().any(|part| matches!(part.source(), ValueSource::ClientIp))
    }

    pub(crate) fn get_identity_requirements(&self) -> IdentityRequirements {
        self.parts.iter().map(ValueExtractor::get_identity_requirements).collect()
    }
}
