//! Getting claude's commands into the sandbox.

use crate::sandbox::{INSIDE_FUNCTION, ShellHook, ShellInput};

pub static SHELL_HOOK: ShellHook =
    ShellHook { name: "claude", follows_users_shell: true, read, ..ShellHook::PLAIN };

/// claude takes the real shell in silence if it cannot use ours. This first line then stops the command.
/// It has no variable in it, because claude applies its rules on paths only to a line that it can follow.
fn guard() -> String {
    format!("{INSIDE_FUNCTION} || exit 126\n")
}

/// Whether this result of a call is that of the guard.
pub fn was_stopped_by_guard(result: &str) -> bool {
    result.starts_with("Exit code 126")
        && result.contains(INSIDE_FUNCTION)
        && result.trim().lines().count() == 2
}

pub fn guarded(command: &str) -> String {
    guard() + command
}

pub fn unguarded(command: &str) -> &str {
    command.strip_prefix(&guard()).unwrap_or(command)
}

/// A command comes as `SET-UP && eval 'COMMAND' && pwd -P >| FILE`, so the model writes neither end.
///
/// Ahead of the first one, claude saves the user's aliases and `PATH` in a file that its other processes
/// obey too. That call has to write there, which no command may.
fn read(script: &str) -> ShellInput {
    let start = script.trim_start();
    let saves_snapshot = ["\\builtin echo '--- claude-code-snapshot-started", "SNAPSHOT_FILE="]
        .iter()
        .any(|it| start.starts_with(it));
    if saves_snapshot || script == "env" || script.ends_with("&& env") {
        return ShellInput::SetUp;
    }
    let quoted = script.split_once("&& eval ").map(|(_, rest)| rest).or(script.strip_prefix("eval "));
    let command = quoted.and_then(|quoted| shlex::Shlex::new(quoted).next());
    ShellInput::Command(unguarded(command.as_deref().unwrap_or(script)).to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::text::quoted;

    #[test]
    fn a_command_is_found_in_claudes_script_and_never_taken_for_its_set_up() {
        for command in ["ls", "echo 'a' && eval b", "cat <<'EOF'\nit's\nEOF", "x && env", "SNAPSHOT_FILE=x"] {
            let given = quoted(&guarded(command));
            let script = format!(
                "source /s.sh || true && {{ 'eval' 'x'; }} && eval {given} < /dev/null && pwd -P >| /tmp/cwd"
            );
            assert_eq!(read(&script), ShellInput::Command(command.to_owned()));
        }
        assert_eq!(read("{ 'eval' 'x'; } && env"), ShellInput::SetUp);
    }
}
