//! Which rule to offer for a call that was not allowed.

use super::prefix::{Prefix, check_rule};
use super::word::{Word, WordForm};

/// Tools whose second word says what they do, with the words that say little without a third.
const SUBCOMMANDS: &[(&[&str], &[&str])] = &[
    (&["git"], &["remote", "submodule", "worktree", "reflog"]),
    (&["docker", "podman", "nerdctl"], &[]),
    (&["gh", "glab"], &["pr", "mr", "issue", "repo", "release", "run", "workflow"]),
    (&["npm", "pnpm", "yarn", "bun", "npx"], &["run", "exec"]),
    (&["uv", "poetry", "pip", "pip3", "pipx"], &["run", "tool", "pip"]),
    (&["cargo", "go", "kubectl", "helm", "terraform", "brew", "apt", "apt-get", "systemctl"], &[]),
];

/// Tools for which any longer rule would cover one call and not the next.
const WHOLE_PROGRAMS: &[&str] = &[
    "docker-compose",
    "ssh",
    "scp",
    "rsync",
    "curl",
    "wget",
    "psql",
    "mysql",
    "redis-cli",
    "pytest",
    "tox",
    "nox",
];

/// A rule that has at least `needed` words, and that also covers the calls that usually follow.
pub fn suggestion(words: &[Word], needed: usize) -> Option<String> {
    let known = words.iter().take_while(|word| word.form == WordForm::Literal).count();
    let program = words[0].text.rsplit('/').next().unwrap_or_default();
    let tool = SUBCOMMANDS.iter().find(|(tools, _)| tools.contains(&program));
    let vague_words: &[&str] = tool.map_or(&["run", "exec"], |(_, vague_words)| vague_words);
    let needs_next_word = |word: &&Word| word.text.starts_with(['-', '+']) || word.is_one_of(vague_words);
    let length = if needed > 0 {
        // What follows an option such as `-exec` or `-c` matters as much as the option.
        known.max(needed)
    } else if WHOLE_PROGRAMS.contains(&program) {
        1
    } else if words.get(1).is_some_and(|word| word.is_option() && word.text != "-m") {
        known
    } else {
        known.min(2 + words[1..].iter().take_while(needs_next_word).count())
    };
    let prefix = Prefix::of(words.get(..length)?);
    let rule = prefix.to_string();
    (prefix.starts(words) && check_rule(&rule).is_ok()).then_some(rule)
}
