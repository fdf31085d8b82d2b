//! Summary statistics of benchmark samples.

use std::time::Instant;

pub fn compute_median(values: impl IntoIterator<Item = f64>) -> f64 {
    compute_percentile(values, 50)
}

pub fn compute_percentile(values: impl IntoIterator<Item = f64>, percent: usize) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() * percent / 100]
}

/// Returns the median duration of 21 runs of `operation`, in milliseconds.
pub fn measure_millis(mut operation: impl FnMut() -> anyhow::Result<()>) -> anyhow::Result<f64> {
    let mut durations = Vec::new();
    for _ in 0..21 {
        let started_at = Instant::now();
        operation()?;
        durations.push(started_at.elapsed().as_secs_f64() * 1000.0);
    }
    Ok(compute_median(durations))
}

#[expect(clippy::cast_precision_loss, reason = "no count in a benchmark comes near 2^53")]
pub fn to_f64(count: u64) -> f64 {
    count as f64
}
