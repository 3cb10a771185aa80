use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tempfile::TempPath;

use super::{Backend, Enforcement, Survey, Vendors, survey};
use crate::config::{Config, Env, McpServer};
use crate::domain::{Failure, Permission, Reason, ToolKind, ToolLimits};
use crate::files;
use crate::policy::{self, SecretPaths};
use crate::process::{self, Pipe, Program, Tail};
use crate::repository::folders_to_top;
use crate::sandbox::{Protection, Sandbox, Seam};
use crate::spending::Pricing;

/// Everything that is fixed when a backend's process starts.
#[derive(Clone)]
pub struct Launch {
    pub backend: Backend,
    pub config: Config,
    /// What the backend and its commands get. In a worktree they lead to the copy.
    pub variables: Env,
    pub cwd: PathBuf,
    /// The folder whose trust applies: for a worktree, the one that it was made from.
    pub origin: PathBuf,
    pub level: Permission,
    pub tools: ToolLimits,
    pub model: Option<String>,
    pub effort: Option<String>,
    pub mcp_servers: BTreeMap<String, McpServer>,
    pub stderr: Tail,
    /// `None` when its commands do not run in our sandbox.
    pub confinement: Option<Confinement>,
}

/// A backend's own program, for a person.
pub struct Interactive {
    pub program: Program,
    /// Those that its arguments name. They go when this is dropped.
    pub(super) _files: Vec<TempPath>,
}

#[derive(Clone)]
pub struct Confinement {
    pub sandbox: Arc<Sandbox>,
    pub seam: &'static Seam,
    pub protection: Protection,
}

impl Confinement {
    /// The program that is to be a CLI's shell. `env` is the CLI's.
    pub fn shell(&self, env: &mut Env) -> Result<PathBuf, Failure> {
        self.sandbox.shell(self.seam, env).map_err(Self::failed)
    }

    /// Like [`process::shell`], through the wrapper.
    pub fn command(&self, line: &str, mut env: Env, cwd: &Path) -> Result<tokio::process::Command, Failure> {
        env.remove("BASH_ENV");
        let shell = self.shell(&mut env)?;
        Ok(Program::new(shell, env, cwd).args(["-c", line]).command())
    }

    pub fn failed(error: std::io::Error) -> Failure {
        Failure::invalid(
            format!("The sandbox cannot be set up: {error}."),
            "Make our state folder and /tmp writable, or set sandbox = false.",
        )
    }
}

impl Launch {
    /// For a program that is started for no turn.
    pub fn plain(backend: &Backend, config: &Config, folder: &Path) -> Self {
        Self {
            variables: process::inherited(&config.env),
            backend: backend.clone(),
            config: config.clone(),
            cwd: folder.to_owned(),
            origin: folder.to_owned(),
            level: Permission::ReadOnly,
            tools: ToolLimits::default(),
            model: None,
            effort: None,
            mcp_servers: BTreeMap::new(),
            stderr: Tail::default(),
            confinement: None,
        }
    }

    /// The program as a person starts it, with `resuming` as its arguments and the session's model.
    pub(super) fn interactive(&self, mut program: Program, resuming: &[&str]) -> Interactive {
        program.args(resuming).option("--model", self.model.as_ref());
        Interactive { program, _files: Vec::new() }
    }

    /// Equal for two launches only if a process started for one may serve the other.
    pub fn key(&self, survey: &Survey) -> u64 {
        let mut hasher = DefaultHasher::new();
        let Self {
            backend,
            config,
            variables: _,
            cwd,
            origin,
            level,
            tools,
            model,
            effort,
            mcp_servers,
            stderr: _,
            confinement,
        } = self;
        (&backend.name, &backend.settings, cwd, origin, level, tools, model, effort, mcp_servers)
            .hash(&mut hasher);
        (self.env(), &config.settings.deny_commands, config.settings.network, survey.digest())
            .hash(&mut hasher);
        (confinement.is_some(), &config.settings.secret_paths).hash(&mut hasher);
        let program = backend.ready(config).ok().flatten().and_then(|path| dunce::canonicalize(path).ok());
        let built = program.as_ref().and_then(|path| path.metadata().ok()?.modified().ok());
        (program, built).hash(&mut hasher);
        hasher.finish()
    }

    /// Whether a `read-only` turn is certain to leave the workspace as it is.
    pub fn read_only(&self) -> Enforcement {
        // Arguments of the user's own can lead to another machine, where our policy files are not.
        let is_plain = self.mcp_servers.is_empty() && self.backend.settings.args.is_none();
        if is_plain { self.backend.profile().read_only } else { Enforcement::Unsure }
    }

    /// Where to look for the price of `model`, which is the one that the backend has named, if any.
    pub fn pricing(&self, model: Option<&str>) -> Pricing {
        let profile = self.backend.profile();
        let names: Vec<_> = model.into_iter().chain(self.model.as_deref()).map(str::to_owned).collect();
        // Another vendor's endpoint may answer to a name that is not its own, and at its own price.
        let is_its_own =
            |name: &&String| profile.vendors == Vendors::Many || (profile.knows_model)(&name.to_lowercase());
        let stand_in = self.backend.driver.priced_like(self, model.unwrap_or_default()).map(str::to_owned);
        Pricing { listed_names: names.iter().filter(is_its_own).cloned().chain(stand_in).collect(), names }
    }

    /// The patterns that keep the CLI's own search tool out of secret files.
    pub(super) fn search_exclusions(&self) -> Vec<String> {
        self.secrets().map(|secrets| secrets.search_exclusions()).unwrap_or_default()
    }

