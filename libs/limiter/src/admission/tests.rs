//! The coordination of rate, concurrency and stock reservations, with counters in this process.

use std::pin::pin;
use std::sync::Arc;

use futures_util::FutureExt;
use sluice_policy::request::KeyDigest;

use crate::fixtures::compile_policy;
use crate::{
    AdmissionRequest, DecisionCounts, LimitRejection, LimitRequest, Limiter, RejectionReason,
    ReservationSet, RuleSet, RuleSetConfig, StockBackend, StockLevel, StockRequest, StockResult,
};

fn create_rule_set(limiter: &Limiter, spec_fields: &str) -> RuleSet {
    let policy = compile_policy(spec_fields);
    let config =
        RuleSetConfig { namespace: "test", name: "limits", policy, redis: None, pod_count: 1 };
    RuleSet::new(limiter, config, None)
}

/// Reserves `cost` from every rule of `rule_sets`.
async fn reserve_all<'a>(
    rule_sets: &[&'a RuleSet],
    cost: u32,
) -> Result<ReservationSet<'a>, LimitRejection<'a>> {
    let mut admission = AdmissionRequest::default();
    for &rule_set in rule_sets {
        for (rule_index, rule) in rule_set.policy().rules.iter().enumerate() {
            let key = KeyDigest::MISSING;
            let max_wait = rule.max_wait;
            admission.add_request(&LimitRequest { rule_set, rule_index, key, cost, max_wait });
        }
    }
    admission.reserve_all().await
}

async fn expect_reservations(rule_set: &RuleSet) -> ReservationSet<'_> {
    reserve_all(&[rule_set], 1).await.map_err(|rejection| rejection.reason).unwrap()
}

/// Commits one request, and returns the name and the remaining count of its strictest rule.
async fn commit_request(rule_set: &RuleSet) -> (&str, u64) {
    let status = expect_reservations(rule_set).await.commit().strictest_status.unwrap();
    (&status.rule.policy.name, status.counter.remaining)
}

/// A backend whose counters all have the same number of units, or which is unavailable.
struct FixedStock {
    available_units: Option<u64>,
    cached_shortage: Option<u64>,
    /// Each reservation holds a clone.
    reservation_marker: Arc<()>,
}

impl FixedStock {
    fn new(available_units: Option<u64>) -> Self {
        Self { available_units, cached_shortage: None, reservation_marker: Arc::default() }
    }

    fn count_reservations(&self) -> usize {
        Arc::strong_count(&self.reservation_marker) - 1
    }
}

impl StockBackend for FixedStock {
    type Reservation = Arc<()>;

    fn get_cached_shortage(&self, _: &RuleSet, _: &StockRequest<'_>) -> Option<u64> {
        self.cached_shortage
    }

