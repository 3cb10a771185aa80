//! The verdict on a command line that the kernel will limit, and which of its calls run outside.
//!
//! The rules stop what a line plainly says. What they do not understand runs.

use std::path::{Path, PathBuf};

use super::arguments::{CallArguments, MAX_ENTRIES};
use super::paths::{PathBounds, Zone};
use super::programs::{CommandKind, only_reads};
use super::reach::{self, CommandReach};
use super::shell::{self, ShellCall, ShellPart};
use super::suggest::suggestion;
use super::unconfined::{UnconfinedRules, shown_words};
use super::verdict::Verdict;
use super::word::{Word, WordForm};
use crate::domain::Permission;
use crate::domain::text::command_line;

/// These act on the shell itself, so running them elsewhere would do nothing.
const BUILT_INS: &[&str] = &[
    ".", ":", "[", "[[", "alias", "break", "cd", "command", "continue", "declare", "echo", "eval", "exec",
    "exit", "export", "false", "local", "popd", "printf", "pushd", "pwd", "read", "return", "set", "shift",
    "shopt", "source", "test", "trap", "true", "type", "ulimit", "umask", "unset", "wait",
];

/// Their arguments name files in a container or on another machine, so a rule covers whatever follows it.
const REMOTE_PROGRAMS: &[&str] =
    &["docker", "podman", "nerdctl", "docker-compose", "kubectl", "ssh", "gh", "glab"];

/// Whose `.git` the workspace has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GitFolder {
    Users,
    /// That of a worktree of ours, in which git may write.
    Ours,
}

/// Which calls of a command line may run outside the sandbox.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum OutsideScope {
    /// Those that an allow rule covers.
    ByRule,
    /// Also those that made the verdict open. An approval, or a rule in the CLI, has allowed the line.
    WhereNeeded,
    /// Someone was asked to let this very line out.
    Everywhere,
}

/// One call that may run outside the sandbox.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OutsideCall {
    /// Its words, as far as they are known before the shell runs. Never empty.
    pub words: Vec<String>,
    /// Whether `words` are all that the call has.
    is_complete: bool,
    /// The variables that the line sets, and that the call gets.
    pub variables: Vec<String>,
    pub leave: OutsideScope,
}

/// Where one call runs.
#[derive(Clone, Copy, PartialEq)]
enum Placement {
    /// In the sandbox, unless an approval lets it out.
    Inside,
    /// In the sandbox even with an approval: it only reads, or only changes files of the workspace.
    AlwaysInside,
    Outside,
    /// Outside, if a rule turns out to cover the words and the folder that the shell computes.
    Undecided,
}

struct JudgedCall<'a> {
    call: &'a ShellCall,
    verdict: Verdict,
    placement: Placement,
    /// The rule that would let it run outside.
    rule: Option<String>,
}

impl JudgedCall<'_> {
    fn runs_outside(&self, leave: OutsideScope) -> bool {
        match (self.placement, leave) {
            (Placement::Outside | Placement::Undecided, _)
            | (Placement::Inside, OutsideScope::Everywhere) => true,
            (Placement::Inside, OutsideScope::WhereNeeded) => self.verdict != Verdict::Allow,
            (Placement::Inside, OutsideScope::ByRule) | (Placement::AlwaysInside, _) => false,
        }
    }

    /// `None` when not even its program is known before the shell runs.
    fn way_out(&self, leave: OutsideScope, variables: &[String]) -> Option<OutsideCall> {
        // The shell expands a tilde, and trims the lines of a substituted message.
        let is_known = |word: &&Word| {
            word.form == WordForm::Literal && !word.text.starts_with('~') && !word.text.contains('\n')
        };
        let written = &self.call.written;
        let words: Vec<_> = written.iter().take_while(is_known).map(|word| word.text.clone()).collect();
        if words.is_empty() {
            return None;
        }
        let leave = match self.placement {
            Placement::Undecided if leave < OutsideScope::Everywhere => OutsideScope::ByRule,
            _ => leave,
        };
        Some(OutsideCall {
            is_complete: words.len() == written.len(),
            words,
            variables: variables.to_vec(),
            leave,
        })
    }
}

