//! Compiles a `CanaryRelease`, and evaluates its routing rules against a request.
//!
//! A request is routed by the first of these that applies: [`RoutingPolicy::is_exempt`], then
//! [`AudiencePolicy::evaluate`] for each audience, then the weight, by the hash of
//! [`RoutingPolicy::extract_user_id`]. They are separate functions because the sidecar may query
//! Redis between two audiences.

mod analysis;
mod audience;

use std::ops::RangeInclusive;

pub use audience::{AudienceMatch, AudiencePolicy, RedisSetPolicy};
use http::{HeaderName, HeaderValue};
use sluice_analysis::Track;
use sluice_crds::{
    AnalysisSpec, Approval, CanaryReleaseSpec, Duration, MAX_MATCHES, MAX_STEPS, SessionAffinity,
    Step,
};

use crate::identity::IdentityPolicy;
use crate::request::{
    ClientContext, KeyError, KeyExtractor, MatchResult, Matcher, Networks, RequestView,
};
use crate::validation::{ValidationError, check_range, compile_list};

const DEFAULT_COOKIE_NAME: &str = "sluice-canary";
/// The maximum is 100 years, because a very long step is a common way to wait for manual action.
const STEP_DURATION_RANGE: RangeInclusive<Duration> =
    Duration::ZERO..=Duration::from_secs(876_000 * 3600);

/// A compiled `CanaryRelease`.
#[derive(Debug)]
pub struct RoutingPolicy {
    /// The traffic steps. There is at least one.
    pub steps: Vec<Step>,
    /// How clients are authenticated.
    pub identity: IdentityPolicy,
    /// The trusted proxies. `None` selects the installation's default.
    pub trusted_proxies: Option<Networks>,
    /// The entries of `alwaysStable` and then of `alwaysCanary`. The first match selects the track.
    pub audiences: Vec<AudiencePolicy>,
    /// The settings of the canary analysis.
    pub analysis: AnalysisSpec,
    user_id_source: UserIdSource,
    /// Matches every request that does not satisfy `except`.
    matcher: Matcher,
}

/// The source of the user id that session affinity is based on.
#[derive(Debug)]
enum UserIdSource {
    Key(KeyExtractor),
    Cookie { name: String },
    None,
}

impl RoutingPolicy {
    pub(crate) fn compile(spec: &CanaryReleaseSpec) -> Result<Self, ValidationError> {
        let identity = IdentityPolicy::compile(spec.identity.as_ref())?;
        let compile_audiences = |field, audiences, track| {
            compile_list(field, audiences, 0..=MAX_MATCHES, |audience| {
                AudiencePolicy::compile(audience, track, &identity)
            })
        };
        let mut audiences = compile_audiences("alwaysStable", &spec.always_stable, Track::Stable)?;
        audiences.extend(compile_audiences("alwaysCanary", &spec.always_canary, Track::Canary)?);

        let matcher = Matcher::compile(None, &spec.except)?;
        identity
            .check_requirements(matcher.get_identity_requirements())
            .map_err(|error| error.with_parent_field("except"))?;
        analysis::check_analysis(&spec.analysis)
            .map_err(|error| error.with_parent_field("analysis"))?;
        let steps = compile_list("steps", &spec.steps, 1..=MAX_STEPS, compile_step)?;
        let trusted_proxies = Networks::compile_trusted_proxies(spec.trusted_proxies.as_deref())?;
        let user_id_source =
            UserIdSource::compile(spec.session_affinity.as_ref(), &matcher, &identity)
                .map_err(|error| error.with_parent_field("sticky"))?;
        Ok(Self {
            steps,
            identity,
            trusted_proxies,
            audiences,
            analysis: spec.analysis.clone(),
            user_id_source,
            matcher,
        })
    }

    /// Returns whether `request` satisfies `except`, so that the pod which received it serves it.
    #[inline]
    pub fn is_exempt(&self, request: &RequestView<'_>, client: ClientContext<'_>) -> bool {
        self.matcher.is_exempt(request, client)
    }

    /// Returns the user id for session affinity, or `None` if `request` does not identify a user.
    pub fn extract_user_id(
        &self,
        request: &RequestView<'_>,
        client: ClientContext<'_>,
    ) -> Result<Option<u64>, KeyError<'_>> {
        match &self.user_id_source {
            UserIdSource::Key(key) => {
                match key.extract_key(request, MatchResult::default(), client) {
                    Ok(digest) => Ok(Some(digest.to_u64())),
                    Err(KeyError::Missing(_)) => Ok(None),
                    Err(error @ KeyError::Conflicting(_)) => Err(error),
                }
            }
            UserIdSource::Cookie { name } => {
                Ok(request.get_cookie_values(name).find_map(|value| parse_user_id(&value)))
            }
            UserIdSource::None => Ok(None),
        }
    }

    /// Returns the `Set-Cookie` value from which [`Self::extract_user_id`] recovers `user_id`, or
    /// `None` if session affinity does not use a cookie.
    pub fn build_affinity_cookie(&self, user_id: u64) -> Option<HeaderValue> {
        let UserIdSource::Cookie { name } = &self.user_id_source else { return None };
        let cookie =
            format!("{name}={user_id:016x}; Path=/; Max-Age=2592000; HttpOnly; SameSite=Lax");
        Some(cookie.try_into().expect("the cookie name was validated as an HTTP token"))
    }
}

impl UserIdSource {
    fn compile(
        spec: Option<&SessionAffinity>,
        matcher: &Matcher,
        identity: &IdentityPolicy,
    ) -> Result<Self, ValidationError> {
        let Some(SessionAffinity { key, cookie, none }) = spec else {
            return Ok(Self::Cookie { name: DEFAULT_COOKIE_NAME.to_owned() });
        };
        match (key.as_deref(), cookie, none) {
            (Some([]), None, None) => Err(ValidationError::new("key", "must not be empty")),
            (Some(parts), None, None) => {
                let key = KeyExtractor::compile(parts, matcher)?;
                identity.check_requirements(key.get_identity_requirements())?;
                Ok(Self::Key(key))
            }
            // Cookie names and header names are both tokens, as RFC 9110 defines them.
            (None, Some(name), None) if name.parse::<HeaderName>().is_err() => {
                Err(ValidationError::new("cookie", format!("{name:?} is not a valid cookie name")))
            }
            (None, Some(name), None) => Ok(Self::Cookie { name: name.clone() }),
            (None, None, Some(_)) => Ok(Self::None),
            _ => Err(ValidationError::new("", "set exactly one of key, cookie and none")),
        }
    }
}

fn parse_user_id(cookie_value: &[u8]) -> Option<u64> {
    u64::from_str_radix(str::from_utf8(cookie_value).ok()?, 16).ok()
}

fn compile_step(step: &Step) -> Result<Step, ValidationError> {
    check_range("weight", step.weight, &(0.0..=100.0))?;
    if let Some(duration) = step.duration {
        check_range("duration", duration, &STEP_DURATION_RANGE)?;
    } else if step.approval == Approval::Automatic {
        return Err(ValidationError::new("duration", "is required, unless approval is Manual"));
    }
    Ok(step.clone())
}
