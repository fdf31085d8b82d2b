//! Generates the OpenAPI document from the route table and the schemas of the body types.

use schemars::generate::SchemaSettings;
use schemars::{Schema, SchemaGenerator};
use serde_json::{Value, json};

use super::route::{ErrorResponseSpec, Route};
use super::{JSON_CONTENT_TYPE, PROBLEM_CONTENT_TYPE, ProblemDetails, ROUTES};

/// The error responses of every operation that has a request body.
const REQUEST_BODY_ERRORS: &[ErrorResponseSpec] = &[
    ErrorResponseSpec { status: 400, description: "The request body is invalid." },
    ErrorResponseSpec { status: 413, description: "The request body is larger than 64 KiB." },
];

/// Builds the OpenAPI 3.1 document of the sidecar API.
pub fn build_openapi_document() -> Value {
    let mut generator = SchemaSettings::draft2020_12()
        .with(|settings| settings.definitions_path = "/components/schemas".into())
        .into_generator();
    let mut paths = json!({});
    for route in ROUTES {
        let method = route.method.as_str().to_lowercase();
        paths[route.path][method] = build_operation(route, &mut generator);
    }
    json!({
        "openapi": "3.1.0",
        "info": { "title": "Sluice sidecar", "version": env!("CARGO_PKG_VERSION") },
        "paths": paths,
        "components": { "schemas": generator.take_definitions(true) },
    })
}

fn build_operation(route: &Route, generator: &mut SchemaGenerator) -> Value {
    let parameters: Vec<_> = route.list_parameter_names().map(build_path_parameter).collect();
    let mut operation = json!({ "operationId": route.operation_id, "parameters": parameters });
    if let Some(generate_schema) = route.request_schema {
        let content = build_content(JSON_CONTENT_TYPE, &generate_schema(generator));
        operation["requestBody"] = json!({ "content": content });
    }
    operation["responses"] = build_responses(route, generator);
    operation
}

fn build_path_parameter(name: &str) -> Value {
    json!({ "name": name, "in": "path", "required": true, "schema": { "type": "string" } })
}

fn build_responses(route: &Route, generator: &mut SchemaGenerator) -> Value {
    let mut responses = if let Some(generate_schema) = route.response_schema {
        let content = build_content(route.response_content_type, &generate_schema(generator));
        json!({ "200": { "description": route.success_description, "content": content } })
    } else {
        json!({ "204": { "description": route.success_description } })
    };
    let body_errors = if route.has_request_body() { REQUEST_BODY_ERRORS } else { &[] };
    for error in route.errors.iter().chain(body_errors) {
        let schema = generator.subschema_for::<ProblemDetails<'_>>();
        let content = build_content(PROBLEM_CONTENT_TYPE, &schema);
        responses[error.status.to_string()] =
            json!({ "description": error.description, "content": content });
    }
    responses
}

fn build_content(content_type: &str, schema: &Schema) -> Value {
    json!({ content_type: { "schema": schema } })
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn every_route_has_a_distinct_path_and_operation_id_and_a_description() {
        let paths: HashSet<_> = ROUTES.iter().map(|route| route.path).collect();
        let operation_ids: HashSet<_> = ROUTES.iter().map(|route| route.operation_id).collect();
        assert_eq!(paths.len(), ROUTES.len());
        assert_eq!(operation_ids.len(), ROUTES.len());
        assert!(!operation_ids.contains(""));
        assert!(ROUTES.iter().all(|route| !route.success_description.is_empty()));
    }

    #[test]
    fn schemas_keep_their_published_names() {
        let document = build_openapi_document();
        let schemas = &document["components"]["schemas"];
        let published_names = "Acquire Adjust Charge Charged Event Grant Holder Holders Ids Key \
            Order Problem Renew Reopened Reset Revoke Standing";
        for name in published_names.split(' ') {
            assert!(schemas[name].is_object(), "the schema {name} is missing");
        }
        assert_eq!(schemas["Event"]["enum"], json!(["acquired", "renewed", "lost"]));
    }
}
