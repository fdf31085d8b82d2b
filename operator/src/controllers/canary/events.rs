//! The Events for a release's transitions. Their reasons are part of the external interface.

use sluice_crds::{CanaryReleaseStatus, Phase, TemplateOutcome};

use crate::k8s::events::EventSpec;

/// Returns the Event for the change from `old` to `new`, if it has one.
pub fn build_release_event(
    old: &CanaryReleaseStatus,
    new: &CanaryReleaseStatus,
) -> Option<EventSpec> {
    let reason = match new.phase {
        Phase::Stable => return build_end_event(old, new),
        Phase::Progressing => return build_progress_event(old, new),
        Phase::Waiting => "Waiting",
        Phase::Promoting => "Promoting",
        Phase::Aborted => "Aborted",
    };
    if old.phase == new.phase {
        return None;
    }
    let note = append_analysis(&new.message, new);
    Some(EventSpec { reason: reason.to_owned(), note, is_warning: new.phase == Phase::Aborted })
}

fn build_end_event(old: &CanaryReleaseStatus, new: &CanaryReleaseStatus) -> Option<EventSpec> {
    if old.release.is_none() {
        None
    } else if old.phase == Phase::Promoting && new.outcome == TemplateOutcome::Shipped {
        Some(build_normal_event("Promoted", "every pod runs the new template".to_owned()))
    } else {
        Some(build_normal_event("Ended", "no release is in progress".to_owned()))
    }
}

fn build_progress_event(old: &CanaryReleaseStatus, new: &CanaryReleaseStatus) -> Option<EventSpec> {
    let release = new.release.as_ref()?;
    let Some(previous) = old.release.as_ref().filter(|previous| previous.id == release.id) else {
        let note = format!("release {} of template {}", release.id, new.template_hash);
        return Some(build_normal_event("Started", note));
    };
    let step_number = release.step.saturating_add(1);
    if previous.step != release.step {
        let note = append_analysis(&format!("advancing to step {step_number}"), new);
        Some(build_normal_event("StepEnded", note))
    } else if previous.step_started_at.is_none() && release.step_started_at.is_some() {
        let note = format!("step {step_number} routes {}% of requests to the canary", new.weight);
        Some(build_normal_event("StepStarted", note))
    } else {
        None
    }
}

fn build_normal_event(reason: &str, note: String) -> EventSpec {
    EventSpec { reason: reason.to_owned(), note, is_warning: false }
}

fn append_analysis(text: &str, status: &CanaryReleaseStatus) -> String {
    match &status.analysis {
        Some(analysis) => format!("{text} (step {}: {analysis})", analysis.step.saturating_add(1)),
        None => text.to_owned(),
    }
}
