//! The user's variables and TOML file, as typed values with absolute paths.

mod allow;
mod env;
mod error;
mod file;
mod footprint;
mod host;
mod projects;
mod store;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub use allow::{AllowRules, RuleScope};
pub use env::{Env, LogLevel};
pub use file::{Api, BackendConfig, Dollars, McpServer, Price, Settings, ToolStyle};
pub use footprint::{Credentials, Footprint};
pub use host::HostPattern;
pub use store::StorePlace;

use self::error::{bad_config, bad_variable};
use self::projects::Projects;
use crate::domain::text::choice;
use crate::domain::{Agent, Failure, Permission};

/// Loading is cheap, so each request and each turn does it anew and sees the latest rules.
#[derive(Debug, Clone)]
pub struct Config {
    pub env: Env,
    /// Where our state lives.
    pub home: PathBuf,
    /// The TOML file, which need not exist.
    pub path: PathBuf,
    /// The general ones, or those of one project.
    pub settings: Settings,
    projects: Arc<Projects>,
    /// `AGENT_PERMISSION`
    variable_ceiling: Option<Permission>,
    /// `None` means the default folders and the built-in agents.
    pub agent_dirs: Option<Vec<PathBuf>>,
    pub default_backend: Option<String>,
    pub ceiling: Permission,
    pub model: Option<String>,
    pub effort: Option<String>,
    /// `AGENTS_SETTINGS_PATH`: the default backend's own settings.
    pub backend_settings: Option<PathBuf>,
    pub timeout_ms: u64,
    pub wait: Option<Duration>,
    pub persistence: Persistence,
    pub sessions_dir: PathBuf,
    pub store_place: StorePlace,
    pub retention: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Persistence {
    Kept,
    /// `SESSION_ENABLED=false`: the store goes with the process that made it.
    Temporary,
}

/// The longest that a turn, or any other configured span, may last.
pub const MAX_TIMEOUT_MS: u64 = 7 * 24 * 3600 * 1000;

impl Config {
    /// How long a backend or an MCP server may take to become ready.
    pub fn start_timeout(&self) -> Duration {
        Duration::from_secs(self.settings.start_timeout_secs.get().into())
    }

    pub fn load(env: &Env) -> Result<Self, Failure> {
        let config = Self::without_file(env)?;
        if env.text("UNDERSTUDY_CONFIG").is_some() && !config.path.exists() {
            let path = config.path.display();
            return Err(bad_config(
                format!("UNDERSTUDY_CONFIG names {path}, which does not exist."),
                "Create it, or unset the variable.",
            ));
        }
        let source = file::read_source(&config.path)?;
        let projects = Projects::parse(&source, &config.path, env)?;
        let general = projects.general.clone();
        Ok(Self { projects: Arc::new(projects), ..config }.with_settings(general, None))
    }

    /// The configuration for work in the real path `workspace`.
    pub fn in_project(&self, workspace: &Path) -> Self {
        match self.projects.around(workspace) {
            Some(project) => self.clone().with_settings(project.settings.clone(), project.backend.clone()),
            None => self.clone(),
        }
    }

    fn with_settings(mut self, settings: Settings, projects_backend: Option<String>) -> Self {
        let variable = self.env.text("AGENT_TYPE").map(str::to_owned);
        let general_backend = variable.or(self.projects.general.backend.clone());
        if let Some(own) = &projects_backend
            && let Some(general) = &general_backend
            && !own.eq_ignore_ascii_case(general)
        {
            // These variables were set for another backend.
            self.model = None;
            self.effort = None;
            self.backend_settings = None;
        }
        self.default_backend = projects_backend.or(general_backend);
        self.ceiling = self.variable_ceiling.into_iter().chain(settings.permission).min().unwrap_or_default();
        Self { settings, ..self }
    }

    /// Where the user has set the ceiling, for a sentence.
    pub fn ceiling_source(&self) -> &'static str {
        let is_from_file = self.variable_ceiling != Some(self.ceiling) && self.settings.permission.is_some();
        if is_from_file { "`permission` setting" } else { "AGENT_PERMISSION" }
    }

    /// The most that an agent gets: its file can lower the ceiling, and never raise it.
    pub fn ceiling_for(&self, agent: Option<&Agent>) -> Permission {
        agent.and_then(|agent| agent.permission).map_or(self.ceiling, |own| own.min(self.ceiling))
    }

    /// From the variables alone, which is enough to find the store.
    pub fn without_file(env: &Env) -> Result<Self, Failure> {
        let home = env.state_home()?;
        let path = env.config_path()?;
        env.log_level().map_err(bad_variable("LOG_LEVEL"))?;
        let retention_days = number(env, "SESSION_RETENTION_DAYS", 1, 36_500)?.unwrap_or(7);
        let persistence = persistence(env).map_err(bad_variable("SESSION_ENABLED"))?;
        let (sessions_dir, store_place) = match (persistence, env.path("SESSION_DIR")) {
            // The process that made the temporary store names it so to its workers.
            (Persistence::Temporary, Some(named)) => (named, StorePlace::AsNamed { otherwise: None }),
            _ => store::find(env, &home),
        };
        let variable_ceiling = env.text("AGENT_PERMISSION").map(|word| choice("AGENT_PERMISSION", word));
        let variable_ceiling = variable_ceiling.transpose().map_err(bad_variable("AGENT_PERMISSION"))?;
        Ok(Self {
            settings: Settings::default(),
            agent_dirs: env.paths("AGENTS_DIR"),
            default_backend: env.text("AGENT_TYPE").map(str::to_owned),
            ceiling: variable_ceiling.unwrap_or_default(),
            variable_ceiling,
            projects: Arc::default(),
            model: env.text("AGENT_MODEL").map(str::to_owned),
            effort: env.text("AGENT_EFFORT").map(str::to_owned),
            backend_settings: env.path("AGENTS_SETTINGS_PATH"),
            timeout_ms: number(env, "EXECUTION_TIMEOUT_MS", 1, MAX_TIMEOUT_MS)?.unwrap_or(30 * 60 * 1000),
            wait: number(env, "UNDERSTUDY_WAIT_MS", 0, MAX_TIMEOUT_MS)?.map(Duration::from_millis),
            persistence,
            sessions_dir,
            store_place,
            retention: Duration::from_secs(retention_days * 24 * 3600),
            env: env.clone(),
            home,
            path,
        })
    }
}

fn number(env: &Env, name: &str, least: u64, most: u64) -> Result<Option<u64>, Failure> {
    let parse = |text: &str| {
        let value = text.parse().ok().filter(|value| (least..=most).contains(value));
        value.ok_or_else(|| format!("{name} is '{text}'. Use a whole number from {least} to {most}."))
    };
    env.text(name).map(parse).transpose().map_err(bad_variable(name))
}

fn persistence(env: &Env) -> Result<Persistence, String> {
    match env.text("SESSION_ENABLED").map(str::to_ascii_lowercase).as_deref() {
        None | Some("true" | "1") => Ok(Persistence::Kept),
        Some("false" | "0") => Ok(Persistence::Temporary),
        Some(other) => Err(format!("SESSION_ENABLED is '{other}'. Use true or false.")),
    }
}
