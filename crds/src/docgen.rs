//! Generates `docs/reference.md` from the schemas that `kubectl explain` shows.

use serde_json::Value;

use crate::kind::Kind;
use crate::schema::get_schema;

const INTRODUCTION: &str = "# Reference\n\n\
    This page lists every field of the three resource kinds at `apiVersion: sluice.dev/v1alpha1`. \
    `kubectl explain` shows\nthe same text. `make generate` writes this page from the Rust types.\n";
const TABLE_HEADER: &str = "| Field | Type | Default | Description |\n|---|---|---|---|\n";
/// The fields whose type is used in several kinds, each with the heading of that type's section.
const SHARED_TYPE_HEADINGS: [(&str, &str); 4] =
    [("matches", "Match"), ("except", "Match"), ("key", "Key part"), ("identity", "Identity")];
/// The fields whose types Kubernetes defines and documents.
const KUBERNETES_FIELDS: [&str; 2] = ["selector", "conditions"];

/// A type that is documented once, in a section of its own.
struct SharedType {
    heading: &'static str,
    schema: &'static Value,
}

/// Accumulates the page, and the shared types that its rows link to.
struct ReferenceWriter {
    page: String,
    shared_types: Vec<SharedType>,
}

/// Renders `docs/reference.md`. `make generate` writes it, and a test checks that it is current.
pub fn render_reference() -> String {
    let mut writer = ReferenceWriter { page: INTRODUCTION.to_owned(), shared_types: Vec::new() };
    for kind in Kind::ALL {
        let schema = get_schema(kind);
        let description = format_description(schema);
        writer.page.extend([format!("\n## {kind}\n\n{description}\n\n{TABLE_HEADER}")]);
        writer.write_rows("spec.", &schema["properties"]["spec"]);
        writer.write_rows("status.", &schema["properties"]["status"]);
    }
    for SharedType { heading, schema } in std::mem::take(&mut writer.shared_types) {
        writer.page.extend([format!("\n## {heading}\n\n{TABLE_HEADER}")]);
        writer.write_rows("", schema);
    }
    writer.page
}

impl ReferenceWriter {
    /// Writes a row for each field of `object`, followed by the rows of its nested fields.
    fn write_rows(&mut self, prefix: &str, object: &'static Value) {
        for (name, field) in object["properties"].as_object().into_iter().flatten() {
            let item = field.get("items").unwrap_or(field);
            let list_suffix = if field.get("items").is_some() { "[]" } else { "" };
            let path = format!("{prefix}{name}{list_suffix}");
            let heading = find_shared_heading(name, item);
            let type_name = heading.map_or_else(|| format_type(item), format_link);
            let default = if prefix.starts_with("status.") {
                String::new()
            } else {
                format_default(object, name)
            };
            let description = format_description(field);
            self.page.extend([format!("| `{path}` | {type_name} | {default} | {description} |\n")]);

            if let Some(heading) = heading {
                if self.shared_types.iter().all(|shared_type| shared_type.heading != heading) {
                    self.shared_types.push(SharedType { heading, schema: item });
                }
            } else if !KUBERNETES_FIELDS.contains(&name.as_str()) {
                self.write_rows(&format!("{path}."), item);
            }
        }
    }
}

fn find_shared_heading(field_name: &str, schema: &Value) -> Option<&'static str> {
    if schema["type"] != "object" {
        return None;
    }
    SHARED_TYPE_HEADINGS.iter().find(|(name, _)| *name == field_name).map(|(_, heading)| *heading)
}

fn format_link(heading: &str) -> String {
    format!("[{heading}](#{})", heading.to_lowercase().replace(' ', "-"))
}

fn format_type(schema: &Value) -> String {
    if let Some(variants) = schema["enum"].as_array() {
        let names = variants.iter().filter_map(Value::as_str);
        return names.map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ");
    }
    if schema["x-kubernetes-int-or-string"] == true {
        return "integer or string".to_owned();
    }
    schema["type"].as_str().unwrap_or("any").to_owned()
}

fn format_default(object: &Value, field_name: &str) -> String {
    let required_names = object["required"].as_array().map_or_default(Vec::as_slice);
    if required_names.iter().any(|name| name == field_name) {
        return "required".to_owned();
    }
    match &object["properties"][field_name]["default"] {
        Value::Null | Value::Object(_) => String::new(),
        Value::String(text) => format!("`{text}`"),
        value => format!("`{value}`"),
    }
}

/// Returns the description of `schema`, escaped for a Markdown table cell.
fn format_description(schema: &Value) -> String {
    schema["description"].as_str().unwrap_or_default().replace('|', "\\|").replace('*', "\\*")
}