pub struct ConfinedRules<'a> {
    /// A call that leaves the sandbox has to pass these too.
    unconfined: UnconfinedRules<'a>,
    level: Permission,
    bounds: &'a PathBounds,
    git_folder: GitFolder,
}

impl<'a> ConfinedRules<'a> {
    pub fn new(unconfined: UnconfinedRules<'a>, git_folder: GitFolder) -> Self {
        Self { unconfined, level: unconfined.files.level, bounds: unconfined.files.bounds, git_folder }
    }

    pub fn judge(&self, parts: &[ShellPart]) -> Verdict {
        let calls = self.judge_calls(parts);
        let may_run_outside = calls.iter().any(|call| {
            matches!(call.placement, Placement::Outside | Placement::Undecided)
                || call.verdict != Verdict::Allow
        });
        let on_other_parts = parts.iter().map(|part| match part {
            ShellPart::Read(target, folders) | ShellPart::Write(target, folders)
                if target.form != WordForm::Unknown =>
            {
                Verdict::all(folders.iter().map(|folder| self.judge_redirection(part, target, folder)))
            }
            // The variable would follow a call out of the sandbox, where it could change what runs.
            ShellPart::Set(name, value) if may_run_outside && name.contains(char::is_uppercase) => {
                self.unconfined.judge_variable(name, value)
            }
            _ => Verdict::Allow,
        });
        Verdict::all(calls.into_iter().map(|call| call.verdict).chain(on_other_parts))
    }

    pub fn outside_calls(&self, command: &str, folder: &Path, leave: OutsideScope) -> Vec<OutsideCall> {
        if self.level == Permission::ReadOnly {
            return Vec::new();
        }
        let parts = shell::parse_in(command, folder);
        let mut variables = Vec::new();
        for part in &parts {
            if let ShellPart::Set(name, value) = part
                && (leave > OutsideScope::ByRule
                    || self.unconfined.judge_variable(name, value) == Verdict::Allow)
            {
                variables.push(name.clone());
            }
        }
        let leaving = self.judge_calls(&parts).into_iter().filter(|judged| judged.runs_outside(leave));
        leaving.filter_map(|judged| judged.way_out(leave, &variables)).collect()
    }

    pub fn lets_out(&self, way_out: &OutsideCall, words: &[String], folder: &Path) -> bool {
        let is_that_call =
            if way_out.is_complete { words == way_out.words } else { words.starts_with(&way_out.words) };
        if !is_that_call {
            return false;
        }
        if way_out.leave > OutsideScope::ByRule {
            return true;
        }
        // The rule has to cover the words that the shell has computed too.
        let parts = shell::parse_in(&command_line(words), folder);
        self.judge_calls(&parts).iter().any(|call| call.placement == Placement::Outside)
    }

    pub fn rules_to_leave(&self, parts: &[ShellPart]) -> Vec<String> {
        let mut rules = Vec::new();
        for judged in self.judge_calls(parts) {
            if judged.placement == Placement::Inside && !self.is_git_that_may_write(&judged.call.words) {
                rules.extend(judged.rule);
            }
        }
        rules.retain(|rule| self.unconfined.allowed.iter().all(|allowed| allowed.to_string() != *rule));
        if rules.is_empty() {
            return rules;
        }
        for part in parts {
            if let ShellPart::Set(name, value) = part
                && let Verdict::Open { rules: wanted } = self.unconfined.judge_variable(name, value)
            {
                rules.extend(wanted);
            }
        }
        rules
    }

    /// In our own worktree only the git commands that change its settings can meet a limit.
    fn is_git_that_may_write(&self, words: &[Word]) -> bool {
        self.git_folder == GitFolder::Ours
            && reach::of(words) == Some(CommandReach::Repository)
            && !words[1].is_one_of(&["config", "remote", "branch", "submodule"])
    }

