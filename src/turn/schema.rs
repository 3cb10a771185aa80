//! Holding an answer to the caller's `output_schema`.

use jsonschema::Validator;
use serde_json::Value;

use crate::domain::text::{json_in, one_line};
use crate::domain::{Failure, Remedy};

/// A schema cannot fetch another: remote references are an error.
pub fn compile(schema: &Value) -> Result<Validator, Failure> {
    jsonschema::validator_for(schema).map_err(|error| {
        let cause = one_line(&error.to_string(), 300);
        Failure::invalid(
            format!("output_schema is not a valid JSON Schema: {cause}."),
            Remedy::CorrectOrLeaveOut,
        )
    })
}

/// The last JSON value of the answer that fits, or what is wrong with the likeliest.
pub fn extract(validator: &Validator, answer: &str) -> Result<Value, String> {
    let candidates = json_in(answer);
    if let Some(valid) = candidates.iter().rfind(|value| validator.is_valid(value)) {
        return Ok(valid.clone());
    }
    let largest = candidates.iter().max_by_key(|value| value.to_string().len()).ok_or("it holds no JSON")?;
    let faults = validator
        .iter_errors(largest)
        .take(5)
        .map(|error| one_line(&format!("at '{}': {error}", error.instance_path()), 300));
    Err(faults.collect::<Vec<_>>().join("; "))
}
