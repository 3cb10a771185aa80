//! The verdict on a command line that the kernel will limit, and which of its calls run outside.
//!
//! The rules stop what a line plainly says. What they do not understand runs.

use std::path::{Path, PathBuf};

use super::arguments::{Arguments, MAX_ENTRIES};
use super::commands::shown;
use super::listed;
use super::paths::Zone;
use super::programs::{Kind, only_reads};
use super::reach::{self, Reach};
use super::rules::{GitFolder, Rules, Verdict, secret};
use super::shell::{Call, Part, Script};
use super::suggest::suggestion;
use super::word::{Form, Word};
use crate::domain::Permission;
use crate::domain::text::command_line;

/// These act on the shell itself, so running them elsewhere would do nothing.
const BUILT_INS: &str = "\
    . : [ [[ alias break cd command continue declare echo eval exec exit export false local popd printf pushd pwd \
    read return set shift shopt source test trap true type ulimit umask unset wait";

/// Their arguments name files in a container or on another machine, so a rule covers whatever follows it.
const REMOTE_PROGRAMS: &str = "docker podman nerdctl docker-compose kubectl ssh gh glab";

/// Which calls of a command line may run outside the sandbox.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Leave {
    /// Those that an allow rule covers.
    ByRule,
    /// Also those that made the verdict open. An approval, or a rule in the CLI, has allowed the line.
    WhereNeeded,
    /// Someone was asked to let this very line out.
    Everywhere,
}

/// One call that may run outside the sandbox.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct WayOut {
    /// Its words, as far as they are known before the shell runs. Never empty.
    pub words: Vec<String>,
    is_complete: bool,
    /// The variables that the line sets, and that the call gets.
    pub variables: Vec<String>,
    pub leave: Leave,
}

impl WayOut {
    /// Whether these are its words, now that the shell has worked them out, and the rules still agree.
    pub fn admits(&self, words: &[String], folder: &Path, rules: &Rules) -> bool {
        let fits = if self.is_complete { words == self.words } else { words.starts_with(&self.words) };
        let is_covered = || {
            let parts = Script::parse_in(&command_line(words), folder).parts;
            rules.judge_calls(&parts).iter().any(|call| call.side == Side::Outside)
        };
        fits && (self.leave > Leave::ByRule || is_covered())
    }
}

/// Where one call runs.
#[derive(PartialEq)]
enum Side {
    Inside,
    /// Inside, even with leave: it only reads, or only changes files of the workspace.
    AlwaysInside,
    Outside,
    /// Outside, if a rule turns out to cover the words and the folder that the shell computes.
    Undecided,
}

struct Judged<'a> {
    call: &'a Call,
    verdict: Verdict,
    side: Side,
    /// The rule that would let it run outside.
    rule: Option<String>,
}

impl Rules {
    pub(super) fn judge_confined(&self, parts: &[Part]) -> Verdict {
        let calls = self.judge_calls(parts);
        let leaves = calls.iter().any(|call| {
            matches!(call.side, Side::Outside | Side::Undecided) || call.verdict != Verdict::Allow
        });
        let others = parts.iter().map(|part| match part {
            Part::Read(target, folders) | Part::Write(target, folders) if target.form != Form::Unknown => {
                let judge = |folder: &PathBuf| {
                    let path = self.bounds.join(folder, target.path());
                    match part {
                        _ if self.bounds.locate(&path).secret => {
                            Verdict::Forbid { why: secret(target.path()) }
                        }
                        Part::Write(..) => self.judge_confined_change(&path),
                        _ => Verdict::Allow,
                    }
                };
                folders.iter().map(judge).fold(Verdict::Allow, Verdict::and)
            }
            // It would follow the call out, where it could change what runs.
            Part::Set(name, value) if leaves && name.contains(char::is_uppercase) => {
                self.judge_variable(name, value)
            }
            _ => Verdict::Allow,
        });
        calls.iter().map(|call| call.verdict.clone()).chain(others).fold(Verdict::Allow, Verdict::and)
    }

    /// The leave that an open command has once somebody allows it.
    pub fn leave_when_allowed(&self) -> Leave {
        // The stricter rules may have found the line open without understanding any of its calls.
        if self.is_confined() { Leave::WhereNeeded } else { Leave::Everywhere }
    }

