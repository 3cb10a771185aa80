//! The list of the only commands that an agent may run, which its file can give as `Bash(git diff:*)`.

use super::prefix::Prefix;
use super::shell::ShellPart;
use super::verdict::Verdict;
use super::word::Word;
use super::{programs, variables};

/// `None` if the part keeps to the list.
pub fn refusal(list: &[Prefix], part: &ShellPart) -> Option<Verdict> {
    let keeps_to_list = match part {
        ShellPart::Call(call) => call.words[0] == Word::literal("cd") || covers(list, &call.words),
        ShellPart::Set(name, value) => variables::is_harmless_variable(name, value),
        ShellPart::UnknownFolder | ShellPart::Unread(_) => false,
        ShellPart::Wrapper(_) | ShellPart::Read(..) | ShellPart::Write(..) | ShellPart::Get(_) => true,
    };
    if keeps_to_list {
        return None;
    }
    let names: Vec<_> = list.iter().map(Prefix::to_string).collect();
    Some(Verdict::Forbid {
        why: format!("This agent's file allows only these commands: {}.", names.join(", ")),
    })
}

/// An entry covers a hazardous argument only by naming it, so `git diff` does not cover `git diff --output=f`.
fn covers(list: &[Prefix], words: &[Word]) -> bool {
    let Some(length) = Prefix::longest_match(list, words) else { return false };
    programs::hazards(words).iter().all(|&at| at < length)
}
