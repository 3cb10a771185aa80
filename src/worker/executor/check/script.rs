//! Having the shell fail a check if any part of it fails, and otherwise run it as it is written.
//!
//! Each command that counts is followed by a call of `_note`, which leaves `$?` as it was. A signal carries the news
//! out of any pipeline or subshell. The check itself runs in a subshell, so that its own traps and `exit` hide nothing.

use std::ops::Range;

use super::counting::{self, Counted};
use super::syntax::{self, CheckWord};
use crate::sandbox::{ShellHook, ShellInput};

const OPENING: &str = concat!(
    "_failed=0; trap _failed=1 USR1; _note() { _code=$?; _name=; ",
    r#"for _word; do [ "$_word" != -- ] || break; _name="$_name $_word"; done; "#,
    r#"[ $_code = 0 ] || { echo "[check]$_name failed with exit code $_code" >&2; kill -USR1 $$; }; return $_code; }; "#,
    "_drain() { _code=$?; cat >/dev/null; return $_code; }; ( :; ",
);
const CLOSING: &str = "\n\n); exit $(($? ? $? : _failed))";
/// For a script that we cannot take apart. An old `sh` has no `pipefail`.
const STOP_AT_FAILURE: &str = "if (set -o pipefail) 2>/dev/null; then set -o pipefail; fi; set -e; ";

/// The rules judge the check as its caller wrote it.
pub const SHELL_HOOK: ShellHook = ShellHook {
    name: "check",
    read: |script| ShellInput::Command(command_in(script).unwrap_or_else(|| script.to_owned())),
    ..ShellHook::PLAIN
};

/// Its last line is a comment that holds the command.
pub fn script_for(command: &str) -> String {
    let Watched { before, text, after } = Watched::of(command);
    format!("{before}{text}{after}\n\n#{}", hex::encode(command))
}

/// The script itself, for a check that is only `bash -c SCRIPT`. An allow rule can then reach the commands in it.
pub fn without_outer_shell(command: &str) -> String {
    let has_expansions = command.contains(['$', '`']) && !command.trim_end().ends_with('\'');
    match shlex::split(command).as_deref() {
        Some([shell, option, script])
            if ["bash", "sh"].contains(&&**shell) && option == "-c" && !has_expansions =>
        {
            let is_one_word = command.trim_end().ends_with(['\'', '"']);
            if is_one_word { script.clone() } else { command.to_owned() }
        }
        _ => command.to_owned(),
    }
}

fn command_in(script: &str) -> Option<String> {
    let (_, encoded) = script.rsplit_once('#')?;
    let command = String::from_utf8(hex::decode(encoded).ok()?).ok()?;
    (script_for(&command) == script).then_some(command)
}

struct Watched {
    before: &'static str,
    text: String,
    after: &'static str,
}

impl Watched {
    fn of(command: &str) -> Self {
        let Some(list) = syntax::parse(command) else {
            return Self { before: STOP_AT_FAILURE, text: command.to_owned(), after: "" };
        };
        let Counted { mut parts, inner_scripts, early_quitters } = counting::count(command, &list);
        parts.retain(|part| command[part.span.clone()] != *command.trim());
        let mut changes: Vec<_> = inner_scripts.into_iter().map(change_for_inner_shell).collect();
        // `$_` is the last word of the command before.
        let last_word = if command.contains("$_") { r#" -- "$_""# } else { "" };
        for part in parts {
            let (start, end) = (part.span.start, part.span.end);
            changes.extend([
                (start..start, "{ ".to_owned()),
                (end..end, format!("; _note {}{last_word}; }}", part.name)),
            ]);
        }
        for Range { start, end } in early_quitters {
            changes.extend([(start..start, "{ ".to_owned()), (end..end, "; _drain; }".to_owned())]);
        }
        changes.sort_by_key(|(span, _)| span.start);
        let mut text = command.to_owned();
        changes.into_iter().rev().for_each(|(span, new)| text.replace_range(span, &new));
        Self { before: OPENING, text, after: CLOSING }
    }
}

/// What to put in place of a part of the word that an inner shell is given.
fn change_for_inner_shell(word: &CheckWord) -> (Range<usize>, String) {
    let inside = |quote| Some((quote, word.text.strip_prefix(quote)?.strip_suffix(quote)?));
    let single = inside('\'').filter(|(_, text)| !text.contains('\''));
    let double = inside('"')
        .filter(|(_, text)| !text.contains(['"', '\\', '`']) && !text.contains("$(") && !text.contains("$_"));
    let Some((quote, script)) = single.or(double) else {
        return (word.start..word.start, quoted(STOP_AT_FAILURE));
    };
    let Watched { before, text, after } = Watched::of(script);
    // Nothing that has been added to the text has a meaning between double quotes.
    let text = if quote == '\'' { quoted(&text) } else { format!("\"{text}\"") };
    (word.start..word.start + word.text.len(), format!("{}{text}{}", quoted(before), quoted(after)))
}

fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    fn run(command: &str) -> (bool, String) {
        let ran = std::process::Command::new("bash")
            .args(["-c", &script_for(&without_outer_shell(command))])
            .env_remove("BASH_ENV")
            .output()
            .unwrap();
        (ran.status.success(), String::from_utf8(ran.stdout).unwrap())
    }

