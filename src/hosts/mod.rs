//! The MCP hosts: where each keeps its list of servers, and our entry in it.

mod entry;
mod file;
mod json;
mod program;
mod toml;

use std::path::{Path, PathBuf};

pub use entry::{Entry, Registered};
pub use file::HostFile;
pub use program::lasting_program;
use serde::Serialize;

use crate::config::Env;
use crate::domain::Failure;
use crate::files;

/// What every host calls us. Backends keep a sub-agent from the server of this name.
const NAME: &str = "understudy";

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
pub enum Scope {
    User,
    /// The working folder.
    Project,
}

impl Host {
    /// The files that this host reads. Where its versions differ, those of the versions that have
    /// run here, or all of them if none has.
    pub fn files(self, scope: Scope, env: &Env) -> Result<Vec<PathBuf>, Failure> {
        if scope == Scope::Project {
            let file = self.project_file().ok_or_else(|| {
                Failure::invalid(
                    format!("{self} has no settings for a single project."),
                    "Leave out --project.",
                )
            })?;
            let path = if self == Self::Opencode { opencodes_file(env.cwd()) } else { env.cwd().join(file) };
            return Ok(vec![path.components().collect()]);
        }
        let home = env.home().ok_or_else(|| Failure::invalid("There is no home folder.", "Set HOME."))?;
        let known: Vec<PathBuf> =
            self.user_files(&home, env).iter().map(|path| path.components().collect()).collect();
        let used: Vec<_> =
            known.iter().filter(|path| path.parent().is_some_and(Path::is_dir)).cloned().collect();
        Ok(if used.is_empty() { known } else { used })
    }

    /// What a person does so that the host takes up a new entry.
    pub fn activation(self, scope: Scope) -> &'static str {
        match (self, scope) {
            (Self::ClaudeDesktop, _) => "Quit Claude Desktop fully, then start it again.",
            (Self::Cursor | Self::Vscode | Self::Windsurf, _) => {
                "Restart the editor, and check that understudy is switched on in its MCP settings."
            }
            (Self::Opencode, _) => "Start opencode again; `opencode mcp list` lists the server.",
            (_, Scope::User) => "Start a new session; /mcp lists the server.",
            (_, Scope::Project) => "Start a new session in this folder and trust it; /mcp lists the server.",
        }
    }

    fn user_files(self, home: &Path, env: &Env) -> Vec<PathBuf> {
        let named = |variable, usual: &str| env.path(variable).unwrap_or_else(|| home.join(usual));
        let config = match std::env::consts::OS {
            "windows" => named("APPDATA", "AppData/Roaming"),
            _ => named("XDG_CONFIG_HOME", ".config"),
        };
        let apps =
            if cfg!(target_os = "macos") { home.join("Library/Application Support") } else { config.clone() };
        match self {
            Self::Cursor => vec![home.join(".cursor/mcp.json")],
            Self::Codex => vec![named("CODEX_HOME", ".codex").join("config.toml")],
            Self::ClaudeCode => vec![named("CLAUDE_CONFIG_DIR", "").join(".claude.json")],
            Self::Gemini => vec![named("GEMINI_CLI_HOME", "").join(".gemini/settings.json")],
            Self::Copilot => vec![named("COPILOT_HOME", ".copilot").join("mcp-config.json")],
            Self::Opencode => vec![opencodes_file(&named("XDG_CONFIG_HOME", ".config").join("opencode"))],
            Self::Vscode => vec![apps.join("Code/User/mcp.json")],
            Self::Windsurf => {
                vec![config.join("devin/mcp_config.json"), home.join(".codeium/windsurf/mcp_config.json")]
            }
            Self::ClaudeDesktop => {
                // Installed as a Windows package, it sees a private copy of the settings folder.
                let packages = named("LOCALAPPDATA", "AppData/Local").join("Packages");
                let ours = files::names_in(&packages).into_iter().filter(|name| name.starts_with("Claude_"));
                let folders = ours.map(|name| packages.join(name).join("LocalCache/Roaming")).chain([apps]);
                folders.map(|folder| folder.join("Claude/claude_desktop_config.json")).collect()
            }
        }
    }

    fn project_file(self) -> Option<&'static str> {
        match self {
            Self::Cursor => Some(".cursor/mcp.json"),
            Self::Codex => Some(".codex/config.toml"),
            Self::ClaudeCode => Some(".mcp.json"),
            Self::Gemini => Some(".gemini/settings.json"),
            Self::Vscode => Some(".vscode/mcp.json"),
            Self::Opencode => Some("opencode.json"),
            Self::Copilot => Some(".github/mcp.json"),
            Self::ClaudeDesktop | Self::Windsurf => None,
        }
    }

    fn servers_key(self) -> &'static str {
        match self {
            Self::Codex => "mcp_servers",
            Self::Vscode => "servers",
            Self::Opencode => "mcp",
            _ => "mcpServers",
        }
    }

    fn variables_key(self) -> &'static str {
        if self == Self::Opencode { "environment" } else { "env" }
    }
}

fn opencodes_file(folder: &Path) -> PathBuf {
    Some(folder.join("opencode.jsonc"))
        .filter(|path| path.is_file())
        .unwrap_or_else(|| folder.join("opencode.json"))
}
