//! Arguments that a tool does not have. None is dropped in silence.
//!
//! A caller that sends `read_only: true` believes that the turn cannot write. So a name that plainly means
//! one of ours is refused, with the right one. Any other is named in a note.

use serde_json::{Map, Value};

use super::tools::{Parameter, Tool};
use crate::domain::Failure;
use crate::domain::text::one_line;

/// sub-agents-mcp's callers send the first, and gemini adds the second.
const IGNORED: [&str; 2] = ["extra_args", "wait_for_previous"];
const MAX_NAMED: usize = 5;

/// The names in `given` that `tool` does not have, and that mean none of its parameters.
pub fn unknown(tool: Tool, given: &Map<String, Value>) -> Result<Vec<String>, Failure> {
    let own = tool.parameters();
    let is_unknown =
        |name: &str| own.iter().all(|parameter| parameter.name != name) && !IGNORED.contains(&name);
    let names = given.iter().filter(|(name, value)| is_unknown(name) && is_set(value));
    let names: Vec<_> = names.map(|(name, _)| one_line(name, 40)).collect();
    match names.iter().find_map(|name| Some((name, meant_by(name, &own)?))) {
        Some((name, meant)) => Err(Failure::invalid(
            format!("{tool} has no `{name}`, so nothing was done."),
            format!("Use `{meant}`, and call it again."),
        )),
        // It may have been meant to limit what is overwritten, and a note would come too late.
        None if matches!(tool, Tool::UndoChanges | Tool::ApplyChanges) && !names.is_empty() => {
            let own: Vec<_> = own.iter().map(|parameter| parameter.name).collect();
            Err(Failure::invalid(
                format!("{tool} has no `{}`, so nothing was done.", names[0]),
                format!("It takes {}.", own.join(", ")),
            ))
        }
        None => Ok(names),
    }
}

pub fn is_set(value: &Value) -> bool {
    !value.is_null() && value.as_str().is_none_or(|text| !text.trim().is_empty())
}

/// A sentence on these unknown names, if there are any.
pub fn note(tool: Tool, names: &[String]) -> Option<String> {
    let mut names: Vec<_> = names.iter().map(|name| format!("`{name}`")).collect();
    names.sort();
    names.dedup();
    names.truncate(MAX_NAMED);
    (!names.is_empty()).then(|| format!("{tool} has no {}, so that had no effect.", names.join(" or ")))
}

fn meant_by(name: &str, own: &[Parameter]) -> Option<&'static str> {
    let plain = |name: &str| name.replace(['_', '-', ' '], "").to_lowercase();
    let name = plain(name);
    let distance = |parameter: &Parameter| strsim::osa_distance(&name, &plain(parameter.name));
    // `timeout` is a word for both `timeout_ms` and `wait_ms`.
    let by_synonym = own
        .iter()
        .filter(|parameter| parameter.synonyms.contains(&name.as_str()))
        .min_by_key(|it| distance(it));
    let most_typos = if name.len() < 8 { 1 } else { 2 };
    by_synonym
        .or_else(|| own.iter().find(|parameter| distance(parameter) <= most_typos))
        .map(|parameter| parameter.name)
}