    /// Judges each call once for every folder that it may run in.
    fn judge_calls<'p>(&self, parts: &'p [ShellPart]) -> Vec<JudgedCall<'p>> {
        let mut judged = Vec::new();
        let mut entries_left = MAX_ENTRIES;
        let mut is_folder_known = true;
        for part in parts {
            match part {
                ShellPart::UnknownFolder => is_folder_known = false,
                ShellPart::Call(call) => {
                    for folder in &call.folders {
                        let arguments =
                            CallArguments::read(&call.words, folder, self.bounds, &mut entries_left)
                                .unwrap_or_else(|| CallArguments::too_many(&call.words));
                        let known_folder = is_folder_known.then_some(folder.as_path());
                        let (verdict, placement) = self.judge_call(call, known_folder, &arguments);
                        let rule = self.rule_to_leave(&call.words, &arguments);
                        judged.push(JudgedCall { call, verdict, placement, rule });
                    }
                }
                _ => {}
            }
        }
        judged
    }

    /// `folder` is `None` when the shell computes it.
    fn judge_call(
        &self,
        call: &ShellCall,
        folder: Option<&Path>,
        arguments: &CallArguments,
    ) -> (Verdict, Placement) {
        let words = &call.words;
        if let Some(secret) = &arguments.secret {
            return (self.judge_naming_secret(words, secret, folder), Placement::AlwaysInside);
        }
        let on_changes = Verdict::all(arguments.changed.iter().map(|path| self.judge_change(path)));
        if self.gains_nothing_outside(words, arguments) {
            return (on_changes, Placement::AlwaysInside);
        }

        let folder_in_workspace =
            folder.map(|folder| self.bounds.absolute(folder)).filter(|folder| self.is_in_workspace(folder));
        if folder_in_workspace.as_ref().is_some_and(|folder| self.is_covered(words, folder, arguments)) {
            return (on_changes, Placement::Outside);
        }
        let is_computed = folder.is_none() || call.written.iter().any(|word| word.form == WordForm::Unknown);
        if is_computed && self.may_be_covered(words) {
            return (on_changes, Placement::Undecided);
        }
        if self.cannot_work_inside(words, folder_in_workspace) {
            let doing = format!("run {}", shown_words(words));
            let on_leaving = Verdict::without_rule(self.level, &doing, self.rule_to_leave(words, arguments));
            return (on_changes.and(on_leaving), Placement::Inside);
        }
        (on_changes, Placement::Inside)
    }

    /// A call may learn that a secret of the workspace exists. The kernel hides one that lies elsewhere, and its
    /// name is not ours to show.
    fn judge_naming_secret(&self, words: &[Word], secret: &Path, folder: Option<&Path>) -> Verdict {
        let path = self.bounds.join(folder.unwrap_or(Path::new("")), secret);
        if self.bounds.locate(&path).zone == Zone::Workspace && only_looks_at_names(words) {
            Verdict::Allow
        } else {
            Verdict::secret(secret)
        }
    }

    /// Whether the call is the shell's own, or a reading or file command that keeps to the workspace.
    fn gains_nothing_outside(&self, words: &[Word], arguments: &CallArguments) -> bool {
        let runs_no_code =
            arguments.kind().is_some_and(|kind| !matches!(kind, CommandKind::Builds | CommandKind::Runs));
        words[0].is_one_of(BUILT_INS)
            || (runs_no_code && arguments.last_doubtful.is_none() && self.changes_only_workspace(arguments))
    }

    /// Whether one of the user's rules lets the call run outside.
    fn is_covered(&self, words: &[Word], folder: &Path, arguments: &CallArguments) -> bool {
        let Some(length) = self.unconfined.longest_rule_for(words) else { return false };
        if words[0].is_one_of(REMOTE_PROGRAMS) {
            return true;
        }
        arguments.words_needed() <= length
            && self.unconfined.judge_call(words, folder, arguments) == Verdict::Allow
    }

    /// Whether a rule might cover this call, once the shell has computed its words or its folder.
    fn may_be_covered(&self, words: &[Word]) -> bool {
        if self.level == Permission::ReadOnly {
            return false;
        }
        let known = words.iter().take_while(|word| word.form == WordForm::Literal).count();
        // In `git -C "$PWD" add` the word that a rule names comes after the computed one.
        let hides_its_verb = known == 2 && words[0].text == "git" && words[1].text == "-C";
        self.unconfined.longest_rule_for(words).is_some()
            || (hides_its_verb && self.unconfined.allowed.iter().any(|rule| rule.0[0] == "git"))
    }

    /// Whether the call plainly does something that the sandbox forbids, so that it is better to ask first.
    fn cannot_work_inside(&self, words: &[Word], folder_in_workspace: Option<PathBuf>) -> bool {
        match reach::of(words) {
            Some(CommandReach::World) => true,
            // Outside the workspace the kernel decides, since git may write in a temporary folder.
            Some(CommandReach::Repository) => {
                self.git_folder == GitFolder::Users
                    && folder_in_workspace
                        .is_some_and(|folder| !self.makes_repository_elsewhere(words, &folder))
            }
            None => false,
        }
    }

    fn makes_repository_elsewhere(&self, git_words: &[Word], folder: &Path) -> bool {
        if !git_words[1].is_one_of(&["init", "clone"]) {
            return false;
        }
        let target = &git_words[git_words.len() - 1];
        target.form == WordForm::Unknown || !self.is_in_workspace(&self.bounds.join(folder, target.path()))
    }

    /// The rule to offer for running this call outside.
    fn rule_to_leave(&self, words: &[Word], arguments: &CallArguments) -> Option<String> {
        // No rule lets a file command change what lies outside the workspace.
        if !self.changes_only_workspace(arguments) {
            return None;
        }
        let doubtful = arguments.last_doubtful.and_then(|at| words.get(at));
        let is_computed = doubtful.is_some_and(|word| word.form == WordForm::Unknown);
        let needed =
            if is_computed || words[0].is_one_of(REMOTE_PROGRAMS) { 0 } else { arguments.words_needed() };
        suggestion(words, needed)
    }

    fn judge_redirection(&self, part: &ShellPart, target: &Word, folder: &Path) -> Verdict {
        let path = self.bounds.join(folder, target.path());
        if self.bounds.locate(&path).is_secret {
            return Verdict::secret(target.path());
        }
        if matches!(part, ShellPart::Write(..)) { self.judge_change(&path) } else { Verdict::Allow }
    }

    fn judge_change(&self, path: &Path) -> Verdict {
        match self.bounds.locate(path).zone {
            // The kernel decides, as some places outside the workspace may be written.
            Zone::Outside | Zone::Extra => Verdict::Allow,
            Zone::Control if self.level > Permission::ReadOnly => {
                let looks_like_new_folder = !path.exists() && path.extension().is_none();
                if looks_like_new_folder {
                    return Verdict::Allow;
                }
                let why =
                    "A command cannot change a CLI's settings. Use your edit tool, which asks the user.";
                Verdict::Forbid { why: why.to_owned() }
            }
            Zone::Workspace | Zone::Git | Zone::Control => self.unconfined.files.judge_edit(path),
        }
    }

    fn changes_only_workspace(&self, arguments: &CallArguments) -> bool {
        arguments.changed.iter().all(|path| self.is_in_workspace(path))
    }

    fn is_in_workspace(&self, path: &Path) -> bool {
        self.bounds.locate(path).zone.is_inside()
    }
}

/// Whether a call shows that a file is there, and nothing of what it holds.
fn only_looks_at_names(words: &[Word]) -> bool {
    let is_git_listing = words[0].text == "git"
        && words.get(1).is_some_and(|verb| verb.is_one_of(&["check-ignore", "ls-files"]));
    (is_git_listing || words[0].is_one_of(&["ls", "test", "[", "stat", "find"])) && only_reads(words)
}
