//! `sluice lock list` and `sluice lock release`.
//!
//! Both query the sidecars, which know what Redis does not: the key in plain text, and which pod
//! renews the lease.

use std::cmp::Reverse;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use http::StatusCode;
use serde::Serialize;
use sluice_crds::Kind;
use sluice_protocol::api::endpoints::{LIST_LOCKS, REVOKE_LOCK};
use sluice_protocol::api::{ListLocksResponse, LockHolder, NoBody, RevokeRequest};

use super::LockCommandError;
use crate::api_client::{
    ApiClientError, ApiResponse, ResourceRef, SidecarClient, SidecarTargetArgs, call_with_timeout,
};
use crate::commands::{CommandError, GlobalArgs};
use crate::output::render_table;

const MAX_CONCURRENT_REQUESTS: usize = 16;
/// The factor by which the wait exceeds a lease's reported validity. The lease lasts longer on the
/// nodes than its holder assumes, by the 1% allowance for clock drift.
const CLOCK_DRIFT_FACTOR: f64 = 1.02;
const EXPIRY_MARGIN: Duration = Duration::from_millis(10);

/// A lock holder, with the pod that reported it.
#[derive(Serialize)]
struct HolderRow {
    pod: String,
    #[serde(flatten)]
    holder: LockHolder,
}

/// The merged responses of all sidecars.
struct QueryResults {
    /// The holders by resource, with the longest held first.
    rows: Vec<HolderRow>,
    /// One message for each sidecar whose query failed.
    sidecar_errors: Vec<String>,
}

/// The reason that one sidecar returned no list of holders.
#[derive(Debug, thiserror::Error)]
enum QueryError {
    #[error("the sidecar does not have this DistributedLock, or is too old for this command")]
    NotFound,
    #[error(transparent)]
    Request(#[from] ApiClientError),
}

pub(super) async fn list_holders(
    globals: &GlobalArgs,
    target: &SidecarTargetArgs,
    resource_name: Option<&str>,
) -> Result<(), CommandError> {
    let resource = resource_name.map(|name| ResourceRef { kind: Kind::DistributedLock, name });
    let sidecars = target.find_sidecars(&globals.cluster, resource).await?;
    let QueryResults { mut rows, sidecar_errors } = query_sidecars(&sidecars, async |sidecar| {
        sidecar.send_request(&LIST_LOCKS, &[], &NoBody).await
    })
    .await;
    if let Some(resource_name) = resource_name {
        rows.retain(|row| row.holder.resource == resource_name);
    }
    globals.output.print_value(&rows, || {
        if rows.is_empty() { "no lock is held\n".to_owned() } else { render_holders(&rows) }
    })?;
    if !sidecar_errors.is_empty() {
        return Err(LockCommandError::IncompleteList { sidecar_errors }.into());
    }
    Ok(())
}

/// Revokes the leases that match `request` in every sidecar, and waits until they have expired.
pub(super) async fn revoke_leases(
    globals: &GlobalArgs,
    target: &SidecarTargetArgs,
    resource_name: &str,
    request: &RevokeRequest,
) -> Result<(), CommandError> {
    let resource = ResourceRef { kind: Kind::DistributedLock, name: resource_name };
    let sidecars = target.find_sidecars(&globals.cluster, Some(resource)).await?;
    let QueryResults { rows, sidecar_errors } = query_sidecars(&sidecars, async |sidecar| {
        sidecar.send_request(&REVOKE_LOCK, &[resource_name], request).await
    })
    .await;
    if let Some(max_validity_ms) = rows.iter().map(|row| row.holder.valid_for_ms).max() {
        let max_validity = Duration::from_millis(max_validity_ms);
        globals.output.print_value(&rows, || {
            format!("{}waiting {max_validity:.1?} for the lease to expire\n", render_holders(&rows))
        })?;
        tokio::time::sleep(max_validity.mul_f64(CLOCK_DRIFT_FACTOR) + EXPIRY_MARGIN).await;
    }
    if !sidecar_errors.is_empty() {
        return Err(LockCommandError::IncompleteRevocation { sidecar_errors }.into());
    }
    if rows.is_empty() {
        return Err(LockCommandError::NotHeld.into());
    }
    Ok(())
}

async fn query_sidecars(
    sidecars: &[SidecarClient],
    send_request: impl AsyncFn(&SidecarClient) -> Result<ApiResponse<ListLocksResponse>, ApiClientError>,
) -> QueryResults {
    let results: Vec<_> = stream::iter(sidecars)
        .map(|sidecar| read_holders(send_request(sidecar)))
        .buffered(MAX_CONCURRENT_REQUESTS)
        .collect()
        .await;
    let mut rows = Vec::new();
    let mut sidecar_errors = Vec::new();
    for (sidecar, result) in sidecars.iter().zip(results) {
        let pod = sidecar.name();
        match result {
            Ok(holders) => {
                rows.extend(
                    holders.into_iter().map(|holder| HolderRow { pod: pod.into(), holder }),
                );
            }
            // The full message of this error would name the pod a second time.
            Err(QueryError::Request(ApiClientError::Unreachable { reason, .. })) => {
                sidecar_errors.push(format!("{pod}: {reason}"));
            }
            Err(error) => sidecar_errors.push(format!("{pod}: {error}")),
        }
    }
    rows.sort_by_cached_key(|row| (row.holder.resource.clone(), Reverse(row.holder.held_for_ms)));
    QueryResults { rows, sidecar_errors }
}

async fn read_holders(
    response: impl Future<Output = Result<ApiResponse<ListLocksResponse>, ApiClientError>>,
) -> Result<Vec<LockHolder>, QueryError> {
    call_with_timeout(async {
        let response = response.await?;
        if response.status() == StatusCode::NOT_FOUND {
            return Err(QueryError::NotFound);
        }
        Ok(response.read_json().await?.holders)
    })
    .await
}

fn render_holders(rows: &[HolderRow]) -> String {
    render_table(
        ["RESOURCE", "KEY", "ACCESS", "TOKEN", "POD", "HELD FOR", "LEASE"],
        rows.iter().map(HolderRow::to_cells),
    )
}

impl HolderRow {
    fn to_cells(&self) -> [String; 7] {
        let format_millis = |millis| format!("{:.1?}", Duration::from_millis(millis));
        let holder = &self.holder;
        let mut lease = format_millis(holder.valid_for_ms);
        if holder.is_revoked {
            lease.push_str(", revoked");
        }
        [
            holder.resource.clone(),
            holder.key.clone(),
            format!("{:?}", holder.access),
            holder.token.to_string(),
            self.pod.clone(),
            format_millis(holder.held_for_ms),
            lease,
        ]
    }
}

#[cfg(test)]
mod tests {
    use sluice_crds::Access;

    use super::*;
    use crate::output::serialize_yaml;

    #[test]
    fn a_row_is_serialized_as_the_pod_followed_by_the_fields_of_the_holder() {
        let holder = LockHolder {
            resource: "orders".into(),
            key: "lamp".into(),
            digest: "ab".into(),
            access: Access::Write,
            token: 7,
            held_for_ms: 1,
            valid_for_ms: 2,
            is_revoked: false,
        };
        let expected = "- pod: shop\n  resource: orders\n  key: lamp\n  digest: ab\n  access: Write\n  \
            token: 7\n  heldForMs: 1\n  validForMs: 2\n  revoked: false\n";
        assert_eq!(serialize_yaml(&vec![HolderRow { pod: "shop".into(), holder }]), expected);
    }
}
