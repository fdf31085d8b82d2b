//! Measures how the run time of the `sluice` command grows with the size of its input.

use std::process::Command;

use anyhow::ensure;
use sluice_tests::{format_manifest, get_repository_path, run_command};

use crate::report::{Measurement, Row};
use crate::statistics::measure_millis;

pub fn measure_commands() -> anyhow::Result<Vec<Row>> {
    Ok(vec![
        measure_scaling(&["check", "-"], "is valid")?,
        measure_scaling(&["explain", "/api/0", "-f", "-"], "costs 1 of 9")?,
    ])
}

fn measure_scaling(arguments: &[&str], expected_output: &str) -> anyhow::Result<Row> {
    let measure_run = |rule_count| {
        let manifest = build_manifest(rule_count);
        measure_millis(|| {
            let mut command = Command::new(get_repository_path("target/static/sluice"));
            let output = run_command(command.args(arguments), &manifest).expect_success();
            ensure!(output.contains(expected_output), "expected {expected_output:?} in {output}");
            Ok(())
        })
    };
    let small_input_millis = measure_run(200)?;
    let label = format!("`sluice {}`, 2,000 rules", arguments[0]);
    Ok(Measurement::new(label, measure_run(2000)?, "ms")
        .with_baseline("ten runs on 200", small_input_millis * 10.0))
}

fn build_manifest(rule_count: usize) -> String {
    let format_rule = |index| {
        format!(
            "{{name: r{index}, limit: 9, key: [{{header: x-user}}], matches: [{{path: {{value: /api/{index}}}}}]}}"
        )
    };
    let rules: Vec<_> = (0..rule_count).map(format_rule).collect();
    format_manifest("RateLimit", "bench", &format!("selector: {{}}, rules: [{}]", rules.join(", ")))
}
