//! The rules of one turn, and every question that the rest of the crate asks of them.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use super::cli::{Denial, ProjectDenials, Provided};
use super::clues::CommandClues;
use super::confined::{ConfinedRules, GitFolder, OutsideCall, OutsideScope};
use super::file_names::may_hold_settings;
use super::file_rules::FileRules;
use super::mask::Credential;
use super::paths::PathBounds;
use super::prefix::Prefix;
use super::private_settings::credentials_in_settings;
use super::scripts::ScriptsOfCommand;
use super::secret_files::{FoundSecrets, UnreadablePatterns};
use super::secrets::SecretPaths;
use super::shell::{self, ShellPart};
use super::unconfined::UnconfinedRules;
use super::verdict::{Verdict, credentials_message};
use super::word::Word;
use super::{builds, deny, effects, known_tools, only_commands, programs, secret_files};
use crate::config::Config;
use crate::domain::{Action, Failure, Permission, ToolKind, ToolLimits};

/// What one turn may do: its level, the user's command rules and its agent's limits.
#[derive(Debug, Clone)]
pub struct Rules {
    level: Permission,
    bounds: PathBounds,
    allowed: Vec<Prefix>,
    denied: Vec<Prefix>,
    project_denials: ProjectDenials,
    /// The only commands that the agent's file lets it run, if the file has such a list.
    only_commands: Option<Vec<Prefix>>,
    tools: ToolLimits,
    /// Whether the kernel limits commands, so that those the rules do not know may run.
    is_confined: bool,
    git_folder: GitFolder,
    /// The backend has no tool for reading but its shell.
    reads_through_shell: bool,
    secret_files: Arc<OnceLock<FoundSecrets>>,
}

impl Rules {
    pub fn new(config: &Config, level: Permission, root: &Path, tools: &ToolLimits) -> Result<Self, Failure> {
        let parse = |source: &str, rules: &[String], read: fn(&str) -> Result<Prefix, Failure>| {
            let rules = rules.iter().map(|rule| read(rule)).collect::<Result<Vec<_>, _>>();
            rules.map_err(|failure| failure.within(&format!("Bad configuration: {source}")))
        };
        let mut denied = parse("deny_commands", &config.settings.deny_commands, Prefix::denial)?;
        denied.extend(parse("the agent's file", &tools.deny_commands, Prefix::denial)?);
        let only_commands =
            tools.only_commands.as_ref().map(|rules| parse("the agent's file", rules, Prefix::allowance));
        Ok(Self {
            level,
            bounds: PathBounds::new(config, root)?,
            allowed: parse("allow_commands", &config.settings.allow_commands, Prefix::allowance)?,
            denied,
            project_denials: ProjectDenials::default(),
            only_commands: only_commands.transpose()?,
            tools: tools.clone(),
            is_confined: false,
            git_folder: GitFolder::Users,
            reads_through_shell: false,
            secret_files: Arc::default(),
        })
    }

    /// For commands that run in the sandbox.
    #[must_use]
    pub fn confined(self, git_folder: GitFolder) -> Self {
        let git_folder = if self.level == Permission::ReadOnly { GitFolder::Users } else { git_folder };
        Self { is_confined: self.level < Permission::Yolo, git_folder, ..self }
    }

    /// Adds the user's allow rules in a CLI. Those that are more than the first words of a command are left to it.
    #[must_use]
    pub fn also_allowing(mut self, rules: &[String]) -> Self {
        let prefixes = rules.iter().flat_map(|rule| Prefix::allowance(rule));
        self.allowed.extend(prefixes.filter(|prefix| prefix.0.iter().all(|word| !word.contains('*'))));
        self
    }

    /// Adds the deny rules of a project's settings for a CLI.
    #[must_use]
    pub fn also_denying(mut self, rules: &[String]) -> Self {
        self.denied.extend(rules.iter().flat_map(|rule| Prefix::denial(rule)));
        self
    }

    /// Adds the deny rules of a project's settings that are about files, the web and tools.
    #[must_use]
    pub fn also_forbidding(mut self, denials: &[Denial]) -> Self {
        self.project_denials.extend(denials);
        self
    }

    /// Adds the files and tools that the CLI tells its model to use.
    #[must_use]
    pub fn providing(mut self, provided: Provided) -> Self {
        self.bounds.provided = provided;
        self
    }

