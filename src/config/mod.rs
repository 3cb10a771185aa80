//! The user's variables and TOML file, as typed values with absolute paths.

mod allow;
mod env;
mod file;
mod host;
mod store;

use std::path::PathBuf;
use std::time::Duration;

pub use allow::allow_commands;
pub use env::Env;
pub use file::{BackendConfig, BackendKind, McpServer, Settings, ToolStyle};
pub use host::HostPattern;
pub use store::StorePlace;

use crate::domain::text::choice;
use crate::domain::{Agent, Failure, Permission, Remedy};

/// Loading is cheap, so each request and each turn does it anew and sees the latest rules.
#[derive(Debug, Clone)]
pub struct Config {
    pub env: Env,
    /// Where our state lives.
    pub home: PathBuf,
    /// The TOML file, which need not exist.
    pub path: PathBuf,
    pub settings: Settings,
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

#[derive(Debug, Clone, Copy, Default, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum LogLevel {
    Debug,
    #[default]
    Info,
    Warn,
    Error,
}

/// The longest that a turn, or any other configured span, may last.
pub const MAX_TIMEOUT_MS: u64 = 7 * 24 * 3600 * 1000;

impl Config {
    pub fn load(env: &Env) -> Result<Self, Failure> {
        let config = Self::without_file(env)?;
        if env.text("UNDERSTUDY_CONFIG").is_some() && !config.path.exists() {
            let path = config.path.display();
            return Err(bad(format!(
                "UNDERSTUDY_CONFIG names {path}, which does not exist. Create it, or unset the variable."
            )));
        }
        Ok(Self { settings: Settings::read(&config.path, env).map_err(bad)?, ..config })
    }

    /// The most that an agent gets: its file can lower the ceiling, and never raise it.
    pub fn ceiling_for(&self, agent: Option<&Agent>) -> Permission {
        agent.and_then(|agent| agent.permission).map_or(self.ceiling, |own| own.min(self.ceiling))
    }

    /// From the variables alone, which is enough to find the store.
    pub fn without_file(env: &Env) -> Result<Self, Failure> {
        let home = env.state_home().map_err(bad)?;
        let path = env.config_path().map_err(bad)?;
        env.log_level().map_err(bad_variable("LOG_LEVEL"))?;
        let retention_days = number(env, "SESSION_RETENTION_DAYS", 1, 36_500)?.unwrap_or(7);
        let persistence = persistence(env).map_err(bad_variable("SESSION_ENABLED"))?;
        let (sessions_dir, store_place) = match (persistence, env.path("SESSION_DIR")) {
            // The process that made the temporary store names it so to its workers.
            (Persistence::Temporary, Some(named)) => (named, StorePlace::AsNamed { otherwise: None }),
            _ => store::find(env, &home),
        };
        Ok(Self {
            settings: Settings::default(),
            agent_dirs: env.paths("AGENTS_DIR"),
            default_backend: env.text("AGENT_TYPE").map(str::to_owned),
            ceiling: env
                .text("AGENT_PERMISSION")
                .map_or(Ok(Permission::SafeEdit), |word| choice("AGENT_PERMISSION", word))
                .map_err(bad_variable("AGENT_PERMISSION"))?,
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

fn bad(cause: String) -> Failure {
    Failure::invalid(format!("Bad configuration: {cause}"))
}

fn bad_variable(name: &str) -> impl FnOnce(String) -> Failure {
    move |cause| bad(cause).with(Remedy::CorrectVariable { name: name.to_owned() })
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
