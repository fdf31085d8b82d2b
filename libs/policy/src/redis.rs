//! Validates a Redis spec, and resolves its Secret references into a [`RedisConfig`].

use sluice_crds::{MAX_MATCHES, RedisSpec, SecretRef};
use sluice_redis::{DEFAULT_RESPONSE_TIMEOUT, RedisConfig, RedisTopology, RedisUrl};

use crate::secrets::Secrets;
use crate::validation::{ValidationError, compile_list};

/// A validated [`RedisSpec`], whose credentials are still Secret references.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RedisTarget {
    /// The role of `nodes`.
    pub topology: Topology,
    /// The URLs to connect to. There is at least one.
    pub nodes: Vec<RedisUrl>,
    /// The ACL username on the servers that store the data.
    pub username: Option<String>,
    /// The password on the servers that store the data.
    pub password: Option<SecretRef>,
    /// The PEM bundle of CA certificates to trust.
    pub ca_bundle: Option<SecretRef>,
}

/// How a Redis is deployed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Topology {
    /// The only node is the server.
    Single,
    /// The nodes are Sentinels, which report the address of the primary.
    Sentinel {
        /// The name under which the Sentinels monitor the primary.
        master: String,
        /// The password of the Sentinels.
        password: Option<SecretRef>,
    },
    /// The nodes are seed nodes of a Redis Cluster.
    Cluster,
}

impl RedisTarget {
    pub(crate) fn compile(spec: &RedisSpec) -> Result<Self, ValidationError> {
        let (topology, nodes) = compile_topology(spec)?;
        check_tls(spec.ca_secret_ref.as_ref(), &nodes)?;
        Ok(Self {
            topology,
            nodes,
            username: spec.username.clone(),
            password: spec.password_secret_ref.clone(),
            ca_bundle: spec.ca_secret_ref.clone(),
        })
    }

    /// Replaces each Secret reference with its value. A missing entry resolves to `None`.
    pub fn resolve(&self, secrets: &Secrets) -> RedisConfig {
        let read_secret =
            |reference: &Option<SecretRef>| secrets.get(reference.as_ref()).map(<[u8]>::to_vec);
        let topology = match &self.topology {
            Topology::Single => RedisTopology::Single,
            Topology::Sentinel { master, password } => RedisTopology::Sentinel {
                master_name: master.clone(),
                password: read_secret(password),
            },
            Topology::Cluster => RedisTopology::Cluster,
        };
        RedisConfig {
            topology,
            nodes: self.nodes.clone(),
            username: self.username.clone(),
            password: read_secret(&self.password),
            ca_bundle: read_secret(&self.ca_bundle),
            response_timeout: DEFAULT_RESPONSE_TIMEOUT,
        }
    }

    /// Rejects Sentinel and Cluster. A failover loses the last writes, and a ledger must lose none.
    pub(crate) fn check_ledger_topology(&self) -> Result<(), ValidationError> {
        if self.topology != Topology::Single {
            let reason = "must be one server, given by url, to serve as a ledger";
            return Err(ValidationError::new("redis", reason));
        }
        Ok(())
    }
}

impl From<RedisUrl> for RedisTarget {
    fn from(url: RedisUrl) -> Self {
        Self {
            topology: Topology::Single,
            nodes: vec![url],
            username: None,
            password: None,
            ca_bundle: None,
        }
    }
}

fn compile_topology(spec: &RedisSpec) -> Result<(Topology, Vec<RedisUrl>), ValidationError> {
    match (&spec.url, &spec.sentinel, &spec.cluster) {
        (Some(url), None, None) => {
            let url = parse_redis_url(url).map_err(|error| error.with_parent_field("url"))?;
            Ok((Topology::Single, vec![url]))
        }
        (None, Some(sentinel), None) => {
            let field = "sentinel.nodes";
            let nodes = parse_redis_urls(field, &sentinel.nodes)?;
            let requirement = "every Sentinel must name the same database";
            check_database(field, &nodes, nodes[0].get_database(), requirement)?;
            let master = sentinel.master.clone();
            let password = sentinel.password_secret_ref.clone();
            Ok((Topology::Sentinel { master, password }, nodes))
        }
        (None, None, Some(cluster)) => {
            let field = "cluster.nodes";
            let nodes = parse_redis_urls(field, &cluster.nodes)?;
            check_database(field, &nodes, 0, "a Redis Cluster has only database 0")?;
            Ok((Topology::Cluster, nodes))
        }
        _ => Err(ValidationError::new("", "set exactly one of url, sentinel and cluster")),
    }
}

/// Parses a URL. The error does not quote `text`, which may contain a password.
pub(crate) fn parse_redis_url(text: &str) -> Result<RedisUrl, ValidationError> {
    text.parse().map_err(|error| ValidationError::new("", error))
}

fn parse_redis_urls(field: &str, urls: &[String]) -> Result<Vec<RedisUrl>, ValidationError> {
    compile_list(field, urls, 1..=MAX_MATCHES, |url| parse_redis_url(url))
}

/// Checks that each of `nodes` selects `expected_database`. `requirement` explains why it must.
fn check_database(
    field: &str,
    nodes: &[RedisUrl],
    expected_database: u16,
    requirement: &str,
) -> Result<(), ValidationError> {
    for (index, node) in nodes.iter().enumerate() {
        let database = node.get_database();
        if database != expected_database {
            let reason = format!("names database {database}, but {requirement}");
            return Err(ValidationError::new(&format!("{field}[{index}]"), reason));
        }
    }
    Ok(())
}

/// Rejects a CA bundle unless every one of `nodes` uses TLS.
pub(crate) fn check_tls(
    ca_bundle: Option<&SecretRef>,
    nodes: &[RedisUrl],
) -> Result<(), ValidationError> {
    if ca_bundle.is_some() && !nodes.iter().all(RedisUrl::is_tls) {
        let reason = "needs rediss:// URLs, because a redis:// connection is not encrypted";
        return Err(ValidationError::new("caSecretRef", reason));
    }
    Ok(())
}