    /// For a backend that can read files only through its shell. An agent that may read may then run commands
    /// that only read, whatever its file says of commands.
    #[must_use]
    pub fn reading_through_shell(self) -> Self {
        Self { reads_through_shell: true, ..self }
    }

    pub fn is_confined(&self) -> bool {
        self.is_confined
    }

    /// The verdict on a command line that starts in `folder`.
    pub fn judge_command(&self, command: &str, folder: &Path) -> Verdict {
        if self.allows_as_reading(command, folder) {
            return Verdict::Allow;
        }
        if !self.tools.allows(ToolKind::Shell) {
            return Verdict::tool_withheld(ToolKind::Shell);
        }
        let parts = shell::parse_in(command, folder);
        if let Some(refusal) = parts.iter().find_map(|part| self.refusal_at_every_level(part)) {
            return refusal;
        }
        if self.is_confined {
            return self.confined_rules().judge(&parts);
        }
        // Nothing masks this command's output.
        match effects::printed_paths(&parts).iter().find(|path| self.has_credentials(path)) {
            Some(path) => Verdict::Forbid { why: credentials_message(path) },
            None => self.unconfined_rules().judge(&parts),
        }
    }

    pub fn judge(&self, action: &Action) -> Verdict {
        let if_agent_has = |kind: ToolKind, verdict: Verdict| {
            if self.tools.allows(kind) { verdict } else { Verdict::tool_withheld(kind) }
        };
        let without_rule = |doing: &str| Verdict::without_rule(self.level, doing, None);
        match action {
            Action::Read { path } => self.file_rules().judge_read(path).and(self.judge_content(path)),
            // A CLI shows its model the text of a file that it has edited.
            Action::Edit { path } => self.file_rules().judge_edit(path).and(self.judge_content(path)),
            Action::Run { command } => self.judge_command(command, Path::new("")),
            Action::Search { .. } => if_agent_has(ToolKind::Search, Verdict::Allow),
            Action::Fetch { target } if self.project_denials.forbids_fetching(target) => {
                Verdict::denied_by_project()
            }
            Action::Fetch { .. } => if_agent_has(ToolKind::Web, without_rule("use the web")),
            Action::Tool { name } if self.project_denials.forbids_tool(name) => Verdict::denied_by_project(),
            Action::Tool { name } if self.bounds.provided.has_tool(name) => Verdict::Allow,
            Action::Tool { .. } => if_agent_has(ToolKind::Mcp, without_rule("use other tools")),
        }
    }

    pub fn level(&self) -> Permission {
        self.level
    }

    /// The workspace's real path.
    pub fn root(&self) -> &Path {
        &self.bounds.root
    }

    pub fn secrets(&self) -> &SecretPaths {
        &self.bounds.secrets
    }

    pub fn is_secret(&self, path: &Path) -> bool {
        self.bounds.locate(path).is_secret
    }

    /// Whether a file with an ordinary name holds a credential, which a reading tool would show below `yolo`.
    pub fn has_credentials(&self, path: &Path) -> bool {
        if self.level == Permission::Yolo || !may_hold_settings(path) {
            return false;
        }
        let real = self.bounds.locate(path).real;
        let is_exempt = self.secrets().user_exempts(real.strip_prefix(self.root()).unwrap_or(&real));
        !is_exempt && !credentials_in_settings(&real, self.root()).is_empty()
    }

    /// The real path, if it is no secret and lies in the workspace, its repository or `extra_read_roots`. This holds
    /// at every level.
    pub fn readable(&self, path: &Path) -> Result<PathBuf, String> {
        self.file_rules().readable(path)
    }

    /// As [`Self::readable`], for a file whose content goes to a model as it is.
    pub fn readable_by_model(&self, path: &Path) -> Result<PathBuf, String> {
        let real = self.readable(path)?;
        if self.has_credentials(path) { Err(credentials_message(path)) } else { Ok(real) }
    }

    /// Whether a file tool is refused only because of the file's credentials, so that a command may do the same work.
    pub fn allows_by_command_instead(&self, action: &Action) -> bool {
        let (path, by_place) = match action {
            Action::Read { path } => (path, self.file_rules().judge_read(path)),
            Action::Edit { path } => (path, self.file_rules().judge_edit(path)),
            _ => return false,
        };
        by_place == Verdict::Allow && self.has_masking_shell() && self.has_credentials(path)
    }

