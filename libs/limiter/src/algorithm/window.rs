//! `FixedWindow` and `SlidingWindow`, which both count in sub-windows that are aligned to the Unix epoch.
//!
//! A fixed window is one sub-window, which counts until it ends. A sliding window's sub-windows count for
//! a whole window after they end: with a shorter retention, some interval of one window's length could
//! exceed the limit.

use std::collections::VecDeque;

use sluice_policy::{Rate, RateAlgorithm};
use sluice_redis::codec::pack_u64s;

use super::{AlgorithmDescriptor, RateCounter};
use crate::clock::Micros;
use crate::counter::CounterStatus;

/// Under overload, a sliding window admits one sub-window's share less than its limit: under 1%.
const SUB_WINDOW_COUNT: u64 = 128;

/// The state of one fixed or sliding window.
#[derive(Clone, Debug, Default)]
pub(crate) struct Window {
    /// The sub-windows that have been used, oldest first.
    sub_windows: VecDeque<SubWindow>,
    total_count: u64,
    /// The start time of a queued request. No request is admitted before it.
    blocked_until: Micros,
}

#[derive(Clone, Copy, Debug)]
struct SubWindow {
    end_time: Micros,
    count: u64,
}

fn is_sliding(rate: &Rate) -> bool {
    rate.algorithm == RateAlgorithm::SlidingWindow
}

/// Returns how long a sub-window counts after it has ended.
fn get_retention(rate: &Rate) -> Micros {
    if is_sliding(rate) { rate.window_ms * 1000 } else { 0 }
}

/// Returns the end time of the sub-window that contains `time`.
fn get_sub_window_end(rate: &Rate, time: Micros) -> Micros {
    let window_micros = rate.window_ms * 1000;
    let length =
        if is_sliding(rate) { window_micros.div_ceil(SUB_WINDOW_COUNT) } else { window_micros };
    time - time % length + length
}

fn encode_lua_parameters(rate: &Rate, buffer: &mut Vec<u8>) {
    pack_u64s(buffer, [rate.limit.into(), rate.window_ms, is_sliding(rate).into()]);
}

impl RateCounter for Box<Window> {
    const DESCRIPTOR: AlgorithmDescriptor = AlgorithmDescriptor {
        key_segment: "window",
        lua_source: include_str!("../../lua/window.lua"),
        encode_lua_parameters,
        has_continuous_refill: false,
        is_refundable: |_| true,
        // An empty window accepts any cost.
        to_eviction_rate: |rate, _| *rate,
    };

    fn new(_rate: &Rate, _now: Micros) -> Self {
        Self::default()
    }

    /// A cost above the limit waits for an empty window.
    fn get_wait_time(&mut self, rate: &Rate, cost: u64, now: Micros) -> Micros {
        self.remove_expired_sub_windows(rate, now);
        let mut start_time = now.max(self.blocked_until);
        let mut total_count = self.total_count;
        for sub_window in &self.sub_windows {
            if total_count == 0 || total_count + cost <= rate.limit.into() {
                break;
            }
            start_time = start_time.max(sub_window.end_time + get_retention(rate));
            total_count -= sub_window.count;
        }
        start_time - now
    }

    fn get_refund_epoch(&self, rate: &Rate, now: Micros) -> u64 {
        get_sub_window_end(rate, now)
    }

    fn consume_tokens(&mut self, rate: &Rate, cost: u64, now: Micros, wait_micros: Micros) {
        let start_time = now + wait_micros;
        if wait_micros > 0 {
            self.blocked_until = start_time;
            self.remove_expired_sub_windows(rate, start_time);
        }
        let end_time = get_sub_window_end(rate, start_time);
        if let Some(newest) = self.sub_windows.back_mut()
            && newest.end_time >= end_time
        {
            newest.count += cost;
        } else {
            // Most keys never use a second sub-window.
            if self.sub_windows.capacity() == 0 {
                self.sub_windows.reserve_exact(1);
            }
            self.sub_windows.push_back(SubWindow { end_time, count: cost });
        }
        self.total_count += cost;
    }

    fn refund_tokens(&mut self, _rate: &Rate, cost: u64, refund_epoch: u64, _now: Micros) {
        let mut sub_windows = self.sub_windows.iter_mut();
        if let Some(sub_window) =
            sub_windows.rfind(|sub_window| sub_window.end_time == refund_epoch)
        {
            let refunded_tokens = cost.min(sub_window.count);
            sub_window.count -= refunded_tokens;
            self.total_count -= refunded_tokens;
        }
    }

    fn get_status(&mut self, rate: &Rate, now: Micros) -> CounterStatus {
        self.remove_expired_sub_windows(rate, now);
        let remaining = if self.blocked_until > now {
            0
        } else {
            u64::from(rate.limit).saturating_sub(self.total_count)
        };
        let newest = self.sub_windows.back();
        let reset_micros = newest.map_or(0, |newest| newest.end_time + get_retention(rate) - now);
        CounterStatus { wait_micros: 0, remaining, reset_micros }
    }

    /// Consumed tokens stay counted under any new limit, for at most one new window.
    fn apply_rate_change(&mut self, old_rate: &Rate, new_rate: &Rate, now: Micros) {
        self.remove_expired_sub_windows(old_rate, now);
        if old_rate.window_ms == new_rate.window_ms && is_sliding(old_rate) == is_sliding(new_rate)
        {
            return;
        }
        let current_end = get_sub_window_end(new_rate, now);
        for SubWindow { end_time, .. } in &mut self.sub_windows {
            *end_time = if is_sliding(new_rate) { current_end.min(*end_time) } else { current_end };
        }
    }

    fn is_initial_state(&mut self, rate: &Rate, now: Micros) -> bool {
        self.get_status(rate, now).reset_micros == 0
    }
}

impl Window {
    fn remove_expired_sub_windows(&mut self, rate: &Rate, time: Micros) {
        let retention = get_retention(rate);
        while let Some(expired) =
            self.sub_windows.pop_front_if(|oldest| oldest.end_time + retention <= time)
        {
            self.total_count -= expired.count;
        }
    }
}
