//! Writes the chart's CRDs and the field reference from the Rust types. `make generate` runs it.

use std::path::Path;
use std::{fs, io};

use sluice_crds::{docgen, schema};

fn main() -> io::Result<()> {
    let repository_root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let template_path = repository_root.join("charts/sluice/templates/crds.yaml");
    fs::write(template_path, schema::render_chart_template())?;
    fs::write(repository_root.join("docs/reference.md"), docgen::render_reference())
}