    fn has_masking_shell(&self) -> bool {
        self.is_confined && self.tools.allows(ToolKind::Shell) && self.only_commands.is_none()
    }

    /// Whether a file tool may handle this file, going by its content alone. The error is for the model.
    pub fn check_content_of(&self, path: &Path) -> Result<(), String> {
        if !self.has_credentials(path) {
            return Ok(());
        }
        let way = match self.has_masking_shell() {
            true => "Use a shell command, whose output hides them.".to_owned(),
            false => {
                let name = path.file_name().unwrap_or_default().display();
                format!("If they are harmless, the user can add \"!{name}\" to secret_paths in the config.")
            }
        };
        Err(format!("{} {way}", credentials_message(path)))
    }

    fn judge_content(&self, path: &Path) -> Verdict {
        self.check_content_of(path).map_or_else(|why| Verdict::Forbid { why }, |()| Verdict::Allow)
    }

    /// The real path, if it is no secret and lies in the workspace but not in `.git`. This holds at
    /// every level, and nothing is writable at `read-only`.
    pub fn writable(&self, path: &Path) -> Result<PathBuf, String> {
        self.file_rules().writable(path).map(|location| location.real)
    }

    /// For a CLI that only takes a list: the prefixes that are safe whatever options follow them.
    pub fn allowed_prefixes(&self) -> Vec<String> {
        if !self.tools.allows(ToolKind::Shell) {
            return Vec::new();
        }
        let mut prefixes: Vec<_> = programs::unguarded(self.level).collect();
        if self.level > Permission::ReadOnly {
            prefixes.extend(self.allowed.iter().filter(|rule| !programs::is_guarded(rule)).cloned());
        }
        if let Some(only) = &self.only_commands {
            let narrower =
                |prefix: &Prefix| only.iter().filter_map(|limit| limit.overlap(prefix)).collect::<Vec<_>>();
            prefixes = prefixes.iter().flat_map(narrower).collect();
        }
        prefixes.retain(|prefix| self.denied.iter().all(|denial| denial.overlap(prefix).is_none()));
        sorted_texts(&prefixes)
    }

    pub fn denied_prefixes(&self) -> Vec<String> {
        sorted_texts(&self.denied)
    }

    /// Whether the user's allow rules for this kind of tool may be handed to a CLI, which follows them
    /// without asking us.
    pub fn admits_cli_rules_for(&self, kind: ToolKind) -> bool {
        let has_command_list = kind == ToolKind::Shell && self.only_commands.is_some();
        self.level > Permission::ReadOnly && !has_command_list
    }

    /// A denial that could be evaded if a CLI ran every command that starts with these words.
    pub fn denial_evaded_by(&self, allowed: &[String]) -> Option<String> {
        let allowed = Prefix(allowed.to_vec());
        self.denied.iter().find(|denial| denial.overlap(&allowed).is_some()).map(Prefix::to_string)
    }

    /// Whether an allow rule covers one of the calls of `command`.
    pub fn has_rule_for(&self, command: &str) -> bool {
        let rules = self.unconfined_rules();
        let is_covered = |part: &ShellPart| matches!(part, ShellPart::Call(call) if rules.longest_rule_for(&call.words).is_some());
        shell::parse(command).iter().any(is_covered)
    }

    /// Which calls of an open command may run outside the sandbox, once somebody has allowed it.
    pub fn scope_when_allowed(&self) -> OutsideScope {
        // The rules for unconfined commands may have found the line open without understanding any of its calls.
        if self.is_confined { OutsideScope::WhereNeeded } else { OutsideScope::Everywhere }
    }

    /// The calls that run outside the sandbox when `command`, which is not forbidden, starts in `folder`.
    pub fn outside_calls(&self, command: &str, folder: &Path, leave: OutsideScope) -> Vec<OutsideCall> {
        self.confined_rules().outside_calls(command, folder, leave)
    }

    /// Whether `words`, which the shell has now worked out, are the call that `way_out` lets out of the sandbox.
    pub fn lets_out(&self, way_out: &OutsideCall, words: &[String], folder: &Path) -> bool {
        self.confined_rules().lets_out(way_out, words, folder)
    }

    /// The `allow_commands` entries that would let the calls of `command` run outside the sandbox.
    pub fn rules_to_leave(&self, command: &str) -> Vec<String> {
        self.confined_rules().rules_to_leave(&shell::parse(command))
    }

