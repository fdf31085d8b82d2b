//! The operation that generates unique ids.

use std::sync::Arc;

use http::StatusCode;
use sluice_crds::Kind;
use sluice_policy::check_range;
use sluice_protocol::api::{GenerateIdsRequest, GenerateIdsResponse};
use sluice_proxy::body::{Body, Response};

use super::ApiError;
use super::request_body::read_json_body;
use crate::error::Problem;
use crate::id_generator::IdGenerator;
use crate::response::build_json_response;
use crate::state::SidecarState;

/// The maximum number of ids in one request, which blocks the thread for about a millisecond.
const MAX_ID_COUNT: u32 = 10_000;

pub(super) async fn generate_ids(
    state: &SidecarState,
    resource_name: &str,
    body: Body,
) -> Result<Response, Problem> {
    let GenerateIdsRequest { count } = read_json_body(body).await?;
    let count = check_range("count", count.unwrap_or(1), &(1..=MAX_ID_COUNT))?;
    let generator = find_id_generator(state, resource_name)?;
    let ids = generator.generate_ids(count).await?.map(|id| id.to_string()).collect();
    Ok(build_json_response(StatusCode::OK, &GenerateIdsResponse { ids }))
}

fn find_id_generator(
    state: &SidecarState,
    resource_name: &str,
) -> Result<Arc<IdGenerator>, ApiError> {
    let policy = state.policy.load();
    let mut generators = policy.id_generators.iter();
    let generator = generators.find(|generator| generator.resource_name == resource_name).cloned();
    generator.ok_or_else(|| ApiError::from_unknown_resource(Kind::DistributedLock, resource_name))
}