    #[test]
    fn a_failure_anywhere_fails_it_and_the_rest_still_runs() {
        let commands = [
            "false | cat; echo end",
            "(seq 200000; false) | head -1 > /dev/null; echo end",
            "seq 200000 | grep -q x; echo end",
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
            "(false && true; true) | cat; echo end",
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
            "false || echo end | tee /dev/null | cat /dev/stdin",
            "false || (echo end)",
            "if ! sh /missing; then echo end; fi",
            "if sh /missing; then exit 0; fi; echo end",
            "if sh /missing; then true; else tail /dev/null; fi; echo end",
            "! false | grep -q FAILED; echo end",
            "grep -q wanted /dev/null && echo PASS || echo end",
            "test -f /missing || echo end",
            "false skills & wait; echo end",
            "trap 'echo end' EXIT; false; exit 0",
            "bash -c \"false \\\"a b\\\" | tail; echo end\"",
            "echo end; sh -c \"false; tail -n $(echo 3) /dev/null\"",
            "command false && echo ok || echo end",
            "[[ -z $(false) ]]; echo end",
            "false | cat || true; echo end",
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
            "false || uname > /dev/null && echo end",
            "[ -f /missing ] || [ -d / ] && echo end",
            "grep -q x /dev/null || true; grep x /dev/null | cat; echo end",
            "[ \"$(< /dev/null)\" = '' ] && : end && echo $_",
            "if ls /missing 2>/dev/null; then exit 1; fi; [ -z \"$(git grep -h x /dev/null)\" ]; echo end",
            "if sh /missing; then echo 'should have failed'; exit 1; fi; echo end",
            "if [ -f /missing ]; then sh /missing; fi; yes end | head -1",
            "tail -f /dev/null & kill $!; wait $! 2>/dev/null; echo end",
            "test -z \"$(grep x /dev/null)\" && echo end",
            "until [ -n \"$n\" ]; do n=1; done; ((n -= 1)); for ((n = 0; n < 1; n++)); do echo end; done",
            "tail -f /dev/null & server=$!; kill $server; wait; echo end",
            "[[ -d / && a < b ]] && words=(e n d) && echo ${words[0]}${missing:-\"n\"}$'d'",
            "function show { cat <<-END\n\tend\n\tEND\n}\nshow 2>&1 |\n  cat",
            "bash -c 'false | cat' || true; echo $((1 + 1)) end | cut -c3-",
            "seq 200000 | grep -q 5 && seq 200000 | head -1 | cut -c2- > /dev/null && echo end",
            "tr -dc e < /dev/urandom | head -c1; cat /dev/zero | tr -c n n | head -c1; echo d",
            "(seq inf || true) | grep -q 5 && echo end",
            "! false && echo end",
            "if false; then :; else true; fi; true && echo end",
            "[ -f /missing ] && false; echo end | cat",
            "which missing-program && false; echo end",
            "true &&\n true;\necho 'a && b; c' > /dev/null; echo end # done",
            "true && echo \"$(echo \"end\"; true)\"",
            "source /dev/stdin <<< 'false; true' && echo end",
        ];
        for command in commands {
            assert_eq!(run(command), (true, "end\n".to_owned()), "{command}");
            assert!(syntax::parse(command).is_some(), "{command}");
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
