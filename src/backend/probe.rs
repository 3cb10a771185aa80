//! Asking a backend for its version and its login, without a model request.

use std::collections::BTreeMap;
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use serde::de::IntoDeserializer;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::acp::Dialect;
use super::rpc::{Incoming, Rpc};
use super::{Backend, CLOSE_GRACE, Launch, codex, diagnose, gemini, text_at};
use crate::config::{BackendKind, Config};
use crate::domain::text::{json_in, one_line, tail};
use crate::domain::{Billing, Failure, Permission, Reason, Usage};
use crate::process::{self, Exit, Program, Tail};

const MAX_OUTPUT_BYTES: u64 = 64 << 10;

pub struct Probe {
    /// `None` for a backend that is no program.
    pub program: Option<PathBuf>,
    /// An error means that the program does not run.
    pub version: Result<Option<String>, Failure>,
    pub login: Login,
}

/// What the backend has to sign in with. Only a model request would show that it is still valid.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Login {
    Present(Option<Billing>),
    Missing,
    Unknown,
}

impl Backend {
    /// Each program that this starts is given `patience`. `folder` should be empty, so that no
    /// project's hooks run.
    pub async fn probe(&self, config: &Config, folder: &Path, patience: Duration) -> Result<Probe, Failure> {
        let Some(program) = self.ready(config)? else {
            return Ok(Probe { program: None, version: Ok(None), login: Login::Unknown });
        };
        let launch = Launch {
            variables: process::inherited(&config.env),
            backend: self.clone(),
            config: config.clone(),
            cwd: folder.to_owned(),
            origin: folder.to_owned(),
            level: Permission::ReadOnly,
            tools: Default::default(),
            model: None,
            effort: None,
            mcp_servers: BTreeMap::new(),
            stderr: Tail::default(),
            confinement: None,
        };
        // After arguments of the user's own, ours could be taken for a prompt.
        if self.settings.args.is_some() {
            return Ok(Probe { program: Some(program), version: Ok(None), login: Login::Unknown });
        }
        let (version, login) = tokio::join!(version(&launch, patience), login(&launch, patience));
        Ok(Probe { program: Some(program), version, login: login.unwrap_or(Login::Unknown) })
    }

    fn kind(&self) -> Option<BackendKind> {
        let named: serde::de::value::StrDeserializer<serde::de::value::Error> =
            self.name.as_str().into_deserializer();
        self.settings.kind.or_else(|| BackendKind::deserialize(named).ok())
    }
}

impl Launch {
    /// The failure of a backend that has not become ready in time.
    pub async fn never_started(&self) -> Failure {
        const PATIENCE: Duration = Duration::from_secs(3);
        let (name, seconds) = (&self.backend.name, self.config.settings.start_timeout_secs);
        let printed = match one_line(tail(self.stderr.text().trim(), 600), 600) {
            printed if printed.is_empty() => "It printed nothing".to_owned(),
            printed => format!("It printed: {printed}"),
        };
        let version = if self.backend.settings.args.is_none() {
            version(self, PATIENCE).await.ok().flatten()
        } else {
            None
        };
        let version = version.map(|number| format!(" {number}")).unwrap_or_default();
        Failure::new(
            Reason::Stalled,
            format!("{name}{version} did not become ready within {seconds} s. {printed}."),
        )
        .and("Run it in a terminal to see what it waits for, or raise start_timeout_secs.")
    }
}

async fn version(launch: &Launch, patience: Duration) -> Result<Option<String>, Failure> {
    // A program that we do not know need not have this flag.
    let is_known = !launch.backend.profile().programs.is_empty();
    match ask(launch, launch.program()?, &["--version"], patience).await {
        Ok((Exit { code: Some(0), .. }, stdout)) => {
            let number =
                stdout.split_whitespace().find(|word| word.contains('.') && word.contains(char::is_numeric));
            Ok(number.map(|number| one_line(number, 40)))
        }
        Ok((exit, _)) if is_known => {
            Err(diagnose::ended(&exit)
                .and(format!("It may be damaged. {}", launch.backend.profile().install)))
        }
        Ok(_) => Ok(None),
        Err(failure) => Err(failure),
    }
}

