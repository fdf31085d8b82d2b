//! The arithmetic of the rate algorithms, for one key, with no I/O and no clock. `lua/` has the same
//! arithmetic for keys in Redis, and `redis_store/tests.rs` checks that the two agree.
//!
//! A request that must wait consumes its tokens at once, for a start time in the future. Later requests
//! therefore wait longer, in whichever pod they arrive, and no request polls.
//!
//! # Adding an algorithm
//!
//! 1. Add a variant to `Algorithm` in `sluice-crds`, and compile it to a new variant of
//!    [`RateAlgorithm`] in `sluice-policy`.
//! 2. Write a module here that implements [`RateCounter`], with its [`AlgorithmDescriptor`].
//! 3. Write a module in `lua/` with the functions of the class `Algorithm` in `lua/rate_limit.lua`.
//!    `lua/window.lua` has their signatures.
//! 4. Add a line to `register_algorithms!` below. The crate does not compile until every variant of
//!    [`RateAlgorithm`] is listed there.
//! 5. Add its name to `RATE_ALGORITHMS` in `fixtures.rs`, so that the property tests compare the Rust
//!    and the Lua. A test fails until it is listed there.
//! 6. Describe it in the doc comment of the `algorithm` field and in `docs/rate-limits.md`, and run
//!    `make generate`.

mod registry;
#[cfg(test)]
mod tests;
mod token_bucket;
mod window;

use registry::register_algorithms;
use sluice_policy::{Rate, RateAlgorithm};

use crate::clock::Micros;
use crate::counter::{CounterStatus, Decision};

register_algorithms! {
    RateAlgorithm::TokenBucket { .. } | RateAlgorithm::LeakyBucket | RateAlgorithm::WarmUp { .. }
        => TokenBucket(token_bucket::TokenBucket),
    RateAlgorithm::FixedWindow | RateAlgorithm::SlidingWindow => Window(Box<window::Window>),
}

/// Everything that the rest of the crate knows about an algorithm, apart from its arithmetic.
pub(crate) struct AlgorithmDescriptor {
    /// The segment of the Redis key that names the layout of the value. It must never change.
    pub key_segment: &'static str,
    /// The source of the algorithm's module in `lua/`.
    pub lua_source: &'static str,
    /// Appends the parameters that the Lua module's `load_counter` reads.
    pub encode_lua_parameters: fn(&Rate, &mut Vec<u8>),
    /// Whether tokens accumulate continuously, so that a pod under overload loses none by querying Redis
    /// less often.
    pub has_continuous_refill: bool,
    /// Returns whether a refund restores a counter exactly.
    pub is_refundable: fn(&Rate) -> bool,
    /// Returns the rate of the counter that replaces evicted keys. That counter must refill no faster
    /// than the given rate, and must accept the given number of tokens at once at their base cost.
    pub to_eviction_rate: fn(&Rate, u32) -> Rate,
}

/// The state of one key under one algorithm.
///
/// The local store keeps over a million of these inline, so a state of more than 24 bytes is boxed.
pub(crate) trait RateCounter {
    /// The properties of the algorithm.
    const DESCRIPTOR: AlgorithmDescriptor;

    /// Returns the state of a key that has had no request.
    fn new(rate: &Rate, now: Micros) -> Self;

    /// Returns how long a request must wait for `cost` tokens.
    fn get_wait_time(&mut self, rate: &Rate, cost: u64, now: Micros) -> Micros;

    /// Returns the value that identifies the tokens consumed at `now` to [`Self::refund_tokens`].
    fn get_refund_epoch(&self, rate: &Rate, now: Micros) -> u64;

    /// Consumes `cost` tokens for a request that starts at `now + wait_micros`.
    fn consume_tokens(&mut self, rate: &Rate, cost: u64, now: Micros, wait_micros: Micros);

    /// Returns `cost` tokens that were consumed in `refund_epoch`.
    fn refund_tokens(&mut self, rate: &Rate, cost: u64, refund_epoch: u64, now: Micros);

    /// Returns the remaining tokens and the reset time. `wait_micros` is zero.
    fn get_status(&mut self, rate: &Rate, now: Micros) -> CounterStatus;

    /// Converts the state after a policy update, which must never refill it.
    fn apply_rate_change(&mut self, old_rate: &Rate, new_rate: &Rate, now: Micros);

    /// Returns whether the state equals that of a new key, and so can be removed.
    fn is_initial_state(&mut self, rate: &Rate, now: Micros) -> bool;
}

/// Returns the descriptor of the algorithm that counts `rate`.
pub(crate) fn get_descriptor(rate: &Rate) -> &'static AlgorithmDescriptor {
    &DESCRIPTORS[get_descriptor_index(rate)]
}

impl Counter {
    /// Consumes `cost` tokens if the request could start within `max_wait_micros`.
    pub fn try_consume(
        &mut self,
        rate: &Rate,
        cost: u64,
        max_wait_micros: Micros,
        now: Micros,
    ) -> Decision {
        let wait_micros = self.get_wait_time(rate, cost, now);
        let is_admitted = wait_micros <= max_wait_micros;
        if is_admitted {
            self.consume_tokens(rate, cost, now, wait_micros);
        }
        let status = CounterStatus { wait_micros, ..self.get_status(rate, now) };
        Decision { is_admitted, status, refund_epoch: self.get_refund_epoch(rate, now) }
    }

    /// Decides as [`Self::try_consume`] does, and consumes nothing.
    pub fn peek_decision(
        &mut self,
        rate: &Rate,
        cost: u64,
        max_wait_micros: Micros,
        now: Micros,
    ) -> Decision {
        let wait_micros = self.get_wait_time(rate, cost, now);
        let is_admitted = wait_micros <= max_wait_micros;
        let status = CounterStatus { wait_micros, ..self.get_status(rate, now) };
        Decision { is_admitted, status, refund_epoch: self.get_refund_epoch(rate, now) }
    }
}
