use std::path::PathBuf;

use clap::Args;
use serde::Serialize;
use serde_json::json;

use super::exit_code;
use super::output::Tone;
use super::terminal::{CommandResult, Terminal};
use crate::config::Env;
use crate::domain::Failure;
use crate::hosts::{Host, HostFile, ServerEntry, SettingsScope, lasting_program};

/// Register this program as an MCP server in a host
///
/// The rest of the host's file stays as it is, and so do the variables that you have added to the entry.
#[derive(Args)]
#[command(after_help = "Examples:
  understudy install cursor
  understudy install claude-code --project
  understudy install codex --print")]
pub struct Install {
    /// The host
    #[arg(ignore_case = true)]
    host: Host,
    /// For the project in this folder only
    #[arg(long)]
    project: bool,
    /// Print the entry, and leave the host's file alone
    #[arg(long, conflicts_with = "remove")]
    print: bool,
    /// Take the entry out
    #[arg(long)]
    remove: bool,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum FileEffect {
    Added,
    Updated,
    Unchanged,
    Removed,
    Absent,
}

impl Install {
    pub fn run(self, Terminal { sessions, output, .. }: &Terminal) -> CommandResult {
        let host = self.host;
        let env = sessions.env();
        let paths = host.files(self.scope(), env)?;
        if self.print {
            let text = HostFile::empty(host, PathBuf::new()).with(&self.entry(env)?)?.unwrap_or_default();
            output.json_or(&json!({"host": host, "files": paths, "text": text}), || {
                paths.iter().for_each(|path| output.aside(Tone::Quiet, &format!("For {}:", path.display())));
                output.exact(&text);
            });
            return Ok(exit_code::SUCCESS);
        }

        // Every file is read and edited before the first is written.
        let files =
            paths.into_iter().map(|path| HostFile::read(host, path)).collect::<Result<Vec<_>, _>>()?;
        let entry = (!self.remove).then(|| self.entry(env)).transpose()?;
        let edits = files.iter().map(|file| edit(file, entry.as_ref())).collect::<Result<Vec<_>, _>>()?;
        for (file, (_, text)) in files.iter().zip(&edits) {
            if let Some(text) = text {
                file.save(text)?;
            }
        }

        let effects = || files.iter().zip(&edits).map(|(file, (effect, _))| (&file.path, *effect));
        let notes = entry.map(|entry| self.notes(&entry, &files)).unwrap_or_default();
        let listed: Vec<_> =
            effects().map(|(path, effect)| json!({"path": path, "effect": effect})).collect();
        output.json_or(&json!({"host": host, "files": listed, "notes": notes}), || {
            for (path, effect) in effects() {
                let what = match effect {
                    FileEffect::Added => "Added understudy to",
                    FileEffect::Updated => "Updated understudy in",
                    FileEffect::Unchanged => "understudy is up to date in",
                    FileEffect::Removed => "Removed understudy from",
                    FileEffect::Absent => "understudy is not in",
                };
                output.line(Tone::Plain, &format!("{what} {}", path.display()));
            }
            notes.iter().for_each(|note| output.aside(Tone::Plain, note));
        });
        Ok(exit_code::SUCCESS)
    }

    fn scope(&self) -> SettingsScope {
        if self.project { SettingsScope::Project } else { SettingsScope::User }
    }

    fn entry(&self, env: &Env) -> Result<ServerEntry, Failure> {
        Ok(ServerEntry::new(self.host, lasting_program(env)?, env))
    }

    fn notes(&self, entry: &ServerEntry, files: &[HostFile]) -> Vec<String> {
        let mut notes = Vec::new();
        if let Some(name) = files.iter().find_map(HostFile::predecessor) {
            notes.push(format!(
                "The entry '{name}' still starts sub-agents-mcp. Move its env to the understudy entry, then remove it."
            ));
        }
        let keys: Vec<_> = entry.keys().collect();
        if self.host == Host::ClaudeDesktop && !keys.is_empty() {
            notes.push(format!(
                "Claude Desktop will not pass on this shell's {}. Sign the CLI in, or add the key to the entry's env.",
                keys.join(", ")
            ));
        }
        if self.project {
            notes.push(
                "The entry holds a path on this machine, so others who use the project need their own."
                    .into(),
            );
        }
        notes.push(format!("{} `understudy doctor` checks the setup.", self.host.activation(self.scope())));
        notes
    }
}

/// What becomes of a file, and its new text if that differs. With no entry, ours is taken out.
fn edit(file: &HostFile, entry: Option<&ServerEntry>) -> Result<(FileEffect, Option<String>), Failure> {
    let text = entry.map_or_else(|| file.without(), |entry| file.with(entry))?;
    let effect = match (entry, &text, file.registered()) {
        (None, None, _) => FileEffect::Absent,
        (None, Some(_), _) => FileEffect::Removed,
        (Some(_), None, _) => FileEffect::Unchanged,
        (Some(_), Some(_), None) => FileEffect::Added,
        (Some(_), Some(_), Some(_)) => FileEffect::Updated,
    };
    Ok((effect, text))
}
