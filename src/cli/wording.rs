//! Our messages are written for the model that calls the tools. At the terminal they speak to a person.

use std::sync::LazyLock;

use regex::{Captures, Regex};

/// Of two that begin alike, the longer comes first.
const PHRASES: &[(&str, &str)] = &[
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

/// A parameter whose name is also a word is known by its backticks.
static PARAMETER: LazyLock<Regex> = LazyLock::new(|| {
    let words =
        "backend|fallback|model|effort|cwd|check|detach|turn|force|steer|interrupt|discard|check_retries";
    let names = "timeout_ms|budget_usd|budget_tokens|output_schema|allow_dirty|max_agents|dry_run";
    Regex::new(&format!(r"`({words}|{names})`( in /)?|(^|[ (])({names})\b")).unwrap()
});

pub fn for_person(message: &str) -> String {
    let text = PHRASES.iter().fold(message.to_owned(), |text, (theirs, ours)| text.replace(theirs, ours));
    let flag = |name: &str| format!("--{}", name.replace('_', "-"));
    let replace = |found: &Captures| match (found.get(1), found.get(2)) {
        // That is a key in the config file.
        (_, Some(_)) => found[0].to_owned(),
        (Some(name), _) => flag(name.as_str()),
        (None, _) => format!("{}{}", &found[3], flag(&found[4])),
    };
    PARAMETER.replace_all(&text, replace).into_owned()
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

    /// A new message that names a tool or speaks of "the user" needs a phrase above.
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
