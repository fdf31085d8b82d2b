//! The cached form of a `RateLimit`, a `DistributedLock` or a `CanaryRelease`.

use std::sync::LazyLock;

use k8s_openapi::api::core::v1::ObjectReference;
use kube::api::DynamicObject;
use kube::{Resource, ResourceExt};
use serde::Deserialize;
use serde_json::Value;
use sluice_crds::constants::GROUP;
use sluice_crds::{
    CanaryReleaseSpec, CanaryReleaseStatus, CommonStatus, DistributedLockStatus, Kind,
    LedgerStatus, RateLimitStatus, schema,
};
use sluice_policy::{Target, ValidationError, decode_value};
use sluice_protocol::stream::Revision;

/// One of Sluice's resources. Its parts are decoded once, and each keeps its own error, so a resource
/// that cannot be decoded affects no other.
#[derive(Clone, Debug, PartialEq)]
pub struct CachedResource {
    pub kind: Kind,
    /// The stored object. Sidecars receive its `spec` as JSON, with any fields unknown to this build.
    pub object: DynamicObject,
    pub target: Result<Target, ValidationError>,
    /// The decoded spec of a `CanaryRelease`. The specs of the other kinds are decoded by sidecars.
    pub release_spec: Option<Result<Box<CanaryReleaseSpec>, ValidationError>>,
    pub status: ResourceStatus,
}

/// A stored status, decoded as the type of its kind. An absent status is that type's default.
#[derive(Clone, Debug, PartialEq)]
pub enum ResourceStatus {
    RateLimit(RateLimitStatus),
    DistributedLock(DistributedLockStatus),
    CanaryRelease(Box<CanaryReleaseStatus>),
    /// The status cannot be decoded, for example because a newer operator wrote it. `common` is the
    /// default if those fields cannot be decoded either.
    Undecodable {
        error: ValidationError,
        common: CommonStatus,
    },
}

impl ResourceStatus {
    fn from_json(kind: Kind, status: &Value) -> Self {
        let result = match kind {
            Kind::RateLimit => decode_or_default(status).map(Self::RateLimit),
            Kind::DistributedLock => decode_or_default(status).map(Self::DistributedLock),
            Kind::CanaryRelease => decode_or_default(status).map(Self::CanaryRelease),
        };
        result.unwrap_or_else(|error| Self::Undecodable {
            error: error.with_parent_field("status"),
            common: CommonStatus::deserialize(status).unwrap_or_default(),
        })
    }

    /// The fields that every kind has.
    pub fn common(&self) -> &CommonStatus {
        match self {
            Self::RateLimit(status) => &status.common,
            Self::DistributedLock(status) => &status.common,
            Self::CanaryRelease(status) => &status.common,
            Self::Undecodable { common, .. } => common,
        }
    }
}

fn decode_or_default<'a, T: Deserialize<'a> + Default>(
    value: &'a Value,
) -> Result<T, ValidationError> {
    if value.is_null() { Ok(T::default()) } else { decode_value(value) }
}

impl CachedResource {
    pub fn new(kind: Kind, mut object: DynamicObject) -> Self {
        object.metadata.managed_fields = None;
        object.annotations_mut().retain(|key, _| key.starts_with(GROUP));
        schema::remove_defaults(kind, &mut object.data["spec"]);
        Self::from_normalized(kind, object)
    }

    /// Decodes `object` without first removing the fields that the cache does not keep.
    pub fn from_normalized(kind: Kind, object: DynamicObject) -> Self {
        let spec = &object.data["spec"];
        let release_spec = (kind == Kind::CanaryRelease)
            .then(|| decode_value(spec).map_err(|error| error.with_parent_field("spec")));
        let target = Target::from_spec(kind, spec);
        let status = ResourceStatus::from_json(kind, &object.data["status"]);
        Self { kind, object, target, release_spec, status }
    }

    pub fn uid(&self) -> &str {
        self.object.metadata.uid.as_deref().unwrap_or_default()
    }

    pub fn generation(&self) -> i64 {
        self.object.metadata.generation.unwrap_or_default()
    }

    pub fn spec(&self) -> &Value {
        &self.object.data["spec"]
    }

    pub fn raw_status(&self) -> &Value {
        &self.object.data["status"]
    }

    pub fn get_target_deployment_name(&self) -> Option<&str> {
        match &self.target {
            Ok(Target::Deployment(name)) => Some(name),
            Ok(Target::Labels(_)) | Err(_) => None,
        }
    }

    /// Returns the status of a `CanaryRelease`. If that cannot be decoded, returns the default, which has
    /// no release and a weight of 0. The result is for reading: never write it back.
    pub fn get_release_status_or_default(&self) -> &CanaryReleaseStatus {
        static DEFAULT: LazyLock<CanaryReleaseStatus> = LazyLock::new(CanaryReleaseStatus::default);
        if let ResourceStatus::CanaryRelease(status) = &self.status { status } else { &DEFAULT }
    }

    /// Whether a sidecar has ever initialized the nodes of this `DistributedLock`.
    pub fn is_lock_initialized(&self) -> bool {
        self.get_status_field("initialised")
    }

    pub fn get_encrypted_node_history(&self) -> &str {
        self.get_status_field("nodeHistory")
    }

    /// Returns the stored ledger checkpoints of a `RateLimit` or a `DistributedLock`.
    pub fn get_ledger_status(&self) -> Option<LedgerStatus> {
        self.get_status_field("ledgers")
    }

    pub fn get_revision(&self) -> Revision {
        Revision {
            uid: self.uid().to_owned(),
            generation: self.generation(),
            routing_version: self.get_status_field("decision"),
        }
    }

    pub fn to_object_reference(&self) -> ObjectReference {
        self.object.object_ref(&self.kind.to_api_resource())
    }

    /// Decodes one field of the status. Sidecars rely on these fields for safety, so each must stay
    /// readable when another field is not.
    fn get_status_field<'a, T: Deserialize<'a> + Default>(&'a self, name: &str) -> T {
        T::deserialize(&self.raw_status()[name]).unwrap_or_default()
    }
}
