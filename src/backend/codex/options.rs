//! The settings that we give a thread and its turns. They outrank codex's own config.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::messages::CurrentConfig;
use super::sandbox::Sandboxing;
use super::{relay, rules, settings};
use crate::backend::loaded_instructions::{Folders, Imports, LoadedInstructions};
use crate::backend::unread::Unread;
use crate::backend::{Launch, TurnHandle, reply_log};
use crate::domain::{Image, Permission, ToolKind};
use crate::instructions;

const USUAL: &str = "AGENTS.md";
const OVERRIDE: &str = "AGENTS.override.md";
const INSTRUCTION_FILES: [&str; 2] = [USUAL, OVERRIDE];
const READ_ONLY_PROFILE: &str = "understudy";

fn users_instructions(launch: &Launch) -> Vec<PathBuf> {
    instructions::matching_any(&settings::home(launch), &INSTRUCTION_FILES)
}

pub fn loaded_instructions(launch: &Launch) -> LoadedInstructions {
    LoadedInstructions::new(&INSTRUCTION_FILES, Folders::WorkspaceAndAbove, Imports::Ignored)
        .and_users(users_instructions(launch))
}

pub struct ThreadOptions<'a> {
    pub launch: &'a Launch,
    /// A private folder for its commands' temporary files.
    pub temporary: &'a Path,
}

