//! Having the shell fail a check if any part of it fails, and still run the rest.
//!
//! Each command whose failure counts is followed by a call of `_note`, which leaves `$?` as it was. A signal carries
//! the news out of any pipeline or subshell.

use std::ops::Range;

use super::parts::Parts;
use crate::sandbox::{Invocation, Seam};

/// So that `cargo test | tail || exit 1` sees the failure too. An old `sh` lacks the option.
const PIPEFAIL: &str = "if (set -o pipefail) 2>/dev/null; then set -o pipefail; fi; ";
const OPENING: &str = concat!(
    "_failed=0; trap _failed=1 USR1; trap _finish EXIT; ",
    "_note() { _code=$?; [ $_code = 0 ] || kill -USR1 $$; return $_code; }; ",
    "_finish() { _code=$?; [ $_code$_failed = 01 ] || exit $_code; ",
    r#"echo "The check fails, because a command before its last one failed." >&2; exit 1; }; "#,
);
/// For a check that has set an `EXIT` trap of its own.
const CLOSING: &str = "\n\n_finish";

/// The rules judge the check as its caller wrote it.
pub const SEAM: Seam = Seam {
    name: "check",
    read: |script| Invocation::Command(command_in(script).unwrap_or_else(|| script.to_owned())),
    ..Seam::PLAIN
};

/// Its last line is a comment that holds the command.
pub fn script_for(command: &str) -> String {
    let Watched { before, text, after } = Watched::of(command);
    format!("{before}{text}{after}\n\n#{}", hex::encode(command))
}

fn command_in(script: &str) -> Option<String> {
    let (_, encoded) = script.rsplit_once('#')?;
    let command = String::from_utf8(hex::decode(encoded).ok()?).ok()?;
    (script_for(&command) == script).then_some(command)
}

struct Watched {
    before: String,
    /// What has been added here has no quotes, `$` or backslash, so it may stand inside any quotes.
    text: String,
    after: &'static str,
}

impl Watched {
    fn of(command: &str) -> Self {
        let Some(parts) = Parts::of(command) else {
            return Self { before: format!("{PIPEFAIL}set -e; "), text: command.to_owned(), after: "" };
        };
        let mut changes = Vec::new();
        for span in parts.inner_scripts {
            let Self { before, text, after } = Self::of(&command[span.clone()]);
            let quote = &command[span.end..=span.end];
            let word = format!("{}{quote}{text}{quote}{}", quoted(&before), quoted(after));
            changes.push((span.start - 1..span.end + 1, word));
        }
        for Range { start, end } in parts.commands.into_iter().map(|command| command.span) {
            changes.extend([(start..start, "{ ".to_owned()), (end..end, "; _note; }".to_owned())]);
        }
        changes.sort_by_key(|(span, _)| span.start);
        let mut text = command.to_owned();
        changes.into_iter().rev().for_each(|(span, new)| text.replace_range(span, &new));
        Self { before: [PIPEFAIL, OPENING].concat(), text, after: CLOSING }
    }
}

fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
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
            "echo \"$(false)end\"",
            "echo `false`end",
            "cat <(false; echo end) | cat",
            "# Run the tests; all of them\nfalse && echo ok # it's quick\necho end",
            "false && echo ok; cat <<'END'\nend\nEND",
            "false && echo ok || echo end",
            "false || { echo end; }",
            "if false; then echo ok; else echo end; fi",
            "[ -d / ] && false && true; echo end",
            "(false; true) && echo end",
            "for n in 1; do false || exit 1; done | cat; echo end",
            "(exit 3); echo end",
            "! true; echo end",
            "case a in a|b) false && true;; *) ;; esac; echo end",
            "bash -c 'false && true; echo end'",
            "X=1 sh -c \"false | cat; echo end$X\" | cat",
            "echo end; false & wait",
            "set -eu; echo end; (false; echo more); echo more",
            "shopt -s extglob\necho end; false; ls @(a|b)",
        ];
        for command in commands {
            assert_eq!(run(command), (false, "end\n".to_owned()), "{command}");
            assert_eq!(command_in(&script_for(command)).unwrap(), command);
        }
    }

    #[test]
    fn a_failure_that_the_check_itself_handles_does_not() {
        let commands = [
            "false || true; echo end",
            "false || ls / > /dev/null && echo end",
            "grep -q x /dev/null || echo end",
            "test -z \"$(grep x /dev/null)\" && echo end",
            "until [ -n \"$n\" ]; do n=1; done; ((n -= 1)); for ((n = 0; n < 1; n++)); do echo end; done",
            "tail -f /dev/null & server=$!; kill $server; wait; echo end",
            "[[ -d / && a < b ]] && words=(e n d) && echo ${words[0]}${missing:-\"n\"}$'d'",
            "function show { cat <<-END\n\tend\n\tEND\n}\nshow 2>&1 |\n  cat",
            "bash -c 'false | cat' || echo $((1 + 1)) end | cut -c3-",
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
            assert!(Parts::of(command).is_some(), "{command}");
        }
    }

    #[test]
    fn a_script_that_claims_another_command_is_judged_as_it_is() {
        assert_eq!(command_in(&format!("rm -r src; {}", script_for("true"))), None);
    }

    proptest::proptest! {
        #![proptest_config(proptest::test_runner::Config {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            cases: 2000,
            ..Default::default()
        })]

        #[test]
        fn any_text_can_be_read_back(command in r#"(if |then |fi|case |in |esac|for |do |done|sh -c |\$\(|<<|[a é;&|(){}`'"\\\n#=!$]){0,16}"#) {
            assert_eq!(command_in(&script_for(&command)), Some(command));
        }
    }
}
