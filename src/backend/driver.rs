//! The three types that refer to each other: a [`Driver`] is given a [`Launch`], which holds the [`Backend`] that
//! names that driver.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use serde_json::Value;

use super::{
    Confinement, Conversation, Enforcement, Interactive, LoadedInstructions, Login, Profile, Standby,
    StartupFingerprint, Vendors, locate,
};
use crate::config::{BackendConfig, Config, Env, McpServer};
use crate::domain::{Failure, Permission, QuotaWindow, Reason, Remedy, ToolKind, ToolLimits};
use crate::policy::{self, Denial, Provided, Rules, SecretPaths, UnreadablePatterns};
use crate::process::{self, Program, Tail};
use crate::sandbox::{Protection, ShellHook, WriteWatch};
use crate::spending::{self, Pricing};

/// One kind of backend. Implement it in a module, and add a line to `registry::BUILT_IN`.
#[async_trait(?Send)]
pub trait Driver: Sync {
    fn profile(&self) -> &Profile;

    /// The program that would run, or why the backend cannot be used. Runs nothing.
    fn ready(&self, backend: &Backend, config: &Config) -> Result<Option<PathBuf>, Failure> {
        backend.locate(config).map(Some)
    }

    /// What it has to sign in with, found without a model request. `None` if that cannot be told.
    async fn login(&self, _launch: &Launch, _patience: Duration) -> Option<Login> {
        None
    }

    /// Makes the program quicker to answer a question about itself, such as its version.
    fn speed_up_probe(&self, _program: &mut Program) {}

    /// What is left of its subscription, found without a model request.
    async fn quota(&self, _launch: &Launch, _patience: Duration) -> Vec<QuotaWindow> {
        Vec::new()
    }

    /// Whether it tells what each model request has used. A budget cannot be held otherwise.
    fn meters_each_request(&self, _backend: &Backend) -> bool {
        false
    }

    /// The model whose price stands in for one that has none, or for one that it has yet to choose.
    fn priced_like(&self, _launch: &Launch, _model: &str) -> Option<&'static str> {
        None
    }

    /// What the program reads once, as it starts.
    fn fingerprint(&self, _launch: &Launch) -> StartupFingerprint {
        StartupFingerprint::new(Standby::Never)
    }

    /// Whether the backend can itself hold an answer to this JSON schema.
    fn takes_schema(&self, _schema: &Value) -> bool {
        false
    }

    /// How its commands can be brought into a sandbox with this protection, if they can.
    fn shell_hook(&self, _protection: &Protection) -> Option<&'static ShellHook> {
        None
    }

    /// The first words of the commands that the user has allowed in the CLI's own settings.
    fn users_allow_rules(&self, _launch: &Launch) -> Vec<String> {
        Vec::new()
    }

    /// The first words of the commands that the project's settings deny, if the CLI cannot be given them.
    fn projects_deny_rules(&self, _launch: &Launch) -> Vec<String> {
        Vec::new()
    }

    /// What else the project's settings deny, if the CLI cannot be given that either.
    fn projects_other_denials(&self, _launch: &Launch) -> Vec<Denial> {
        Vec::new()
    }

    /// The files and tools that the CLI tells its model to use.
    fn provided(&self, _launch: &Launch) -> Provided {
        Provided::default()
    }

    /// The instruction files that the CLI sends to its model by itself.
    fn loaded_instructions(&self, _launch: &Launch) -> Option<LoadedInstructions> {
        None
    }

    /// Which of the config's `base_url` and `api_key_env` it uses.
    fn endpoint_keys(&self) -> &'static [&'static str] {
        &[]
    }

    /// Whether it starts commands itself. Otherwise we do.
    fn runs_its_own_commands(&self) -> bool {
        true
    }

    /// Whether nothing is known to make it ask before it writes or runs a command.
    fn may_act_unasked(&self) -> bool {
        false
    }

    /// Whether every command comes to us, even one that the user's rules in the CLI allow.
    fn asks_about_every_command(&self) -> bool {
        false
    }

    /// Whether it takes [`super::TurnHandle::steering`] between the steps of a prompt.
    fn takes_steering(&self) -> bool {
        false
    }

    /// The tool through which its model hands in an answer that is held to a schema.
    fn answering_tool(&self) -> Option<&'static str> {
        None
    }

    /// A program that it starts when it first needs it, and that keeps sessions apart as it does itself.
    fn helper_program(&self) -> Option<&'static str> {
        None
    }

    /// Whether its shell is its only tool for reading files.
    fn reads_through_shell(&self) -> bool {
        false
    }

    /// How a person opens the conversation `id`, if they can. `folder` is [`super::Opening::folder`].
    fn interactive(
        &self,
        _launch: &Launch,
        _id: &str,
        _folder: &Path,
    ) -> Result<Option<Interactive>, Failure> {
        Ok(None)
    }

    /// Starts the program without making a model request. `resume` is an id of the backend's own.
    async fn start(&self, launch: Launch, resume: Option<String>) -> Result<Box<dyn Conversation>, Failure>;
}

