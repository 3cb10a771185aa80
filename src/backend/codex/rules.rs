//! The user's and the project's rules. codex runs what they allow without asking us, and nothing turns them off.

use std::path::PathBuf;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;
use wildmatch::WildMatch;

use super::settings_folders;
use crate::backend::survey::{parse_json, read};
use crate::backend::{Launch, Turn, items_at};
use crate::domain::text::quoted;
use crate::domain::{Event, Failure, ToolKind};

/// Refuses a launch in which such a rule would let a denied command through.
pub fn check(launch: &Launch, turn: &dyn Turn) -> Result<(), Failure> {
    if let Some((file, _)) = forbidden(launch).find(|(_, pattern)| pattern.is_null()) {
        let text = format!(
            "A rule in {} forbids a pattern that is computed, so it holds only where codex trusts the folder. \
             Write its words out, or add them to deny_commands.",
            file.display()
        );
        turn.emit(Event::Note { text });
    }
    let is_narrowed = !launch.tools.allows(ToolKind::Shell) || launch.tools.only_commands.is_some();
    // In our sandbox the wrapper brings every command to us.
    if launch.confinement.is_some() || (!is_narrowed && !launch.must_see_commands()) {
        return Ok(());
    }
    for file in settings_folders(launch).flat_map(files_in) {
        let (patterns, file) = (allowed(&read(&file).unwrap_or_default()), file.display());
        let mut denials = turn.rules().denied_prefixes().into_iter();
        if let Some(denied) = denials.find(|denied| patterns.iter().any(|pattern| overlaps(pattern, denied)))
        {
            return Err(Failure::invalid(
                format!("codex cannot be kept from `{denied}`, because a rule in {file} allows it."),
                "Remove that rule, or use another `backend`.",
            ));
        }
        if is_narrowed && !patterns.is_empty() {
            let text =
                format!("codex may run the commands that {file} allows, whatever the agent's tool list.");
            turn.emit(Event::Note { text });
        }
    }
    Ok(())
}

/// What the rules in the user's own folder allow. A project's count only if codex trusts it, and are left to codex.
pub fn allowed_commands(launch: &Launch) -> Vec<String> {
    let files = settings_folders(launch).take(1).flat_map(files_in);
    files.flat_map(|file| allowed(&read(&file).unwrap_or_default())).flat_map(spellings).collect()
}

/// What the project's rules forbid. codex reads those only in a folder that it trusts, and no worktree is one.
pub fn denied_commands(launch: &Launch) -> Vec<String> {
    forbidden(launch)
        .filter(|(_, pattern)| !pattern.is_null())
        .flat_map(|(_, pattern)| spellings(pattern))
        .collect()
}

/// Each pattern that the project forbids, with its file.
fn forbidden(launch: &Launch) -> impl Iterator<Item = (PathBuf, Value)> {
    let files = launch.project_folders().into_iter().flat_map(|folder| files_in(folder.join(".codex")));
    files.flat_map(|file| {
        let patterns = patterns(&read(&file).unwrap_or_default(), |decision| decision == "forbidden");
        patterns.into_iter().map(move |pattern| (file.clone(), pattern))
    })
}

fn spellings(pattern: Value) -> Vec<String> {
    items_at(&pattern, "").iter().fold(vec![String::new()], |starts, place| {
        let longer = |start: &String| {
            choices(place).map(|word| format!("{start} {}", quoted(word))).collect::<Vec<_>>()
        };
        starts.iter().flat_map(longer).collect()
    })
}

fn files_in(folder: PathBuf) -> impl Iterator<Item = PathBuf> {
    let entries = folder.join("rules").read_dir().into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).filter(|path| path.extension().is_some_and(|end| end == "rules"))
}

/// Each place of a pattern is a word or a choice of words.
fn choices(place: &Value) -> impl Iterator<Item = &str> {
    place.as_array().map_or(std::slice::from_ref(place), Vec::as_slice).iter().filter_map(Value::as_str)
}

fn allowed(source: &str) -> Vec<Value> {
    patterns(source, |decision| !matches!(decision, "prompt" | "forbidden"))
}

/// The pattern of each rule with such a decision. One that is computed is `Null`, and may match anything.
fn patterns(source: &str, is_wanted: fn(&str) -> bool) -> Vec<Value> {
    static REGEXES: LazyLock<[Regex; 3]> = LazyLock::new(|| {
        let decision = r#"decision\s*=\s*["'](\w+)"#;
        let pattern = r"pattern\s*=\s*(\[(?:[^\[\]]|\[[^\]]*\])*\])";
        // A string is matched as a whole and kept, so that a `#` in it starts no comment.
        let comment = r#"("[^"\n]*"|'[^'\n]*')|#.*"#;
        [decision, pattern, comment].map(|regex| Regex::new(regex).expect("it is valid"))
    });
    let [decision, pattern, comment] = &*REGEXES;
    let is_wanted = |rule: &&str| {
        is_wanted(decision.captures(rule).and_then(|it| it.get(1)).map_or("allow", |it| it.as_str()))
    };
    let code = comment.replace_all(source, "$1");
    let rules = code.split("prefix_rule(").skip(1).filter(is_wanted);
    rules.map(|rule| pattern.captures(rule).map_or(Value::Null, |found| parse_json(&found[1]))).collect()
}

/// Whether one command can start with both.
fn overlaps(pattern: &Value, denied: &str) -> bool {
    let mut places = items_at(pattern, "").iter().zip(denied.split_whitespace());
    places.all(|(place, word)| choices(place).any(|choice| WildMatch::new(word).matches(choice)))
}
