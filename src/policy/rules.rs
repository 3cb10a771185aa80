use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use super::cli::{DENIED, Denial};
use super::paths::{Bounds, Place, Zone};
use super::prefix::Prefix;
use super::shell::Script;
use super::{SecretPaths, only_reads, programs, windows};
use crate::config::Config;
use crate::domain::text::one_line;
use crate::domain::{Action, Failure, Permission, ToolKind, ToolLimits};

/// What one turn may do: its level, the user's command rules and its agent's limits.
#[derive(Debug, Clone)]
pub struct Rules {
    pub(super) level: Permission,
    pub(super) bounds: Bounds,
    pub(super) allowed: Vec<Prefix>,
    pub(super) denied: Vec<Prefix>,
    pub(super) projects_denials: Vec<Denial>,
    pub(super) only: Option<Vec<Prefix>>,
    tools: ToolLimits,
    /// Whether the kernel limits commands, so that those the rules do not know may run.
    is_confined: bool,
    pub(super) git_folder: GitFolder,
    /// The backend has no tool for reading but its shell.
    reads_through_shell: bool,
    pub(super) secret_files: Arc<OnceLock<Vec<PathBuf>>>,
}

/// Whose `.git` the workspace has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GitFolder {
    Users,
    /// That of a worktree of ours, in which git may write.
    Ours,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verdict {
    Allow,
    /// Our rules do not allow it, but the user's own CLI settings or an approval may. `rules` are the
    /// `allow_commands` entries that together would; it is empty when none can.
    Open {
        rules: Vec<String>,
    },
    /// Nothing can allow it. `why` is a sentence for the model.
    Forbid {
        why: String,
    },
}

impl Verdict {
    /// The verdict on doing both things.
    pub(super) fn and(self, other: Self) -> Self {
        match (self, other) {
            (forbid @ Self::Forbid { .. }, _) | (_, forbid @ Self::Forbid { .. }) => forbid,
            (Self::Allow, verdict) | (verdict, Self::Allow) => verdict,
            (Self::Open { mut rules }, Self::Open { rules: mut more }) => {
                if rules.is_empty() || more.is_empty() {
                    return Self::Open { rules: Vec::new() };
                }
                more.retain(|rule| !rules.contains(rule));
                rules.append(&mut more);
                Self::Open { rules }
            }
        }
    }
}

