//! Polls the Prometheus checks of a step. A sidecar sends the queries, so that they are subject to the
//! tenant's network policies and the operator never connects to an address that a resource names.

use std::sync::Arc;

use futures_util::future::join_all;
use http::StatusCode;
use http::header::AUTHORIZATION;
use serde_json::Value;
use sluice_analysis::AnalysisResult;
use sluice_crds::{AnalysisSpec, Mode, PrometheusCheck, PrometheusSpec};
use sluice_policy::Secrets;
use sluice_protocol::stream::ActiveReleaseConfig;
use sluice_runtime::{FetchError, HttpClient};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

/// Owns the polling task of one step.
pub(super) struct PrometheusPoller {
    config: PrometheusQueryConfig,
    result: watch::Receiver<AnalysisResult>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Clone, PartialEq)]
struct PrometheusQueryConfig {
    spec: PrometheusSpec,
    bearer_token: Option<Vec<u8>>,
    ca_bundle: Option<Vec<u8>>,
    release_id: String,
    step_index: usize,
}

struct PrometheusClient {
    config: PrometheusQueryConfig,
    http_client: HttpClient,
}

#[derive(Debug, thiserror::Error)]
enum QueryError {
    #[error(transparent)]
    InvalidUrl(#[from] url::ParseError),
    #[error(transparent)]
    Fetch(#[from] FetchError),
    #[error("Prometheus responded with status {status}: {detail}")]
    Status { status: StatusCode, detail: String },
    #[error("the result is neither an instant vector nor a scalar")]
    UnsupportedResultType,
    #[error("a sample is not a number")]
    InvalidSample,
    #[error("the query returned no value")]
    NoValue,
}

impl PrometheusPoller {
    /// Returns the poller for `release`, or `None` if this pod runs no checks. The poller is `previous` if
    /// its configuration is unchanged.
    pub(super) fn get_or_create(
        analysis: &AnalysisSpec,
        release: &ActiveReleaseConfig,
        secrets: &Secrets,
        previous: Option<&Arc<Self>>,
    ) -> Option<Arc<Self>> {
        if analysis.mode == Mode::Disabled {
            return None;
        }
        let spec = analysis.prometheus.as_ref()?;
        let config = PrometheusQueryConfig {
            step_index: release.prometheus_step?,
            spec: spec.clone(),
            bearer_token: secrets.get(spec.token_secret_ref.as_ref()).map(<[u8]>::to_vec),
            ca_bundle: secrets.get(spec.ca_secret_ref.as_ref()).map(<[u8]>::to_vec),
            release_id: release.id.clone(),
        };
        if let Some(previous) = previous
            && previous.config == config
        {
            return Some(previous.clone());
        }
        let (result_sender, result) = watch::channel(AnalysisResult::Inconclusive(
            "Prometheus has not responded yet".to_owned(),
        ));
        let http_client = HttpClient::new(config.ca_bundle.as_deref());
        let client = PrometheusClient { config: config.clone(), http_client };
        let task = AbortOnDropHandle::new(tokio::spawn(client.poll_checks(result_sender)));
        Some(Arc::new(Self { config, result, _task: task }))
    }

    pub(super) fn has_failed(&self) -> bool {
        matches!(*self.result.borrow(), AnalysisResult::Fail(_))
    }

    /// Returns the index of the step, and the worst result of its checks.
    pub(super) fn get_step_result(&self) -> (usize, AnalysisResult) {
        (self.config.step_index, self.result.borrow().clone())
    }
}

impl PrometheusClient {
    /// Evaluates all checks at the configured interval, until one fails.
    async fn poll_checks(self, result_sender: watch::Sender<AnalysisResult>) {
        let spec = &self.config.spec;
        loop {
            let results =
                join_all(spec.checks.iter().map(|check| self.evaluate_check(check))).await;
            let result =
                results.into_iter().fold(AnalysisResult::Pass, AnalysisResult::select_worse);
            if result_sender.send_replace(result.clone()) != result {
                tracing::info!(?result, "the result of the Prometheus checks has changed");
            }
            // A failure is final. The canary's metrics recover once it gets no traffic, and that must not
            // restore its traffic.
            if matches!(result, AnalysisResult::Fail(_)) {
                return;
            }
            tokio::time::sleep(spec.interval.into()).await;
        }
    }

    async fn evaluate_check(&self, check: &PrometheusCheck) -> AnalysisResult {
        let name = &check.name;
        let values = match self.query_prometheus(&check.query).await {
            Ok(values) => values,
            Err(error) => return AnalysisResult::Inconclusive(format!("check {name}: {error}")),
        };
        for value in values {
            if let Some(max) = check.max
                && value > max
            {
                return AnalysisResult::Fail(format!("check {name} is {value}, above {max}"));
            }
            if let Some(min) = check.min
                && value < min
            {
                return AnalysisResult::Fail(format!("check {name} is {value}, below {min}"));
            }
        }
        AnalysisResult::Pass
    }

    /// Runs an instant query, and returns at least one value.
    async fn query_prometheus(&self, query: &str) -> Result<Vec<f64>, QueryError> {
        let base_url = self.config.spec.url.trim_end_matches('/');
        let mut url = url::Url::parse(&format!("{base_url}/api/v1/query"))?;
        url.query_pairs_mut()
            .append_pair("query", &query.replace("$release", &self.config.release_id));
        let mut request = http::Request::get(url.as_str());
        if let Some(token) = &self.config.bearer_token {
            request = request.header(AUTHORIZATION, [b"Bearer ", token.trim_ascii()].concat());
        }
        let response = self.http_client.fetch(request).await?;
        let body: Value = serde_json::from_slice(response.body()).unwrap_or_default();
        if !response.status().is_success() {
            let detail = body["error"].as_str().unwrap_or("no detail").to_owned();
            return Err(QueryError::Status { status: response.status(), detail });
        }
        parse_values(&body["data"])
    }
}

/// Returns the values in the `data` of a query response. NaN, such as a ratio of two zeros, is skipped.
fn parse_values(data: &Value) -> Result<Vec<f64>, QueryError> {
    let result = &data["result"];
    let samples = match (data["resultType"].as_str(), result.as_array()) {
        (Some("vector"), Some(vector)) => vector.iter().map(|series| &series["value"]).collect(),
        (Some("scalar"), _) => vec![result],
        _ => return Err(QueryError::UnsupportedResultType),
    };
    let mut values = samples
        .into_iter()
        .map(|sample| sample[1].as_str()?.parse::<f64>().ok())
        .collect::<Option<Vec<_>>>()
        .ok_or(QueryError::InvalidSample)?;
    values.retain(|value| !value.is_nan());
    if values.is_empty() {
        return Err(QueryError::NoValue);
    }
    Ok(values)
}
