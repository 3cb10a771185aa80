//! The user's and the project's rules. codex runs what they allow without asking us, and nothing turns them off.

use std::path::PathBuf;
use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;

use super::settings;
use crate::backend::fingerprint::{parse_json, read};
use crate::backend::{Launch, TurnHandle, project};
use crate::domain::text::command_line;
use crate::domain::{Event, Failure, Reason, ToolKind};

/// The first words of the commands that a rule covers.
enum RulePattern {
    Written(Vec<WordPattern>),
    /// The rule works it out, so it may match anything.
    Computed,
}

/// What one word of a command must be.
#[derive(Deserialize)]
#[serde(untagged)]
enum WordPattern {
    Word(String),
    Choice(Vec<String>),
}

impl RulePattern {
    /// Each way in which a command that it covers can start. `None` if that is not known.
    fn prefixes(&self) -> Option<Vec<Vec<String>>> {
        let Self::Written(places) = self else { return None };
        let mut prefixes = vec![Vec::new()];
        for place in places {
            let words = match place {
                WordPattern::Word(word) => std::slice::from_ref(word),
                WordPattern::Choice(words) => words,
            };
            let longer = |prefix: Vec<String>| {
                words.iter().map(move |word| [prefix.clone(), vec![word.clone()]].concat())
            };
            prefixes = prefixes.into_iter().flat_map(longer).collect();
        }
        Some(prefixes)
    }

    fn commands(&self) -> Vec<String> {
        self.prefixes().unwrap_or_default().iter().map(command_line).collect()
    }
}

/// Refuses a launch in which such a rule would let a denied command through.
pub fn check(launch: &Launch, turn: &dyn TurnHandle) -> Result<(), Failure> {
    if let Some((file, _)) = forbidden(launch).find(|(_, pattern)| matches!(pattern, RulePattern::Computed)) {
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
    for file in settings::folders(launch).flat_map(files_in) {
        let patterns = allowed(&read(&file).unwrap_or_default());
        let file = file.display();
        // A computed pattern counts as the empty prefix, which every command has.
        let mut prefixes = patterns.iter().flat_map(|pattern| pattern.prefixes().unwrap_or(vec![Vec::new()]));
        if let Some(denied) = prefixes.find_map(|prefix| turn.rules().denial_evaded_by(&prefix)) {
            let cause = format!("codex cannot be kept from `{denied}`, because a rule in {file} allows it.");
            return Err(Failure::new(Reason::InvalidRequest, cause)
                .and("Remove that rule, or use another `backend`."));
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
    let patterns =
        files_in(settings::home(launch)).flat_map(|file| allowed(&read(&file).unwrap_or_default()));
    patterns.flat_map(|pattern| pattern.commands()).collect()
}

/// What the project's rules forbid. codex reads those only in a folder that it trusts, and no worktree is one.
pub fn denied_commands(launch: &Launch) -> Vec<String> {
    forbidden(launch).flat_map(|(_, pattern)| pattern.commands()).collect()
}

/// Each pattern that the project forbids, with its file.
fn forbidden(launch: &Launch) -> impl Iterator<Item = (PathBuf, RulePattern)> {
    let files = project::folders(launch).into_iter().flat_map(|folder| files_in(folder.join(".codex")));
    files.flat_map(|file| {
        let patterns = patterns(&read(&file).unwrap_or_default(), |decision| decision == "forbidden");
        patterns.into_iter().map(move |pattern| (file.clone(), pattern))
    })
}

fn files_in(folder: PathBuf) -> impl Iterator<Item = PathBuf> {
    let entries = folder.join("rules").read_dir().into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).filter(|path| path.extension().is_some_and(|end| end == "rules"))
}

fn allowed(source: &str) -> Vec<RulePattern> {
    patterns(source, |decision| !matches!(decision, "prompt" | "forbidden"))
}

/// The pattern of each rule with such a decision.
fn patterns(source: &str, is_wanted: fn(&str) -> bool) -> Vec<RulePattern> {
    static REGEXES: LazyLock<[Regex; 3]> = LazyLock::new(|| {
        let decision = r#"decision\s*=\s*["'](\w+)"#;
        let pattern = r"pattern\s*=\s*(\[(?:[^\[\]]|\[[^\]]*\])*\])";
        // A string is matched as a whole and kept, so that a `#` in it starts no comment.
        let comment = r#"("[^"\n]*"|'[^'\n]*')|#.*"#;
        [decision, pattern, comment].map(|regex| Regex::new(regex).expect("it is valid"))
    });
    let [decision, pattern, comment] = &*REGEXES;
    let code = comment.replace_all(source, "$1");
    let mut patterns = Vec::new();
    for rule in code.split("prefix_rule(").skip(1) {
        let stated = decision.captures(rule).and_then(|found| found.get(1));
        if !is_wanted(stated.map_or("allow", |word| word.as_str())) {
            continue;
        }
        let words =
            pattern.captures(rule).and_then(|found| serde_json::from_value(parse_json(&found[1])).ok());
        patterns.push(words.map_or(RulePattern::Computed, RulePattern::Written));
    }
    patterns
}
