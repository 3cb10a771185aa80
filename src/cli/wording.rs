//! Rewording our messages for a person at a terminal.
//!
//! Messages are written once, for the model that calls the tools, and many are stored as text before anyone knows who will
//! read them. So the terminal rewrites them as it prints them:
//!
//! ```text
//! for a model    Give it a larger timeout_ms, or the user can use another `backend`.
//! for a person   Give it a larger --timeout-ms, or you can use another --backend.
//! ```
//!
//! First the three tables of phrases are applied, each from top to bottom, by plain replacement of substrings. A phrase must
//! therefore stand above any shorter one that it contains. Then each parameter that is left becomes its flag.
//!
//! A new message that names a tool or speaks of "the user" needs a phrase here. A test below finds those that lack one.

use std::sync::LazyLock;

use regex::{Captures, Regex};

/// The words for a model, and then the words for a person.
type Rewording = (&'static str, &'static str);

/// A model is told about the user. At the terminal, the reader is the user.
const ABOUT_THE_USER: &[Rewording] = &[
    ("The user can ", "You can "),
    ("the user can ", "you can "),
    ("The user's ", "Your "),
    ("the user's ", "your "),
    ("the user raises ", "you raise "),
    ("the user has ", "you have "),
    ("for the user to ", "for you to "),
    ("have the user add ", "add "),
    ("Ask the user before you go on with a new budget.", "A new budget lets it go on."),
    ("They can do it from a terminal, or raise it.", "Raise it."),
];

/// Advice to call a tool becomes advice to run a command.
const ABOUT_TOOLS: &[Rewording] = &[
    ("Restore them with undo_changes", "Restore them with `understudy undo`"),
    ("stop_sessions drops", "`understudy stop` drops"),
    ("Give a `name` from list_agents, or a `script`.", "`understudy workflow` lists them."),
    (
        "Give the absolute path of the project as `cwd`.",
        "Run this in the project's folder, or name that with --cwd.",
    ),
    ("Wait for the session to see where it stands.", "`understudy show` says where it stands."),
    ("Continue it with a prompt", "Continue it with `understudy run`"),
    ("Resume it as a workflow", "Resume it with `understudy workflow`"),
    ("stop the run with discard", "use `understudy stop --discard` on the run"),
];

/// Parameters and fields that need more than [`flag_for`] does.
const ABOUT_PARAMETERS: &[Rewording] = &[
    ("Use isolation \"worktree\"", "Use --worktree"),
    ("`isolation: \"worktree\"`", "--worktree"),
    ("another session_id", "another --session"),
    ("`session_id`", "--session"),
    ("In `files`, ", "The attachment "),
    ("`files`", "--file"),
    ("or leave the agent out.", "or put the whole task in quotes."),
    ("in `changes`", "listed"),
    ("needs paths or force", "needs paths or --force"),
    ("use force", "use --force"),
    ("(force overwrites", "(--force overwrites"),
    (", or force ", ", or --force "),
    ("name its file in paths", "name its file"),
];

/// These count as parameters only in backticks, as most are ordinary words too.
const PARAMETERS_IN_BACKTICKS: [&str; 13] = [
    "backend",
    "fallback",
    "model",
    "effort",
    "cwd",
    "check",
    "detach",
    "turn",
    "force",
    "steer",
    "interrupt",
    "discard",
    "check_retries",
];

/// These count as parameters with backticks or without.
const PARAMETERS_ANYWHERE: [&str; 7] =
    ["timeout_ms", "budget_usd", "budget_tokens", "output_schema", "allow_dirty", "max_agents", "dry_run"];

/// Matches a parameter in backticks as `quoted`, or one without them as `bare`.
static PARAMETER: LazyLock<Regex> = LazyLock::new(|| {
    let in_backticks = PARAMETERS_IN_BACKTICKS.join("|");
    let anywhere = PARAMETERS_ANYWHERE.join("|");
    let quoted = format!("`(?<quoted>{in_backticks}|{anywhere})`(?<in_file> in /)?");
    // It has to start a word, so that the setting `daily_budget_usd` is left alone.
    let bare = format!(r"(?<before>^|[ (])(?<bare>{anywhere})\b");
    Regex::new(&format!("{quoted}|{bare}")).unwrap()
});

pub fn for_person(message: &str) -> String {
    let mut text = message.to_owned();
    for (models_words, persons_words) in [ABOUT_THE_USER, ABOUT_TOOLS, ABOUT_PARAMETERS].into_iter().flatten()
    {
        text = text.replace(models_words, persons_words);
    }
    PARAMETER.replace_all(&text, reword_parameter).into_owned()
}

fn reword_parameter(found: &Captures) -> String {
    // In "`backend` in /home/me/config.toml", the name is a key of that file and no parameter.
    if found.name("in_file").is_some() {
        return found[0].to_owned();
    }
    match found.name("quoted") {
        Some(name) => flag_for(name.as_str()),
        None => format!("{}{}", &found["before"], flag_for(&found["bare"])),
    }
}

fn flag_for(parameter: &str) -> String {
    format!("--{}", parameter.replace('_', "-"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_has_the_terminals_words() {
        let cases = [
            (
                "Try again, or use another `backend` or a `fallback`.",
                "Try again, or use another --backend or a --fallback.",
            ),
            ("Give it a larger timeout_ms.", "Give it a larger --timeout-ms."),
            (
                "To allow it, the user can run `understudy allow x`.",
                "To allow it, you can run `understudy allow x`.",
            ),
            (
                "Set `backend` in /h/config.toml, or daily_budget_usd.",
                "Set `backend` in /h/config.toml, or daily_budget_usd.",
            ),
        ];
        cases.into_iter().for_each(|(message, expected)| assert_eq!(for_person(message), expected));
    }

    #[test]
    fn no_message_that_can_reach_the_terminal_names_a_tool_or_the_user() {
        // These speak only to a model, or have their own words for the terminal.
        let for_models = [
            "mcp",
            "agent",
            "backend",
            "process",
            "policy/confined.rs",
            "session/fields.rs",
            "session/next.rs",
            "cli",
        ];
        let texts = Regex::new(r#"(?m)^\s*[^/\s].*?"([A-Z][^"\\]*(?:\\.[^"\\]*)*)""#).unwrap();
        let unsuitable =
            Regex::new(r"[Tt]he user\b|run_agent|_sessions?\b|(undo|apply)_changes|list_agents|run_workflow")
                .unwrap();
        let only_in_replies = Regex::new(
            "^(The user has not allowed|Only the user can|Not finished yet|To say something to it)",
        )
        .unwrap();
        let source = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
        let mut left = Vec::new();
        for file in ignore::Walk::new(&source)
            .flatten()
            .map(ignore::DirEntry::into_path)
            .filter(|path| path.is_file())
        {
            if for_models.iter().all(|part| !file.starts_with(source.join(part))) {
                let code = std::fs::read_to_string(&file).unwrap();
                let messages = texts.captures_iter(&code).map(|found| for_person(&found[1]));
                left.extend(
                    messages.filter(|text| unsuitable.is_match(text) && !only_in_replies.is_match(text)),
                );
            }
        }
        assert_eq!(left, [""; 0]);
    }
}
