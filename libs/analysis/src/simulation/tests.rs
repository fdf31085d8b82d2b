//! Tests of the guarantees in `docs/canary-analysis.md`.

use super::*;

#[test]
fn identical_versions_are_aborted_in_under_one_percent_of_releases() {
    for (case_name, scenario) in [
        ("sticky and retrying users", NOISY),
        ("a few such users", Scenario { user_count: 30, always_failing_share: 0.2, ..NOISY }),
        ("retrying users who are not sticky", Scenario { user_count: 0, ..NOISY }),
    ] {
        let abort_count = scenario.count_aborted(1000, "");
        println!("{case_name}: {abort_count} of 1000 aborted");
        assert!(abort_count < 10, "{case_name}: {abort_count}");
    }
}

#[test]
fn canary_at_the_tolerated_limit_or_better_than_stable_is_not_aborted() {
    assert!(
        Scenario { error_rates: [0.02, 0.03], canary_latency_multiple: 1.5, ..BASELINE }
            .count_aborted(300, "")
            <= 3
    );
    let better = Scenario {
        user_count: 500,
        error_rates: [0.2, 0.02],
        canary_latency_multiple: 0.5,
        ..BASELINE
    };
    assert_eq!(better.count_aborted(100, ""), 0);
}

#[test]
fn healthy_canary_passes_and_insufficient_traffic_is_inconclusive() {
    assert_eq!(Scenario { error_rates: [0.001; 2], ..BASELINE }.count_passed(100), 100);
    let short_steps = Scenario { seconds_per_step: 1, ..BASELINE };
    assert!(
        short_steps
            .run_releases(100)
            .all(|result| matches!(result.analysis_result, AnalysisResult::Inconclusive(_)))
    );
}

#[test]
fn canary_that_fails_every_request_is_aborted_within_twenty_failures_at_any_weight() {
    for weights in [&[1.0], &[10.0], &[50.0], &[90.0], &[100.0]] {
        for result in (Scenario { weights, error_rates: [0.0, 1.0], ..BASELINE }).run_releases(100)
        {
            assert!(
                matches!(result.analysis_result, AnalysisResult::Fail(_)),
                "{weights:?} {result:?}"
            );
            assert!(result.canary_failure_count <= 20, "{weights:?} {result:?}");
            assert!(
                weights[0] < 10.0 || result.failure_duration < Duration::from_millis(1300),
                "{result:?}"
            );
        }
    }
}

#[test]
fn without_an_operator_each_sidecar_sends_only_probes_after_three_failures() {
    let without_operator =
        Scenario { weights: &[50.0], error_rates: [0.0, 1.0], has_operator: false, ..BASELINE };
    // In a step of 40 s, the probes are at 1, 3, 7, 15 and 31 s.
    assert_eq!(without_operator.run_release(0).canary_failure_count, 4 * (3 + 5));
}

#[test]
fn canary_with_ten_percent_errors_or_triple_latency_is_aborted() {
    for base in [BASELINE, Scenario { user_count: 2000, error_rates: [0.002; 2], ..BASELINE }] {
        assert_eq!(
            Scenario { error_rates: [base.error_rates[0], 0.1], ..base }
                .count_aborted(100, "fails"),
            100
        );
        assert_eq!(
            Scenario { canary_latency_multiple: 3.0, ..base }.count_aborted(100, "slow"),
            100
        );
    }
}

#[test]
fn late_fault_is_detected_after_a_long_healthy_period() {
    let late = Scenario {
        weights: &[10.0],
        seconds_per_step: 700,
        healthy_seconds: 600,
        error_rates: [0.02, 0.3],
        ..BASELINE
    };
    for result in late.run_releases(20) {
        assert!(
            matches!(result.analysis_result, AnalysisResult::Fail(_))
                && result.failure_duration.as_secs() < 40,
            "{result:?}"
        );
    }
}

#[test]
fn faulty_canary_with_too_few_users_for_significance_is_suspect() {
    let few_users = Scenario { user_count: 6, ..BASELINE };
    for result in
        (Scenario { error_rates: [0.0, 0.1], weights: &[100.0], ..few_users }).run_releases(100)
    {
        assert!(matches!(result.analysis_result, AnalysisResult::Suspect(_)), "{result:?}");
    }
}

#[test]
fn canary_at_weight_100_is_compared_with_earlier_and_diverted_stable_requests() {
    for error_rates in [[0.0, 0.1], [0.002, 0.4]] {
        let two_steps =
            Scenario { weights: &[10.0, 100.0], healthy_seconds: 40, error_rates, ..BASELINE };
        assert!(two_steps.count_aborted(100, "") >= 95);
        // Without an earlier step stable's sample is small, so some releases are only held.
        let single_step = Scenario { weights: &[100.0], error_rates, ..BASELINE };
        assert!(single_step.count_aborted(100, "") >= 80);
        assert_eq!(single_step.count_passed(100), 0);
    }
    let identical = Scenario { weights: &[50.0, 100.0], ..NOISY };
    for user_count in [500, 0] {
        assert!(Scenario { user_count, ..identical }.count_aborted(300, "") < 3);
    }
}

const REQUEST_RATES: [f64; 6] = [0.1, 0.5, 2.0, 25.0, 100.0, 200.0];
const INCONCLUSIVE_ACTIONS: [OnInconclusive; 3] =
    [OnInconclusive::Hold, OnInconclusive::Promote, OnInconclusive::Abort];