/// A driver under a name, with what the user's config says about that name. [`super::registry`] makes these.
#[derive(Clone)]
pub struct Backend {
    pub name: String,
    pub settings: BackendConfig,
    pub driver: &'static dyn Driver,
    /// What `AGENTS_SETTINGS_PATH` names. Only the default backend gets it.
    pub(super) settings_path: Option<PathBuf>,
}

impl Backend {
    pub fn profile(&self) -> &'static Profile {
        self.driver.profile()
    }

    /// Whether the config gives it arguments. With those, a program such as `ssh` can start the CLI on another machine.
    pub(super) fn may_run_elsewhere(&self) -> bool {
        self.settings.args.is_some()
    }

    /// False for another program with arguments, such as `ssh` or `docker`. It starts the CLI where our files are not.
    pub(super) fn runs_here(&self) -> bool {
        let is_the_cli = |command: &String| {
            let name = Path::new(command).file_stem();
            name.is_some_and(|name| self.profile().programs.iter().any(|own| name == *own))
        };
        !self.may_run_elsewhere() || self.settings.command.as_ref().is_none_or(is_the_cli)
    }

    /// How its commands get into the sandbox. `None` when they cannot.
    pub fn shell_hook(&self, protection: &Protection) -> Option<&'static ShellHook> {
        self.driver.shell_hook(protection).filter(|_| self.runs_here() && !protection.is_none())
    }

    /// The program that would run, or why the backend cannot be used. Runs nothing.
    pub fn ready(&self, config: &Config) -> Result<Option<PathBuf>, Failure> {
        let Self { name, settings, driver, .. } = self;
        for (key, value) in [("base_url", &settings.base_url), ("api_key_env", &settings.api_key_env)] {
            if value.is_some() && !driver.endpoint_keys().contains(&key) {
                let file = config.path.display();
                let cause = format!("{name} would not use the {key} under [backends.{name}] in {file}.");
                return Err(Failure::invalid(cause, "Remove it, and set that CLI's own variable in env."));
            }
        }
        driver.ready(self, config)
    }

    pub(super) fn locate(&self, config: &Config) -> Result<PathBuf, Failure> {
        locate::program(&self.name, self.settings.command.as_deref(), self.profile(), config)
    }

    /// The key that is given in `CLI_API_KEY`, or in the variable that `api_key_env` names.
    pub(super) fn shared_key(&self, config: &Config) -> Option<String> {
        let own_variable = |name: &str| self.settings.env.get(name).map(String::as_str);
        let named =
            self.settings.api_key_env.as_ref().and_then(|name| own_variable(name).or(config.env.text(name)));
        // The environment's `CLI_API_KEY` is one vendor's: that of `AGENT_TYPE`, else cursor's, as in sub-agents-mcp.
        let owner = config.env.text("AGENT_TYPE").unwrap_or("cursor");
        let inherited = config.env.text("CLI_API_KEY").filter(|_| owner.eq_ignore_ascii_case(&self.name));
        own_variable("CLI_API_KEY").or(named).or(inherited).map(str::to_owned)
    }

    pub fn check_metering(&self) -> Result<(), Failure> {
        if self.driver.meters_each_request(self) {
            return Ok(());
        }
        Err(Failure::invalid(
            format!(
                "A budget cannot be held on {}, which does not say what each model request uses.",
                self.name
            ),
            "Use another `backend`, or do without the budget. daily_budget_usd in the config is one too.",
        ))
    }

    /// Whether it serves any vendor's models, and the config does not give it one that has a price.
    pub fn may_lack_price(&self, config: &Config) -> bool {
        let is_unpriced = |model: &String| spending::price_of(model, config).is_none();
        self.profile().vendors != Vendors::One && self.settings.model.as_ref().is_none_or(is_unpriced)
    }

    /// Puts the backend's name on a failure of its own, and adds the remedy.
    pub fn explain(&self, mut failure: Failure) -> Failure {
        let (what, remedy) = match failure.reason {
            Reason::SignedOut => {
                ("is not signed in", Remedy::SignIn { how: self.profile().login.to_owned() })
            }
            Reason::Quota => {
                ("is out of quota or rate limited", Remedy::WaitForQuota { until: failure.retry_at })
            }
            Reason::Unreachable => ("could not reach its model", Remedy::CheckEndpoint),
            Reason::Empty => ("gave no answer", Remedy::TryAgain),
            Reason::Failed => ("failed", Remedy::RunDoctor),
            _ => return failure,
        };
        failure.cause = format!("{} {what}: {}", self.name, failure.cause);
        failure.and(remedy)
    }

    pub(super) fn takes_no_images(&self) -> Failure {
        let cause = format!("{} takes no image with a prompt.", self.name);
        Failure::invalid(cause, "Name the file in the prompt, or use another `backend`.")
    }
}

