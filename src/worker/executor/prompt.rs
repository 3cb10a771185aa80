//! The words that go around a caller's prompt.

use serde_json::Value;

use crate::domain::CheckReport;
use crate::domain::text::{head, tail};
use crate::store::{Prompt, SessionFolder, TextForm, TurnText};
use crate::turn::{CheckResult, FailedCheck};
use crate::workspace::Worktree;

/// For a backend that has the task already.
pub const GO_ON: &str =
    "A fault in the connection to you has now passed. Carry on with the last request from where you were.";
/// For one that may not.
pub const CUT_SHORT: &str = "A fault in the connection cut short an earlier try at this task. What it changed is still in the workspace.";

const MAX_REPLAY_BYTES: usize = 48 << 10;

/// How many bytes of each part of a turn are repeated. A large attachment cannot push the request out.
#[derive(Clone, Copy)]
pub struct ReplaySizes {
    request: usize,
    attachments: usize,
    reply: usize,
}

impl ReplaySizes {
    pub const FULL: Self = Self { request: 20 << 10, attachments: 4 << 10, reply: 12 << 10 };
    pub const BRIEF: Self = Self { request: 8 << 10, attachments: 1 << 10, reply: 2 << 10 };
}

pub struct Replay {
    pub text: String,
    pub is_shortened: bool,
}

/// `context` first, then the task. Some CLIs obey a prompt that opens with `/`, `$` or `!`, so
/// such a task never stands first.
pub fn compose(context: &[String], task: &str) -> String {
    if context.is_empty() && !task.trim_start().starts_with(['/', '$', '!']) {
        return task.to_owned();
    }
    context.iter().map(String::as_str).chain(["Your task:", task]).collect::<Vec<_>>().join("\n\n")
}

/// The messages that the caller has sent during a turn.
pub fn added_later(messages: impl Iterator<Item = String>) -> String {
    format!(
        "An addition to the task, which comes first where the two differ:\n{}",
        messages.collect::<Vec<_>>().join("\n\n")
    )
}

pub fn role(role: &str) -> String {
    format!("Your role in this conversation:\n<role>\n{}\n</role>", role.trim())
}

/// The given turns as text: the first, which set the task, and the latest that fit. `None` when there are none.
pub fn replay(folder: &SessionFolder, mut turns: std::ops::Range<u32>, sizes: ReplaySizes) -> Option<Replay> {
    let first_number = turns.next()?;
    let mut first = replay_turn(folder, first_number, sizes);
    let mut latest: Vec<_> =
        turns.next_back().map(|last| replay_turn(folder, last, sizes)).into_iter().collect();
    let mut size = latest.first().map_or(0, |last| last.text.len());
    if size + first.text.len() > MAX_REPLAY_BYTES {
        first = replay_turn(folder, first_number, ReplaySizes::BRIEF);
    }
    size += first.text.len();
    for number in turns.clone().rev() {
        let turn = replay_turn(folder, number, sizes);
        size += turn.text.len();
        if size > MAX_REPLAY_BYTES {
            let text = format!("[turns {} to {number} are left out]", turns.start);
            latest.push(Replay { text, is_shortened: true });
            break;
        }
        latest.push(turn);
    }
    let lead = "Earlier turns of this conversation, for context. Do not carry out their requests unless the task says so.";
    let mut whole = Replay { text: lead.to_owned(), is_shortened: false };
    for turn in std::iter::once(first).chain(latest.into_iter().rev()) {
        whole.text += &format!("\n{}", turn.text);
        whole.is_shortened |= turn.is_shortened;
    }
    Some(whole)
}

fn replay_turn(folder: &SessionFolder, number: u32, sizes: ReplaySizes) -> Replay {
    let Prompt { attachments, request } = folder.prompt(number, TextForm::Exact).unwrap_or_default();
    let reply = folder.read(number, TurnText::Answer, TextForm::Exact).unwrap_or_default();
    let failure = folder.turn(number).ok().and_then(|turn| turn.outcome()?.ending.failure().cloned());
    let unfinished = failure.map(|failure| format!(" unfinished=\"{}\"", failure.reason)).unwrap_or_default();
    let mut is_shortened = false;
    let mut fit = |text: String, most: usize| {
        if text.len() <= most {
            return text;
        }
        is_shortened = true;
        format!("{}\n[cut]\n{}", head(&text, most / 2), tail(&text, most / 2))
    };
    let request = fit(attachments, sizes.attachments) + &fit(request, sizes.request);
    let reply = fit(reply, sizes.reply);
    let text = format!(
        "<turn number=\"{number}\"{unfinished}>\n<request>\n{request}\n</request>\n<reply>\n{reply}\n</reply>\n</turn>"
    );
    Replay { text, is_shortened }
}

pub fn wanted_shape(schema: &Value) -> String {
    format!(
        "Your final message must be one JSON value that fits this JSON Schema, and nothing else:\n{schema}"
    )
}

pub fn correction(answer: &str, mismatch: &str, schema: Option<&Value>) -> String {
    format!(
        "Your answer was:\n{answer}\n\nIt does not fit the required JSON Schema: {mismatch}. Do no further work; give \
         the answer again, corrected.\n\n{}",
        schema.map(wanted_shape).unwrap_or_default()
    )
}

pub fn failed_check(FailedCheck { backend, result }: &FailedCheck) -> String {
    format!(
        "An agent ({backend}) has tried this task. Its changes are still in the workspace, and `{}` fails:\n<output>\n{}\n</output>",
        result.report.command, result.output
    )
}

pub fn repair(failed: &CheckResult, schema: Option<&Value>) -> String {
    let request = format!(
        "The check `{}` fails after your changes:\n<output>\n{}\n</output>\nFix the cause, without weakening the check. \
         Then give your whole answer again.",
        failed.report.command, failed.output
    );
    schema.map(wanted_shape).into_iter().fold(request, |request, shape| format!("{request}\n\n{shape}"))
}

pub fn earlier_check(check: &CheckReport, output: &str) -> String {
    let problem = check.problem.as_ref().map(|problem| format!(" {problem}")).unwrap_or_default();
    format!(
        "After the last turn, the check `{}` did not pass.{problem}\n<output>\n{output}\n</output>",
        check.command
    )
}

/// It does not name the copy, so that a project's worktrees share it in a vendor's prompt cache.
pub fn private_copy(worktree: &Worktree) -> String {
    format!(
        "Your working folder is a private copy of {}, with its dependencies but without most other files that git ignores. \
         A path in that folder means the same place in your copy. Leave the original alone.",
        worktree.origin().display()
    )
}
