use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize};
use strum::VariantNames;

use super::error::bad_config;
use super::{Env, HostPattern};
use crate::domain::{Approvals, Failure, Permission, text};

/// `config.toml`. An unknown key is an error, because a misspelt `deny_commands` must not pass.
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub backend: Option<String>,
    #[serde(deserialize_with = "permission")]
    pub permission: Option<Permission>,
    pub max_parallel: NonZeroUsize,
    pub max_depth: u32,
    pub allow_commands: Vec<String>,
    pub deny_commands: Vec<String>,
    #[serde(deserialize_with = "approvals")]
    pub approvals: Approvals,
    pub approval_timeout_secs: NonZeroU32,
    /// Empty means anywhere.
    pub allowed_roots: Vec<PathBuf>,
    pub extra_read_roots: Vec<PathBuf>,
    pub secret_paths: Vec<String>,
    pub require_clean: bool,
    pub sandbox: bool,
    pub extra_write_roots: Vec<PathBuf>,
    pub allow_hosts: Vec<HostPattern>,
    pub network: bool,
    /// Names of variables that commands get although they hold credentials.
    pub pass_env: Vec<String>,
    pub snapshot_ignore: Vec<String>,
    pub start_timeout_secs: NonZeroU32,
    pub stall_timeout_secs: NonZeroU32,
    /// How long a fault that may pass is waited out.
    pub retry_secs: u32,
    pub standby: bool,
    /// How long an idle backend or a standby is kept.
    pub idle_secs: u32,
    pub worktree_copy: Vec<String>,
    pub worktree_setup: Option<String>,
    pub check_retries: u64,
    pub daily_budget_usd: Option<Dollars>,
    pub prices: BTreeMap<String, Price>,
    pub backends: BTreeMap<String, BackendConfig>,
    pub mcp_servers: BTreeMap<String, McpServer>,
    /// Read here so that a mistake in one is reported with its line. [`super::Config::in_project`] applies them.
    pub(super) projects: BTreeMap<String, Settings>,
}

impl Default for Settings {
    fn default() -> Self {
        const TEN_MINUTES: NonZeroU32 = NonZeroU32::new(600).unwrap();
        Self {
            backend: None,
            permission: None,
            check_retries: 0,
            daily_budget_usd: None,
            prices: BTreeMap::new(),
            projects: BTreeMap::new(),
            max_parallel: const { NonZeroUsize::new(8).unwrap() },
            max_depth: 1,
            allow_commands: Vec::new(),
            deny_commands: Vec::new(),
            approvals: Approvals::Deny,
            approval_timeout_secs: TEN_MINUTES,
            allowed_roots: Vec::new(),
            extra_read_roots: Vec::new(),
            secret_paths: Vec::new(),
            require_clean: false,
            sandbox: true,
            extra_write_roots: Vec::new(),
            allow_hosts: Vec::new(),
            network: false,
            pass_env: Vec::new(),
            snapshot_ignore: ["node_modules", "/target", "/dist", "/build", "__pycache__"]
                .map(String::from)
                .into(),
            start_timeout_secs: const { NonZeroU32::new(90).unwrap() },
            stall_timeout_secs: TEN_MINUTES,
            retry_secs: 300,
            standby: true,
            idle_secs: 300,
            worktree_copy: Vec::new(),
            worktree_setup: None,
            backends: BTreeMap::new(),
            mcp_servers: BTreeMap::new(),
        }
    }
}

/// `[prices.MODEL]`: what a million tokens cost.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Price {
    pub input: Dollars,
    pub output: Dollars,
    /// Without these, the price is that of any input.
    pub cache_read: Option<Dollars>,
    pub cache_write: Option<Dollars>,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(try_from = "f64")]
pub struct Dollars(pub f64);

impl TryFrom<f64> for Dollars {
    type Error = &'static str;

    fn try_from(amount: f64) -> Result<Self, Self::Error> {
        if amount.is_finite() && amount >= 0.0 {
            Ok(Self(amount))
        } else {
            Err("expected an amount of 0 or more")
        }
    }
}

