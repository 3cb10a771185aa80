//! Having bash fail a check if any part of it fails, and still run the rest.

use crate::sandbox::{Invocation, Seam};

/// bash runs the `ERR` trap for each failure that no `||`, `if` or `!` handles. One in a sourced file is that file's
/// own affair. A subshell cannot note one for the whole check, so it ends.
const OPENING: &str = concat!(
    r#"_failed=0; if [ -n "$BASH_VERSION" ]; then set -E -o pipefail; "#,
    r#"trap '_code=$?; case ${BASH_SOURCE[0]-} in ""|main|environment|*bash) "#,
    r#"[ $BASH_SUBSHELL = 0 ] || exit $_code; _failed=$_code;; esac' ERR; "#,
    r#"trap 'exit $(($? ? $? : _failed))' EXIT; fi; "#,
);
/// For a check that has set an `EXIT` trap of its own.
const CLOSING: &str = "\n\nexit $(($? ? $? : _failed))";
/// bash runs no trap for a failure on the left of `&&`. This fails in its place, and leaves `$?` as it was.
const FAIL_AGAIN: &str = "; (_code=$?; exit $_code)";
/// A statement that opens with one of these asks a question, and may be told no.
const QUESTIONS: [&str; 11] =
    ["if", "elif", "while", "until", "!", "[", "[[", "test", "which", "command", "type"];

/// The rules judge the check as its caller wrote it.
pub const SEAM: Seam =
    Seam { name: "check", read: |script| Invocation::Command(command_in(script)), ..Seam::PLAIN };

pub fn script_for(command: &str) -> String {
    let (mut script, mut start) = (OPENING.to_owned(), 0);
    for end in statement_ends(command) {
        script += &command[start..end];
        if hides_a_failure(&command[start..end]) {
            script += FAIL_AGAIN;
        }
        start = end;
    }
    script + &command[start..] + CLOSING
}

fn command_in(script: &str) -> String {
    let inner = script.strip_prefix(OPENING).and_then(|rest| rest.strip_suffix(CLOSING));
    inner.map_or(script.to_owned(), |inner| inner.replace(FAIL_AGAIN, ""))
}

fn hides_a_failure(statement: &str) -> bool {
    let mut words = statement.split(|c: char| c.is_whitespace() || ";({".contains(c));
    let first = words.find(|word| !["", "then", "do", "else"].contains(word)).unwrap_or_default();
    statement.contains("&&") && !statement.contains("||") && !QUESTIONS.contains(&first)
}

/// Where a `;` or a line's end closes a statement. None in a command whose syntax this cannot follow.
fn statement_ends(command: &str) -> Vec<usize> {
    if ["<<", "((", ";;", "`", "#", "$'"].iter().any(|mark| command.contains(mark)) {
        return Vec::new();
    }
    let (mut ends, mut quote, mut is_escaped) = (Vec::new(), None, false);
    for (at, character) in command.char_indices() {
        let goes_on = || command[..at].trim_end().ends_with(['&', '|', '(', '{', ';']);
        match (character, quote) {
            _ if std::mem::take(&mut is_escaped) => {}
            ('\\', None | Some('"')) => is_escaped = true,
            // Inside a substitution, quotes begin anew.
            ('(', Some('"')) if command[..at].ends_with('$') => return Vec::new(),
            ('"' | '\'', None) => quote = Some(character),
            (_, Some(open)) if character == open => quote = None,
            (';' | '\n', None) if !goes_on() => ends.push(at),
            _ => {}
        }
    }
    ends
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
            "false && true; false || echo end",
            "false && true; if true; then echo end; fi",
            "(false && true; true) 2>&1 | cat; echo end",
            "trap 'echo end' EXIT; false; true",
            "run() { false; true; }; run; echo end",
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
            "which missing-program && false; echo end",
            "true &&\n true;\necho 'a && b; c' > /dev/null; echo end # done",
            "true && echo \"$(echo \"end\"; true)\"",
            "source <(echo 'false; true') && echo end",
        ];
        for command in commands {
            assert_eq!(run(command), (true, "end\n".to_owned()), "{command}");
        }
    }
}
