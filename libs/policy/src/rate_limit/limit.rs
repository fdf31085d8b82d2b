//! Compiles the algorithm and the numeric parameters of a rule or an override.
//!
//! No `match` on [`Algorithm`], [`Limit`] or [`RateAlgorithm`] has a wildcard arm, so the compiler
//! reports the code that a new algorithm must extend.

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;

use sluice_crds::{Algorithm, DEFAULT_WINDOW, Duration, MAX_LIMIT, OverrideSpec, RuleSpec};

use crate::validation::{ValidationError, check_range};

const LEAP_YEAR: Duration = Duration::from_secs(366 * 86_400);
const WINDOW_RANGE: RangeInclusive<Duration> = Duration::from_millis(1)..=LEAP_YEAR;
const WARM_UP_RANGE: RangeInclusive<Duration> =
    Duration::from_millis(1)..=Duration::from_secs(86_400);
const COUNT_RANGE: RangeInclusive<u32> = 1..=MAX_LIMIT;
const COLD_FACTOR_RANGE: RangeInclusive<u8> = 1..=100;
const DEFAULT_COLD_FACTOR: u8 = 3;
/// The time at which a bucket is full again, in microseconds, must fit Lua's 53-bit integers.
const MAX_REFILL_YEARS: u128 = 100;

/// What a rule admits for one key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Limit {
    /// A number of tokens per window. The counters of all keys share the one allocation.
    Rate(Arc<Rate>),
    /// A number of requests in flight.
    Concurrency(ConcurrencyLimit),
    /// A total number of units, which never refills.
    Stock(StockLimit),
}

/// The parameters of a rate limit. No count or duration in it is zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rate {
    /// The number of tokens per window.
    pub limit: u32,
    /// The length of the window, in milliseconds.
    pub window_ms: u64,
    /// How tokens are counted.
    pub algorithm: RateAlgorithm,
}

/// A rate-limit algorithm, with the parameters that are specific to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RateAlgorithm {
    /// A bucket that refills at a constant rate.
    TokenBucket {
        /// The capacity of the bucket.
        burst: u32,
    },
    /// Admits requests at even intervals.
    LeakyBucket,
    /// A bucket that refills more slowly after an idle period.
    WarmUp {
        /// The capacity of the bucket.
        burst: u32,
        /// The time to reach the full rate, in milliseconds.
        warm_up_ms: u64,
        /// The factor by which the rate is reduced after an idle period.
        cold_factor: u8,
    },
    /// Counts in consecutive windows that are aligned to the Unix epoch.
    FixedWindow,
    /// Admits at most the limit in any interval of the window's length.
    SlidingWindow,
}

/// The parameters of a `Concurrency` rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ConcurrencyLimit {
    /// The maximum total cost of the requests in flight. It is at least 1.
    pub max_in_flight: u32,
}

/// The parameters of a `Stock` rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StockLimit {
    /// The number of units before any restock. It may be 0.
    pub initial_units: u32,
}

/// The fields that a rule and each of its overrides set separately.
struct LimitSettings {
    limit: u32,
    window: Duration,
    burst: Option<u32>,
    /// The burst of an algorithm that has one, if `burst` is omitted.
    default_burst: u32,
}

impl Limit {
    /// Compiles the limit of `rule`. `has_wait_queue` is whether its `maxWait` is above zero.
    pub(super) fn from_rule(
        rule: &RuleSpec,
        has_wait_queue: bool,
    ) -> Result<Self, ValidationError> {
        let default_burst = match rule.algorithm {
            Algorithm::WarmUp if has_wait_queue => 1,
            // No queue delays the requests that arrive slightly early, so the burst must admit them.
            Algorithm::WarmUp => (rule.limit / 10).max(2),
            Algorithm::TokenBucket
            | Algorithm::LeakyBucket
            | Algorithm::FixedWindow
            | Algorithm::SlidingWindow
            | Algorithm::Concurrency
            | Algorithm::Stock => rule.limit,
        };
        let settings = LimitSettings {
            limit: rule.limit,
            window: rule.window,
            burst: rule.burst,
            default_burst,
        };
        Self::compile(rule, &settings)
    }

