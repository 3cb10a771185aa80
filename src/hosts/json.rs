//! JSON as editors allow it: with comments and trailing commas.

use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstObject, CstObjectProp, CstRootNode};
use serde_json::Value;

use super::format::{FieldEdit, SettingsFormat};
use super::host::NAME;

/// What no host reads is a fault, to be reported and not written around.
const OPTIONS: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

pub struct Json;

impl SettingsFormat for Json {
    fn parse(&self, source: &str) -> Result<Value, String> {
        jsonc_parser::parse_to_serde_value(source, &OPTIONS)
            .map_err(|error| format!("line {}: {}", error.line_display(), error.kind()))
    }

    fn set(&self, source: &str, servers: &str, edits: &[FieldEdit]) -> Option<String> {
        let root = CstRootNode::parse(source, &OPTIONS).ok()?;
        let entry = table(table(root.object_value_or_set(), servers), NAME);
        for FieldEdit { keys, value } in edits {
            let (key, parents) = keys.split_last()?;
            let parent = parents.iter().copied().fold(entry.clone(), table);
            match fields_named(&parent, key).pop() {
                Some(field) => field.set_value(input(value)),
                None => drop(parent.append(key, input(value))),
            }
        }
        Some(root.to_string())
    }

    fn remove(&self, source: &str, servers: &str) -> Option<String> {
        let root = CstRootNode::parse(source, &OPTIONS).ok()?;
        fields_named(&table(root.object_value()?, servers), NAME).into_iter().for_each(CstObjectProp::remove);
        Some(root.to_string())
    }
}

/// The object under `key`, made if need be. Of two such keys, hosts read the last.
fn table(parent: CstObject, key: &str) -> CstObject {
    fields_named(&parent, key)
        .pop()
        .map_or_else(|| parent.object_value_or_set(key), |field| field.object_value_or_set())
}

fn fields_named(object: &CstObject, key: &str) -> Vec<CstObjectProp> {
    object.properties().into_iter().filter(|field| field.decoded_name().as_deref() == Some(key)).collect()
}

fn input(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(flag) => CstInputValue::Bool(*flag),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(input).collect()),
        Value::Object(fields) => {
            CstInputValue::Object(fields.iter().map(|(key, field)| (key.clone(), input(field))).collect())
        }
    }
}
