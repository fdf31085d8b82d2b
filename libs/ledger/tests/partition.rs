//! Tests of a partition against a Redis server.

#![cfg(test)]

use std::sync::Arc;
use std::time::Duration;

use sluice_ledger::{
    AdjustStock, BeginOptions, BeginReply, IdempotencyRecord, LedgerError, LedgerPartition,
    PartitionId, RecordSpec, RecordUpdate, ReserveStock, StockItem, StockOperation,
};
use sluice_redis::{RedisConfig, RedisUrl};
use sluice_test_support::RedisServer;

const DURABLE_CONFIG: &str = "appendonly yes\nappendfsync always";

fn create_partition(server: &RedisServer, password: Option<&str>) -> Arc<LedgerPartition> {
    let url: RedisUrl = server.get_url().parse().unwrap();
    let config = RedisConfig { password: password.map(Vec::from), ..url.into() };
    let id = PartitionId { namespace: "test", resource: "shop", route: None };
    LedgerPartition::get_or_create(id, config, None)
}

async fn get_sold_count(partition: &LedgerPartition) -> u64 {
    let request = AdjustStock {
        operation: StockOperation::Read,
        field: "units",
        amount: 1,
        added: None,
        idempotency_digest: None,
    };
    partition.adjust_stock(request).await.unwrap().sold
}

#[tokio::test]
async fn coalesced_reservations_are_granted_in_order_and_a_refund_returns_its_units() {
    let server = RedisServer::start_durable();
    let partition = create_partition(&server, None);
    let items = &[StockItem { field: "units".to_owned(), limit: 5, cost: 2 }];
    let receivers = [(); 3]
        .map(|()| partition.reserve_stock(ReserveStock { items, is_forced: false }, |reply| reply));
    let mut versions = Vec::new();
    for (receiver, expected_units) in receivers.into_iter().zip([5, 3, 1]) {
        let reply = receiver.await.unwrap();
        assert_eq!(reply.get_available_units(0, 2), Some(expected_units));
        assert_eq!(reply.version.is_some(), expected_units >= 2);
        versions.extend(reply.version);
    }
    assert_eq!(get_sold_count(&partition).await, 4);
    partition.refund_stock(versions[0], items).await;
    assert_eq!(get_sold_count(&partition).await, 2);
}

#[tokio::test]
async fn begin_reports_each_state_of_a_record() {
    let server = RedisServer::start_durable();
    let partition = create_partition(&server, None);
    let begin_execution = async |client: char, request: char, may_start: bool| {
        let build_digest = |character: char| character.to_string().repeat(32);
        let spec = RecordSpec {
            key_digest: build_digest(client),
            claim_digest: Some(build_digest(request)),
            fingerprint: build_digest(request),
            lease: Duration::from_secs(60),
            retention: Duration::from_secs(60),
        };
        let options = BeginOptions { exact_fingerprint: &spec.fingerprint, may_start };
        let record = IdempotencyRecord::new(partition.clone(), &spec);
        record.begin_execution(options, |record| record).await.unwrap()
    };
    assert!(matches!(begin_execution('a', 'x', false).await, BeginReply::NotStarted));
    let BeginReply::Started(record) = begin_execution('a', 'x', true).await else { panic!() };
    record.renew_lease().await.unwrap();
    assert!(matches!(begin_execution('a', 'x', true).await, BeginReply::Running));
    assert!(matches!(begin_execution('a', 'y', true).await, BeginReply::FingerprintMismatch));
    assert!(matches!(begin_execution('b', 'x', true).await, BeginReply::ClaimedByOtherClient));

    record.apply_update(RecordUpdate::Delete).await;
    let BeginReply::Started(record) = begin_execution('a', 'x', true).await else { panic!() };
    record.apply_update(RecordUpdate::Complete(b"response")).await;
    let reply = begin_execution('a', 'x', true).await;
    assert!(matches!(reply, BeginReply::Completed(response) if response == b"response"));

    let BeginReply::Started(record) = begin_execution('c', 'z', true).await else { panic!() };
    record.apply_update(RecordUpdate::Abandon).await;
    assert!(matches!(begin_execution('c', 'z', true).await, BeginReply::OutcomeUnknown));
}

#[tokio::test]
async fn wrong_password_is_an_authentication_error_that_clients_do_not_see() {
    let server = RedisServer::start_with_config(&format!("{DURABLE_CONFIG}\nrequirepass correct"));
    for password in [Some("incorrect"), None] {
        let error = create_partition(&server, password).reset().await.unwrap_err();
        assert!(
            matches!(error.get_cause(), Some(LedgerError::AuthenticationFailed(_))),
            "{error:?}"
        );
        assert_eq!(error.to_string(), "the ledger is temporarily unavailable");
    }
}

#[tokio::test]
async fn script_error_is_a_rejected_command() {
    let server = RedisServer::start_durable();
    server.run_command::<()>("SET sluice:v1:test:ledger:shop:stock not-a-hash");
    let error = create_partition(&server, None).reset().await.unwrap_err();
    assert!(matches!(error.get_cause(), Some(LedgerError::CommandRejected(_))), "{error:?}");
}