    /// Compiles an override of `rule`, whose own limit is `self`.
    pub(super) fn compile_override(
        &self,
        rule: &RuleSpec,
        spec: &OverrideSpec,
    ) -> Result<Self, ValidationError> {
        let default_burst = match self {
            Self::Rate(rate) => rate.scale_burst(spec.limit),
            Self::Concurrency(_) | Self::Stock(_) => spec.limit,
        };
        let settings = LimitSettings {
            limit: spec.limit,
            window: spec.window.unwrap_or(rule.window),
            burst: spec.burst,
            default_burst,
        };
        Self::compile(rule, &settings)
    }

    fn compile(rule: &RuleSpec, settings: &LimitSettings) -> Result<Self, ValidationError> {
        check_unsupported_fields(rule, settings)?;
        let burst = settings.burst.unwrap_or(settings.default_burst);
        let algorithm = match rule.algorithm {
            Algorithm::TokenBucket => RateAlgorithm::TokenBucket { burst },
            Algorithm::LeakyBucket => RateAlgorithm::LeakyBucket,
            Algorithm::WarmUp => compile_warm_up(rule, burst)?,
            Algorithm::FixedWindow => RateAlgorithm::FixedWindow,
            Algorithm::SlidingWindow => RateAlgorithm::SlidingWindow,
            Algorithm::Concurrency => {
                let max_in_flight = check_range("limit", settings.limit, &COUNT_RANGE)?;
                check_range("window", settings.window, &WINDOW_RANGE)?;
                return Ok(Self::Concurrency(ConcurrencyLimit { max_in_flight }));
            }
            Algorithm::Stock => {
                let initial_units = check_range("limit", settings.limit, &(0..=MAX_LIMIT))?;
                return Ok(Self::Stock(StockLimit { initial_units }));
            }
        };
        let rate = Rate {
            limit: check_range("limit", settings.limit, &COUNT_RANGE)?,
            window_ms: check_range("window", settings.window, &WINDOW_RANGE)?.as_millis(),
            algorithm,
        };
        rate.check_burst()?;
        Ok(Self::Rate(rate.into()))
    }

    /// Returns the `algorithm` field of the spec.
    #[inline]
    pub fn algorithm(&self) -> Algorithm {
        match self {
            Self::Rate(rate) => rate.algorithm.into(),
            Self::Concurrency(_) => Algorithm::Concurrency,
            Self::Stock(_) => Algorithm::Stock,
        }
    }

    /// Returns the `limit` field of the spec.
    #[inline]
    pub fn quota(&self) -> u32 {
        match self {
            Self::Rate(rate) => rate.limit,
            Self::Concurrency(concurrency) => concurrency.max_in_flight,
            Self::Stock(stock) => stock.initial_units,
        }
    }

    /// Returns the largest cost that can ever be admitted.
    #[inline]
    pub fn max_cost(&self) -> u32 {
        match self {
            Self::Rate(rate) => rate.max_cost(),
            Self::Concurrency(concurrency) => concurrency.max_in_flight,
            // A restock can raise the number of units above the limit.
            Self::Stock(_) => MAX_LIMIT,
        }
    }

    /// Returns whether this limit is counted in a ledger.
    #[inline]
    pub fn is_stock(&self) -> bool {
        matches!(self, Self::Stock(_))
    }

    /// Returns whether this limit counts the requests in flight.
    #[inline]
    pub fn is_concurrency(&self) -> bool {
        matches!(self, Self::Concurrency(_))
    }
}

impl Rate {
    /// Returns the maximum number of tokens that are available at one time.
    #[inline]
    pub fn burst(&self) -> u32 {
        match self.algorithm {
            RateAlgorithm::TokenBucket { burst } | RateAlgorithm::WarmUp { burst, .. } => burst,
            RateAlgorithm::LeakyBucket => 1,
            RateAlgorithm::FixedWindow | RateAlgorithm::SlidingWindow => self.limit,
        }
    }

    /// Returns the largest cost that can ever be admitted.
    #[inline]
    pub fn max_cost(&self) -> u32 {
        if self.is_paced() { self.limit.max(self.burst()) } else { self.burst() }
    }

    /// Returns whether the algorithm spaces requests out. It then admits a request that costs more
    /// than the burst, and delays the following requests instead.
    #[inline]
    fn is_paced(&self) -> bool {
        match self.algorithm {
            RateAlgorithm::LeakyBucket | RateAlgorithm::WarmUp { .. } => true,
            RateAlgorithm::TokenBucket { .. }
            | RateAlgorithm::FixedWindow
            | RateAlgorithm::SlidingWindow => false,
        }
    }