impl ThreadOptions<'_> {
    /// For `thread/start` and `thread/resume`.
    pub fn for_thread(&self, role: Option<&str>, current: &CurrentConfig, turn: &dyn TurnHandle) -> Value {
        let launch = self.launch;
        let added = role
            .map(str::to_owned)
            .into_iter()
            .chain(Unread::new(launch).files(self.garbled_instructions()).quote(turn));
        let mut params = json!({
            "cwd": launch.cwd, "approvalPolicy": self.approval_policy(), "experimentalRawEvents": true,
            "approvalsReviewer": "user", "model": launch.model, "config": self.config(current),
            "developerInstructions": added.reduce(|role, files| format!("{role}\n\n{files}")),
        });
        // A thread that starts with a wider sandbox marks the project as trusted in the user's config.
        match (launch.level, Sandboxing::of(launch)) {
            (Permission::ReadOnly, Sandboxing::CodexOwn) => params["permissions"] = READ_ONLY_PROFILE.into(),
            _ => params["sandbox"] = "read-only".into(),
        }
        params
    }

    pub fn for_turn(
        &self,
        thread: &str,
        text: &str,
        images: &[Image],
        schema: Option<&Value>,
        has_budget: bool,
    ) -> Value {
        // Where there is no sandbox to leave, asking does no harm. It lets us hold a call until its reply is counted.
        let must_ask = has_budget && Sandboxing::of(self.launch) == Sandboxing::None;
        let images = images.iter().map(|image| json!({"type": "image", "url": image.data_url()}));
        let input: Value = images.chain([json!({"type": "text", "text": text})]).collect();
        self.in_our_environment(json!({
            "threadId": thread, "input": input, "sandboxPolicy": self.sandbox_policy(),
            "effort": self.launch.effort, "outputSchema": schema,
            "approvalPolicy": if must_ask { "untrusted" } else { self.approval_policy() },
        }))
    }

    /// Gives a new thread or a turn our environment as its only one. A resumed thread does not remember it.
    pub fn in_our_environment(&self, mut params: Value) -> Value {
        if Sandboxing::of(self.launch) == Sandboxing::Ours {
            params["environments"] = json!([{"environmentId": relay::ENVIRONMENT, "cwd": self.launch.cwd}]);
        }
        params
    }

    /// The instruction files that codex cannot decode.
    fn garbled_instructions(&self) -> Vec<PathBuf> {
        let mut files = users_instructions(self.launch);
        files.extend(INSTRUCTION_FILES.iter().flat_map(|name| instructions::find(&self.launch.cwd, name)));
        files.retain(|file| file.ends_with(OVERRIDE) || !file.with_file_name(OVERRIDE).is_file());
        files.retain(|file| instructions::is_garbled(file));
        files
    }

    fn config(&self, current: &CurrentConfig) -> Value {
        let launch = self.launch;
        // Under a real model's name, only the first of these takes `spawn_agent` away.
        let mut config =
            json!({"agents.enabled": false, "features.multi_agent": false, "features.goals": false});
        if let Some(provider) = self.provider() {
            config["model_providers.understudy"] = provider;
            config["model_provider"] = "understudy".into();
        }
        if !launch.offers(ToolKind::Web) {
            config["web_search"] = "disabled".into();
        }
        if !launch.offers(ToolKind::Mcp) {
            config["features.apps"] = false.into();
            config["features.plugins"] = false.into();
            // Servers can be turned off only by name, and naming one that is not there is fatal.
            for name in current.mcp_servers.iter().flat_map(BTreeMap::keys) {
                config["mcp_servers"][name] = json!({"enabled": false});
            }
        }
        // In our sandbox its commands come from another process, which does not have this variable.
        if Sandboxing::of(launch) != Sandboxing::Ours && launch.env().get(reply_log::VARIABLE).is_none() {
            withhold_variable(&mut config, reply_log::VARIABLE, current);
        }
        for (name, server) in &launch.mcp_servers {
            config["mcp_servers"][name] = json!({
                "command": server.command, "args": server.args, "env": server.env,
                "enabled": true, "required": true, "default_tools_approval_mode": "approve",
            });
        }
        match (Sandboxing::of(launch), launch.level) {
            // Its snapshot of the user's shell would bring back the keys that the wrapper takes out.
            (Sandboxing::Ours, _) => config["features.shell_snapshot"] = false.into(),
            // A command that is approved, or that the user's rules allow, leaves codex's own
            // read-only sandbox. None leaves a sandbox that hides a path, so this hides an empty folder.
            (Sandboxing::CodexOwn, Permission::ReadOnly) => {
                let paths = json!({":root": "read", self.temporary.to_string_lossy(): "deny"});
                config[format!("permissions.{READ_ONLY_PROFILE}")] = json!({"filesystem": paths});
            }
            (Sandboxing::CodexOwn, _) => {
                config["shell_environment_policy.set.TMPDIR"] = json!(self.temporary)
            }
            (Sandboxing::None, _) => {}
        }
        config
    }

    /// For a backend with an `OPENAI_BASE_URL` of its own. codex's config outranks that variable, and would send
    /// the task and the key elsewhere.
    fn provider(&self) -> Option<Value> {
        const KEY: &str = "OPENAI_API_KEY";
        let backend = &self.launch.backend;
        let has_key = backend.settings.env.contains_key(KEY);
        let url =
            backend.settings.env.get("OPENAI_BASE_URL").filter(|_| has_key || backend.name != "codex")?;
        let mut provider = json!({"name": backend.name, "base_url": url, "wire_api": "responses"});
        if has_key {
            provider["env_key"] = KEY.into();
        }
        Some(provider)
    }

    /// An approved command may run outside codex's own sandbox, so with that we are asked about every
    /// command only when our own rules have to see them all.
    fn approval_policy(&self) -> &'static str {
        let launch = self.launch;
        let is_narrowed = !(launch.offers(ToolKind::Shell) && launch.offers(ToolKind::Edit));
        if Sandboxing::of(launch) == Sandboxing::Ours
            || is_narrowed
            || launch.must_see_commands()
            || !rules::denied_commands(launch).is_empty()
        {
            "untrusted"
        } else {
            "on-request"
        }
    }

    /// `Null` keeps the thread's own, which is read-only.
    fn sandbox_policy(&self) -> Value {
        match (Sandboxing::of(self.launch), self.launch.level) {
            (Sandboxing::Ours, level) => {
                let network = if level == Permission::ReadOnly { "restricted" } else { "enabled" };
                json!({"type": "externalSandbox", "networkAccess": network})
            }
            (Sandboxing::CodexOwn, Permission::ReadOnly) => Value::Null,
            (Sandboxing::CodexOwn, _) => json!({
                "type": "workspaceWrite", "networkAccess": self.launch.config.settings.network,
                "writableRoots": [self.temporary], "excludeSlashTmp": true, "excludeTmpdirEnvVar": true,
            }),
            (Sandboxing::None, _) => json!({"type": "dangerFullAccess"}),
        }
    }
}

/// Keeps a variable from codex's commands, along with those that the user's config keeps from them.
fn withhold_variable(config: &mut Value, name: &str, current: &CurrentConfig) {
    let policy = current.shell_environment_policy.as_ref();
    if policy.is_some_and(|policy| policy.filters.is_some()) {
        config[format!("shell_environment_policy.filters.{name}")] = "exclude".into();
    } else {
        let users = policy.and_then(|policy| policy.exclude.clone()).unwrap_or_default();
        config["shell_environment_policy.exclude"] = json!([users, vec![name.to_owned()]].concat());
    }
}
