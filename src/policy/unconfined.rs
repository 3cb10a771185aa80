//! The verdict on a command line that no sandbox will limit: the strictest of the verdicts on its parts.
//!
//! Only the rules stand in the command's way, so what they do not understand is not allowed.

use std::path::Path;

use super::arguments::{CallArguments, MAX_ENTRIES, is_device};
use super::credentials::is_secret_variable;
use super::file_rules::FileRules;
use super::prefix::Prefix;
use super::shell::{PossibleFolders, ShellCall, ShellPart};
use super::suggest::suggestion;
use super::verdict::Verdict;
use super::word::{Word, WordForm};
use super::{programs, variables};
use crate::domain::Permission;
use crate::domain::text::one_line;

#[derive(Clone, Copy)]
pub struct UnconfinedRules<'a> {
    pub files: FileRules<'a>,
    /// The user's allow rules.
    pub allowed: &'a [Prefix],
}

impl UnconfinedRules<'_> {
    pub fn judge(&self, parts: &[ShellPart]) -> Verdict {
        let mut entries_left = MAX_ENTRIES;
        Verdict::all(parts.iter().map(|part| self.judge_part(part, &mut entries_left)))
    }

    fn judge_part(&self, part: &ShellPart, entries_left: &mut usize) -> Verdict {
        match part {
            ShellPart::Read(target, _) | ShellPart::Write(target, _) if is_device(target) => Verdict::Allow,
            // Even at `yolo`, an agent whose file gives it no edit tools cannot write by redirection.
            ShellPart::Write(target, folders) => {
                self.judge_redirection(target, folders, |path| self.files.judge_edit(path))
            }
            _ if self.files.level == Permission::Yolo => Verdict::Allow,
            ShellPart::Read(target, folders) => {
                self.judge_redirection(target, folders, |path| self.files.judge_read_by_location(path))
            }
            ShellPart::Call(call) => self.judge_in_every_folder(call, entries_left),
            ShellPart::Set(name, value) if self.may_set_without_rule(name, value) => Verdict::Allow,
            ShellPart::Set(name, value) => self.judge_variable(name, value),
            ShellPart::Get(name) if is_secret_variable(name) => {
                self.without_rule(&format!("read ${name}"), None)
            }
            ShellPart::Wrapper(_) | ShellPart::Get(_) => Verdict::Allow,
            ShellPart::UnknownFolder | ShellPart::Unread(_) => {
                self.without_rule("run a command this involved; use plain commands", None)
            }
        }
    }

    fn judge_in_every_folder(&self, call: &ShellCall, entries_left: &mut usize) -> Verdict {
        Verdict::all(call.folders.iter().map(|folder| {
            match CallArguments::read(&call.words, folder, self.files.bounds, entries_left) {
                Some(arguments) => self.judge_call(&call.words, folder, &arguments),
                None => self.without_rule("name this many files in one command", None),
            }
        }))
    }

    /// At `safe-edit` the project's own code may run anyway, so only a variable that changes what the reading and
    /// file commands do needs a rule.
    fn may_set_without_rule(&self, name: &str, value: &Word) -> bool {
        self.files.level == Permission::SafeEdit
            && value.form != WordForm::Unknown
            && !variables::redirects_commands(name)
    }

    /// Allows a variable that changes nothing about what runs, or that a `NAME=` rule covers.
    pub fn judge_variable(&self, name: &str, value: &Word) -> Verdict {
        let rule = format!("{name}=");
        let has_rule = self.longest_rule_for(&[Word::literal(&rule)]).is_some();
        if has_rule || variables::is_harmless_variable(name, value) {
            return Verdict::Allow;
        }
        self.without_rule(&format!("set {name}"), Some(rule))
    }

    fn judge_redirection(
        &self,
        target: &Word,
        folders: &PossibleFolders,
        judge: impl Fn(&Path) -> Verdict,
    ) -> Verdict {
        let on_name = match target.form {
            WordForm::Literal => Verdict::Allow,
            _ => self.without_rule("redirect to a computed name", None),
        };
        let paths = folders.iter().map(|folder| self.files.bounds.join(folder, target.path()));
        on_name.and(Verdict::all(paths.map(|path| judge(&path))))
    }

    pub fn judge_call(&self, words: &[Word], folder: &Path, arguments: &CallArguments) -> Verdict {
        if let Some(path) = &arguments.secret {
            return Verdict::secret(path);
        }
        let mut verdict = Verdict::all(arguments.changed.iter().map(|path| self.files.judge_edit(path)));
        if words[0].text == "git" && self.files.bounds.is_in_bare_repository(folder) {
            let doing = "run git in a bare repository, whose settings could start a program";
            verdict = verdict.and(self.without_rule(doing, None));
        }
        if self.is_covered(words, arguments) {
            return verdict;
        }
        let rule = suggestion(words, arguments.words_needed());
        verdict.and(self.without_rule(&describe_call(words, arguments), rule))
    }

    /// A default covers a call that has no doubtful word. A user's rule also covers the doubtful words that it names.
    fn is_covered(&self, words: &[Word], arguments: &CallArguments) -> bool {
        if let Some(length) = self.longest_rule_for(words) {
            return arguments.words_needed() <= length;
        }
        let Some(default) = arguments.default else { return false };
        let fits_level = self.files.level > Permission::ReadOnly
            || (default.command.reads_only() && programs::hazards(words).is_empty());
        fits_level && arguments.last_doubtful.is_none()
    }

    /// How many words the user's longest matching rule has. No rule counts at `read-only`.
    pub fn longest_rule_for(&self, words: &[Word]) -> Option<usize> {
        if self.files.level == Permission::ReadOnly {
            return None;
        }
        Prefix::longest_match(self.allowed, words)
    }

    fn without_rule(&self, doing: &str, rule: Option<String>) -> Verdict {
        Verdict::without_rule(self.files.level, doing, rule)
    }
}

/// What a refused call would do. For a default command, this names the word that made it more than that.
fn describe_call(words: &[Word], arguments: &CallArguments) -> String {
    let doubtful = arguments.last_doubtful.and_then(|at| words.get(at..=at));
    match (arguments.default, doubtful) {
        (Some(default), Some(word)) => {
            format!("run {} with {}", shown_words(&words[..default.length]), shown_words(word))
        }
        _ => format!("run {}", shown_words(words)),
    }
}

/// The words of a call, for a sentence.
pub fn shown_words(words: &[Word]) -> String {
    if words.iter().any(|word| word.form == WordForm::Unknown) {
        return "words that the shell computes".to_owned();
    }
    format!("`{}`", one_line(&Prefix::of(words).to_string(), 80))
}
