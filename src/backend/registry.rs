//! Which backends there are, and which one a name means.

use std::path::{Path, PathBuf};

use super::{
    Driver, Profile, Vendors, acp, claude, codex, copilot, cursor, gemini, grok, openai, opencode, qwen,
};
use crate::config::{BackendConfig, Config};
use crate::domain::text::one_line;
use crate::domain::{Failure, Reason, Remedy};
use crate::process;
use crate::sandbox::{Protection, Seam};

static BUILT_IN: &[(&str, &dyn Driver)] = &[
    ("cursor", &cursor::Cursor),
    ("claude", &claude::CLAUDE),
    ("codex", &codex::Codex),
    ("gemini", &gemini::Gemini),
    ("openai", &openai::Openai),
    ("opencode", &opencode::Opencode),
    ("glm", &claude::GLM),
    ("kimi", &claude::KIMI),
    ("grok", &grok::Grok),
    ("copilot", &copilot::Copilot),
    ("qwen", &qwen::Qwen),
];

/// Without `AGENT_TYPE`, the first of these that is ready.
const DEFAULTS: &[&str] = &["cursor", "claude", "codex", "gemini", "openai"];

/// A driver under a name, with what the user's config says about that name.
#[derive(Clone)]
pub struct Backend {
    pub name: String,
    pub settings: BackendConfig,
    pub driver: &'static dyn Driver,
}

/// How sure it is that a model was meant for the backend in hand.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ModelSource {
    Chosen,
    /// From an agent file that may have been written for any CLI.
    Borrowed,
}

impl Backend {
    pub fn named(name: &str, config: &Config) -> Result<Self, Failure> {
        let built_in =
            |name: &str| BUILT_IN.iter().find(|(known, _)| *known == name).map(|(_, driver)| *driver);
        let tables = &config.settings.backends;
        let name = match name.to_ascii_lowercase().as_str() {
            _ if tables.contains_key(name) => name.to_owned(),
            "cursor-agent" => "cursor".to_owned(),
            lower => lower.to_owned(),
        };
        let settings = tables.get(&name).cloned().unwrap_or_default();
        let driver = match settings.kind.as_deref() {
            Some("acp") => Some(&acp::AnyProgram as &dyn Driver),
            kind => built_in(kind.unwrap_or(&name)),
        };
        match driver {
            Some(driver) => Ok(Self { name, settings, driver }),
            None if tables.contains_key(&name) => {
                let fault = settings.kind.map_or("no kind".to_owned(), |kind| {
                    format!("the unknown kind '{}'", one_line(&kind, 60))
                });
                let kinds: Vec<_> = BUILT_IN.iter().map(|(kind, _)| *kind).collect();
                Err(Failure::invalid(
                    format!("Bad configuration: [backends.{name}] has {fault}."),
                    format!(
                        "In {}, give it kind = \"acp\", or one of: {}.",
                        config.path.display(),
                        kinds.join(", ")
                    ),
                ))
            }
            None => Err(Failure::invalid(
                format!("There is no backend called '{}'.", one_line(&name, 60)),
                format!(
                    "Use one of: {}; or add a [backends.NAME] table to {}.",
                    Self::names(config).join(", "),
                    config.path.display()
                ),
            )),
        }
    }

    pub fn names(config: &Config) -> Vec<String> {
        let mut names: Vec<String> = BUILT_IN.iter().map(|(name, _)| (*name).to_owned()).collect();
        let added =
            config.settings.backends.keys().filter(|name| BUILT_IN.iter().all(|(known, _)| known != name));
        names.extend(added.cloned());
        names
    }

    pub fn default_for(config: &Config) -> Result<Self, Failure> {
        if let Some(name) = &config.default_backend {
            let source = match config.env.text("AGENT_TYPE") == Some(name) {
                true => "AGENT_TYPE".to_owned(),
                false => format!("`backend` in {}", config.path.display()),
            };
            return Self::named(name, config)
                .map_err(|failure| failure.and(format!("The name comes from {source}.")));
        }
        let mut backends = DEFAULTS.iter().flat_map(|name| Self::named(name, config));
        backends.find(|backend| backend.ready(config).is_ok()).ok_or_else(|| {
            Failure::new(Reason::NotInstalled, "No backend is installed: cursor-agent, claude, codex and gemini were not found, and OPENAI_BASE_URL is not set.").and("Install one (for example `npm install -g @anthropic-ai/claude-code`), or name another in AGENT_TYPE.")
        })
    }

