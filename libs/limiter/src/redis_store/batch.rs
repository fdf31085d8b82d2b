//! One call of `lua/rate_limit.lua`: the encoding of its input, and the decoding of its reply.
//!
//! Identical requests are coalesced into one check group, so a hot key costs Redis little more than one
//! request.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use sluice_policy::request::KeyDigest;
use sluice_redis::codec::{TruncatedReply, pack_u64s, unpack_u64};

use super::key_state::{KeyState, KeyUpdate, LEASE_TTL, TokenReturn};
use super::script::{CONCURRENCY_MODULE_INDEX, get_module_index};
use crate::algorithm::get_descriptor;
use crate::clock::Micros;
use crate::concurrency::InFlightReport;
use crate::counter::{CounterId, CounterStatus, Decision};
use crate::rule_state::CounterLimit;

/// The check of one request against one counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct CounterCheck {
    pub counter_id: CounterId,
    pub cost: u32,
    pub max_wait_micros: Micros,
    pub allows_cache: bool,
}

impl CounterCheck {
    fn can_wait(&self) -> bool {
        self.max_wait_micros > 0
    }
}

/// The checks of one request, which consumes tokens from all of those counters or from none.
pub(super) type CheckGroup = Vec<CounterCheck>;

/// The identical requests of one batch.
pub(super) struct CoalescedRequests<W> {
    pub checks: CheckGroup,
    /// One for each request, in order of arrival.
    pub waiters: Vec<W>,
}

/// The input of one script call. `W` identifies a request to the caller.
pub(super) struct BatchRequest<W> {
    pod_id: u64,
    sent_at: Micros,
    keys: Vec<String>,
    /// One for each of `keys`.
    counter_ids: Vec<CounterId>,
    /// In order of first arrival.
    groups: Vec<CoalescedRequests<W>>,
    /// The part of the input that precedes the groups.
    encoded_counters: Vec<u8>,
    counter_indices: HashMap<CounterId, usize>,
    group_indices: HashMap<CheckGroup, usize>,
}

/// The decoded reply of one script call.
pub(super) struct BatchResponse {
    /// One for each check group.
    pub group_results: Vec<GroupResult>,
    /// One for each counter.
    pub lease_grants: Vec<LeaseGrant>,
}

/// The result of one check group.
pub(super) struct GroupResult {
    /// How many of the group's requests were admitted, counting from the first.
    pub admitted_count: usize,
    /// For each admitted request, the wait of each check that can wait.
    waits: Vec<Micros>,
    /// For each check, the status after the last request that was tried.
    pub statuses: Vec<CounterStatus>,
}

/// The tokens that Redis leased to this pod from one counter, which may be none.
#[derive(Clone, Copy)]
pub(super) struct LeaseGrant {
    pub refund_epoch: u64,
    pub token_count: u64,
    pub ttl: Micros,
}

impl<W> BatchRequest<W> {
    /// `pod_id` distinguishes this process's in-flight counts from those of other pods.
    pub fn new(pod_id: u64, now: Micros) -> Self {
        let mut encoded_counters = Vec::new();
        pack_u64s(&mut encoded_counters, [LEASE_TTL]);
        Self {
            pod_id,
            sent_at: now,
            keys: Vec::new(),
            counter_ids: Vec::new(),
            groups: Vec::new(),
            encoded_counters,
            counter_indices: HashMap::new(),
            group_indices: HashMap::new(),
        }
    }

    pub fn sent_at(&self) -> Micros {
        self.sent_at
    }

    pub fn keys(&self) -> &[String] {
        &self.keys
    }

    pub fn counter_ids(&self) -> &[CounterId] {
        &self.counter_ids
    }

    /// Adds a counter with the pending update of its `key_state`. Returns false, and does nothing, if the
    /// batch already has the counter.
    pub fn add_counter(
        &mut self,
        counter_id: CounterId,
        key_state: &mut KeyState,
        hash_tag: Option<KeyDigest>,
    ) -> bool {
        let Entry::Vacant(entry) = self.counter_indices.entry(counter_id) else { return false };
        entry.insert(self.counter_ids.len());
        self.counter_ids.push(counter_id);
        self.keys.push(key_state.rule().format_redis_key(counter_id.key, hash_tag));

        let KeyUpdate { token_returns, requested_tokens, lease_divisor } =
            key_state.take_update(self.sent_at);
        let return_count = token_returns.len() as u64;
        let to_header =
            |module_index| [module_index, requested_tokens, lease_divisor, return_count];
        let buffer = &mut self.encoded_counters;
        match key_state.limit() {
            CounterLimit::Rate(rate) => {
                pack_u64s(buffer, to_header(get_module_index(rate)));
                (get_descriptor(rate).encode_lua_parameters)(rate, buffer);
            }
            CounterLimit::Concurrency { max_in_flight } => {
                pack_u64s(buffer, to_header(CONCURRENCY_MODULE_INDEX));
                let in_flight = key_state.rule().in_flight.get_count(counter_id.key);
                InFlightReport { max_in_flight, pod_id: self.pod_id, in_flight }
                    .encode_lua_parameters(buffer);
            }
        }
        for TokenReturn { refund_epoch, leased_tokens, unused_tokens } in token_returns {
            pack_u64s(buffer, [refund_epoch, leased_tokens, unused_tokens]);
        }
        true
    }

