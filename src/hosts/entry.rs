//! What our entry in a host's file says.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::host::Host;
use crate::config::{Config, Env, Footprint, MAX_TIMEOUT_MS};
use crate::policy::is_secret_variable;

const WAIT_VARIABLE: &str = "UNDERSTUDY_WAIT_MS";

/// Twice the default limit on a turn, so that one call covers the queue and the turn.
const CALL_LIMIT_MS: u64 = 3_600_000;
/// For a reply to arrive before the host's limit.
const MARGIN_MS: u64 = 60_000;

/// A server that did not share these with the terminal would keep other sessions and obey other rules.
const PLACE_VARIABLES: [&str; 2] = ["UNDERSTUDY_HOME", "UNDERSTUDY_CONFIG"];

/// The variables that we read, or that any backend may.
const VARIABLES: &[&str] = &[
    "AGENTS_DIR",
    "AGENTS_SETTINGS_PATH",
    "AGENT_EFFORT",
    "AGENT_MODEL",
    "AGENT_PERMISSION",
    "AGENT_TYPE",
    "EXECUTION_TIMEOUT_MS",
    "LOG_FILE",
    "LOG_LEVEL",
    "SESSION_DIR",
    "SESSION_ENABLED",
    "SESSION_RETENTION_DAYS",
    "UNDERSTUDY_CONFIG",
    "UNDERSTUDY_DEPTH",
    "UNDERSTUDY_HOME",
    "UNDERSTUDY_SEARCH_PATH",
    "CLI_API_KEY",
    "OPENAI_API_KEY",
    "OPENAI_BASE_URL",
    "OPENAI_MODEL_NAME",
    "HTTPS_PROXY",
    "HTTP_PROXY",
    "NO_PROXY",
    "https_proxy",
    "http_proxy",
    "no_proxy",
    "NODE_EXTRA_CA_CERTS",
    "SSL_CERT_FILE",
    "DBUS_SESSION_BUS_ADDRESS",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "XDG_RUNTIME_DIR",
];

/// The entry that we would write. It names keys, and never holds one.
pub struct ServerEntry {
    host: Host,
    program: String,
    env: Env,
    variables: Vec<String>,
}

impl ServerEntry {
    pub fn new(host: Host, program: String, env: &Env) -> Self {
        let names = VARIABLES.iter().copied().chain(Footprint::all(|cli| cli.needed_variables));
        let mut variables: Vec<String> = names.map(str::to_owned).collect();
        let backends = Config::load(env).map(|config| config.settings.backends).unwrap_or_default();
        variables.extend(backends.into_values().filter_map(|backend| backend.api_key_env));
        Self { host, program, env: env.clone(), variables }
    }

