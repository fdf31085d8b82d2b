//! Data that was recorded from a released version, which every later version must read.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::get_repository_path;

/// Reads the text of the file `name` in `tests/fixtures/e21fd9d`.
pub fn read_text(name: &str) -> String {
    std::fs::read_to_string(get_repository_path("tests/fixtures/e21fd9d").join(name)).unwrap()
}

/// Parses the JSON of the file `name` in `tests/fixtures/e21fd9d`.
pub fn read_json(name: &str) -> Value {
    serde_json::from_str(&read_text(name)).unwrap()
}

/// Asserts that `actual` has every value of `recorded`. Objects in `actual` may have more fields.
#[track_caller]
pub fn assert_superset(actual: &Value, recorded: &Value, path: &str) {
    match (actual, recorded) {
        (Value::Object(_), Value::Object(fields)) => {
            for (name, field) in fields {
                assert_superset(&actual[name], field, &format!("{path}.{name}"));
            }
        }
        (Value::Array(actual), Value::Array(recorded)) if actual.len() == recorded.len() => {
            for (index, (actual, recorded)) in actual.iter().zip(recorded).enumerate() {
                assert_superset(actual, recorded, &format!("{path}[{index}]"));
            }
        }
        // The API server writes 10.0 as 10.
        (Value::Number(float), Value::Number(number)) if float.is_f64() => {
            assert_eq!(float.as_f64(), number.as_f64(), "{path}");
        }
        _ => assert_eq!(actual, recorded, "{path}"),
    }
}

/// Asserts that decoding `recorded` as `T` and encoding it again loses and renames no field.
#[track_caller]
pub fn assert_round_trip<T: Serialize + DeserializeOwned>(recorded: &Value, path: &str) {
    let decoded = T::deserialize(recorded).unwrap_or_else(|error| panic!("{path}: {error}"));
    assert_superset(&serde_json::to_value(decoded).unwrap(), recorded, path);
}

/// Asserts that the metrics `page` has every series that `program` exported, with the same labels.
#[track_caller]
pub fn assert_has_metrics(page: &str, program: &str) {
    let format_series = |line: &str| {
        let (name, remainder) = line.split_once(['{', ' '])?;
        let pairs = remainder.split_once('}').map_or_default(|(pairs, _)| pairs);
        let mut labels: Vec<_> =
            pairs.split(',').filter_map(|pair| Some(pair.split_once('=')?.0)).collect();
        labels.sort_unstable();
        Some(format!("{name}{{{}}}", labels.join(",")))
    };
    let actual: Vec<_> = page.lines().filter_map(format_series).collect();
    let recorded: Vec<String> =
        serde_json::from_value(read_json("metrics.json")[program].take()).unwrap();
    let missing: Vec<_> = recorded.iter().filter(|series| !actual.contains(series)).collect();
    assert!(missing.is_empty(), "{program} does not export {missing:?}");
}