    /// The calls that run outside when `command`, which is not forbidden, starts in `folder`.
    pub fn ways_out(&self, command: &str, folder: &Path, leave: Leave) -> Vec<WayOut> {
        if self.level == Permission::ReadOnly {
            return Vec::new();
        }
        let parts = Script::parse_in(command, folder).parts;
        let names = parts.iter().filter_map(|part| match part {
            Part::Set(name, value)
                if leave > Leave::ByRule || self.judge_variable(name, value) == Verdict::Allow =>
            {
                Some(name.clone())
            }
            _ => None,
        });
        let variables: Vec<String> = names.collect();
        let leaves = |judged: &Judged| match (&judged.side, leave) {
            (Side::Outside | Side::Undecided, _) | (Side::Inside, Leave::Everywhere) => true,
            (Side::Inside, Leave::WhereNeeded) => judged.verdict != Verdict::Allow,
            (Side::Inside, Leave::ByRule) | (Side::AlwaysInside, _) => false,
        };
        let way_out = |judged: Judged| {
            // The shell expands a tilde, and trims the lines of a substituted message.
            let is_known = |word: &&Word| {
                word.form == Form::Literal && !word.text.starts_with('~') && !word.text.contains('\n')
            };
            let written = &judged.call.written;
            let words: Vec<_> = written.iter().take_while(is_known).map(|word| word.text.clone()).collect();
            (!words.is_empty()).then(|| WayOut {
                is_complete: words.len() == written.len(),
                words,
                variables: variables.clone(),
                leave: match judged.side {
                    Side::Undecided if leave < Leave::Everywhere => Leave::ByRule,
                    _ => leave,
                },
            })
        };
        self.judge_calls(&parts).into_iter().filter(leaves).filter_map(way_out).collect()
    }

    /// The `allow_commands` entries that would let the calls of `command` run outside.
    pub fn rules_to_leave(&self, command: &str) -> Vec<String> {
        let parts = Script::parse(command).parts;
        let inside = self.judge_calls(&parts).into_iter().filter(|judged| judged.side == Side::Inside);
        let inside = inside.filter(|judged| !self.is_git_that_may_write(&judged.call.words));
        let mut rules: Vec<String> = inside.filter_map(|judged| judged.rule).collect();
        rules.retain(|rule| self.allowed.iter().all(|allowed| allowed.to_string() != *rule));
        if rules.is_empty() {
            return rules;
        }
        for part in &parts {
            if let Part::Set(name, value) = part
                && let Verdict::Open { rules: wanted } = self.judge_variable(name, value)
            {
                rules.extend(wanted);
            }
        }
        rules
    }

    /// In our own worktree only the git commands that change its settings can meet a limit.
    fn is_git_that_may_write(&self, words: &[Word]) -> bool {
        self.git_folder == GitFolder::Ours
            && reach::of(words) == Some(Reach::Repository)
            && !listed("config remote branch submodule", &words[1].text)
    }

    /// Whether a rule might cover this call, once the shell has computed its words or its folder.
    fn may_be_covered(&self, call: &Call, is_folder_known: bool) -> bool {
        let Call { words, written, .. } = call;
        let known = words.iter().take_while(|word| word.form == Form::Literal).count();
        let is_computed = !is_folder_known || written.iter().any(|word| word.form == Form::Unknown);
        // In `git -C "$PWD" add` the word that a rule names comes after the computed one.
        let hides_its_verb = known == 2 && words[0].text == "git" && words[1].text == "-C";
        let has_rule = self.words_vouched(words).is_some()
            || (hides_its_verb && self.allowed.iter().any(|rule| rule.0[0] == "git"));
        is_computed && has_rule && self.level > Permission::ReadOnly
    }

