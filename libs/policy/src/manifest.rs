//! Parses files of Kubernetes manifests in the way that `kubectl apply` does.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;

use k8s_openapi::ByteString;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use sluice_crds::Kind;
use sluice_crds::constants::{API_VERSION, GROUP, READABLE_LABEL};

use crate::secrets::{SecretData, Secrets};
use crate::validation::{ValidationError, decode_value};

/// The maximum size of a file. The whole output of a large chart is a few megabytes.
pub const MAX_FILE_BYTES: usize = 16 << 20;

/// A Sluice resource in a file. Its `spec` has not been validated.
#[derive(Clone, Debug, PartialEq)]
pub struct Manifest {
    /// The one-based position of its YAML document among the file's non-empty documents.
    pub document_number: usize,
    /// The kind of the resource.
    pub kind: Kind,
    /// The namespace of the resource, or `default` if it has none.
    pub namespace: String,
    /// The name of the resource.
    pub name: String,
    /// The `spec` of the resource.
    pub spec: Value,
    /// The entries that `spec` references, from the Secrets in the same file.
    pub secrets: Secrets,
}

impl Manifest {
    /// Adds the location of this manifest to `error`.
    pub fn to_error(&self, error: ValidationError) -> ManifestError {
        ManifestError::Document { location: self.to_string(), error }
    }
}

impl fmt::Display for Manifest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "document {} ({} {})", self.document_number, self.kind, self.name)
    }
}

/// The reason why a file was rejected.
#[derive(Debug, thiserror::Error)]
pub enum ManifestError {
    /// The file is larger than [`MAX_FILE_BYTES`].
    #[error("the file is larger than {} MiB", MAX_FILE_BYTES >> 20)]
    TooLarge,
    /// The file is not valid YAML. The message has the line and column.
    #[error("{0}")]
    Syntax(String),
    /// One of the file's documents is invalid.
    #[error("{location}: {error}")]
    Document {
        /// The number of the document, and its kind and name if they are known.
        location: String,
        /// The invalid field, and the reason.
        error: ValidationError,
    },
}

/// Returns the Sluice resources in `bytes`. Lists are expanded, readable Secrets supply the entries
/// that the resources reference, and other kinds are skipped.
pub fn parse_manifests(bytes: &[u8]) -> Result<Vec<Manifest>, ManifestError> {
    let documents = parse_yaml(bytes)?.into_iter().filter(|document| !document.is_null());
    let mut parsed = ParsedManifests::default();
    for (document_number, mut document) in (1..).zip(documents) {
        remove_nulls(&mut document);
        parsed.add_object(document_number, document).map_err(|error| ManifestError::Document {
            location: format!("document {document_number}"),
            error,
        })?;
    }
    let manifests = parsed.into_manifests();
    check_unique_names(&manifests)?;
    Ok(manifests)
}

/// Removes null fields recursively. The API server treats them as absent, and templates leave many.
pub fn remove_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(remove_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(remove_nulls),
        _ => {}
    }
}

fn parse_yaml(bytes: &[u8]) -> Result<Vec<Value>, ManifestError> {
    if bytes.len() > MAX_FILE_BYTES {
        return Err(ManifestError::TooLarge);
    }
    // The file size bounds the work. Errors have no source snippet, which could quote a Secret.
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_documents: MAX_FILE_BYTES,
            max_events: MAX_FILE_BYTES,
            max_nodes: MAX_FILE_BYTES / 4,
            enforce_alias_anchor_ratio: false,
        },
        with_snippet: false,
    };
    serde_saphyr::from_bytes_multiple_with_options(bytes, options)
        .map_err(|error| ManifestError::Syntax(error.to_string()))
}

