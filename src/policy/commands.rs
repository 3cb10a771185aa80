//! The verdict on a command line where only the rules stand in its way: the strictest of those on its parts.

use std::path::{Path, PathBuf};

use super::arguments::{Arguments, MAX_ENTRIES, is_device};
use super::cli::DENIED;
use super::prefix::Prefix;
use super::programs::{self, hazards};
use super::rules::{Rules, Verdict, secret};
use super::shell::{Call, Folders, Part, Script};
use super::suggest::suggestion;
use super::word::{Form, Word};
use super::{deny, is_secret_variable, listed};
use crate::domain::text::one_line;
use crate::domain::{Action, Permission};

/// Whether `command` cannot change a file.
pub fn only_reads(command: &str) -> bool {
    Script::parse(command).parts.iter().all(is_reading)
}

pub(super) fn is_reading(part: &Part) -> bool {
    match part {
        Part::Call(call) => programs::only_reads(&call.words),
        Part::Write(target, _) => is_device(target),
        Part::Set(name, value) => programs::is_harmless_variable(name, value),
        Part::Wrapper(_) | Part::Read(..) | Part::Get(_) => true,
        Part::UnknownFolder | Part::Unread(_) => false,
    }
}

impl Rules {
    /// The paths that `command`, started in `folder`, plainly removes or overwrites.
    pub fn endangered_by(&self, command: &str, folder: &Path) -> Vec<PathBuf> {
        let (mut paths, mut entries_left) = (Vec::new(), MAX_ENTRIES);
        for part in Script::parse_in(command, folder).parts {
            match part {
                Part::Write(target, folders) if target.form == Form::Literal => {
                    paths.extend(folders.iter().map(|folder| self.bounds.join(folder, target.path())));
                }
                Part::Call(Call { words, folders, .. }) if is_git_clean(&words) => {
                    paths.extend(folders.iter().map(|folder| self.bounds.join(folder, Path::new(""))));
                }
                Part::Call(Call { words, folders, .. }) if !listed("mkdir touch chmod", &words[0].text) => {
                    let read =
                        |folder: &PathBuf| Arguments::read(&words, folder, &self.bounds, &mut entries_left);
                    paths.extend(folders.iter().filter_map(read).flat_map(|arguments| arguments.changed));
                }
                _ => {}
            }
        }
        paths
    }

    /// Whether an allow rule covers one of the calls of `command`.
    pub fn has_rule_for(&self, command: &str) -> bool {
        let is_covered =
            |part: &Part| matches!(part, Part::Call(call) if self.words_vouched(&call.words).is_some());
        Script::parse(command).parts.iter().any(is_covered)
    }

    pub(super) fn judge_unconfined(&self, parts: &[Part]) -> Verdict {
        let mut entries_left = MAX_ENTRIES;
        parts.iter().map(|part| self.judge_part(part, &mut entries_left)).fold(Verdict::Allow, Verdict::and)
    }

    /// Denials and the agent's own list hold at every level.
    pub(super) fn breaks_limit(&self, part: &Part) -> Option<String> {
        if let Some(denial) = self.denied.iter().find(|denial| deny::may_run(denial, part)) {
            return Some(format!(
                "'{denial}' is denied, and this command runs it or could. Use plain commands that avoid it."
            ));
        }
        if self.project_denies_part(part) {
            return Some(DENIED.to_owned());
        }
        let only = self.only.as_ref()?;
        let within = match part {
            Part::Call(Call { words, .. }) => {
                let spelt = only.iter().filter(|rule| rule.starts(words)).map(|rule| rule.0.len()).max();
                words[0] == Word::literal("cd")
                    || spelt.is_some_and(|spelt| hazards(words).iter().all(|&at| at < spelt))
            }
            Part::Set(name, value) => programs::is_harmless_variable(name, value),
            Part::UnknownFolder | Part::Unread(_) => false,
            Part::Wrapper(_) | Part::Read(..) | Part::Write(..) | Part::Get(_) => true,
        };
        let names = || only.iter().map(Prefix::to_string).collect::<Vec<_>>().join(", ");
        (!within).then(|| format!("This agent's file allows only these commands: {}.", names()))
    }

