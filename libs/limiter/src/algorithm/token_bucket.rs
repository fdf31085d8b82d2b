//! `TokenBucket`, `LeakyBucket` (a token bucket with a burst of 1) and `WarmUp`.
//!
//! `WarmUp` is Guava's model, expressed as a bucket whose tokens vary in cost. Tokens that overflow the
//! bucket become stored permits. Above a threshold of half the tokens of one warm-up period, the effective cost of
//! a token rises linearly with the stored permits, up to `coldFactor`.

#![expect(
    clippy::cast_precision_loss,
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "integers below 2^53 are held in f64, as in Lua, so that both implementations agree"
)]

use sluice_policy::{Rate, RateAlgorithm};
use sluice_redis::codec::pack_u64s;

use super::{AlgorithmDescriptor, RateCounter};
use crate::clock::Micros;
use crate::counter::CounterStatus;

/// Levels are whole millionths of a token, which is precise enough for any rate.
const UNITS_PER_TOKEN: f64 = 1e6;

/// The state of one token bucket.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TokenBucket {
    /// The available tokens, in level units. It is negative while requests are queued.
    level: f64,
    /// The time at which the bucket had that level. It never decreases, even if the clock does.
    updated_at: Micros,
    /// Unused capacity, which raises the effective cost of the next tokens.
    stored_permits: f64,
}

/// The warm-up settings of a rate. A rate with no warm-up has a duration of 0 and a factor of 1.
struct WarmUpSettings {
    duration_ms: u64,
    cold_factor: u8,
}

impl WarmUpSettings {
    fn from_rate(rate: &Rate) -> Self {
        if let RateAlgorithm::WarmUp { warm_up_ms, cold_factor, .. } = rate.algorithm {
            Self { duration_ms: warm_up_ms, cold_factor }
        } else {
            Self { duration_ms: 0, cold_factor: 1 }
        }
    }
}

/// The constants that a [`Rate`] implies, in level units.
struct BucketParameters {
    /// The level gained in one microsecond is `refill_numerator / window_ms`.
    refill_numerator: f64,
    window_ms: f64,
    capacity: f64,
    cold_factor: f64,
    /// The stored permits below which a token has its base cost.
    threshold: f64,
    max_stored_permits: f64,
    /// The stored permits gained for each token that overflows.
    cooldown_rate: f64,
}

impl BucketParameters {
    fn from_rate(rate: &Rate) -> Self {
        let warm_up = WarmUpSettings::from_rate(rate);
        let limit = f64::from(rate.limit);
        let window_ms = rate.window_ms as f64;
        let cold_factor = f64::from(warm_up.cold_factor);
        let warm_up_tokens = warm_up.duration_ms as f64 * limit / window_ms * UNITS_PER_TOKEN;
        let cooldown_rate = 0.5 + 2.0 / (1.0 + cold_factor);
        Self {
            refill_numerator: limit * 1000.0,
            window_ms,
            capacity: f64::from(rate.burst()) * UNITS_PER_TOKEN,
            cold_factor,
            threshold: warm_up_tokens / 2.0,
            max_stored_permits: warm_up_tokens * cooldown_rate,
            cooldown_rate,
        }
    }
}

fn encode_lua_parameters(rate: &Rate, buffer: &mut Vec<u8>) {
    let WarmUpSettings { duration_ms, cold_factor } = WarmUpSettings::from_rate(rate);
    pack_u64s(
        buffer,
        [rate.limit.into(), rate.window_ms, rate.burst().into(), duration_ms, cold_factor.into()],
    );
}

fn has_warm_up(rate: &Rate) -> bool {
    WarmUpSettings::from_rate(rate).duration_ms > 0
}

impl RateCounter for TokenBucket {
    const DESCRIPTOR: AlgorithmDescriptor = AlgorithmDescriptor {
        key_segment: "bucket",
        lua_source: include_str!("../../lua/token_bucket.lua"),
        encode_lua_parameters,
        has_continuous_refill: true,
        // Consuming a stored permit changes the effective cost of the next token.
        is_refundable: |rate| !has_warm_up(rate),
        to_eviction_rate: |rate, burst| Rate {
            algorithm: RateAlgorithm::TokenBucket { burst },
            ..*rate
        },
    };

    fn new(rate: &Rate, now: Micros) -> Self {
        let parameters = BucketParameters::from_rate(rate);
        Self {
            level: parameters.capacity,
            updated_at: now,
            stored_permits: parameters.max_stored_permits,
        }
    }