async fn login(launch: &Launch, patience: Duration) -> Option<Login> {
    let mut program = launch.program().ok()?;
    match launch.backend.kind() {
        Some(BackendKind::Claude) => {
            program.option("--settings", launch.settings_path());
            // A version without this command would take it for a prompt, but refuses the flag.
            let (_, stdout) = ask(launch, program, &["auth", "status", "--json"], patience).await.ok()?;
            claude_login(&json_in(&stdout).pop()?, launch)
        }
        Some(BackendKind::Cursor) => {
            if launch.env().text("CURSOR_API_KEY").is_some()
                || launch.backend.shared_key(&launch.config).is_some()
            {
                return Some(Login::Present(Some(Billing::ApiKey)));
            }
            let (_, stdout) = ask(launch, program, &["status", "--format", "json"], patience).await.ok()?;
            let is_signed_in = json_in(&stdout).pop()?["isAuthenticated"].as_bool()?;
            Some(if is_signed_in { Login::Present(Some(Billing::Subscription)) } else { Login::Missing })
        }
        Some(BackendKind::Codex) => codex_login(launch, program, patience).await,
        Some(BackendKind::Gemini) => gemini_login(launch),
        // A preset for another vendor's endpoint is ready only when it has a key.
        None if launch.backend.profile().programs == ["claude"] => {
            Some(Login::Present(Some(Billing::ApiKey)))
        }
        Some(BackendKind::Acp | BackendKind::Openai) | None => None,
    }
}

fn claude_login(status: &Value, launch: &Launch) -> Option<Login> {
    let billing = match text_at(status, "/authMethod") {
        _ if !status["loggedIn"].as_bool()? => return Some(Login::Missing),
        "third_party" => Some(Billing::Cloud),
        // A key outranks a subscription that is also there.
        _ if status["apiKeySource"].is_string() => Some(Billing::ApiKey),
        "oauth_token" if launch.env().text("ANTHROPIC_AUTH_TOKEN").is_some() => Some(Billing::ApiKey),
        "oauth_token" if launch.env().text("CLAUDE_CODE_OAUTH_TOKEN").is_some() => {
            Some(Billing::Subscription)
        }
        "claude.ai" => Some(Billing::Subscription),
        _ => None,
    };
    Some(Login::Present(billing))
}

/// `codex login status` would say "Not logged in" of a provider that needs no login.
async fn codex_login(launch: &Launch, mut program: Program, patience: Duration) -> Option<Login> {
    program.args(["app-server"]);
    launch.settings_path().into_iter().for_each(|home| program.env.set("CODEX_HOME", home));
    let mut rpc = Rpc::new(launch.spawn(program).ok()?);
    let account = timeout(patience, async {
        let client = json!({"name": "understudy", "version": env!("CARGO_PKG_VERSION")});
        call(&mut rpc, "initialize", json!({"clientInfo": client})).await?;
        rpc.notify("initialized", json!({}));
        call(&mut rpc, "account/read", json!({})).await
    });
    let account = account.await;
    rpc.pipe.close(CLOSE_GRACE).await;
    rpc.pipe.kill().await;
    Some(codex::billing(&account.ok()??).map_or(Login::Missing, |billing| Login::Present(Some(billing))))
}

async fn call(rpc: &mut Rpc, method: &str, params: Value) -> Option<Value> {
    rpc.request(method, params);
    loop {
        if let Incoming::Response(reply) = rpc.next().await.ok()? {
            return reply.ok();
        }
    }
}

/// gemini has no command for this, so its settings have to tell.
fn gemini_login(launch: &Launch) -> Option<Login> {
    if let Some(billing) = gemini::Gemini.usage(Usage::default(), launch).billing {
        return Some(Login::Present(Some(billing)));
    }
    let home = launch.settings_folder("GEMINI_CLI_HOME", "");
    let has_file =
        [".gemini/.env", ".env", ".gemini/oauth_creds.json"].iter().any(|file| home.join(file).exists());
    let has_variable = launch.env().vars().any(|(name, _)| name.to_string_lossy().starts_with("GOOGLE_"));
    (!has_file && !has_variable).then_some(Login::Missing)
}

/// Runs the program to its end, and returns its stdout too.
async fn ask(
    launch: &Launch,
    mut program: Program,
    args: &[&str],
    patience: Duration,
) -> Result<(Exit, String), Failure> {
    // gemini would start node a second time.
    program.args(args).env.set("GEMINI_CLI_NO_RELAUNCH", "true");
    let run = async {
        let (mut file, mut stdout) = (tempfile::tempfile()?, Vec::new());
        let ran = process::run_into(program.command(), file.try_clone()?).await?;
        file.rewind()?;
        file.take(MAX_OUTPUT_BYTES).read_to_end(&mut stdout)?;
        Ok((Exit { code: ran.code, stderr: ran.output }, String::from_utf8_lossy(&stdout).into_owned()))
    };
    let silent = |_| {
        let (args, limit) = (args.join(" "), humantime::format_duration(patience));
        Failure::failed(format!("it did not answer {args} within {limit}."))
            .and("Run that yourself to see why.")
    };
    timeout(patience, run).await.map_err(silent)?.map_err(|error| launch.cannot_start(&program, &error))
}