impl Rules {
    pub fn new(config: &Config, level: Permission, root: &Path, tools: &ToolLimits) -> Result<Self, Failure> {
        let parse = |source: &str, rules: &[String], read: fn(&str) -> Result<Prefix, Failure>| {
            let rules = rules.iter().map(|rule| read(rule)).collect::<Result<Vec<_>, _>>();
            rules.map_err(|failure| failure.within(&format!("Bad configuration: {source}")))
        };
        let mut denied = parse("deny_commands", &config.settings.deny_commands, Prefix::denial)?;
        denied.extend(parse("the agent's file", &tools.deny_commands, Prefix::denial)?);
        let only =
            tools.only_commands.as_ref().map(|rules| parse("the agent's file", rules, Prefix::allowance));
        Ok(Self {
            level,
            bounds: Bounds::new(config, root)?,
            allowed: parse("allow_commands", &config.settings.allow_commands, Prefix::allowance)?,
            denied,
            projects_denials: Vec::new(),
            only: only.transpose()?,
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

    /// An agent that may read may then run what only reads, whatever its file says of commands.
    #[must_use]
    pub fn reading_through_shell(self) -> Self {
        Self { reads_through_shell: true, ..self }
    }

    pub fn is_confined(&self) -> bool {
        self.is_confined
    }

    /// The verdict on a command line that starts in `folder`.
    pub fn judge_command(&self, command: &str, folder: &Path) -> Verdict {
        if self.reads_through_shell && self.tools.allows(ToolKind::Read) && only_reads(command) {
            let tools = ToolLimits::default();
            let reader = Self {
                level: Permission::ReadOnly,
                only: None,
                tools,
                reads_through_shell: false,
                ..self.clone()
            };
            if reader.judge_command(command, folder) == Verdict::Allow {
                return Verdict::Allow;
            }
        }
        if !self.tools.allows(ToolKind::Shell) {
            return withheld(ToolKind::Shell);
        }
        let parts = Script::parse_in(command, folder).parts;
        match parts.iter().find_map(|part| self.breaks_limit(part)) {
            Some(why) => Verdict::Forbid { why },
            None if self.is_confined => self.judge_confined(&parts),
            None => self.judge_unconfined(&parts),
        }
    }

    pub fn judge(&self, action: &Action) -> Verdict {
        if self.project_denies(action) {
            return Verdict::Forbid { why: DENIED.to_owned() };
        }
        let (kind, verdict) = match action {
            Action::Read { path } => (ToolKind::Read, self.judge_both_ways(path, Self::judge_read)),
            Action::Search { .. } => (ToolKind::Search, Verdict::Allow),
            Action::Edit { path } => (ToolKind::Edit, self.judge_both_ways(path, Self::judge_edit)),
            Action::Run { command } => return self.judge_command(command, Path::new("")),
            Action::Fetch { .. } => (ToolKind::Web, self.beyond("use the web", None)),
            Action::Tool { name } if self.bounds.provided.has_tool(name) => return Verdict::Allow,
            Action::Tool { .. } => (ToolKind::Mcp, self.beyond("use other tools", None)),
        };
        if self.tools.allows(kind) { verdict } else { withheld(kind) }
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
        self.bounds.locate(path).secret
    }

    /// The real path, if it is no secret and lies in the workspace, its repository or `extra_read_roots`. This holds
    /// at every level.
    pub fn readable(&self, path: &Path) -> Result<PathBuf, String> {
        match self.bounds.locate(path) {
            Place { secret: true, .. } => Err(secret(path)),
            Place { zone: Zone::Outside, .. } => Err(outside(path)),
            place => Ok(place.real),
        }
    }

    /// The real path, if it is no secret and lies in the workspace but not in `.git`. This holds at
    /// every level, and nothing is writable at `read-only`.
    pub fn writable(&self, path: &Path) -> Result<PathBuf, String> {
        self.write_target(path).map(|place| place.real)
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
        if let Some(only) = &self.only {
            let narrower =
                |prefix: &Prefix| only.iter().filter_map(|limit| limit.overlap(prefix)).collect::<Vec<_>>();
            prefixes = prefixes.iter().flat_map(narrower).collect();
        }
        prefixes.retain(|prefix| self.denied.iter().all(|denial| denial.overlap(prefix).is_none()));
        texts(&prefixes)
    }

    pub fn denied_prefixes(&self) -> Vec<String> {
        texts(&self.denied)
    }

    /// Here `..\out.txt` may be one name, while the backend is a Windows program, as under WSL.
    fn judge_both_ways(&self, path: &Path, judge: fn(&Self, &Path) -> Verdict) -> Verdict {
        let written = path.strip_prefix(self.root()).unwrap_or(path).to_string_lossy();
        let as_on_windows = windows::path(&written);
        if cfg!(windows) || as_on_windows == written {
            return judge(self, path);
        }
        judge(self, path).and(judge(self, Path::new(&as_on_windows)))
    }

    pub(super) fn judge_read(&self, path: &Path) -> Verdict {
        match self.bounds.locate(path) {
            _ if self.level == Permission::Yolo => Verdict::Allow,
            Place { secret: true, .. } => Verdict::Forbid { why: secret(path) },
            Place { zone: Zone::Outside, .. } => self.beyond("read outside the workspace", None),
            _ => Verdict::Allow,
        }
    }

    fn judge_edit(&self, path: &Path) -> Verdict {
        match self.write_target(path) {
            _ if self.level == Permission::Yolo => Verdict::Allow,
            Err(why) => Verdict::Forbid { why },
            Ok(Place { zone: Zone::Control, .. }) => Verdict::Open { rules: Vec::new() },
            Ok(_) => Verdict::Allow,
        }
    }

    /// The verdict on something that no rule allows, and that `rule` would.
    pub(super) fn beyond(&self, doing: &str, rule: Option<String>) -> Verdict {
        match self.level {
            Permission::ReadOnly => Verdict::Forbid { why: format!("A read-only session cannot {doing}.") },
            Permission::SafeEdit => Verdict::Open { rules: rule.into_iter().collect() },
            Permission::Yolo => Verdict::Allow,
        }
    }

    fn write_target(&self, path: &Path) -> Result<Place, String> {
        match self.bounds.locate(path) {
            _ if self.level == Permission::ReadOnly => {
                Err("A read-only session cannot change files.".to_owned())
            }
            Place { secret: true, .. } => Err(secret(path)),
            Place { zone: Zone::Outside | Zone::Extra, .. } => Err(outside(path)),
            Place { zone: Zone::Git, .. } => {
                Err(format!("{} is in .git, which only git may change.", shown(path)))
            }
            place => Ok(place),
        }
    }
}

fn withheld(kind: ToolKind) -> Verdict {
    Verdict::Forbid { why: format!("This agent's file gives it no {kind} tools.") }
}

pub(super) fn secret(path: &Path) -> String {
    format!("{} is secret or private, and is off limits.", shown(path))
}

fn outside(path: &Path) -> String {
    format!("{} is outside the workspace.", shown(path))
}

fn shown(path: &Path) -> String {
    one_line(&path.to_string_lossy(), 200)
}

fn texts(prefixes: &[Prefix]) -> Vec<String> {
    let mut texts: Vec<_> = prefixes.iter().map(Prefix::to_string).collect();
    texts.sort();
    texts.dedup();
    texts
}
