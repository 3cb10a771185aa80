//! opencode over ACP.

use async_trait::async_trait;
use serde_json::{Value, json};

use super::acp::{self, Client, Dialect};
use super::{Conversation, Driver, Launch, Profile};
use crate::domain::{Action, Failure, ToolKind, Usage};

pub struct Opencode;

static PROFILE: Profile = Profile {
    programs: &["opencode"],
    install: "Install it with `npm install -g opencode-ai`.",
    login: "Run `opencode auth login`.",
    knows_model: |model| model.contains('/'),
    ..acp::PROFILE
};

const TOOLS: &[(ToolKind, &[&str])] = &[
    (ToolKind::Read, &["read"]),
    (ToolKind::Search, &["grep", "glob", "list"]),
    (ToolKind::Edit, &["edit"]),
    (ToolKind::Shell, &["bash"]),
    (ToolKind::Web, &["webfetch", "websearch"]),
];

#[async_trait(?Send)]
impl Driver for Opencode {
    fn profile(&self) -> &Profile {
        &PROFILE
    }

    async fn start(&self, launch: Launch, resume: Option<String>) -> Result<Box<dyn Conversation>, Failure> {
        let mut program = launch.program()?;
        program.args(["acp"]);
        // Left to itself opencode allows everything. The last rule that matches wins.
        let mut permissions = json!({
            "*": if launch.offers(ToolKind::Mcp) { "ask" } else { "deny" },
            "external_directory": "ask", "todowrite": "allow", "skill": "allow", "task": "deny", "question": "deny",
        });
        for (kind, names) in TOOLS {
            names.iter().for_each(|name| {
                permissions[name] = if launch.offers(*kind) { "ask" } else { "deny" }.into()
            });
        }
        launch.mcp_servers.keys().for_each(|server| permissions[format!("{server}_*")] = "allow".into());
        program.env.set("OPENCODE_PERMISSION", permissions.to_string());

        let inline =
            program.env.text("OPENCODE_CONFIG_CONTENT").and_then(|text| serde_json::from_str(text).ok());
        let mut config = inline.filter(Value::is_object).unwrap_or_else(|| json!({}));
        // An agent's own permissions outrank the general ones, and a refusal would end the turn unanswered.
        merge(
            &mut config,
            json!({"agent": {"build": {"permission": permissions}}, "default_agent": "build"}),
        );
        merge(&mut config, json!({"experimental": {"continue_loop_on_deny": true}}));
        // opencode has no notion of trust, and would run any project's plugins and MCP servers.
        if program.env.get("OPENCODE_DISABLE_PROJECT_CONFIG").is_none() {
            program.env.set("OPENCODE_DISABLE_PROJECT_CONFIG", "true");
            merge(&mut config, json!({"instructions": [launch.cwd.join("AGENTS.md")]}));
        }
        program.env.set("OPENCODE_CONFIG_CONTENT", config.to_string());
        Client::start(&Self, program, launch, resume).await
    }
}

impl Dialect for Opencode {
    fn refused(&self, output: &str, known: Option<&Action>) -> Option<Action> {
        known.cloned().filter(|_| output.contains("a rule which prevents you"))
    }

    /// Its figures cover only the turn's last request, and a wrong figure is worse than none.
    fn usage(&self, _: Usage, _: &Launch) -> Usage {
        Usage::default()
    }
}

fn merge(base: &mut Value, added: Value) {
    match (base, added) {
        (Value::Object(base), Value::Object(added)) => {
            added.into_iter().for_each(|(key, value)| merge(base.entry(key).or_insert(Value::Null), value));
        }
        (Value::Array(base), Value::Array(added)) => base.extend(added),
        (base, added) => *base = added,
    }
}
