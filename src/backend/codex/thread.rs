//! One thread of a `codex app-server`.

use std::path::PathBuf;

use async_trait::async_trait;
use serde_json::{Value, json};

use super::items::Items;
use super::relay::{self, Relay};
use super::rules;
use crate::backend::rpc::{self, Incoming, Rpc};
use crate::backend::{
    Answer, CLOSE_GRACE, Conversation, Launch, Memory, Opening, Turn, diagnose, string_at, text_at, tokens,
};
use crate::domain::{Billing, Event, Failure, Permission, Reason, Timestamp, ToolKind, Usage};
use crate::files;
use crate::process::Program;

const READ_ONLY_PROFILE: &str = "understudy";

pub struct Thread {
    launch: Launch,
    rpc: Rpc,
    /// `None` when its commands run in its own sandbox, or in none.
    relay: Option<Relay>,
    /// Before `open`, the thread to resume.
    id: Option<String>,
    running_turn: Option<String>,
    schema: Option<Value>,
    temporary: PathBuf,
    billing: Option<Billing>,
    quota_back_at: Option<Timestamp>,
}

impl Thread {
    pub async fn start(codex: Program, launch: Launch, resume: Option<String>) -> Result<Self, Failure> {
        let mut app_server = codex.clone();
        app_server.args(["app-server"]);
        let mut thread = Self {
            rpc: Rpc::new(launch.spawn(app_server)?),
            relay: match &launch.confinement {
                Some(confinement) => Some(Relay::start(codex, &launch, confinement).await?),
                None => None,
            },
            launch,
            id: resume,
            running_turn: None,
            schema: None,
            temporary: PathBuf::new(),
            billing: None,
            quota_back_at: None,
        };
        let client = json!({"name": "understudy", "version": env!("CARGO_PKG_VERSION")});
        thread
            .call("initialize", json!({"clientInfo": client, "capabilities": {"experimentalApi": true}}))
            .await?;
        thread.rpc.notify("initialized", json!({}));
        if let Some(environment) = thread.relay.as_ref().map(|relay| relay.environment.clone()) {
            let too_old = |failure: Failure| {
                failure.and("Its commands cannot be sandboxed: update codex, or set sandbox = false.")
            };
            thread.call("environment/add", environment).await.map_err(too_old)?;
        }
        let account = thread.call("account/read", json!({})).await.unwrap_or_default();
        thread.billing = billing(&account);
        Ok(thread)
    }

    async fn call(&mut self, method: &str, params: Value) -> Result<Value, Failure> {
        Ok(self.rpc.call(method, params, &mut rpc::Unattended).await?)
    }

    async fn overrides(&mut self) -> Result<Value, Failure> {
        // Under a real model's name, only the first of these takes `spawn_agent` away.
        let mut config =
            json!({"agents.enabled": false, "features.multi_agent": false, "features.goals": false});
        // codex's own config outranks this variable, and would send the task and the key elsewhere.
        let own = &self.launch.backend.settings.env;
        let key = Some("OPENAI_API_KEY").filter(|name| own.contains_key(*name));
        if let Some(url) =
            own.get("OPENAI_BASE_URL").filter(|_| key.is_some() || self.launch.backend.name != "codex")
        {
            let mut provider =
                json!({"name": self.launch.backend.name, "base_url": url, "wire_api": "responses"});
            key.into_iter().for_each(|key| provider["env_key"] = key.into());
            config["model_providers.understudy"] = provider;
            config["model_provider"] = "understudy".into();
        }
        if !self.launch.offers(ToolKind::Web) {
            config["web_search"] = "disabled".into();
        }
        if !self.launch.offers(ToolKind::Mcp) {
            // Servers can be turned off only by name, and naming one that is not there is fatal.
            let current = self.call("config/read", json!({"cwd": self.launch.cwd})).await?;
            for name in
                current["config"]["mcp_servers"].as_object().into_iter().flat_map(|servers| servers.keys())
            {
                config["mcp_servers"][name] = json!({"enabled": false});
            }
            (config["features.apps"], config["features.plugins"]) = (false.into(), false.into());
        }
        for (name, server) in &self.launch.mcp_servers {
            config["mcp_servers"][name] = json!({
                "command": server.command, "args": server.args, "env": server.env,
                "enabled": true, "required": true, "default_tools_approval_mode": "approve",
            });
        }
        match self.launch.level {
            // Its snapshot of the user's shell would bring back the keys that the wrapper takes out.
            _ if self.relay.is_some() => config["features.shell_snapshot"] = false.into(),
            // A command that is approved, or that the user's rules allow, leaves codex's own
            // read-only sandbox. None leaves a sandbox that hides a path, so this hides an empty folder.
            Permission::ReadOnly => {
                let paths = json!({":root": "read", self.temporary.to_string_lossy(): "deny"});
                config[format!("permissions.{READ_ONLY_PROFILE}")] = json!({"filesystem": paths});
            }
            Permission::SafeEdit => config["shell_environment_policy.set.TMPDIR"] = json!(self.temporary),
            Permission::Yolo => {}
        }
        Ok(config)
    }

