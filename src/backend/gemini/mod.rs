//! Gemini CLI over ACP.

mod policy;

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use serde_json::Value;

use super::acp::{self, CallKind, Client, Dialect};
use super::survey::{read, read_json};
use super::{
    Backend, Confinement, Conversation, Driver, Enforcement, FailedPrompt, Launch, Profile, Standby, Survey,
    Turn, Vendors, diagnose, instructions, items_at, string_at, text_at,
};
use crate::config::Config;
use crate::domain::{Action, Billing, Event, Failure, Outlook, Reason, ToolKind, Usage};
use crate::files;
use crate::process::Program;
use crate::sandbox::{Invocation, Protection, Seam};

pub struct Gemini;

static PROFILE: Profile = Profile {
    programs: &["gemini"],
    install: "Install it with `npm install -g @google/gemini-cli`.",
    login: "Run `gemini` once to sign in, or set a valid GEMINI_API_KEY.",
    vendors: Vendors::One,
    knows_model: |model| {
        ["gemini-", "gemma-"].iter().any(|prefix| model.starts_with(prefix))
            || ["pro", "flash", "flash-lite"].contains(&model)
    },
    takes_effort: |_| false,
    read_only: Enforcement::Held,
    failed_prompt: FailedPrompt::KeptOnceActedOn,
    ..acp::PROFILE
};

/// gemini looks for `bash` on its `PATH`, for hooks and MCP servers too. Only commands get this variable.
const IS_COMMAND: &str = r#"[ -n "$GEMINI_CLI_IN_SHELL" ]"#;

static SEAM: Seam = Seam {
    name: "gemini",
    follows_users_shell: false,
    only_if: Some(IS_COMMAND),
    tripwire: Some(IS_COMMAND),
    read: |script| {
        let inner = script.split_once("' EXIT\n").and_then(|(_, rest)| rest.rsplit_once("\n)\n__code=$?"));
        Invocation::Command(inner.map_or(script, |(command, _)| command).to_owned())
    },
};

#[async_trait(?Send)]
impl Driver for Gemini {
    fn profile(&self) -> &Profile {
        &PROFILE
    }

    /// With an address of its own and no key, it would send the user's key or login there.
    fn ready(&self, backend: &Backend, config: &Config) -> Result<Option<PathBuf>, Failure> {
        let has = |name: &str| backend.settings.env.contains_key(name);
        if backend.name != "gemini" && has("GOOGLE_GEMINI_BASE_URL") && !has("GEMINI_API_KEY") {
            return Err(Failure::new(
                Reason::SignedOut,
                format!("{} has an address and no key.", backend.name),
            )
            .and(format!("Set GEMINI_API_KEY in env under [backends.{}].", backend.name)));
        }
        backend.locate(config).map(Some)
    }

    fn survey(&self, launch: &Launch) -> Survey {
        let mut survey = Survey::new(Standby::Safe);
        let (user, project) = (user_folder(launch), launch.cwd.join(".gemini"));
        for folder in [
            &user,
            &project,
            Path::new("/etc/gemini-cli"),
            Path::new("/Library/Application Support/GeminiCli"),
        ] {
            survey.settings(&folder.join("settings.json"));
            survey.file(&folder.join("system-defaults.json"));
            ["policies", "extensions", "skills", "agents"]
                .iter()
                .for_each(|part| survey.folder(&folder.join(part)));
        }
        for folder in launch.cwd.ancestors().chain(user.parent()) {
            survey.file(&folder.join(".env"));
            survey.file(&folder.join(".gemini/.env"));
        }
        survey.value((is_trusted(launch), user.join("oauth_creds.json").exists()));
        survey.value(policy::projects_denials(launch, &user.join("policies")));
        survey.file(&user.join("google_accounts.json"));
        survey
    }

    fn seam(&self, _: &Protection) -> Option<&'static Seam> {
        Some(&SEAM)
    }

    fn users_allow_rules(&self, launch: &Launch) -> Vec<String> {
        let mut folders = vec![user_folder(launch)];
        folders.extend(is_trusted(launch).then(|| launch.cwd.join(".gemini")));
        folders.iter().flat_map(|folder| policy::allowed_commands(folder)).collect()
    }

    async fn start(&self, launch: Launch, resume: Option<String>) -> Result<Box<dyn Conversation>, Failure> {
        let mut program = launch.program()?;
        // Over ACP, `--skip-trust` would run an untrusted project's hooks, so it is never passed.
        program.args(["--acp", "--approval-mode", "default"]);
        let users = user_folder(&launch).join("policies");
        program.option("--policy", Some(cached(&launch, "toml", &policy::text(&launch, &users))?));
        let denials = policy::projects_denials(&launch, &users).map(|text| cached(&launch, "toml", &text));
        program.option("--policy", denials.transpose()?);
        // Any `--policy` displaces the user's own.
        program.option("--policy", Some(users).filter(|folder| folder.is_dir()));
        if !launch.offers(ToolKind::Mcp) {
            let handed = launch.mcp_servers.keys().map(String::as_str).chain(["__none__"]);
            program.args(handed.flat_map(|name| ["--allowed-mcp-server-names", name]));
        }
        tune(&mut program, &launch)?;
        program.env.set("UNDERSTUDY_SEARCH_EXCLUSIONS", launch.search_exclusions().join(" "));
        if let Some(confinement) = &launch.confinement {
            let shell = confinement.shell(&mut program.env)?;
            confinement.sandbox.put_on_path(&shell, &mut program.env).map_err(Confinement::failed)?;
            // Each script writes a file in gemini's own temporary folder.
            program.env.set("TMPDIR", confinement.sandbox.temporary());
        }
        Client::start(&Self, program, launch, resume).await
    }
}

