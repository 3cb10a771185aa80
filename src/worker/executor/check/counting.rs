//! Which commands of a check must succeed.
//!
//! All must, except where the check itself deals with the failure. `pnpm test || npm test` does.
//! `cargo test || tail log` only shows it.

use std::ops::Range;

use super::syntax::{Chain, CheckCommand, CheckPipeline, CheckWord, CommandForm, List, Operator};

const QUESTIONS: [&str; 11] =
    ["[", "[[", "test", "which", "type", "hash", "grep", "egrep", "rg", "pgrep", "ls"];
const PRINTERS: [&str; 15] = [
    "echo", "printf", "cat", "tail", "head", "tee", "less", "sed", "awk", "cut", "tr", "sort", "wc", "date",
    "sleep",
];
/// These may stop reading early, which would kill the command that feeds them.
const EARLY_QUITTERS: [&str; 4] = ["head", "grep", "egrep", "rg"];
const ENDLESS_DEVICES: [&str; 3] = ["/dev/zero", "/dev/random", "/dev/urandom"];
const SUBSHELL: &str = "a subshell";
const KILLERS: [&str; 3] = ["kill", "pkill", "killall"];

#[derive(Default)]
pub struct Counted<'a> {
    pub parts: Vec<CountedPart>,
    /// The scripts that follow a `bash -c`.
    pub inner_scripts: Vec<&'a CheckWord<'a>>,
    /// The commands after which the rest of their input has to be read, so that those before them run to their end.
    pub early_quitters: Vec<Range<usize>>,
}

pub struct CountedPart {
    pub span: Range<usize>,
    /// Its first words, as far as they need no quotes.
    pub name: String,
    role: Role,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Work,
    /// It may be told no.
    Question,
    Report,
    /// It fails the check on purpose.
    Verdict,
}

struct Counter<'a> {
    text: &'a str,
    early_quitters: Vec<Range<usize>>,
    /// A server that the check starts and later kills is meant to end badly.
    kills: bool,
    inner_scripts: Vec<&'a CheckWord<'a>>,
}

pub fn count<'a>(text: &'a str, list: &'a List) -> Counted<'a> {
    let mut words = text.split(|character: char| !character.is_alphanumeric() && !"_-.".contains(character));
    let kills = words.any(|word| KILLERS.contains(&word));
    let mut counter = Counter { text, kills, inner_scripts: Vec::new(), early_quitters: Vec::new() };
    let parts = counter.list(list);
    Counted { parts, inner_scripts: counter.inner_scripts, early_quitters: counter.early_quitters }
}

impl<'a> Counter<'a> {
    fn list(&mut self, list: &'a List) -> Vec<CountedPart> {
        let kills = self.kills;
        list.iter()
            .filter(|chain| !(kills && chain.is_in_background))
            .flat_map(|chain| self.chain(chain))
            .collect()
    }

    fn chain(&mut self, chain: &'a Chain) -> Vec<CountedPart> {
        let mut settled = Vec::new();
        // Those whose failure would lead to the next `||`.
        let mut open = self.pipeline(&chain.first, &mut settled);
        for (operator, pipeline) in &chain.rest {
            let before = settled.len();
            let next = self.pipeline(pipeline, &mut settled);
            let has = |role| has(&next, role) || has(&settled[before..], role);
            match operator {
                Operator::And if has(Role::Work) || has(Role::Verdict) => drop_questions(&mut open),
                Operator::And => {}
                Operator::Or if has(Role::Work) => open.clear(),
                Operator::Or => {
                    if has(Role::Question) {
                        drop_questions(&mut open);
                    }
                    settled.append(&mut open);
                }
            }
            open.extend(next);
        }
        settled.extend(open);
        settled
    }

    /// The shell sees only the last command's failure, so nothing can deal with the others'. They go in `settled`.
    fn pipeline(&mut self, pipeline: &'a CheckPipeline, settled: &mut Vec<CountedPart>) -> Vec<CountedPart> {
        let Some((last, earlier)) = pipeline.commands.split_last() else { return Vec::new() };
        let mut feeding: Vec<_> = earlier.iter().flat_map(|command| self.command(command)).collect();
        drop_questions(&mut feeding);
        // A source without end is meant to be cut off, and so are the filters after it.
        match earlier.iter().position(|command| is_endless(&self.text[command.span.clone()])) {
            Some(at) => {
                let source = earlier[at].span.start;
                let is_cut_off = |part: &CountedPart| {
                    part.span.start == source || (part.span.start > source && part.role == Role::Report)
                };
                feeding.retain(|part| !is_cut_off(part));
            }
            // Nothing depends on how those end, as in `(server || true) | grep -q ready`.
            None if feeding.iter().all(|part| [SUBSHELL, "true", ":"].contains(&&*part.name)) => {}
            None => {
                let quitters = pipeline.commands[1..].iter().filter(|command| may_quit_early(command));
                self.early_quitters.extend(quitters.map(|command| command.span.clone()));
            }
        }
        settled.extend(feeding);
        let last = self.command(last);
        match pipeline.is_negated {
            true => vec![CountedPart {
                span: pipeline.span.clone(),
                name: "a negation".to_owned(),
                role: Role::Question,
            }],
            false => last,
        }
    }

