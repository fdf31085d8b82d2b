//! Reads and decodes the JSON body of an API request.

use serde::de::DeserializeOwned;
use serde_json::Value;
use sluice_policy::decode_value;
use sluice_policy::manifest::remove_nulls;
use sluice_protocol::api::MAX_REQUEST_BODY_BYTES;
use sluice_proxy::body::Body;

use super::ApiError;
use crate::error::Problem;

/// Decodes `body` as JSON whatever its `Content-Type`, so that `curl -d` works. An empty body is
/// equivalent to `{}`.
pub(super) async fn read_json_body<T: DeserializeOwned>(mut body: Body) -> Result<T, Problem> {
    let bytes = body.read_to_end(MAX_REQUEST_BODY_BYTES).await?;
    let fields = match bytes.trim_ascii() {
        [] => serde_json::Map::new(),
        json => serde_json::from_slice(json).map_err(ApiError::MalformedBody)?,
    };
    // Many clients serialize an omitted field as null.
    let mut object = Value::Object(fields);
    remove_nulls(&mut object);
    Ok(decode_value(&object)?)
}
