//! Tests the `Stock` rules and the idempotent route of `examples/shop` on the chart's ledger.

use sluice_tests::cluster::{Namespace, ResponseCounts, read_example};
use sluice_tests::wait_until;

use crate::{deploy_shop, get_pod_ips, lock_installation_shared};

const LEDGER_POD: &str = "sluice-ledger-0 --namespace sluice-system";

fn send_orders(namespace: &Namespace, sku: &str, request_count: u32) -> ResponseCounts {
    let urls: Vec<_> =
        get_pod_ips(namespace).iter().map(|ip| format!("http://{ip}:8080/sale/{sku}")).collect();
    let arguments = format!(
        "-X POST -n {request_count} -c 64 --keep-alive --users 700 -H idempotency-key:{sku}-{{n}}"
    );
    namespace.send_requests(&format!("{} {arguments}", urls.join(" ")))
}

/// No other test needs the ledger to be available, so this one takes only the shared lock.
#[test]
fn exactly_the_stock_is_sold_and_the_count_survives_a_ledger_restart_and_a_flush_is_detected() {
    let _installation = lock_installation_shared();
    let namespace = deploy_shop("sale");
    namespace.apply_manifests(&read_example("sale.yaml")).expect_success();
    namespace.wait_until_applied("ratelimit/sale", 3);
    namespace.wait_until_applied("distributedlock/payments", 3);
    let degraded_jsonpath = "{.status.conditions[?(@.type==\"Degraded\")].status}";
    for resource in ["ratelimit/sale", "distributedlock/payments", "distributedlock/orders"] {
        namespace.wait_for_jsonpath(resource, degraded_jsonpath, "False");
    }

    let counts = send_orders(&namespace, "lamp", 100_000);
    assert_eq!(counts.format_counts("status"), "200=1000 429=99000");
    assert_eq!(counts.format_counts("orders"), "different=1000 most-for-one-buyer=2");
    assert_eq!(counts.count_distinct("pod"), 3);

    let get_write_count =
        || namespace.get_jsonpath("ratelimit/sale", "{.status.ledgers.marks.stock.writes}");
    wait_until(get_write_count, |writes| writes.parse().is_ok_and(|writes: u32| writes > 0));
    let get_ledger_uid = || namespace.get_jsonpath(&format!("pod/{LEDGER_POD}"), "{.metadata.uid}");
    let old_uid = get_ledger_uid();
    namespace.run_kubectl(&format!("delete pod {LEDGER_POD} --grace-period 1")).expect_success();
    wait_until(get_ledger_uid, |new_uid| *new_uid != old_uid);
    let show_stock = || namespace.run_sluice("stock show sale units lamp -o json").stdout;
    wait_until(show_stock, |stdout| stdout.contains(r#""sold": 1000"#));

    // After every sidecar that observed the writes is deleted, only the status has the checkpoint.
    namespace.run_kubectl("scale deployment/shop --replicas 0").expect_success();
    namespace.run_kubectl("delete pods --selector app=shop --grace-period 1").expect_success();
    let flush_script =
        "read -r REDISCLI_AUTH </secret/redis-password; export REDISCLI_AUTH; redis-cli flushall";
    assert_eq!(namespace.run_shell(LEDGER_POD, "redis", flush_script).expect_success(), "OK\n");
    namespace.run_kubectl("scale deployment/shop --replicas 1").expect_success();
    namespace.wait_until_served("http://shop/", 1);
    assert_eq!(send_orders(&namespace, "lamp", 10).format_counts("status"), "503=10");
    let get_message =
        || namespace.get_jsonpath("ratelimit/sale", "{.status.conditions[*].message}");
    wait_until(get_message, |message| message.contains("then run `sluice ledger reset sale`"));

    namespace.run_sluice("stock set sale units lamp --amount 997").expect_success();
    assert_eq!(namespace.run_sluice("ledger reset sale").expect_success(), "sale reopened\n");
    assert_eq!(
        namespace.run_sluice("ledger reset payments --route pay").expect_success(),
        "payments reopened\n"
    );
    assert_eq!(send_orders(&namespace, "lamp", 10).format_counts("status"), "200=3 429=7");
    namespace.wait_for_jsonpath("ratelimit/sale", degraded_jsonpath, "False");
}
