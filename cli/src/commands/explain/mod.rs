//! `sluice explain`: evaluates a request with the sidecar's own matching code.
//!
//! It sends no request and consumes no tokens.

mod evaluate;

use std::net::IpAddr;
use std::path::PathBuf;

use evaluate::{
    RuleExplanation, explain_limit_policy, explain_lock_policy, explain_routing_policy,
};
use k8s_openapi::api::core::v1::Pod;
use kube::core::SelectorExt;
use kube::{Api, ResourceExt};
use serde::Serialize;
use serde_json::Value;
use sluice_crds::Kind;
use sluice_policy::request::{ClientContext, Networks, RequestView};
use sluice_policy::{IdentityPolicy, Policy, ValidationError};

use super::manifest_file::{ManifestFileError, read_manifests};
use super::{CommandError, GlobalArgs};
use crate::cluster::{ClusterError, ScopedClient, format_resource_name, get_flag_values};
use crate::output::render_table;

/// The request to evaluate, and the source of the resources.
#[derive(clap::Args)]
pub(super) struct ExplainArgs {
    /// An optional method followed by a path or a URL, such as `POST /items/7/buy`.
    #[arg(required = true, num_args = 1..=2, value_name = "[METHOD] URL")]
    request: Vec<String>,
    /// The request method, if none is given before the URL.
    #[arg(short = 'X', long, default_value = "GET")]
    method: String,
    /// A request header. The flag can be repeated.
    #[arg(short = 'H', long = "header", value_name = "NAME: VALUE")]
    headers: Vec<String>,
    /// The source IP address of the connection.
    #[arg(long = "from", default_value = "192.0.2.1", value_name = "IP")]
    peer_ip: IpAddr,
    /// The claims of a verified JWT, as JSON. Tokens in the headers are not read.
    #[arg(long, value_name = "JSON", value_parser = parse_json)]
    claims: Option<Value>,
    /// The client's session, as JSON. The session store is not queried.
    #[arg(long, value_name = "JSON", value_parser = parse_json)]
    session: Option<Value>,
    /// A trusted proxy network, for resources that set no trustedProxies. The default is the installed chart's list.
    #[arg(long = "trusted-proxy", value_name = "CIDR")]
    trusted_proxies: Vec<String>,
    /// Read the resources from this file instead of the cluster. Use `-` for standard input.
    #[arg(short, long = "filename", value_name = "FILENAME", conflicts_with = "pod")]
    files: Vec<PathBuf>,
    /// Evaluate only the resources that select this pod.
    #[arg(long)]
    pod: Option<String>,
}

/// The reason that a request could not be evaluated.
#[derive(Debug, thiserror::Error)]
pub enum ExplainError {
    #[error("{url:?} is neither a path such as /api nor a URL")]
    InvalidUrl { url: String },
    #[error("--header {header:?} has no colon between its name and its value")]
    InvalidHeader { header: String },
    #[error("the request is not valid HTTP: {0}")]
    InvalidRequest(http::Error),
    #[error(transparent)]
    InvalidTrustedProxy(ValidationError),
    #[error("{}: {error}", path.display())]
    ManifestFile { path: PathBuf, error: ManifestFileError },
    #[error("there is no Sluice resource to evaluate the request against")]
    NoResources,
    #[error("{kind} {name}: {error}")]
    InvalidResource { kind: Kind, name: String, error: ValidationError },
}

/// A resource from a file or from the cluster.
struct ResourceSpec {
    kind: Kind,
    name: String,
    spec: Value,
}

/// One line of the output.
#[derive(Serialize)]
struct ExplainRow {
    resource: String,
    /// The name of the rule, route or audience.
    #[serde(rename = "part")]
    rule_name: String,
    #[serde(rename = "applies")]
    is_applied: bool,
    #[serde(rename = "why")]
    description: String,
}

pub(super) async fn explain_request(
    globals: &GlobalArgs,
    arguments: &ExplainArgs,
) -> Result<(), CommandError> {
    let head = arguments.build_request_head()?;
    let scope = if arguments.files.is_empty() {
        Some(globals.cluster.create_scoped_client().await?)
    } else {
        None
    };
    let default_trusted_proxies = arguments.resolve_trusted_proxies(scope.as_ref()).await?;
    let resources = match &scope {
        Some(scope) => list_cluster_resources(scope, arguments.pod.as_deref()).await?,
        None => read_file_resources(&arguments.files)?,
    };
    if resources.is_empty() {
        return Err(ExplainError::NoResources.into());
    }

    let request = RequestView::new(&head, arguments.peer_ip);
    let mut rows = Vec::new();
    let mut first_error = None;
    for ResourceSpec { kind, name, spec } in resources {
        let resource_name = format_resource_name(kind, &name);
        let explanations = match Policy::compile(kind, &spec) {
            Ok(policy) => arguments.explain_policy(&policy, &request, &default_trusted_proxies),
            Err(error) => {
                let reason = format!("the resource is not valid: {error}");
                first_error.get_or_insert(ExplainError::InvalidResource { kind, name, error });
                vec![RuleExplanation::from_skip_reason(reason)]
            }
        };
        for explanation in explanations {
            rows.push(ExplainRow::new(resource_name.clone(), explanation));
        }
    }
    globals.output.print_value(&rows, || {
        render_table(["RESOURCE", "PART", "APPLIES", "WHY"], rows.iter().map(ExplainRow::to_cells))
    })?;
    first_error.map_or(Ok(()), |error| Err(error.into()))
}