    fn judge_calls<'a>(&self, parts: &'a [Part]) -> Vec<Judged<'a>> {
        let (mut judged, mut entries_left, mut is_folder_known) = (Vec::new(), MAX_ENTRIES, true);
        for part in parts {
            match part {
                Part::UnknownFolder => is_folder_known = false,
                Part::Call(call) => judged.extend(call.folders.iter().map(|folder| {
                    let arguments = Arguments::read(&call.words, folder, &self.bounds, &mut entries_left);
                    // With too many names to look at, no rule vouches for it.
                    let unread = || Arguments { doubt: Some(call.words.len()), ..Arguments::default() };
                    self.judge_confined_call(
                        call,
                        is_folder_known.then_some(folder),
                        &arguments.unwrap_or_else(unread),
                    )
                })),
                _ => {}
            }
        }
        judged
    }

    fn judge_confined_call<'a>(
        &self,
        call: &'a Call,
        folder: Option<&PathBuf>,
        arguments: &Arguments,
    ) -> Judged<'a> {
        let words = &call.words;
        let is_inside = |path: &PathBuf| self.bounds.locate(path).zone.is_inside();
        // No rule lets a file command change what lies outside the workspace.
        let is_remote = listed(REMOTE_PROGRAMS, &words[0].text);
        let is_computed = |at: usize| words.get(at).is_some_and(|word| word.form == Form::Unknown);
        let needed =
            if is_remote || arguments.doubt.is_some_and(is_computed) { 0 } else { arguments.words_needed() };
        let rule = suggestion(words, needed).filter(|_| arguments.changed.iter().all(is_inside));
        let judged = |verdict, side| Judged { call, verdict, side, rule: rule.clone() };
        if let Some(path) = &arguments.secret {
            // The kernel hides a secret that lies elsewhere, and its name is not ours to show.
            let place = self.bounds.locate(&self.bounds.join(folder.map_or(Path::new(""), |it| it), path));
            if place.zone == Zone::Workspace && only_looks_at_names(words) {
                return judged(Verdict::Allow, Side::AlwaysInside);
            }
            return judged(Verdict::Forbid { why: secret(path) }, Side::AlwaysInside);
        }
        let changes = arguments.changed.iter().map(|path| self.judge_confined_change(path));
        let changes = changes.fold(Verdict::Allow, Verdict::and);
        let gains_nothing = arguments.kind().is_some_and(|kind| !matches!(kind, Kind::Builds | Kind::Runs))
            && arguments.doubt.is_none()
            && arguments.changed.iter().all(is_inside);
        if gains_nothing || listed(BUILT_INS, &words[0].text) {
            return judged(changes, Side::AlwaysInside);
        }

        let here = folder.map(|folder| self.bounds.join(folder, Path::new(""))).filter(is_inside);
        let is_covered = |here: &PathBuf| {
            self.words_vouched(words).is_some_and(|vouched| {
                is_remote
                    || (arguments.words_needed() <= vouched
                        && self.judge_call(words, here, arguments) == Verdict::Allow)
            })
        };
        if here.as_ref().is_some_and(is_covered) {
            return judged(changes, Side::Outside);
        }
        if self.may_be_covered(call, folder.is_some()) {
            return judged(changes, Side::Undecided);
        }
        let makes_one_elsewhere = |here: &PathBuf| {
            let last = &words[words.len() - 1];
            listed("init clone", &words[1].text)
                && (last.form == Form::Unknown || !is_inside(&self.bounds.join(here, last.path())))
        };
        let needs_leave = match reach::of(words) {
            Some(Reach::World) => true,
            // In a temporary folder git may write, and anywhere else the kernel stops it.
            Some(Reach::Repository) => {
                self.git_folder == GitFolder::Users && here.is_some_and(|here| !makes_one_elsewhere(&here))
            }
            None => false,
        };
        if needs_leave {
            return judged(
                changes.and(self.beyond(&format!("run {}", shown(words)), rule.clone())),
                Side::Inside,
            );
        }
        judged(changes, Side::Inside)
    }

    /// Outside the workspace the kernel decides, as some places there may be written.
    fn judge_confined_change(&self, path: &Path) -> Verdict {
        match self.bounds.locate(path).zone {
            Zone::Outside | Zone::Extra => Verdict::Allow,
            Zone::Control
                if self.level > Permission::ReadOnly && !path.exists() && path.extension().is_none() =>
            {
                Verdict::Allow
            }
            Zone::Control if self.level > Permission::ReadOnly => Verdict::Forbid {
                why: "A command cannot change a CLI's settings. Use your edit tool, which asks the user."
                    .to_owned(),
            },
            Zone::Workspace | Zone::Git | Zone::Control => self.judge_change(path),
        }
    }
}

/// Whether a call shows that a file is there, and nothing of what it holds.
fn only_looks_at_names(words: &[Word]) -> bool {
    let is_gits = words[0].text == "git"
        && words.get(1).is_some_and(|verb| listed("check-ignore ls-files", &verb.text));
    (is_gits || listed("ls test [ stat find", &words[0].text)) && only_reads(words)
}