    fn judge_part(&self, part: &Part, entries_left: &mut usize) -> Verdict {
        match part {
            Part::Read(target, _) | Part::Write(target, _) if is_device(target) => Verdict::Allow,
            Part::Write(target, folders) => self.judge_target(target, folders, Self::judge_change),
            _ if self.level == Permission::Yolo => Verdict::Allow,
            Part::Read(target, folders) => self.judge_target(target, folders, Self::judge_read),
            Part::Call(call) => {
                let verdicts = call.folders.iter().map(|folder| {
                    match Arguments::read(&call.words, folder, &self.bounds, entries_left) {
                        Some(arguments) => self.judge_call(&call.words, folder, &arguments),
                        None => self.beyond("name this many files in one command", None),
                    }
                });
                verdicts.fold(Verdict::Allow, Verdict::and)
            }
            Part::Set(name, value)
                if self.level == Permission::SafeEdit
                    && value.form != Form::Unknown
                    && !programs::redirects_commands(name) =>
            {
                Verdict::Allow
            }
            Part::Set(name, value) => self.judge_variable(name, value),
            Part::Get(name) if is_secret_variable(name) => self.beyond(&format!("read ${name}"), None),
            Part::Wrapper(_) | Part::Get(_) => Verdict::Allow,
            Part::UnknownFolder | Part::Unread(_) => {
                self.beyond("run a command this involved; use plain commands", None)
            }
        }
    }

    /// Allows a variable that changes nothing about what runs, or that a `NAME=` rule covers.
    pub(super) fn judge_variable(&self, name: &str, value: &Word) -> Verdict {
        let rule = format!("{name}=");
        if programs::is_harmless_variable(name, value)
            || self.words_vouched(&[Word::literal(&rule)]).is_some()
        {
            return Verdict::Allow;
        }
        self.beyond(&format!("set {name}"), Some(rule))
    }

    fn judge_target(&self, target: &Word, folders: &Folders, judge: fn(&Self, &Path) -> Verdict) -> Verdict {
        let known = match target.form {
            Form::Literal => Verdict::Allow,
            _ => self.beyond("redirect to a computed name", None),
        };
        folders
            .iter()
            .map(|folder| judge(self, &self.bounds.join(folder, target.path())))
            .fold(known, Verdict::and)
    }

    pub(super) fn judge_change(&self, path: &Path) -> Verdict {
        self.judge(&Action::Edit { path: path.to_owned() })
    }

    /// A user's rule vouches for the words that it spells out. Those after them are still looked at.
    pub(super) fn judge_call(&self, words: &[Word], folder: &Path, arguments: &Arguments) -> Verdict {
        if let Some(path) = &arguments.secret {
            return Verdict::Forbid { why: secret(path) };
        }
        let changes = arguments.changed.iter().map(|path| self.judge_change(path));
        let mut verdict = changes.fold(Verdict::Allow, Verdict::and);
        if words[0].text == "git" && self.bounds.is_in_bare_repository(folder) {
            let doing = "run git in a bare repository, whose settings could start a program";
            verdict = verdict.and(self.beyond(doing, None));
        }

        let may_change_files = self.level > Permission::ReadOnly;
        let offered = arguments.default.filter(|(default, _)| {
            may_change_files || (default.reads_only() && programs::hazards(words).is_empty())
        });
        let needed = arguments.words_needed();
        if self.words_vouched(words).or(offered.map(|_| 0)).is_some_and(|vouched| needed <= vouched) {
            return verdict;
        }
        let doing = match (arguments.default, arguments.doubt.and_then(|at| words.get(at..=at))) {
            (Some((_, length)), Some(word)) => {
                format!("run {} with {}", shown(&words[..length]), shown(word))
            }
            _ => format!("run {}", shown(words)),
        };
        verdict.and(self.beyond(&doing, suggestion(words, needed)))
    }

    /// How many words the user's longest matching rule spells out.
    pub(super) fn words_vouched(&self, words: &[Word]) -> Option<usize> {
        let rules =
            self.allowed.iter().filter(|rule| self.level > Permission::ReadOnly && rule.starts(words));
        rules.map(|rule| rule.0.len()).max()
    }
}

pub(super) fn shown(words: &[Word]) -> String {
    if words.iter().any(|word| word.form == Form::Unknown) {
        return "words that the shell computes".to_owned();
    }
    format!("`{}`", one_line(&Prefix::of(words).to_string(), 80))
}

/// Whether this is a `git clean` that removes ignored files too.
fn is_git_clean(words: &[Word]) -> bool {
    let gives = |options| words.iter().any(|word| word.gives(options));
    words[0].text == "git"
        && words.get(1).is_some_and(|verb| verb.text == "clean")
        && gives("-x -X")
        && !gives("-n --dry-run")
}
