//! What the suites, the benchmarks and the tour share: a sealed home, an MCP client, a scripted
//! model, and gates through which a test waits on events.

// Each of them uses a different part.
#![allow(dead_code, unused_imports)]

pub mod builtin;
pub mod calls;
pub mod client;
pub mod engines;
pub mod gate;
pub mod model;
pub mod registry;
pub mod roles;
pub mod sandbox;
#[cfg(unix)]
pub mod screen;
pub mod script;
pub mod toolchains;
pub mod trees;
pub mod wires;

use std::time::Duration;

pub use client::{Client, Reply};
pub use gate::Gate;
pub use model::Model;
pub use registry::Registry;
pub use sandbox::Sandbox;
pub use script::script;
pub use serde_json::{Value, json};

/// Only a safety net, so that a test that would hang fails instead.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Asserts that `actual` has each of `expected`'s fields, at any depth. `null` means "absent".
#[track_caller]
pub fn assert_has(actual: &Value, expected: Value) {
    fn has(actual: &Value, expected: &Value) -> bool {
        match (actual, expected) {
            (Value::Object(_), Value::Object(fields)) => {
                fields.iter().all(|(name, field)| has(&actual[name], field))
            }
            (Value::Array(items), Value::Array(wanted)) => {
                items.len() == wanted.len()
                    && items.iter().zip(wanted).all(|(item, wanted)| has(item, wanted))
            }
            _ => actual == expected,
        }
    }
    assert!(has(actual, &expected), "expected {expected}\n     got {:.4000}", actual.to_string());
}

/// Asserts that a string, or the JSON of any other value, holds `part`.
#[track_caller]
pub fn assert_says(actual: &Value, part: &str) {
    let text = actual.as_str().map_or_else(|| actual.to_string(), str::to_owned);
    assert!(text.contains(part), "expected {part:?} in {text:.4000}");
}

#[track_caller]
pub fn assert_holds(text: &str, part: &str) {
    assert_says(&json!(text), part);
}
