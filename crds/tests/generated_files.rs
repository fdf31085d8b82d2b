//! Checks that the chart and the field reference agree with the Rust types.

use sluice_crds::{docgen, schema};
use sluice_test_support::get_repository_path;

fn read_repository_file(path: &str) -> String {
    std::fs::read_to_string(get_repository_path(path))
        .unwrap_or_else(|error| panic!("cannot read {path}: {error}"))
}

#[test]
fn the_chart_crds_match_the_types() {
    let path = "charts/sluice/templates/crds.yaml";
    let is_current = read_repository_file(path) == schema::render_chart_template();
    assert!(is_current, "{path} is out of date; run `make generate`");
}

#[test]
fn the_reference_matches_the_types() {
    let path = "docs/reference.md";
    let is_current = read_repository_file(path) == docgen::render_reference();
    assert!(is_current, "{path} is out of date; run `make generate`");
}

#[test]
fn the_chart_installs_the_version_that_is_built() {
    let version = env!("CARGO_PKG_VERSION");
    let chart = read_repository_file("charts/sluice/Chart.yaml");
    assert!(chart.contains(&format!("\nappVersion: {version}\n")));
    let values = read_repository_file("charts/sluice/values.yaml");
    assert!(values.contains(&format!("\n  tag: {version}\n")));
}
