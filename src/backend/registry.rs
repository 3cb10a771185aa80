//! Which backends there are, and which one a name means.

use super::{
    Backend, Driver, Vendors, acp, claude, codex, copilot, cursor, gemini, grok, openai, opencode, qwen,
};
use crate::config::Config;
use crate::domain::text::one_line;
use crate::domain::{Failure, Reason};

static BUILT_IN: &[(&str, &dyn Driver)] = &[
    ("cursor", &cursor::CursorAgent),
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

const MAX_MODEL_BYTES: usize = 300;

/// How sure it is that a model was meant for the backend in hand.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ModelSource {
    Chosen,
    /// From an agent file that may have been written for any CLI.
    Borrowed,
}

pub fn named(name: &str, config: &Config) -> Result<Backend, Failure> {
    let mut backend = look_up(name, config)?;
    // Finding the default may search `PATH`, so that is done only if there is a path to give it.
    if config.backend_settings.is_some() && is_default(&backend, config) {
        backend.settings_path.clone_from(&config.backend_settings);
    }
    Ok(backend)
}

/// The built-in backends, and then those that only the config has.
pub fn names(config: &Config) -> Vec<String> {
    let mut names: Vec<String> = BUILT_IN.iter().map(|(name, _)| (*name).to_owned()).collect();
    let added = config.settings.backends.keys().filter(|name| built_in(name).is_none());
    names.extend(added.cloned());
    names
}

/// The backend for a task that names none.
pub fn default_for(config: &Config) -> Result<Backend, Failure> {
    let backend = match &config.default_backend {
        Some(name) => chosen_default(name, config)?,
        None => first_ready(config)?,
    };
    Ok(Backend { settings_path: config.backend_settings.clone(), ..backend })
}

pub fn is_default(backend: &Backend, config: &Config) -> bool {
    default_for(config).is_ok_and(|default| default.name == backend.name)
}

/// The model to use when nobody names one. `None` leaves the choice to the backend.
pub fn default_model(backend: &Backend, config: &Config) -> Option<String> {
    let variable = config.env.text("OPENAI_MODEL_NAME").filter(|_| openai::uses_variables(backend));
    variable.map(str::to_owned).or(backend.settings.model.clone())
}

/// Whether `model` may be handed to this backend.
pub fn takes_model(backend: &Backend, model: &str, source: ModelSource) -> bool {
    let model = model.to_ascii_lowercase();
    if model.len() > MAX_MODEL_BYTES || model.starts_with('-') || model.contains(char::is_whitespace) {
        return false;
    }
    let profile = backend.profile();
    if (profile.knows_model)(&model) {
        return true;
    }
    // A name that no vendor claims may be a gateway's, so it is passed on when it was chosen.
    source == ModelSource::Chosen && (profile.vendors == Vendors::Many || !is_claimed_by_a_vendor(&model))
}

fn is_claimed_by_a_vendor(model: &str) -> bool {
    let mut profiles = BUILT_IN.iter().map(|(_, driver)| driver.profile());
    profiles.any(|profile| profile.vendors == Vendors::One && (profile.knows_model)(model))
}

fn built_in(name: &str) -> Option<&'static dyn Driver> {
    BUILT_IN.iter().find(|(known, _)| *known == name).map(|(_, driver)| *driver)
}

/// The backend with this name, without asking whether it is the default.
fn look_up(name: &str, config: &Config) -> Result<Backend, Failure> {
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
        Some(driver) => Ok(Backend { name, settings, driver, settings_path: None }),
        None if tables.contains_key(&name) => Err(bad_kind(&name, settings.kind.as_deref(), config)),
        None => Err(unknown_name(&name, config)),
    }
}

fn chosen_default(name: &str, config: &Config) -> Result<Backend, Failure> {
    let source = if config.env.text("AGENT_TYPE") == Some(name) {
        "AGENT_TYPE".to_owned()
    } else {
        format!("`backend` in {}", config.path.display())
    };
    look_up(name, config).map_err(|failure| failure.and(format!("The name comes from {source}.")))
}

fn first_ready(config: &Config) -> Result<Backend, Failure> {
    const CAUSE: &str = "No backend is installed: cursor-agent, claude, codex and gemini were not found, \
        and OPENAI_BASE_URL is not set.";
    const REMEDY: &str = "Install one (for example `npm install -g @anthropic-ai/claude-code`), or name another in AGENT_TYPE.";
    let mut backends = DEFAULTS.iter().flat_map(|name| look_up(name, config));
    let ready = backends.find(|backend| backend.ready(config).is_ok());
    ready.ok_or_else(|| Failure::new(Reason::NotInstalled, CAUSE).and(REMEDY))
}

fn bad_kind(name: &str, kind: Option<&str>, config: &Config) -> Failure {
    let fault = match kind {
        Some(kind) => format!("the unknown kind '{}'", one_line(kind, 60)),
        None => "no kind".to_owned(),
    };
    let kinds: Vec<_> = BUILT_IN.iter().map(|(kind, _)| *kind).collect();
    Failure::invalid(
        format!("Bad configuration: [backends.{name}] has {fault}."),
        format!("In {}, give it kind = \"acp\", or one of: {}.", config.path.display(), kinds.join(", ")),
    )
}

fn unknown_name(name: &str, config: &Config) -> Failure {
    let known = names(config).join(", ");
    Failure::invalid(
        format!("There is no backend called '{}'.", one_line(name, 60)),
        format!("Use one of: {known}; or add a [backends.NAME] table to {}.", config.path.display()),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Env;

    #[test]
    fn only_the_default_backend_gets_the_settings_path() {
        let folder = tempfile::tempdir().unwrap();
        let settings = folder.path().join("settings");
        let mut env = Env::new([("AGENT_TYPE", "Codex")], folder.path().to_owned());
        env.set("AGENTS_SETTINGS_PATH", &settings);
        for name in ["HOME", "USERPROFILE", "APPDATA", "LOCALAPPDATA"] {
            env.set(name, folder.path());
        }
        let config = Config::without_file(&env).unwrap();

        assert_eq!(default_for(&config).unwrap().settings_path.as_ref(), Some(&settings));
        assert_eq!(named("codex", &config).unwrap().settings_path, Some(settings));
        assert_eq!(named("claude", &config).unwrap().settings_path, None);
    }
}