    fn command(&mut self, CheckCommand { span, form, substituted }: &'a CheckCommand) -> Vec<CountedPart> {
        // A search that finds nothing gives the empty text, which is what the command around it looks at.
        let mut parts = self.list(substituted);
        drop_questions(&mut parts);
        match form {
            CommandForm::Simple(words) => parts.extend(self.simple(span, words)),
            CommandForm::Group(list) | CommandForm::Loop(list) => parts.extend(self.list(list)),
            CommandForm::Subshell(list) => {
                parts.extend(self.list(list));
                parts.push(CountedPart { span: span.clone(), name: SUBSHELL.to_owned(), role: Role::Report });
            }
            CommandForm::If { conditions, then, otherwise } => {
                parts.extend(self.conditional(conditions, then, otherwise))
            }
        }
        parts
    }

    fn conditional(&mut self, conditions: &'a List, then: &'a List, otherwise: &'a List) -> Vec<CountedPart> {
        let (then, otherwise) = (self.list(then), self.list(otherwise));
        let decides = [&then, &otherwise].iter().any(|parts| has(parts, Role::Verdict));
        let mut counted = Vec::new();
        for chain in conditions {
            // `if ! cargo test; then …` has its branches the other way round.
            let is_reversed = chain.first.is_negated && chain.rest.is_empty();
            let (on_success, on_failure) =
                if is_reversed { (&otherwise, &then) } else { (&then, &otherwise) };
            let mut parts = match is_reversed {
                true => chain.first.commands.iter().flat_map(|command| self.command(command)).collect(),
                false => self.chain(chain),
            };
            if decides || has(on_success, Role::Work) {
                drop_questions(&mut parts);
            }
            let is_failure_wanted = has(on_success, Role::Verdict);
            if !is_failure_wanted && !has(on_failure, Role::Work) {
                counted.extend(parts);
            }
        }
        [counted, then, otherwise].into_iter().flatten().collect()
    }

    /// `None` for one that cannot fail the check.
    fn simple(&mut self, span: &Range<usize>, words: &'a [CheckWord]) -> Option<CountedPart> {
        for [shell, option, script] in words.array_windows() {
            let is_shell = matches!(shell.text.rsplit('/').next(), Some("bash" | "sh"));
            if is_shell && option.text.starts_with('-') && option.text.ends_with('c') {
                self.inner_scripts.push(script);
            }
        }
        let call: Vec<_> = words.iter().map(|word| word.text).skip_while(|word| word.contains('=')).collect();
        let role = match call[..] {
            // `$(< file)` gives the file's text only if nothing stands beside it.
            [] if words.is_empty() => return None,
            ["wait", ..] if self.kills => return None,
            ["exit" | "return", "0", ..] => Role::Report,
            ["exit" | "return" | "false", ..] => Role::Verdict,
            ["git", "grep", ..] | ["command", "-v", ..] => Role::Question,
            [program, ..] if QUESTIONS.contains(&program) => Role::Question,
            [program, ..] if PRINTERS.contains(&program) => Role::Report,
            _ => Role::Work,
        };
        let is_plain = |word: &&str| {
            word.chars().all(|character| character.is_ascii_alphanumeric() || "./_-:".contains(character))
        };
        let name = call.into_iter().take(3).take_while(is_plain).collect::<Vec<_>>().join(" ");
        Some(CountedPart {
            span: span.clone(),
            name: if name.is_empty() { "a command".to_owned() } else { name },
            role,
        })
    }
}

fn is_endless(command: &str) -> bool {
    let reads_device = ENDLESS_DEVICES.iter().any(|device| command.contains(device));
    match &command.split_whitespace().collect::<Vec<_>>()[..] {
        ["yes", ..] => true,
        ["tail", options @ ..] | ["timeout", _, "tail", options @ ..] => {
            options.iter().any(|option| ["-f", "-F", "--follow"].contains(option))
        }
        ["cat" | "tr" | "base64" | "od", ..] => reads_device,
        _ => false,
    }
}

fn may_quit_early(command: &CheckCommand) -> bool {
    let CommandForm::Simple(words) = &command.form else { return false };
    words.first().is_some_and(|program| EARLY_QUITTERS.contains(&program.text))
}

fn has(parts: &[CountedPart], role: Role) -> bool {
    parts.iter().any(|part| part.role == role)
}

fn drop_questions(parts: &mut Vec<CountedPart>) {
    parts.retain(|part| part.role != Role::Question);
}
