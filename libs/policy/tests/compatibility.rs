//! Checks the resources and statuses that were recorded from a released version.

use sluice_crds::{
    CanaryReleaseSpec, CanaryReleaseStatus, DistributedLockSpec, DistributedLockStatus, Kind,
    RateLimitSpec, RateLimitStatus,
};
use sluice_policy::validate_spec;
use sluice_test_support::fixture::{assert_round_trip, read_json};

#[test]
fn recorded_resources_are_valid_and_keep_every_field() {
    for (name, resource) in read_json("resources.json").as_object().unwrap() {
        let kind = Kind::from_name(resource["kind"].as_str().unwrap()).unwrap();
        let spec = &resource["spec"];
        let status = &resource["status"];
        validate_spec(kind, spec).unwrap();
        match kind {
            Kind::RateLimit => {
                assert_round_trip::<RateLimitSpec>(spec, name);
                assert_round_trip::<RateLimitStatus>(status, name);
            }
            Kind::DistributedLock => {
                assert_round_trip::<DistributedLockSpec>(spec, name);
                assert_round_trip::<DistributedLockStatus>(status, name);
            }
            Kind::CanaryRelease => {
                assert_round_trip::<CanaryReleaseSpec>(spec, name);
                assert_round_trip::<CanaryReleaseStatus>(status, name);
            }
        }
    }
}