    /// Adds a request. The counters of `checks` must already have been added.
    pub fn add_request(&mut self, checks: CheckGroup, waiter: W) {
        if let Some(&group_index) = self.group_indices.get(&checks) {
            self.groups[group_index].waiters.push(waiter);
        } else {
            self.group_indices.insert(checks.clone(), self.groups.len());
            self.groups.push(CoalescedRequests { checks, waiters: vec![waiter] });
        }
    }

    /// Removes and returns the requests, in the order of [`BatchResponse::group_results`].
    pub fn take_groups(&mut self) -> Vec<CoalescedRequests<W>> {
        std::mem::take(&mut self.groups)
    }

    /// Returns the script's one argument.
    pub fn encode_input(&self) -> Vec<u8> {
        let mut input = self.encoded_counters.clone();
        for CoalescedRequests { checks, waiters } in &self.groups {
            pack_u64s(&mut input, [waiters.len() as u64, checks.len() as u64]);
            for check in checks {
                let lua_index = self.counter_indices[&check.counter_id] as u64 + 1;
                pack_u64s(&mut input, [lua_index, check.cost.into(), check.max_wait_micros]);
            }
        }
        input
    }

    pub fn decode_reply(&self, mut reply: &[u8]) -> Result<BatchResponse, TruncatedReply> {
        let mut read_number = || unpack_u64(&mut reply);
        let mut group_results = Vec::with_capacity(self.groups.len());
        for CoalescedRequests { checks, waiters } in &self.groups {
            let admitted_count = usize::try_from(read_number()?).unwrap_or(0).min(waiters.len());
            let wait_count = admitted_count * count_waiting_checks(checks);
            let waits = (0..wait_count).map(|_| read_number()).collect::<Result<_, _>>()?;
            let read_status = |_| {
                Ok(CounterStatus {
                    wait_micros: read_number()?,
                    remaining: read_number()?,
                    reset_micros: read_number()?,
                })
            };
            let statuses = checks.iter().map(read_status).collect::<Result<_, _>>()?;
            group_results.push(GroupResult { admitted_count, waits, statuses });
        }
        let read_grant = |_| {
            Ok(LeaseGrant {
                refund_epoch: read_number()?,
                token_count: read_number()?,
                ttl: read_number()?,
            })
        };
        let lease_grants = self.counter_ids.iter().map(read_grant).collect::<Result<_, _>>()?;
        Ok(BatchResponse { group_results, lease_grants })
    }

    /// Returns the decision on each of `checks` for the request at `waiter_index` in their group.
    pub fn build_decisions(
        &self,
        checks: &[CounterCheck],
        result: &GroupResult,
        lease_grants: &[LeaseGrant],
        waiter_index: usize,
    ) -> Vec<Decision> {
        let is_admitted = waiter_index < result.admitted_count;
        let mut waits = result.waits.iter().skip(waiter_index * count_waiting_checks(checks));
        let build_decision = |(check, final_status): (&CounterCheck, &CounterStatus)| {
            let mut status = *final_status;
            if is_admitted && check.can_wait() {
                status.wait_micros = waits.next().copied().unwrap_or(0);
            } else if is_admitted {
                let later_request_count = (result.admitted_count - waiter_index - 1) as u64;
                status.wait_micros = 0;
                status.remaining += later_request_count * u64::from(check.cost);
            }
            let refund_epoch = lease_grants[self.counter_indices[&check.counter_id]].refund_epoch;
            Decision { is_admitted, status, refund_epoch }
        };
        checks.iter().zip(&result.statuses).map(build_decision).collect()
    }
}

fn count_waiting_checks(checks: &[CounterCheck]) -> usize {
    checks.iter().filter(|check| check.can_wait()).count()
}
