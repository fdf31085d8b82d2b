//! The table of ratios. Each section's rows are saved in `target/bench`, so a section can run alone.

use std::fmt::Write;
use std::path::PathBuf;

use anyhow::Context;
use serde::{Deserialize, Serialize};
use sluice_tests::get_repository_path;

/// The baseline name of a row whose target is a fixed number.
pub const BUDGET: &str = "budget";

pub struct SectionReport {
    pub title: &'static str,
    pub rows: Vec<Row>,
}

/// One value that was measured for Sluice, before it is compared with a baseline.
#[derive(Clone, Serialize, Deserialize)]
pub struct Measurement {
    pub label: String,
    value: f64,
    /// A larger value is better if the unit ends in `/s`. Otherwise a smaller value is better.
    unit: String,
}

impl Measurement {
    pub fn new(label: impl Into<String>, value: f64, unit: &str) -> Self {
        Self { label: label.into(), value, unit: unit.to_owned() }
    }

    pub fn with_baseline(self, name: &str, value: f64) -> Row {
        Row {
            measurement: self,
            baseline_name: name.to_owned(),
            baseline_value: value,
            target_ratio: None,
        }
    }

    pub fn with_budget(self, budget: f64) -> Row {
        self.with_baseline(BUDGET, budget).with_target(1.0)
    }
}

/// A measurement and the baseline that it is compared with.
#[derive(Clone, Serialize, Deserialize)]
pub struct Row {
    pub measurement: Measurement,
    pub baseline_name: String,
    baseline_value: f64,
    /// The smallest ratio that meets the target.
    pub target_ratio: Option<f64>,
}

impl Row {
    pub fn with_target(self, ratio: impl Into<Option<f64>>) -> Self {
        Self { target_ratio: ratio.into(), ..self }
    }

    /// Returns a ratio that is above 1 if Sluice is better than the baseline.
    pub fn compute_ratio(&self) -> f64 {
        if self.measurement.unit.ends_with("/s") {
            self.measurement.value / self.baseline_value
        } else {
            self.baseline_value / self.measurement.value
        }
    }

    pub fn is_target_met(&self) -> bool {
        self.target_ratio.is_none_or(|target| self.compute_ratio() >= target)
    }

    fn format_value(&self, value: f64) -> String {
        let precision = if value >= 100.0 || value.fract() == 0.0 {
            0
        } else if value >= 1.0 {
            1
        } else {
            2
        };
        let unit = &self.measurement.unit;
        let separator = if unit.starts_with(char::is_alphabetic) { " " } else { "" };
        format!("{value:.precision$}{separator}{unit}")
    }
}

fn get_results_path(section: &str) -> PathBuf {
    get_repository_path("target/bench").join(section).with_extension("json")
}

pub fn save_rows(section: &str, rows: &[Row]) -> anyhow::Result<()> {
    std::fs::create_dir_all(get_repository_path("target/bench"))?;
    Ok(std::fs::write(get_results_path(section), serde_json::to_vec(rows)?)?)
}

pub fn load_rows(section: &str) -> anyhow::Result<Vec<Row>> {
    let json = std::fs::read(get_results_path(section))
        .with_context(|| format!("the section {section} has no saved results"))?;
    Ok(serde_json::from_slice(&json)?)
}

pub fn format_table(sections: &[SectionReport]) -> String {
    let mut table =
        "| | Sluice | Baseline | Baseline value | Ratio | Target |\n|---|---|---|---|---|---|\n"
            .to_owned();
    for section in sections.iter().filter(|section| !section.rows.is_empty()) {
        let _ = writeln!(table, "| **{}** | | | | | |", section.title);
        for row in &section.rows {
            let target = row.target_ratio.map_or_default(|ratio| {
                format!("{ratio}×: {}", format_target_result(row.is_target_met()))
            });
            let _ = writeln!(
                table,
                "| {} | {} | {} | {} | {:.2}× | {target} |",
                row.measurement.label,
                row.format_value(row.measurement.value),
                row.baseline_name,
                row.format_value(row.baseline_value),
                row.compute_ratio()
            );
        }
    }
    table
}

/// Prints the header of a Markdown table that has its own columns.
pub fn print_table_header(headings: &[&str]) {
    println!("\n| {} |\n|{}", headings.join(" | "), "---|".repeat(headings.len()));
}

pub fn format_target_result(is_met: bool) -> &'static str {
    if is_met { "met" } else { "**missed**" }
}