impl Dialect for Gemini {
    /// In a folder that it does not trust, gemini drops the instruction file along with the hooks.
    fn preamble(&self, launch: &Launch) -> Option<String> {
        instructions::quote(&instructions::find(&launch.cwd, "GEMINI.md")).filter(|_| !is_trusted(launch))
    }

    fn caveat(&self, launch: &Launch) -> Option<String> {
        (!launch.mcp_servers.is_empty() && !is_trusted(launch)).then(|| {
            "gemini starts no MCP server in a folder that it does not trust, so the agent ran without its own. \
             To trust this one, run `gemini` in it once."
                .to_owned()
        })
    }

    fn waits_for_login(&self, printed: &str) -> Option<Failure> {
        let asks = printed.contains("to authorize the application")
            || printed.contains("accounts.google.com/o/oauth2");
        asks.then(|| Failure::new(Reason::SignedOut, "it is waiting for a Google login in a browser"))
    }

    fn is_noise(&self, chunk: &str) -> bool {
        chunk.starts_with("[MODE_UPDATE] ")
    }

    /// A retry is announced as the thought "[Retry 1/10] cause. Retrying in 5s...".
    fn thought(&self, chunk: &str, turn: &dyn Turn) {
        let retry = chunk
            .trim()
            .strip_prefix("[Retry ")
            .and_then(|rest| rest.split_once("] ")?.1.rsplit_once("Retrying in "));
        let Some((cause, wait)) = retry else { return turn.emit(Event::Thinking) };
        let wait = humantime::parse_duration(wait.trim_end_matches('.')).ok();
        let mut failure = diagnose::retried(diagnose::failure(None, cause));
        // Google words every limit as a spent quota, and gemini retries only one that will lift.
        if failure.reason == Reason::Quota {
            failure.outlook = Outlook::Passing;
        }
        turn.retrying(failure, wait);
    }

    fn refused(&self, output: &str, kind: CallKind, _: Option<&Action>) -> Option<Action> {
        if let Some(rest) = output.strip_prefix("Path not in workspace: Attempted path \"") {
            return Some(acp::touching(kind, rest.split_once("\" resolves")?.0.into()));
        }
        let tool = output.strip_prefix("Tool execution for \"")?.strip_suffix("\" denied by policy.")?;
        Some(Action::Tool { name: format!("{tool} (by a deny rule; gemini does not say which call)") })
    }

    fn sizes_each_request(&self) -> bool {
        true
    }

    /// It may route a prompt to another model, or fall back to one.
    fn model_in(&self, response: &Value) -> Option<String> {
        let models = items_at(response, "/_meta/quota/model_usage").iter();
        string_at(models.max_by_key(|model| model["token_count"]["input_tokens"].as_u64())?, "/model")
    }

    fn usage(&self, reported: Usage, launch: &Launch) -> Usage {
        let settings = read_json(&user_folder(launch).join("settings.json"));
        let billing = match text_at(&settings, "/security/auth/selectedType") {
            "oauth-personal" => Some(Billing::Subscription),
            "vertex-ai" | "compute-default-credentials" => Some(Billing::Cloud),
            "gemini-api-key" => Some(Billing::ApiKey),
            _ => launch.env().text("GEMINI_API_KEY").map(|_| Billing::ApiKey),
        };
        Usage { billing, ..reported }
    }
}

fn user_folder(launch: &Launch) -> PathBuf {
    launch.settings_folder("GEMINI_CLI_HOME", "").join(".gemini")
}

/// gemini's own rule: the longest listed folder that holds the workspace decides.
fn is_trusted(launch: &Launch) -> bool {
    let user = user_folder(launch);
    if read_json(&user.join("settings.json"))["security"]["folderTrust"]["enabled"] == false {
        return true;
    }
    let listed = read_json(&user.join("trustedFolders.json"));
    let covering = listed.as_object().into_iter().flatten().filter(|(folder, rule)| {
        let folder = Path::new(folder);
        launch.cwd.starts_with(folder.parent().filter(|_| *rule == "TRUST_PARENT").unwrap_or(folder))
    });
    covering.max_by_key(|(folder, _)| folder.len()).is_some_and(|(_, rule)| rule != "DO_NOT_TRUST")
}

/// Halves the start-up. gemini would start node a second time only to get a larger heap, which we
/// ask for directly; and node can keep its compiled code. The preloaded script sees to both.
fn tune(program: &mut Program, launch: &Launch) -> Result<(), Failure> {
    let preload = serde_json::json!(cached(launch, "cjs", include_str!("preload.cjs"))?);
    let options = program.env.text("NODE_OPTIONS").unwrap_or_default().to_owned();
    program.env.set("UNDERSTUDY_NODE_OPTIONS", &options);
    program.env.set("NODE_OPTIONS", format!("--max-old-space-size=8192 --require {preload} {options}"));
    Ok(())
}

/// A file named by its content, so that parallel launches and standbys can share it. gemini passes
/// over a missing policy in silence, so failing to write one must fail the launch.
fn cached(launch: &Launch, extension: &str, content: &str) -> Result<PathBuf, Failure> {
    let folder = launch.config.home.join("cache/gemini");
    let path = folder.join(format!("{}.{extension}", &blake3::hash(content.as_bytes()).to_hex()[..20]));
    if read(&path).as_deref() != Some(content) {
        files::private_dir(&folder)
            .and_then(|()| files::replace(&path, content.as_bytes()))
            .map_err(|error| Failure::failed(format!("cannot write {}: {error}", path.display())))?;
    }
    Ok(path)
}
