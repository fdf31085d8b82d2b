//! Locates and reads files of the repository.

use std::path::{Path, PathBuf};

/// Resolves `relative_path` against the root of the repository.
pub fn get_repository_path(relative_path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(relative_path)
}

/// Reads every fenced code block in `language` from the Markdown file `page`, in order.
pub fn read_code_blocks(page: &str, language: &str) -> Vec<String> {
    let markdown = std::fs::read_to_string(get_repository_path(page)).unwrap();
    let extract_block = |remainder: &str| remainder.split("```").next().map(str::to_owned);
    markdown.split(&format!("```{language}\n")).skip(1).filter_map(extract_block).collect()
}
