//! The user's and the project's rules. codex runs what they allow without asking us, and nothing turns them off.

use std::path::PathBuf;
use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;

use super::settings;
use crate::backend::survey::{parse_json, read};
use crate::backend::{Launch, Turn, project};
use crate::domain::text::command_line;
use crate::domain::{Event, Failure, Reason, ToolKind};

/// The first words of the commands that a rule covers.
enum Pattern {
    Written(Vec<Place>),
    /// The rule works it out, so it may match anything.
    Computed,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Place {
    Word(String),
    Choice(Vec<String>),
}

impl Pattern {
    /// Each way in which a command that it covers can start. `None` if that is not known.
    fn prefixes(&self) -> Option<Vec<Vec<String>>> {
        let Self::Written(places) = self else { return None };
        let mut prefixes = vec![Vec::new()];
        for place in places {
            let words = match place {
                Place::Word(word) => std::slice::from_ref(word),
                Place::Choice(words) => words,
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
pub fn check(launch: &Launch, turn: &dyn Turn) -> Result<(), Failure> {
    if let Some((file, _)) = forbidden(launch).find(|(_, pattern)| matches!(pattern, Pattern::Computed)) {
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
        let (patterns, file) = (allowed(&read(&file).unwrap_or_default()), file.display());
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
fn forbidden(launch: &Launch) -> impl Iterator<Item = (PathBuf, Pattern)> {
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

fn allowed(source: &str) -> Vec<Pattern> {
    patterns(source, |decision| !matches!(decision, "prompt" | "forbidden"))
}

/// The pattern of each rule with such a decision.
fn patterns(source: &str, is_wanted: fn(&str) -> bool) -> Vec<Pattern> {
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
    let places = |rule| serde_json::from_value(parse_json(&pattern.captures(rule)?[1])).ok();
    rules.map(|rule| places(rule).map_or(Pattern::Computed, Pattern::Written)).collect()
}