#[test]
fn identical_versions_fail_analysis_in_under_one_percent_of_releases_at_any_rate_and_policy() {
    for (requests_per_second, on_inconclusive) in REQUEST_RATES
        .into_iter()
        .flat_map(|rate| INCONCLUSIVE_ACTIONS.map(|on_inconclusive| (rate, on_inconclusive)))
    {
        let base = Scenario {
            requests_per_second,
            on_inconclusive: Some(on_inconclusive),
            max_hold_seconds: 60,
            ..NOISY
        };
        let scenarios = [
            base,
            Scenario { user_count: 0, sidecar_count: 1, ..base },
            Scenario { user_count: 30, always_failing_share: 0.2, ..base },
            Scenario {
                user_count: 3,
                always_failing_share: 0.2,
                error_rates: [0.05; 2],
                sidecar_count: 1,
                ..base
            },
        ];
        let abort_count: usize =
            scenarios.iter().map(|scenario| scenario.count_aborted(100, "")).sum();
        println!(
            "{requests_per_second} a second, {on_inconclusive:?}: {abort_count} of 400 aborted"
        );
        assert!(abort_count < 4, "{requests_per_second} {on_inconclusive:?}: {abort_count}");
    }
}

#[test]
fn release_that_fails_or_rejects_every_request_is_never_promoted_at_any_rate_or_policy() {
    let faults = [
        Scenario { error_rates: [0.0, 1.0], ..BASELINE },
        Scenario { rejection_rates: [0.0, 1.0], ..BASELINE },
        Scenario {
            rejection_rates: [0.0, 1.0],
            rejection_class: StatusClass::Redirect,
            ..BASELINE
        },
    ];
    let step_lists: [&[f64]; 4] = [&[1.0], &[50.0], &[100.0], &[10.0, 100.0]];
    let mut release_count = 0;
    for (requests_per_second, on_inconclusive) in REQUEST_RATES
        .into_iter()
        .flat_map(|rate| INCONCLUSIVE_ACTIONS.map(|on_inconclusive| (rate, on_inconclusive)))
    {
        for (fault, weights) in
            faults.into_iter().flat_map(|fault| step_lists.map(|weights| (fault, weights)))
        {
            for (user_count, sidecar_count) in [(0, 1), (0, 4), (1, 1), (5, 4)] {
                let scenario = Scenario {
                    requests_per_second,
                    weights,
                    user_count,
                    sidecar_count,
                    seconds_per_step: 60,
                    on_inconclusive: Some(on_inconclusive),
                    ..fault
                };
                for result in scenario.run_releases(10) {
                    assert!(!result.is_promoted, "{scenario:?} {result:?}");
                    release_count += 1;
                }
            }
        }
    }
    println!("none of {release_count} promoted");
}

#[test]
fn healthy_release_is_promoted_with_little_or_no_traffic_under_on_inconclusive_promote() {
    for requests_per_second in [1e-9, 0.1, 2.0] {
        let scenario = Scenario {
            requests_per_second,
            on_inconclusive: Some(OnInconclusive::Promote),
            ..BASELINE
        };
        assert!(
            scenario.run_releases(100).all(|result| result.is_promoted),
            "{requests_per_second}"
        );
    }
}

#[test]
fn canary_that_fails_every_request_is_aborted_within_seconds_at_25_requests_per_second() {
    let broken = Scenario {
        requests_per_second: 25.0,
        weights: &[50.0],
        error_rates: [0.0, 1.0],
        sidecar_count: 1,
        ..BASELINE
    };
    for (case_name, scenario, max_seconds) in [
        ("one sidecar", broken, 5),
        ("four sidecars", Scenario { sidecar_count: 4, ..broken }, 3),
        ("a weight of 10", Scenario { weights: &[10.0], ..broken }, 12),
        ("one sticky user", Scenario { user_count: 1, weights: &[100.0], ..broken }, 5),
        ("stable fails a fifth", Scenario { error_rates: [0.2, 1.0], ..broken }, 12),
        (
            "one of four sidecars is affected",
            Scenario { sidecar_count: 4, affected_sidecar_count: 1, ..broken },
            12,
        ),
        (
            "404 for everything",
            Scenario { error_rates: [0.0; 2], rejection_rates: [0.02, 1.0], ..broken },
            10,
        ),
    ] {
        let mut max_duration = Duration::ZERO;
        for result in scenario.run_releases(200) {
            assert!(
                matches!(result.analysis_result, AnalysisResult::Fail(_)),
                "{case_name}: {result:?}"
            );
            max_duration = max_duration.max(result.duration);
        }
        println!("{case_name}: aborted within {max_duration:.1?}");
        assert!(max_duration.as_secs() < max_seconds, "{case_name}: {max_duration:?}");
    }
}

#[test]
fn status_class_aborts_only_if_it_is_far_more_frequent_and_over_the_error_ceiling() {
    let count_aborts =
        |rejection_rates| Scenario { rejection_rates, ..BASELINE }.count_aborted(100, "4xx");
    assert_eq!(count_aborts([0.02, 0.3]), 100);
    for rejection_rates in [[0.1, 0.2], [0.0, 0.002], [0.3, 0.0]] {
        assert!(count_aborts(rejection_rates) <= 1, "{rejection_rates:?}");
    }
}

#[test]
fn dominant_status_class_holds_a_step_with_few_users_and_aborts_at_a_weight_of_100() {
    let broken = Scenario {
        rejection_rates: [0.02, 0.95],
        on_inconclusive: Some(OnInconclusive::Promote),
        ..BASELINE
    };
    for result in (Scenario { user_count: 6, weights: &[50.0], ..broken }).run_releases(100) {
        // With every user on the canary there is no baseline.
        assert!(!result.is_promoted || result.request_counts[0] == 0, "{result:?}");
    }
    let late = Scenario { weights: &[10.0, 100.0], healthy_seconds: 40, ..broken };
    assert_eq!(late.count_aborted(100, "4xx"), 100);
    assert_eq!(Scenario { rejection_rates: [0.6; 2], ..late }.count_aborted(100, ""), 0);
}