    /// An approved command may run outside codex's own sandbox, so with that we are asked about every
    /// command only when our own rules have to see them all.
    fn approval_policy(&self) -> &'static str {
        let launch = &self.launch;
        let is_narrowed = !(launch.offers(ToolKind::Shell) && launch.offers(ToolKind::Edit));
        if self.relay.is_some()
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
    fn sandbox(&self) -> Value {
        match self.launch.level {
            level if self.relay.is_some() => {
                let network = if level == Permission::ReadOnly { "restricted" } else { "enabled" };
                json!({"type": "externalSandbox", "networkAccess": network})
            }
            Permission::ReadOnly => Value::Null,
            Permission::SafeEdit => json!({
                "type": "workspaceWrite", "networkAccess": self.launch.config.settings.network,
                "writableRoots": [self.temporary], "excludeSlashTmp": true, "excludeTmpdirEnvVar": true,
            }),
            Permission::Yolo => json!({"type": "dangerFullAccess"}),
        }
    }

    /// Gives a thread or a turn our environment as its only one. A resumed thread does not remember it.
    fn add_environment(&self, params: &mut Value) {
        if self.relay.is_some() {
            params["environments"] = json!([{"environmentId": relay::ENVIRONMENT, "cwd": self.launch.cwd}]);
        }
    }

    fn failure(&self, error: &Value) -> Failure {
        let info = &error["codexErrorInfo"];
        let detail = info.as_object().and_then(|info| info.values().next());
        let status = detail.and_then(|detail| detail["httpStatusCode"].as_u64());
        let words = format!("{} {}", text_at(error, "/message"), text_at(error, "/additionalDetails"));
        let failure = match (info.as_str().unwrap_or_default(), diagnose::failure(status, &words)) {
            ("unauthorized", _) => diagnose::known(Reason::SignedOut, &words),
            ("serverOverloaded" | "internalServerError", _) => diagnose::known(Reason::Unreachable, &words),
            (kind, _) if kind.ends_with("LimitExceeded") => diagnose::known(Reason::Quota, &words),
            (_, failure) if detail.is_some() && status.is_none() && failure.reason == Reason::Failed => {
                diagnose::no_response(&words)
            }
            (_, failure) => failure,
        };
        diagnose::back_at(failure, self.quota_back_at)
    }

    fn completed(&self, ended: &Value) -> Result<Answer, Failure> {
        let error = &ended["error"];
        match (text_at(ended, "/status"), text_at(error, "/codexErrorInfo")) {
            ("completed", _) => Ok(Answer::Complete),
            (_, "contextWindowExceeded" | "sessionBudgetExceeded") => {
                Ok(Answer::Limited(text_at(error, "/message").into()))
            }
            (status, _) if error.is_null() => Err(Failure::failed(format!("its turn ended as '{status}'"))),
            _ => Err(self.failure(error)),
        }
    }
}

#[async_trait(?Send)]
impl Conversation for Thread {
    async fn open(&mut self, opening: &Opening<'_>, turn: &dyn Turn) -> Result<Memory, Failure> {
        rules::check(&self.launch, turn)?;
        (self.schema, self.temporary) = (opening.schema.cloned(), opening.folder.join("tmp"));
        files::private_dir(&self.temporary)
            .map_err(|error| Failure::failed(format!("cannot make its folder: {error}")))?;
        // A thread that starts with a wider sandbox marks the project as trusted in the user's config.
        let mut params = json!({
            "cwd": self.launch.cwd, "approvalPolicy": self.approval_policy(), "experimentalRawEvents": true,
            "approvalsReviewer": "user", "developerInstructions": opening.role, "model": self.launch.model,
        });
        match self.launch.level {
            Permission::ReadOnly if self.relay.is_none() => params["permissions"] = READ_ONLY_PROFILE.into(),
            _ => params["sandbox"] = "read-only".into(),
        }
        params["config"] = self.overrides().await?;
        let mut resumed = None;
        if let Some(id) = self.id.take() {
            let mut params = params.clone();
            (params["threadId"], params["excludeTurns"]) = (id.into(), true.into());
            resumed = self.call("thread/resume", params).await.ok();
        }
        let (memory, described) = match resumed {
            Some(described) => (Memory::Kept, described),
            None => {
                self.add_environment(&mut params);
                (Memory::Fresh, self.call("thread/start", params).await?)
            }
        };
        self.id = string_at(&described, "/thread/id");
        turn.emit(Event::Opened {
            backend_session_id: self.id.clone(),
            model: string_at(&described, "/model"),
        });
        Ok(memory)
    }

