//! The registry and encoder of Prometheus metrics.
//!
//! Each module owns its metrics, and has an `encode_metrics` function that runs at each scrape. The
//! request path only updates atomics; names and labels are added by that function. So a rule's series
//! disappear with the rule. No label may contain a value that a client supplied.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, text};
use prometheus_client::metrics::TypedMetric;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

/// The collectors of the process. Every metric name gets the prefix `sluice_`.
pub struct MetricsRegistry(Registry);

impl Default for MetricsRegistry {
    fn default() -> Self {
        Self(Registry::with_prefix("sluice"))
    }
}

impl MetricsRegistry {
    /// Registers `collect`, which is called at each scrape.
    pub fn register_collector(
        &mut self,
        collect: impl Fn(&mut MetricsEncoder<'_>) -> fmt::Result + Send + Sync + 'static,
    ) {
        self.0.register_collector(Box::new(FnCollector(collect)));
    }

    /// Returns the OpenMetrics text of one scrape.
    pub fn encode(&self) -> String {
        let mut output = String::new();
        text::encode(&mut output, &self.0).expect("writing to a String cannot fail");
        output
    }
}

struct FnCollector<F>(F);

impl<F> fmt::Debug for FnCollector<F> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("FnCollector")
    }
}

impl<F> Collector for FnCollector<F>
where
    F: Fn(&mut MetricsEncoder<'_>) -> fmt::Result + Send + Sync + 'static,
{
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        (self.0)(&mut MetricsEncoder(encoder))
    }
}

/// The output of one scrape.
pub struct MetricsEncoder<'a>(DescriptorEncoder<'a>);

impl MetricsEncoder<'_> {
    /// Writes `metric` as [`Registry::register`] would: `help` gets a full stop, and a family with no
    /// series is omitted.
    pub fn encode_metric(
        &mut self,
        name: &str,
        help: &str,
        metric: &impl EncodeMetric,
    ) -> fmt::Result {
        if metric.is_empty() {
            return Ok(());
        }
        let help = format!("{help}.");
        metric.encode(self.0.encode_descriptor(name, &help, None, metric.metric_type())?)
    }

    /// Writes a family. Each item of `series` is the labels and the value of one series.
    pub fn encode_family<'l, M: EncodeMetric + TypedMetric, const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = ([(&'l str, &'l str); N], M)>,
    ) -> fmt::Result {
        let mut family_encoder = self.0.encode_descriptor(name, help, None, M::TYPE)?;
        for (labels, metric) in series {
            metric.encode(family_encoder.encode_family(&labels)?)?;
        }
        Ok(())
    }
}

/// Converts a count or a flag to a gauge, saturating at `i64::MAX`.
pub fn to_gauge(value: impl TryInto<i64>) -> ConstGauge {
    ConstGauge::new(value.try_into().unwrap_or(i64::MAX))
}

#[cfg(test)]
mod tests {
    use prometheus_client::metrics::counter::Counter;
    use prometheus_client::metrics::family::Family;

    use super::*;

    #[test]
    fn a_collector_runs_at_each_scrape_and_matches_direct_registration() {
        let counter = Counter::<u64>::default();
        let empty_family = Family::<[(&str, &str); 1], Counter>::default();
        let mut expected = MetricsRegistry::default();
        expected.0.register("calls", "Calls", counter.clone());
        expected.0.register("errors", "Errors", empty_family.clone());

        let mut registry = MetricsRegistry::default();
        let collected_counter = counter.clone();
        registry.register_collector(move |encoder| {
            encoder.encode_metric("calls", "Calls", &collected_counter)?;
            encoder.encode_metric("errors", "Errors", &empty_family)
        });
        counter.inc();
        assert!(registry.encode().contains("sluice_calls_total 1\n"));
        assert_eq!(registry.encode(), expected.encode());
    }
}