    /// A cost above the burst waits for a full bucket, and then leaves the level negative.
    fn get_wait_time(&mut self, rate: &Rate, cost: u64, now: Micros) -> Micros {
        let parameters = BucketParameters::from_rate(rate);
        let required_level = parameters.capacity.min(cost as f64 * UNITS_PER_TOKEN);
        self.to_refilled(&parameters, now).get_time_to_level(&parameters, required_level, now)
    }

    fn get_refund_epoch(&self, _rate: &Rate, _now: Micros) -> u64 {
        0
    }

    fn consume_tokens(&mut self, rate: &Rate, cost: u64, now: Micros, _wait_micros: Micros) {
        let parameters = BucketParameters::from_rate(rate);
        let BucketParameters { cold_factor, threshold, max_stored_permits, .. } = parameters;
        let mut effective_cost = cost as f64 * UNITS_PER_TOKEN;
        *self = self.to_refilled(&parameters, now);
        if self.stored_permits > 0.0 {
            let excess_before = (self.stored_permits - threshold).max(0.0);
            let excess_after = (self.stored_permits - effective_cost - threshold).max(0.0);
            self.stored_permits = (self.stored_permits - effective_cost).max(0.0);
            let area = (cold_factor - 1.0)
                * (excess_before - excess_after)
                * (excess_before + excess_after);
            effective_cost += (area / (2.0 * (max_stored_permits - threshold))).floor();
        }
        self.level -= effective_cost;
    }

    fn refund_tokens(&mut self, rate: &Rate, cost: u64, _refund_epoch: u64, now: Micros) {
        let parameters = BucketParameters::from_rate(rate);
        *self = self.to_refilled(&parameters, now);
        self.level = (self.level + cost as f64 * UNITS_PER_TOKEN).min(parameters.capacity);
    }

    fn get_status(&mut self, rate: &Rate, now: Micros) -> CounterStatus {
        let parameters = BucketParameters::from_rate(rate);
        let bucket = self.to_refilled(&parameters, now);
        CounterStatus {
            wait_micros: 0,
            remaining: (bucket.level / UNITS_PER_TOKEN) as u64,
            reset_micros: bucket.get_time_to_level(&parameters, parameters.capacity, now),
        }
    }

    /// Available tokens keep their proportion of the burst. A deficit represents start times that queued
    /// requests have been given, so it keeps its duration.
    fn apply_rate_change(&mut self, old_rate: &Rate, new_rate: &Rate, now: Micros) {
        let old = BucketParameters::from_rate(old_rate);
        let new = BucketParameters::from_rate(new_rate);
        *self = self.to_refilled(&old, now);
        let deficit_threshold = if has_warm_up(new_rate) { UNITS_PER_TOKEN } else { 0.0 };
        if self.level < deficit_threshold {
            let rate_ratio = f64::from(new_rate.limit) * old.window_ms
                / (f64::from(old_rate.limit) * new.window_ms);
            self.level =
                deficit_threshold + ((self.level - deficit_threshold) * rate_ratio).floor();
        } else if old_rate.burst() != new_rate.burst() {
            self.level =
                (self.level * f64::from(new_rate.burst()) / f64::from(old_rate.burst())).floor();
        }
        self.stored_permits = if old.max_stored_permits > 0.0 {
            self.stored_permits * new.max_stored_permits / old.max_stored_permits
        } else {
            0.0
        };
    }

    fn is_initial_state(&mut self, rate: &Rate, now: Micros) -> bool {
        let parameters = BucketParameters::from_rate(rate);
        let bucket = self.to_refilled(&parameters, now);
        bucket.level >= parameters.capacity
            && bucket.stored_permits >= parameters.max_stored_permits
    }
}

impl TokenBucket {
    /// Returns the state at `now`. The refill is rounded down, so the result is stored only together with
    /// a change: storing it at every rejection would stop a slow bucket from ever refilling.
    fn to_refilled(self, parameters: &BucketParameters, now: Micros) -> Self {
        let elapsed_micros = now.saturating_sub(self.updated_at) as f64;
        let uncapped_level = self.level
            + (elapsed_micros * parameters.refill_numerator / parameters.window_ms).floor();
        let level = uncapped_level.min(parameters.capacity);
        let stored_permits = (self.stored_permits
            + (uncapped_level - level) * parameters.cooldown_rate)
            .min(parameters.max_stored_permits);
        Self { level, updated_at: self.updated_at.max(now), stored_permits }
    }

    fn get_time_to_level(self, parameters: &BucketParameters, level: f64, now: Micros) -> Micros {
        if self.level >= level {
            return 0;
        }
        let refill_micros =
            (level - self.level) * parameters.window_ms / parameters.refill_numerator;
        (refill_micros.ceil() as u64).saturating_add(self.updated_at - now)
    }
}
