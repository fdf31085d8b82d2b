//! Prints results as text, JSON or YAML.

use std::io::{self, Write};

use clap::ValueEnum;
use serde::Serialize;

/// The value of `--output`.
#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum OutputFormat {
    #[default]
    Text,
    Json,
    Yaml,
}

/// A failure to write to standard output.
#[derive(Debug, thiserror::Error)]
#[error("cannot write to standard output: {0}")]
pub struct OutputError(io::Error);

impl OutputError {
    pub fn is_broken_pipe(&self) -> bool {
        self.0.kind() == io::ErrorKind::BrokenPipe
    }
}

impl OutputFormat {
    /// Prints `value` as JSON or YAML, or the result of `render_text` in the text format.
    pub fn print_value(
        self,
        value: &impl Serialize,
        render_text: impl FnOnce() -> String,
    ) -> Result<(), OutputError> {
        print_text(&self.serialize_value(value).unwrap_or_else(render_text))
    }

    /// Serializes `value`, or returns `None` for the text format, which each command renders itself.
    pub fn serialize_value(self, value: &impl Serialize) -> Option<String> {
        match self {
            Self::Text => None,
            Self::Json => {
                let json = serde_json::to_string_pretty(value);
                Some(json.expect("every result is representable as JSON") + "\n")
            }
            Self::Yaml => Some(serialize_yaml(value)),
        }
    }
}

pub fn serialize_yaml(value: &impl Serialize) -> String {
    serde_saphyr::to_string(value).expect("every result is representable as YAML")
}

/// Prints `text` with its control characters replaced. Some text comes from clients or sidecars,
/// and must not be able to send escape sequences to the terminal.
pub fn print_text(text: &str) -> Result<(), OutputError> {
    let is_unsafe = |character: char| character.is_control() && !matches!(character, '\n' | '\t');
    print_raw(&text.replace(is_unsafe, "\u{fffd}"))
}

/// Prints `text` unchanged, including any escape sequences.
pub fn print_raw(text: &str) -> Result<(), OutputError> {
    io::stdout().write_all(text.as_bytes()).map_err(OutputError)
}

/// Renders aligned columns in the style of kubectl.
pub fn render_table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut all_rows = vec![headings.map(str::to_owned)];
    all_rows.extend(rows.into_iter().map(|row| row.map(|cell| cell.replace('\n', " "))));
    let widths: [usize; N] = std::array::from_fn(|column| {
        all_rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    let mut table = String::new();
    for row in &all_rows {
        let cells: Vec<_> =
            row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        table.push_str(cells.join("   ").trim_end());
        table.push('\n');
    }
    table
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_aligns_columns_and_keeps_each_row_on_one_line() {
        let rows = [["é", "a\nb"], ["longer", ""]].map(|row| row.map(str::to_owned));
        assert_eq!(render_table(["NAME", "NOTE"], rows), "NAME     NOTE\né        a b\nlonger\n");
    }
}
