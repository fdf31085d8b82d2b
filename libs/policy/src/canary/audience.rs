//! Compiles one entry of `alwaysCanary` or `alwaysStable`, and evaluates it against a request.

use std::borrow::Cow;
use std::collections::HashSet;
use std::slice;

use sluice_analysis::Track;
use sluice_crds::{AudienceSpec, MAX_AUDIENCE_VALUES, RedisSetSpec};

use crate::identity::IdentityPolicy;
use crate::redis::RedisTarget;
use crate::request::{ClientContext, KeyDigest, KeyError, KeyExtractor, Matcher, RequestView};
use crate::validation::{ValidationError, compile_list};

/// A set of requests that are routed to one track regardless of the weight.
#[derive(Debug)]
pub struct AudiencePolicy {
    /// The track that the requests are routed to.
    pub track: Track,
    matcher: Matcher,
    /// `None` if the audience includes every user.
    user_filter: Option<UserFilter>,
}

/// Restricts an audience to specific users.
#[derive(Debug)]
struct UserFilter {
    key: KeyExtractor,
    source: UserSource,
}

/// Where the users of an audience are listed.
#[derive(Debug)]
enum UserSource {
    Values(HashSet<KeyDigest>),
    RedisSet(RedisSetPolicy),
}

/// A Redis set of users.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RedisSetPolicy {
    /// The Redis key of the set.
    pub name: String,
    /// The Redis that stores the set.
    pub redis: RedisTarget,
}

/// The result of evaluating an audience against a request.
#[derive(Debug, PartialEq)]
pub enum AudienceMatch<'a> {
    /// The request is in the audience.
    Matched,
    /// The request is not in the audience.
    NotMatched,
    /// The request is in the audience if the set contains any of these values.
    RequiresSetLookup(&'a RedisSetPolicy, Vec<Cow<'a, [u8]>>),
}

impl AudiencePolicy {
    pub(super) fn compile(
        spec: &AudienceSpec,
        track: Track,
        identity: &IdentityPolicy,
    ) -> Result<Self, ValidationError> {
        let matcher = Matcher::compile(spec.matches.as_deref(), &[])?;
        let key = match spec.key.as_deref() {
            Some(parts @ [_]) => Some(KeyExtractor::compile(parts, &matcher)?),
            Some(parts) => {
                let reason = format!("must have exactly one part, not {}", parts.len());
                return Err(ValidationError::new("key", reason));
            }
            None => None,
        };
        let key_requirements = key.as_ref().map_or_default(KeyExtractor::get_identity_requirements);
        identity.check_requirements(matcher.get_identity_requirements() | key_requirements)?;

        if let Some(key) = key {
            let source = UserSource::compile(spec, &key)?;
            return Ok(Self { track, matcher, user_filter: Some(UserFilter { key, source }) });
        }
        if spec.values.is_some() || spec.in_redis_set.is_some() {
            return Err(ValidationError::new("key", "is required with values or inRedisSet"));
        }
        if spec.matches.is_none() {
            return Err(ValidationError::new("", "set matches, key or both"));
        }
        Ok(Self { track, matcher, user_filter: None })
    }

    /// Returns the matcher that a request must satisfy before its user is checked.
    pub fn matcher(&self) -> &Matcher {
        &self.matcher
    }

    /// Returns the Redis set that lists the audience's users, if it has one.
    pub fn redis_set(&self) -> Option<&RedisSetPolicy> {
        match &self.user_filter.as_ref()?.source {
            UserSource::RedisSet(redis_set) => Some(redis_set),
            UserSource::Values(_) => None,
        }
    }

    /// Determines whether `request` is in the audience, as far as that is possible without Redis.
    pub fn evaluate<'a>(
        &'a self,
        request: &'a RequestView<'_>,
        client: ClientContext<'a>,
    ) -> Result<AudienceMatch<'a>, KeyError<'a>> {
        let Some(match_result) = self.matcher.match_request(request, client) else {
            return Ok(AudienceMatch::NotMatched);
        };
        let Some(UserFilter { key, source }) = &self.user_filter else {
            return Ok(AudienceMatch::Matched);
        };
        let values = key.extract_values(request, match_result, client)?;
        Ok(match source {
            UserSource::Values(digests)
                if values.iter().any(|value| digests.contains(&KeyDigest::from_parts([value]))) =>
            {
                AudienceMatch::Matched
            }
            UserSource::RedisSet(redis_set) if !values.is_empty() => {
                AudienceMatch::RequiresSetLookup(redis_set, values)
            }
            UserSource::Values(_) | UserSource::RedisSet(_) => AudienceMatch::NotMatched,
        })
    }
}

impl UserSource {
    fn compile(spec: &AudienceSpec, key: &KeyExtractor) -> Result<Self, ValidationError> {
        match (&spec.values, &spec.in_redis_set) {
            (Some(values), None) => {
                let digests = compile_list("values", values, 0..=MAX_AUDIENCE_VALUES, |value| {
                    key.digest_values(slice::from_ref(value))
                })?;
                Ok(Self::Values(digests.into_iter().collect()))
            }
            (None, Some(redis_set)) => RedisSetPolicy::compile(redis_set)
                .map(Self::RedisSet)
                .map_err(|error| error.with_parent_field("inRedisSet")),
            _ => Err(ValidationError::new("key", "needs exactly one of values and inRedisSet")),
        }
    }
}

impl RedisSetPolicy {
    fn compile(spec: &RedisSetSpec) -> Result<Self, ValidationError> {
        if spec.name.is_empty() {
            return Err(ValidationError::new("name", "must not be empty"));
        }
        let redis =
            RedisTarget::compile(&spec.redis).map_err(|error| error.with_parent_field("redis"))?;
        Ok(Self { name: spec.name.clone(), redis })
    }
}
