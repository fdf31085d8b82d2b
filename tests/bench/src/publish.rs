//! Writes the benchmark's table, and a chart of the ratios to other systems, into the manual.

use std::fmt::Write;

use anyhow::Context;
use sluice_tests::get_repository_path;

use crate::report::{BUDGET, Row, SectionReport, format_table};

const TABLE_MARKER: &str = "<!-- make figures -->\n";
/// The x coordinate of the ratio 1/4, where the bars begin. The scale is logarithmic.
const BAR_START_X: f64 = 520.0;
const DOUBLING_WIDTH: f64 = 45.0;
const ROW_HEIGHT: usize = 20;

pub fn update_manual(sections: &[SectionReport]) -> anyhow::Result<()> {
    let page = get_repository_path("docs/performance.md");
    let text = std::fs::read_to_string(&page)?;
    let (before, remainder) =
        text.split_once(TABLE_MARKER).context("docs/performance.md has no opening marker")?;
    let (_, after) =
        remainder.split_once(TABLE_MARKER).context("docs/performance.md has no closing marker")?;
    std::fs::write(
        page,
        [before, &format!("\n{}\n", format_table(sections)), after].join(TABLE_MARKER),
    )?;
    let rows = sections
        .iter()
        .flat_map(|section| &section.rows)
        .filter(|row| row.target_ratio.is_some() && row.baseline_name != BUDGET);
    Ok(std::fs::write(
        get_repository_path("docs/ratios.svg"),
        render_chart(&rows.collect::<Vec<_>>())?,
    )?)
}

fn render_chart(rows: &[&Row]) -> Result<String, std::fmt::Error> {
    let to_x =
        |ratio: f64| (BAR_START_X + (ratio.log2() + 2.0).clamp(0.05, 6.0) * DOUBLING_WIDTH).round();
    let width = to_x(16.0) + 70.0;
    let bottom = (rows.len() + 2) * ROW_HEIGHT;
    let mut svg = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {}" font-family="sans-serif" font-size="12">
<rect width="100%" height="100%" fill="white"/>
<text x="10" y="{ROW_HEIGHT}" font-weight="bold">The ratio by which Sluice is better than each baseline. A black line is the target: blue bars meet it, and orange bars miss it.</text>
"#,
        bottom + ROW_HEIGHT
    );
    for ratio in [0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0] {
        let x = to_x(ratio);
        writeln!(
            svg,
            r#"<path d="M{x} 30V{bottom}" stroke="lightgray"/><text x="{x}" y="{}" text-anchor="middle">{ratio}×</text>"#,
            bottom + 14
        )?;
    }
    for (row, y) in rows.iter().zip((2 * ROW_HEIGHT..).step_by(ROW_HEIGHT)) {
        let label =
            format!("{}, against {}", row.measurement.label, row.baseline_name).replace('`', "");
        let bar_end_x = to_x(row.compute_ratio());
        let target_x = to_x(row.target_ratio.unwrap_or(1.0));
        let colour = if row.is_target_met() { "steelblue" } else { "darkorange" };
        writeln!(
            svg,
            r#"<text x="{}" y="{}" text-anchor="end">{label}</text>"#,
            BAR_START_X - 8.0,
            y + 4
        )?;
        writeln!(
            svg,
            r#"<path d="M{BAR_START_X} {y}H{bar_end_x}" stroke="{colour}" stroke-width="12"/>"#
        )?;
        writeln!(svg, r#"<path d="M{target_x} {}v16" stroke="black" stroke-width="2"/>"#, y - 8)?;
        writeln!(
            svg,
            r#"<text x="{}" y="{}">{:.2}×</text>"#,
            bar_end_x.max(target_x) + 6.0,
            y + 4,
            row.compute_ratio()
        )?;
    }
    Ok(svg + "</svg>\n")
}
