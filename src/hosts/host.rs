//! The hosts that we know, and where each keeps its settings.

use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::config::Env;
use crate::domain::Failure;
use crate::files;

/// What every host calls us. Backends keep a sub-agent from the server of this name.
pub const NAME: &str = "understudy";

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Serialize, clap::ValueEnum, strum::Display, strum::VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Host {
    Cursor,
    ClaudeDesktop,
    Codex,
    ClaudeCode,
    Gemini,
    Vscode,
    Windsurf,
    Opencode,
    Copilot,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum SettingsScope {
    User,
    /// The working folder.
    Project,
}

impl Host {
    /// The files that this host reads. Where its versions differ, those of the versions that have
    /// run here, or all of them if none has.
    pub fn files(self, scope: SettingsScope, env: &Env) -> Result<Vec<PathBuf>, Failure> {
        if scope == SettingsScope::Project {
            let file = self.project_file(env.cwd()).ok_or_else(|| {
                Failure::invalid(
                    format!("{self} has no settings for a single project."),
                    "Leave out --project.",
                )
            })?;
            return Ok(vec![with_native_separators(&file)]);
        }
        let home = env.home().ok_or_else(|| Failure::invalid("There is no home folder.", "Set HOME."))?;
        let known: Vec<_> =
            self.user_files(&home, env).iter().map(|path| with_native_separators(path)).collect();
        let has_run_here = |path: &&PathBuf| path.parent().is_some_and(Path::is_dir);
        let used: Vec<_> = known.iter().filter(has_run_here).cloned().collect();
        Ok(if used.is_empty() { known } else { used })
    }

    /// What a person does so that the host takes up a new entry.
    pub fn activation(self, scope: SettingsScope) -> &'static str {
        match (self, scope) {
            (Self::ClaudeDesktop, _) => "Quit Claude Desktop fully, then start it again.",
            (Self::Cursor | Self::Vscode | Self::Windsurf, _) => {
                "Restart the editor, and check that understudy is switched on in its MCP settings."
            }
            (Self::Opencode, _) => "Start opencode again; `opencode mcp list` lists the server.",
            (_, SettingsScope::User) => "Start a new session; /mcp lists the server.",
            (_, SettingsScope::Project) => {
                "Start a new session in this folder and trust it; /mcp lists the server."
            }
        }
    }

    fn user_files(self, home: &Path, env: &Env) -> Vec<PathBuf> {
        let folder_from = |variable, usual: &str| env.path(variable).unwrap_or_else(|| home.join(usual));
        let config = match std::env::consts::OS {
            "windows" => folder_from("APPDATA", "AppData/Roaming"),
            _ => folder_from("XDG_CONFIG_HOME", ".config"),
        };
        let apps =
            if cfg!(target_os = "macos") { home.join("Library/Application Support") } else { config.clone() };
        match self {
            Self::Cursor => vec![home.join(".cursor/mcp.json")],
            Self::Codex => vec![folder_from("CODEX_HOME", ".codex").join("config.toml")],
            Self::ClaudeCode => vec![folder_from("CLAUDE_CONFIG_DIR", "").join(".claude.json")],
            Self::Gemini => vec![folder_from("GEMINI_CLI_HOME", "").join(".gemini/settings.json")],
            Self::Copilot => vec![folder_from("COPILOT_HOME", ".copilot").join("mcp-config.json")],
            Self::Opencode => {
                vec![opencodes_file(&folder_from("XDG_CONFIG_HOME", ".config").join("opencode"))]
            }
            Self::Vscode => vec![apps.join("Code/User/mcp.json")],
            Self::Windsurf => {
                vec![config.join("devin/mcp_config.json"), home.join(".codeium/windsurf/mcp_config.json")]
            }
            Self::ClaudeDesktop => {
                // Installed as a Windows package, it sees a private copy of the settings folder.
                let packages = folder_from("LOCALAPPDATA", "AppData/Local").join("Packages");
                let ours = files::names_in(&packages).into_iter().filter(|name| name.starts_with("Claude_"));
                let folders = ours.map(|name| packages.join(name).join("LocalCache/Roaming")).chain([apps]);
                folders.map(|folder| folder.join("Claude/claude_desktop_config.json")).collect()
            }
        }
    }

    fn project_file(self, project: &Path) -> Option<PathBuf> {
        match self {
            Self::Cursor => Some(project.join(".cursor/mcp.json")),
            Self::Codex => Some(project.join(".codex/config.toml")),
            Self::ClaudeCode => Some(project.join(".mcp.json")),
            Self::Gemini => Some(project.join(".gemini/settings.json")),
            Self::Vscode => Some(project.join(".vscode/mcp.json")),
            Self::Opencode => Some(opencodes_file(project)),
            Self::Copilot => Some(project.join(".github/mcp.json")),
            Self::ClaudeDesktop | Self::Windsurf => None,
        }
    }

    /// The key of the file's table of servers.
    pub(super) fn servers_key(self) -> &'static str {
        match self {
            Self::Codex => "mcp_servers",
            Self::Vscode => "servers",
            Self::Opencode => "mcp",
            _ => "mcpServers",
        }
    }

    /// The key of a server's table of environment variables.
    pub(super) fn variables_key(self) -> &'static str {
        if self == Self::Opencode { "environment" } else { "env" }
    }
}

fn opencodes_file(folder: &Path) -> PathBuf {
    let with_comments = folder.join("opencode.jsonc");
    if with_comments.is_file() { with_comments } else { folder.join("opencode.json") }
}

fn with_native_separators(path: &Path) -> PathBuf {
    path.components().collect()
}
