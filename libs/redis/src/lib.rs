//! Redis access for rate limits, locks, ledgers, sessions and the operator.
//!
//! A [`RedisConfig`] describes a deployment. A background task owns each connection: it implements
//! `ConnectionHandler`, and `supervise_connection` reconnects it after a failure. A task that batches
//! operations also implements `BatchProcessor`. Each task has its own queue, because the response to a
//! failure differs: a rate limit falls back, a ledger retries, and a lock node does not vote.

#[cfg(feature = "client")]
mod client;
pub mod codec;
mod config;
mod redis_url;

#[cfg(feature = "client")]
pub use client::*;
pub use config::{DEFAULT_RESPONSE_TIMEOUT, RedisConfig, RedisTopology};
pub use redis_url::{InvalidRedisUrl, RedisUrl};
