//! The answers of a dry run. They are shaped so that a script takes each of its paths, and then comes to an end.

use std::collections::HashSet;

use serde_json::{Map, Value, json};

use crate::session::TaskRequest;
use crate::workspace::ApplyReport;

const TEXT: &str = "(invented by a dry run)";
/// A schema may refer to itself.
const MAX_DEPTH: usize = 12;
const MAX_VALUES: u32 = 10_000;

#[derive(Default)]
pub struct Inventor {
    known_schemas: HashSet<String>,
}

struct Instance<'a> {
    root: &'a Value,
    /// In a list that may have any number.
    items: u64,
    values_left: u32,
}

impl Inventor {
    /// What `run()` would give. A schema's lists have an item at first and none afterwards, which ends a loop that goes on
    /// until nothing more is found.
    pub fn result(&mut self, request: &TaskRequest, session: &str, backend: &str) -> Value {
        let mut result = json!({
            "status": "success", "result": TEXT, "session_id": session, "backend": backend,
            "changes": [{"path": TEXT, "change": "modified", "added": 1, "removed": 0}],
        });
        if let Some(command) = &request.check {
            result["check"] = json!({"command": command, "passed": true});
        }
        if let Some(root) = &request.output_schema {
            let items = self.known_schemas.insert(root.to_string()).into();
            result["output"] = Instance { root, items, values_left: MAX_VALUES }.of(root, 0);
        }
        result
    }
}

impl Instance<'_> {
    fn of(&mut self, schema: &Value, depth: usize) -> Value {
        if depth > MAX_DEPTH || self.values_left == 0 {
            return Value::Null;
        }
        self.values_left -= 1;
        if let Some(fixed) = schema.get("const").or(schema["enum"].get(0)) {
            return fixed.clone();
        }
        let referred =
            schema["$ref"].as_str().and_then(|target| self.root.pointer(target.strip_prefix('#')?));
        if let Some(inner) =
            referred.or(["anyOf", "oneOf", "allOf"].iter().find_map(|key| schema[key].get(0)))
        {
            return self.of(inner, depth + 1);
        }
        match schema["type"].as_str().or(schema["type"][0].as_str()) {
            Some("string") => TEXT.into(),
            Some("integer" | "number") => schema.get("minimum").cloned().unwrap_or(1.into()),
            Some("boolean") => true.into(),
            Some("null") => Value::Null,
            Some("array") => {
                let count = schema["minItems"]
                    .as_u64()
                    .unwrap_or(0)
                    .clamp(self.items, self.values_left.max(1).into());
                (0..count).map(|_| self.of(&schema["items"], depth + 1)).collect()
            }
            _ => {
                let fields = schema["properties"].as_object().into_iter().flatten();
                fields
                    .map(|(name, field)| (name.clone(), self.of(field, depth + 1)))
                    .collect::<Map<_, _>>()
                    .into()
            }
        }
    }
}

pub fn applied() -> ApplyReport {
    ApplyReport { applied: vec![TEXT.to_owned()], ..ApplyReport::default() }
}