    async fn prompt(&mut self, text: &str, turn: &dyn Turn) -> Result<Answer, Failure> {
        let mut params = json!({
            "threadId": self.id, "input": [{"type": "text", "text": text}], "sandboxPolicy": self.sandbox(),
            "effort": self.launch.effort, "outputSchema": self.schema,
        });
        self.add_environment(&mut params);
        self.rpc.request("turn/start", params);
        let mut items = Items::default();
        // Usage is sent again when only the rate limits change, and on resuming.
        let mut counted = Value::Null;
        loop {
            let (method, params) = match self.rpc.next().await? {
                Incoming::Response(reply) => {
                    self.running_turn = string_at(&reply.map_err(|error| rpc::failure(&error))?, "/turn/id");
                    continue;
                }
                Incoming::Request { id, method, params } => {
                    let reply = items.decide(&method, &params, turn).await;
                    self.rpc.respond(&id, reply);
                    continue;
                }
                Incoming::Notification { method, params } => (method, params),
            };
            // The end of another thread's turn is not the end of ours.
            if params["threadId"].as_str().is_some_and(|thread| Some(thread) != self.id.as_deref()) {
                continue;
            }
            match method.as_str() {
                "item/started" => items.started(&params["item"], turn),
                "item/completed" => items.completed(&params["item"], turn),
                "rawResponseItem/completed" => items.raw(&params["item"], turn),
                "item/agentMessage/delta" => {
                    turn.emit(Event::Text { text: text_at(&params, "/delta").into() })
                }
                "thread/tokenUsage/updated"
                    if params["tokenUsage"] != counted && params["turnId"] == json!(self.running_turn) =>
                {
                    counted = params["tokenUsage"].clone();
                    turn.spent(Usage {
                        billing: self.billing,
                        ..tokens(&counted["last"], &["inputTokens"], "outputTokens")
                    });
                }
                "account/rateLimits/updated" => {
                    let windows = ["primary", "secondary"].map(|name| &params["rateLimits"][name]);
                    let spent =
                        windows.into_iter().filter(|window| window["usedPercent"].as_u64() >= Some(100));
                    self.quota_back_at = spent
                        .filter_map(|window| window["resetsAt"].as_u64())
                        .max()
                        .map(|at| Timestamp(at.saturating_mul(1000)));
                }
                "error" if params["willRetry"] == true => {
                    turn.retrying(diagnose::retried(self.failure(&params["error"])), None)
                }
                "model/rerouted" => turn
                    .emit(Event::Opened { backend_session_id: None, model: string_at(&params, "/toModel") }),
                "turn/completed" => {
                    self.running_turn = None;
                    return self.completed(&params["turn"]);
                }
                other if other.starts_with("item/") => turn.emit(Event::Thinking),
                _ => {}
            }
        }
    }

    fn is_running(&mut self) -> bool {
        self.rpc.pipe.is_running()
    }

    async fn close(&mut self, _: Option<&dyn Turn>) {
        if let Some(turn) = self.running_turn.take() {
            let interrupt = self.call("turn/interrupt", json!({"threadId": self.id, "turnId": turn}));
            tokio::time::timeout(CLOSE_GRACE, interrupt).await.ok();
        }
        self.rpc.pipe.close(CLOSE_GRACE).await;
    }
}

/// Who pays, from the reply to `account/read`. `None` when nobody is signed in.
pub fn billing(account: &Value) -> Option<Billing> {
    match text_at(account, "/account/type") {
        "chatgpt" => Some(Billing::Subscription),
        "apiKey" => Some(Billing::ApiKey),
        "" => (account["requiresOpenaiAuth"] == false).then_some(Billing::ApiKey),
        _ => Some(Billing::Cloud),
    }
}
