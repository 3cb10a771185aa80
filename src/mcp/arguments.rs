//! Reading a tool's arguments as models and hosts really send them.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::misnamed;
use super::tools::{Parameter, ParameterKind, Tool};
use crate::domain::text::one_line;
use crate::domain::{Failure, Remedy};
use crate::session::MAX_BATCH;

/// A tool's known arguments, each of its declared type.
#[derive(Debug, Clone, Default)]
pub struct Arguments {
    known: Map<String, Value>,
    /// The names of the others that were sent.
    pub unknown: Vec<String>,
}

impl Arguments {
    /// `null` and `""` mean unset.
    pub fn of(tool: Tool, mut given: Map<String, Value>) -> Result<Self, Failure> {
        let unknown = misnamed::unknown(tool, &given)?;
        let mut known = Map::new();
        for parameter in tool.parameters() {
            match given.remove(parameter.name).filter(misnamed::is_set) {
                Some(value) => drop(known.insert(parameter.name.to_owned(), conform(parameter, value)?)),
                None if tool.required().contains(&parameter.name) => {
                    return Err(Failure::invalid(
                        format!("`{}` is missing.", parameter.name),
                        format!("{tool} needs it."),
                    ));
                }
                None => {}
            }
        }
        Ok(Self { known, unknown })
    }

    /// These, with `shared` filling what they leave unset. Its `files` come before their own.
    pub fn over(mut self, shared: &Self) -> Self {
        for (name, value) in &shared.known {
            match (self.known.get_mut(name), value) {
                (Some(Value::Array(own)), Value::Array(shared)) if name == "files" => {
                    own.retain(|reference| !shared.contains(reference));
                    own.splice(..0, shared.iter().cloned());
                }
                (Some(_), _) => {}
                (None, _) => drop(self.known.insert(name.clone(), value.clone())),
            }
        }
        self
    }

    pub fn tasks(&self) -> impl Iterator<Item = &Map<String, Value>> {
        self.known.get("tasks").and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_object)
    }

    /// Equal for two calls that ask for the same.
    pub fn fingerprint(&self) -> blake3::Hash {
        blake3::hash(json!(self.known).to_string().as_bytes())
    }

    /// Takes one argument out.
    pub fn take<T: DeserializeOwned + Default>(&mut self, name: &str) -> Result<T, Failure> {
        self.known.remove(name).map_or_else(|| Ok(T::default()), parse)
    }

    pub fn into<T: DeserializeOwned>(self) -> Result<T, Failure> {
        parse(Value::Object(self.known))
    }
}

fn parse<T: DeserializeOwned>(value: Value) -> Result<T, Failure> {
    serde_json::from_value(value)
        .map_err(|error| Failure::invalid(error.to_string(), Remedy::CorrectAndRetry))
}

fn conform(parameter: Parameter, given: Value) -> Result<Value, Failure> {
    // Models often send a number, a flag, a list or an object as its JSON text.
    let value = match (&given, parameter.kind) {
        (_, ParameterKind::Json) => given.clone(),
        (_, ParameterKind::Text) if given.is_string() => return Ok(given),
        (Value::String(text), ParameterKind::Texts) => {
            serde_json::from_str(text).ok().filter(Value::is_array).unwrap_or(json!([text]))
        }
        (Value::String(text), ParameterKind::Choice(_)) => text.trim().to_ascii_lowercase().into(),
        (Value::String(text), _) => serde_json::from_str(text).unwrap_or_default(),
        _ => given.clone(),
    };
    let (conformed, wanted) = match parameter.kind {
        ParameterKind::Text => (value.is_number().then(|| value.to_string().into()), "a string".to_owned()),
        ParameterKind::Number => {
            let whole = value.as_f64().filter(|number| *number >= 0.0 && number.fract() == 0.0);
            (whole.map(|number| (number as u64).into()), "a whole number, 0 or more".to_owned())
        }
        ParameterKind::Amount => (Some(value).filter(Value::is_number), "a number".to_owned()),
        ParameterKind::Flag => (Some(value).filter(Value::is_boolean), "true or false".to_owned()),
        ParameterKind::Texts => {
            let texts = value.as_array().filter(|items| items.iter().all(Value::is_string));
            (
                texts.map(|texts| texts.iter().filter(|text| *text != "").cloned().collect()),
                "a list of strings".to_owned(),
            )
        }
        ParameterKind::Choice(words) => (
            Some(value).filter(|value| words.iter().any(|word| value == word)),
            format!("one of: {}", words.join(", ")),
        ),
        ParameterKind::Json => return Ok(value),
        ParameterKind::Object => (Some(value).filter(Value::is_object), "an object".to_owned()),
        ParameterKind::Tasks => (Some(value).filter(Value::is_array), "a list of tasks".to_owned()),
    };
    conformed.ok_or_else(|| {
        Failure::invalid(
            format!("`{}` is {}.", parameter.name, one_line(&given.to_string(), 80)),
            format!("It must be {wanted}."),
        )
    })
}

pub fn check_count(name: &str, count: usize) -> Result<(), Failure> {
    if (1..=MAX_BATCH).contains(&count) {
        return Ok(());
    }
    Err(Failure::invalid(
        format!("`{name}` has {count} entries."),
        format!("Give 1 to {MAX_BATCH} in one call."),
    ))
}
