//! The arguments that a workflow declares, and checking what a caller gives against them.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::domain::Failure;
use crate::domain::text::one_line;

#[derive(Debug, Clone)]
pub struct DeclaredArguments(Vec<DeclaredArgument>);

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DeclaredArgument {
    #[serde(skip)]
    pub name: String,
    pub description: String,
    #[serde(rename = "type")]
    kind: Option<ArgumentType>,
    default: Option<Value>,
    required: Option<bool>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
enum ArgumentType {
    String,
    Integer,
    Number,
    Boolean,
    #[serde(alias = "list")]
    Array,
    Object,
}

/// What a caller has given.
#[derive(Debug, Clone, Default)]
pub enum GivenArguments {
    #[default]
    Nothing,
    Json(Value),
    /// The names and texts of `--arg`.
    Typed(Vec<(String, String)>),
}

impl DeclaredArguments {
    /// A list of names, or a table in which each has a type, a description, or a table of its own.
    pub(super) fn declared_as(declared: Value) -> Result<Self, Failure> {
        let bad = |cause: String| {
            Failure::invalid(
                format!("In its header, args is wrong: {cause}."),
                "Write each as `NAME: {type: string, description: …}`.",
            )
        };
        let entries: Vec<(String, Value)> = match declared {
            Value::Object(table) => table.into_iter().collect(),
            names => Vec::<String>::deserialize(names)
                .map_err(|error| bad(error.to_string()))?
                .into_iter()
                .map(|name| (name, Value::Null))
                .collect(),
        };
        let read = |(name, declaration): (String, Value)| {
            let parameter = match (ArgumentType::deserialize(&declaration), declaration) {
                (Ok(kind), _) => DeclaredArgument { kind: Some(kind), ..DeclaredArgument::default() },
                (_, Value::String(description)) => {
                    DeclaredArgument { description, ..DeclaredArgument::default() }
                }
                (_, Value::Null) => DeclaredArgument::default(),
                (_, table) => {
                    DeclaredArgument::deserialize(table).map_err(|error| bad(format!("{name}: {error}")))?
                }
            };
            Ok(DeclaredArgument { name, ..parameter })
        };
        entries.into_iter().map(read).collect::<Result<_, _>>().map(Self)
    }

    pub fn all(&self) -> &[DeclaredArgument] {
        &self.0
    }

    /// Returns the arguments with their defaults filled in, each of its declared type.
    fn check(&self, given: Value) -> Result<Value, Failure> {
        let usage = || {
            self.0.iter().map(|it| format!("{} ({})", it.name, it.summary())).collect::<Vec<_>>().join("; ")
        };
        let refuse = |cause: String| {
            Failure::invalid(
                cause,
                if self.0.is_empty() {
                    "It takes none.".to_owned()
                } else {
                    format!("It takes: {}.", usage())
                },
            )
        };
        let Value::Object(mut given) = given else { return Err(refuse("`args` is no object.".to_owned())) };
        if let Some(unknown) = given.keys().find(|name| self.0.iter().all(|it| it.name != **name)) {
            return Err(refuse(format!("The workflow has no argument '{}'.", one_line(unknown, 60))));
        }
        let mut checked = Map::new();
        for parameter in &self.0 {
            let name = &parameter.name;
            let kind = parameter.kind();
            let value = given.remove(name).filter(|value| !value.is_null() && value != "");
            match value.or(parameter.default.clone()) {
                Some(value) => {
                    let wrong = || {
                        refuse(format!(
                            "The argument '{name}' is {}, which is no {kind}.",
                            one_line(&value.to_string(), 60)
                        ))
                    };
                    checked.insert(name.clone(), kind.conform(&value).ok_or_else(wrong)?);
                }
                None if parameter.is_required() => {
                    return Err(refuse(format!("The argument '{name}' is missing.")));
                }
                None => {}
            }
        }
        Ok(checked.into())
    }
}

impl DeclaredArgument {
    pub fn is_required(&self) -> bool {
        self.required.unwrap_or(self.default.is_none())
    }

    pub fn summary(&self) -> String {
        let kind = (self.kind() != ArgumentType::String).then(|| self.kind().to_string());
        let need = match &self.default {
            Some(default) => Some(format!("default {default}")),
            None => Some(if self.is_required() { "required" } else { "optional" }.to_owned()),
        };
        let description =
            Some(one_line(self.description.trim_end_matches('.'), 120)).filter(|text| !text.is_empty());
        [description, kind, need].into_iter().flatten().collect::<Vec<_>>().join(", ")
    }

    fn kind(&self) -> ArgumentType {
        self.kind.unwrap_or(match &self.default {
            Some(Value::Bool(_)) => ArgumentType::Boolean,
            Some(Value::Number(_)) => ArgumentType::Number,
            Some(Value::Array(_)) => ArgumentType::Array,
            Some(Value::Object(_)) => ArgumentType::Object,
            _ => ArgumentType::String,
        })
    }
}

impl ArgumentType {
    /// A terminal has only text to give, and a model often sends JSON as text. A list may have an item on each line.
    fn conform(self, value: &Value) -> Option<Value> {
        let fits = |value: &Value| match self {
            Self::String => value.is_string(),
            Self::Integer => value.is_i64(),
            Self::Number => value.is_number(),
            Self::Boolean => value.is_boolean(),
            Self::Array => value.is_array(),
            Self::Object => value.is_object(),
        };
        if fits(value) {
            return Some(value.clone());
        }
        let text = value.as_str()?;
        let by_lines = || text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        let is_meant_as_json = text
            .trim_start()
            .strip_prefix('[')
            .is_some_and(|rest| rest.trim_start().starts_with(['"', '\'', '{']));
        let may_be_lines = self == Self::Array && !is_meant_as_json;
        serde_json::from_str(text).ok().filter(fits).or_else(|| may_be_lines.then(by_lines))
    }
}

impl GivenArguments {
    /// The script's `args`. `earlier` are those of the run that is being resumed, which stand unless they are given anew.
    pub(super) fn resolve(
        self,
        parameters: Option<&DeclaredArguments>,
        earlier: Option<Value>,
    ) -> Result<Option<Value>, Failure> {
        let given = match self {
            Self::Nothing => None,
            Self::Json(Value::String(text)) => Some(structure_in(&text).unwrap_or(Value::String(text))),
            Self::Json(value) => Some(value),
            Self::Typed(pairs) => Some(from_pairs(pairs, parameters.is_some())),
        };
        let args = match (earlier, given) {
            (Some(Value::Object(mut earlier)), given @ (None | Some(Value::Object(_)))) => {
                earlier.retain(|name, _| {
                    parameters.is_none_or(|declared| declared.0.iter().any(|it| it.name == *name))
                });
                earlier.extend(given.and_then(|given| given.as_object().cloned()).unwrap_or_default());
                Some(earlier.into())
            }
            (earlier, given) => given.or(earlier),
        };
        match parameters {
            Some(parameters) => parameters.check(args.unwrap_or(Map::new().into())).map(Some),
            None => Ok(args),
        }
    }
}

fn structure_in(text: &str) -> Option<Value> {
    serde_json::from_str(text).ok().filter(|value: &Value| value.is_object() || value.is_array())
}

/// A name that is given twice has a list. With no declaration to go by, a text that is JSON stands for its value.
fn from_pairs(pairs: Vec<(String, String)>, is_declared: bool) -> Value {
    let mut args = Map::new();
    let mut repeated = HashSet::new();
    for (name, text) in pairs {
        let value = if is_declared { text.into() } else { value_of(text) };
        match args.get_mut(&name) {
            None => drop(args.insert(name, value)),
            Some(Value::Array(list)) if repeated.contains(&name) => list.push(value),
            Some(first) => {
                *first = Value::Array(vec![first.take(), value]);
                repeated.insert(name);
            }
        }
    }
    args.into()
}

/// A number, a flag or a quoted text counts as JSON only if it is written as JSON would write it, so `1.10` stays a text.
fn value_of(text: String) -> Value {
    match serde_json::from_str::<Value>(&text) {
        Ok(value) if value.is_object() || value.is_array() || *value.to_string() == *text => value,
        _ => text.into(),
    }
}
