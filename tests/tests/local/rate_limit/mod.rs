//! Tests the `RateLimit` resource. `ledger` tests its `Stock` rules.

mod admission;
mod concurrency;
mod doc_examples;
mod policy_updates;
mod redis_deployments;
mod redis_failures;
mod responses;
mod wait_queue;