    /// The paths that `command`, started in `folder`, plainly removes or overwrites.
    pub fn endangered_by(&self, command: &str, folder: &Path) -> Vec<PathBuf> {
        effects::endangered_paths(&shell::parse_in(command, folder), &self.bounds)
    }

    /// If `command` builds or tests, and plainly says what else it changes: those paths. A change to any
    /// other while it runs is more likely a person's work.
    pub fn changes_beside_build(&self, command: &str, folder: &Path) -> Option<Vec<PathBuf>> {
        builds::changes_beside_build(&shell::parse_in(command, folder), &self.bounds)
    }

    /// Whether `command` has only quick file commands, and one of them may write any file.
    pub fn is_bulk_edit(&self, command: &str, folder: &Path) -> bool {
        let is_outside = |word: &Word| !self.bounds.locate(&folder.join(word.path())).zone.is_inside();
        known_tools::is_bulk_edit(&shell::parse_in(command, folder), is_outside)
    }

    pub fn clues_in(&self, command: &str, folder: &Path) -> CommandClues {
        CommandClues::of(&ScriptsOfCommand::find(command, folder, &self.bounds), &self.bounds)
    }

    /// What the workspace's secret files hold now. A command can reach those without naming them, as
    /// `grep -r KEY .` does. The files are looked for once, and the clones of these rules share them.
    pub fn credentials_in_files(&self, config: &Config) -> Vec<Credential> {
        let found = self.found_secrets(config);
        let in_secret_files = found.by_name.iter().flat_map(|path| secret_files::credentials_below(path));
        in_secret_files.map(Credential::from).chain(self.credentials_in_settings(config)).collect()
    }

    /// What the workspace's other files of settings held when they were looked for.
    pub fn credentials_in_settings(&self, config: &Config) -> Vec<Credential> {
        self.found_secrets(config)
            .in_settings
            .iter()
            .flat_map(|(_, credentials)| credentials.clone())
            .collect()
    }

    /// For a CLI that reads files without asking. At `yolo` there are none, and no file is looked for.
    pub fn unreadable_patterns(&self, config: &Config) -> UnreadablePatterns {
        match self.level {
            Permission::Yolo => UnreadablePatterns::default(),
            _ => self.found_secrets(config).patterns_from(self.root()),
        }
    }

    fn found_secrets(&self, config: &Config) -> &FoundSecrets {
        self.secret_files.get_or_init(|| secret_files::find(&self.bounds, config))
    }

    /// Whether `command` stands in for a reading tool, and a read-only agent with every tool could run it.
    fn allows_as_reading(&self, command: &str, folder: &Path) -> bool {
        if !self.reads_through_shell || !self.tools.allows(ToolKind::Read) || !effects::only_reads(command) {
            return false;
        }
        let reader = Self {
            level: Permission::ReadOnly,
            only_commands: None,
            tools: ToolLimits::default(),
            reads_through_shell: false,
            ..self.clone()
        };
        reader.judge_command(command, folder) == Verdict::Allow
    }

    /// Denials and the agent's own list of commands hold even at `yolo`.
    fn refusal_at_every_level(&self, part: &ShellPart) -> Option<Verdict> {
        if let Some(denial) = self.denied.iter().find(|denial| deny::may_run(denial, part)) {
            let why = format!(
                "'{denial}' is denied, and this command runs it or could. Use plain commands that avoid it."
            );
            return Some(Verdict::Forbid { why });
        }
        if self.project_denials.forbids_part(part, &self.bounds) {
            return Some(Verdict::denied_by_project());
        }
        only_commands::refusal(self.only_commands.as_ref()?, part)
    }

    fn file_rules(&self) -> FileRules<'_> {
        FileRules {
            level: self.level,
            bounds: &self.bounds,
            denials: &self.project_denials,
            tools: &self.tools,
        }
    }

    fn unconfined_rules(&self) -> UnconfinedRules<'_> {
        UnconfinedRules { files: self.file_rules(), allowed: &self.allowed }
    }

    fn confined_rules(&self) -> ConfinedRules<'_> {
        ConfinedRules::new(self.unconfined_rules(), self.git_folder)
    }
}

fn sorted_texts(prefixes: &[Prefix]) -> Vec<String> {
    let mut texts: Vec<_> = prefixes.iter().map(Prefix::to_string).collect();
    texts.sort();
    texts.dedup();
    texts
}
