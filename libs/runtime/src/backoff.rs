//! Computes the delays between the attempts of a retry loop.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

/// An infinite sequence of retry delays.
#[derive(Debug)]
pub struct Backoff(Strategy);

#[derive(Debug)]
enum Strategy {
    Exponential { builder: ExponentialBuilder, delays: ExponentialBackoff },
    Uniform { min_delay: Duration, max_delay: Duration },
}

impl Backoff {
    /// Creates a backoff whose base delay doubles from `min_delay` to `max_delay`. Jitter adds up to
    /// 100% of the base delay, so a delay can reach twice `max_delay`.
    pub fn exponential(min_delay: Duration, max_delay: Duration) -> Self {
        let builder = ExponentialBuilder::new()
            .with_min_delay(min_delay)
            .with_max_delay(max_delay)
            .with_jitter()
            .without_max_times();
        Self(Strategy::Exponential { builder, delays: builder.build() })
    }

    /// Creates a backoff that always waits for `delay`.
    pub fn constant(delay: Duration) -> Self {
        Self::uniform(delay, delay)
    }

    /// Creates a backoff whose delays are uniformly distributed from `min_delay` to `max_delay`.
    pub fn uniform(min_delay: Duration, max_delay: Duration) -> Self {
        Self(Strategy::Uniform { min_delay, max_delay })
    }

    /// Returns the next delay, and advances the sequence.
    pub fn next_delay(&mut self) -> Duration {
        match &mut self.0 {
            Strategy::Exponential { delays, .. } => {
                delays.next().expect("the backoff has no limit on attempts")
            }
            Strategy::Uniform { min_delay, max_delay } => {
                *min_delay + max_delay.saturating_sub(*min_delay).mul_f64(fastrand::f64())
            }
        }
    }

    /// Sleeps for the next delay.
    pub async fn wait(&mut self) {
        tokio::time::sleep(self.next_delay()).await;
    }

    /// Restarts the sequence from its first delay.
    pub fn reset(&mut self) {
        match &mut self.0 {
            Strategy::Exponential { builder, delays } => *delays = builder.build(),
            Strategy::Uniform { .. } => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_base_delay(backoff: &mut Backoff, base_seconds: u64) {
        let base_delay = Duration::from_secs(base_seconds);
        let delay = backoff.next_delay();
        assert!((base_delay..=base_delay * 2).contains(&delay), "{delay:?}");
    }

    #[test]
    fn an_exponential_backoff_doubles_up_to_the_maximum_and_restarts_after_a_reset() {
        let mut backoff = Backoff::exponential(Duration::from_secs(1), Duration::from_secs(8));
        for base_seconds in [1, 2, 4].into_iter().chain([8; 100]) {
            assert_base_delay(&mut backoff, base_seconds);
        }
        backoff.reset();
        assert_base_delay(&mut backoff, 1);
    }

    #[test]
    fn a_constant_backoff_has_no_jitter() {
        let delay = Duration::from_millis(250);
        let mut backoff = Backoff::constant(delay);
        assert!((0..100).all(|_| backoff.next_delay() == delay));
    }

    #[test]
    fn a_uniform_backoff_covers_its_range() {
        let mut backoff = Backoff::uniform(Duration::from_millis(100), Duration::from_millis(500));
        let delays: Vec<_> = (0..1000).map(|_| backoff.next_delay().as_millis()).collect();
        assert!((100..200).contains(delays.iter().min().unwrap()));
        assert!((400..=500).contains(delays.iter().max().unwrap()));
    }
}