    pub fn is_default(&self, config: &Config) -> bool {
        Self::default_for(config).is_ok_and(|default| default.name == self.name)
    }

    pub fn profile(&self) -> &'static Profile {
        self.driver.profile()
    }

    /// How its commands get into the sandbox. `None` when they cannot.
    pub fn seam(&self, protection: &Protection) -> Option<&'static Seam> {
        // Another program with arguments, such as `ssh` or `docker`, starts the CLI where our wrapper is not.
        let is_the_cli = |command: &String| {
            Path::new(command)
                .file_stem()
                .is_some_and(|name| self.profile().programs.iter().any(|own| name == *own))
        };
        let is_here = self.settings.args.is_none() || self.settings.command.as_ref().is_none_or(is_the_cli);
        self.driver.seam(protection).filter(|_| is_here && !protection.is_none())
    }

    pub fn ready(&self, config: &Config) -> Result<Option<PathBuf>, Failure> {
        let given = [("base_url", &self.settings.base_url), ("api_key_env", &self.settings.api_key_env)];
        let is_unused = |(key, value): &(&str, &Option<String>)| {
            value.is_some() && !self.driver.endpoint_keys().contains(key)
        };
        if let Some((key, _)) = given.into_iter().find(is_unused) {
            return Err(Failure::invalid(
                format!(
                    "{} would not use the {key} under [backends.{0}] in {}.",
                    self.name,
                    config.path.display()
                ),
                "Remove it, and set that CLI's own variable in env.",
            ));
        }
        self.driver.ready(self, config)
    }

    /// Its program: the one that the config names, else the first with one of its usual names.
    pub(super) fn locate(&self, config: &Config) -> Result<PathBuf, Failure> {
        let (name, profile) = (&self.name, self.profile());
        let file = config.path.display();
        let find = |program| process::find_all(program, &config.env).next();
        let missing = |cause: String| Failure::new(Reason::NotInstalled, cause);
        match (&self.settings.command, profile.programs) {
            (Some(command), _) => find(command).ok_or_else(|| {
                missing(format!("'{command}' was not found.")).and(format!(
                    "Install it, or set command under [backends.{name}] in {file} to its absolute path."
                ))
            }),
            (None, []) => {
                Err(missing(format!("[backends.{name}] has no command.")).and(format!("Add one in {file}.")))
            }
            (None, programs) => programs.iter().find_map(|program| find(program)).ok_or_else(|| {
                missing(format!("{} is not installed.", programs[0])).and(profile.install).and(format!(
                    "If it is somewhere unusual, set command under [backends.{name}] in {file}."
                ))
            }),
        }
    }

    /// `CLI_API_KEY` is one vendor's: that of `AGENT_TYPE`, else cursor's, as in sub-agents-mcp.
    pub(super) fn shared_key(&self, config: &Config) -> Option<String> {
        let is_ours = config.env.text("AGENT_TYPE").unwrap_or("cursor").eq_ignore_ascii_case(&self.name);
        let value = |name: &String| self.settings.env.get(name).map(String::as_str).or(config.env.text(name));
        let named = self.settings.api_key_env.as_ref().and_then(value);
        let shared = config.env.text("CLI_API_KEY").filter(|_| is_ours);
        self.settings.env.get("CLI_API_KEY").cloned().or(named.or(shared).map(str::to_owned))
    }

    /// The model to use when nobody names one. `None` leaves the choice to the backend.
    pub fn default_model(&self, config: &Config) -> Option<String> {
        let variable = config.env.text("OPENAI_MODEL_NAME").filter(|_| openai::uses_variables(self));
        variable.map(str::to_owned).or(self.settings.model.clone())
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

    /// Whether `model` may be handed to this backend.
    pub fn takes_model(&self, model: &str, source: ModelSource) -> bool {
        let model = model.to_ascii_lowercase();
        let profile = self.profile();
        let is_anothers = || {
            let mut others = BUILT_IN.iter().map(|(_, driver)| driver.profile());
            others.any(|other| other.vendors == Vendors::One && (other.knows_model)(&model))
        };
        let is_id = model.len() <= 300 && !model.starts_with('-') && !model.contains(char::is_whitespace);
        // A name that nobody claims may be a gateway's, so it is passed on when it was chosen.
        is_id
            && ((profile.knows_model)(&model)
                || (source == ModelSource::Chosen && (profile.vendors == Vendors::Many || !is_anothers())))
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
}
