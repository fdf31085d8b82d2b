//! The status of a `CanaryRelease`: its phase, its current release and the analysis results.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sluice_analysis::RequestCounts;

use crate::common::CommonStatus;

/// The progress of the current release.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct CanaryReleaseStatus {
    /// Whether the target's pods have applied this resource.
    #[serde(flatten)]
    pub common: CommonStatus,
    /// The phase of the release. Stable means that no release is in progress. Progressing means that
    /// the steps are running. Waiting means that a step needs approval or more traffic. Promoting means
    /// that the Deployment is rolling out. Aborted means that a rejected template is not rolled out.
    pub phase: Phase,
    /// The percentage of requests that are routed to the canary.
    pub weight: f64,
    /// A description of what the release is doing or waiting for, or of why it was aborted.
    pub message: String,
    /// The version of the routing configuration, which increases with every change of routing. A
    /// sidecar never applies a lower version than the one that it has.
    #[serde(rename = "decision")]
    pub routing_version: i64,
    /// The time of the last change of routing.
    #[serde(rename = "decidedAt", skip_serializing_if = "Option::is_none")]
    pub routing_updated_at: Option<MicroTime>,
    /// The release that is in progress, or that was aborted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub release: Option<ReleaseStatus>,
    /// The analysis of the latest step, which covers the requests that were routed by weight. It is
    /// updated every few seconds.
    #[serde(rename = "evidence", skip_serializing_if = "Option::is_none")]
    pub analysis: Option<AnalysisStatus>,
    /// The result for the Deployment's latest pod template. It is Pending until the template is rolled
    /// out (Shipped) or its release is aborted (Rejected).
    pub outcome: TemplateOutcome,
    /// The hash of the Deployment's latest pod template.
    #[serde(rename = "template")]
    pub template_hash: String,
    /// The metadata.generation of the Deployment that this status describes.
    pub target_generation: i64,
    /// The number of ready pods of the stable version.
    pub ready_stable: u32,
    /// The number of ready pods of the new version.
    pub ready_canary: u32,
}

impl CanaryReleaseStatus {
    /// Returns the release that is in progress, which excludes an aborted one.
    pub fn get_active_release(&self) -> Option<&ReleaseStatus> {
        if self.phase == Phase::Aborted { None } else { self.release.as_ref() }
    }
}

string_enums! {
    /// The phase of a release.
    Phase { Stable, Progressing, Waiting, Promoting, Aborted }
    /// The result for a pod template.
    TemplateOutcome { Pending, Shipped, Rejected }
    /// The result of analysing a step.
    AnalysisConclusion { Inconclusive, Suspect, Pass, Fail }
}

/// One attempt to roll out one pod template.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReleaseStatus {
    /// The identifier of this attempt. Commands include it, so that they never affect a later attempt.
    pub id: String,
    /// The hash of the pod template that is being released.
    #[serde(rename = "template")]
    pub template_hash: String,
    /// The zero-based index of the current step.
    pub step: usize,
    /// The time at which the release entered this step, or at which its rollout last made progress.
    pub step_entered_at: MicroTime,
    /// The time at which the step's canary pods were ready and every pod had applied its weight.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step_started_at: Option<MicroTime>,
    /// Whether the release has passed its last step, so that the Deployment may have pods of the new
    /// template.
    #[serde(rename = "promoted", default, skip_serializing_if = "std::ops::Not::not")]
    pub is_promoted: bool,
}

/// The analysis of the requests that were routed by weight during one step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AnalysisStatus {
    /// The zero-based index of the step.
    pub step: usize,
    /// The weight of the step, in percent.
    pub weight: f64,
    /// The result of the analysis. Inconclusive means that more data is needed. Suspect means that the
    /// canary appears to be faulty, so the step cannot pass, but the data does not justify an abort.
    pub conclusion: AnalysisConclusion,
    /// The reason for the conclusion. It is omitted for Pass.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// The request counts of the stable version.
    pub stable: RequestCounts,
    /// The request counts of the canary.
    pub canary: RequestCounts,
    /// The time at which this analysis was written to the status.
    pub updated_at: MicroTime,
}

impl fmt::Display for AnalysisStatus {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "canary: {}; stable: {}", self.canary, self.stable)
    }
}