    /// Returns the burst that keeps the ratio of burst to limit at `new_limit`. A paced rate with a
    /// burst of 1 keeps its even spacing instead.
    fn scale_burst(&self, new_limit: u32) -> u32 {
        if self.is_paced() && self.burst() == 1 {
            return 1;
        }
        let scaled_burst = u64::from(self.burst()) * u64::from(new_limit) / u64::from(self.limit);
        u32::try_from(scaled_burst).unwrap_or(MAX_LIMIT).clamp(1, MAX_LIMIT)
    }

    fn check_burst(&self) -> Result<(), ValidationError> {
        let burst = check_range("burst", self.burst(), &COUNT_RANGE)?;
        let refill_ms = u128::from(burst) * u128::from(self.window_ms) / u128::from(self.limit);
        if refill_ms > MAX_REFILL_YEARS * u128::from(LEAP_YEAR.as_millis()) {
            let reason = format!(
                "would take more than {MAX_REFILL_YEARS} years to refill {burst} tokens at {self}"
            );
            return Err(ValidationError::new("burst", reason));
        }
        Ok(())
    }
}

impl From<RateAlgorithm> for Algorithm {
    #[inline]
    fn from(algorithm: RateAlgorithm) -> Self {
        match algorithm {
            RateAlgorithm::TokenBucket { .. } => Self::TokenBucket,
            RateAlgorithm::LeakyBucket => Self::LeakyBucket,
            RateAlgorithm::WarmUp { .. } => Self::WarmUp,
            RateAlgorithm::FixedWindow => Self::FixedWindow,
            RateAlgorithm::SlidingWindow => Self::SlidingWindow,
        }
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rate(rate) => rate.fmt(formatter),
            Self::Concurrency(_) => write!(formatter, "{} in flight", self.quota()),
            Self::Stock(_) => write!(formatter, "{} in total", self.quota()),
        }
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let window = Duration::from_millis(self.window_ms);
        write!(formatter, "{} per {window} ({:?})", self.limit, Algorithm::from(self.algorithm))
    }
}

fn compile_warm_up(rule: &RuleSpec, burst: u32) -> Result<RateAlgorithm, ValidationError> {
    let Some(warm_up) = rule.warm_up else {
        return Err(ValidationError::new("warmUp", "is required for WarmUp"));
    };
    let cold_factor = rule.cold_factor.unwrap_or(DEFAULT_COLD_FACTOR);
    Ok(RateAlgorithm::WarmUp {
        burst,
        warm_up_ms: check_range("warmUp", warm_up, &WARM_UP_RANGE)?.as_millis(),
        cold_factor: check_range("coldFactor", cold_factor, &COLD_FACTOR_RANGE)?,
    })
}

/// Rejects a field that is set although the rule's algorithm does not accept it.
fn check_unsupported_fields(
    rule: &RuleSpec,
    settings: &LimitSettings,
) -> Result<(), ValidationError> {
    let supported_fields: &[&str] = match rule.algorithm {
        Algorithm::TokenBucket => &["window", "burst"],
        Algorithm::WarmUp => &["window", "burst", "warmUp", "coldFactor"],
        Algorithm::FixedWindow
        | Algorithm::SlidingWindow
        | Algorithm::LeakyBucket
        | Algorithm::Concurrency => &["window"],
        Algorithm::Stock => &[],
    };
    // There is no `..`, so a new field of the spec does not compile until it is classified here.
    let RuleSpec {
        warm_up,
        cold_factor,
        name: _,
        trigger: _,
        matches: _,
        except: _,
        key: _,
        on_missing_key: _,
        algorithm: _,
        limit: _,
        window: _,
        burst: _,
        scope: _,
        consistency: _,
        cost: _,
        max_wait: _,
        overrides: _,
        response: _,
    } = rule;
    let optional_fields = [
        ("warmUp", warm_up.is_some()),
        ("coldFactor", cold_factor.is_some()),
        ("burst", settings.burst.is_some()),
        // The default window cannot be distinguished from an omitted one.
        ("window", settings.window != DEFAULT_WINDOW),
    ];
    for (field, is_set) in optional_fields {
        if is_set && !supported_fields.contains(&field) {
            let reason = format!("has no meaning for {:?}", rule.algorithm);
            return Err(ValidationError::new(field, reason));
        }
    }
    Ok(())
}
