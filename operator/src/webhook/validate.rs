//! The webhook that denies a resource if no sidecar could run it, or if its author is not authorized to
//! use what it references.

use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec,
};
use kube::api::{DynamicObject, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::Value;
use sluice_crds::constants::GROUP;
use sluice_crds::{Kind, SecretRef};
use sluice_policy::{Defaults, Secrets, Target, ValidationError, validate_spec, validate_update};

use super::AdmissionRequest;
use super::error::Denial;
use crate::context::OperatorContext;

pub async fn review_resource(
    context: &OperatorContext,
    request: &AdmissionRequest,
    object: &DynamicObject,
) -> Result<(), Denial> {
    let kind_name = &request.kind.kind;
    let kind = Kind::from_name(kind_name).ok_or_else(|| Denial::UnknownKind(kind_name.clone()))?;
    let old_object = request.old_object.as_ref();
    let old_spec = old_object.map(|old| old.data["spec"].clone());
    let new_spec = object.data["spec"].clone();
    let is_spec_changed = old_spec.as_ref() != Some(&new_spec);
    if is_spec_changed {
        authorize_secrets(&context.client, request, &new_spec).await?;
    }
    // A release pauses a Deployment, and a command rolls out or rejects its template.
    if let Ok(Target::Deployment(name)) = Target::from_spec(kind, &new_spec)
        && (is_spec_changed || old_object.map(list_commands) != Some(list_commands(object)))
    {
        authorize_deployment(&context.client, request, &name).await?;
    }
    let defaults = context.build_defaults(request.namespace.as_deref().unwrap_or_default());
    // Compiling thousands of regular expressions takes long enough to delay other reviews.
    tokio::task::spawn_blocking(move || check_spec(kind, old_spec.as_ref(), &new_spec, &defaults))
        .await??;
    Ok(())
}

/// Returns the annotations of Sluice's API group, which carry a release's commands.
fn list_commands(object: &DynamicObject) -> Vec<(&String, &String)> {
    object.annotations().iter().filter(|(key, _)| key.starts_with(GROUP)).collect()
}

/// A resource can send a Secret to any address, so its author must already be able to read that Secret.
async fn authorize_secrets(
    client: &Client,
    request: &AdmissionRequest,
    spec: &Value,
) -> Result<(), Denial> {
    for (field, SecretRef { name, .. }) in Secrets::find_references(spec) {
        let attributes = ResourceAttributes {
            verb: Some("get".to_owned()),
            resource: Some("secrets".to_owned()),
            name: Some(name.clone()),
            ..ResourceAttributes::default()
        };
        if !is_authorized(client, request, attributes).await? {
            let reason = format!("you may not read the Secret {name}");
            return Err(ValidationError::new(&field, reason).into());
        }
    }
    Ok(())
}

async fn authorize_deployment(
    client: &Client,
    request: &AdmissionRequest,
    name: &str,
) -> Result<(), Denial> {
    let attributes = ResourceAttributes {
        verb: Some("update".to_owned()),
        group: Some("apps".to_owned()),
        resource: Some("deployments".to_owned()),
        name: Some(name.to_owned()),
        ..ResourceAttributes::default()
    };
    if !is_authorized(client, request, attributes).await? {
        let reason = format!("you may not update the Deployment {name}");
        return Err(ValidationError::new("spec.targetRef", reason).into());
    }
    Ok(())
}

/// Whether the author of `request` may perform the action `attributes` in the request's namespace.
async fn is_authorized(
    client: &Client,
    request: &AdmissionRequest,
    mut attributes: ResourceAttributes,
) -> kube::Result<bool> {
    attributes.namespace.clone_from(&request.namespace);
    let user = request.user_info.clone();
    let spec = SubjectAccessReviewSpec {
        user: user.username,
        uid: user.uid,
        groups: user.groups,
        extra: user.extra,
        resource_attributes: Some(attributes),
        ..SubjectAccessReviewSpec::default()
    };
    let review = SubjectAccessReview { spec, ..SubjectAccessReview::default() };
    let review = Api::all(client.clone()).create(&PostParams::default(), &review).await?;
    Ok(review.status.is_some_and(|status| status.allowed))
}

fn check_spec(
    kind: Kind,
    old_spec: Option<&Value>,
    new_spec: &Value,
    defaults: &Defaults,
) -> Result<(), ValidationError> {
    // Labels, annotations and finalizers can always be changed.
    if old_spec == Some(new_spec) {
        return Ok(());
    }
    validate_spec(kind, new_spec)?.check_redis_configured(defaults, true)?;
    match old_spec {
        Some(old_spec) => validate_update(kind, old_spec, new_spec),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use sluice_redis::RedisUrl;

    use super::*;

    #[test]
    fn without_the_charts_redis_only_a_resource_that_needs_none_may_omit_it() {
        let build_limit = |scope| json!({ "selector": {}, "rules": [{ "name": "a", "limit": 1, "scope": scope }] });
        let find_invalid_field = |kind, spec| {
            check_spec(kind, None, &spec, &Defaults::default()).err().map(|error| error.field)
        };
        assert_eq!(find_invalid_field(Kind::RateLimit, build_limit("Pod")), None);
        assert_eq!(
            find_invalid_field(Kind::RateLimit, build_limit("Global")).unwrap(),
            "spec.redis"
        );
        assert_eq!(
            find_invalid_field(Kind::DistributedLock, json!({ "selector": {} })).unwrap(),
            "spec.redis.nodes"
        );
    }

    #[test]
    fn a_resource_that_needs_a_ledger_is_denied_when_the_chart_has_none() {
        let url: RedisUrl = "redis://chart".parse().unwrap();
        let defaults = Defaults {
            limit_redis: Some(url.clone()),
            lock_nodes: vec![url],
            ..Defaults::default()
        };
        let stock =
            json!({ "selector": {}, "rules": [{ "name": "a", "limit": 1, "algorithm": "Stock" }] });
        let route = json!({ "name": "a", "key": [{ "query": "a" }], "once": { "caller": [{ "query": "b" }] } });
        let errors = [
            (Kind::RateLimit, stock),
            (Kind::DistributedLock, json!({ "selector": {}, "routes": [route] })),
        ]
        .map(|(kind, spec)| check_spec(kind, None, &spec, &defaults).unwrap_err().to_string());
        let reason = "redis: is required: the chart has redis.ledger.enabled=false";
        assert_eq!(errors, [format!("spec.{reason}"), format!("spec.routes[0].once.{reason}")]);
    }
}
