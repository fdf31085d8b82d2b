//! The macro that generates static dispatch over the registered algorithms.

/// Takes lines of the form `RATE_ALGORITHM_PATTERN => Variant(CounterType),`, and generates:
///
/// - `enum Counter`, whose methods delegate to the `RateCounter` in the variant;
/// - `DESCRIPTORS`, in the order of the lines;
/// - `get_descriptor_index`.
///
/// The generated matches have no wildcard arm, so an unregistered `RateAlgorithm` is a compile error.
macro_rules! register_algorithms {
    ($($pattern:pat => $variant:ident($counter:ty),)+) => {
        /// The descriptor of every registered algorithm.
        pub(crate) static DESCRIPTORS: &[AlgorithmDescriptor] = &[$(<$counter>::DESCRIPTOR),+];

        /// Returns the index in [`DESCRIPTORS`] of the algorithm that counts `rate`.
        pub(crate) fn get_descriptor_index(rate: &Rate) -> usize {
            enum DescriptorIndex {
                $($variant),+
            }
            match rate.algorithm {
                $($pattern => DescriptorIndex::$variant as usize),+
            }
        }

        /// The state of one key under any registered algorithm.
        #[derive(Clone, Debug)]
        pub(crate) enum Counter {
            $($variant($counter)),+
        }

        impl Counter {
            pub fn new(rate: &Rate, now: Micros) -> Self {
                match rate.algorithm {
                    $($pattern => Self::$variant(RateCounter::new(rate, now))),+
                }
            }

            fn get_wait_time(&mut self, rate: &Rate, cost: u64, now: Micros) -> Micros {
                match self {
                    $(Self::$variant(counter) => counter.get_wait_time(rate, cost, now)),+
                }
            }

            fn get_refund_epoch(&self, rate: &Rate, now: Micros) -> u64 {
                match self {
                    $(Self::$variant(counter) => counter.get_refund_epoch(rate, now)),+
                }
            }

            fn consume_tokens(&mut self, rate: &Rate, cost: u64, now: Micros, wait_micros: Micros) {
                match self {
                    $(Self::$variant(counter) => counter.consume_tokens(rate, cost, now, wait_micros)),+
                }
            }

            pub fn refund_tokens(&mut self, rate: &Rate, cost: u64, refund_epoch: u64, now: Micros) {
                match self {
                    $(Self::$variant(counter) => counter.refund_tokens(rate, cost, refund_epoch, now)),+
                }
            }

            pub fn get_status(&mut self, rate: &Rate, now: Micros) -> CounterStatus {
                match self {
                    $(Self::$variant(counter) => counter.get_status(rate, now)),+
                }
            }

            pub fn apply_rate_change(&mut self, old_rate: &Rate, new_rate: &Rate, now: Micros) {
                match self {
                    $(Self::$variant(counter) => counter.apply_rate_change(old_rate, new_rate, now)),+
                }
            }

            pub fn is_initial_state(&mut self, rate: &Rate, now: Micros) -> bool {
                match self {
                    $(Self::$variant(counter) => counter.is_initial_state(rate, now)),+
                }
            }
        }
    };
}

pub(super) use register_algorithms;
