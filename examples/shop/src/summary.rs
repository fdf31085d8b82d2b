//! Aggregates the load generator's responses, and prints lines such as `status 200=20 429=40`.

use std::collections::BTreeMap;
use std::time::Instant;

use bytes::Bytes;
use http::Response;
use serde_json::Value;

/// The result of one request.
pub struct Sample {
    pub user: Option<usize>,
    pub response: anyhow::Result<Response<Bytes>>,
    pub completed_at: Instant,
}

#[derive(Default)]
pub struct Summary {
    /// Response counts by dimension, such as `status`, and then by value.
    counts: BTreeMap<String, BTreeMap<String, u32>>,
    users_by_order_id: BTreeMap<String, Option<usize>>,
    first_failure_at: Option<Instant>,
    last_failure_at: Option<Instant>,
}

impl Summary {
    pub fn record_sample(&mut self, sample: Sample) -> anyhow::Result<()> {
        let response = match sample.response {
            Ok(response) => response,
            Err(error) => {
                eprintln!("{error:#}");
                self.record_failure(sample.completed_at);
                self.increment_count("status", "none");
                return Ok(());
            }
        };
        if response.status().is_server_error() {
            self.record_failure(sample.completed_at);
        }
        self.increment_count("status", response.status().as_str());
        let headers = response.headers();
        for (dimension, header) in [("version", "shop-version"), ("pod", "shop-pod")] {
            if let Some(value) = headers.get(header) {
                self.increment_count(dimension, value.to_str()?);
            }
        }
        let body: Value = serde_json::from_slice(response.body()).unwrap_or_default();
        if let Some(order_id) = body["order"].as_str() {
            self.users_by_order_id.insert(order_id.to_owned(), sample.user);
        } else if let Some(user) = sample.user
            && let Some(version) = headers.get("shop-version")
        {
            self.increment_count(&format!("users-{}", version.to_str()?), &user.to_string());
        }
        Ok(())
    }

    fn record_failure(&mut self, completed_at: Instant) {
        self.first_failure_at.get_or_insert(completed_at);
        self.last_failure_at = Some(completed_at);
    }

    fn increment_count(&mut self, dimension: &str, value: &str) {
        let counts = self.counts.entry(dimension.to_owned()).or_default();
        *counts.entry(value.to_owned()).or_default() += 1;
    }

    pub fn print_report(&self) {
        for (dimension, counts) in &self.counts {
            let fields: Vec<_> =
                counts.iter().map(|(value, count)| format!("{value}={count}")).collect();
            println!("{dimension:7} {}", fields.join(" "));
        }
        let mut order_counts_by_user = BTreeMap::<_, u32>::new();
        for user in self.users_by_order_id.values() {
            *order_counts_by_user.entry(user).or_default() += 1;
        }
        if let Some(max_per_user) = order_counts_by_user.values().max() {
            let order_count = self.users_by_order_id.len();
            println!("orders  different={order_count} most-for-one-buyer={max_per_user}");
        }
        if let Some(first) = self.first_failure_at
            && let Some(last) = self.last_failure_at
        {
            println!("failing ms={}", (last - first).as_millis());
        }
    }
}
