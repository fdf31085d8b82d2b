//! Matches request paths against the API's route table.

use std::borrow::Cow;

use http::Method;
use percent_encoding::percent_decode_str;
use sluice_protocol::api::{OPENAPI_PATH, ROUTES, Route, encode_path_segment};

/// The placeholder for an empty segment in a normalized path, since `matchit` matches no empty
/// parameter. Percent-encoding never produces it.
const EMPTY_SEGMENT: &str = "%";

/// The router of the API port.
pub(super) struct Router {
    routes: matchit::Router<RouteTarget>,
}

/// What a path refers to.
#[derive(Clone, Copy)]
pub(super) enum RouteTarget {
    Api(&'static Route),
    OpenApiDocument,
}

/// The percent-decoded parameters of a path. Those that the route does not have are empty.
#[derive(Default)]
pub(super) struct PathParameters<'a> {
    pub(super) resource_name: Cow<'a, str>,
    pub(super) rule_name: Cow<'a, str>,
    pub(super) lease_id: Cow<'a, str>,
}

impl RouteTarget {
    pub(super) fn method(self) -> &'static Method {
        match self {
            Self::Api(route) => &route.method,
            Self::OpenApiDocument => &Method::GET,
        }
    }
}

impl Router {
    pub(super) fn new() -> Self {
        let mut routes = matchit::Router::new();
        let api_routes = ROUTES.iter().map(|&route| (route.path, RouteTarget::Api(route)));
        for (path, target) in api_routes.chain([(OPENAPI_PATH, RouteTarget::OpenApiDocument)]) {
            routes.insert(path, target).expect("the route table has no conflicting paths");
        }
        Self { routes }
    }

    pub(super) fn match_path<'a>(
        &self,
        path: &'a str,
    ) -> Option<(RouteTarget, PathParameters<'a>)> {
        if let Ok(matched) = self.routes.at(path) {
            return Some((*matched.value, PathParameters::new(&matched.params, decode_segment)));
        }
        // A literal segment may be percent-encoded too, and a parameter may be empty.
        let normalized_path = normalize_path(path);
        let matched = self.routes.at(&normalized_path).ok()?;
        let parameters = PathParameters::new(&matched.params, |segment| match segment {
            EMPTY_SEGMENT => Cow::Borrowed(""),
            _ => Cow::Owned(decode_segment(segment).into_owned()),
        });
        Some((*matched.value, parameters))
    }
}

impl<'a> PathParameters<'a> {
    fn new<'p>(
        parameters: &matchit::Params<'_, 'p>,
        decode: impl Fn(&'p str) -> Cow<'a, str>,
    ) -> Self {
        let get_parameter = |name| parameters.get(name).map_or_default(&decode);
        Self {
            resource_name: get_parameter("resource"),
            rule_name: get_parameter("rule"),
            lease_id: get_parameter("lease"),
        }
    }
}

fn decode_segment(segment: &str) -> Cow<'_, str> {
    percent_decode_str(segment).decode_utf8_lossy()
}

/// Re-encodes each segment of `path` in the form that the route table uses.
fn normalize_path(path: &str) -> String {
    let mut normalized_path = String::new();
    for segment in path.split('/').skip(1) {
        normalized_path.push('/');
        if segment.is_empty() {
            normalized_path.push_str(EMPTY_SEGMENT);
        } else {
            normalized_path.push_str(&encode_path_segment(&decode_segment(segment)).to_string());
        }
    }
    normalized_path
}

#[cfg(test)]
mod tests {
    use sluice_protocol::api::Operation;

    use super::*;

    fn match_operation(path: &str) -> Option<(Operation, PathParameters<'_>)> {
        match Router::new().match_path(path)? {
            (RouteTarget::Api(route), parameters) => Some((route.operation, parameters)),
            (RouteTarget::OpenApiDocument, _) => None,
        }
    }

    #[test]
    fn every_path_that_the_client_builds_matches_its_route_and_arguments() {
        for route in ROUTES {
            let names: Vec<_> = route.list_parameter_names().collect();
            let arguments = &["a/b_c %", "é"][..names.len()];
            let path = route.build_path(arguments);
            let (operation, parameters) = match_operation(&path).unwrap();
            assert_eq!(operation, route.operation);
            let values = [parameters.resource_name, parameters.rule_name, parameters.lease_id];
            let actual: Vec<_> = values.into_iter().filter(|value| !value.is_empty()).collect();
            assert_eq!(actual, arguments, "{path}");
        }
    }

    #[test]
    fn a_literal_segment_may_be_percent_encoded() {
        let (operation, parameters) = match_operation("/v1/%6Cocks/a%2Fb%25/acquire").unwrap();
        assert_eq!(operation, Operation::AcquireLock);
        assert_eq!(parameters.resource_name, "a/b%");
    }

    #[test]
    fn a_parameter_may_be_empty() {
        let (operation, parameters) = match_operation("/v1/leases/").unwrap();
        assert_eq!(operation, Operation::ReleaseLease);
        assert_eq!(parameters.lease_id, "");
    }

    #[test]
    fn a_path_outside_the_route_table_does_not_match() {
        let router = Router::new();
        for path in ["", "*", "/", "/v1/locks/", "/v1%2Flocks", "/v2/locks", "/v1/limits/a/b/c"] {
            assert!(router.match_path(path).is_none(), "{path}");
        }
    }
}
