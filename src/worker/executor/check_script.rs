//! Having bash fail a check if any part of it fails, and still run the rest.

use crate::sandbox::{Invocation, Seam};

/// A failure is noted, except inside a function or a sourced file. A subshell cannot note one, so it ends.
const NOTE_FAILURES: &str = concat!(
    r#"_failed=0; if [ -n "$BASH_VERSION" ]; then set -E -o pipefail; "#,
    r#"trap '_code=$?; [ ${#BASH_SOURCE[@]} != 0 ] || { [ $BASH_SUBSHELL = 0 ] || exit $_code; _failed=$_code; }' ERR; "#,
    r#"trap 'exit $(($? ? $? : _failed))' EXIT; fi; "#,
);
/// bash reports no failure on the left of `&&`. This looks before each command, and lets a plain test be false.
const NOTE_FAILURES_BEFORE_AND: &str = concat!(
    r#"[ -z "$BASH_VERSION" ] || trap '_now=$?; case $_last in "["*|"test "*|"command -v "*) ;; "#,
    r#"*) [ $_now = 0 ] || [ $_now = "$_before" ] || _failed=$_now;; esac; _before=$_now _last=$BASH_COMMAND' DEBUG; "#,
);

/// The rules judge the check as its caller wrote it.
pub const SEAM: Seam =
    Seam { name: "check", read: |script| Invocation::Command(command_in(script).to_owned()), ..Seam::PLAIN };

pub fn script_for(command: &str) -> String {
    let mut words = command.split(|c: char| c.is_whitespace() || ";&(".contains(c));
    let handles_failure =
        command.contains("||") || words.any(|word| ["if", "while", "until", "!"].contains(&word));
    let before_and = if command.contains("&&") && !handles_failure { NOTE_FAILURES_BEFORE_AND } else { "" };
    [NOTE_FAILURES, before_and, command].concat()
}

fn command_in(script: &str) -> &str {
    let rest = script.strip_prefix(NOTE_FAILURES).unwrap_or(script);
    rest.strip_prefix(NOTE_FAILURES_BEFORE_AND).unwrap_or(rest)
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    fn run(command: &str) -> (bool, String) {
        let ran = std::process::Command::new("bash")
            .args(["-c", &script_for(command)])
            .env_remove("BASH_ENV")
            .output()
            .unwrap();
        (ran.status.success(), String::from_utf8(ran.stdout).unwrap())
    }

    #[test]
    fn a_failure_anywhere_fails_it_and_the_rest_still_runs() {
        let commands = [
            "false | cat; echo end",
            "false\necho end",
            "false && true; echo end",
            "cd / && false && true\necho end",
            "(false; true); echo end",
            "{ false; true; } | cat; echo end",
            "for n in 1 2; do [ $n = 2 ]; done; echo end",
            "x=$(false); echo end",
            "false; echo end; exit 0",
            "false; [ $? = 1 ] && echo end",
        ];
        for command in commands {
            assert_eq!(run(command), (false, "end\n".to_owned()), "{command}");
            assert_eq!(command_in(&script_for(command)), command);
        }
    }

    #[test]
    fn a_failure_that_the_check_itself_handles_does_not() {
        let commands = [
            "false || echo end",
            "! false && echo end",
            "if false; then :; fi; true && echo end",
            "[ -f /missing ] && false; echo end | cat",
            "quietly() { false; true; }; quietly; echo end",
            "source <(echo 'false; true') && echo end",
        ];
        for command in commands {
            assert_eq!(run(command), (true, "end\n".to_owned()), "{command}");
        }
    }
}