fn check_unique_names(manifests: &[Manifest]) -> Result<(), ManifestError> {
    let mut object_keys = HashSet::new();
    for manifest in manifests {
        if !object_keys.insert((manifest.kind, &manifest.namespace, &manifest.name)) {
            let error = ValidationError::new("metadata.name", "is used twice in this file");
            return Err(manifest.to_error(error));
        }
    }
    Ok(())
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a Kubernetes object")]
struct TypeMeta {
    api_version: String,
    kind: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct RawResource {
    #[serde(rename = "apiVersion")]
    _api_version: IgnoredAny,
    #[serde(rename = "kind")]
    _kind: IgnoredAny,
    #[serde(rename = "status", default)]
    _status: IgnoredAny,
    metadata: Metadata,
    spec: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RawSecret {
    metadata: Metadata,
    #[serde(default)]
    data: SecretData,
    #[serde(default)]
    string_data: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Metadata {
    name: String,
    namespace: Option<String>,
}

impl Metadata {
    fn into_namespace_and_name(self) -> (String, String) {
        let namespace = self.namespace.filter(|namespace| !namespace.is_empty());
        (namespace.unwrap_or_else(|| "default".to_owned()), self.name)
    }
}

/// The resources and readable Secrets of the documents that have been parsed.
#[derive(Default)]
struct ParsedManifests {
    manifests: Vec<Manifest>,
    /// The data of each Secret, by namespace and name.
    secrets: HashMap<(String, String), SecretData>,
}

impl ParsedManifests {
    fn add_object(
        &mut self,
        document_number: usize,
        mut object: Value,
    ) -> Result<(), ValidationError> {
        let TypeMeta { api_version, kind } = decode_value(&object)?;
        if kind.ends_with("List")
            && let Some(Value::Array(items)) = object.get_mut("items")
        {
            for (index, item) in std::mem::take(items).into_iter().enumerate() {
                self.add_object(document_number, item)
                    .map_err(|error| error.with_parent_field(format_args!("items[{index}]")))?;
            }
            return Ok(());
        }
        let is_secret = api_version == "v1" && kind == "Secret";
        if is_secret && object["metadata"]["labels"][READABLE_LABEL] == "true" {
            return self.add_secret(&object);
        }
        match parse_kind(&api_version, &kind)? {
            Some(kind) => self.add_resource(document_number, kind, &object),
            None => Ok(()),
        }
    }

    fn add_secret(&mut self, object: &Value) -> Result<(), ValidationError> {
        // The decoder's message is replaced, because it could quote the value.
        let RawSecret { metadata, mut data, string_data } = decode_value(object)
            .map_err(|error| ValidationError::new(&error.field, "is not valid in a Secret"))?;
        data.extend(string_data.into_iter().map(|(key, text)| (key, ByteString(text.into()))));
        self.secrets.insert(metadata.into_namespace_and_name(), data);
        Ok(())
    }

    fn add_resource(
        &mut self,
        document_number: usize,
        kind: Kind,
        object: &Value,
    ) -> Result<(), ValidationError> {
        let RawResource { metadata, spec, .. } = decode_value(object)?;
        let (namespace, name) = metadata.into_namespace_and_name();
        check_object_name("metadata.name", &name)?;
        check_object_name("metadata.namespace", &namespace)?;
        let secrets = Secrets::default();
        self.manifests.push(Manifest { document_number, kind, namespace, name, spec, secrets });
        Ok(())
    }

    /// Returns the manifests, each with the Secret entries that it references.
    fn into_manifests(mut self) -> Vec<Manifest> {
        for Manifest { namespace, spec, secrets, .. } in &mut self.manifests {
            let find_secret = |name: &str| self.secrets.get(&(namespace.clone(), name.to_owned()));
            *secrets = Secrets::from_spec(spec, find_secret);
        }
        self.manifests
    }
}

/// Returns `None` for an object of another project, which may have a kind with the same name. A
/// misspelt Sluice kind or version is an error, because skipping it would leave a limit unenforced.
fn parse_kind(api_version: &str, kind_name: &str) -> Result<Option<Kind>, ValidationError> {
    if api_version.contains('.') && !api_version.starts_with("sluice.") {
        return Ok(None);
    }
    match Kind::from_name(kind_name) {
        Some(kind) if api_version == API_VERSION => Ok(Some(kind)),
        Some(_) => Err(ValidationError::new("apiVersion", format!("must be {API_VERSION}"))),
        None if api_version.starts_with(GROUP) => {
            let reason =
                format!("{kind_name:?} is not RateLimit, DistributedLock or CanaryRelease");
            Err(ValidationError::new("kind", reason))
        }
        None => Ok(None),
    }
}

/// Names appear unescaped in Redis keys, which is safe for the names that Kubernetes allows.
fn check_object_name(field: &str, name: &str) -> Result<(), ValidationError> {
    let is_allowed = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.');
    if (1..=253).contains(&name.len()) && name.bytes().all(is_allowed) {
        return Ok(());
    }
    let reason =
        format!("must be 1 to 253 lower-case letters, digits, dashes or dots, not {name:?}");
    Err(ValidationError::new(field, reason))
}