    /// The names of the keys that are set here.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        let names = self.variables.iter().map(String::as_str);
        names.filter(|name| is_secret_variable(name) && self.env.text(name).is_some())
    }

    /// The fields to set in the entry `old`. Those under `env` are added to the user's own.
    pub(super) fn fields(&self, old: &Value) -> Value {
        let mut fields = self.launch_fields(old);
        let variables_key = self.host.variables_key();
        let mut env = self.variables_to_set();
        env.retain(|name, _| old[variables_key][name].is_null());
        if let Some(timing) = self.timing(old) {
            fields[timing.limit_key] = timing.limit;
            env.insert(WAIT_VARIABLE, timing.wait_ms.to_string());
        }
        if !env.is_empty() {
            fields[variables_key] = json!(env);
        }
        if self.host == Host::Codex {
            fields["env_vars"] = self.variables_for_codex(old).into();
        }
        fields
    }

    /// The fields that tell the host how to start us.
    fn launch_fields(&self, old: &Value) -> Value {
        let mut fields = json!({});
        match self.host {
            Host::Cursor | Host::ClaudeCode | Host::Vscode => fields["type"] = "stdio".into(),
            Host::Opencode | Host::Copilot => fields["type"] = "local".into(),
            Host::ClaudeDesktop | Host::Codex | Host::Gemini | Host::Windsurf => {}
        }
        if self.host == Host::Opencode {
            fields["command"] = json!([self.program, "serve"]);
        } else {
            fields["command"] = json!(self.program);
            fields["args"] = json!(["serve"]);
        }
        if self.host == Host::Copilot && old["tools"].is_null() {
            fields["tools"] = json!(["*"]);
        }
        fields
    }

    fn variables_to_set(&self) -> BTreeMap<&str, String> {
        let mut env = BTreeMap::new();
        for name in PLACE_VARIABLES {
            if let Some(path) = self.env.path(name) {
                env.insert(name, path.display().to_string());
            }
        }
        // These two hide whatever looks like a key, unless the entry refers to it.
        match self.host {
            Host::Gemini => env.extend(self.keys().map(|name| (name, format!("${{{name}:-}}")))),
            Host::Copilot => env.extend(self.keys().map(|name| (name, format!("${{{name}}}")))),
            _ => {}
        }
        env
    }

    /// Codex gives a server only a handful of variables, and those that its entry lists.
    fn variables_for_codex(&self, old: &Value) -> Vec<Value> {
        let mut listed = old["env_vars"].as_array().cloned().unwrap_or_default();
        for name in &self.variables {
            if !listed.iter().any(|known| known == name || known["name"] == *name) {
                listed.push(json!(name));
            }
        }
        listed
    }

    /// The user's own values stay, unless the wait is not shorter than the limit. A host that gave up first would seem
    /// to have cancelled the turn.
    fn timing(&self, old: &Value) -> Option<CallTiming> {
        let (limit_key, unit_ms) = limit_key(self.host)?;
        let old = Registered { host: self.host, fields: old.clone() };
        let (limit, limit_ms) = match old.limit_ms() {
            Some(own_ms) => (old.fields[limit_key].clone(), own_ms),
            // Its default is already longer than any turn.
            None if self.host == Host::ClaudeCode => return None,
            None => {
                let limit_ms = CALL_LIMIT_MS.max(old.wait_ms().unwrap_or(0) + MARGIN_MS);
                (json!(limit_ms / unit_ms), limit_ms)
            }
        };
        let margin_ms = MARGIN_MS.min(limit_ms / 4);
        let longest_wait_ms = (limit_ms - margin_ms).min(MAX_TIMEOUT_MS);
        let wait_ms = old.wait_ms().filter(|wait| *wait < limit_ms).unwrap_or(longest_wait_ms);
        Some(CallTiming { limit_key, limit, wait_ms })
    }
}

/// The host's limit on a call, and a wait of ours that ends before it.
struct CallTiming {
    limit_key: &'static str,
    /// In the host's own unit.
    limit: Value,
    wait_ms: u64,
}

/// Our entry as a host's file has it.
pub struct Registered {
    pub(super) host: Host,
    pub(super) fields: Value,
}

impl Registered {
    pub fn command(&self) -> PathBuf {
        let command = &self.fields["command"];
        command.as_str().or(command[0].as_str()).unwrap_or_default().into()
    }

    /// The variables that it sets, less those that the host fills in.
    pub fn variables(&self) -> impl Iterator<Item = (&String, &str)> {
        let all = self.fields[self.host.variables_key()].as_object().into_iter().flatten();
        all.filter_map(|(name, value)| Some((name, value.as_str().filter(|value| !value.contains('$'))?)))
    }

    pub fn is_switched_off(&self) -> bool {
        self.fields["enabled"] == false || self.fields["disabled"] == true
    }

    /// Whether the host would give up on a call that we are still holding.
    pub fn waits_too_long(&self) -> bool {
        self.wait_ms().zip(self.limit_ms()).is_some_and(|(wait, limit)| wait >= limit)
    }

    fn wait_ms(&self) -> Option<u64> {
        let text = self.fields[self.host.variables_key()][WAIT_VARIABLE].as_str()?;
        text.trim().parse().ok().filter(|wait| *wait <= MAX_TIMEOUT_MS)
    }

    fn limit_ms(&self) -> Option<u64> {
        let (key, unit_ms) = limit_key(self.host)?;
        Some((self.fields[key].as_f64()? * unit_ms as f64) as u64)
    }
}

/// The field in which a host takes its limit on a call, and that field's unit in milliseconds.
fn limit_key(host: Host) -> Option<(&'static str, u64)> {
    match host {
        Host::Codex => Some(("tool_timeout_sec", 1000)),
        Host::Gemini | Host::ClaudeCode | Host::Opencode | Host::Copilot => Some(("timeout", 1)),
        Host::Cursor | Host::ClaudeDesktop | Host::Vscode | Host::Windsurf => None,
    }
}