    /// `None` at a level that may read anything.
    pub(super) fn secrets(&self) -> Option<SecretPaths> {
        (self.level < Permission::Yolo)
            .then(|| SecretPaths::new(&self.config.settings.secret_paths).unwrap_or_default())
    }

    /// The names of those of a CLI's tools that the agent is offered, or of those that it is not.
    pub(super) fn tools_where(
        &self,
        is_offered: bool,
        tools: &[(ToolKind, &[&'static str])],
    ) -> Vec<&'static str> {
        let kinds = tools.iter().filter(|(kind, _)| self.offers(*kind) == is_offered);
        kinds.flat_map(|(_, names)| names.iter().copied()).collect()
    }

    /// Whether the agent is offered this kind of tool at all.
    pub(super) fn offers(&self, kind: ToolKind) -> bool {
        let writes = matches!(kind, ToolKind::Edit | ToolKind::Web | ToolKind::Mcp);
        self.tools.allows(kind) && !(writes && self.level == Permission::ReadOnly)
    }

    /// Commands that nothing may allow.
    pub(super) fn denied_commands(&self) -> impl Iterator<Item = &String> {
        self.config.settings.deny_commands.iter().chain(&self.tools.deny_commands)
    }

    /// Whether each command must come to us, even one that the CLI would run unasked.
    pub(super) fn must_see_commands(&self) -> bool {
        self.denied_commands().next().is_some() || self.tools.only_commands.is_some()
    }

    /// The folders whose settings are the project's, from the workspace up. A worktree has no ignored files,
    /// so the origin's folders follow its own.
    pub(super) fn project_folders(&self) -> Vec<&Path> {
        let home = self.config.env.absolute("~");
        let origins = self.origin.ancestors().take_while(|folder| !home.starts_with(folder));
        let copied = folders_to_top(&self.origin).take_while(|folder| !home.starts_with(folder)).count();
        self.cwd.ancestors().take(if self.cwd == self.origin { 0 } else { copied }).chain(origins).collect()
    }

    /// Where a path of the origin lies in the worktree. `None` for any other path, or with no worktree.
    pub(super) fn in_worktree(&self, path: &Path) -> Option<PathBuf> {
        let mut pairs =
            self.cwd.ancestors().zip(folders_to_top(&self.origin)).filter(|_| self.cwd != self.origin);
        pairs.find_map(|(copy, origin)| Some(copy.join(path.strip_prefix(origin).ok()?)))
    }

    /// `AGENTS_SETTINGS_PATH`, which is for the default backend alone.
    pub(super) fn settings_path(&self) -> Option<&Path> {
        self.config.backend_settings.as_deref().filter(|_| self.backend.is_default(&self.config))
    }

    /// Whether we can keep each of its commands waiting until the workspace is ready for it.
    pub fn can_hold_commands(&self) -> bool {
        self.confinement.is_some() || !self.backend.driver.runs_its_own_commands()
    }

    /// The variables that its commands get, before a sandbox takes the credentials out.
    pub fn commands_env(&self) -> Env {
        let env = self.env();
        if self.backend.driver.runs_its_own_commands() {
            env
        } else {
            policy::without_credentials(&env, &self.config)
        }
    }

    pub(super) fn env(&self) -> Env {
        let mut env = self.variables.clone();
        self.backend.settings.env.iter().for_each(|(name, value)| env.set(name, value));
        env
    }

    /// The folder that `variable` names, else `usual` below the home folder.
    pub(super) fn settings_folder(&self, variable: &str, usual: &str) -> PathBuf {
        let env = self.env();
        env.path(variable).unwrap_or_else(|| env.absolute("~").join(usual))
    }

    /// Where the user keeps skills for any CLI.
    pub(super) fn shared_skills(&self) -> PathBuf {
        self.env().absolute("~/.agents/skills")
    }

    /// The backend's program with the user's own arguments, to which a driver adds its own.
    pub(super) fn program(&self) -> Result<Program, Failure> {
        let path = self.backend.ready(&self.config)?.unwrap_or_default();
        let mut env = self.env();
        env.set("PATH", process::path_for(&path, &env));
        let mut program = Program::new(path, env, &self.cwd);
        program.args(self.backend.settings.args.iter().flatten());
        Ok(program)
    }

    /// A file with this content, which parallel launches and standbys share. A CLI may pass over a missing file in
    /// silence, so failing to write one fails the launch.
    pub(super) fn cached(&self, name: &str, content: &str) -> Result<PathBuf, Failure> {
        let folder = self.config.home.join("cache").join(&blake3::hash(content.as_bytes()).to_hex()[..20]);
        let path = folder.join(name);
        if survey::read(&path).as_deref() != Some(content) {
            files::private_dir(&folder)
                .and_then(|()| files::replace(&path, content.as_bytes()))
                .map_err(|error| Failure::failed(format!("cannot write {}: {error}", path.display())))?;
        }
        Ok(path)
    }

    pub(super) fn spawn(&self, mut program: Program) -> Result<Pipe, Failure> {
        // ssh joins its arguments and gives them to a shell at the other end.
        if program.path.file_stem().is_some_and(|name| name == "ssh") {
            for arg in program.args.iter_mut().skip(self.backend.settings.args.as_ref().map_or(0, Vec::len)) {
                *arg = shlex::try_quote(&arg.to_string_lossy()).unwrap_or_default().into_owned().into();
            }
        }
        Pipe::spawn(&program, self.stderr.clone()).map_err(|error| self.cannot_start(&program, &error))
    }

    pub(super) fn cannot_start(&self, program: &Program, error: &std::io::Error) -> Failure {
        let cause = format!("Cannot start {}: {error}.", program.path.display());
        Failure::new(Reason::NotInstalled, cause).and(self.backend.profile().install)
    }
}