    fn reserve_stock(
        &self,
        rule_set: &RuleSet,
        requests: &[StockRequest<'_>],
    ) -> impl Future<Output = Option<StockResult<Arc<()>>>> + Send {
        std::future::ready(self.available_units.map(|available| {
            let cost = u64::from(requests[0].cost);
            let is_sufficient = available >= cost;
            let level = StockLevel { remaining: available.saturating_sub(cost), is_sufficient };
            let is_reserved = is_sufficient || !rule_set.is_enforced();
            StockResult {
                reservation: is_reserved.then(|| self.reservation_marker.clone()),
                levels: vec![level; requests.len()],
            }
        }))
    }
}

#[tokio::test]
async fn dropping_a_set_rolls_back_its_tokens_and_permits() {
    let rule_set = create_rule_set(
        &Limiter::new(),
        "rules: [{name: rate, limit: 1, window: 1h}, {name: permits, algorithm: Concurrency, limit: 1}]",
    );
    let reservations = expect_reservations(&rule_set).await;
    assert!(reservations.has_permits());
    assert!(reserve_all(&[&rule_set], 1).await.is_err());
    drop(reservations);
    assert_eq!(commit_request(&rule_set).await, ("rate", 0));
    assert!(reserve_all(&[&rule_set], 1).await.is_err());
}

#[tokio::test]
async fn the_rejection_with_the_longest_wait_is_returned_and_all_are_counted() {
    let rule_set = create_rule_set(
        &Limiter::new(),
        "rules: [{name: hour, limit: 1, window: 1h}, {name: minute, limit: 1, window: 1m}, \
         {name: large, limit: 9, window: 1h}]",
    );
    commit_request(&rule_set).await;
    let rejection = reserve_all(&[&rule_set], 1).await.err().unwrap();
    assert_eq!(rejection.rule.policy.name, "hour");
    assert_eq!([0, 1, 2].map(|index| rule_set.get_decision_counts(index).rejected), [1, 1, 0]);

    let rejection = reserve_all(&[&rule_set], 2).await.err().unwrap();
    assert_eq!(rejection.reason, RejectionReason::CostExceedsCapacity);
}

#[tokio::test]
async fn a_dry_run_rejection_removes_only_its_own_rule_set() {
    let limiter = Limiter::new();
    let dry_run = create_rule_set(
        &limiter,
        "mode: DryRun, rules: [{name: small, limit: 1, window: 1h}, {name: large, limit: 9, window: 1h}]",
    );
    let enforced = create_rule_set(&limiter, "rules: [{name: enforced, limit: 5, window: 1h}]");
    for expected_remaining in [4, 3] {
        let committed = reserve_all(&[&dry_run, &enforced], 1).await.ok().unwrap().commit();
        assert_eq!(committed.strictest_status.unwrap().counter.remaining, expected_remaining);
    }
    let expected = DecisionCounts { admitted: 1, rejected: 0, dry_run_rejected: 1 };
    assert_eq!(dry_run.get_decision_counts(0), expected);
    assert_eq!(dry_run.get_decision_counts(1), DecisionCounts { dry_run_rejected: 0, ..expected });
}

#[tokio::test]
async fn a_request_that_waits_for_a_permit_holds_no_tokens() {
    let limiter = Limiter::new();
    let rule_set = create_rule_set(
        &limiter,
        "rules: [{name: rate, limit: 2, window: 1h}, \
         {name: permits, algorithm: Concurrency, limit: 1, maxWait: 1m}]",
    );
    let permits = expect_reservations(&rule_set).await.commit().permits;
    let mut waiting_request = pin!(expect_reservations(&rule_set));
    assert!(waiting_request.as_mut().now_or_never().is_none());
    assert_eq!(limiter.get_statistics().waiter_count, 1);

    let mut rate_only = AdmissionRequest::default();
    rate_only.add_request(&LimitRequest {
        rule_set: &rule_set,
        rule_index: 0,
        key: KeyDigest::MISSING,
        cost: 1,
        max_wait: sluice_crds::Duration::default(),
    });
    assert!(rate_only.reserve_all().await.is_ok());

    drop(permits);
    assert!(waiting_request.await.has_permits());
    assert_eq!(limiter.get_statistics().waiter_count, 0);
}

#[tokio::test]
async fn a_stock_rejection_rolls_back_the_tokens() {
    let rule_set = create_rule_set(
        &Limiter::new(),
        "rules: [{name: stock, algorithm: Stock, limit: 1}, {name: rate, limit: 1, window: 1h}]",
    );
    for (backend, expected_reason) in [
        (FixedStock::new(Some(0)), RejectionReason::OutOfStock),
        (FixedStock::new(None), RejectionReason::StockUnavailable),
        (
            FixedStock { cached_shortage: Some(0), ..FixedStock::new(None) },
            RejectionReason::OutOfStock,
        ),
    ] {
        let mut reservations = expect_reservations(&rule_set).await;
        assert!(reservations.needs_stock());
        assert_eq!(reservations.reserve_stock(&backend).await.unwrap_err().reason, expected_reason);
    }
    assert_eq!(rule_set.get_decision_counts(0).rejected, 3);

    let backend = FixedStock::new(Some(1));
    let mut reservations = expect_reservations(&rule_set).await;
    let _stock = reservations.reserve_stock(&backend).await.ok().unwrap();
    assert_eq!(backend.count_reservations(), 1);
    // Both rules have 0 remaining, and the first one is reported.
    assert_eq!(reservations.commit().strictest_status.unwrap().rule.policy.name, "stock");
}

#[tokio::test]
async fn a_dry_run_keeps_the_stock_that_it_would_have_rejected() {
    let rule_set = create_rule_set(
        &Limiter::new(),
        "mode: DryRun, rules: [{name: stock, algorithm: Stock, limit: 1}]",
    );
    let backend = FixedStock { cached_shortage: Some(0), ..FixedStock::new(Some(0)) };
    let mut reservations = expect_reservations(&rule_set).await;
    assert!(reservations.find_cached_shortage(&backend).is_none());
    assert_eq!(reservations.reserve_stock(&backend).await.ok().unwrap().len(), 1);
    assert!(reservations.commit().strictest_status.is_none());
    let expected = DecisionCounts { admitted: 0, rejected: 0, dry_run_rejected: 1 };
    assert_eq!(rule_set.get_decision_counts(0), expected);
}

#[tokio::test]
async fn a_dry_run_rejection_for_cost_is_counted_after_a_wait_for_a_permit() {
    let limiter = Limiter::new();
    let dry_run = create_rule_set(
        &limiter,
        "mode: DryRun, rules: [{name: a, algorithm: FixedWindow, limit: 1}]",
    );
    let enforced = create_rule_set(
        &limiter,
        "rules: [{name: b, algorithm: Concurrency, limit: 2, maxWait: 1m}]",
    );
    let holder = expect_reservations(&enforced).await;
    let rule_sets = [&dry_run, &enforced];
    let mut waiter = pin!(reserve_all(&rule_sets, 2));
    assert!(waiter.as_mut().now_or_never().is_none());
    drop(holder);
    waiter.await.ok().unwrap().commit();
    let expected = DecisionCounts { admitted: 0, rejected: 0, dry_run_rejected: 1 };
    assert_eq!(dry_run.get_decision_counts(0), expected);
}