/// `[backends.NAME]`: a new backend, or changes to a built-in one.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BackendConfig {
    /// `acp`, or the name of a built-in backend.
    pub kind: Option<String>,
    pub command: Option<String>,
    pub args: Option<Vec<String>>,
    pub env: BTreeMap<String, String>,
    pub model: Option<String>,
    /// The ACP mode to select at each level, by the level's name.
    pub modes: BTreeMap<Permission, String>,
    // The rest is for `kind = "openai"`.
    pub base_url: Option<String>,
    /// The variable that holds this endpoint's key.
    pub api_key_env: Option<String>,
    /// `None` starts with Chat Completions, and changes if the endpoint asks for that.
    pub api: Option<Api>,
    pub tool_style: ToolStyle,
    pub context_tokens: Option<NonZeroU32>,
    pub max_steps: Option<NonZeroU32>,
    pub command_timeout_secs: Option<NonZeroU32>,
}

/// How a model is offered its tools.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ToolStyle {
    #[default]
    Native,
    Json,
}

/// The protocol that an endpoint speaks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Api {
    Chat,
    Responses,
}

/// `[mcp_servers.NAME]`: a stdio server for the agents whose file names it.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct McpServer {
    pub command: String,
    #[serde(default)]
    pub args: Vec<String>,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
}

impl Settings {
    /// `path` is the file that `source` was read from.
    pub(super) fn parse(source: &str, path: &Path, env: &Env) -> Result<Self, Failure> {
        if source.is_empty() {
            return Ok(Self::default());
        }
        let settings: Self = toml::from_str(source).map_err(|error| {
            // The parser's own rendering quotes the line, which may hold a key. So may its message.
            let before = text::head(source, error.span().map_or(0, |span| span.start));
            let line = before.matches('\n').count() + 1;
            bad_config(
                format!("{} line {line}: {}.", path.display(), without_value(error.message().trim())),
                "Correct that line.",
            )
        })?;
        Ok(settings.with_absolute_roots(path, env))
    }

    pub(super) fn with_absolute_roots(mut self, file: &Path, env: &Env) -> Self {
        let lists = [&mut self.allowed_roots, &mut self.extra_read_roots, &mut self.extra_write_roots];
        lists.into_iter().flatten().for_each(|root| *root = absolute(root, file, env));
        self
    }
}

/// A path that is written in the config. The process's folder is often a workspace, which must not decide what
/// it means.
pub(super) fn absolute(path: &Path, file: &Path, env: &Env) -> PathBuf {
    if path.starts_with("~") { env.absolute(path) } else { file.parent().unwrap_or(file).join(path) }
}

/// Shortens `invalid type: string "…", expected a map`.
fn without_value(message: &str) -> String {
    match message.strip_prefix("invalid type: string \"").and_then(|rest| rest.rsplit_once("\", expected")) {
        Some((_, expected)) => format!("invalid type: a string, expected{expected}"),
        None => message
            .replace("a nonzero usize", "a number above 0")
            .replace("a nonzero u32", "a number above 0")
            .replace("expected u32", "expected a whole number")
            .replace("expected u64", "expected a whole number"),
    }
}

/// The file's text; empty when there is no file.
pub(super) fn read_source(path: &Path) -> Result<String, Failure> {
    let shown = path.display();
    match std::fs::read(path) {
        Ok(bytes) => text::decode(&bytes)
            .map(String::from)
            .ok_or_else(|| bad_config(format!("{shown} is not text."), "Save it as UTF-8.")),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(String::new())
        }
        Err(error) => Err(bad_config(format!("cannot read {shown}: {error}."), "Make it readable.")),
    }
}

fn approvals<'de, D: Deserializer<'de>>(source: D) -> Result<Approvals, D::Error> {
    one_of("approvals", source)
}

fn permission<'de, D: Deserializer<'de>>(source: D) -> Result<Option<Permission>, D::Error> {
    one_of("permission", source).map(Some)
}

fn one_of<'de, T: FromStr + VariantNames, D: Deserializer<'de>>(key: &str, source: D) -> Result<T, D::Error> {
    let word = String::deserialize(source)?;
    text::choice(key, &word).map_err(|cause| serde::de::Error::custom(cause.trim_end_matches('.')))
}