/// Each may become an argument, and a command line on Windows is short.
const MAX_EXCLUDED_SETTINGS: usize = 100;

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
    /// A driver that starts differently for a budget puts this in its fingerprint.
    pub has_budget: bool,
    pub stderr: Tail,
    /// `None` when its commands do not run in our sandbox.
    pub confinement: Option<Confinement>,
    /// Set for a program that need not ask before it writes, where the kernel can tell us of its writes.
    pub write_watch: Option<WriteWatch>,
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
            has_budget: false,
            stderr: Tail::default(),
            confinement: None,
            write_watch: None,
        }
    }

    /// The program as a person starts it, with `resuming` as its arguments and the session's model.
    pub(super) fn interactive(&self, mut program: Program, resuming: &[&str]) -> Interactive {
        program.args(resuming).option("--model", self.model.as_ref());
        Interactive { program, _files: Vec::new() }
    }

    /// Equal for two launches only if a process started for one may serve the other.
    pub fn key(&self, fingerprint: &StartupFingerprint) -> u64 {
        // Every field is named, so that a new one cannot be left out by mistake.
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
            has_budget: _,
            stderr: _,
            confinement,
            write_watch,
        } = self;
        let program = backend.ready(config).ok().flatten().and_then(|path| dunce::canonicalize(path).ok());
        let program_modified = program.as_ref().and_then(|path| path.metadata().ok()?.modified().ok());

        let mut hasher = DefaultHasher::new();
        (&backend.name, &backend.settings, cwd, origin, level, tools, model, effort, mcp_servers)
            .hash(&mut hasher);
        (self.env(), &config.settings.deny_commands, config.settings.network, fingerprint.digest())
            .hash(&mut hasher);
        (confinement.is_some(), write_watch.is_some(), &config.settings.secret_paths).hash(&mut hasher);
        (program, program_modified).hash(&mut hasher);
        hasher.finish()
    }

    /// Whether a `read-only` turn is certain to leave the workspace as it is.
    pub fn read_only(&self) -> Enforcement {
        // Our policy files hold neither on another machine, nor for an MCP server.
        if self.backend.may_run_elsewhere() || !self.mcp_servers.is_empty() {
            return Enforcement::Unsure;
        }
        self.backend.profile().read_only
    }

    /// Where to look for the price of `model`, which is the one that the backend has named, if any.
    pub fn pricing(&self, model: Option<&str>) -> Pricing {
        let profile = self.backend.profile();
        let names: Vec<_> = model.into_iter().chain(self.model.as_deref()).map(str::to_owned).collect();
        let mut listed_names = names.clone();
        // Another vendor's endpoint may answer to a name that is not its own, and at its own price.
        if profile.vendors == Vendors::One {
            listed_names.retain(|name| (profile.knows_model)(&name.to_lowercase()));
        }
        let stand_in = self.backend.driver.priced_like(self, model.unwrap_or_default());
        listed_names.extend(stand_in.map(str::to_owned));
        Pricing { listed_names, names, is_by_request: self.backend.driver.meters_each_request(&self.backend) }
    }

    /// The patterns that keep the CLI's own search tool out of secret files.
    pub(super) fn search_exclusions(&self) -> Vec<String> {
        let by_name = self.secrets().map(|secrets| secrets.search_exclusions()).unwrap_or_default();
        let settings = self.unreadable_patterns().settings_in_search.into_iter().take(MAX_EXCLUDED_SETTINGS);
        by_name.into_iter().chain(settings.map(|pattern| format!("!{pattern}"))).collect()
    }

    /// Searches the workspace for the files that hold secrets now.
    pub(super) fn unreadable_patterns(&self) -> UnreadablePatterns {
        let rules = Rules::new(&self.config, self.level, &self.cwd, &self.tools);
        rules.map(|rules| rules.unreadable_patterns(&self.config)).unwrap_or_default()
    }

    /// `None` at a level that may read anything.
    pub(super) fn secrets(&self) -> Option<SecretPaths> {
        (self.level != Permission::Yolo).then(|| self.secret_paths())
    }

    /// What counts as a secret file, whatever the level.
    pub(super) fn secret_paths(&self) -> SecretPaths {
        SecretPaths::new(&self.config.settings.secret_paths).unwrap_or_default()
    }

    /// The names of those of a CLI's tools that the agent is offered.
    pub(super) fn offered_tools(&self, tools: &[(ToolKind, &[&'static str])]) -> Vec<&'static str> {
        let kinds = tools.iter().filter(|(kind, _)| self.offers(*kind));
        kinds.flat_map(|(_, names)| names.iter().copied()).collect()
    }

    /// The names of those of a CLI's tools that the agent is not offered.
    pub(super) fn withheld_tools(&self, tools: &[(ToolKind, &[&'static str])]) -> Vec<&'static str> {
        let kinds = tools.iter().filter(|(kind, _)| !self.offers(*kind));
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

    pub fn env(&self) -> Env {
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
}
