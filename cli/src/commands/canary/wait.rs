//! `sluice canary wait`, for deployment pipelines.
//!
//! The command may start before the operator has observed the template that was just applied, so
//! it ignores any status that is older than the Deployment's generation.

use std::time::{Duration, Instant};

use kube::Client;
use sluice_crds::{CanaryRelease, CanaryReleaseStatus, TemplateOutcome};
use sluice_protocol::condition::{ConditionReason, READY};

use super::{CanaryError, POLL_INTERVAL, get_target_deployment};
use crate::cluster::get_object;
use crate::commands::CommandError;
use crate::output::print_text;

/// The time that the operator may take to observe a Deployment that was just created.
const OBSERVE_TIMEOUT: Duration = Duration::from_secs(10);

/// The state that is carried from one status of a release to the next.
struct ReleaseTracker<'a> {
    name: &'a str,
    /// The generation of the Deployment when the command started.
    target_generation: Option<i64>,
    started_at: Instant,
    /// The template of the first status that was not older than `target_generation`.
    expected_template_hash: Option<String>,
}

enum Progress {
    Shipped,
    Waiting { message: String },
}

pub(super) async fn wait_for_release(
    client: &Client,
    name: &str,
    timeout: Option<sluice_crds::Duration>,
) -> Result<(), CommandError> {
    let Some(timeout) = timeout else {
        return poll_until_shipped(client, name).await;
    };
    tokio::time::timeout(timeout.into(), poll_until_shipped(client, name))
        .await
        .map_err(|_| CanaryError::Timeout { name: name.to_owned(), timeout })?
}

async fn poll_until_shipped(client: &Client, name: &str) -> Result<(), CommandError> {
    let release = get_object(client, name).await?;
    let deployment = get_target_deployment(client, &release).await?;
    let mut tracker = ReleaseTracker {
        name,
        target_generation: deployment.metadata.generation,
        started_at: Instant::now(),
        expected_template_hash: None,
    };
    let mut last_message = String::new();
    loop {
        let message = match get_object::<CanaryRelease>(client, name).await {
            Ok(release) => match tracker.evaluate_status(release.status.unwrap_or_default())? {
                Progress::Shipped => {
                    print_progress(name, "shipped");
                    return Ok(());
                }
                Progress::Waiting { message } => message,
            },
            Err(error) if error.is_transient() => format!("retrying: {error}"),
            Err(error) => return Err(error.into()),
        };
        if message != last_message {
            print_progress(name, &message);
            last_message = message;
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

/// Prints one line and ignores errors. The exit status is the command's result, so a closed pipe
/// must not end the wait.
fn print_progress(name: &str, message: &str) {
    drop(print_text(&format!("{name}: {message}\n")));
}

impl ReleaseTracker<'_> {
    fn evaluate_status(&mut self, status: CanaryReleaseStatus) -> Result<Progress, CanaryError> {
        let name = self.name.to_owned();
        if let Some(message) = find_target_error(&status) {
            if self.expected_template_hash.is_some() || self.started_at.elapsed() >= OBSERVE_TIMEOUT
            {
                return Err(CanaryError::TargetUnavailable { name, message });
            }
            return Ok(Progress::Waiting { message });
        }
        if Some(status.target_generation) < self.target_generation {
            return Ok(Progress::Waiting { message: "waiting for the operator".to_owned() });
        }
        let expected_template_hash =
            self.expected_template_hash.get_or_insert_with(|| status.template_hash.clone());
        if status.outcome == TemplateOutcome::Rejected {
            let details = match &status.analysis {
                Some(analysis) => format!("{}\n{analysis}", status.message),
                None => status.message,
            };
            return Err(CanaryError::Aborted { name, details });
        }
        if status.template_hash != *expected_template_hash {
            return Err(CanaryError::TemplateReplaced { name });
        }
        if status.outcome == TemplateOutcome::Shipped {
            return Ok(Progress::Shipped);
        }
        let message = if status.message.is_empty() {
            "waiting for the Deployment's rollout".to_owned()
        } else {
            status.message
        };
        Ok(Progress::Waiting { message })
    }
}

/// Returns the message of the `Ready` condition if the target is missing or has another release.
fn find_target_error(status: &CanaryReleaseStatus) -> Option<String> {
    let ready = status.common.conditions.iter().find(|condition| condition.type_ == READY)?;
    let reason = ConditionReason::from_name(&ready.reason)?;
    matches!(reason, ConditionReason::NoTarget | ConditionReason::Conflict)
        .then(|| ready.message.clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_tracker() -> ReleaseTracker<'static> {
        ReleaseTracker {
            name: "shop",
            target_generation: Some(2),
            started_at: Instant::now(),
            expected_template_hash: None,
        }
    }

    fn build_status(generation: i64, hash: &str, outcome: TemplateOutcome) -> CanaryReleaseStatus {
        CanaryReleaseStatus {
            target_generation: generation,
            template_hash: hash.to_owned(),
            outcome,
            ..CanaryReleaseStatus::default()
        }
    }

    #[test]
    fn a_status_older_than_the_deployment_is_ignored() {
        let mut tracker = create_tracker();
        for outcome in [TemplateOutcome::Shipped, TemplateOutcome::Rejected] {
            let progress = tracker.evaluate_status(build_status(1, "old", outcome));
            assert!(matches!(progress, Ok(Progress::Waiting { .. })));
        }
        let progress = tracker.evaluate_status(build_status(2, "new", TemplateOutcome::Shipped));
        assert!(matches!(progress, Ok(Progress::Shipped)));
    }

    #[test]
    fn the_rollout_of_a_later_template_is_not_a_success() {
        let mut tracker = create_tracker();
        tracker.evaluate_status(build_status(2, "first", TemplateOutcome::default())).unwrap();
        let progress = tracker.evaluate_status(build_status(3, "second", TemplateOutcome::Shipped));
        assert!(matches!(progress, Err(CanaryError::TemplateReplaced { .. })));
    }
}
