//! Reads Sluice resources from a manifest file.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use sluice_policy::manifest::{MAX_FILE_BYTES, Manifest, ManifestError, parse_manifests};

/// The reason that a manifest file could not be read or parsed.
#[derive(Debug, thiserror::Error)]
pub enum ManifestFileError {
    #[error(transparent)]
    Read(#[from] io::Error),
    #[error(transparent)]
    Parse(#[from] ManifestError),
}

/// Returns the Sluice resources in the file at `path`. The path `-` is standard input.
pub(super) fn read_manifests(path: &Path) -> Result<Vec<Manifest>, ManifestFileError> {
    let reader: Box<dyn Read> =
        if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    // One byte over the limit is enough for the parser to reject the file.
    reader.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(parse_manifests(&bytes)?)
}
