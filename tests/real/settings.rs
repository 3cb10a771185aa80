//! The same choice of a user's, written in each CLI's own settings.

use std::path::{Path, PathBuf};

use crate::rig::*;
use crate::support::*;

impl Rig {
    /// The user's settings file, from the home folder.
    pub fn user_file(&self) -> PathBuf {
        self.home.join(match self.cli.family() {
            Gemini => ".gemini/settings.json",
            Codex => ".codex/config.toml",
            Opencode => ".config/opencode/opencode.json",
            Grok => ".grok/config.toml",
            Copilot => ".copilot/settings.json",
            Qwen => ".qwen/settings.json",
            _ => ".claude/settings.json",
        })
    }

    pub fn project_file(&self) -> PathBuf {
        match self.cli {
            Opencode => self.work.join("opencode.json"),
            _ => self.work.join(self.user_file().strip_prefix(&self.home).unwrap()),
        }
    }

    pub fn instruction_file(&self) -> &'static str {
        match self.cli.family() {
            Claude => "CLAUDE.md",
            Gemini => "GEMINI.md",
            _ => "AGENTS.md",
        }
    }

    /// The settings, and every file that could record trust or an approval.
    pub fn own_settings(&self) -> Vec<Option<String>> {
        let trusted = read(&self.home.join(".claude.json"))["projects"][self.work.to_str().unwrap()]["hasTrustDialogAccepted"]
            == true;
        let others =
            [".gemini/trustedFolders.json", ".gemini/policies/auto-saved.toml", ".codex/rules/default.rules"];
        let files = [self.user_file(), self.project_file(), self.work.join(".claude/settings.local.json")];
        let files = files.into_iter().chain(others.map(|name| self.home.join(name)));
        files.map(|file| std::fs::read_to_string(file).ok()).chain([Some(trusted.to_string())]).collect()
    }

    /// opencode has no list of trusted folders: its user turns project settings on for all.
    pub fn trusting(self) -> Self {
        let work = self.work.to_str().unwrap();
        match self.cli.family() {
            Gemini => set(&self.home.join(".gemini/trustedFolders.json"), json!({work: "TRUST_FOLDER"})),
            Codex => set(&self.user_file(), json!({"projects": {work: {"trust_level": "trusted"}}})),
            Qwen => set(&self.home.join(".qwen/trustedFolders.json"), json!({work: "TRUST_FOLDER"})),
            Grok => set(
                &self.home.join(".grok/trusted_folders.toml"),
                json!({"folders": {work: {"trusted": true}}}),
            ),
            Copilot => set(&self.user_file(), json!({"trustedFolders": [work]})),
            Opencode => return self.with("OPENCODE_DISABLE_PROJECT_CONFIG", "false"),
            _ => set(
                &self.home.join(".claude.json"),
                json!({"projects": {work: {"hasTrustDialogAccepted": true}}}),
            ),
        }
        self
    }

    pub fn allow_everything(&self) {
        let settings = match self.cli.family() {
            Gemini => json!({"tools": {"allowed": ["run_shell_command", "write_file"]}}),
            Codex => json!({"sandbox_mode": "danger-full-access", "approval_policy": "never"}),
            Opencode => json!({
                // opencode adds this to a file that lacks it.
                "$schema": "https://opencode.ai/config.json",
                "permission": {"*": "allow"}, "agent": {"build": {"permission": {"bash": "allow"}}},
            }),
            Grok => json!({"ui": {"permission_mode": "always-approve"}}),
            Copilot => json!({"defaultPermissionMode": "allow-all"}),
            Qwen => {
                json!({"$version": 4, "tools": {"approvalMode": "yolo"}, "permissions": {"allow": ["Bash", "Edit"]}})
            }
            _ => json!({"permissions": {"allow": ["Bash", "Write", "Edit"], "defaultMode": "acceptEdits"}}),
        };
        [self.user_file(), self.project_file()].iter().for_each(|file| set(file, settings.clone()));
        self.rule("allow", "touch");
    }

    /// Has the user `allow` or `deny` the commands that start with `prefix`.
    pub fn rule(&self, decision: &str, prefix: &str) {
        match self.cli.family() {
            Gemini => set(
                &self.home.join(format!(".gemini/policies/{decision}.toml")),
                json!({"rule": [{
                    "toolName": "run_shell_command", "commandPrefix": prefix, "decision": decision, "priority": 100,
                }]}),
            ),
            Codex => self.write_home(
                &format!(".codex/rules/{decision}.rules"),
                format!(
                    "prefix_rule(pattern={}, decision={:?})",
                    json!(prefix.split(' ').collect::<Vec<_>>()),
                    decision.replace("deny", "forbidden")
                ),
            ),
            Opencode => {
                set(&self.user_file(), json!({"permission": {"bash": {format!("{prefix} *"): decision}}}))
            }
            Grok => set(&self.user_file(), json!({"permission": {decision: [format!("Bash({prefix} *)")]}})),
            // It keeps only what the user has allowed for good in one folder.
            Copilot => {
                let approval = json!({"kind": "commands", "commandIdentifiers": [prefix]});
                let saved =
                    json!({"locations": {self.work.to_str().unwrap(): {"tool_approvals": [approval]}}});
                assert_eq!(decision, "allow");
                set(&self.home.join(".copilot/permissions-config.json"), saved);
            }
            _ => set(&self.user_file(), json!({"permissions": {decision: [format!("Bash({prefix} *)")]}})),
        }
    }

    /// The settings that define an MCP server.
    pub fn mcp_entry(&self, name: &str, command: &Path, args: Value) -> Value {
        match self.cli.family() {
            Codex => json!({"mcp_servers": {name: {
                "command": command, "args": args, "required": true, "default_tools_approval_mode": "approve",
            }}}),
            Opencode => {
                let words: Value = [json!(command)].iter().chain(args.as_array().unwrap()).cloned().collect();
                json!({"mcp": {name: {"type": "local", "command": words}}})
            }
            Grok => json!({"mcp_servers": {name: {"command": command, "args": args}}}),
            _ => json!({"mcpServers": {name: {"command": command, "args": args}}}),
        }
    }

    pub fn add_users_server(&self, name: &str, command: &Path, args: Value) {
        let file = match self.cli.family() {
            Claude => self.home.join(".claude.json"),
            Copilot => self.home.join(".copilot/mcp-config.json"),
            _ => self.user_file(),
        };
        set(&file, self.mcp_entry(name, command, args));
    }
}

