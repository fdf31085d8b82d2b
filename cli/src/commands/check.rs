//! `sluice check`: validates manifest files without a cluster.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde::Serialize;
use sluice_policy::manifest::Manifest;
use sluice_policy::validate_spec;

use super::manifest_file::read_manifests;
use crate::output::OutputFormat;

/// The result for one resource, or for a file that has none or cannot be parsed.
#[derive(Serialize)]
struct ValidationResult<'a> {
    file: &'a Path,
    #[serde(rename = "valid")]
    is_valid: bool,
    message: String,
}

/// Reports on every resource in every file, so that one run shows all errors.
pub(super) fn validate_files(paths: &[PathBuf], format: OutputFormat) -> ExitCode {
    let results: Vec<_> = paths.iter().flat_map(|path| validate_file(path)).collect();
    let print_result = format.print_value(&results, || {
        eprint!("{}", render_results(results.iter().filter(|result| !result.is_valid)));
        render_results(results.iter().filter(|result| result.is_valid))
    });
    if print_result.is_ok() && results.iter().all(|result| result.is_valid) {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}

fn validate_file(file: &Path) -> Vec<ValidationResult<'_>> {
    match read_manifests(file) {
        Err(error) => vec![ValidationResult { file, is_valid: false, message: error.to_string() }],
        Ok(manifests) if manifests.is_empty() => {
            let message = "no Sluice resources".to_owned();
            vec![ValidationResult { file, is_valid: true, message }]
        }
        Ok(manifests) => {
            manifests.iter().map(|manifest| validate_manifest(file, manifest)).collect()
        }
    }
}

fn validate_manifest<'a>(file: &'a Path, manifest: &Manifest) -> ValidationResult<'a> {
    let result = validate_spec(manifest.kind, &manifest.spec);
    let is_valid = result.is_ok();
    let message = match result {
        Ok(_) => format!("{} {} is valid", manifest.kind, manifest.name),
        Err(error) => manifest.to_error(error).to_string(),
    };
    ValidationResult { file, is_valid, message }
}

fn render_results<'a>(results: impl Iterator<Item = &'a ValidationResult<'a>>) -> String {
    let mut text = String::new();
    for result in results {
        writeln!(text, "{}: {}", result.file.display(), result.message)
            .expect("writing to a String cannot fail");
    }
    text
}