impl ExplainArgs {
    fn build_request_head(&self) -> Result<http::request::Parts, ExplainError> {
        let (method, url) = match &self.request[..] {
            [method, url] => (method.as_str(), url.as_str()),
            values => values[0].split_once(' ').unwrap_or((&self.method, &values[0])),
        };
        if !url.starts_with('/') && !url.contains("://") {
            return Err(ExplainError::InvalidUrl { url: url.to_owned() });
        }
        let mut builder = http::Request::builder().method(method).uri(url);
        for header in &self.headers {
            let Some((name, value)) = header.split_once(':') else {
                return Err(ExplainError::InvalidHeader { header: header.clone() });
            };
            builder = builder.header(name, value.trim());
        }
        let (head, ()) = builder.body(()).map_err(ExplainError::InvalidRequest)?.into_parts();
        Ok(head)
    }

    /// Returns the networks of `--trusted-proxy` or, without that flag, those of the operators.
    async fn resolve_trusted_proxies(
        &self,
        scope: Option<&ScopedClient>,
    ) -> Result<Networks, ExplainError> {
        let networks = match scope {
            Some(scope) if self.trusted_proxies.is_empty() => read_operator_proxies(scope).await,
            _ => self.trusted_proxies.clone(),
        };
        Networks::compile("--trusted-proxy", &networks).map_err(ExplainError::InvalidTrustedProxy)
    }

    fn explain_policy(
        &self,
        policy: &Policy,
        request: &RequestView<'_>,
        default_trusted_proxies: &Networks,
    ) -> Vec<RuleExplanation> {
        let build_client = |trusted_proxies, identity| {
            let trusted_proxies = Option::unwrap_or(trusted_proxies, default_trusted_proxies);
            self.build_client_context(trusted_proxies, identity)
        };
        match policy {
            Policy::Limit(policy) => {
                let client = build_client(policy.trusted_proxies.as_ref(), &policy.identity);
                explain_limit_policy(policy, request, client)
            }
            Policy::Lock(policy) => {
                let client = build_client(policy.trusted_proxies.as_ref(), &policy.identity);
                explain_lock_policy(policy, request, client)
            }
            Policy::Routing(policy) => {
                let client = build_client(policy.trusted_proxies.as_ref(), &policy.identity);
                explain_routing_policy(policy, request, client)
            }
        }
    }

    /// Builds the client's context. As in a sidecar, a resource has claims or a session only if its
    /// `identity` configures their source.
    fn build_client_context<'a>(
        &'a self,
        trusted_proxies: &'a Networks,
        identity: &IdentityPolicy,
    ) -> ClientContext<'a> {
        ClientContext {
            trusted_proxies,
            claims: if identity.jwt.is_some() { self.claims.as_ref() } else { None },
            session: if identity.session.is_some() { self.session.as_ref() } else { None },
        }
    }
}

impl ExplainRow {
    fn new(resource: String, explanation: RuleExplanation) -> Self {
        let RuleExplanation { rule_name, effect } = explanation;
        let is_applied = effect.is_applied();
        Self { resource, rule_name, is_applied, description: effect.into_description() }
    }

    fn to_cells(&self) -> [String; 4] {
        let applies = if self.is_applied { "yes" } else { "no" };
        [&self.resource, &self.rule_name, applies, &self.description].map(str::to_owned)
    }
}

fn parse_json(text: &str) -> serde_json::Result<Value> {
    serde_json::from_str(text)
}

async fn read_operator_proxies(scope: &ScopedClient) -> Vec<String> {
    let Some(operators) = scope.list_operators().await else {
        eprintln!("cannot read the chart's trustedProxies; pass any with --trusted-proxy");
        return Vec::new();
    };
    operators.iter().flat_map(|operator| get_flag_values(operator, "--trusted-proxy")).collect()
}

fn read_file_resources(paths: &[PathBuf]) -> Result<Vec<ResourceSpec>, ExplainError> {
    let mut resources = Vec::new();
    for path in paths {
        let manifests = read_manifests(path)
            .map_err(|error| ExplainError::ManifestFile { path: path.clone(), error })?;
        resources.extend(manifests.into_iter().map(|manifest| ResourceSpec {
            kind: manifest.kind,
            name: manifest.name,
            spec: manifest.spec,
        }));
    }
    Ok(resources)
}

/// Lists the namespace's resources or, with `pod_name`, those that select that pod.
async fn list_cluster_resources(
    scope: &ScopedClient,
    pod_name: Option<&str>,
) -> Result<Vec<ResourceSpec>, ClusterError> {
    let resources = if let Some(pod_name) = pod_name {
        let pod: Pod = Api::default_namespaced(scope.client.clone()).get(pod_name).await?;
        let deployments = scope.list_objects().await?;
        let mut resources = scope.list_resources().await?;
        resources.retain(|resource| {
            let selector = resource.get_pod_selector(&deployments);
            selector.is_some_and(|selector| selector.matches(pod.labels()))
        });
        resources
    } else {
        scope.list_resources().await?
    };
    let specs = resources.iter().map(|resource| ResourceSpec {
        kind: resource.kind,
        name: resource.object.name_any(),
        spec: resource.spec().clone(),
    });
    Ok(specs.collect())
}