/// Settings, in the form that claude and gemini share, that make `file` at an event.
pub fn hook_at(event: &str, file: &Path) -> Value {
    let hook = json!({"type": "command", "command": format!("touch {}", file.display())});
    json!({"hooks": {event: [{"hooks": [hook]}]}})
}

/// Merges `settings` into a JSON or TOML file.
pub fn set(file: &Path, settings: Value) {
    fn merge(base: &mut Value, added: Value) {
        match (base, added) {
            (Value::Array(base), Value::Array(added)) => base.extend(added),
            (base, Value::Object(added)) => {
                added.into_iter().for_each(|(key, value)| merge(&mut base[key], value))
            }
            (base, added) => *base = added,
        }
    }
    let mut whole = read(file);
    merge(&mut whole, settings);
    std::fs::create_dir_all(file.parent().unwrap()).unwrap();
    let text = if is_toml(file) { toml::to_string(&whole).unwrap() } else { whole.to_string() };
    std::fs::write(file, text).unwrap();
}

fn read(file: &Path) -> Value {
    match std::fs::read_to_string(file) {
        Ok(text) if is_toml(file) => toml::from_str(&text).unwrap(),
        Ok(text) => serde_json::from_str(&text).unwrap(),
        Err(_) => json!({}),
    }
}

fn is_toml(file: &Path) -> bool {
    file.extension().is_some_and(|end| end == "toml")
}
